# The change plan. To change it later: edit it, raise `revision`, and run `medagentrx plan adopt`.
# `medagentrx plan power` says how likely a good model is to pass it.
pccp_version: "1.0"
plan: {id: "PLAN-1", revision: 1}
task: regression

# Only this ledger can run the plan, so a mistyped path cannot start a fresh budget.
ledger_signing_key_sha256: "9a32fae2b3691c377364e737041187d2c9b6e1e1e098cd43cab9bde3c3a24982"

# How many models may be released. Each formal check, passed or not, spends alpha_total / max_updates.
max_updates: 2

# An agent may submit those marked automatic. model.yaml names one by its id.
modifications:
  - {id: M1, type: retrain_same_architecture, automatic: true}
  - {id: M2, type: recalibrate, automatic: true}
  - {id: M3, type: fine_tune, automatic: false}

data_management:
  locked_test_set:
    sha256: "020c89f3378cf23b739ac443efe76974564cf88ba2a9d23c6622c8cb0b982387"
    max_evaluations: 20
  # Formal checks read only this set. Looks never read it.
  release_test_set:
    sha256: "af6f8e75cc3248921b225ad285f1d7a8be5f090f13849544311ace9c35884cd4"
    # A check that fails before it measures, say on the model card, spends one of these but no alpha.
    max_evaluations: 4
  # A formal check runs at a stricter level, by what its set has already told.
  reuse: adjusted
  # Values that training and test rows may not share. Each submission then needs a manifest.
  # forbid_overlap_on: ["row_id"]

performance:
  # The chance of releasing any model that fails a criterion in truth.
  alpha_total: 0.025
  # Allows for harm to a few patients that the set happens to lack.
  se_floor: adaptive
  # All must pass. The margin is the largest loss that is clinically acceptable: review it.
  criteria:
    - {metric: mse, test: non_inferiority, vs: [previous], margin: 0.2}
  # A larger error counts as this, or a few wild predictions that the set lacks could upset the test.
  max_error: 5.0
  # A passed check that gains more than this waits for `medagentrx approve`: it may have read the future.
  # max_gain: 0.05
  # Stops a slide of many small losses, each inside the margin.
  cumulative_drift: {metric: mse, max_drop_vs_anchor: 0.2}

# For `medagentrx monitor`, which watches the model in service on added patients.
deployment_qc:
  cusum_charts:
    # The chance of any false alarm.
    false_alarm_rate: 0.1
    # Observed may differ from expected by this share.
    tolerance: 0.05
