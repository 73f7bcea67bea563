"""For every metric and test, the slack is positive just when an independent bound clears the boundary."""

import numpy as np
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats
from sklearn import metrics as sk

from medagentrx.criteria.hypotheses import Hypothesis
from medagentrx.criteria.metrics import METRICS
from medagentrx.criteria.metrics.base import Classical
from medagentrx.plan.model import MetricSpec
from tests.criteria.trials import patients, trial_of
from tests.stats import by_hand

THRESHOLD = 0.3
LOWER_IS_BETTER = {"brier", "mse", "mae", "log_loss", "ece"}
PER_ROW = {
    "brier": lambda y, s: (y - s) ** 2,
    "mse": lambda y, s: (y - s) ** 2,
    "mae": lambda y, s: abs(y - s),
    "log_loss": lambda y, s: -stats.bernoulli.logpmf(y, s),
    "net_benefit": lambda y, s: (s >= THRESHOLD) * (y - (1 - y) * THRESHOLD / (1 - THRESHOLD)),
    "ece": by_hand.signed_residuals,
}
SCIKIT_LEARN = {
    "auroc": sk.roc_auc_score,
    "brier": sk.brier_score_loss,
    "mse": sk.mean_squared_error,
    "mae": sk.mean_absolute_error,
    "log_loss": sk.log_loss,
    "sensitivity_at_threshold": lambda y, s: sk.recall_score(y, s >= THRESHOLD),
    "specificity_at_threshold": lambda y, s: sk.recall_score(y, s >= THRESHOLD, pos_label=0),
}


def of_proportion(label, y, scores, minus, level):
    right = (scores[y == label] >= THRESHOLD) == label
    if minus is None:
        return right.mean(), *stats.binomtest(right.sum(), len(right)).proportion_ci(1 - 2 * level, "wilson")
    before = (minus[y == label] >= THRESHOLD) == label
    counts = (right & ~before).sum(), (before & ~right).sum(), len(right)
    ends = (
        optimize.brentq(lambda d, z=z: by_hand.tango_statistic(*counts, d) - z, -0.9999, 0.9999, xtol=1e-7)
        for z in stats.norm.isf([level, 1 - level])
    )
    return right.mean() - before.mean(), *ends


def estimate_and_bounds(metric, y, scores, minus, level):
    if metric == "auroc":
        (area, se), df = by_hand.delong(y, scores, minus), min(y.sum(), (1 - y).sum()) - 1
        if minus is not None:
            return area, *by_hand.t_interval(area, se, df, level)
        ends = by_hand.t_interval(special.logit(area), se / area / (1 - area), df, level)
        return area, *special.expit(ends)
    if metric.endswith("at_threshold"):
        return of_proportion(metric.startswith("sens"), y, scores, minus, level)
    if metric.startswith("calibration"):
        value, se = by_hand.recalibration(y, scores, metric.endswith("slope"))
        return value, *stats.norm.interval(1 - 2 * level, value, se)
    rows = PER_ROW[metric](y, scores) - (0 if minus is None else PER_ROW[metric](y, minus))
    assume(rows.std() > 0)
    return rows.mean(), *stats.t.interval(1 - 2 * level, len(rows) - 1, rows.mean(), stats.sem(rows))


CLASSICAL = [name for name, kind in METRICS.items() if issubclass(kind, Classical) and name != "accuracy"]
"""The others have no textbook bound. `test_levels.py` and `benchmarks/levels` hold them to known truth."""


@pytest.mark.parametrize(
    ("metric", "test"), [(m, test) for m in CLASSICAL for test in METRICS[m].tests if test != "equivalence"]
)
@settings(max_examples=10, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
@given(
    seed=st.integers(0, 2**32),
    n=st.integers(60, 300),
    digits=st.sampled_from([1, 2, 12]),
    level=st.sampled_from([0.2, 0.025, 1e-4]),
)
def test_the_verdict_turns_at_the_independent_bound(metric, test, seed, n, digits, level):
    y, *models = patients(np.random.default_rng(seed), n)
    candidate, previous = (np.clip(np.round(scores, digits), 0.01, 0.99) for scores in models)
    minus = previous if test in ("non_inferiority", "superiority") else None
    value, low, high = estimate_and_bounds(metric, y, candidate, minus, level)
    gain = -high if metric in LOWER_IS_BETTER else low
    trial, kind = trial_of(y, candidate, previous), METRICS[metric]
    assume(
        not (test == "at_least" and low <= kind.span[0])
        and not (test == "at_most" and high > 0.9999 * kind.span[1])
    )
    for room in (-1e-5, 1e-5):
        setting = {
            "non_inferiority": {"margin": room - gain},
            "superiority": {"margin": gain - room},
            "at_least": {"value": low - room},
            "at_most": {"value": high + room},
            "within": {"bounds": (value - room, value + 0.01) if seed % 2 else (value - 0.01, value + room)},
        }[test]
        spec, vs = MetricSpec((), metric, test, **setting), None if minus is None else "previous"
        found = Hypothesis(kind(THRESHOLD, method=3), spec, vs).measure(trial, trial.cohort.whole, level)
        assert found.estimate == pytest.approx(value, abs=1e-6)
        assert (found.slack > 0) == (room > 0)


@pytest.mark.parametrize("metric", SCIKIT_LEARN)
def test_estimates_are_scikit_learns(metric):
    y, scores, _ = patients(np.random.default_rng(0), 500)
    scores = np.clip(np.round(scores, 1), 0.01, 0.99)
    trial = trial_of(y, scores)
    found = METRICS[metric](THRESHOLD).estimate(trial.cohort.whole, trial.candidate)
    assert found.value == pytest.approx(SCIKIT_LEARN[metric](y, scores))
