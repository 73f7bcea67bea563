"""How much better a candidate is than the previous model, and how much one column could add to that model.

No statistic can tell a column that was recorded after the outcome from a good new predictor. A large gain is
only a reason to ask a person. It is in AUROC or, where the outcome is a number, in R squared. Where
outputs are graded, it is in the task's usual metric.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from medagentrx.criteria.graded import trials_of
from medagentrx.criteria.metrics import METRICS
from medagentrx.outcomes.cohort import Cohort, Rows, Scores
from medagentrx.outcomes.graded import GradedTask
from medagentrx.outcomes.trial import Trial
from medagentrx.stats.arrays import Floats, Ints
from medagentrx.stats.estimate import NotEstimable
from medagentrx.stats.shuffles import deal, shuffles
from medagentrx.tables.columns import Column, levels_of

_MOST_ROWS = 20_000
_FOLDS, _BINS, _ROUNDS = 5, 10, 6
_LISTED, _LEAST_GAIN, _LEAST_SHARE = 5, 0.005, 0.05


@dataclass(frozen=True, order=True)
class ColumnGain:
    """A difference in AUROC or in R squared, with its SE."""

    size: float
    se: float


def _gain(cohort: Cohort, scores: Scores, previous: Scores) -> ColumnGain:
    rows = cohort.whole
    if rows.class_count == 2 or isinstance(cohort.task, GradedTask):
        found = METRICS["auroc" if rows.class_count == 2 else cohort.task.usual_metric]().kept_estimate(
            rows, scores, previous
        )
        return ColumnGain(found.value, found.se)
    found = METRICS["mse"]().kept_estimate(rows, scores, previous)
    spread = float(np.cov(cohort.y, aweights=cohort.weights, ddof=0))
    if not spread:
        raise NotEstimable("the outcome is constant")
    return ColumnGain(-found.value / spread, found.se / spread)


def gain_of(trial: Trial) -> float | None:
    """The candidate's largest gain on any endpoint. None if no endpoint has one."""
    found, task = [], trial.cohort.task
    for each in trials_of(trial, task.usual_metric) if isinstance(task, GradedTask) else trial.endpoints:
        try:
            found.append(_gain(each.cohort, each.candidate, each.comparator("previous")).size)
        except NotEstimable:
            continue
    return max((each for each in found if np.isfinite(each)), default=None)


def _codes(column: Column) -> Ints:
    """Levels, or deciles. What is missing has a code of its own."""
    if not isinstance(column, np.ndarray):
        return levels_of(column)[0]
    known = np.isfinite(column)
    edges = (
        np.unique(np.quantile(column[known], np.linspace(0, 1, _BINS + 1), method="lower"))
        if known.any()
        else column[:0]
    )
    return np.where(known, 1 + edges.searchsorted(column, "right"), 0)


class _Endpoint:
    """One endpoint's rows of known outcome, or a fixed sample of them."""

    def __init__(self, cohort: Cohort, previous: Scores) -> None:
        whole = cohort.whole
        rows = np.flatnonzero(whole.design.weights > 0)
        self.rows = rows if len(rows) <= _MOST_ROWS else rows[shuffles(len(rows), 1, "gain")[0][:_MOST_ROWS]]
        self.yes_or_no, weights = whole.class_count == 2, whole.design.weights[self.rows]
        self._y, self._weights = cohort.y[self.rows], weights / weights.mean()
        ids = Rows(cohort.rows.ids.take(self.rows))
        self._cohort = Cohort(ids, self._y, cohort.task, None, self._weights if whole.weighted else None)
        self.linear = self.on_scale(previous)
        self._fold = deal(len(self._y), _FOLDS, events=self._y > self._y.mean())
        self._alone = Scores(self._out_of_fold(np.zeros(len(self._y), dtype=np.intp)))

    def on_scale(self, scores: Scores) -> Floats:
        """Its rows' scores, as log odds where they are risks."""
        values = scores.values[self.rows]
        return np.asarray(logit(np.clip(values, 1e-6, 1 - 1e-6))) if self.yes_or_no else values

    def _out_of_fold(self, codes: Ints) -> Floats:
        """A slope for the previous model and an offset for each code, by turns of Newton's method."""
        x, width, found = self.linear - self.linear.mean(), int(codes.max()) + 1, np.empty(len(codes))
        centre = float(np.average(self._y, weights=self._weights))
        centre = float(logit(np.clip(centre, 1e-6, 1 - 1e-6))) if self.yes_or_no else centre
        for held in (self._fold == number for number in range(_FOLDS)):
            weights, slope, offsets = self._weights * ~held, 0.0, np.zeros(width)
            for step in range(2 * _ROUNDS):
                fitted = centre + slope * x + offsets[codes]
                mean = expit(fitted) if self.yes_or_no else fitted
                pull, bend = (
                    weights * (self._y - mean),
                    weights * (mean * (1 - mean) if self.yes_or_no else 1),
                )
                if step % 2:  # one imagined average row steadies a rare level
                    offsets += (np.bincount(codes, pull, width) - offsets) / (
                        np.bincount(codes, bend, width) + 1
                    )
                else:
                    slope += float(pull @ x) / max(float(bend @ x**2), 1e-12)
            found[held] = (centre + slope * x + offsets[codes])[held]
        return np.asarray(expit(found)) if self.yes_or_no else found

    def added(self, column: Column) -> ColumnGain:
        """The cross-validated gain when `column` joins the previous model."""
        return _gain(self._cohort, Scores(self._out_of_fold(_codes(column.take(self.rows)))), self._alone)


class Additions:
    """What single columns add to a model, on the endpoint where each adds most."""

    def __init__(self, cohort: Cohort, previous: Scores) -> None:
        graded = isinstance(cohort.task, GradedTask)  # no column can be added to a grade
        pairs = enumerate(() if graded else zip(cohort.endpoints, previous.endpoints, strict=True))
        usable = ((place, pair) for place, pair in pairs if min(pair[0].whole.class_sizes) >= 2 * _FOLDS)
        self._endpoints = {place: _Endpoint(*pair) for place, pair in usable}

    def _each(self, column: Column) -> Iterator[tuple[ColumnGain, int]]:
        for place, endpoint in self._endpoints.items():
            try:
                yield endpoint.added(column), place
            except NotEstimable:
                continue

    def of(self, column: Column) -> ColumnGain:
        """Nothing, where there are too few events to tell."""
        return max(self._each(column), default=(ColumnGain(0.0, 0.0), 0))[0]

    def used_by(self, candidate: Scores, column: Column) -> float:
        """The same, but only on endpoints where the column goes with the candidate's change of the scores."""
        found = [0.0]
        for gain, place in self._each(column):
            endpoint = self._endpoints[place]
            change = endpoint.on_scale(candidate.endpoints[place]) - endpoint.linear
            codes = _codes(column.take(endpoint.rows))
            means = (np.bincount(codes, change) / np.maximum(np.bincount(codes), 1))[codes]
            found.append(gain.size if means.var() > _LEAST_SHARE * change.var() else 0.0)
        return max(found)


def carriers(trial: Trial) -> dict[str, float]:
    """The set's features that carry the most of the candidate's gain, with what each adds alone."""
    additions, features = Additions(trial.cohort, trial.comparator("previous")), trial.cohort.rows.features
    gains = {name: additions.used_by(trial.candidate, column) for name, column in features.items()}
    ranked = sorted(gains, key=lambda name: (-gains[name], name))[:_LISTED]
    return {name: gains[name] for name in ranked if gains[name] >= _LEAST_GAIN}
