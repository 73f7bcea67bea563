pccp_version: '1.0'
plan:
  id: TEST
  revision: 2
max_updates: 4
modifications:
- id: M1
  type: retrain_same_architecture
  automatic: true
- id: M2
  type: fine_tune
  automatic: false
data_management:
  locked_test_set:
    sha256: adbd3f94a8257479a3f4df26ba3e6ed91e1779cbddb3a06f25b6f8170048e366
    max_evaluations: 20
  release_test_set:
    sha256: 2473792d16f76c27a337aa9fecece2906d5a5f1f554e74736fdb34456b44a01e
    max_evaluations: 10
performance:
  alpha_total: 0.025
  criteria:
  - metric: auroc
    test: non_inferiority
    vs:
    - previous
    - best
    margin: 0.06
  accrual:
    max_events: 400
  checks_a_year: 2
  release_rows: fresh
  se_floor: adaptive
approvals:
  release: 1
  approvers:
    Clinical lead: 7d8c1d475eef5d767f20a06c02275b7fdf0790358894101068475351cc044ba9
