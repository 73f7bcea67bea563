# Three grades of severity, from models that give their risks as one unnamed tensor. Replace the fingerprint
# with that of `medagentrx fingerprint TABLE --task multiclass`.
pccp_version: "1.0"
plan: {id: GRADES-1, revision: 1}
task: multiclass
outcome: {classes: [mild, moderate, severe]}
max_updates: 1
modifications:
  - {id: M1, type: retrain_same_architecture, automatic: true}
model:
  inputs: [age, lactate]
  outputs: [severe, moderate, mild]
data_management:
  locked_test_set:
    sha256: "0000000000000000000000000000000000000000000000000000000000000000"
    max_evaluations: 21
    reserved_for_checks: 1
performance:
  alpha_total: 0.025
  max_shift: 0.15
  criteria:
    - {metric: auroc, test: non_inferiority, vs: [previous], margin: 0.02}
    - {metric: mean_risk_error, test: non_inferiority, vs: [previous], margin: 0.2}
    - {metric: slope_error, test: non_inferiority, vs: [previous], margin: 0.3}
