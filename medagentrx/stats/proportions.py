"""Score tests for a proportion and for a paired difference of two.

Their variance is taken at the boundary, not at the estimate, so they stand up with few or no
discordant rows, where a sample SE is near zero.
"""

import math

import numpy as np

from medagentrx.stats.arrays import Floats, Ints, dot
from medagentrx.stats.estimate import cluster_counts, cluster_sums


def wilson_se(boundary: float, n: float) -> float:
    """sqrt(p (1 - p) / n): the SE of a proportion if its true value p is `boundary` (Wilson 1927)."""
    return math.sqrt(max(boundary * (1 - boundary), 0.0) / n)


def tango_se(gained: float, lost: float, n: float, boundary: float) -> float:
    """The SE of `(gained - lost) / n` if its true value is `boundary` (Tango 1998).

    `q`, the share of lost rows, is the maximum-likelihood value under that restriction.
    """
    linear = -gained - lost + (2 * n - gained + lost) * boundary
    constant = -lost * boundary * (1 - boundary)
    q = (math.sqrt(max(linear**2 - 8 * n * constant, 0.0)) - linear) / (4 * n)
    return math.sqrt(max(2 * q + boundary * (1 - boundary), 0.0) / n)


def design_effect(values: Floats, clusters: Ints) -> float:
    """By what factor clustering raises the variance of a mean of values in {-1, 0, 1}; at least 1.

    With few discordant rows the sample cannot show how they cluster. Two imagined clusters that are
    discordant throughout pull the estimate towards the worst case, and fade as real ones come in.
    """
    size = len(values) / cluster_counts(clusters)[1]
    deviations = values - np.mean(values)
    sums = cluster_sums(deviations, clusters)
    return max((dot(sums, sums) + 2 * size**2) / (dot(deviations, deviations) + 2 * size), 1.0)


def chance_of_so_many(count: int, rows: int, other_count: int, other_rows: int) -> float:
    """The one-sided p-value of Fisher's exact test that `count` of `rows` is the higher share."""
    from scipy.stats import hypergeom  # slow to import

    return float(hypergeom.sf(count - 1, rows + other_rows, count + other_count, rows))
