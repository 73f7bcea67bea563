"""Boundaries against rpact's, against direct integration, and against simulated trials."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, stats

from medagentrx.stats.sequential import OUT_OF_REACH, SPENDING, critical_values

RPACT = json.loads((Path(__file__).parents[1] / "reference" / "sequential.json").read_text())["designs"]


def share(alpha, fractions, spending):
    """What the last stage may spend."""
    before, after = (SPENDING[spending](alpha, min(t, 1)) for t in fractions[-2:])
    return after - before


def last_stage_stops(fractions, values):
    """The chance that the third stage is the first to stop. Given the second, the others are independent."""
    (t1, t2, t3), (c1, c2, c3) = fractions, values
    back, forth = math.sqrt((t2 - t1) / t2), math.sqrt((t3 - t2) / t3)

    def integrand(z):
        not_before = math.erfc((z * math.sqrt(t1 / t2) - c1) / back / math.sqrt(2)) / 2
        after = math.erfc((c3 - z * math.sqrt(t2 / t3)) / forth / math.sqrt(2)) / 2
        return math.exp(-z * z / 2) / math.sqrt(2 * math.pi) * not_before * after

    bends = [c + k * sd for c, sd in ((c1, back), (c3, forth)) for k in range(-12, 13, 2)]
    points = sorted({z for z in bends if -9 < z < c2})
    return integrate.quad(integrand, -9, c2, points=points, epsabs=0, epsrel=1e-8, limit=500)[0]


@pytest.mark.parametrize("design", RPACT)
def test_boundaries_equal_rpacts(design):
    values = critical_values(design["alpha"], design["fractions"], design["spending"])
    assert values == pytest.approx(design["critical_values"], abs=1e-4)


@pytest.mark.parametrize("spending", SPENDING)
@pytest.mark.parametrize("alpha", [0.5, 0.025, 1e-9])
@pytest.mark.parametrize(
    "fractions",
    [(0.3, 0.6, 1), (0.4, 0.9, 3.5), (0.5, 0.500001, 1), (0.5, 0.999999, 1), (0.7, 0.7 + 1e-9, 0.7 + 2e-9)],
)
def test_a_stage_spends_its_share(spending, alpha, fractions):
    values = critical_values(alpha, fractions, spending)
    assert last_stage_stops(fractions, values) == pytest.approx(
        share(alpha, fractions, spending), rel=1e-4, abs=0
    )


def test_an_overrun_spends_all_alpha_by_scipys_multivariate_normal():
    t = np.array([0.2, 0.45, 0.5, 0.8, 1.4])
    correlation = np.sqrt(np.minimum.outer(t, t) / np.maximum.outer(t, t))
    values = critical_values(0.05, list(t), "quadratic")
    assert 1 - stats.multivariate_normal(cov=correlation).cdf(values) == pytest.approx(0.05, abs=1e-4)


@pytest.mark.parametrize("spending", SPENDING)
def test_forty_uneven_stages_spend_as_planned_in_simulated_trials(spending):
    rng, trials = np.random.default_rng(0), 100_000
    steps = rng.exponential(size=40) ** 3
    t = np.cumsum(steps) / np.cumsum(steps)[-1]
    z = np.cumsum(rng.normal(size=(trials, 40)) * np.sqrt(np.diff(t, prepend=0)), axis=1) / np.sqrt(t)
    stopped = np.maximum.accumulate(z >= critical_values(0.2, list(t), spending), axis=1).mean(axis=0)
    planned = [SPENDING[spending](0.2, each) for each in t]
    assert stopped == pytest.approx(planned, abs=4 * math.sqrt(0.2 * 0.8 / trials))


@pytest.mark.parametrize("spending", SPENDING)
def test_a_later_stage_changes_no_earlier_value(spending):
    fractions = [0.001, 0.1, 0.1000001, 0.6, 0.99, 1.3]
    values = critical_values(1e-9, fractions, spending)
    for stages in range(len(fractions)):
        assert critical_values(1e-9, fractions[:stages], spending) == values[:stages]


def test_one_stage_is_the_plain_test():
    assert critical_values(0.025, [1.7], "pocock") == pytest.approx([stats.norm.isf(0.025)])


def test_stages_with_nothing_to_spend_are_out_of_reach_and_cost_nothing():
    values = critical_values(0.025, [1e-6, 1e-3, 1], "obrien_fleming")
    assert values == pytest.approx([OUT_OF_REACH, OUT_OF_REACH, stats.norm.isf(0.025)])


@pytest.mark.parametrize(
    ("alpha", "fractions", "spending", "cause"),
    [
        (0.025, [0.5, 0.5], "pocock", "increasing"),
        (0.025, [0, 1], "pocock", "positive"),
        (0.025, [math.nan], "pocock", "positive"),
        (0.025, [1, 1.2], "pocock", "only the last"),
        (0, [1], "pocock", "alpha"),
        (0.025, [1], "linear", "quadratic, pocock"),
    ],
)
def test_a_design_that_makes_no_sense_is_refused(alpha, fractions, spending, cause):
    with pytest.raises(ValueError, match=cause):
        critical_values(alpha, fractions, spending)
