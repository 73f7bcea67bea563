"""Prediction-powered inference for a mean (Angelopoulos, Bates, Fannjiang, Jordan and Zrnic 2023)."""

import math

import numpy as np

from medagentrx.stats import gaffke
from medagentrx.stats.arrays import Floats
from medagentrx.stats.estimate import NotEstimable, critical_value

FEWEST = 30


def corrected_mean(true: Floats, guessed: Floats, level: float) -> tuple[float, float, float]:
    """The mean of `true`, its SE, and how far its lower bound lies below it. Values lie from -1 to 1.

    `true` is NaN outside a random sample. The estimate is the mean of all the guesses, plus their mean error
    in the sample. The sample's share of the gap is Gaffke's, so it allows for a rare error that went unseen.
    With every value known, the bound is exactly his.
    """
    known = ~np.isnan(true)
    if known.sum() < FEWEST:
        raise NotEstimable(f"people graded {known.sum()} patients in full, and it takes {FEWEST}")
    weight = 1 - float(known.mean())
    sample, rest = true[known] - weight * guessed[known], weight * guessed[~known]
    value = float(sample.mean() + (rest.mean() if len(rest) else 0.0))
    of_rest = math.sqrt(rest.var() / len(rest)) if len(rest) else 0.0
    above_worst = sample - min(-1.0, sample.min())
    gap = float(above_worst.mean()) - gaffke.lower_bound(above_worst, level)
    se = math.hypot(math.sqrt(sample.var() / len(sample)), of_rest)
    return value, se, math.hypot(gap, critical_value(level) * of_rest)
