pccp_version: '1.0'
plan:
  id: TEST
  revision: 1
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
    sha256: 5f76b6978997178a3f2e652c0c52fdc7b45ef29622a230e50638b4e03391dd06
    max_evaluations: 20
  reuse: adjusted
performance:
  alpha_total: 0.025
  criteria:
  - metric: calibration_intercept
    test: within
    bounds:
    - -0.5
    - 0.5
  - metric: calibration_intercept
    test: at_most
    value: 0.8
  - metric: calibration_slope
    test: at_least
    value: 0.4
  - metric: ece
    test: at_most
    value: 0.2
  - metric: brier
    test: non_inferiority
    vs:
    - previous
    margin: 0.2
  - metric: log_loss
    test: non_inferiority
    vs:
    - previous
    margin: 0.2
  - metric: mae
    test: non_inferiority
    vs:
    - previous
    margin: 0.2
  - metric: net_benefit
    test: non_inferiority
    vs:
    - previous
    margin: 0.2
  - metric: sensitivity_at_threshold
    test: non_inferiority
    vs:
    - previous
    margin: 0.2
  - metric: specificity_at_threshold
    test: non_inferiority
    vs:
    - previous
    margin: 0.2
  - validator: multi_calibration
    slices:
    - sex
  - validator: honest_eval.label_proxy
  operating_threshold: 0.3
  gate: relaxed
