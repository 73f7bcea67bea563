"""Metrics that are the mean of one number for each row."""

import math
from abc import abstractmethod
from dataclasses import replace

import numpy as np

from medagentrx.criteria.metrics.base import Classical, Share
from medagentrx.outcomes.cohort import Scores, Stratum
from medagentrx.outcomes.task import Task
from medagentrx.stats import calibration
from medagentrx.stats.arrays import Floats
from medagentrx.stats.design import Influence
from medagentrx.stats.estimate import Estimate, mean


class _Mean(Classical):
    @abstractmethod
    def per_row(self, y: Floats, scores: Floats) -> Floats:
        """What is averaged."""

    def _values(self, rows: Stratum, scores: Scores) -> Floats:
        cohort = rows.partition.cohort
        return rows.take(
            scores.remember(
                (self.name, self.clip, self.max_error, cohort), lambda: self.per_row(cohort.y, scores.values)
            )
        )

    def influence(self, rows: Stratum, scores: Scores) -> Influence:
        return rows.design.mean(self._values(rows, scores))

    def unweighted(self, rows: Stratum, scores: Scores, minus: Scores | None) -> Estimate:
        ours = self._values(rows, scores)
        return mean(ours if minus is None else ours - self._values(rows, minus), rows.clusters)


class _Loss(_Mean):
    higher_is_better, span = False, (0.0, math.inf)

    def estimate(self, rows: Stratum, scores: Scores, minus: Scores | None = None) -> Estimate:
        """Allowing, under sampling weights, for half a further row of the class that weighs more.

        Sampled controls can all miss the high scores, where the cases show that there are patients. So the
        further row has the scores of whichever row would then lose most.
        """
        found = super().estimate(rows, scores, minus)
        if rows.partition.cohort.weights is None or rows.class_count != 2:
            return found
        of_event, of_other = rows.classes.usual_weights
        y = np.broadcast_to(float(of_event > of_other), len(rows.y))
        losses = self.per_row(y, rows.take(scores.values))
        if minus is not None:
            losses -= self.per_row(y, rows.take(minus.values))
        unseen = (float(losses.max()) - found.value) * max(of_event, of_other) / rows.design.total
        return replace(found, missing_variance=max(found.missing_variance, unseen**2 / 2))

    def worst_loss(self, task: Task) -> float | None:
        low, high = task.score_range
        worst = float(self.per_row(np.zeros(1), np.array([high - low]))[0])
        return worst if math.isfinite(worst) else None

    def _errors(self, y: Floats, scores: Floats) -> Floats:
        return y - scores if self.max_error is None else np.clip(y - scores, -self.max_error, self.max_error)


class Mse(_Loss):
    """The mean of (y - score)^2."""

    name, capped_by = "mse", "max_error"

    def per_row(self, y: Floats, scores: Floats) -> Floats:
        """(y - score)^2, with the error capped at any `max_error`."""
        return self._errors(y, scores) ** 2


class Mae(_Loss):
    """The mean of |y - score|."""

    name, capped_by = "mae", "max_error"

    def per_row(self, y: Floats, scores: Floats) -> Floats:
        """|y - score|, capped at any `max_error`."""
        return np.abs(self._errors(y, scores))


class Brier(Mse):
    """The mean of (y - risk)^2 (Brier 1950; under censoring, Graf et al. 1999)."""

    name, span = "brier", (0.0, 1.0)


class LogLoss(_Loss):
    """The mean of -log of the chance that was given to what happened (Good 1952)."""

    name, capped_by = "log_loss", "clip_scores"

    def is_sandwich(self, rows: Stratum) -> bool:
        """Also over whole rows of several classes, where a rare class makes the losses skewed."""
        return super().is_sandwich(rows) or self.name in rows.partition.cohort.task.row_metrics

    def per_row(self, y: Floats, scores: Floats) -> Floats:
        """-log of the chance of the row's own class, which counts as `clip` at least, or else 1e-10."""
        own = (
            np.where(y == 1, scores, 1 - scores)
            if scores.ndim == 1
            else scores[np.arange(len(y)), y.astype(np.intp)]
        )
        return -np.log(calibration.clipped(own) if self.clip is None else own.clip(self.clip, 1 - self.clip))

    def worst_loss(self, task: Task) -> float | None:
        """None without a `clip`, since the loss then has no useful bound."""
        return None if self.clip is None else math.log((1 - self.clip) / self.clip)


class Accuracy(_Mean, Share):
    """The share of rows whose class has the highest score. Of tied classes, the first by name is taken."""

    name = "accuracy"

    def is_sandwich(self, rows: Stratum) -> bool:
        """Always, so that one test serves with weights and without."""
        return True

    def per_row(self, y: Floats, scores: Floats) -> Floats:
        """1 where the row's class has the highest score, and else 0."""
        return np.asarray(scores.argmax(axis=1) == y, dtype=np.float64)
