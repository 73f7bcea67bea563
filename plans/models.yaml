# The guard runs each model itself, on a hospital's own table, and a named person approves each release.
# Replace the fingerprints, the current model's SHA-256 and the approver's key.
pccp_version: "1.0"
plan: {id: MODELS-1, revision: 1}
max_updates: 2
modifications:
  - {id: M1, type: retrain_same_architecture, automatic: true}
model:
  inputs: [age, sex, creatinine]
  required: true
  limits: {seconds: 600, memory: 4GiB}
  current:
    sha256: "2222222222222222222222222222222222222222222222222222222222222222"
    inputs: [age, sex]
guard: {max_baseline_rows: 100000}
approvals:
  release: 1
  approvers:
    Clinical lead: "3333333333333333333333333333333333333333333333333333333333333333"
data_management:
  locked_test_set:
    sha256: "0000000000000000000000000000000000000000000000000000000000000000"
    max_evaluations: 20
  release_test_set:
    sha256: "1111111111111111111111111111111111111111111111111111111111111111"
    max_evaluations: 4
  also_named: {row_id: encounter_id, y_true: status}
  event_label: Dead
  columns: {age: number, sex: level, creatinine: number}
  missing_codes: {creatinine: [-99]}
performance:
  alpha_total: 0.025
  max_gain: 0.05
  max_shift: 0.15
  criteria:
    - {metric: auroc, test: non_inferiority, vs: [previous, anchor], margin: 0.02}
    - {metric: mean_risk_error, test: non_inferiority, vs: [previous, anchor], margin: 0.2}
    - {metric: slope_error, test: non_inferiority, vs: [previous, anchor], margin: 0.3}
