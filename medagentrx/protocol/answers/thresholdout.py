"""Thresholdout (Dwork et al. 2015) on the lowest slack, reduced to one bit."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

from medagentrx.criteria.measurement import MAX_SLACK
from medagentrx.criteria.suite import Measured
from medagentrx.protocol.answers.noise import NoiseKey

Mode: TypeAlias = Literal["thresholdout", "exact"]

DEFAULT_NOISE_SCALE = 0.5


@dataclass(frozen=True)
class Noise:
    """`scale` is sigma and `threshold` is T, both in SEs."""

    scale: float
    threshold: float


@dataclass(frozen=True)
class Draws:
    """The noise that an answer used. None for a draw that it did not need."""

    gamma: float | None = None
    comparison: float | None = None
    answer: float | None = None


@dataclass(frozen=True)
class Answer:
    """The bit and where it came from. Its source is for auditors: a caller hears only `allowed`."""

    mode: Mode
    allowed: bool
    source: Literal["holdout", "validation", "exact"]


def reply(
    slack: float, validation_slack: float | None, noise: Noise, key: NoiseKey, look: int, gamma_look: int
) -> tuple[Answer, Draws]:
    """The noisy bit. `gamma_look` is the last look at which validation data were overruled, or 0."""
    gamma = comparison = None
    if validation_slack is not None:
        gamma = key.laplace(gamma_look, "gamma", 2 * noise.scale)
        comparison = key.laplace(look, "comparison", 4 * noise.scale)
        if abs(slack - validation_slack) <= noise.threshold + gamma + comparison:
            return Answer("thresholdout", validation_slack > 0, "validation"), Draws(gamma, comparison)
    draw = key.laplace(look, "answer", noise.scale)
    return Answer("thresholdout", slack + draw > 0, "holdout"), Draws(gamma, comparison, draw)


def validation_slack(locked: Measured, validation: Measured) -> float:
    """The lowest slack of the validation data's distances, with the locked set's SEs and critical values.

    Validation data cannot vouch for what they cannot measure. Where that fails on the locked set it
    counts as the lowest slack, which sends the answer to the holdout; where it passes it is left out.
    """
    return min(_slacks(locked, validation), default=MAX_SLACK)


def _slacks(locked: Measured, validation: Measured) -> Iterator[float]:
    for ours, theirs in zip(locked.assessments, validation.assessments, strict=True):
        twins = {each.identity: each for each in theirs.measurements if each.estimable} if theirs else {}
        for measurement in ours.measurements if ours else ():
            if not measurement.binding:
                continue
            if twin := twins.get(measurement.identity):
                yield measurement.slack_at(twin.distance)
            elif not measurement.passed:
                yield -MAX_SLACK
