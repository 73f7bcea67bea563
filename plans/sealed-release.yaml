# For a cohort large enough to split. The agent's looks read one part, and formal checks read only the
# other, so no search can fit the rows that decide a release. docs/reference/plan-keys.md has every key.
pccp_version: "1.0"
plan: {id: SEALED-RELEASE, revision: 1}
max_updates: 2

modifications:
  - {id: M1, type: retrain_same_architecture, automatic: true}
  - {id: M2, type: recalibrate, automatic: true}

data_management:
  # Replace each sha256 with what `medagentrx fingerprint TABLE` prints. `medagentrx init` fills them in.
  locked_test_set:
    sha256: "1111111111111111111111111111111111111111111111111111111111111111"
    max_evaluations: 50  # looks
  release_test_set:
    sha256: "2222222222222222222222222222222222222222222222222222222222222222"
    max_evaluations: 2  # formal checks; a later one pays for what an earlier one told
  forbid_overlap_on: [patient_id]  # each submission then needs a manifest of its training rows

guard:
  modes: [thresholdout]  # one noisy bit a look, whatever a caller asks for

performance:
  alpha_total: 0.025  # one-sided; each formal check gets alpha_total / max_updates
  operating_threshold: 0.3
  # Small losses add up over updates, so each is also held against the anchor, the first authorised model.
  criteria:
    - {metric: auroc, test: non_inferiority, vs: [previous, anchor], margin: 0.02}
    - {metric: sensitivity_at_threshold, test: non_inferiority, vs: [previous, anchor], margin: 0.05}
    - {metric: mean_risk_error, test: non_inferiority, vs: [previous, anchor], margin: 0.2}
    - {metric: slope_error, test: non_inferiority, vs: [previous, anchor], margin: 0.3}
  max_shift: 0.15
