"""AUROC and correlation, spread over the rows.

Each function returns one value a row: the statistic plus that row's influence on it. The mean of those
values is the statistic and their spread gives its SE, so any sum or difference of several models'
statistics has a paired SE through `estimate.mean`, clusters included. With `weights`, which must
average 1, the rows stand for a reweighted population.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from medagentrx.stats.arrays import Floats, dot
from medagentrx.stats.auroc import auroc
from medagentrx.stats.estimate import NotEstimable


def auroc_by_row(y: Floats, scores: Floats, weights: Floats | None = None) -> Floats:
    """Ties count half, and the result is never flipped."""
    events = y == 1
    if not 2 <= (count := int(events.sum())) <= len(y) - 2:
        raise NotEstimable(f"{count} events and {len(y) - count} non-events: AUROC's error needs two of each")
    weights = np.ones(len(y)) if weights is None else weights
    run = np.unique(scores, return_inverse=True)[1]
    ones, zeros = np.bincount(run, weights * events), np.bincount(run, weights * ~events)
    m, n = ones.sum(), zeros.sum()
    beats, beaten = (np.cumsum(zeros) - zeros / 2) / n, 1 - (np.cumsum(ones) - ones / 2) / m
    area = float((ones * beats).sum() / m)
    influence = np.where(events, (beats[run] - area) / m, (beaten[run] - area) / n) * len(y)
    return np.asarray(area + weights * influence)


def correlation_by_row(y: Floats, scores: Floats, weights: Floats | None = None) -> Floats:
    """Pearson's. Constant scores order nothing, so they get 0, as they get AUROC 0.5."""
    if len(y) < 3 or y.min() == y.max():
        raise NotEstimable("a correlation needs three rows, and labels that differ")
    if scores.min() == scores.max():
        return np.zeros(len(y))
    shares = np.ones(len(y)) if weights is None else weights

    def standardised(values: Floats) -> Floats:
        centred = values - dot(shares, values) / len(y)
        centred /= np.abs(centred).max()  # so that the squares neither overflow nor vanish
        return centred / math.sqrt(dot(shares, centred * centred) / len(y))

    a, b = standardised(y), standardised(scores)
    r = dot(shares, a * b) / len(y)
    return r + shares * (a * b - r * (a * a + b * b) / 2)


@dataclass(frozen=True)
class Skill:
    """AUROC or correlation. Both ignore the scale of the scores, so no scale can hide a leak."""

    metric: str
    title: str
    chance: float
    by_row: Callable[..., Floats]
    """Takes labels, scores and any weights."""
    strength: Callable[[Floats, Floats], float]
    """How well a column foretells the labels, either way up: an AUROC, or R squared."""


def _either_way(y: Floats, values: Floats) -> float:
    area = auroc(y == 1, values).value
    return max(area, 1 - area)


def _r_squared(y: Floats, values: Floats) -> float:
    return float(np.corrcoef(values, y)[0, 1] ** 2) if np.ptp(values) else 0.0


AUROC = Skill("auroc", "AUROC", 0.5, auroc_by_row, _either_way)
CORRELATION = Skill("correlation", "correlation", 0.0, correlation_by_row, _r_squared)
