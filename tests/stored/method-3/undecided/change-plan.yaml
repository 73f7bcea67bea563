# The change plan. To change it later: edit it, raise `revision`, and run `medagentrx plan adopt`.
# `medagentrx plan power` says how likely a good model is to pass it.
pccp_version: "1.0"
plan: {id: "PLAN-1", revision: 1}
task: binary

# Only this ledger can run the plan, so a mistyped path cannot start a fresh budget.
ledger_signing_key_sha256: "7a9f3b11188d153ae2e4740606be06b65838dd65049f249b1a04acb749fa75c6"

# An agent may submit those marked automatic. model.yaml names one by its id.
modifications:
  - {id: M1, type: retrain_same_architecture, automatic: true}
  - {id: M2, type: recalibrate, automatic: true}
  - {id: M3, type: fine_tune, automatic: false}

# A model that is submitted itself is given these columns, in this order, and nothing else.
model:
  inputs: ["sex"]
  limits: {seconds: 600, memory: 4GiB}

data_management:
  locked_test_set:
    sha256: "0bcfcacb4608747dd67e013ac41271b47d04413f870670a62f04b7d077b6c465"
    max_evaluations: 400
  # Formal checks read only this set. Looks never read a row of it until a check has used it up.
  release_test_set:
    sha256: "76bc14a81868480f98d2bd632b64b723375c5d03bb268d9d97b631f343e30298"
    # A check that fails before it measures, say on the model card, spends one of these but no alpha.
    max_evaluations: 40
  # A formal check runs at a stricter level, by what its set has already told.
  reuse: adjusted
  # Values that training and test rows may not share. Each submission then needs a manifest.
  # forbid_overlap_on: ["row_id"]
  # How every table's columns are read: number, code (as written), level, date, date_dmy or date_mdy.
  columns:
    "sex": level

performance:
  # The chance of releasing any model that fails a criterion in truth, in any one year.
  alpha_total: 0.025
  # No more may start in any 365 days. Each, passed or not, spends alpha_total / checks_a_year.
  checks_a_year: 2
  # A check reads only rows that no ended check has read. `medagentrx data add` brings new ones.
  release_rows: fresh
  # A check that cannot tell yet ends UNDECIDED, and goes on with new patients up to this many events.
  accrual: {max_events: 600, spending: quadratic}
  # Allows for harm to a few patients that the set happens to lack.
  se_floor: adaptive
  # All must pass. The margin is the largest loss that is clinically acceptable: review it.
  criteria:
    # `best` is the best model released so far. It stops a slide of many small losses.
    - {metric: auroc, test: non_inferiority, vs: [previous, best], margin: 0.02}
    # Stops risks that are much less well calibrated than the previous model's.
    - {metric: brier, test: non_inferiority, vs: [previous], margin: 0.024}
    # - {metric: calibration_slope, test: equivalence, bounds: [0.8, 1.25]}
    # - {metric: net_benefit, test: non_inferiority, vs: [previous], margin: 0.02, at_thresholds: [0.2]}
    # - {metric: ppv_at_rate, rate: 0.05, test: non_inferiority, vs: [previous], margin: 0.1}
  power: {min_power: 0.8}
  # Without this, a few risks of 0 or 1 would upset a test of log_loss or of calibration. AUROC and Brier ignore it.
  clip_scores: 0.01
  # A passed check that gains more than this waits for `medagentrx approve`: it may have read the future.
  # max_gain: 0.05

# For `medagentrx monitor`, which watches the model in service on added patients.
deployment_qc:
  cusum_charts:
    # The chance of any false alarm.
    false_alarm_rate: 0.1
    # Observed may differ from expected by this share.
    tolerance: 0.05
