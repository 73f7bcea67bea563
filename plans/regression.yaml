# A plan for a continuous outcome, with the four validators of docs/guides/agent/sham-comparisons.md at their defaults.
# To use it, put in your own fingerprint and margin. The same four lines work in a binary plan.
pccp_version: "1.0"
plan: {id: REGRESSION, revision: 1}
task: regression
max_updates: 1

modifications:
  - {id: M1, type: retrain_same_architecture, automatic: true}

data_management:
  locked_test_set:
    # From `medagentrx fingerprint TABLE --task regression`.
    sha256: "1111111111111111111111111111111111111111111111111111111111111111"
    max_evaluations: 21
    reserved_for_checks: 1

performance:
  alpha_total: 0.025
  # In a test, a larger error counts as this. A candidate also fails if its plain error is past the margin.
  max_error: 3
  criteria:
    # The margin is in the outcome's units, squared.
    - {metric: mse, test: non_inferiority, vs: [previous], margin: 0.1}

    # The manifest needs each training row's features, its `y_true` and its out-of-fold `y_score`.

    # No locked row among the training rows, by features and whatever the ids. Reads no test label.
    - {validator: honest_eval.row_overlap}

    # The out-of-fold improvement on the mean must be more than the best of 40 junk predictors would
    # report. Set `best_of` to the number of models that may be tried. Reads no test label.
    - {validator: honest_eval.selection_null, best_of: 40, draws: 100, max_p: 0.05}

    # That improvement may exceed the one on the locked set by no more than the floor.
    # `fail_at: MEDIUM` holds a small sample to the floor too, with no allowance for sampling error.
    - {validator: honest_eval.generalization_gap, floor: 0.1}

    # The candidate must beat the mean predictor in each of three disjoint parts of the locked set.
    - {validator: honest_eval.improves_when_fresh, draws: 3}
