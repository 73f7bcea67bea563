"""AUROC and correlation, spread over the rows.

Each function returns one value a row: the statistic plus that row's influence on it. The mean of those
values is the statistic and their spread gives its SE, so any sum or difference of several models'
statistics has a paired SE through `estimate.mean`, clusters included. With `weights`, which must
average 1, the rows stand for a reweighted population.
"""

import math

import numpy as np

from medagentrx.stats.arrays import Floats, dot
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
