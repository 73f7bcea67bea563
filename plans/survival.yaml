# Risk by two horizons, under censoring and competing events, on a cohort that keeps every case and samples
# the controls. Replace the fingerprint with that of `medagentrx fingerprint TABLE --task survival`.
pccp_version: "1.0"
plan: {id: SURVIVAL-1, revision: 1}
task: survival
outcome: {horizons: [2, 5], event_of_interest: 1}
max_updates: 1
modifications:
  - {id: M1, type: retrain_same_architecture, automatic: true}
data_management:
  locked_test_set:
    sha256: "0000000000000000000000000000000000000000000000000000000000000000"
    max_evaluations: 21
    reserved_for_checks: 1
  sites: site
  independent_rows: true
  weight_by: weight
performance:
  alpha_total: 0.025
  clip_scores: 0.01
  criteria:
    - {metric: auroc, test: non_inferiority, vs: [previous], margin: 0.02}
    - {metric: mean_risk_error, test: non_inferiority, vs: [previous], margin: 0.2}
    - {metric: slope_error, test: non_inferiority, vs: [previous], margin: 0.3}
    - {metric: brier, average: macro, test: non_inferiority, vs: [previous], margin: 0.01}
    - {metric: ppv_at_rate, rate: 0.05, endpoints: [5], test: at_least, value: 0.3}
    - {metric: sensitivity_at_specificity, specificity: 0.9, endpoints: [5], test: at_least, value: 0.3}
