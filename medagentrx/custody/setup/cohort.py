"""The custodian's table, with its columns sorted into what is locked, what is shared and what is withheld."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.stats import rankdata

from medagentrx.criteria.metrics.ranks import Auroc
from medagentrx.data.cohort import MAX_LEVELS, Cohort, Rows, Scores
from medagentrx.data.task import Task, columns_of, rows_of, simple
from medagentrx.errors import InputError
from medagentrx.stats.arrays import Floats
from medagentrx.stats.estimate import NotEstimable
from medagentrx.stats.influence import CORRELATION
from medagentrx.tables.alignment import sorted_ids
from medagentrx.tables.columns import MISSING_LEVEL, Column, levels_of, numbers_of
from medagentrx.tables.table import Table, plain
from medagentrx.tables.values import MISSING, feature_of, ids_of, is_readable, text_of, weights_of

USUAL_IDS = ("id", "rowid", "record_id", "encounter_id", "visit_id", "case_id", "patient_id", "pid")
GIVES_AWAY = 0.95
_RARE = 10
_PATIENT = re.compile(r"(patient|pat|subject|subj|person)[ ._]?(id|no|nr|nbr|number|key)?|mrn|pid")


@dataclass(frozen=True)
class Columns:
    """The custodian's choices. `named` gives the table's own name for a column of the task's."""

    named: Mapping[str, str | None] = field(default_factory=dict)
    subgroups: tuple[str, ...] = ()
    cluster_by: str | None = None
    forbid_overlap_on: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    weight_by: str | None = None


@dataclass(frozen=True)
class Prepared:
    """`table` is in id order: a file's own order can give labels away."""

    table: pa.Table
    features: tuple[str, ...]
    notes: tuple[str, ...]
    cohort: Cohort
    scores: Floats


def usual_names(task: Task) -> dict[str, tuple[str, ...]]:
    """The columns that `init` looks for under other names too."""
    return {"row_id": USUAL_IDS, **task.usual_names}


def _named(
    table: Table, task: Task, columns: Columns, ask: Callable[[str, list[str]], str]
) -> dict[str, str]:
    """The table's own name for the id and for each of the task's columns that may have another."""
    wanted = usual_names(task)
    names: dict[str, str] = {}
    for role in (role for role, given in columns.named.items() if given and role not in wanted):
        raise InputError(
            f"`--{role.replace('_', '-')}` has no meaning here. Under the task {task.name} the columns are "
            f"{', '.join((*task.outcome_columns, *task.score_columns)):.300}. Leave it out, or set `--task`."
        )
    for role, others in wanted.items():
        if (given := columns.named.get(role)) is None and role not in table:
            usual = [name for name in table.columns if plain(name) in others]
            given = usual[0] if len(usual) == 1 else ask(role, table.columns)
        table.column(names.setdefault(role, given or role))
    if len(set(map(plain, names.values()))) < len(names):
        count = {2: "two", 3: "three", 4: "four"}[len(names)]
        raise table.complain(
            f"needs {count} different columns for the id, the label and the score. Name them."
        )
    return names


def _as_numbers(column: Column, y: Floats) -> Floats:
    if isinstance(column, np.ndarray):
        known = np.isfinite(column)
        return np.where(known, column, column[known].min() - 1 if known.any() else 0.0)
    # Rare levels count as one. Alone each foretells its own rows; together they may be dates of death.
    codes = levels_of(column)[0]
    codes = np.where(np.bincount(codes)[codes] < _RARE, 0, codes + 1)
    return np.asarray(np.bincount(codes, y)[codes] / np.bincount(codes)[codes])


def _strength(column: Column, cohort: Cohort) -> float:
    """How well one column foretells any endpoint: an AUROC either way up or, for regression, R squared.

    Follow-up times and weights are labels too, so it also counts how closely the column keeps their order.
    """
    found = []
    for endpoint in cohort.endpoints:
        known = np.arange(len(cohort)) if endpoint.known is None else np.flatnonzero(endpoint.known)
        y = endpoint.y[known]
        found.append(simple(endpoint.task).skill.strength(y, _as_numbers(column.take(known), y)))
    followed = cohort.endpoints[0].follow_up
    for secret in (cohort.weights, *((followed.time, followed.censored) if followed else ())):
        if secret is not None and np.ptp(ranks := rankdata(secret)):
            found.append(CORRELATION.strength(ranks, rankdata(_as_numbers(column, ranks))))
    return max(found)


def _notes_on_outcomes(table: Table, cohort: Cohort, scores: Floats) -> Iterator[str]:
    yield from filter(None, [cohort.task.describe(cohort.y)])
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
    if areas:
        listed = ", ".join(f"{area:.3f}{where}" for where, area in areas.items())
        yield f"The current model's AUROC is {listed}." + " Are the scores upside down?" * (
            min(areas.values()) < 0.5
        )
    if cohort.weights is not None:
        yield f"The rows stand for {cohort.weights.sum():,.0f} patients. The agent gets no weight."


def prepare(table: Table, task: Task, columns: Columns, ask: Callable[[str, list[str]], str]) -> Prepared:
    """Read the outcomes and the scores, and decide which other columns the agent may have."""
    task = task if task.settled else task.named_by_scores(table)
    names = _named(table, task, columns, ask)
    table.alias(names)
    ids, order = sorted_ids(table)
    task.require_usable(table, y := task.read_outcomes(table), ())
    y, scores = rows_of(y, order), rows_of(task.read_scores(table), order)
    weights = weights_of(table, columns.weight_by)[order] if columns.weight_by else None
    patients = {name: ids_of(table, name).take(order) for name in filter(None, [columns.cluster_by])}
    cohort = Cohort(Rows(ids, patients), y, task, columns.cluster_by, weights)
    out: dict[str, Column] = {
        "row_id": ids,
        **dict(zip(task.outcome_columns, task.outcome_arrays(y), strict=True)),
        **dict(zip(task.score_columns, columns_of(scores), strict=True)),
    }
    secret = {*map(plain, filter(None, (*list(names.values())[1:], columns.weight_by)))}
    if columns.weight_by and weights is not None:
        if task.owns(columns.weight_by) or plain(columns.weight_by) in map(plain, names.values()):
            raise table.complain(f"cannot be weighted by `{columns.weight_by}`. Name the column of weights.")
        out[columns.weight_by] = weights
    labels, scored = (
        ", ".join(f"`{table.header(name)}`" for name in part)
        for part in (task.outcome_columns, task.score_columns)
    )
    notes = [f"Ids are `{names['row_id']}`, labels {labels} and scores {scored}."]
    notes += _notes_on_outcomes(table, replace(cohort, cluster_by=None), scores)
    numbered = numbers_of(ids)
    if _strength(np.arange(len(y), dtype=np.float64) if numbered is None else numbered, cohort) > GIVES_AWAY:
        notes.append(
            "WARNING: the ids are in the order of the labels, and the agent gets them. Use random ids."
        )

    identifiers = dict.fromkeys(filter(None, (columns.cluster_by, *columns.forbid_overlap_on)))
    for name in (*identifiers, *columns.subgroups):
        if task.owns(name) or plain(name) in secret:
            raise table.complain(
                f"cannot be grouped by `{name}`, a label, a score or a weight. Name another column."
            )
    out |= {name: ids_of(table, name).take(order) for name in identifiers if plain(name) != "row_id"}
    if columns.cluster_by is None:
        notes += _repeat_notes(table, columns.forbid_overlap_on)
    for name in (*columns.drop, *columns.keep):
        table.column(name)
    taken = set(map(plain, (*out, *names.values(), *columns.drop)))
    subgroups = {plain(name): name for name in columns.subgroups}
    features = []
    for name in table.columns:
        if plain(name) in taken or task.owns(name) or not is_readable(table, name):
            continue
        values = feature_of(table, name).take(order)
        if (strength := _strength(values, cohort)) > GIVES_AWAY and plain(name) not in map(
            plain, columns.keep
        ):
            notes.append(
                f"Withheld `{name}`: alone it foretells the label ({strength:.2f}). `--keep` shares it."
            )
            continue
        features.append(subgroups.get(plain(name), name))
        out[features[-1]] = values if table.delimiter else table.column(name).take(order)
    for name in columns.subgroups:
        levels = text_of(table, name).take(order)
        notes += _subgroup_notes(table, name, levels)
        if name not in out or (isinstance(out[name], np.ndarray) and not _same_levels(out[name], levels)):
            out[name] = levels
    arrays = {
        name: pa.array(v, from_pandas=True) if isinstance(v, np.ndarray) else v for name, v in out.items()
    }
    return Prepared(pa.table(arrays), tuple(features), tuple(notes), cohort, scores)


def _repeat_notes(table: Table, overlap: tuple[str, ...]) -> Iterator[str]:
    for name in table.columns:
        if (_PATIENT.fullmatch(plain(name)) or plain(name) in map(plain, overlap)) and is_readable(
            table, name
        ):
            values = text_of(table, name).drop_null()
            if repeats := len(values) - pc.count_distinct(values).as_py():
                yield (
                    f"WARNING: {repeats:,} rows repeat a value of `{name}`. If it names patients, start "
                    f"again with `--cluster-by {name}`. Else SEs are too small, and a patient can be split."
                )


def _same_levels(numbers: Column, text: Column) -> bool:
    """False where reading as numbers would rename or merge levels, as it would `01` and `1`."""
    return levels_of(numbers)[1] == levels_of(text)[1]


def _subgroup_notes(table: Table, name: str, levels: pa.Array) -> list[str]:
    if pc.count_distinct(levels).as_py() > MAX_LEVELS:
        raise table.complain(f"has over {MAX_LEVELS} levels of `{name}`. Group it into bands first.")
    if not levels.null_count:
        return []
    return [
        f"`{name}` is blank or one of {', '.join(MISSING[1:])} in {levels.null_count:,} rows. "
        f"They form a level of their own, `{MISSING_LEVEL}`, which is tested like any other."
    ]
