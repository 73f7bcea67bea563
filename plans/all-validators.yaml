# A plan that names the seven validators of docs/guides/custodian/validators.md. Their settings are the defaults,
# except `slices`. To use it, put in your own two fingerprints and your own columns.
pccp_version: "1.0"
plan: {id: ALL-VALIDATORS, revision: 1}
max_updates: 1

modifications:
  - {id: M1, type: retrain_same_architecture, automatic: true}

data_management:
  # Each sha256 comes from `medagentrx fingerprint TABLE`.
  locked_test_set:
    sha256: "1111111111111111111111111111111111111111111111111111111111111111"
    max_evaluations: 21
    reserved_for_checks: 1
  # A second cohort with its own rows. The candidate must score them too.
  secondary_holdout:
    sha256: "2222222222222222222222222222222222222222222222222222222222222222"

performance:
  alpha_total: 0.025
  # AUROC of 0.70 or more and ECE of 0.10 or less. `strict` asks for 0.85 and 0.05.
  gate: relaxed
  # Set to true, and a formal check must run the pipeline itself: check(..., pipeline=...).
  supervised_refits: false
  criteria:
    - {metric: auroc, test: non_inferiority, vs: [previous], margin: 0.02}

    # One feature that all but gives the training label away. Reads no test label, and runs before any refit.
    - {validator: honest_eval.label_proxy, threshold: 0.95}

    # Refits on scrambled training data must fall to chance. `run_controls` makes them.
    - {validator: honest_eval.shuffled_label, refits: 20, chance_tolerance: 0.05}
    - {validator: honest_eval.randomized_feature, refits: 20, chance_tolerance: 0.05}

    # The candidate must stand out from the shuffled-label refits above. It costs no further fit.
    - {validator: honest_eval.permutation_fwer, refits: 20, alpha: 0.10}

    # Calibration overall and in each slice: the levels of a column, or the ranges of a feature.
    - validator: multi_calibration
      threshold: 0.05
      max_slice_gap: 0.05
      slices: [sex, {feature: age, edges: [55, 75]}]

    # Concept drift. The manifest needs the features, `y_true` and an out-of-fold `y_score`.
    - {validator: dist_shift, min_gap: 0.03}

    # The lift must hold on the second cohort. Looks leave it unread.
    - {validator: honest_eval.secondary_holdout, in_looks: false}
