import math

import numpy as np
import pytest
from scipy import stats

from medagentrx.stats.estimate import NotEstimable, critical_value, mean, mean_of_counts, upper_tail
from medagentrx.stats.proportions import design_effect, tango_se
from tests.stats import by_hand
from tests.stats.estimates import flat


@pytest.mark.parametrize("level", [0.4, 0.025, 1e-9])
@pytest.mark.parametrize("df", [1, 9, 400, math.inf])
def test_quantiles_and_tails_are_scipys(level, df):
    expected = stats.norm.isf(level) if math.isinf(df) else stats.t.isf(level, df)
    assert critical_value(level, df) == pytest.approx(expected)
    assert upper_tail(expected, df) == pytest.approx(level, rel=1e-6)


def test_a_mean_from_counts_is_the_mean_of_the_rows():
    rows = np.repeat([1.0, -0.25, 0.0], [7, 3, 40])
    expected = {"value": rows.mean(), "se": stats.sem(rows), "df": 49, "units": 50}
    expected["third_cumulant"] = stats.moment(rows, 3) / 50**2
    expected["missing_variance"] = 0
    expected |= {"reach": (rows.mean() + 0.25) / 50, "reach up": (1 - rows.mean()) / 50}
    assert flat(mean(rows)) == pytest.approx(expected)
    assert flat(mean_of_counts({1: 7, -0.25: 3, 0: 40})) == pytest.approx(expected)


def test_equal_clusters_give_the_error_of_their_means():
    rows = np.random.default_rng(0).normal(size=(30, 4))
    found = mean(rows.ravel(), np.repeat(np.arange(30) * 2, 4))
    assert (found.se, found.df, found.units) == pytest.approx((stats.sem(rows.mean(1)), 29, 30))
    assert found.third_cumulant == pytest.approx(stats.moment(rows.mean(1), 3) / 30**2)


def test_one_cluster_has_no_error_to_estimate():
    with pytest.raises(NotEstimable):
        mean(np.arange(5.0), np.zeros(5, dtype=int))


@pytest.mark.parametrize(("gained", "lost"), [(0, 0), (0, 1), (1, 0), (7, 3), (0, 40), (40, 0), (20, 20)])
@pytest.mark.parametrize("boundary", [-0.3, -0.02, 0.05])
def test_tangos_error_is_that_of_the_restricted_likelihood(gained, lost, boundary):
    statistic = ((gained - lost) / 40 - boundary) / tango_se(gained, lost, 40, boundary)
    assert statistic == pytest.approx(by_hand.tango_statistic(gained, lost, 40, boundary), rel=1e-5)


def test_without_discordant_rows_the_design_effect_is_the_worst_case():
    assert design_effect(np.zeros(100), np.repeat(np.arange(20), 5)) == pytest.approx(5)
