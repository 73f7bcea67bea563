# The smallest whole plan: twenty evaluations and one criterion. docs/reference/plan-keys.md has every key.
#
# It tests only the ranking of patients. `medagentrx init` also writes tests of calibration, alerts and
# subgroups, and `medagentrx status` prints a revision that adds them to any plan.
pccp_version: "1.0"
plan: {id: MINIMAL, revision: 1}
max_updates: 1

modifications:
  - {id: M1, type: retrain_same_architecture, automatic: true}  # automatic: an agent may submit it

data_management:
  locked_test_set:
    # Replace with what `medagentrx fingerprint TABLE` prints. `medagentrx init` fills it in.
    sha256: "1111111111111111111111111111111111111111111111111111111111111111"
    max_evaluations: 20  # looks and formal checks together

performance:
  alpha_total: 0.025  # one-sided
  criteria:
    # Rule out a loss of 0.02 or more in AUROC against the model in use.
    - {metric: auroc, test: non_inferiority, vs: [previous], margin: 0.02}
