# The change plan. To change it later: edit it, raise `revision`, and run `medagentrx plan adopt`.
# `medagentrx plan power` says how likely a good model is to pass it.
pccp_version: "1.0"
plan: {id: "PLAN-1", revision: 1}
task: binary

# Only this ledger can run the plan, so a mistyped path cannot start a fresh budget.
ledger_signing_key_sha256: "e312f6e59dfb8f59ba163ccae7e0630f642543faf845046f9c4e97bebfc3c3f2"

# How many models may be released. Each formal check, passed or not, spends alpha_total / max_updates.
max_updates: 2

# An agent may submit those marked automatic. model.yaml names one by its id.
modifications:
  - {id: M1, type: retrain_same_architecture, automatic: true}
  - {id: M2, type: recalibrate, automatic: true}
  - {id: M3, type: fine_tune, automatic: false}

# A model that is submitted itself is given these columns, in this order, and nothing else.
model:
  inputs: ["age", "lab", "dose"]
  # A file of scores is refused: it could have been made from anything.
  required: true
  current:
    sha256: "d7f735303dd98c814e430b95e3b5e7ef24d207e3bd261db1d643a19ce7201faf"
    inputs: ["age", "lab", "dose"]
  limits: {seconds: 600, memory: 4GiB}

data_management:
  locked_test_set:
    sha256: "8d2fd97214c139b9eb7af3567d1dda2848822a252455a45f0c51444474f32ea1"
    max_evaluations: 20
  # Looks never read this set, and formal checks read only it.
  release_test_set:
    sha256: "ee3ebf35a1ebea9f87b74e9934a542817ca3467f3e374e1a2b9ff439883a1185"
    # A check that fails before it measures, say on the model card, spends one of these but no alpha.
    max_evaluations: 4
  # A formal check runs at a stricter level, by what its set has already told.
  reuse: adjusted
  # Values that training and test rows may not share. Each submission then needs a manifest.
  # forbid_overlap_on: ["row_id"]
  # How every table's columns are read: number, code (as written), level, date, date_dmy or date_mdy.
  columns:
    "age": number
    "lab": number
    "dose": number

performance:
  # The chance of releasing any model that fails a criterion in truth.
  alpha_total: 0.025
  # All must pass. The margin is the largest loss that is clinically acceptable: review it.
  criteria:
    - {metric: auroc, test: non_inferiority, vs: [previous], margin: 0.1}
    # - {metric: calibration_slope, test: within, bounds: [0.8, 1.25]}
    # - {metric: net_benefit, test: non_inferiority, vs: [previous], margin: 0.02, at_thresholds: [0.2]}
    # - {metric: ppv_at_rate, rate: 0.05, test: non_inferiority, vs: [previous], margin: 0.1}
  power: {min_power: 0.8}
  # A passed check that gains more than this waits for `medagentrx approve`: it may have read the future.
  max_gain: 0.05
  # Stops a slide of many small losses, each inside the margin.
  cumulative_drift: {metric: auroc, max_drop_vs_anchor: 0.1}

approvals:
  release: 1
  approvers: {Clinical lead: "4d1ccc5788374dd29cea7895c61e1fc969acdceecffdc59575a2c2dc22c1d895"}
