# A copy for agents: the sets' fingerprints are blanked.
# The change plan. To change it later: edit it, raise `revision`, and run `medagentrx plan adopt`.
# `medagentrx plan power` says how likely a good model is to pass it.
pccp_version: "1.0"
plan: {id: "PLAN-1", revision: 1}
task: binary

# Only this ledger can run the plan, so a mistyped path cannot start a fresh budget.
ledger_signing_key_sha256: "6e197c9dc4fe47a35982b76f1484eb7c06d7c304d5f2557feec55badb3df1964"

# How many models may be released. Each formal check, passed or not, spends an equal share of alpha_total.
# Once they are used up, go on with `medagentrx data add` and `medagentrx plan renew`.
max_updates: 4

# An agent may submit those marked automatic. model.yaml names one by its id.
modifications:
  - {id: M1, type: retrain_same_architecture, automatic: true}
  - {id: M2, type: recalibrate, automatic: true}
  - {id: M3, type: fine_tune, automatic: false}

# A model that is submitted itself is given these columns, in this order, and nothing else.
model:
  inputs: ["sex", "creatinine", "risk", "blur"]
  limits: {seconds: 600, memory: 4GiB}

data_management:
  locked_test_set:
    sha256: "fffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff0"
    max_evaluations: 20
  # Formal checks read only this set. Looks never read it.
  release_test_set:
    sha256: "fffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff1"
    # A check that fails before it measures, say on the model card, spends one of these but no alpha.
    max_evaluations: 8
  # Values that training and test rows may not share. Each submission then needs a manifest.
  # forbid_overlap_on: ["row_id"]
  # How every table's columns are read: number, code (as written), level, date, date_dmy or date_mdy.
  columns:
    "sex": level
    "creatinine": number
    "risk": number
    "blur": number

performance:
  # The chance of releasing any model that fails a criterion in truth.
  alpha_total: 0.025
  # All must pass. The margin is the largest loss that is clinically acceptable: review it.
  # `previous` is the model in service, and `anchor` the first one, so that small losses cannot add up.
  criteria:
    - {metric: auroc, test: non_inferiority, vs: [previous, anchor], margin: 0.1}
    # The mean risk and the spread of risks may not be much further from the truth. These are in log odds, and in the log of the slope.
    - {metric: mean_risk_error, test: non_inferiority, vs: [previous, anchor], margin: 0.2}
    - {metric: slope_error, test: non_inferiority, vs: [previous, anchor], margin: 1.0}
    # The overall error of the risks.
    - {metric: brier, test: non_inferiority, vs: [previous, anchor], margin: 0.062}
    # - {metric: calibration_slope, test: equivalence, bounds: [0.8, 1.25]}
    # - {metric: ppv_at_rate, rate: 0.05, test: non_inferiority, vs: [previous, anchor], margin: 0.1}
  power: {min_power: 0.8}
  # A cap keeps tests at their level, should the set lack a few wild predictions. Harm that it shows still fails.
  clip_scores: 0.01
  # A passed check that gains more than this waits for `medagentrx approve`: it may have read the future.
  max_gain: 1.0
  # So does one that moves the mean risk by more than this share, or changes many alerts, even for the better.
  max_shift: 1.0
  # A level is smaller than the whole, so it needs a wider margin.
  subgroups:
    by: ["sex"]
    metric: auroc
    vs: [previous, anchor]
    # A level with too few events for the test is screened: it fails only if it plainly loses more than max_drop.
    max_drop: 0.3
    min_events: 100
    on_insufficient: screen
    screen_low_power: true
# For `medagentrx monitor`, which watches the model in service on added patients.
deployment_qc:
  cusum_charts:
    # The chance of any false alarm.
    false_alarm_rate: 0.1
    # Observed may differ from expected by this share.
    tolerance: 0.05
