# Every key of a plan, to copy from. Few teams need them all. docs/reference/plan-keys.md is the reference.
# Replace each digest: `medagentrx fingerprint TABLE` for a test set, `sha256sum FILE` for a file.
pccp_version: "1.0"

plan:
  id: FULL
  revision: 1  # raise it with each approved change
  authorised: 2026-01-31
  device: Six-month mortality risk in seriously ill adults
  intended_use_sha256: "4444444444444444444444444444444444444444444444444444444444444444"

task: binary  # or regression
anchor_version: "1.0"  # the first authorised model
anchor_predictions_sha256: "5555555555555555555555555555555555555555555555555555555555555555"
# To tie the plan to one ledger, give the SHA-256 of the 32 bytes of its public key.
ledger_signing_key_sha256: null

max_updates: 4
update_frequency: {max_per: quarter, count: 1}

modifications:
  - id: M1
    type: retrain_same_architecture
    automatic: true  # an agent may submit it
    scope: global
    description: Retrain on newer admissions, with the same inputs.
  - {id: M2, type: recalibrate, automatic: true, scope: local}
  - {id: M3, type: fine_tune, automatic: false}  # formal checks only

data_management:
  locked_test_set:
    sha256: "1111111111111111111111111111111111111111111111111111111111111111"
    max_evaluations: 40
    reserved_for_checks: 0  # above 0 only without a release set
  release_test_set:
    sha256: "2222222222222222222222222222222222222222222222222222222222222222"
    max_evaluations: 4
  secondary_holdout:  # read by the validator below
    sha256: "3333333333333333333333333333333333333333333333333333333333333333"
  reuse: adjusted  # as in every plan
  cluster_by: patient_id  # a patient's admissions are not independent
  clusters_are: patients  # or sites
  forbid_overlap_on: [patient_id]
  training_inclusion:  # must be true of every row of the manifest
    all:
      - {field: age, op: between, value: [18, 110]}
      - not: {field: unit, op: in, value: [maternity, hospice]}
      - any:
          - {field: consent_withdrawn, op: is_null}
          - {field: consent_withdrawn, op: eq, value: false}

guard:  # what is set here, a caller cannot choose otherwise
  modes: [thresholdout]
  noise_scale: 0.5  # in SEs
  threshold: 2.0  # in SEs
  max_preflights: 80

performance:
  alpha_total: 0.025  # one-sided
  alpha_spending: bonferroni  # or alpha_investing, which bounds only a false discovery rate
  checks_a_set: 4  # how many formal checks share alpha_total; the default is max_updates
  se_floor: adaptive
  operating_threshold: 0.3
  criteria:  # all must pass
    - {metric: auroc, test: non_inferiority, vs: [previous, anchor], margin: 0.02}
    - {metric: auroc, test: at_least, value: 0.7}
    - {metric: sensitivity_at_threshold, test: non_inferiority, vs: [previous], margin: 0.05}
    - {metric: specificity_at_threshold, test: non_inferiority, vs: [previous], margin: 0.05}
    - {metric: net_benefit, test: non_inferiority, vs: [previous], margin: 0.02, at_thresholds: [0.1, 0.2, 0.3]}
    - {metric: brier, test: superiority, vs: [previous]}
    - {metric: calibration_slope, test: within, bounds: [0.8, 1.2]}
    - {metric: calibration_intercept, test: within, bounds: [-0.2, 0.2]}
    - {metric: ece, test: at_most, value: 0.08, bins: 10}
    - {validator: honest_eval.secondary_holdout, fail_at: MEDIUM}
    - {validator: honest_eval.shuffled_label, refits: 20}
  supervised_refits: true  # a formal check runs those refits itself
  cumulative_drift: {metric: auroc, max_drop_vs_anchor: 0.02}
  subgroups:
    by: [sex, age_band]
    metric: auroc
    max_drop: 0.05
    min_events: 30  # of each class, in each level
    vs: [previous, anchor]
    on_insufficient: screen  # or fail
    screen_low_power: false
    multiplicity: none  # every level must pass, so none is needed; holm and bonferroni are stricter
  power: {min_power: 0.8}
  max_shift: 0.15
  gate: relaxed  # AUROC >= 0.70 and ECE <= 0.10

update_procedures:
  require_model_card_update: true
  model_card_fields: [training_period, limitations]
  user_communication: Release notes go to clinical users two weeks before a change.
  real_world_monitoring: AUROC and calibration are reviewed each month on new admissions.

impact_assessment:
  benefits: The model follows changes in case mix and in practice.
  risks:
    - {risk: A loss in one subgroup goes unseen., mitigation: Each level of sex and age is tested.}
    - {risk: Small losses add up., mitigation: Each update is compared with the anchor.}

regulatory_map:  # your own references, as text
  fda: The section of the submission that this plan belongs to.
  eu: [The section of the technical documentation that it belongs to.]

deployment_qc:  # after a release; these are the defaults
  cusum_charts:
    false_alarm_rate: 0.1
    tolerance: 0.05
    margin: 0
    watch: [above_expected, below_expected, worse_than_before]
