pccp_version: '1.0'
plan:
  id: TEST
  revision: 3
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
    sha256: b1d7a57166b0e9408cda3c0d3fcdf635ad4a856b9afd48f1f9abee9960b5a7b3
    max_evaluations: 10
    reserved_for_checks: 1
  reuse: adjusted
  forbid_overlap_on:
  - patient_id
performance:
  alpha_total: 0.025
  criteria:
  - metric: auroc
    test: non_inferiority
    vs:
    - previous
    margin: 0.2
  - metric: calibration_slope
    test: within
    bounds:
    - 0.5
    - 2
  subgroups:
    by:
    - sex
    max_drop: 0.4
    min_events: 10
