"""Metrics of the rows that are called positive: those with a score at or above a fixed threshold."""

import math
from dataclasses import replace
from typing import ClassVar

import numpy as np

from medagentrx.criteria.metrics.base import Classical, Metric, Share
from medagentrx.outcomes.cohort import Scores, Stratum
from medagentrx.outcomes.task import Task
from medagentrx.stats import proportions
from medagentrx.stats.arrays import Bools, dot
from medagentrx.stats.design import Influence
from medagentrx.stats.estimate import Estimate, NotEstimable, mean, mean_of_counts


class _AtThreshold(Metric):
    needs_threshold = True

    def _called(self, rows: Stratum, scores: Scores) -> Bools:
        return scores.remember(
            ("called", rows, self.threshold), lambda: rows.take(scores.values) >= self.threshold
        )

    def _changes(self, rows: Stratum, scores: Scores, minus: Scores | None) -> tuple[Bools, Bools]:
        """The rows that only `scores` calls positive, and those that only `minus` does."""
        ours = self._called(rows, scores)
        theirs = np.zeros_like(ours) if minus is None else self._called(rows, minus)
        return ours > theirs, ours < theirs


class _Proportion(_AtThreshold, Classical, Share):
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

    def influence(self, rows: Stratum, scores: Scores) -> Influence:
        own, right, _ = self._tally(rows, scores, None)
        return rows.design.mean(right.astype(np.float64), own, "events" if self.of_events else "non-events")

    def unweighted(self, rows: Stratum, scores: Scores, minus: Scores | None) -> Estimate:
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

    def worst_loss(self, task: Task) -> float | None:
        """A score test needs no floor. A mean over endpoints has no score test."""
        return 1.0 if self.macro else None

    def paired_se(self, rows: Stratum, scores: Scores, minus: Scores, boundary: float) -> float | None:
        if self.macro:
            return None
        if not rows.weighted:
            return self._score_se(rows, scores, minus, boundary)
        # Tango's, with the counts that the weighted shares come to at the effective size.
        estimate, weights = self.kept_estimate(rows, scores, minus), rows.design.weights
        n, up, down = (dot(weights, part.astype(np.float64)) for part in self._tally(rows, scores, minus))
        units = estimate.units
        return max(proportions.tango_se(units * up / n, units * down / n, units, boundary), estimate.se)

    def above(self, rows: Stratum, scores: Scores, estimate: Estimate, value: float) -> tuple[float, float]:
        if self.is_sandwich(rows):
            return super().above(rows, scores, estimate, value)
        return estimate.value - value, self._score_se(rows, scores, None, value)


class Sensitivity(_Proportion):
    """P(called positive | event)."""

    name, of_events = "sensitivity_at_threshold", True


class Specificity(_Proportion):
    """P(called negative | non-event)."""

    name, of_events = "specificity_at_threshold", False


class OfPatients(_AtThreshold, Share):
    """A share of the patients in `cluster_by`, each of whom counts once however many rows they have.

    A score that flickers about the threshold is as good row by row, and alerts for nearly everyone.
    """

    check = "PERF-002"

    def _share(self, rows: Stratum, scores: Scores, among: Bools, what: str, *, alerted: bool) -> Influence:
        """Of the patients with rows `among`, those with an alert on any such row, or those with none."""
        if (patients := rows.clusters) is None:
            raise NotEstimable("no column says which rows are one patient's")
        counts = np.bincount(patients, among)[patients]
        any_alert = np.bincount(patients, among & self._called(rows, scores))[patients] > 0
        parts = np.divide(among, counts, out=np.zeros(len(among)), where=among)
        return rows.design.mean((any_alert == alerted).astype(np.float64), parts, what)


class PatientSensitivity(OfPatients):
    """P(an alert on a row that is labelled as the event, and so comes in time | the patient has one)."""

    name = "patient_sensitivity_at_threshold"

    def influence(self, rows: Stratum, scores: Scores) -> Influence:
        """The mean over patients, shared equally among each one's rows."""
        return self._share(rows, scores, rows.events, "patients with the event", alerted=True)


class PatientSpecificity(OfPatients):
    """P(no alert on any row | the patient never has the event)."""

    name = "patient_specificity_at_threshold"

    def influence(self, rows: Stratum, scores: Scores) -> Influence:
        """The mean over patients, shared equally among each one's rows of known outcome."""
        patients = np.arange(len(rows.y)) if rows.clusters is None else rows.clusters
        quiet = (np.bincount(patients, rows.events)[patients] == 0) & (rows.design.weights > 0)
        return self._share(rows, scores, quiet, "patients without the event", alerted=False)


class Ppv(_AtThreshold, Share):
    """P(event | called positive). Paired, its SE is that of Wang, Davis and Soong (2006)."""

    name = "ppv_at_threshold"

    def influence(self, rows: Stratum, scores: Scores) -> Influence:
        """sum w y / sum w, over the rows at or above the threshold."""
        return rows.classes.share(
            self._called(rows, scores), "rows at or above the threshold", of_events=True
        )


class Npv(_AtThreshold, Share):
    """P(non-event | called negative). Paired, its SE is that of Wang, Davis and Soong (2006)."""

    name = "npv_at_threshold"

    def influence(self, rows: Stratum, scores: Scores) -> Influence:
        """sum w (1 - y) / sum w, over the rows below the threshold."""
        return rows.classes.share(~self._called(rows, scores), "rows below the threshold", of_events=False)


class NetBenefit(_AtThreshold, Classical):
    """True positives less false positives at the threshold's odds, per row (Vickers and Elkin 2006)."""

    name, check, span = "net_benefit", "PERF-004", (-math.inf, 1.0)

    @property
    def _odds(self) -> float:
        return self.threshold / (1 - self.threshold)

    def influence(self, rows: Stratum, scores: Scores) -> Influence:
        """The weighted mean of 1 for a true positive, -t / (1 - t) for a false one, and else 0."""
        return rows.design.mean(np.where(rows.events, 1.0, -self._odds) * self._called(rows, scores))

    def estimate(self, rows: Stratum, scores: Scores, minus: Scores | None = None) -> Estimate:
        """Allowing, under sampling weights, for a further false positive: few sampled controls may be one."""
        found = super().estimate(rows, scores, minus)
        if rows.partition.cohort.weights is None or self.macro:
            return found
        unseen = self._odds * rows.classes.usual_weights[1] / rows.design.total
        return replace(found, missing_variance=found.missing_variance + unseen**2)

    def unweighted(self, rows: Stratum, scores: Scores, minus: Scores | None) -> Estimate:
        """(TP - FP t / (1 - t)) / n at the threshold t, with a mean's SE."""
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

    def worst_loss(self, task: Task) -> float:
        """The larger of a true positive lost and a false positive gained."""
        return max(1.0, self._odds)
