"""How rows stand for a population: sampling weights, censoring and clusters.

A statistic under a design is given as its value and each row's influence on it: the row's sampling weight
times the derivative by that weight (the infinitesimal jackknife; Jaeckel 1972). Influences add, so a paired
difference or a mean of statistics has an SE by the same sum of squares.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from medagentrx.stats.arrays import Bools, Floats, Ints, cubes, dot
from medagentrx.stats.censoring import Censoring, CensoringWithin
from medagentrx.stats.estimate import Estimate, NotEstimable, cluster_sums, reach_of


@dataclass(frozen=True, eq=False)
class Influence:
    """A statistic, each row's influence on it, and how many independent rows it rests on."""

    value: float
    by_row: Floats
    units: float
    unseen: float = 0.0
    """How far one more row would worsen it, of a kind that the sample may lack altogether."""

    def minus(self, other: "Influence") -> "Influence":
        """The paired difference of two statistics on the same rows.

        A further row would mostly harm both, so half of `unseen` counts. `benchmarks.levels` supports that.
        """
        units = min(self.units, other.units)
        return Influence(self.value - other.value, self.by_row - other.by_row, units, self.unseen / 2)

    @classmethod
    def mean_of(cls, parts: Sequence["Influence"]) -> "Influence":
        """The mean of statistics on the same rows. One patient can harm all, so the fewest units count."""
        by_row = np.sum([part.by_row for part in parts], axis=0) / len(parts)
        value, units = sum(part.value for part in parts) / len(parts), min(part.units for part in parts)
        return cls(value, by_row, units, max(part.unseen for part in parts) / len(parts))

    def estimate(self, clusters: Ints | None = None) -> Estimate:
        """The sandwich SE: the root of u / (u - 1) times the sum of squared influences, for u units.

        The variance that the sample may miss is that of one more row like its most influential, or of half
        an unseen row if that is more.
        """
        if self.units < 2 - 1e-9:
            raise NotEstimable("the rows are worth fewer than two independent ones")
        pulls = self.by_row if clusters is None else cluster_sums(self.by_row, clusters)
        se = math.sqrt(dot(pulls, pulls) * self.units / (self.units - 1))
        reach = reach_of(pulls)
        missing = max(max(reach) ** 2, self.unseen**2 / 2)
        return Estimate(
            self.value,
            se,
            df=self.units - 1,
            units=self.units,
            third_cumulant=cubes(pulls),
            missing_variance=missing,
            reach=reach,
        )


@dataclass(frozen=True, eq=False)
class Design:
    """`sampling` is how many patients each row stands for, and 0 for a row that is left out."""

    sampling: Floats
    censoring: Censoring | CensoringWithin | None = None
    clusters: Ints | None = None

    @cached_property
    def weights(self) -> Floats:
        """The sampling weights, over the chance of staying under follow-up. 0 for an unknown outcome."""
        return self.sampling if self.censoring is None else self.sampling * self.censoring.inverse_chances

    def effective_size(self, weights: Floats) -> float:
        """(sum w)^2 / sum w^2, over rows or over clusters' summed weights (Kish 1965)."""
        if self.clusters is not None:
            weights = cluster_sums(weights, self.clusters)
        squares = dot(weights, weights)
        return float(weights.sum()) ** 2 / squares if squares else 0.0

    def usual_weight(self, among: Bools) -> float:
        """sum w^2 / sum w over those rows: the weight of the row that stands for a random such patient."""
        weights = self.weights * among
        squares = dot(weights, weights)
        return squares / float(weights.sum()) if squares else 0.0

    def influence(self, value: float, as_if_known: Floats, units: float) -> Influence:
        """From the influences with `weights` taken as known, those that allow for their being estimated."""
        if self.censoring is None:
            return Influence(value, as_if_known, units)
        by_row = self.censoring.correction(as_if_known)
        by_row += as_if_known
        return Influence(value, by_row, units)

    def mean(self, values: Floats, among: Bools | Floats | None = None, what: str = "rows") -> Influence:
        """sum w v / sum w, over all rows or over those `among` (Hajek 1971). An error calls them `what`.

        A row may be among them in part, as each of a patient's several rows is.
        """
        weights = self.weights if among is None else self.weights * among
        if not (total := float(weights.sum())):
            raise NotEstimable(f"there are no {what}")
        value = dot(weights, values) / total
        pulls = values - value
        pulls *= weights
        pulls /= total
        return self.influence(value, pulls, self.units if among is None else self.effective_size(weights))

    @cached_property
    def total(self) -> float:
        """The weight of all rows."""
        return float(self.weights.sum())

    @cached_property
    def units(self) -> float:
        """The effective size of all rows."""
        return self.effective_size(self.weights)
