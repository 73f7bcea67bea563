"""Gaffke's bound, against closed forms, an exact recursion and brute force."""

import numpy as np
import pytest
from scipy.stats import beta, binom

from medagentrx.stats.estimate import NotEstimable
from medagentrx.stats.gaffke import lower_bound, usual_gap


def p_value(values, mean):
    """Two queues of exponential jobs race. Each step is a ratio of positive numbers, so nothing cancels."""
    gaps = np.append(values, 0) - mean
    above, below = gaps[gaps > 0], -gaps[gaps < 0]
    wins = np.zeros(len(below) + 1)
    wins[:-1] = 1
    for a in above:
        for j in reversed(range(len(below))):
            wins[j] = (below[j] * wins[j] + a * wins[j + 1]) / (a + below[j])
    return wins[0]


SAMPLES = {
    "uniform": lambda rng, n: 2 * rng.random(n),
    "nearly constant": lambda rng, n: 1 + rng.normal(0, 1e-6, n),
    "skewed": lambda rng, n: 0.01 + rng.random(n) ** 20,
    "rare extremes": lambda rng, n: np.where(rng.random(n) < 0.05, 2 * rng.random(n), rng.normal(1, 0.01, n)),
}


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("n", [1, 3, 10, 150])
def test_its_p_value_is_the_level_and_never_more(name, n):
    values = SAMPLES[name](np.random.default_rng(n), n)
    for level in (0.025, 1e-4, 1e-10, *([1e-100] if n > 100 else [])):
        assert (0.99 if n >= 10 else 0.9) < p_value(values, lower_bound(values, level)) / level < 1 + 1e-6


@pytest.mark.parametrize("level", [0.025, 1e-12])
@pytest.mark.parametrize(("ones", "n"), [(3, 10), (200, 200), (17, 5000), (999_000, 1_000_000)])
def test_on_ones_and_zeros_it_is_clopper_and_pearsons(ones, n, level):
    found = lower_bound(1.0 * (np.arange(n) < ones), level)
    assert beta.cdf(found, ones, n - ones + 1) == pytest.approx(level, rel=0.01, abs=0)


def test_it_is_the_quantile_of_a_mean_with_dirichlet_weights():
    rng = np.random.default_rng(0)
    values = rng.beta(0.5, 2, 25)
    means = rng.dirichlet(np.ones(26), 200_000) @ np.append(values, 0)
    assert np.mean(means < lower_bound(values, 0.025)) == pytest.approx(0.025, abs=0.0015)


@pytest.mark.parametrize("n", [50, 200, 1000])
def test_rare_outright_failures_pass_at_no_more_than_the_level(n):
    """Summed over every count of failures, so this is the level itself and no simulation of it."""
    passes = [k for k in range(n // 10) if lower_bound(1 - 0.85 * (np.arange(n) < k), 0.025) > 0.98]
    assert binom.pmf(passes, n, 0.02 / 0.85).sum() <= 0.025
    assert bool(passes) == (n > 182)


def test_copies_count_as_repeated_values_and_order_does_not_count():
    values = np.random.default_rng(0).random(40)
    assert lower_bound(values, 1e-5, 3) == lower_bound(np.tile(values[::-1], 3), 1e-5)


def test_the_usual_gap_is_that_of_normal_samples():
    samples = np.random.default_rng(0).normal(1, 0.1, (40, 300))
    gaps = [each.mean() - lower_bound(each, 0.025) for each in samples]
    assert usual_gap(300, 0.1, 0.025) == pytest.approx(np.mean(gaps), rel=0.02)


def test_what_shows_nothing_gives_zero_and_a_missing_grade_gives_no_bound():
    assert lower_bound(np.zeros(9), 0.025) == lower_bound(np.ones(2), 1e-300) == 0
    for bad in (np.nan, -0.1):
        with pytest.raises(NotEstimable):
            lower_bound(np.array([1, bad]), 0.025)
