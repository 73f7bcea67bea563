import numpy as np
import pytest
from scipy.special import expit
from sklearn.calibration import calibration_curve

from medagentrx import PlanError
from tests.criteria.trials import LEVEL
from tests.criteria.validators.judging import assess, rules, severity, trial

NAME = "multi_calibration"


def events(share, rows=2000):
    return np.arange(rows) < round(share * rows)


@pytest.mark.parametrize(
    ("error", "expected"), [(0.0495, "INFO"), (0.05, "MEDIUM"), (0.0995, "MEDIUM"), (0.1, "BLOCKER")]
)
def test_the_worst_slice_decides_though_the_whole_is_calibrated(error, expected):
    y = np.concatenate((events(0.3 + error), events(0.3 - error / 2, 4000)))
    given = trial(y, np.full(6000, 0.3), keys={"sex": np.repeat(["F", "M"], [2000, 4000])})
    assert severity(NAME, given, slices=["sex"]) == expected
    whole, women, _ = assess(NAME, given, slices=["sex"]).finding.figures["slices"]
    assert (whole["name"], whole["ece"], women["name"], women["ece"]) == ("all", 0, "sex=F", error)


def test_the_diagram_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    scores = rng.beta(2, 5, 900)
    y = rng.random(900) < scores**0.8
    observed, predicted = calibration_curve(y, scores, n_bins=10)
    rows = np.histogram(scores, 10, (0, 1))[0]
    rows, gaps = rows[rows > 0], abs(observed - predicted)
    (whole,) = assess(NAME, trial(y, scores)).finding.figures["slices"]
    assert whole == {
        "name": "all",
        "rows": 900,
        "ece": pytest.approx(gaps @ rows / 900, abs=1e-6),
        "mce": pytest.approx(gaps.max(), abs=1e-6),
        "bins": [
            pytest.approx({"score": s, "observed": o, "rows": n}, abs=1e-6)
            for s, o, n in zip(predicted, observed, rows, strict=True)
            if n >= 5
        ],
    }
    assert len(whole["bins"]) < len(rows), "a bin of a few patients is left out"


@pytest.mark.parametrize(("scores", "ece"), [([0.92, 1], 0.46), ([0, 0], 0.5)])
def test_scores_of_0_and_1_are_binned(scores, ece):
    assert assess(NAME, trial([1, 0], scores)).finding.figures["slices"][0]["ece"] == ece


def test_a_range_holds_its_lower_edge_and_missing_values_are_a_slice():
    given = trial([0, 1] * 3, [0.5] * 6, features={"age": [49.9, 50, 64, 65, 90, np.nan]})
    slices = assess(NAME, given, slices=[{"feature": "age", "edges": [50, 65]}]).finding.figures["slices"]
    assert {each["name"]: each["rows"] for each in slices} == {
        "all": 6,
        "age=<50": 1,
        "age=50 to <65": 2,
        "age=65+": 2,
        "age=(missing)": 1,
    }


def test_ranges_of_text_fail_the_candidate_and_name_the_cause():
    suite = rules(NAME, slices=[{"feature": "age", "edges": [50]}]).look
    measured = suite.measure(trial([0, 1], [0.5, 0.5], features={"age": ["89", "90+"]}), LEVEL)
    assert NAME in measured.failed_checks
    assert "`age` is not all numbers" in measured.findings[0].summary


@pytest.mark.parametrize(
    ("slices", "message"),
    [
        ([{"feature": "age", "edges": [65, 50]}], "must rise"),
        ([{"feature": "age", "edges": [50]}, {"feature": "age", "edges": [60]}], "twice"),
        ([{"feature": "age"}], "edges` is missing"),
        (["y_true"], "cannot use `y_true`"),
    ],
)
def test_slices_that_cannot_work_are_refused_with_the_plan(slices, message):
    with pytest.raises(PlanError, match=message):
        rules(NAME, slices=slices)


@pytest.mark.parametrize(("intercept", "visits"), [(0, 1), (-3.5, 1), (0, 4)])
def test_a_calibrated_model_is_not_blocked_for_its_small_slices(intercept, visits):
    rng, (validator, _) = np.random.default_rng(0), rules(NAME, slices=["site"]).look.criteria
    site = np.repeat(list("abcdefg"), [1, 3, 10, 30, 60, 100, 200])
    keys = {"site": site.repeat(visits)} | ({"patient": np.arange(404).repeat(visits)} if visits > 1 else {})
    blocked = over_the_cut = 0
    for _ in range(150):
        scores = expit(rng.normal(intercept, 1.3, 404))
        y = rng.random(404) < scores
        finding = validator.measure(trial(y.repeat(visits), scores.repeat(visits), keys=keys), LEVEL).finding
        blocked += finding.severity == "BLOCKER"
        over_the_cut += any(each["ece"] >= 0.1 for each in finding.figures["slices"])
    assert blocked <= 0.05 * 150 < 0.3 * 150 < over_the_cut


def test_an_error_in_one_direction_shows_though_ten_bins_would_drown_it():
    scores = np.repeat(np.arange(0.25, 0.8, 0.1), 20)
    y = np.tile(np.arange(20), 6) < (20 * scores + 3).round()
    found = assess(NAME, trial(y, scores))
    assert found.finding.figures["slices"][0]["ece"] < found.finding.figures["ece_by_chance"]["all"]
    assert (found.finding.severity, found.measurements[0].note) == ("BLOCKER", "on one bin")


def test_a_small_slice_shows_a_gross_error_but_is_blind_to_a_moderate_one():
    def with_small_slice(share):
        y = np.concatenate((events(0.3), events(share, 20)))
        given = trial(y, np.full(2020, 0.3), keys={"site": ["big"] * 2000 + ["small"] * 20})
        return assess(NAME, given, slices=["site"]).finding

    assert with_small_slice(0.9).severity == "BLOCKER"
    assert with_small_slice(0.5).severity == "INFO"
    assert "In 1 of 3 slices chance alone" in with_small_slice(0.5).summary
