pccp_version: '1.0'
plan:
  id: TEST
  revision: 1
max_updates: 1
modifications:
- id: M1
  type: retrain_same_architecture
  automatic: true
- id: M2
  type: fine_tune
  automatic: false
data_management:
  locked_test_set:
    sha256: b1d7a57166b0e9408cda3c0d3fcdf635ad4a856b9afd48f1f9abee9960b5a7b3
    max_evaluations: 20
  forbid_overlap_on:
  - patient_id
  training_inclusion:
    field: admitted
    op: lt
    value: '2024-01-01'
performance:
  alpha_total: 0.025
  criteria:
  - metric: auroc
    test: non_inferiority
    vs:
    - previous
    margin: 0.1
  - validator: honest_eval.label_proxy
  - validator: honest_eval.row_overlap
  subgroups:
    by:
    - sex
    max_drop: 0.1
    min_events: 35
    on_insufficient: warn
