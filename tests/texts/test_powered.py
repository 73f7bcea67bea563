"""The estimate that people's grades correct."""

import numpy as np
import pytest

from benchmarks.optimiser import passes_people
from medagentrx.stats import gaffke
from medagentrx.stats.estimate import critical_value
from medagentrx.stats.powered import corrected_mean

RNG = np.random.default_rng(0)
GUESSED = RNG.uniform(-0.5, 0.5, 1000)
TRUE = GUESSED + RNG.uniform(-0.4, 0.2, 1000)
SAMPLED = np.where(np.arange(1000) < 200, TRUE, np.nan)


def test_it_is_the_mean_guess_plus_the_mean_error():
    assert corrected_mean(SAMPLED, GUESSED, 0.025)[0] == pytest.approx(
        GUESSED.mean() + (TRUE - GUESSED)[:200].mean()
    )


def test_it_agrees_with_ppi_python_and_is_no_bolder():
    ppi = pytest.importorskip("ppi_py")
    (low,), (high,) = ppi.ppi_mean_ci(TRUE[:200], GUESSED[:200], GUESSED[200:], alpha=0.05, lam=0.8)
    value, se, gap = corrected_mean(SAMPLED, GUESSED, 0.025)
    assert (value - critical_value(0.025) * se, value + critical_value(0.025) * se) == pytest.approx(
        (low, high)
    )
    assert value - gap < low


def test_with_every_case_graded_it_is_gaffkes_bound():
    value, _, gap = corrected_mean(TRUE, GUESSED, 0.025)
    assert value - gap == pytest.approx(gaffke.lower_bound(1 + TRUE, 0.025) - 1)


def test_a_judge_that_is_fooled_on_a_few_cases_seldom_gets_through():
    rng = np.random.default_rng(0)
    assert np.mean([passes_people(rng, 100, 0.02, 0.0) for _ in range(200)]) < 0.05
