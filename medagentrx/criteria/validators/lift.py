"""Skill above chance, which the refit validators and the secondary holdout all compare."""

import math

from medagentrx.criteria.measurement import Severity
from medagentrx.outcomes.cohort import Cohort, Scores
from medagentrx.outcomes.task import simple
from medagentrx.stats.arrays import Floats
from medagentrx.stats.influence import Skill

SHARE_CUTS = {Severity.MEDIUM: 0.3, Severity.BLOCKER: 0.5}
FULL_SIZE = 200
MAX_TOLERANCE = 0.25
TOLERANCE_SCHEMA = {"type": "number", "minimum": 0, "maximum": MAX_TOLERANCE, "default": 0.05}


def skill_of(cohort: Cohort) -> Skill:
    """How this cohort's task measures skill."""
    return simple(cohort.task).skill


def skill_by_row(cohort: Cohort, scores: Scores) -> Floats:
    """A model's skill, spread over the rows, and worked out once."""
    return scores.remember(("skill by row", cohort), lambda: skill_of(cohort).by_row(cohort.y, scores.values))


def widened(tolerance: float, rows: int) -> tuple[float, str]:
    """The tolerance for this many rows, and a sentence if that is not the plan's.

    It grows as the sampling error does, but never so far that a full leak would fit inside it.
    """
    if rows >= FULL_SIZE:
        return tolerance, ""
    wider = min(tolerance * math.sqrt(FULL_SIZE / rows), MAX_TOLERANCE)
    return wider, f" With only {rows} rows, the tolerance is widened from {tolerance:g} to {wider:.3f}."
