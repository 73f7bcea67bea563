"""Statistics under weights and censoring, against scikit-learn, brute force and numerical derivatives."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from medagentrx.criteria.metrics import METRICS
from medagentrx.outcomes.cohort import Cohort, Rows, Scores
from medagentrx.outcomes.tasks.survival import Survival
from medagentrx.stats.estimate import NotEstimable
from tests.stats.estimates import flat

SURVIVAL = Survival.of({"horizons": [3]})
SETTINGS = {"threshold": 0.4, "rate": 0.2, "specificity": 0.8}


def rows(n, **keys):
    text = {name: pa.array(map(str, values), pa.large_string()) for name, values in keys.items()}
    return Rows(pa.nulls(n, pa.large_string()), text)


def drawn(n=120, seed=0, decimals=1, causes=2):
    """Times, causes, scores and weights, all with ties."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    ends = rng.exponential(1 / np.c_[np.full(n, 0.2), 0.2 * np.exp(x), np.full(n, 0.05)][:, : causes + 1])
    y = np.c_[np.ceil(2 * ends.min(axis=1)) / 2, ends.argmin(axis=1)]
    return y, expit(x + rng.normal(size=n)).round(decimals).clip(0.01, 0.99), rng.choice([1.0, 2, 5], n)


def influence(metric, y, scores, weights=None, task=SURVIVAL, **settings):
    options = {"task": task} if y.ndim == 2 else {}
    (endpoint,) = Cohort(rows(len(y)), y, weights=weights, **options).endpoints
    return METRICS[metric](**SETTINGS | settings).influence(endpoint.whole, Scores(scores))


SMOOTH = [
    *(
        "auroc",
        "average_precision",
        "brier",
        "log_loss",
        "net_benefit",
        "ppv_at_threshold",
        "npv_at_threshold",
    ),
    *("sensitivity_at_threshold", "specificity_at_threshold", "calibration_slope", "calibration_intercept"),
    *("observed_over_expected", "ece", "c_index"),
]


@pytest.mark.parametrize("metric", SMOOTH)
@pytest.mark.parametrize("decimals", [1, 9])
def test_a_rows_influence_is_the_derivative_by_its_weight(metric, decimals):
    y, scores, weights = drawn(60, decimals=decimals, causes=1 if metric == "c_index" else 2)

    def nudged(row, by):
        return influence(metric, y, scores, weights * np.exp(by * (np.arange(60) == row))).value

    slopes = [(nudged(row, 1e-4) - nudged(row, -1e-4)) / 2e-4 for row in range(60)]
    assert influence(metric, y, scores, weights).by_row == pytest.approx(slopes, abs=1e-7)


@pytest.mark.parametrize(
    "metric", [*SMOOTH, "ppv_at_rate", "sensitivity_at_rate", "sensitivity_at_specificity"]
)
def test_a_weight_counts_as_that_many_copies(metric):
    y, scores, weights = drawn(causes=1)
    copies = np.arange(len(y)).repeat(weights.astype(int))
    expected = influence(metric, y[copies], scores[copies]).value
    assert influence(metric, y, scores, weights * 0.37).value == pytest.approx(expected)


@pytest.mark.parametrize("decimals", [1, 9])
def test_auroc_and_average_precision_are_scikit_learns(decimals):
    y, scores, weights = drawn(decimals=decimals)
    y = (y[:, 1] == 1).astype(float)
    for metric, theirs in (("auroc", roc_auc_score), ("average_precision", average_precision_score)):
        assert influence(metric, y, scores, weights).value == pytest.approx(
            theirs(y, scores, sample_weight=weights)
        )


def test_cut_offs_alert_just_their_share_and_split_a_tie():
    y, scores = np.array([1, 0, 1, 0, 0, 1, 0, 0, 0, 0.0]), np.array([9, 8, 7, 7, 7, 4, 3, 2, 1, 0]) / 10
    assert influence("ppv_at_rate", y, scores, rate=0.2).value == pytest.approx(1 / 2)
    assert influence("ppv_at_rate", y, scores, rate=0.3).value == pytest.approx((1 + 1 / 3) / 3)
    assert influence("sensitivity_at_rate", y, scores, rate=0.4).value == pytest.approx((1 + 2 / 3) / 3)
    assert influence("sensitivity_at_specificity", y, scores, specificity=5 / 7).value == pytest.approx(
        1.5 / 3
    )
    assert influence("sensitivity_at_specificity", y, scores, specificity=4 / 7).value == pytest.approx(1)


def test_sensitivity_at_a_specificity_lies_on_scikit_learns_curve():
    y, scores, weights = drawn(400)
    y = (y[:, 1] == 1).astype(float)
    false, true, _ = roc_curve(y, scores, sample_weight=weights)
    found = influence("sensitivity_at_specificity", y, scores, weights).value
    assert found == pytest.approx(np.interp(0.2, false, true))


@pytest.mark.parametrize("metric", ["ppv_at_rate", "sensitivity_at_rate", "sensitivity_at_specificity"])
def test_the_se_at_an_estimated_cut_off_is_the_spread_over_samples(metric):
    samples = (influence(metric, *drawn(1500, seed, decimals=9)).estimate() for seed in range(400))
    values, ses = np.array([(each.value, each.se) for each in samples]).T
    assert ses.mean() == pytest.approx(values.std(), rel=0.1)


@pytest.mark.parametrize("n", [9, 64, 65, 150])
def test_harrells_c_counts_every_pair(n):
    y, scores, weights = drawn(n, seed=n, causes=1)
    (time, event), s = y.T, scores[:, None]
    first = ((event == 1) & (time <= 3))[:, None] & (
        (time[:, None] < time) | (time[:, None] == time) & (event == 0)
    )
    pairs = first * np.outer(weights, weights)
    expected = (pairs * ((s > scores) + (s == scores) / 2)).sum() / pairs.sum()
    assert influence("c_index", y, scores, weights).value == pytest.approx(expected)


def test_follow_up_that_ends_at_the_horizon_counts_as_reaching_it():
    y, scores, _ = drawn(300, causes=1)
    ended = np.where((y[:, 0] > 3)[:, None], [3.0, 0.0], y)
    for metric in ("auroc", "brier"):
        assert influence(metric, ended, scores).value == pytest.approx(influence(metric, y, scores).value)


def test_rows_that_nobody_stands_in_for_give_no_estimate():
    y, scores, _ = drawn()
    with pytest.raises(NotEstimable, match="follow-up ends before the horizon"):
        influence("brier", np.where((y[:, 0] >= 2.5)[:, None], [2.5, 0.0], y), scores)


def test_a_subgroup_is_measured_as_if_it_were_the_cohort_and_copies_in_a_cluster_add_nothing():
    y, scores, weights = drawn(300)
    group, metric = np.arange(300) % 2, METRICS["auroc"]()
    (endpoint,) = Cohort(rows(300, site=group), y, SURVIVAL, weights=weights).endpoints
    alone = influence("auroc", y[group == 1], scores[group == 1], weights[group == 1]).estimate()
    assert flat(metric.estimate(endpoint.strata("site")[1], Scores(scores))) == pytest.approx(flat(alone))
    thrice = np.flatnonzero(group).repeat(3)
    (endpoint,) = Cohort(rows(450, patient=thrice), y[thrice], SURVIVAL, "patient", weights[thrice]).endpoints
    assert flat(metric.estimate(endpoint.whole, Scores(scores[thrice]))) == pytest.approx(flat(alone))


def test_blind_spot_censoring_that_depends_on_the_risk_biases_the_estimate():
    rng = np.random.default_rng(0)
    x = rng.normal(size=100_000)
    time = rng.exponential(5 * np.exp(-x))

    def observed_over_expected(lost):
        y = np.c_[np.minimum(time, lost), time <= lost]
        return influence("observed_over_expected", y, -np.expm1(-0.6 * np.exp(x))).value

    assert observed_over_expected(rng.exponential(5, len(x))) == pytest.approx(1, abs=0.015)
    assert observed_over_expected(rng.exponential(5 * np.exp(-x))) < 0.92
