# Years of updates, with new patients each quarter. Replace the fingerprints and the approver's key.
pccp_version: "1.0"
plan: {id: YEARS-1, revision: 1}
modifications:
  - {id: M1, type: retrain_same_architecture, automatic: true}
approvals:
  release: 1
  loosening: 1
  approvers:
    Clinical lead: "3333333333333333333333333333333333333333333333333333333333333333"
data_management:
  locked_test_set:
    sha256: "0000000000000000000000000000000000000000000000000000000000000000"
    max_evaluations: 1000
  release_test_set:
    sha256: "1111111111111111111111111111111111111111111111111111111111111111"
    max_evaluations: 80
performance:
  alpha_total: 0.025  # for each year
  checks_a_year: 4
  release_rows: fresh
  accrual: {max_events: 600, spending: quadratic}
  criteria:
    - {metric: auroc, test: non_inferiority, vs: [previous, best], margin: 0.02}
    - {metric: mean_risk_error, test: non_inferiority, vs: [previous, best], margin: 0.2}
    - {metric: slope_error, test: non_inferiority, vs: [previous, best], margin: 0.3}
  max_shift: 0.15
