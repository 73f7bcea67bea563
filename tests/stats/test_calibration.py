import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from medagentrx.stats.calibration import Bins, Recalibration, ece
from medagentrx.stats.estimate import NotEstimable
from tests.stats import by_hand


@pytest.mark.parametrize(("scores", "expected"), [([0.92, 1], 0.46), ([0, 0], 0.5)])
def test_scores_of_zero_and_one_are_binned(scores, expected):
    assert ece(np.array([1.0, 0.0]), np.array(scores, dtype=float)).value == pytest.approx(expected)


def test_a_bin_holds_its_lower_edge():
    scores = np.arange(1, 10) / 10
    for edge in scores:
        together = ece(np.array([1.0, 0.0]), np.array([edge, edge + 0.05])).value
        assert together == pytest.approx(abs(1 - 2 * edge - 0.05) / 2)


def test_the_intercept_holds_the_slope_at_one():
    fit = Recalibration(np.array([1.0, 1, 0, 0, 0, 1, 1, 1, 1, 0]), np.repeat([0.2, 0.8], 5))
    assert (fit.slope().value, fit.intercept().value) == pytest.approx((0.646, 0.624), abs=5e-4)


@pytest.mark.parametrize(
    "scores", [[0.5] * 4, [0.1, 0.2, 0.8, 0.9], [0.9, 0.8, 0.2, 0.1], [0, 0, 1, 1], [0.1, 0.5, 0.5, 0.9]]
)
def test_constant_or_separating_scores_have_no_fit(scores):
    with pytest.raises(NotEstimable, match="constant or separate"):
        Recalibration(np.array([0.0, 0, 1, 1]), np.array(scores, dtype=float))


def test_the_slope_agrees_with_scikit_learn_on_rows_sorted_by_label():
    rng = np.random.default_rng(0)
    scores = rng.beta(2, 3, 2000)
    y = (rng.random(2000) < scores).astype(float)
    order = np.argsort(y)
    model = LogisticRegression(C=1e12, tol=1e-10).fit(logit(scores)[:, None], y)
    assert Recalibration(y[order], scores[order]).slope().value == pytest.approx(model.coef_[0, 0], abs=1e-6)


@pytest.mark.parametrize("stretch", [-3, 0.01, 0.3, 1, 4, 30])
@pytest.mark.parametrize("shift", [-12, -2, 0, 6])
def test_fits_converge_however_badly_the_scores_are_calibrated(stretch, shift):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        risk = rng.normal(-1, 1.5, 150)
        y, scores = (rng.random(150) < expit(risk)).astype(float), expit(shift + stretch * risk)
        scores[:seed] = 1 - y[:seed]  # certain, and wrong
        fit = Recalibration(y, scores)
        for found, slope in ((fit.slope(), True), (fit.intercept(), False)):
            assert (found.value, found.se) == pytest.approx(by_hand.recalibration(y, scores, slope), rel=1e-4)


LARGE = {
    "calibrated": expit,
    "reversed and shifted": lambda risk: expit(4 - 3 * risk),
    "nearly flat": lambda risk: expit(0.01 * risk - 9),
    "mostly clipped": lambda risk: expit(30 * risk),
    "nearly all clipped to 0": lambda risk: expit(40 * risk - 100),
    "nearly constant": lambda risk: expit(risk / 1000 + 8),
    "three values": lambda risk: 0.2 + 0.3 * np.digitize(risk, [-1, 1]),
    "one bin and two outliers": lambda risk: np.append(expit(risk[2:] / 1000), [0, 1]),
}


@pytest.mark.parametrize("scoring", LARGE.values(), ids=LARGE)
def test_a_start_from_bins_leaves_a_large_sets_fit_exact(scoring):
    rng = np.random.default_rng(0)
    risk = rng.normal(-1, 1.5, 40_000)
    y, scores = (rng.random(40_000) < expit(risk)).astype(float), scoring(risk)
    fit = Recalibration(y, scores)
    for found, slope in ((fit.slope(), True), (fit.intercept(), False)):
        assert (found.value, found.se) == pytest.approx(by_hand.recalibration(y, scores, slope), rel=1e-5)
    # The bins alone come within about 2e-6.
    assert fit.slope().value == pytest.approx(by_hand.recalibration(y, scores, True)[0], rel=1e-7)


def test_an_overlap_that_bins_hide_is_still_fitted():
    scores = np.append(np.repeat([0.2, 0.8], 10_000), [0.5, 0.5001])
    y = np.append(np.repeat([0.0, 1], 10_000), [1, 0])
    found = Recalibration(y, scores).slope()
    assert (found.value, found.se) == pytest.approx(by_hand.recalibration(y, scores, True), rel=1e-3)


def test_copies_of_a_row_in_one_cluster_add_no_precision():
    rng = np.random.default_rng(0)
    scores = rng.beta(2, 3, 3000)
    y = (rng.random(3000) < scores).astype(float)
    once = Recalibration(y, scores)
    copied = Recalibration(np.tile(y, 4), np.tile(scores, 4), np.tile(np.arange(3000), 4))
    assert copied.slope().se == pytest.approx(once.slope().se, rel=0.05)
    assert copied.intercept().se == pytest.approx(once.intercept().se, rel=0.05)


def test_a_score_on_an_edge_is_in_the_bin_above():
    assert ece(np.array([1.0, 0.0]), np.array([0.58, 0.56]), 50).value == pytest.approx(0.49)
    for bins in range(1, 200):
        edges = np.arange(bins) / bins
        assert Bins.of(np.zeros(bins), edges, bins).index.tolist() == list(range(bins))
