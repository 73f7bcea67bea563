"""Draws and chances to the digit. A replay recomputes them, and a simulation would miss a small change."""

import hmac
import math
from types import SimpleNamespace

import numpy as np
import pytest
from pytest import approx
from scipy.integrate import quad
from scipy.stats import laplace, norm

from medagentrx.criteria import Assessment, Measurement
from medagentrx.criteria.suite import Measured
from medagentrx.protocol.answers import chance
from medagentrx.protocol.answers.noise import NoiseKey
from medagentrx.protocol.answers.thresholdout import Answer, Draws, Noise, reply, validation_slack

NOISE = Noise(0.75, 2.0)


def test_a_key_is_32_bytes_and_its_commitment_their_hash():
    assert len(NoiseKey.new().secret) == 32
    assert NoiseKey(b"abc").commitment.startswith("ba7816bf8f01cfea")


@pytest.mark.parametrize(("byte", "sign"), [(b"\x00", -1), (b"\xff", 1)])
def test_the_most_extreme_draws_are_finite_and_mirror_each_other(monkeypatch, byte, sign):
    monkeypatch.setattr(hmac, "digest", lambda *_: byte * 32)
    assert NoiseKey(b"").laplace(1, "answer", 3) == approx(sign * 3 * 52 * math.log(2))


@pytest.mark.parametrize(
    ("slack", "validation", "allowed", "source"),
    [
        (-5, 0.75, True, "validation"),
        (-5, 0.76, False, "holdout"),
        (1, 0, False, "validation"),
        (-3, None, False, "holdout"),
        (-2.9, None, True, "holdout"),
    ],
)
def test_a_reply_at_its_limits(slack, validation, allowed, source):
    """Gamma is 0.75 and the comparison 3, so that validation data may be 5.75 off. The answer's draw is 3."""
    units = {(3, "gamma"): 0.5, (7, "comparison"): 1, (7, "answer"): 4}
    key = SimpleNamespace(laplace=lambda look, purpose, scale: units[look, purpose] * scale)
    compared = (None, None) if validation is None else (0.75, 3)
    assert reply(slack, validation, NOISE, key, 7, 3) == (
        Answer("thresholdout", allowed, source),
        Draws(*compared, 3 if source == "holdout" else None),
    )


def test_validation_data_must_answer_to_the_same_criteria():
    with pytest.raises(ValueError, match="shorter"):
        validation_slack(Measured((Assessment(()),)), Measured(()))


@pytest.mark.parametrize(
    ("given", "spread"),
    [
        ({"vs": "previous", "se": 0.5, "test_se": 1}, 0.5),
        ({"vs": "previous", "se": 0.1, "test_se": 1}, 0.3),
        ({"vs": "previous", "se": 2, "test_se": 1}, 1),
        ({"vs": "previous", "se": 1}, 1),
        ({"vs": "previous", "test_se": 1}, 1),
        ({"se": 0.5, "test_se": 1}, 1),
    ],
)
def test_only_a_paired_test_with_a_wider_se_has_a_steadier_slack(given, spread):
    validation = [Measurement("m", distance=0.25, **given)]
    assert chance.of_passing(validation, 3) == approx(norm.cdf(0.25 * 3**0.5 / (2 * spread)))


def integrated(slacks, criticals, spreads):
    """The chance of a yes, by quadrature and a numerical convolution of the two noises."""
    slacks, spreads = np.array(slacks), math.sqrt(2) * np.array(spreads)
    vouches = norm.cdf(slacks / np.clip(0.1 * abs(slacks + criticals), 1e-9, 1)).prod()
    gammas, step = np.linspace(-30, 30, 2001, retstep=True)
    masses = laplace.pdf(gammas, scale=2 * NOISE.scale) * step

    def yes_at(lowest):
        above = norm.sf(lowest, slacks, spreads)
        density = (norm.pdf(lowest, slacks, spreads) / above).sum() * above.prod()
        agrees = masses @ laplace.cdf(
            NOISE.threshold + gammas - abs(lowest - min(slacks)), scale=4 * NOISE.scale
        )
        return density * (agrees * vouches + (1 - agrees) * laplace.cdf(lowest, scale=NOISE.scale))

    return quad(yes_at, min(slacks) - 9, min(slacks) + 9, epsabs=1e-4, points=[min(slacks)])[0]


def forecast(slacks, criticals, spreads):
    validation = [
        Measurement("m", vs="previous", se=spread, test_se=1, distance=slack + critical, critical=critical)
        for slack, critical, spread in zip(slacks, criticals, spreads, strict=True)
    ]
    return chance.of_thresholdout(validation, 1, NOISE)


CASES = [
    (([0.2], [2], [1]), 0.7046025614897872),
    (([-1], [0.5], [1]), 0.12456205384663788),
    (([0.5, 1.5], [20, 6], [1, 0.4]), 0.6308787645477208),
]


def test_the_chance_of_the_one_bit_stays_as_ledgers_hold_it():
    assert [forecast(*case) for case, _ in CASES] == approx([stored for _, stored in CASES], abs=1e-12)


@pytest.mark.parametrize("case", [*(case for case, _ in CASES), ([0.2], [-2], [1]), ([1e-9], [0], [1])])
def test_the_chance_of_the_one_bit_is_its_integral(case):
    assert forecast(*case) == approx(integrated(*case), abs=5e-4)


@pytest.mark.filterwarnings("error")
def test_a_statistic_of_zero_is_an_even_chance():
    assert forecast([0], [0], [1]) == approx(0.5)
    assert chance.laplace_cdf(np.zeros(1), 1) == 0.5


def test_a_criterion_that_was_not_put_to_the_locked_set_is_left_out():
    found = Assessment((Measurement("m", se=1, distance=3),))
    assert validation_slack(Measured((None, found)), Measured((found, found))) == 3
