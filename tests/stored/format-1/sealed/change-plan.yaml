# The change plan. To change it later: edit it, raise `revision`, and run `medagentrx plan adopt`.
# `medagentrx plan power` says how likely a good model is to pass it.
pccp_version: "1.0"
plan: {id: "PLAN-1", revision: 1}
task: binary

# Only this ledger can run the plan, so a mistyped path cannot start a fresh budget.
ledger_signing_key_sha256: "8b4bb1c086dd53f7daa6753c6b365260681f5c7a67d3532192482e104b696f22"

# How many models may be released. Each formal check, passed or not, spends alpha_total / max_updates.
max_updates: 3

# An agent may submit those marked automatic. model.yaml names one by its id.
modifications:
  - {id: M1, type: retrain_same_architecture, automatic: true}
  - {id: M2, type: recalibrate, automatic: true}
  - {id: M3, type: fine_tune, automatic: false}

data_management:
  locked_test_set:
    sha256: "2de14efbb32c837caf13b157b83127e8704091136b91df5ea214ac54cf81e9e6"
    max_evaluations: 20
  # Looks never read this set, and formal checks read only it.
  release_test_set:
    sha256: "ef89118973952802230ea34d7942b0cc1ef1da570bcf2f0b5dc7e524782c38c8"
    # A check that fails before it measures, say on the model card, spends one of these but no alpha.
    max_evaluations: 6
  # A formal check runs at a stricter level, by what its set has already told.
  reuse: adjusted
  # Values that training and test rows may not share. Each submission then needs a manifest.
  # forbid_overlap_on: ["row_id"]

performance:
  # The chance of releasing any model that fails a criterion in truth.
  alpha_total: 0.025
  # All must pass. The margin is the largest loss that is clinically acceptable: review it.
  criteria:
    - {metric: auroc, test: non_inferiority, vs: [previous], margin: 0.15}
    # - {metric: calibration_slope, test: within, bounds: [0.8, 1.25]}
    # - {metric: net_benefit, test: non_inferiority, vs: [previous], margin: 0.02, at_thresholds: [0.2]}
  power: {min_power: 0.8}
  # Stops a slide of many small losses, each inside the margin.
  cumulative_drift: {metric: auroc, max_drop_vs_anchor: 0.15}
  # A level is smaller than the whole, so it needs a wider margin.
  subgroups:
    by: ["sex"]
    metric: auroc
    max_drop: 0.45
    min_events: 100
    on_insufficient: warn
