"""What a candidate's scores look like beside its comparators'.

A curve has about a hundred points at most, each a summary of many rows, whatever the size of the set.
Rows are weighted as in the tests. Bars on rates are 95% Wilson intervals that treat rows as independent.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from medagentrx.criteria.graded import trials_of
from medagentrx.explanation.figures import metric_name
from medagentrx.outcomes.graded import GradedTask
from medagentrx.outcomes.trial import Trial
from medagentrx.plan.model import MetricSpec, Plan
from medagentrx.report import charts
from medagentrx.report.charts import Axis, Plot, Point, Series, Style
from medagentrx.stats.arrays import Floats, Ints
from medagentrx.stats.censoring import Censoring
from medagentrx.stats.estimate import NotEstimable
from medagentrx.stats.influence import auroc_by_row

_POINTS, _GROUPS, _LEAST_ROWS = 100, 10, 10
_Z = 1.959964
DIAGONAL = Series("", charts.REFERENCE, [[(0.0, 0.0), (1.0, 1.0)]])
_LARGEST = 1e100
"""A wilder prediction is drawn here, where sums and axes cannot overflow."""
_STEPS = 50
_THIRDS = (("Highest third", charts.MAIN), ("Middle", charts.SECOND), ("Lowest", charts.THIRD))


@dataclass(frozen=True)
class Ranked:
    """One model's scores in rising order, with the running sums of the weights and the weighted labels."""

    name: str
    style: Style
    scores: Floats
    y: Floats
    weights: Floats
    mass: Floats
    sums: Floats

    @classmethod
    def of(
        cls, name: str, style: Style, scores: Floats, y: Floats, weights: Floats | None = None
    ) -> "Ranked":
        """Rows without weight are left out."""
        weights = np.ones(len(y)) if weights is None else weights
        order = np.argsort(scores)
        order = order[weights[order] > 0]
        scores, y, weights = np.clip(scores[order], -_LARGEST, _LARGEST), y[order], weights[order]
        return cls(
            name, style, scores, y, weights, *(np.cumsum(np.r_[0.0, w]) for w in (weights, weights * y))
        )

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

    def _alerts(self, cuts: Ints) -> tuple[Floats, Floats]:
        """The weight of the events, and of the non-events, from each cut upwards."""
        found = self.sums[-1] - self.sums[cuts]
        return found, self.mass[-1] - self.mass[cuts] - found

    def roc(self) -> list[Point]:
        """False-positive rates and sensitivities."""
        found, false = self._alerts(self.cuts(_POINTS)[::-1])
        return _pairs(false / false[-1], found / found[-1])

    def precision(self) -> list[Point]:
        """Sensitivities and positive predictive values."""
        found, false = self._alerts(self.cuts(_POINTS)[-2::-1])
        return _pairs(found / found[-1], found / (found + false))

    def area(self) -> float:
        """From every row, not from the thinned curve. Ties count half."""
        return float(auroc_by_row(self.y, self.scores, self.weights / self.weights.mean()).mean())

    def calibration(self) -> tuple[list[Point], list[float]]:
        """Each group's mean score and mean outcome, and its effective size."""
        cuts = self.cuts(_GROUPS)
        mass = np.diff(self.mass[cuts])
        scores, squares = (np.add.reduceat(self.weights * v, cuts[:-1]) for v in (self.scores, self.weights))
        return _pairs(scores / mass, np.diff(self.sums[cuts]) / mass), (mass**2 / squares).tolist()

    def net_benefit(self, thresholds: Floats) -> list[Point]:
        """At each threshold."""
        found, false = self._alerts(np.searchsorted(self.scores, thresholds))
        return _pairs(thresholds, (found - false * thresholds / (1 - thresholds)) / self.mass[-1])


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


def curves_of(trial: Trial, plan: Plan) -> list[Plot]:
    """The plots that the task names, for each endpoint that has the rows for them."""
    task, drawn = trial.cohort.task, []
    graded = isinstance(task, GradedTask)
    for part in trials_of(trial, task.usual_metric) if graded else trial.endpoints:
        with suppress(NotEstimable):
            found = list(_of_grades(part) if graded else _of_endpoint(part, plan, task.plots))
            name = part.cohort.name
            drawn += (
                [replace(each, title=f"{each.title}: {task.title(name)}") for each in found]
                if name
                else found
            )
    return drawn


def _of_endpoint(trial: Trial, plan: Plan, plots: Collection[str]) -> Iterator[Plot]:
    rows, given = trial.cohort.whole, [("Candidate", charts.MAIN, trial.candidate.values)]
    if trial.previous is not None:
        given.append(("Previous", charts.SECOND, trial.previous.values))
    if trial.anchor is not None and not np.array_equal(trial.anchor.values, given[-1][2]):
        given.append(("Anchor", charts.THIRD, trial.anchor.values))
    if trial.best is not None and not any(np.array_equal(trial.best.values, each[2]) for each in given[1:]):
        given.append(("Best", charts.FOURTH, trial.best.values))
    if not rows.design.weights.any():
        return
    models, both = (
        [Ranked.of(*each, rows.y, rows.design.weights) for each in given],
        min(rows.class_sizes) > 1,
    )
    of_alerts = any(name.startswith(("ppv", "average_precision")) for name in plan.metrics)
    draw: dict[str, Callable[[], list[Plot]]] = {
        "roc": lambda: [_roc(models), *([_precision(models)] if of_alerts else [])] if both else [],
        "calibration": lambda: [_calibration(models, of_risks=True)],
        "decision": lambda: [_decision(models, plan)] if both else [],
        "means": lambda: [_calibration(models, of_risks=False)],
        "errors": lambda: [_errors(models)],
        "incidence": lambda: [incidence_by_risk(trial)],
    }
    for name in plots:
        yield from draw[name]()


def _of_grades(trial: Trial) -> Iterator[Plot]:
    """The paired differences, and each model's own grades. Cases are sorted, so no point names one."""
    name, ours = metric_name(trial.cohort.task.usual_metric), trial.candidate.values
    shares, x = np.linspace(0, 1, _POINTS + 1), Axis("Share of cases, lowest first", 0, 1)

    def line(values: Floats) -> list[list[Point]]:
        return [_pairs(shares, np.quantile(values, shares))]

    models = [Series(f"Candidate {ours.mean():.3f}", charts.MAIN, line(ours))]
    if trial.previous is not None:
        theirs = trial.previous.values
        models.append(Series(f"Previous {theirs.mean():.3f}", charts.SECOND, line(theirs)))
        reach = 1.06 * max(float(np.abs(ours - theirs).max()), 0.05)
        yield Plot(
            "Paired differences",
            x,
            Axis(f"Change in {name}", -reach, reach),
            [
                Series("Candidate less previous", charts.MAIN, line(ours - theirs)),
                Series("", charts.RULE, [[(0.0, 0.0), (1.0, 0.0)]]),
            ],
            f"Above the line the candidate does better. It does so on {np.mean(ours > theirs):.0%} of the "
            f"cases, and worse on {np.mean(ours < theirs):.0%}. A steep left end is a few large losses.",
        )
    caption = "Higher is better. The left end shows the worst cases. The legend gives each mean over cases."
    yield Plot(f"{name} by case", x, Axis(name, 0, 1.03), models, caption)


def _precision(models: list[Ranked]) -> Plot:
    rate = float(models[0].sums[-1] / models[0].mass[-1])
    return Plot(
        "Precision and recall",
        Axis("Sensitivity", 0, 1),
        Axis("Positive predictive value", 0, 1),
        [
            *(Series(each.name, each.style, [each.precision()]) for each in models),
            Series("Alerts at random", charts.REFERENCE, [[(0.0, rate), (1.0, rate)]]),
        ],
        "Higher is better: more of the alerts are true, for the same share of events found.",
    )


def _roc(models: list[Ranked]) -> Plot:
    return Plot(
        "ROC curve",
        Axis("False-positive rate", 0, 1),
        Axis("Sensitivity", 0, 1),
        [*(Series(f"{each.name} {each.area():.3f}", each.style, [each.roc()]) for each in models), DIAGONAL],
        "Nearer the top left ranks patients better. The legend gives each AUROC.",
    )


def _calibration(models: list[Ranked], of_risks: bool) -> Plot:
    groups = [each.calibration() for each in models]
    series = [Series(each.name, each.style, [at], at) for each, (at, _) in zip(models, groups, strict=True)]
    values = [value for at, _ in groups for point in at for value in point]
    caption = "On the diagonal, predictions come true. Each point is a group of rows with like scores."
    if of_risks:
        series.append(whiskers(*groups[0]))
        top = min(1.15 * max(values), 1.0) or 1.0
        x, y = Axis("Predicted risk", 0, top), Axis("Observed rate", 0, top)
        caption += " Bars are 95% intervals."
    else:
        x, y = Axis.around("Mean prediction", values), Axis.around("Mean outcome", values)
    series.append(Series("", charts.REFERENCE, [[(x.low, x.low), (x.high, x.high)]]))
    return Plot("Calibration", x, y, series, caption)


def _decision(models: list[Ranked], plan: Plan) -> Plot:
    first = models[0]
    rate = float(first.sums[-1] / first.mass[-1])
    tested = [t for spec in plan.criteria if isinstance(spec, MetricSpec) for t in spec.at_thresholds]
    usual = float(first.scores[len(first.scores) * 98 // 100])
    top = min(1.1 * max(usual, 2 * rate, plan.operating_threshold or 0.0, *tested), max([0.9, *tested]))
    thresholds = np.linspace(0, top, _POINTS // 2 + 1)
    everyone = _pairs(thresholds, rate - (1 - rate) * thresholds / (1 - thresholds))
    return Plot(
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


def _errors(models: list[Ranked]) -> Plot:
    errors = [
        Ranked.of(each.name, each.style, np.abs(each.y - each.scores), each.y, each.weights)
        for each in models
    ]
    x = Axis.from_zero("Absolute error", (float(np.quantile(each.scores, 0.95)) for each in errors))
    sizes = np.linspace(0, x.high, _POINTS // 2 + 1)
    series = [
        Series(
            e.name, e.style, [_pairs(sizes, e.mass[np.searchsorted(e.scores, sizes, "right")] / e.mass[-1])]
        )
        for e in errors
    ]
    caption = "Higher is better: more predictions fall within a given error."
    return Plot("Size of errors", x, Axis("Share of rows within it", 0, 1), series, caption)


def incidence_by_risk(trial: Trial) -> Plot:
    """Aalen and Johansen's cumulative incidence up to the horizon, by thirds of the candidate's scores."""
    followed, scores = trial.cohort.follow_up, trial.candidate.values
    assert followed is not None
    sampling = trial.cohort.whole.design.sampling
    cuts = np.quantile(scores, [1 / 3, 2 / 3], weights=sampling, method="inverted_cdf")
    thirds, series = 2 - np.searchsorted(cuts, scores), []
    for third, (label, style) in enumerate(_THIRDS):
        if not (rows := thirds == third).any():
            continue
        time, own = followed.time[rows], sampling[rows]
        end = min(followed.horizon, float(time.max()))
        weights = own * Censoring(time, followed.censored[rows], end, own).inverse_chances
        times = np.linspace(0, end, _STEPS + 1)
        steps = np.bincount(np.searchsorted(times, time), weights * followed.events[rows], _STEPS + 2)
        risks = np.cumsum(steps[:-1]) / own.sum()
        series.append(Series(label, style, [list(zip(times.tolist(), risks.tolist(), strict=True))]))
    return Plot(
        "Events by risk",
        Axis("Time", 0, followed.horizon),
        Axis.from_zero("Share with the event", (each.lines[0][-1][1] for each in series)),
        series,
        "Patients by the candidate's score. Curves far apart mean that it tells high risk from low.",
    )
