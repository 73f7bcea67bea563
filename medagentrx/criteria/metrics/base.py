"""What a metric gives: its estimate, its paired difference, and the SE of its test."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from medagentrx.outcomes.cohort import Scores, Stratum
from medagentrx.outcomes.task import Task
from medagentrx.plan.methods import METHOD
from medagentrx.stats import proportions
from medagentrx.stats.arrays import Bools
from medagentrx.stats.design import Influence
from medagentrx.stats.estimate import Estimate

FIXED_TESTS = ("within", "equivalence", "at_least", "at_most")
ALL_TESTS = ("non_inferiority", "superiority", *FIXED_TESTS)


@dataclass(frozen=True)
class Metric(ABC):
    """A metric with its settings. `influence` serves any design."""

    name: ClassVar[str]
    check: ClassVar[str] = "PERF-007"
    higher_is_better: ClassVar[bool] = True
    span: ClassVar[tuple[float, float]] = (0.0, 1.0)
    tests: ClassVar[tuple[str, ...]] = ALL_TESTS
    needs_threshold: ClassVar[bool] = False
    always_floored: ClassVar[bool] = False
    """Whether its tests take the SE floor even under a plan without `se_floor`."""
    adapts_unbounded: ClassVar[bool] = False
    """Whether the adaptive floor raises its SE, though it has no `worst_loss`."""
    of_ranks: ClassVar[bool] = False
    """Whether it reads only the order of the scores, so that no recalibration can change it."""
    capped_by: ClassVar[Literal["clip_scores", "max_error"] | None] = None
    """The plan's key that bounds what one row can do to it."""

    threshold: float = math.nan
    bins: int = 10
    rate: float | None = None
    specificity: float | None = None
    macro: bool = False
    """Whether it is the mean over a cohort's endpoints."""
    method: int = METHOD
    clip: float | None = None
    """Risks count as no nearer to 0 or 1 than this, where a logarithm is taken."""
    max_error: float | None = None
    """A larger error counts as this."""

    @abstractmethod
    def influence(self, rows: Stratum, scores: Scores) -> Influence:
        """The metric of `scores`, and each row's influence on it."""

    def is_sandwich(self, rows: Stratum) -> bool:
        """Whether its SE on these rows comes from `influence`."""
        return True

    def estimate(self, rows: Stratum, scores: Scores, minus: Scores | None = None) -> Estimate:
        """The metric of `scores` or, with `minus`, the paired difference."""
        found = self._kept_influence(rows, scores)
        return (found if minus is None else found.minus(self._kept_influence(rows, minus))).estimate(
            rows.clusters
        )

    def _kept_influence(self, rows: Stratum, scores: Scores) -> Influence:
        def work_out() -> Influence:
            if not self.macro:
                return self.influence(rows, scores)
            pairs = zip(rows.partition.cohort.endpoints, scores.endpoints, strict=True)
            return Influence.mean_of([self.influence(cohort.whole, own) for cohort, own in pairs])

        return scores.remember(("influence", self, rows), work_out)

    def kept_estimate(self, rows: Stratum, scores: Scores, minus: Scores | None = None) -> Estimate:
        """`estimate`, worked out once however many criteria, levels and looks ask for it."""
        return scores.remember((self, rows, minus), lambda: self.estimate(rows, scores, minus))

    def kept_value(self, rows: Stratum, scores: Scores) -> float:
        """The metric alone, without the cost of its SE where that can be saved."""
        found = (
            self._kept_influence(rows, scores) if self.is_sandwich(rows) else self.kept_estimate(rows, scores)
        )
        return found.value

    def worst_loss(self, task: Task) -> float | None:
        """The most that one row can lose, for the SE floor. None if unbounded, or if no floor is needed."""
        return None

    def capped_rows(self, rows: Stratum, scores: Scores) -> Bools:
        """Those that its cap changes. Only a metric with `capped_by` is asked."""
        values = rows.take(scores.values)
        if self.max_error is not None:
            return np.asarray(np.abs(rows.y - values) > self.max_error)
        if values.ndim > 1:
            values = values[np.arange(len(values)), rows.y.astype(np.intp)]
        return np.asarray(np.minimum(values, 1 - values) < (self.clip or 0.0))

    def paired_se(self, rows: Stratum, scores: Scores, minus: Scores, boundary: float) -> float | None:
        """The SE of a score test of the difference against `boundary`, where there is one."""
        return None

    def above(self, rows: Stratum, scores: Scores, estimate: Estimate, value: float) -> tuple[float, float]:
        """How far the estimate lies above a fixed value, and the SE for testing that."""
        return estimate.value - value, estimate.se


class Classical(Metric):
    """A metric whose usual estimator and SE serve wherever every row counts once."""

    def is_sandwich(self, rows: Stratum) -> bool:
        """Only under weights or censoring, or for a mean over endpoints."""
        return rows.weighted or self.macro

    def estimate(self, rows: Stratum, scores: Scores, minus: Scores | None = None) -> Estimate:
        """By `unweighted` where that serves, and otherwise from `influence`."""
        if self.is_sandwich(rows):
            return super().estimate(rows, scores, minus)
        return self.unweighted(rows, scores, minus)

    @abstractmethod
    def unweighted(self, rows: Stratum, scores: Scores, minus: Scores | None) -> Estimate:
        """As `estimate`, for rows without weights."""


class Share(Metric):
    """A metric that is a share of some patients, so that each can lose at most 1.

    Two similar models often differ on no counted patient at all, which gives a sample SE of 0. So a share
    always takes the floor, much as a score test would: without discordant rows, Tango's SE is the floor's.
    """

    always_floored = True

    def worst_loss(self, task: Task) -> float | None:
        """1: a patient goes from right to wrong."""
        return 1.0

    def above(self, rows: Stratum, scores: Scores, estimate: Estimate, value: float) -> tuple[float, float]:
        """With an SE no less than Wilson's (1927) at that value, for the effective size."""
        return estimate.value - value, max(estimate.se, proportions.wilson_se(value, estimate.units))
