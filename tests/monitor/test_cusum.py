"""The chart against its recursion, and the limits against their bound."""

import math

import numpy as np
import pytest

from medagentrx.protocol.monitor import cusum


def test_the_path_is_pages_recursion():
    bets, value, expected = np.random.default_rng(0).uniform(-0.5, 0.5, 500), 1.5, []
    for bet in bets:
        expected.append(value := max(0, value + math.log(1 + bet)))
    assert cusum.path(bets, 1.5) == pytest.approx(expected) and 0 in expected


@pytest.mark.parametrize("rate", [0.25, 1e-6])
def test_the_limits_rise_and_spend_the_rate_over_any_amount_of_information(rate):
    so_far = np.concatenate(([0], np.geomspace(1e-3, 1e120, 200_000)))
    limits = cusum.limits(so_far, rate)
    spent = np.trapezoid(1 / (np.exp(limits) - limits - 1), so_far)
    assert (np.diff(limits) > 0).all() and 0.98 * rate < spent <= rate


def test_fair_bets_reach_the_limit_nearly_as_often_as_the_bound_allows():
    rng, trials, steps, rate = np.random.default_rng(0), 4000, 2000, 0.25
    so_far = np.arange(1, steps + 1) * cusum.information(np.array([-0.25, 0.25])).mean()
    limits, logs = cusum.limits(so_far, rate), math.log1p(so_far[-1] / 10)
    alarms = np.mean([(cusum.path(rng.choice([-0.25, 0.25], steps)) >= limits).any() for _ in range(trials)])
    bound = rate * logs / (logs + 3)
    assert 0.4 * bound < alarms < bound
