"""An estimate with its sampling error, and the quantiles that turn it into a test."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from medagentrx.stats.arrays import Floats, Ints, cubes, dot


class NotEstimable(Exception):
    """These rows cannot give this number. Never stood in for by 0, 0.5 or NaN."""


@dataclass(frozen=True)
class Estimate:
    """`df` is infinite where the normal quantile applies. `units` counts independent rows or patients."""

    value: float
    se: float
    df: float
    units: float
    third_cumulant: float = 0.0
    """Of the estimate. It is negative where a few rows pull the estimate far down."""
    missing_variance: float = 0.0
    """What a test adds to `se` squared, for a row of much influence that the sample may have missed."""
    reach: tuple[float, float] = (0.0, 0.0)
    """The furthest that one row or cluster pulls the estimate down, and up. Neither is negative."""

    def grown(self, growth: float) -> "Estimate":
        """The same value, as sure as `growth` times as many such rows would make it."""
        return replace(
            self,
            se=self.se / math.sqrt(growth),
            units=self.units * growth,
            third_cumulant=self.third_cumulant / growth**2,
            missing_variance=self.missing_variance / growth**2,
            reach=(self.reach[0] / growth, self.reach[1] / growth),
        )

    def cautious_se(self, shift: float) -> float:
        """The SE for a test whose boundary is `value + shift`: sqrt(se^2 + missing variance + any tilt).

        Under weights a few rows can carry most of the variance, and a sample with too few of them looks both
        better and surer. Adding one such row is Fay and Feuer's (1997) remedy for weighted rates. The tilt is
        that of `se_if_off_by`.
        """
        return math.sqrt(max(self.se, self.se_if_off_by(shift)) ** 2 + self.missing_variance)

    def adaptive_se(self, shift: float, *, harm_lowers: bool) -> float:
        """As `cautious_se`, where the missed rows are like the one that the sample shows most harmed.

        One more such row is added. If rows that each pull by h made up the whole shift, the variance would
        grow by shift times h. Half of that counts, unless the tilt is more. The half was set by simulation.
        """
        pull = self.reach[0 if harm_lowers else 1]
        grown = max(self.se**2 + abs(shift) * pull / 2, self.se_if_off_by(shift) ** 2)
        return math.sqrt(grown + max(pull**2, self.missing_variance))

    def se_if_off_by(self, shift: float) -> float:
        """The SE if the true value is `value + shift`, or 0 where that is no more than `se`.

        Tilting a distribution moves its variance by the third cumulant over the variance for each unit that
        its mean moves. For a rare event this is the step from Wald's SE to Wilson's.
        """
        growth = shift * self.third_cumulant / self.se**2 if self.se**2 else 0.0
        return math.sqrt(self.se**2 + growth) if growth > 0 else 0.0


def critical_value(level: float, df: float = math.inf) -> float:
    """The one-sided t quantile, taken from the lower tail so that tiny levels keep their precision."""
    return -float(special.ndtri(level) if math.isinf(df) else special.stdtrit(df, level))


def upper_tail(statistic: float, df: float = math.inf) -> float:
    """P(T > statistic), for Student's t or, with infinite `df`, the normal: a one-sided p-value."""
    return float(special.ndtr(-statistic) if math.isinf(df) else special.stdtr(df, -statistic))


def reach_of(pulls: Floats, scale: float = 1.0) -> tuple[float, float]:
    """The `reach` of an estimate on which rows or clusters have those influences, over `scale`."""
    return max(-float(pulls.min()), 0.0) / scale, max(float(pulls.max()), 0.0) / scale


def cluster_sums(values: Floats, clusters: Ints) -> Floats:
    """The sum of the values in each cluster."""
    return np.asarray(np.bincount(clusters, weights=values), dtype=np.float64)


def cluster_counts(clusters: Ints) -> tuple[int, float]:
    """How many clusters there are, and how many equal ones they are worth: (sum m)^2 / sum m^2 (Kish)."""
    sizes = np.bincount(clusters).astype(np.float64)
    return int(np.count_nonzero(sizes)), len(clusters) ** 2 / max(dot(sizes, sizes), 1.0)


def mean(values: Floats, clusters: Ints | None = None) -> Estimate:
    """The mean and its SE. With `clusters`, the sandwich SE from each cluster's summed deviations."""
    count, units = (len(values), float(len(values))) if clusters is None else cluster_counts(clusters)
    if count < 2:
        raise NotEstimable("fewer than two independent rows")
    value = float(values.mean())
    deviations = values - value
    if clusters is not None:
        deviations = cluster_sums(deviations, clusters)
    se = math.sqrt(dot(deviations, deviations) * count / (count - 1)) / len(values)
    third = cubes(deviations) / len(values) ** 3
    return Estimate(value, se, count - 1, units, third, reach=reach_of(deviations, len(values)))


def mean_of_counts(counts: dict[float, int]) -> Estimate:
    """As `mean`, for independent rows that take a few values, given as how often each occurs."""
    n = sum(counts.values())
    if n < 2:
        raise NotEstimable("fewer than two independent rows")
    value = sum(x * count for x, count in counts.items()) / n
    squares = sum((x - value) ** 2 * count for x, count in counts.items())
    third = sum((x - value) ** 3 * count for x, count in counts.items()) / n**3
    reach = reach_of(np.array([x - value for x, count in counts.items() if count]), n)
    return Estimate(value, math.sqrt(squares / (n - 1) / n), n - 1, n, third, reach=reach)
