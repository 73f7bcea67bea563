"""What `init` points out about a cohort, for the custodian to confirm."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow.compute as pc

from medagentrx.criteria.metrics.ranks import Auroc
from medagentrx.outcomes.cohort import MAX_LEVELS, Cohort, Scores
from medagentrx.outcomes.graded import GradedTask
from medagentrx.outcomes.task import Task
from medagentrx.outcomes.texts import TextTask
from medagentrx.stats.arrays import Floats
from medagentrx.stats.estimate import NotEstimable
from medagentrx.study.baseline import require_better_than_chance
from medagentrx.study.init.choices import Choices, Columns
from medagentrx.study.init.grouping import Grouping
from medagentrx.study.init.outcome import flag
from medagentrx.study.init.safeguards import Written, of_grades
from medagentrx.tables.columns import MISSING_LEVEL, Text
from medagentrx.tables.ids import loosely, written_out
from medagentrx.tables.spelling import one_spelling, spellings
from medagentrx.tables.table import Table
from medagentrx.tables.types import TYPES, ColumnType
from medagentrx.tables.values import MISSING

_MOST_VISITS = 20
"""On average. A column of ids with more rows to each may name sites or wards."""


def on_outcomes(table: Table, cohort: Cohort, scores: Floats) -> Iterator[str]:
    """How the labels and the scores were understood. Raises `InputError` where they cannot be tested."""
    yield from filter(None, [cohort.task.describe(cohort.y)])
    if isinstance(task := cohort.task, GradedTask):
        task.require_skill(cohort.y, scores)
        named = enumerate([f" ({name})" for name in task.names] or [""])
        means = (f"{task.grades_in(scores, task.usual_metric, i).mean():.3f}{where}" for i, where in named)
        options = ", ".join(map(flag, ["grader"] if isinstance(task, TextTask) else task.outcome_schema))
        yield f"The current model's {_mean_of(task)} is {', '.join(means)}. [{options}]"
        return
    areas = {}
    for endpoint, own in zip(cohort.endpoints, Scores(scores).endpoints, strict=True):
        where = f" ({endpoint.name})" if endpoint.name else ""
        try:
            if Auroc.name in cohort.task.metrics:
                areas[where] = Auroc().kept_value(endpoint.whole, own)
        except NotEstimable as reason:
            raise table.complain(f"is too small{where}: {reason}. Lock a larger cohort.") from None
        if not np.ptp(endpoint.y):
            raise table.complain(
                f"has one value of `{table.header('y_true')}` throughout. Name the outcome's column."
            )
    require_better_than_chance(cohort, scores, areas)
    if areas:
        listed = ", ".join(f"{area:.3f}{where}" for where, area in areas.items())
        yield f"The current model's AUROC is {listed}."
    if cohort.weights is not None:
        yield f"The rows stand for {cohort.weights.sum():,.0f} patients. The agent gets no weight."


def _mean_of(task: GradedTask) -> str:
    return f"{'mean ' * (not task.usual_metric.startswith('mean'))}`{task.usual_metric}`"


def on_rows(cohort: Cohort, grouping: Grouping, columns: Columns) -> str:
    """Sites are never guessed: to take a patient's visits for a site's patients would be unsound."""
    count = len(cohort) if cohort.clusters is None else int(cohort.clusters.max()) + 1
    if grouping.across_sites:
        return (
            f"`{grouping.sites}` names {count:,} sites, and each row is taken to be another patient. A "
            "release speaks for sites like these: harm at one that the set lacks would not be seen."
        )
    if (name := grouping.patients) is None:
        why = "as you said" if columns.independent_rows else "since no column shows otherwise"
        return f"Each row counts as another patient, {why}. [`--cluster-by COLUMN`]"
    undo = f"`--sites {name}`, if they are hospitals" if len(cohort) > _MOST_VISITS * count else ""
    undo = "; ".join(filter(None, ("" if columns.cluster_by else "`--independent-rows`", undo)))
    return (
        f"`{name}` is taken to name {count:,} patients, with {len(cohort) / count:,.3g} rows each. Their "
        f"rows stay together, and do not count as independent.{f' [{undo}]' * bool(undo)}"
    )


def on_subgroups(grouping: Grouping, columns: Columns, max_drop: float, task: Task) -> str:
    """Which are tested, and what the sites stand for."""
    strata = f" A release speaks only for the sites in `{grouping.sites}`."
    strata *= bool(grouping.sites and not grouping.across_sites)
    if not grouping.subgroups:
        why = "no column is named for sex, race or site" if columns.usual_subgroups else "you declined them"
        which = "column's " * (isinstance(task, GradedTask) and bool(task.groupings))
        return f"No {which}subgroup is tested, as {why}.{strata} [`--subgroup COLUMN`]"
    named = ", ".join(f"`{name}`" for name in grouping.subgroups)
    return (
        f"No level of {named} may lose more than {max_drop:g}, and added patients need those columns too."
        f"{strata} [`--no-subgroups`, `--subgroup COLUMN`]"
    )


def on_groupings(task: Task, settings: Written) -> Iterator[str]:
    """The subgroups that a graded task derives from its references."""
    for name, meaning in task.groupings.items() if isinstance(task, GradedTask) else ():
        yield (
            f"`{name}` is {meaning}. No level of it may lose more than {settings['max_drop']:g}. One with "
            f"under {settings['min_events']:,} patients is only screened: it fails if it plainly loses more."
        )


def on_criteria(choices: Choices, grouping: Grouping, margin: float) -> str:
    """What a model must show."""
    task, metric = choices.task, "AUROC" if choices.of_risks else "mean squared error"
    metric = _mean_of(task) if isinstance(task, GradedTask) else metric
    first = f"have a better {metric}" if choices.superiority else f"lose under {margin:g} of {metric}"
    if isinstance(task, GradedTask):
        others = (f"`{each['metric']}` by under {each['margin']:g}" for each in of_grades(task, (), margin))
        first += f", and worsen {' and '.join(others)}" * bool(task.safeguards)
    if not choices.of_risks:
        return f"A new model must {first}. [`--margin`]"
    said = f"A new model must {first}, and be about as well calibrated as the current one."
    if not choices.alert_at:
        return f"{said} No alert is tested, as you gave no threshold. [`--margin`, `--alert-at RISK`]"
    at = " and ".join(f"{each:g}" for each in choices.alert_at)
    unit = ", row by row and patient by patient" * bool(grouping.patients)
    return f"{said} Its alerts at {at} must be about as good{unit}. [`--margin`, `--alert-at`]"


def on_holds(max_gain: float | None, max_shift: float | None) -> Iterator[str]:
    """When a check that has passed waits for a person."""
    held = {
        "`--max-gain 1`": max_gain and max_gain < 1 and f"gains more than {max_gain:g}",
        "`--max-shift 1`": max_shift
        and max_shift < 1
        and f"moves the mean risk by over {100 * max_shift:g}% or changes many alerts",
    }
    if said := {undo: what for undo, what in held.items() if what}:
        yield f"A model that {', or '.join(said.values())} waits for a person. [{', '.join(said)}]"


def refuse_twin_patients(table: Table, name: str, patients: Text) -> None:
    """Raise if one patient may be written in two ways, as they would then be split between the sets."""
    distinct = pc.unique(patients)
    keys = loosely(written_out(distinct))
    first = np.asarray(pc.index_in(keys, value_set=keys))
    if (twins := np.flatnonzero(first != np.arange(len(first)))).size:
        a, b = (distinct[int(place)].as_py() for place in (first[twins[0]], twins[0]))
        raise table.complain(
            f"has {a!r:.40} and {b!r:.40} in `{name}`, which differ only as tools rewrite ids. Write each "
            "patient one way or, if they are two, give one another id."
        )


def _listed(groups: list[list[str]]) -> str:
    return "; ".join(" and ".join(f"{each!a:.30}" for each in group[:3]) for group in groups[:3])


def on_levels(table: Table, name: str, levels: Text, kind: ColumnType | None) -> Iterator[str]:
    """How a subgroup's levels were understood. Raises `InputError` if there are too many."""
    groups = spellings(levels)
    if len(groups) > MAX_LEVELS:
        raise table.complain(f"has over {MAX_LEVELS} levels of `{name}`. Group it into bands first.")
    if (twins := [group for group in groups if len(group) > 1]) and kind != "code":
        yield (
            f"`{name}` has levels that differ only in spelling: {_listed(twins)}. Each such set is "
            f"one level. `--type {name}=code` keeps them apart."
        )
    distinct, alike = (
        pc.unique((levels if kind == "code" else one_spelling(levels)).drop_null()),
        dict[str, list[str]](),
    )
    for level, key in zip(distinct.to_pylist(), loosely(distinct).to_pylist(), strict=True):
        alike.setdefault(key or level, []).append(level)
    if near := [group for group in alike.values() if len(group) > 1]:
        yield f"WARNING: `{name}` has levels that look alike, and are tested apart: {_listed(near)}."
    if levels.null_count:
        yield (
            f"`{name}` is blank or one of {', '.join(MISSING[1:])} in {levels.null_count:,} rows. "
            f"They form a level of their own, `{MISSING_LEVEL}`, which is tested like any other."
        )


def on_types(types: Mapping[str, ColumnType]) -> Iterator[str]:
    """The columns of each type."""
    by_kind = {kind: [name for name, each in types.items() if each == kind] for kind in TYPES}
    said = (f"Read as {k}: {', '.join(n[:30])}{', ...' * (len(n) > 30)}." for k, n in by_kind.items() if n)
    if types:
        yield f"{' '.join(said)} [`--type COLUMN=TYPE`]"
