# The change plan. To change it later: edit it, raise `revision`, and run `medagentrx plan adopt`.
# `medagentrx plan power` says how likely a good model is to pass it.
pccp_version: "1.0"
plan: {id: "PLAN-1", revision: 1}
task: regression

# Only this ledger can run the plan, so a mistyped path cannot start a fresh budget.
ledger_signing_key_sha256: "986e53e0dc57f08c3585e6e450b260d0c4eee34467f1ee98382c3ba09bde2dcf"

# How many models may be released. Each formal check, passed or not, spends alpha_total / max_updates.
max_updates: 2

# An agent may submit those marked automatic. model.yaml names one by its id.
modifications:
  - {id: M1, type: retrain_same_architecture, automatic: true}
  - {id: M2, type: recalibrate, automatic: true}
  - {id: M3, type: fine_tune, automatic: false}

data_management:
  locked_test_set:
    sha256: "2e8b6d501e7d948b7cdd84cf6e3b7e2ae6a029426530a0f854c475a13c57e820"
    # Looks and formal checks together. The guard leaves the reserved ones for checks.
    max_evaluations: 22
    reserved_for_checks: 2
  # A formal check runs at a stricter level, by what its set has already told.
  reuse: adjusted
  # Values that training and test rows may not share. Each submission then needs a manifest.
  # forbid_overlap_on: ["row_id"]

performance:
  # The chance of releasing any model that fails a criterion in truth.
  alpha_total: 0.025
  # All must pass. The margin is the largest loss that is clinically acceptable: review it.
  criteria:
    - {metric: mse, test: non_inferiority, vs: [previous], margin: 0.3}
  # Stops a slide of many small losses, each inside the margin.
  cumulative_drift: {metric: mse, max_drop_vs_anchor: 0.3}
