# The change plan. To change it later: edit it, raise `revision`, and run `medagentrx plan adopt`.
# `medagentrx plan power` says how likely a good model is to pass it.
pccp_version: "1.0"
plan: {id: "PLAN-1", revision: 1}
task: survival
# This cannot change in a revision.
outcome: {"horizons": [2], "event_of_interest": 1, "competing": "as_competing"}

# Only this ledger can run the plan, so a mistyped path cannot start a fresh budget.
ledger_signing_key_sha256: "907836fd53d2fc0130da96c5aa7f6c6418d9161361556e2e5ab14e8f21c251c9"

# How many models may be released. Each formal check, passed or not, spends alpha_total / max_updates.
max_updates: 2

# How many of these people must sign a release, and a revision that loosens this plan.
approvals:
  release: 1
  loosening: 1
  approvers:
    "Clinical lead": "c089ed0fb38ef9e0e62025f0f241fcec62ddbf676b0fac7f8149a669587b1ae8"

# An agent may submit those marked automatic. model.yaml names one by its id.
modifications:
  - {id: M1, type: retrain_same_architecture, automatic: true}
  - {id: M2, type: recalibrate, automatic: true}
  - {id: M3, type: fine_tune, automatic: false}

# A model that is submitted itself is given these columns, in this order, and nothing else.
model:
  inputs: ["site"]
  limits: {seconds: 600, memory: 4GiB}

data_management:
  locked_test_set:
    sha256: "cdc2cd16d5be4e9ad963d84eda04b51fb7144125c78e442e02391906410a5cca"
    max_evaluations: 20
  # Formal checks read only this set. Looks never read it.
  release_test_set:
    sha256: "9036cb8f90574e3ab0fd3a87c6421efc4be46c77686a6885432c63baa4b8ccb5"
    # A check that fails before it measures, say on the model card, spends one of these but no alpha.
    max_evaluations: 4
  # A formal check runs at a stricter level, by what its set has already told.
  reuse: adjusted
  # Values that training and test rows may not share. Each submission then needs a manifest.
  # forbid_overlap_on: ["row_id"]
  # How every table's columns are read: number, code (as written), level, date, date_dmy or date_mdy.
  columns:
    "site": level

performance:
  # The chance of releasing any model that fails a criterion in truth.
  alpha_total: 0.025
  # Allows for harm to a few patients that the set happens to lack.
  se_floor: adaptive
  # All must pass. The margin is the largest loss that is clinically acceptable: review it.
  criteria:
    - {metric: auroc, test: non_inferiority, vs: [previous], margin: 0.05}
    # Stops risks that are much less well calibrated than the previous model's.
    - {metric: brier, test: non_inferiority, vs: [previous], margin: 0.032}
    # - {metric: calibration_slope, test: equivalence, bounds: [0.8, 1.25]}
    # - {metric: net_benefit, test: non_inferiority, vs: [previous], margin: 0.02, at_thresholds: [0.2]}
    # - {metric: ppv_at_rate, rate: 0.05, test: non_inferiority, vs: [previous], margin: 0.1}
  power: {min_power: 0.8}
  # Without this, a few risks of 0 or 1 would upset a test of log_loss or of calibration. AUROC and Brier ignore it.
  clip_scores: 0.01
  # A passed check that gains more than this waits for `medagentrx approve`: it may have read the future.
  # max_gain: 0.05
  # Stops a slide of many small losses, each inside the margin.
  cumulative_drift: {metric: auroc, max_drop_vs_anchor: 0.05}
  # A level is smaller than the whole, so it needs a wider margin.
  subgroups:
    by: ["site"]
    metric: auroc
    max_drop: 0.15
    min_events: 100
    # A level with fewer events fails only if it plainly loses more than max_drop.
    on_insufficient: screen

# For `medagentrx monitor`, which watches the model in service on added patients.
deployment_qc:
  cusum_charts:
    # The chance of any false alarm.
    false_alarm_rate: 0.1
    # Observed may differ from expected by this share.
    tolerance: 0.05
