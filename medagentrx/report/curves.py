"""What a candidate's scores look like beside its comparators'.

A curve has about a hundred points at most, each a summary of many rows, whatever the size of the set.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from medagentrx.data.trial import Trial
from medagentrx.plan.model import MetricSpec, Plan
from medagentrx.report import charts
from medagentrx.report.charts import Axis, Chart, Point, Series, Style
from medagentrx.stats.arrays import Floats, Ints

_POINTS, _GROUPS, _LEAST_ROWS = 100, 10, 10
_Z = 1.959964
DIAGONAL = Series("", charts.REFERENCE, [[(0.0, 0.0), (1.0, 1.0)]])
_LARGEST = 1e100
"""A wilder prediction is drawn here, where sums and axes cannot overflow."""


@dataclass(frozen=True)
class Ranked:
    """One model's scores in rising order, with the running sum of the labels."""

    name: str
    style: Style
    scores: Floats
    y: Floats
    sums: Floats

    @classmethod
    def of(cls, name: str, style: Style, scores: Floats, y: Floats) -> "Ranked":
        order = np.argsort(scores)
        scores = np.clip(scores, -_LARGEST, _LARGEST)
        return cls(name, style, scores[order], y[order], np.concatenate(([0.0], np.cumsum(y[order]))))

    def cuts(self, groups: int) -> Ints:
        """Where to divide the rows into groups of equal size. Tied scores stay together, and none is tiny."""
        size, kept = len(self.scores), [0]
        wanted = self.scores[np.arange(1, groups) * size // groups]
        starts, ends = np.searchsorted(self.scores, wanted), np.searchsorted(self.scores, wanted, "right")
        long_ties = ends - starts > size / groups  # each is a group of its own
        for cut in np.union1d(starts, ends[long_ties]).tolist():
            if cut - kept[-1] >= _LEAST_ROWS and size - cut >= _LEAST_ROWS:
                kept.append(cut)
        return np.array([*kept, size])

    def roc(self) -> list[Point]:
        cuts = self.cuts(_POINTS)[::-1]
        found = self.sums[-1] - self.sums[cuts]
        alarms = len(self.scores) - cuts - found
        return _pairs(alarms / alarms[-1], found / found[-1])

    def area(self) -> float:
        """From every row, not from the thinned curve. Ties count half."""
        events = self.scores[self.y == 1]
        others = self.scores[self.y != 1]
        below = np.searchsorted(others, events).sum() + np.searchsorted(others, events, "right").sum()
        return float(below / (2 * len(events) * len(others)))

    def calibration(self) -> tuple[list[Point], list[int]]:
        cuts = self.cuts(_GROUPS)
        rows = np.diff(cuts)
        means = _pairs(np.add.reduceat(self.scores, cuts[:-1]) / rows, np.diff(self.sums[cuts]) / rows)
        return means, rows.tolist()

    def net_benefit(self, thresholds: Floats) -> list[Point]:
        cuts = np.searchsorted(self.scores, thresholds)
        found = self.sums[-1] - self.sums[cuts]
        alarms = len(self.scores) - cuts - found
        return _pairs(thresholds, (found - alarms * thresholds / (1 - thresholds)) / len(self.scores))


def _pairs(x: Floats, y: Floats) -> list[Point]:
    return list(zip(x.tolist(), y.tolist(), strict=True))


def whiskers(points: Iterable[Point], rows: Iterable[float]) -> Series:
    """Wilson's 95% interval for each rate, so that a point from few rows does not look like an error."""
    lines = []
    for (x, rate), n in zip(points, rows, strict=True):
        centre = (rate * n + _Z**2 / 2) / (n + _Z**2)
        reach = _Z * math.sqrt(max(n * rate * (1 - rate), 0.0) + _Z**2 / 4) / (n + _Z**2)
        lines.append([(x, centre - reach), (x, centre + reach)])
    return Series("", charts.WHISKER, lines)


def curves_of(trial: Trial, plan: Plan) -> list[Chart]:
    y, given = trial.cohort.y, [("Candidate", charts.MAIN, trial.candidate.values)]
    if trial.previous is not None:
        given.append(("Previous", charts.SECOND, trial.previous.values))
    if trial.anchor is not None and not np.array_equal(trial.anchor.values, given[-1][2]):
        given.append(("Anchor", charts.THIRD, trial.anchor.values))
    models = [Ranked.of(*each, y) for each in given]
    if not trial.cohort.binary:
        return [_calibration(models, binary=False), _errors(models)]
    if not 0 < y.sum() < len(y):
        return [_calibration(models, binary=True)]
    return [_roc(models), _calibration(models, binary=True), _decision(models, plan)]


def _roc(models: list[Ranked]) -> Chart:
    return Chart(
        "ROC curve",
        Axis("False-positive rate", 0, 1),
        Axis("Sensitivity", 0, 1),
        [*(Series(f"{each.name} {each.area():.3f}", each.style, [each.roc()]) for each in models), DIAGONAL],
        "Nearer the top left ranks patients better. The legend gives each AUROC.",
    )


def _calibration(models: list[Ranked], binary: bool) -> Chart:
    groups = [each.calibration() for each in models]
    series = [Series(each.name, each.style, [at], at) for each, (at, _) in zip(models, groups, strict=True)]
    values = [value for at, _ in groups for point in at for value in point]
    caption = "On the diagonal, predictions come true. Each point is a group of rows with like scores."
    if binary:
        series.append(whiskers(*groups[0]))
        top = min(1.15 * max(values), 1.0) or 1.0
        x, y = Axis("Predicted risk", 0, top), Axis("Observed rate", 0, top)
        caption += " Bars are 95% intervals."
    else:
        x, y = Axis.around("Mean prediction", values), Axis.around("Mean outcome", values)
    series.append(Series("", charts.REFERENCE, [[(x.low, x.low), (x.high, x.high)]]))
    return Chart("Calibration", x, y, series, caption)


def _decision(models: list[Ranked], plan: Plan) -> Chart:
    first = models[0]
    rate = float(first.y.mean())
    tested = [t for spec in plan.criteria if isinstance(spec, MetricSpec) for t in spec.at_thresholds]
    usual = float(first.scores[len(first.scores) * 98 // 100])
    top = min(1.1 * max(usual, 2 * rate, plan.operating_threshold or 0.0, *tested), max([0.9, *tested]))
    thresholds = np.linspace(0, top, _POINTS // 2 + 1)
    everyone = _pairs(thresholds, rate - (1 - rate) * thresholds / (1 - thresholds))
    return Chart(
        "Decision curve",
        Axis("Risk at which one would act", 0, top),
        Axis("Net benefit", -0.15 * rate, 1.06 * rate),
        [
            *(Series(each.name, each.style, [each.net_benefit(thresholds)]) for each in models),
            Series("Treat all", charts.REFERENCE, [everyone]),
            Series("Treat none", charts.RULE, [[(0.0, 0.0), (top, 0.0)]]),
        ],
        "Higher is better: true positives for each patient, less the false positives' harm.",
    )


def _errors(models: list[Ranked]) -> Chart:
    errors = [np.sort(np.abs(each.y - each.scores)) for each in models]
    x = Axis.from_zero("Absolute error", (float(np.quantile(each, 0.95)) for each in errors))
    sizes = np.linspace(0, x.high, _POINTS // 2 + 1)
    series = [
        Series(model.name, model.style, [_pairs(sizes, np.searchsorted(each, sizes, "right") / len(each))])
        for model, each in zip(models, errors, strict=True)
    ]
    caption = "Higher is better: more predictions fall within a given error."
    return Chart("Size of errors", x, Axis("Share of rows within it", 0, 1), series, caption)
