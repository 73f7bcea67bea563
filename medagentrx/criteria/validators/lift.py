"""Skill above chance, which the refit validators and the secondary holdout all compare."""

import math
from dataclasses import dataclass

from medagentrx.criteria.measurement import Severity
from medagentrx.data.cohort import Cohort, Scores
from medagentrx.stats.arrays import Floats
from medagentrx.stats.estimate import Estimate, mean
from medagentrx.stats.influence import auroc_by_row, correlation_by_row

SHARE_CUTS = {Severity.MEDIUM: 0.3, Severity.BLOCKER: 0.5}
FULL_SIZE = 200
MAX_TOLERANCE = 0.25
TOLERANCE_SCHEMA = {"type": "number", "minimum": 0, "maximum": MAX_TOLERANCE, "default": 0.05}


@dataclass(frozen=True)
class Skill:
    """AUROC or, for regression, correlation. Both ignore the scale of the scores, so none can hide a leak."""

    binary: bool

    @property
    def metric(self) -> str:
        return "auroc" if self.binary else "correlation"

    @property
    def title(self) -> str:
        return "AUROC" if self.binary else "correlation"

    @property
    def chance(self) -> float:
        return 0.5 if self.binary else 0.0

    def by_row(self, y: Floats, scores: Floats, weights: Floats | None = None) -> Floats:
        return (auroc_by_row if self.binary else correlation_by_row)(y, scores, weights)

    def of_candidate(self, cohort: Cohort, scores: Scores) -> Floats:
        return scores.remember(("skill by row", cohort), lambda: self.by_row(cohort.y, scores.values))

    def estimate(self, cohort: Cohort, scores: Scores) -> Estimate:
        return mean(self.of_candidate(cohort, scores), cohort.clusters)


def widened(tolerance: float, rows: int) -> tuple[float, str]:
    """The tolerance for this many rows, and a sentence if that is not the plan's.

    It grows as the sampling error does, but never so far that a full leak would fit inside it.
    """
    if rows >= FULL_SIZE:
        return tolerance, ""
    wider = min(tolerance * math.sqrt(FULL_SIZE / rows), MAX_TOLERANCE)
    return wider, f" With only {rows} rows, the tolerance is widened from {tolerance:g} to {wider:.3f}."
