"""The custodian's table, with its columns sorted into what is locked, what is shared and what is withheld."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from medagentrx.custody.setup import notes
from medagentrx.custody.setup.choices import Ask, Choices, Columns
from medagentrx.custody.setup.column_types import typed
from medagentrx.custody.setup.leaks import GIVES_AWAY, strength
from medagentrx.custody.setup.naming import (
    NUMBERED,
    confirm_no_censoring,
    is_follow_up,
    is_status,
    name_columns,
)
from medagentrx.data.cohort import Cohort, Rows
from medagentrx.data.task import columns_of, rows_of
from medagentrx.inputs.roles import outcomes_of
from medagentrx.stats.arrays import Floats, Ints
from medagentrx.tables.columns import Column
from medagentrx.tables.schema import Schema
from medagentrx.tables.table import ROW_NAMES, Table, plain
from medagentrx.tables.types import ColumnType
from medagentrx.tables.values import ids_of, is_readable, weights_of


@dataclass(frozen=True)
class Prepared:
    """`table` is in id order: a file's own order can give labels away."""

    table: pa.Table
    features: tuple[str, ...]
    notes: tuple[str, ...]
    cohort: Cohort
    scores: Floats
    schema: Schema


def prepare(table: Table, choices: Choices, ask: Ask) -> Prepared:
    """Read the outcomes and the scores, and decide which other columns the agent may have."""
    columns, task = (
        choices.columns,
        choices.task if choices.task.settled else choices.task.named_by_scores(table),
    )
    names = name_columns(table, task, columns, ask)
    ids, order, y, _ = outcomes_of(table, task)
    task.require_usable(table, y, ())
    y, scores = rows_of(y, order), rows_of(task.read_scores(table), order)
    weights = weights_of(table, columns.weight_by)[order] if columns.weight_by else None
    cohort = Cohort(Rows(ids), y, task, None, weights)
    out = {
        "row_id": ids,
        **dict(zip(task.outcome_columns, task.outcome_arrays(y), strict=True)),
        **dict(zip(task.score_columns, map(pa.array, columns_of(scores)), strict=True)),
    }
    labels, scored = (
        ", ".join(f"`{table.header(name)}`" for name in part)
        for part in (task.outcome_columns, task.score_columns)
    )
    event = f", where {columns.event_label!r} is the event," if columns.event_label else ""
    told = [f"Ids are `{names['row_id']}`, labels {labels}{event} and scores {scored}."]
    told += notes.on_outcomes(table, cohort, scores)

    secret = {table.header(name) for name in (*task.outcome_columns, *task.score_columns)}
    if columns.weight_by:
        if task.owns(columns.weight_by) or table.header(columns.weight_by) in (
            *secret,
            table.header("row_id"),
        ):
            raise table.complain(f"cannot be weighted by `{columns.weight_by}`. Name the column of weights.")
        out[columns.weight_by] = pa.array(weights)
        secret.add(table.header(columns.weight_by))
    identifiers = dict.fromkeys(filter(None, (columns.cluster_by, *columns.forbid_overlap_on)))
    for name in (*identifiers, *columns.subgroups):
        if task.owns(name) or table.header(name) in secret:
            raise table.complain(
                f"cannot be grouped by `{name}`, a label, a score or a weight. Name another column."
            )
    out |= {name: ids_of(table, name).take(order) for name in identifiers if plain(name) != "row_id"}
    if columns.cluster_by:
        patients = ids_of(table, columns.cluster_by).take(order)
        notes.refuse_twin_patients(table, columns.cluster_by, patients)
        cohort = replace(
            cohort, rows=Rows(ids, {columns.cluster_by: patients}), cluster_by=columns.cluster_by
        )
    else:
        told += notes.on_repeats(table, columns.forbid_overlap_on)

    others = _Others(table, choices, cohort, order, ask)
    told += others.sort({*secret, *map(table.header, out)})
    own = {role: table.header(role) for role, name in names.items() if name not in (NUMBERED, ROW_NAMES)}
    also_named = {role: name for role, name in own.items() if plain(name) != role}
    schema = Schema(others.types, also_named, columns.event_label)
    return Prepared(
        pa.table(others.stored | out).select(list(out | others.stored)),
        tuple(others.shared),
        tuple(told),
        cohort,
        scores,
        schema,
    )


class _Others:
    """The columns that are no id, label, score or weight."""

    def __init__(self, table: Table, choices: Choices, cohort: Cohort, order: Ints, ask: Ask) -> None:
        self._table, self._choices, self._cohort, self._order, self._ask = table, choices, cohort, order, ask
        self.stored: dict[str, pa.Array] = {}
        self.types: dict[str, ColumnType] = {}
        self.shared: list[str] = []

    def _headers(self, names: tuple[str, ...]) -> dict[str, str]:
        for name in names:
            if name not in self._table:
                self._table.column(name)
        return {self._table.header(name): name for name in names}

    def sort(self, taken: set[str]) -> Iterator[str]:
        """Type each, and share or withhold it. Yields what the custodian should read."""
        table, columns = self._table, self._choices.columns
        dropped, subgroups = self._headers(columns.drop), self._headers(columns.subgroups)
        given = {header: columns.types[name] for header, name in self._headers(tuple(columns.types)).items()}
        for header in dict.fromkeys((*map(table.header, table.columns), *subgroups)):
            name, feature = subgroups.get(header, header), header not in {*taken, *dropped}
            if header not in subgroups and (not feature or self._cohort.task.owns(table.name_of(header))):
                continue
            if header not in subgroups and not is_readable(table, name):
                yield f"Passed over `{name}`: it stands twice, or has no plain value in each row."
                continue
            column = typed(table, name, given.get(header), subgroup=header in subgroups)
            why = self._withheld(name, column.values.take(self._order), columns) if feature else None
            yield from filter(None, [why])
            if feature and not why:
                self.shared.append(name)
            elif header not in subgroups:
                continue
            yield from column.notes
            self.stored[name] = column.stored.take(self._order)
            self.types |= {name: column.kind} if column.kind and header not in taken else {}
            if header in subgroups:
                levels = Schema({name: column.kind} if column.kind else {}).levels(table, name)
                yield from notes.on_levels(table, name, levels, column.kind)
        yield from notes.on_types(self.types)

    def _withheld(self, name: str, values: Column, columns: Columns) -> str | None:
        """Why the agent must not have a column, if it must not."""
        if self._table.header(name) in self._headers(columns.keep):
            return None
        found, events = strength(values, self._cohort), self._cohort.task.events(self._cohort.y)
        if events is not None and is_follow_up(name) and isinstance(values, np.ndarray):
            # A time that all but gives the label away is more likely what the label was worked out from.
            if not self._choices.task_given and (
                found <= GIVES_AWAY or is_status(self._table.header("y_true"))
            ):
                confirm_no_censoring(self._table, name, self._ask)
            return (
                f"Withheld `{name}`: it is named as a follow-up time is. If some patients were not "
                "followed to "
                "the end, start again with `--task survival`. `--keep` shares it."
            )
        if found > GIVES_AWAY:
            return f"Withheld `{name}`: alone it foretells the label ({found:.2f}). `--keep` shares it."
        return None
