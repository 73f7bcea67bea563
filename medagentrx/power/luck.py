"""Taking a set's own luck out of its calibration, before it is resampled as if it were the population.

Resampling keeps each bin's chance gap as a true one, and adds new noise to it. Other metrics only wander for
that, but ECE sums the gaps' sizes, so it always grows.
"""

import math

import numpy as np
from scipy.optimize import isotonic_regression

from medagentrx.outcomes.cohort import Cohort, Scores
from medagentrx.outcomes.task import columns_of, stacked
from medagentrx.outcomes.trial import Trial
from medagentrx.stats.arrays import Floats
from medagentrx.stats.calibration import Bins

_BINS = 10
_LEAST_KEPT = 0.05
"""Of the scores themselves, so that their order, and with it the AUROC, stays as it is."""


def without_luck(trial: Trial) -> Trial:
    """The previous model, with only as much miscalibration as chance does not explain."""
    values = trial.candidate.values
    columns = [_shrunk(*pair) for pair in zip(trial.cohort.endpoints, columns_of(values), strict=True)]
    previous = Scores(columns[0] if values.ndim == 1 else stacked(columns))
    anchor, best = (previous if each is trial.previous else each for each in (trial.anchor, trial.best))
    return Trial(trial.cohort, previous, previous, anchor, best=best)


def _shrunk(endpoint: Cohort, scores: Floats) -> Floats:
    """Part of the way to the isotonic fit, which has no gap in any bin."""
    weights = endpoint.whole.design.weights
    distinct, place = np.unique(scores, return_inverse=True)
    totals = np.bincount(place, weights) + 1e-12
    fitted = isotonic_regression(np.bincount(place, weights * endpoint.y) / totals, weights=totals).x
    kept = max(math.sqrt(_share_that_is_real(endpoint, scores, weights)), _LEAST_KEPT)
    return np.asarray(kept * distinct + (1 - kept) * fitted.clip(0, 1))[place]


def _share_that_is_real(endpoint: Cohort, scores: Floats, weights: Floats) -> float:
    """Of the bins' squared gaps: what is left once their sampling variance is taken off."""
    index, residuals = Bins.of(endpoint.y, scores, _BINS).index, weights * (endpoint.y - scores)
    units = np.arange(len(index)) if endpoint.clusters is None else endpoint.clusters
    cells = np.bincount(units * _BINS + index, residuals)
    sizes = np.maximum(np.bincount(index, weights, _BINS), 1e-12)
    noise = np.bincount(np.arange(len(cells)) % _BINS, cells**2, _BINS) / sizes
    seen = np.bincount(index, residuals, _BINS) ** 2 / sizes
    return max(1 - float(noise.sum() / seen.sum()), 0.0) if seen.any() else 0.0
