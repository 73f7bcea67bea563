# The smallest whole plan: twenty evaluations and one criterion. docs/plan-keys.md has every key.
#
# A formal check here runs on the rows that the agent has looked at and does not pay for that, so it
# can be fooled. To release a model, start from sealed-release.yaml or adjusted-reuse.yaml.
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
