import math
from itertools import product

import numpy as np
import pytest

from medagentrx.criteria import Measurement
from medagentrx.protocol.answers import chance as pricing
from medagentrx.protocol.answers.noise import NoiseKey
from medagentrx.protocol.answers.thresholdout import Noise, reply

KEY, NOISE, TRIALS = NoiseKey.new(0), Noise(0.5, 2.0), 4000


def simulated(slacks, growth, spread=1.0):
    """Validation measurements that foretell `slacks`, and slacks that the locked set might then have."""
    scale = math.sqrt(growth)
    validation = [
        Measurement("m", vs="previous", se=scale * spread, test_se=scale, distance=slack + 2, critical=2)
        for slack in slacks
    ]
    rng, shape = np.random.default_rng(0), (TRIALS, len(slacks))
    truth = slacks - rng.normal(0, spread * scale, shape)
    return validation, (truth + rng.normal(0, spread, shape)).min(axis=1)


@pytest.mark.parametrize("slacks", [[-3], [-1], [1], [3], [1, 2, 4], [-1, 5]])
@pytest.mark.parametrize(("growth", "spread"), [(0.5, 1), (4, 1), (1, 0.5)])
def test_forecasts_match_simulated_answers(slacks, growth, spread):
    validation, locked = simulated(slacks, growth, spread)
    yeses = [reply(s, min(slacks), NOISE, KEY, look + 1, look)[0].allowed for look, s in enumerate(locked)]
    assert pricing.of_thresholdout(validation, growth, NOISE) == pytest.approx(np.mean(yeses), abs=0.03)
    assert pricing.of_passing(validation, growth) == pytest.approx(np.mean(locked > 0), abs=0.03)


@pytest.mark.parametrize(("distance", "expected"), [(1e9, 0.98), (-1e9, 0.02), (None, 0.02)])
@pytest.mark.parametrize("growth", [1e-6, 1, 1e6])
@pytest.mark.parametrize("se", [0, 1])
def test_forged_certainty_gives_a_forecast_inside_the_limits(distance, expected, growth, se):
    validation = [Measurement("m", se=se, distance=distance)]
    for chance in (
        pricing.of_passing(validation, growth),
        pricing.of_thresholdout(validation, growth, NOISE),
    ):
        assert 0.02 <= chance <= 0.98
        assert growth > 1 or chance == expected


def test_the_prices_of_all_transcripts_sum_to_one():
    """The union bound behind an adjusted release needs this."""
    prices = [
        sum(pricing.bits(pricing.by_counts(sum(answers[:i]), i), yes) for i, yes in enumerate(answers))
        for answers in product([False, True], repeat=8)
    ]
    assert sum(2**-price for price in prices) == pytest.approx(1)
