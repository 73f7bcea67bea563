"""The chance of a yes, fixed before the answer and from no test label.

Any such chance keeps a release valid; a good one keeps it cheap. This one models each slack on the
locked set as normal around its value on the agent's validation data, with the sampling error of both.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

from medagentrx.criteria.measurement import MAX_SLACK, Measurement
from medagentrx.protocol.answers.thresholdout import Noise
from medagentrx.stats.arrays import Floats

LEAST, MOST = 0.02, 0.98
_SE_DOUBT = 0.1
"""By what share the locked set's SE may differ from the rescaled one of the validation data."""
_LEAST_SPREAD = 0.3
"""A sample SE near zero may only mean that rare rows are missing from the validation data."""
_STEPS = np.linspace(-6.0, 6.0, 241)


def by_counts(yeses: int, answers: int) -> float:
    """The Krichevsky-Trofimov chance, for answers that come without validation data."""
    return (yeses + 0.5) / (answers + 1)


def bits(chance_of_yes: float, yes: bool) -> float:
    """What an answer gave away: -log2 of the chance forecast for it (Shannon 1948)."""
    return -math.log2(chance_of_yes if yes else 1 - chance_of_yes)


def _expected(validation: Sequence[Measurement], growth: float) -> tuple[Floats, Floats, Floats]:
    """Each slack as it would be with `growth` times the rows, its spread, and its doubt from the SE alone."""
    slacks = np.array(
        [each.slack_at(each.distance and each.distance * math.sqrt(growth)) for each in validation]
    )
    statistics = np.abs(slacks + [each.critical for each in validation])
    doubts = np.maximum(_SE_DOUBT * np.minimum(statistics, MAX_SLACK / 5), 1e-9)
    return slacks, math.sqrt(1 + growth) * np.array([_unit_spread(each) for each in validation]), doubts


def _unit_spread(measurement: Measurement) -> float:
    """The sampling SD of a slack. It is below 1 where a paired test divides by more than the sample's SE."""
    if measurement.vs is None or measurement.se is None or not measurement.test_se:
        return 1.0
    return min(max(measurement.se / measurement.test_se, _LEAST_SPREAD), 1.0)


def of_passing(validation: Sequence[Measurement], growth: float) -> float:
    """That all these pass on the locked set, which has `growth` times the validation data's rows."""
    slacks, spreads, _ = _expected(validation, growth)
    return min(max(float(np.prod(ndtr(slacks / spreads))), LEAST), MOST)


def of_thresholdout(validation: Sequence[Measurement], growth: float, noise: Noise) -> float:
    """That Thresholdout says yes, summed over where the lowest slack on the locked set may fall."""
    slacks, spreads, doubts = _expected(validation, growth)
    lowest = float(slacks.min())
    edges = lowest + spreads.max() * _STEPS
    weights = -np.diff(np.prod(ndtr((slacks[:, None] - edges) / spreads[:, None]), axis=0))
    locked = (edges[1:] + edges[:-1]) / 2
    # gamma + Lap(4 sigma): the sum of Laplace scales a and b has the tail (a^2 A - b^2 B) / (a^2 - b^2).
    room = noise.threshold - np.abs(locked - lowest)
    agrees = (4 * laplace_cdf(room, 4 * noise.scale) - laplace_cdf(room, 2 * noise.scale)) / 3
    validation_says_yes = float(np.prod(ndtr(slacks / doubts)))
    yes = agrees * validation_says_yes + (1 - agrees) * laplace_cdf(locked, noise.scale)
    return min(max(float((weights * yes).sum() / weights.sum()), LEAST), MOST)


def laplace_cdf(x: Floats, scale: float) -> Floats:
    """The chance that Laplace noise of that scale falls below `x`."""
    return np.asarray(0.5 - 0.5 * np.sign(x) * np.expm1(-np.abs(x) / scale))
