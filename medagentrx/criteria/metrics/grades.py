"""Metrics that are the mean of a grade. `criteria/graded.py` tests them."""

from dataclasses import dataclass

import numpy as np

from medagentrx.criteria.metrics.base import Metric
from medagentrx.outcomes.cohort import Scores, Stratum
from medagentrx.outcomes.task import Task
from medagentrx.stats.arrays import Floats
from medagentrx.stats.design import Influence
from medagentrx.stats.estimate import Estimate, mean

BY_PEOPLE = "corrected by people's grades"
"""Stands in place of an endpoint's name."""


@dataclass(frozen=True)
class MeanOfGrades(Metric):
    """Its scores are one grade for each case. A patient counts once, however many cases they have."""

    by_patient: bool = True
    """False where the clusters are sites, and each case is another patient."""

    def units(self, rows: Stratum, scores: Scores) -> Floats:
        """The metric of each patient alone."""
        values = rows.take(scores.values if self.higher_is_better else 1 - scores.values)
        if rows.clusters is None or not self.by_patient:
            return values
        sizes = np.bincount(rows.clusters)
        return np.asarray(np.bincount(rows.clusters, values)[sizes > 0] / sizes[sizes > 0])

    def influence(self, rows: Stratum, scores: Scores) -> Influence:
        """Of each patient, in place of each row."""
        units = self.units(rows, scores)
        return Influence(float(units.mean()), (units - units.mean()) / len(units), len(units))

    def estimate(self, rows: Stratum, scores: Scores, minus: Scores | None = None) -> Estimate:
        """The mean over patients, with the usual SE. No test rests on that SE alone."""
        units = self.units(rows, scores) - (0 if minus is None else self.units(rows, minus))
        return mean(units, None if self.by_patient else rows.clusters)

    def worst_loss(self, task: Task) -> float | None:
        """1: a patient goes from the best grade to the worst."""
        return 1.0


class Dice(MeanOfGrades):
    """Twice the overlap of two masks, over the sum of their sizes."""

    name = "dice"


class SurfaceDice(MeanOfGrades):
    """The share of two masks' edges that lie within the plan's tolerance of the other's."""

    name = "surface_dice"


class MeanGrade(MeanOfGrades):
    """What the plan's grader gives a text."""

    name = "mean_grade"


class UnusableRate(MeanOfGrades):
    """The share of outputs that are empty, cut off, refused or unreadable."""

    name, higher_is_better = "unusable_rate", False


class HarmfulRate(MeanOfGrades):
    """The share of outputs that the grader marks as harmful."""

    name, higher_is_better = "harmful_rate", False


class FailureRate(MeanOfGrades):
    """The share of cases that fail outright, as the task defines that."""

    name, higher_is_better = "failure_rate", False
