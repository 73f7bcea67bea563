pccp_version: '1.0'
plan:
  id: TEST
  revision: 2
max_updates: 2
modifications:
- id: M1
  type: retrain_same_architecture
  automatic: true
- id: M2
  type: fine_tune
  automatic: false
data_management:
  locked_test_set:
    sha256: 29b97277bd121ce1048150b16f054d6b98308fe7d83e2c594f266c79d0849c7f
    max_evaluations: 20
  reuse: unadjusted
performance:
  alpha_total: 0.025
  criteria:
  - metric: auroc
    test: non_inferiority
    vs:
    - previous
    - anchor
    margin: 0.02
  - metric: log_loss
    test: non_inferiority
    vs:
    - previous
    margin: 0.05
  clip_scores: 0.05
  subgroups:
    by:
    - sex
    - ward
    max_drop: 0.1
    on_insufficient: warn
  se_floor: false
approvals:
  approvers:
    Clinical lead: c089ed0fb38ef9e0e62025f0f241fcec62ddbf676b0fac7f8149a669587b1ae8
