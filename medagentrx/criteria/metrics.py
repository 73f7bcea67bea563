"""The metrics that a plan can name: each one's estimate, its paired difference and the SE of its test."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy.special import logit

from medagentrx.data.cohort import Scores, Stratum
from medagentrx.stats import auroc, calibration, proportions
from medagentrx.stats.arrays import Bools, Floats, Ints
from medagentrx.stats.estimate import Estimate, NotEstimable, mean, mean_of_counts

FIXED_TESTS = ("within", "at_least", "at_most")
ALL_TESTS = ("non_inferiority", "superiority", *FIXED_TESTS)


@dataclass(frozen=True)
class Metric(ABC):
    name: ClassVar[str]
    check: ClassVar[str] = "PERF-007"
    higher_is_better: ClassVar[bool] = True
    span: ClassVar[tuple[float, float]] = (0.0, 1.0)
    tests: ClassVar[tuple[str, ...]] = ALL_TESTS
    tasks: ClassVar[tuple[str, ...]] = ("binary",)
    needs_threshold: ClassVar[bool] = False

    threshold: float = math.nan
    bins: int = 10

    @abstractmethod
    def estimate(self, rows: Stratum, scores: Scores, minus: Scores | None = None) -> Estimate:
        """The metric of `scores` or, with `minus`, the paired difference."""

    def kept_estimate(self, rows: Stratum, scores: Scores, minus: Scores | None = None) -> Estimate:
        """`estimate`, worked out once however many criteria, levels and looks ask for it."""
        return scores.remember((self, rows, minus), lambda: self.estimate(rows, scores, minus))

    def worst_loss(self, binary: bool) -> float | None:
        """The most that one row can lose, for the SE floor. None if unbounded, or if no floor is needed."""
        return None

    def paired_se(self, rows: Stratum, scores: Scores, minus: Scores, boundary: float) -> float | None:
        """The SE for a test of the difference against `boundary`, where that is not the sample's."""
        return None

    def above(self, rows: Stratum, scores: Scores, estimate: Estimate, value: float) -> tuple[float, float]:
        """How far the estimate lies above a fixed value, and the SE for testing that."""
        return estimate.value - value, estimate.se


class Auroc(Metric):
    name, check = "auroc", "PERF-001"

    def estimate(self, rows: Stratum, scores: Scores, minus: Scores | None = None) -> Estimate:
        partition = rows.partition

        def placements(of: Scores) -> Ints:
            return of.remember(("placed", partition), lambda: auroc.placements(of.ranking, partition.layout))

        doubled = placements(scores)
        if minus is not None:
            doubled = scores.remember(("paired", partition, minus), lambda: doubled - placements(minus))
        return auroc.from_placements(doubled, partition.layout, rows.level, partition.clusters_by_slot)

    def worst_loss(self, binary: bool) -> float:
        return 1.0

    def above(self, rows: Stratum, scores: Scores, estimate: Estimate, value: float) -> tuple[float, float]:
        area = estimate.value
        if not (0 < area < 1 and 0 < value < 1):
            return super().above(rows, scores, estimate, value)
        return float(logit(area) - logit(value)), estimate.se / (area * (1 - area))


class _AtThreshold(Metric):
    needs_threshold = True

    def _changes(self, rows: Stratum, scores: Scores, minus: Scores | None) -> tuple[Bools, Bools]:
        """The rows that only `scores` calls positive, and those that only `minus` does."""

        def called(of: Scores) -> Bools:
            return of.remember(
                ("called", rows, self.threshold), lambda: rows.take(of.values) >= self.threshold
            )

        ours = called(scores)
        theirs = np.zeros_like(ours) if minus is None else called(minus)
        return ours > theirs, ours < theirs


class _Proportion(_AtThreshold):
    """The share of one class that is called rightly. Score tests: Tango's paired, Wilson's alone."""

    check = "PERF-002"
    of_events: ClassVar[bool]

    def _tally(self, rows: Stratum, scores: Scores, minus: Scores | None) -> tuple[Bools, Bools, Bools]:
        """The class, its rows that only `scores` gets right, and those that only `minus` does."""
        more, fewer = self._changes(rows, scores, minus)
        if self.of_events:
            return rows.events, more & rows.events, fewer & rows.events
        own = ~rows.events
        return (own, ~more & own, fewer) if minus is None else (own, fewer & own, more & own)

    def estimate(self, rows: Stratum, scores: Scores, minus: Scores | None = None) -> Estimate:
        own, gained, lost = self._tally(rows, scores, minus)
        n, up, down = (int(np.count_nonzero(part)) for part in (own, gained, lost))
        if n < 2:
            raise NotEstimable(f"{n} {'events' if self.of_events else 'non-events'}: at least two are needed")
        if rows.clusters is not None:
            return mean(gained[own].astype(np.float64) - lost[own], rows.clusters[own])
        return replace(mean_of_counts({1: up, -1: down, 0: n - up - down}), df=math.inf)

    def _score_se(self, rows: Stratum, scores: Scores, minus: Scores | None, boundary: float) -> float:
        own, gained, lost = self._tally(rows, scores, minus)
        n, up, down = (int(np.count_nonzero(part)) for part in (own, gained, lost))
        se = (
            proportions.wilson_se(boundary, n)
            if minus is None
            else proportions.tango_se(up, down, n, boundary)
        )
        if rows.clusters is None:
            return se
        changes = gained[own].astype(np.float64) - lost[own]
        return se * math.sqrt(proportions.design_effect(changes, rows.clusters[own]))

    def paired_se(self, rows: Stratum, scores: Scores, minus: Scores, boundary: float) -> float:
        return self._score_se(rows, scores, minus, boundary)

    def above(self, rows: Stratum, scores: Scores, estimate: Estimate, value: float) -> tuple[float, float]:
        return estimate.value - value, self._score_se(rows, scores, None, value)


class Sensitivity(_Proportion):
    name, of_events = "sensitivity_at_threshold", True


class Specificity(_Proportion):
    name, of_events = "specificity_at_threshold", False


class NetBenefit(_AtThreshold):
    """True positives less false positives at the threshold's odds, per row (Vickers and Elkin 2006)."""

    name, check, span = "net_benefit", "PERF-004", (-math.inf, 1.0)

    @property
    def _odds(self) -> float:
        return self.threshold / (1 - self.threshold)

    def estimate(self, rows: Stratum, scores: Scores, minus: Scores | None = None) -> Estimate:
        more, fewer = self._changes(rows, scores, minus)
        if rows.clusters is not None:
            return mean(
                (more.astype(np.float64) - fewer) * np.where(rows.events, 1, -self._odds), rows.clusters
            )
        counts = {0.0: len(more)}
        for sign, changed in ((1, more), (-1, fewer)):
            total, events = int(np.count_nonzero(changed)), int(np.count_nonzero(changed & rows.events))
            for worth, count in ((0.0, -total), (sign, events), (-sign * self._odds, total - events)):
                counts[worth] = counts.get(worth, 0) + count
        return mean_of_counts(counts)

    def worst_loss(self, binary: bool) -> float:
        return max(1.0, self._odds)


class _Loss(Metric):
    higher_is_better, span = False, (0.0, math.inf)

    @abstractmethod
    def per_row(self, y: Floats, scores: Floats) -> Floats: ...

    def estimate(self, rows: Stratum, scores: Scores, minus: Scores | None = None) -> Estimate:
        def losses(of: Scores) -> Floats:
            cohort = rows.partition.cohort
            return rows.take(of.remember((self.name, cohort), lambda: self.per_row(cohort.y, of.values)))

        return mean(losses(scores) if minus is None else losses(scores) - losses(minus), rows.clusters)

    def worst_loss(self, binary: bool) -> float | None:
        return 1.0 if binary else None


class Mse(_Loss):
    name = "mse"
    tasks: ClassVar[tuple[str, ...]] = ("binary", "regression")

    def per_row(self, y: Floats, scores: Floats) -> Floats:
        return (y - scores) ** 2


class Mae(_Loss):
    name, tasks = "mae", ("binary", "regression")

    def per_row(self, y: Floats, scores: Floats) -> Floats:
        return np.abs(y - scores)


class Brier(Mse):
    name, span, tasks = "brier", (0.0, 1.0), ("binary",)


class LogLoss(_Loss):
    name = "log_loss"

    def per_row(self, y: Floats, scores: Floats) -> Floats:
        return -np.log(calibration.clipped(np.where(y == 1, scores, 1 - scores)))

    def worst_loss(self, binary: bool) -> None:
        return None


class _Recalibration(Metric):
    check, span, tests = "PERF-003", (-math.inf, math.inf), FIXED_TESTS

    @staticmethod
    def _fit(rows: Stratum, scores: Scores) -> calibration.Recalibration:
        return scores.remember(
            ("recalibration", rows),
            lambda: calibration.Recalibration(rows.y, rows.take(scores.values), rows.clusters),
        )


class CalibrationSlope(_Recalibration):
    name = "calibration_slope"

    def estimate(self, rows: Stratum, scores: Scores, minus: Scores | None = None) -> Estimate:
        return self._fit(rows, scores).slope()


class CalibrationIntercept(_Recalibration):
    name = "calibration_intercept"

    def estimate(self, rows: Stratum, scores: Scores, minus: Scores | None = None) -> Estimate:
        return self._fit(rows, scores).intercept()


class Ece(Metric):
    """Biased upwards, so only an upper limit is sound: in a difference the bias could go either way."""

    name, check, higher_is_better, tests = "ece", "PERF-007", False, ("within", "at_most")

    def estimate(self, rows: Stratum, scores: Scores, minus: Scores | None = None) -> Estimate:
        return calibration.ece(rows.y, rows.take(scores.values), self.bins, rows.clusters)


_KINDS: tuple[type[Metric], ...] = (
    *(Auroc, Sensitivity, Specificity, NetBenefit, Brier, LogLoss, Mse, Mae),
    *(CalibrationSlope, CalibrationIntercept, Ece),
)
METRICS = {kind.name: kind for kind in _KINDS}
