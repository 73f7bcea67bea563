# The change plan. To change it later: edit it, raise `revision`, and run `medagentrx plan adopt`.
# `medagentrx plan power` says how likely a good model is to pass it.
pccp_version: "1.0"
plan: {id: "PLAN-1", revision: 1}
task: binary

# Only this ledger can run the plan, so a mistyped path cannot start a fresh budget.
ledger_signing_key_sha256: "7265c5e48d69e6123147b3a80895e2ec54fda47f71b5ccf80cd73c2fb3760732"

# How many models may be released. Each formal check, passed or not, spends alpha_total / max_updates.
max_updates: 3

# An agent may submit those marked automatic. model.yaml names one by its id.
modifications:
  - {id: M1, type: retrain_same_architecture, automatic: true}
  - {id: M2, type: recalibrate, automatic: true}
  - {id: M3, type: fine_tune, automatic: false}

data_management:
  locked_test_set:
    sha256: "0b3bb7fe194bf3b39098423a2d8adf4c36275061f891a1624ce50b4cd2bfaa61"
    # Looks and formal checks together. The guard leaves the reserved ones for checks.
    max_evaluations: 23
    reserved_for_checks: 3
  # A formal check runs at a stricter level, by what its set has already told.
  reuse: adjusted
  # Rows that share this column are not independent.
  cluster_by: "patient_id"
  # Values that training and test rows may not share. Each submission then needs a manifest.
  # forbid_overlap_on: ["patient_id"]

performance:
  # The chance of releasing any model that fails a criterion in truth.
  alpha_total: 0.025
  # All must pass. The margin is the largest loss that is clinically acceptable: review it.
  criteria:
    - {metric: auroc, test: non_inferiority, vs: [previous], margin: 0.2}
    # - {metric: calibration_slope, test: within, bounds: [0.8, 1.25]}
    # - {metric: net_benefit, test: non_inferiority, vs: [previous], margin: 0.02, at_thresholds: [0.2]}
  power: {min_power: 0.8}
  # Stops a slide of many small losses, each inside the margin.
  cumulative_drift: {metric: auroc, max_drop_vs_anchor: 0.2}
