"""A trial of grades, as the tests read it: one endpoint and one metric at a time."""

import math
from dataclasses import replace

import numpy as np

from medagentrx.criteria.metrics.grades import MeanOfGrades
from medagentrx.outcomes.cohort import Cohort, Rows, Scores, Stratum
from medagentrx.outcomes.graded import GradedTask
from medagentrx.outcomes.task import Endpoint
from medagentrx.outcomes.trial import Trial
from medagentrx.stats import gaffke


def trials_of(trial: Trial, metric: str, *, macro: bool = False) -> list[Trial]:
    """One for each endpoint, whose scores are that metric's grades. With `macro`, one of their mean."""
    task = trial.cohort.task
    assert isinstance(task, GradedTask)
    places = tuple(range(len(task.names) or 1))

    def part(cohort: Cohort, among: tuple[int, ...]) -> Trial:
        def of(scores: Scores) -> Scores:
            columns = [task.grades_in(scores.values, metric, place) for place in among]
            return scores.remember((metric, among), lambda: Scores(np.mean(columns, axis=0)))

        roles = {role: getattr(trial, role) for role in ("previous", "anchor", "best", "leader")}
        others = {role: of(scores) for role, scores in roles.items() if scores}
        return replace(trial, cohort=cohort, candidate=of(trial.candidate), **others)  # type: ignore[arg-type]

    if macro:
        return [part(trial.cohort, places)]
    return [part(_endpoint(trial.cohort, task, place), (place,)) for place in places]


def _endpoint(cohort: Cohort, task: GradedTask, place: int) -> Cohort:
    """The cohort under that endpoint's name, with a key column for each of the task's groupings."""

    def build() -> Cohort:
        keys = {**cohort.rows.keys, **{name: task.levels(name, cohort.y, place) for name in task.groupings}}
        named = Endpoint(task.names[place], cohort.y) if task.names else None
        return replace(cohort, rows=Rows(cohort.rows.ids, keys, cohort.rows.features), endpoint=named)

    return cohort.remember(("graded", place), build)


def gap_to_bound(
    metric: MeanOfGrades, trial: Trial, rows: Stratum, vs: str | None, level: float, *, below: bool
) -> float:
    """How far Gaffke's bound lies below, or else above, the mean or the mean difference from `vs`."""
    units = metric.units(rows, trial.candidate)
    if vs is None:
        values = units if below else 1 - units
    else:
        differences = units - metric.units(rows, trial.comparator(vs))
        values = 1 + differences if below else 1 - differences
    # Validation data foretell the locked set's bound, and a forecast takes their gap to shrink as an SE does.
    growth = (trial.stands_for or len(trial.cohort)) / len(trial.cohort)
    growth = max(growth, 1 / len(values))
    return max(float(values.mean()) - gaffke.lower_bound(values, level, growth), 0.0) * math.sqrt(growth)
