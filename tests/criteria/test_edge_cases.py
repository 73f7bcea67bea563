import math

import numpy as np
import pytest

from medagentrx.criteria import Measurement
from medagentrx.criteria.gate import Grade, gate_reached
from tests.criteria.trials import LEVEL, measure, patients, trial_of
from tests.plan.plans import NON_INFERIOR, rules_with

SUPERIOR = {"metric": "auroc", "test": "superiority", "vs": ["previous"]}
CALIBRATION = [
    {"metric": "calibration_slope", "test": "within", "bounds": [-100, 100]},
    {"metric": "calibration_intercept", "test": "within", "bounds": [-100, 100]},
]


def test_one_event_is_not_estimable_and_fails():
    found = measure(NON_INFERIOR, trial_of([0, 0, 0, 1], [0.1, 0.2, 0.3, 0.9], [0.1, 0.2, 0.9, 0.3]))
    assert (found.estimate, found.slack) == (None, -50)
    assert "not estimable: 1 events" in found.note


def test_the_previous_model_itself_is_non_inferior_and_not_superior():
    y, scores, _ = patients(np.random.default_rng(0), 1000)
    same = measure(NON_INFERIOR, trial_of(y, scores, scores))
    assert (same.estimate, same.se, same.passed) == (0, 0, True)
    assert not measure(SUPERIOR, trial_of(y, scores, scores)).passed


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("criterion", CALIBRATION)
@pytest.mark.parametrize("scores", [[0.5] * 4, [0] * 4, [0.1, 0.2, 0.8, 0.9], [0, 0, 1, 1]])
def test_constant_or_separating_scores_fail_calibration_quietly(criterion, scores):
    found = measure(criterion, trial_of([0, 0, 1, 1], scores))
    assert (found.check, found.slack) == ("PERF-003", -50)


@pytest.mark.parametrize("width", [np.float16, np.float32])
def test_narrow_floats_give_what_float64_gives(width):
    scores = np.repeat([0.25, 0.75], 3000)
    y = np.random.default_rng(0).random(6000) < scores
    suite = rules_with(
        *CALIBRATION, {"metric": "brier", "test": "at_most", "value": 0.2}, gate="relaxed"
    ).look
    narrow, wide = (suite.measure(trial_of(y, scores.astype(each)), LEVEL) for each in (width, np.float64))
    assert narrow == wide
    assert not wide.failed_checks


def test_a_score_at_the_threshold_is_called_positive():
    criterion = {"metric": "net_benefit", "test": "at_least", "value": 0, "at_thresholds": [0.2]}
    assert measure(criterion, trial_of([1, 0], [0.2, 0.1])).estimate == 0.5


def test_an_estimate_on_a_bound_is_within_it():
    criterion = {"metric": "auroc", "test": "within", "bounds": [0.875, 0.9]}
    assert measure(criterion, trial_of([0, 0, 1, 1], [0.1, 0.5, 0.5, 0.9])).passed


def test_regression_losses_are_paired_and_four_rows_prove_nothing():
    y, candidate, previous = [10, 20, 30, 40], [11, 19, 32, 40], [13, 16, 35, 46]
    criterion = SUPERIOR | {"metric": "mae"}
    found = measure(criterion, trial_of(y, candidate, previous, binary=False), top={"task": "regression"})
    assert (found.estimate, found.comparator, found.passed) == (-3.5, 4.5, False)


@pytest.mark.parametrize(
    ("distance", "se", "slack"),
    [
        (1e-9, 0, 50),
        (0, 0, -50),
        (9, 1e-9, 50),
        (-9, 1e-9, -50),
        (math.nan, 1, -50),
        (None, 1, -50),
        (3, 1, 1),
    ],
)
def test_slacks_are_finite_and_clipped(distance, se, slack):
    assert Measurement("m", se=se, distance=distance, critical=2).slack == slack


def test_drift_stops_a_slide_that_each_step_would_allow():
    rng = np.random.default_rng(0)
    y, anchor, _ = patients(rng, 20_000)
    noise = rng.normal(size=len(y))
    previous, candidate = anchor + 0.10 * noise, anchor + 0.12 * noise
    suite = rules_with(cumulative_drift={"metric": "auroc", "max_drop_vs_anchor": 0.02}).look
    slid = suite.measure(trial_of(y, candidate, previous, anchor), LEVEL)
    assert slid.failed_checks == ("LIFE-001",)
    assert slid.measurements[1].vs == "anchor"
    assert not suite.measure(trial_of(y, candidate, previous, previous), LEVEL).failed_checks


@pytest.mark.parametrize(
    ("risk", "shift", "outcome"),
    [
        (0.1, 0, Grade.PASSED_STRICT),
        (0.1, 0.08, Grade.PASSED_RELAXED),
        (0.25, 0, Grade.PASSED_RELAXED),
        (0.25, 0.12, Grade.BELOW_GATE),
        (0.35, 0, Grade.BELOW_GATE),
    ],
)
def test_a_gate_needs_both_its_auroc_and_its_ece(risk, shift, outcome):
    """Two groups at `risk` and `1 - risk` have an AUROC of `1 - risk` and an ECE of `shift`."""
    low = np.arange(100) < round(100 * risk)
    trial = trial_of([*low, *~low], *[np.repeat([risk, 1 - risk], 100) + shift] * 2)
    assert gate_reached(trial) == outcome
    for gate, enough in (("strict", ["passed_strict"]), ("relaxed", ["passed_strict", "passed_relaxed"])):
        failed = (
            rules_with(NON_INFERIOR | {"margin": 0.1}, gate=gate).look.measure(trial, LEVEL).failed_checks
        )
        assert failed == (() if outcome in enough else ("PERF-007",))
