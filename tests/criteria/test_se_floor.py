import math

import numpy as np
import pytest
from scipy import stats

from medagentrx.stats.estimate import Estimate
from tests.criteria.trials import LEVEL, measure, patients, trial_of
from tests.plan.plans import NON_INFERIOR, rules_with


def identical(events):
    y = np.repeat([1, 0], [events, 1000])
    scores = np.random.default_rng(0).random(len(y))
    return trial_of(y, scores, scores)


@pytest.mark.parametrize(("events", "passed"), [(50, False), (180, False), (200, True), (400, True)])
def test_an_identical_model_passes_only_with_enough_events(events, passed):
    found = measure(NON_INFERIOR, identical(events), se_floor=True)
    assert (found.se, found.passed) == (0, passed)


@pytest.mark.parametrize(("metric", "n"), [("auroc", 400), ("brier", 1400)])
def test_the_floor_is_the_error_of_a_margin_lost_on_few_rows(metric, n):
    found = measure(NON_INFERIOR | {"metric": metric}, identical(400), se_floor=True)
    assert found.slack == pytest.approx(0.02 / math.sqrt(0.02 * 0.98 / n) - stats.t.isf(LEVEL, n - 1))


def test_a_larger_sample_error_is_kept():
    trial = trial_of(*patients(np.random.default_rng(0), 1000, noise=1.5))
    found = measure(NON_INFERIOR, trial, se_floor=True)
    assert found.se > math.sqrt(0.02 * 0.98 / trial.cohort.y.sum())
    assert found.se <= found.scale < 1.1 * found.se


def test_tangos_test_needs_no_floor():
    criterion = NON_INFERIOR | {"metric": "sensitivity_at_threshold"}
    off, on = (measure(criterion, identical(50), operating_threshold=0.3, method=each) for each in (3, 4))
    assert on == off
    assert not on.passed


def false_passes(criterion, gain, harmed, se_floor, auroc=0.9, trials=400):
    """Events score in (0, 1) against a fine grid of non-events, so an event's score is its placement."""
    rng, suite = (
        np.random.default_rng(0),
        rules_with(criterion, se_floor=se_floor, method=4 if se_floor else 3).look,
    )
    y, grid, passes = np.repeat([1, 0], [50, 500]), np.linspace(0, 1, 500), 0
    for _ in range(trials):
        before = rng.uniform(auroc - 0.05, auroc + 0.05, 50)
        after = np.where(rng.random(50) < harmed, -1, before + gain)
        passes += suite.measure(trial_of(y, [*after, *grid], [*before, *grid]), LEVEL).slack > 0
    return passes / trials


@pytest.mark.parametrize(
    ("criterion", "gain", "loss"),
    [
        (NON_INFERIOR, 0, 0.02),
        (NON_INFERIOR | {"margin": 0.002}, 0.02, 0.002),
        ({"metric": "auroc", "test": "superiority", "vs": ["previous"]}, 0.02, 0),
        ({"metric": "auroc", "test": "at_least", "value": 0.87}, 0, 0.03),
    ],
)
def test_the_floor_stops_rare_harm_that_the_sample_error_misses(criterion, gain, loss):
    harmed = (gain + loss) / (0.9 + gain)  # puts the truth on the boundary
    assert false_passes(criterion, gain, harmed, se_floor=False) > 0.1
    assert false_passes(criterion, gain, harmed, se_floor=True) <= LEVEL


def test_the_error_at_the_boundary_stops_rare_harm_that_an_even_gain_hides(monkeypatch):
    def rate():
        return false_passes(NON_INFERIOR, 0.09, 0.11 / 0.94, se_floor=True, auroc=0.85, trials=1500)

    assert rate() <= LEVEL
    monkeypatch.setattr(Estimate, "se_if_off_by", lambda self, shift: 0.0)
    assert rate() > 1.3 * LEVEL


@pytest.mark.parametrize("criterion", [NON_INFERIOR | {"margin": 0.001}, {"test": "at_most", "value": 0.02}])
def test_for_a_loss_rare_high_rows_raise_the_error_to_wilsons(criterion):
    y, scores = np.zeros(1000), np.arange(1000) < 10
    previous = np.full(1000, 0.019**0.5)  # puts the paired test's boundary at a loss of 0.02 too
    found = measure(criterion | {"metric": "brier"}, trial_of(y, scores, previous), se_floor=True)
    assert found.se == pytest.approx(math.sqrt(0.01 * 0.99 / 1000), rel=0.01)
    assert found.test_se == pytest.approx(math.sqrt(0.02 * 0.98 / 1000), rel=0.01)


@pytest.mark.parametrize("se_floor", [False, True])
@pytest.mark.parametrize("n", [2, 10, 35, 36, 200])
def test_separated_rows_prove_an_auroc_only_if_chance_could_not_give_them(n, se_floor):
    """With an AUROC of 0.9, `n` separate pairs are all in order with probability 0.9^n."""
    y = np.repeat([0, 1], n)
    found = measure({"metric": "auroc", "test": "at_least", "value": 0.9}, trial_of(y, y), se_floor=se_floor)
    assert (found.estimate, found.se, found.passed) == (1, 0, 0.9**n < LEVEL)


@pytest.mark.parametrize("metric", ["auroc", "log_loss"])
def test_two_events_show_nothing_under_any_plan(metric):
    criterion = NON_INFERIOR | {"metric": metric}
    assert measure(criterion, identical(2), method=3).passed
    assert not measure(criterion, identical(2), se_floor=False).passed


def test_blind_spot_within_bounds_the_estimate_however_few_the_rows():
    criterion = {"metric": "auroc", "test": "within", "bounds": [0.9, 1]}
    assert measure(criterion, trial_of([0, 0, 1, 1], [0, 0, 1, 1]), se_floor=True).passed


@pytest.mark.parametrize("events", [50, 182, 183, 400])
def test_adaptive_floor_passes_an_identical_model_once_harm_would_have_left_a_trace(events):
    assert measure(NON_INFERIOR, identical(events), se_floor="adaptive").passed == (0.98**events < LEVEL)


@pytest.mark.parametrize("metric", ["brier", "net_benefit", "auroc"])
def test_adaptive_floor_adds_rows_like_the_most_harmed(metric):
    """Twenty events go from 1 to 0, and twenty from 0 to 1. Every metric here then moves by whole rows."""
    y, rows = np.repeat([1, 0], 1000), np.arange(2000)
    previous, candidate = np.where(y, rows >= 20, 0.2), np.where(y, (rows < 20) | (rows >= 40), 0.2)
    criterion, n = NON_INFERIOR | {"metric": metric}, 1000 if metric == "auroc" else 2000
    found = measure(criterion, trial_of(y, candidate, previous), se_floor="adaptive", operating_threshold=0.5)
    assert found.test_se == pytest.approx(math.sqrt(40 / (n - 1) / n + 1 / n**2 + 0.02 / n / 2))


def test_adaptive_floor_does_not_charge_for_a_row_that_gains():
    y, previous = np.ones(5000), np.where(np.arange(5000) < 50, 0.0, 1.0)
    found = measure(NON_INFERIOR | {"metric": "brier"}, trial_of(y, y, previous), se_floor="adaptive")
    assert found.scale < 1.01 * found.se


@pytest.mark.parametrize(("gain", "auroc"), [(0, 0.9), (0.02, 0.9), (0.09, 0.85)])
def test_adaptive_floor_stops_rare_harm(gain, auroc):
    assert false_passes(NON_INFERIOR, gain, (gain + 0.02) / (auroc + gain), "adaptive", auroc) <= LEVEL


def test_a_share_keeps_its_own_floor_under_the_adaptive_one():
    criterion = NON_INFERIOR | {"metric": "average_precision"}
    assert measure(criterion, identical(400), se_floor="adaptive") == measure(
        criterion, identical(400), method=3
    )
