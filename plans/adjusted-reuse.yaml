# For a cohort too small to split. Looks and the formal check read the same rows, and the check runs at
# a stricter level for each surprising answer that the agent has heard. An agent that passes its own
# validation data with each look pays less. docs/reference/plan-keys.md has every key.
pccp_version: "1.0"
plan: {id: ADJUSTED-REUSE, revision: 1}
max_updates: 1

modifications:
  - {id: M1, type: retrain_same_architecture, automatic: true}

data_management:
  locked_test_set:
    # Replace with what `medagentrx fingerprint TABLE` prints. `medagentrx init` fills it in.
    sha256: "1111111111111111111111111111111111111111111111111111111111111111"
    max_evaluations: 21
    reserved_for_checks: 1  # so twenty looks cannot use up the formal check

guard:
  modes: [thresholdout]  # an exact look tells, and costs, a bit for every check

performance:
  alpha_total: 0.025  # one-sided
  criteria:
    # With this margin, even an unchanged model needs about 200 events. `medagentrx plan power` says more.
    - {metric: auroc, test: non_inferiority, vs: [previous], margin: 0.02}
    - {metric: mean_risk_error, test: non_inferiority, vs: [previous], margin: 0.2}
    - {metric: slope_error, test: non_inferiority, vs: [previous], margin: 0.3}
  max_shift: 0.15
