"""Carrying every chart through one batch of patients."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from medagentrx.criteria.censoring import within_strata
from medagentrx.criteria.graded import trials_of
from medagentrx.outcomes.cohort import Cohort, Scores
from medagentrx.outcomes.graded import GradedTask
from medagentrx.outcomes.trial import Trial
from medagentrx.plan.methods import Rule
from medagentrx.plan.model import Plan
from medagentrx.plan.monitoring import ABOVE, BELOW, PAIRED, Monitoring
from medagentrx.protocol.monitor import bets, cusum
from medagentrx.stats.arrays import Floats, Ints, dot
from medagentrx.stats.estimate import NotEstimable

SHARES = {ABOVE: 0.25, BELOW: 0.25, PAIRED: 0.5}
"""Of the false-alarm rate. Endpoints divide each share equally, and a chart that is off leaves its own."""
_OF_SUBGROUPS, _USUAL_LEVELS = 0.5, 10
"""Under a plan with subgroups or sites, their charts have this part of each share."""
MOST_SUBGROUP_CHARTS = 3000
"""An entry holds every chart that it moves. Levels that come later than these are only in the whole."""
Key: TypeAlias = tuple[str, str | None, str | None]


@dataclass(frozen=True)
class Chart:
    """Where one chart stands. All but `information` starts afresh with each model in service."""

    kind: str
    endpoint: str | None = None
    information: float = 0.0
    """Over the ledger's life. It sets the limit, so a restart brings no fresh chance of a false alarm."""
    value: float = 0.0
    alarm_at: int | None = None
    """The number of the patient at whom it first reached its limit."""
    patients: int = 0
    weight: float = 0.0
    errors: float = 0.0
    differences: float = 0.0
    subgroup: str | None = None

    @property
    def key(self) -> Key:
        """What tells it from the other charts."""
        return self.kind, self.endpoint, self.subgroup

    def restarted(self) -> "Chart":
        """For another model in service."""
        return Chart(self.kind, self.endpoint, self.information, subgroup=self.subgroup)


@dataclass(frozen=True, eq=False)
class Batch:
    """Patients who arrived together, with the scores of the model in service and of the one before it."""

    cohort: Cohort
    scores: Scores
    before: Scores | None = None
    arrival: Ints | None = None
    """The rows in order of arrival, unless they stand in it."""


@dataclass(frozen=True, eq=False)
class Stretch:
    """A chart after a batch, and its value and its limit at each patient of it.

    It has none if nobody in the batch was followed to the horizon. `observed` and `expected` are the batch's
    mean outcome and mean score or, for a paired chart, the losses of the model and of the one before.
    For a graded task they are the mean grade, beside that of the first patients or of the model before.
    """

    chart: Chart
    values: Floats
    limits: Floats
    observed: float = 0.0
    expected: float = 0.0


def advance(charts: Sequence[Chart], batch: Batch, plan: Plan) -> tuple[Stretch, ...]:
    """A stretch for each chart that the plan keeps. Any that is not among `charts` starts at 0.

    `charts` must be in the order in which they began, since that sets each subgroup's share of the rate.
    """
    return tuple(_stretches({each.key: each for each in charts}, batch, plan))


def _stretches(charts: dict[Key, Chart], batch: Batch, plan: Plan) -> Iterator[Stretch]:
    settings, whole = Monitoring.of(plan.values), batch.cohort
    if Rule.CENSORING_WITHIN_STRATA.applies(plan.method):
        whole = within_strata(whole, plan.strata, batch.scores)
    trial, graded = (
        Trial(whole, batch.scores, batch.before or batch.scores),
        isinstance(whole.task, GradedTask),
    )
    endpoints = trials_of(trial, whole.task.usual_metric) if graded else trial.endpoints
    for subgroup, share, order in _groups(charts, batch, plan):
        for part in endpoints:
            cohort = part.cohort
            scores, before = (each.values[order] for each in (part.candidate, part.comparator("previous")))
            for kind in settings.watch:
                if (kind == PAIRED and batch.before is None) or (kind == ABOVE and graded):
                    continue
                chart = charts.get((kind, cohort.name, subgroup)) or Chart(
                    kind, cohort.name, subgroup=subgroup
                )
                rate = settings.false_alarm_rate * SHARES[kind] / len(endpoints) * share
                try:
                    yield _stretch(chart, cohort, scores, before, order=order, plan=plan, rate=rate)
                except NotEstimable:
                    yield Stretch(chart, np.empty(0), np.empty(0))


def _groups(charts: dict[Key, Chart], batch: Batch, plan: Plan) -> Iterator[tuple[str | None, float, Ints]]:
    """All patients and then each level: its name, its share of the false-alarm rate, and its rows in order.

    A new site can come at any time. So the kth level has c / ((k + c) (k + c + 1)), and those sum to 1.
    """
    cohort, order = batch.cohort, _order(batch, plan)
    columns = plan.strata if Rule.MONITOR_CHARTS_SUBGROUPS.applies(plan.method) else ()
    yield None, 1 - _OF_SUBGROUPS * bool(columns), order
    known = dict.fromkeys(name for *_, name in charts if name is not None)
    places = {name.casefold(): (place, name) for place, name in enumerate(known)}
    for column in cohort.dividers(columns):
        for rows in sorted(cohort.strata(column), key=lambda each: -len(each.y)):
            assert rows.name is not None and rows.partition.codes is not None
            place, name = places.setdefault(rows.name.casefold(), (len(places), rows.name))
            if (place + 1) * len(SHARES) * (len(cohort.task.names) or 1) <= MOST_SUBGROUP_CHARTS:
                share = _USUAL_LEVELS / ((place + _USUAL_LEVELS) * (place + _USUAL_LEVELS + 1))
                yield name, _OF_SUBGROUPS * share, order[rows.partition.codes[order] == rows.level]


def _stretch(
    chart: Chart, cohort: Cohort, scores: Floats, before: Floats, *, order: Ints, plan: Plan, rate: float
) -> Stretch:
    settings, y = Monitoring.of(plan.values), cohort.y[order]
    so_far, graded = (chart.patients, chart.errors, chart.differences), isinstance(cohort.task, GradedTask)
    if graded:
        found = bets.on_grades(chart.kind, scores, before, settings, so_far)
    elif cohort.whole.class_count == 2:  # an endpoint of any other task but regression
        found = bets.on_risks(chart.kind, y, scores, before, settings)
    else:
        tame = Rule.MONITOR_RESISTS_OUTLIERS.applies(plan.method)
        found = bets.on_values(
            chart.kind, y, scores, before, settings, cap=plan.max_error, so_far=so_far, tame=tame
        )
    design = cohort.whole.design  # a subgroup may be too small for a censoring curve of its own
    weights, placed = design.weights[order], found.values
    if not weights.any():
        raise NotEstimable("no outcome is known")
    patients = chart.patients + len(y)
    weight = chart.weight + (len(y) if cohort.weights is None else float(cohort.weights[order].sum()))
    # The sites are the ones that the model serves, and no sample of them, so their patients count singly.
    clusters = None if design.clusters is None or plan.clusters_are == "sites" else design.clusters[order]
    if cohort.whole.weighted or clusters is not None:
        placed = bets.under_design(placed, weights * (patients / weight), clusters)
    information = chart.information + np.cumsum(found.information)
    values, limits = cusum.path(placed, chart.value), cusum.limits(information, rate)
    reached = np.flatnonzero(values >= limits)
    after = replace(
        chart,
        information=float(information[-1]),
        value=float(values[-1]),
        alarm_at=chart.alarm_at or (chart.patients + int(reached[0]) + 1 if len(reached) else None),
        patients=patients,
        weight=weight,
        errors=chart.errors + found.errors,
        differences=chart.differences + found.differences,
    )
    if graded:
        usual = after.errors / min(patients, bets.FIRST_GRADES)
        expected = float(before.mean()) if chart.kind == PAIRED else usual
        return Stretch(after, values, limits, float(scores.mean()), expected)
    shown = [np.clip(each, -1e100, 1e100) for each in (y, scores, before)]
    sides = [(shown[0] - each) ** 2 for each in shown[1:]] if chart.kind == PAIRED else shown[:2]
    return Stretch(after, values, limits, *(dot(weights / weights.sum(), side) for side in sides))


def _order(batch: Batch, plan: Plan) -> Ints:
    """The order of arrival, or an even mixture of the rows where their order would itself move a chart.

    A file may be sorted by site or by outcome. And of the last patients to arrive before a survival file
    was drawn, only those who had the event are known yet.
    """
    cohort = batch.cohort
    order = np.arange(len(cohort)) if batch.arrival is None else batch.arrival
    task = cohort.task
    ys = [task.as_one_number(cohort.y)] if isinstance(task, GradedTask) else [e.y for e in cohort.endpoints]
    censored = any(
        each.follow_up and each.known is not None and not each.known.all() for each in cohort.endpoints
    )
    if censored or plan.sites or plan.clusters_are == "sites" or any(_grouped(y[order]) for y in ys):
        # Knuth's multiplicative hash: a fixed order that spreads every run of rows over the whole batch.
        return order[np.argsort(np.arange(len(order), dtype=np.uint32) * np.uint32(2654435761))]
    return order


def _grouped(y: Floats) -> bool:
    """Whether neighbours are on one side of the mean far more often than patients who merely arrive."""
    y = np.clip(y, -1e100, 1e100)
    high = y > y.mean()
    share = float(high.mean())
    return bool(np.count_nonzero(high[1:] != high[:-1]) < len(y) * share * (1 - share))
