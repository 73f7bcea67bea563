import json

import numpy as np
import pytest
from scipy.special import expit

from medagentrx.outcomes.trial import Training
from tests.criteria.trials import LEVEL
from tests.criteria.validators.judging import assess, column, labels, rules, severity, trial, with_auroc

NAME = "dist_shift"
ROWS = 3000


def population(seed, *, spread=1.0, slope=1.0, odds=1.0, **more):
    """Labels, scores and features. The scores are right where `slope` is 1."""
    rng = np.random.default_rng(seed)
    x = rng.normal(0, spread, ROWS)
    y = rng.random(ROWS) < expit(1.5 * slope * x)
    kept = ~y | (rng.random(ROWS) < odds)
    features = {"x": x, "other": rng.normal(size=ROWS), **more}
    return y[kept], expit(1.5 * x[kept]), {name: np.asarray(v)[kept] for name, v in features.items()}


def shifted(before, after, **options):
    y, scores, features = before
    training = Training(len(y), {}, {n: column(v) for n, v in features.items()}, y.astype(float), scores)
    return trial(after[0], after[1], features=after[2], training=training, **options)


def test_one_population_shows_nothing():
    given = shifted(population(0), population(1))
    figures = assess(NAME, given).finding.figures
    assert severity(NAME, given) == "INFO"
    assert figures["shares"] is None
    assert abs(figures["mmd"]) < 0.01


def test_concept_drift_blocks():
    given = shifted(population(0), population(1, slope=0.4))
    assert severity(NAME, given) == "BLOCKER"
    assert assess(NAME, given).finding.figures["shares"]["concept"] > 0.8


def test_a_narrow_case_mix_loses_as_much_and_is_explained():
    given = shifted(population(0), population(1, spread=0.4))
    figures = assess(NAME, given).finding.figures
    assert severity(NAME, given) == "MEDIUM"
    assert figures["training"] - figures["test"] > 0.1
    assert figures["shares"]["covariate"] > 0.8
    assert sum(figures["shares"].values()) == pytest.approx(1, abs=1e-5)
    assert figures["mmd"] > 0.02


def test_label_shift_is_reported_and_does_not_block():
    assert severity(NAME, shifted(population(0), population(1, odds=0.3))) == "LOW"


@pytest.mark.parametrize(("test", "expected"), [(0.77, "INFO"), (0.769, "BLOCKER")])
def test_a_gap_is_trivial_up_to_min_gap(test, expected):
    rows = 10_000
    before, after = ((labels(rows), with_auroc(a, rows), {"x": np.ones(rows)}) for a in (0.8, test))
    found = assess(NAME, shifted(before, after), fail_at="MEDIUM")
    assert found.measurements[0].boundary == 0.03
    assert found.measurements[0].passed == (expected == "INFO") == (found.finding.severity == "INFO")


@pytest.mark.parametrize(("drifted", "expected"), [(48, "MEDIUM"), (52, "BLOCKER")])
def test_it_blocks_from_a_concept_share_of_a_half(drifted, expected):
    """Two wards. Moving to the hard one loses some AUROC; rows that swap labels there lose as much again."""

    def ward(right, scores):
        """Of 1,000 rows with the high score and 1,000 with the low, `right` each have the label to match."""
        y = np.concatenate((np.arange(1000) < right, np.arange(1000) >= right))
        return y, np.repeat(scores, 1000)

    def cohort(*wards):
        y, scores = (np.concatenate(parts) for parts in zip(*wards, strict=True))
        return y, scores, {"ward": np.where(abs(scores - 0.5) > 0.3, "easy", "hard")}

    easy, hard = ward(900, [0.9, 0.1]), ward(700, [0.7, 0.3])
    after = cohort(*[ward(700 - 3 * drifted, [0.7, 0.3])] * 2)
    finding = assess(NAME, shifted(cohort(easy, hard), after)).finding
    assert finding.figures["shares"]["concept"] == pytest.approx(drifted / (drifted + 50), abs=0.01)
    assert finding.severity == expected


@pytest.mark.parametrize(("missing", "expected"), [(0.17, "INFO"), (0.23, "LOW"), (0.5, "LOW")])
def test_missing_values_are_a_shift_and_low_starts_at_an_auc_of_0_6(missing, expected):
    y, scores, _ = population(0)
    gaps = np.where(np.arange(ROWS) < round(missing * ROWS), np.nan, 1)
    finding = assess(NAME, shifted((y, scores, {"lab": np.ones(ROWS)}), (y, scores, {"lab": gaps}))).finding
    assert finding.figures["features"] == [
        {"name": "lab", "ks": 0, "missing_training": 0, "missing_test": missing, "shifted": True}
    ]
    assert "Shifted: lab." in finding.summary
    assert finding.severity == expected


@pytest.mark.parametrize(("rate", "expected"), [(0.401, "INFO"), (0.4, "LOW")])
def test_low_starts_at_a_standardised_label_difference_of_0_2(rate, expected):
    before, after = (
        (np.arange(2000) < r * 2000, np.full(2000, 0.5), {"x": np.ones(2000)}) for r in (0.5, rate)
    )
    assert assess(NAME, shifted(before, after)).finding.severity == expected


def test_odd_features_give_a_finite_result():
    def odd(mixed):
        return {
            "constant": np.ones(ROWS),
            "empty": np.full(ROWS, np.nan),
            "infinite": np.resize([np.inf, -np.inf, 1e308, 0], ROWS),
            "ward": np.resize(["a", "b", None], ROWS),
            "note": [f"{mixed}{i}" for i in range(ROWS)],
            "mixed": np.resize([mixed], ROWS),
        }

    finding = assess(NAME, shifted(population(0, **odd(1)), population(1, **odd("one")))).finding
    assert len(json.loads(json.dumps(finding.figures, allow_nan=False))["features"]) == 8
    assert [each["name"] for each in finding.figures["features"] if each["shifted"]] == ["mixed"]


def test_a_date_that_parts_the_sets_does_not_hide_drift():
    before = population(0, day=np.arange(ROWS))
    drifted, steady = (population(1, slope=slope, day=ROWS + np.arange(ROWS)) for slope in (0.4, 1))
    assert assess(NAME, shifted(before, drifted)).finding.severity == "BLOCKER"
    assert assess(NAME, shifted(before, steady)).finding.severity == "LOW"
    assert assess(NAME, shifted(before, steady), ignore=["Day"]).finding.severity == "INFO"


def test_a_few_training_rows_from_the_test_site_do_not_carry_all_the_weight():
    before = population(0, site=np.where(np.arange(ROWS) < 30, "new", "old"))
    finding = assess(NAME, shifted(before, population(1, slope=0.4, site=["new"] * ROWS))).finding
    assert (finding.severity, finding.figures["weighted_by_features"]) == ("BLOCKER", False)
    assert "barely overlap" in finding.summary


def test_scores_that_are_not_out_of_fold_read_as_drift():
    y, scores, features = population(0)
    finding = assess(NAME, shifted((y, 0.6 * scores + 0.4 * y, features), population(1))).finding
    assert finding.severity == "BLOCKER"
    assert "out of fold" in finding.advice


def test_it_is_blind_to_drift_that_keeps_the_ranking():
    _, scores, features = population(1)
    y = np.random.default_rng(2).random(ROWS) < expit(1.5 * features["x"] - 1)
    assert assess(NAME, shifted(population(0), (y, scores, features))).finding.severity == "LOW"


@pytest.mark.parametrize(
    ("slope", "spread", "expected"), [(1, 1, "INFO"), (0.3, 1, "BLOCKER"), (1, 0.5, "MEDIUM")]
)
def test_regression_is_split_in_the_same_way(slope, spread, expected):
    rng = np.random.default_rng(0)

    def cohort(slope, spread):
        x = rng.normal(0, spread, ROWS)
        return slope * x + rng.normal(size=ROWS), x, {"x": x}

    assert (
        assess(NAME, shifted(cohort(1, 1), cohort(slope, spread), binary=False)).finding.severity == expected
    )


def test_no_shared_feature_fails_the_candidate():
    y, scores, features = population(0)
    measured = rules(NAME).look.measure(shifted((y, scores, features), (y, scores, {"z": scores})), LEVEL)
    assert measured.failed_checks == (NAME,)
    assert "share no feature" in measured.findings[0].summary
