"""Deciding each column's type, once, from the table that is being locked."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.errors import InputError
from medagentrx.outcomes.graded import GradedTask
from medagentrx.outcomes.task import Task
from medagentrx.stats.arrays import Floats
from medagentrx.study.init.choices import Columns
from medagentrx.tables import dates, doubts
from medagentrx.tables.columns import Column, Text, levels_of
from medagentrx.tables.schema import Schema
from medagentrx.tables.spelling import without_slips
from medagentrx.tables.table import Table
from medagentrx.tables.types import ColumnType, measurements_of, misfits, read_as, read_as_text, type_of
from medagentrx.tables.values import feature_of, is_readable, refuse_durations, written


@dataclass(frozen=True)
class Typed:
    """A column as it is locked. `kind` is None for dates that cannot all be read."""

    kind: ColumnType | None
    values: Column
    stored: pa.Array
    """What the files get: the table's own numbers or dates where it has them, and text as it is written."""
    notes: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
    """Why it may have been misread. Nothing may use the column until the custodian has settled those."""


def _kind_of_dates(text: Text, name: str) -> tuple[ColumnType | None, tuple[str, ...]]:
    try:
        found = dates.as_iso(text)
    except dates.Ambiguous as error:
        return None, (
            f"`{name}` has no type: in {error.args[0]!r} day and month cannot be told apart. Say "
            f"`--type {name}=date_dmy` or `date_mdy` if the plan is to compare it.",
        )
    if found.null_count > text.null_count:
        stray = pc.xor(text.is_null(), found.is_null())
        return None, (f"`{name}` has no type: it is no date in {doubts.example(text, stray)}.",)
    day_first, month_first = (dates.as_iso(text, order).equals(found) for order in ("dmy", "mdy"))
    return "date" if day_first == month_first else "date_dmy" if day_first else "date_mdy", ()


def _notes_on_numbers(table: Table, name: str) -> tuple[str, ...]:
    if table.is_labelled(name) or isinstance(feature_of(table, name), np.ndarray):
        return ()
    text, notes = measurements_of(table, name), []
    if (stray := misfits(text)).any():
        notes.append(
            f"`{name}` is no number in {doubts.example(text, stray)}. Those count as missing. If it is "
            f"not a measurement, say `--type {name}=level`."
        )
    if pc.any(limited := pc.match_substring_regex(text, "^[<>≤≥]")).as_py():
        notes.append(
            f"`{name}` gives a limit in {doubts.example(text, limited)}. Those count as the limit itself."
        )
    return tuple(notes)


def _doubts_of_text(table: Table, name: str) -> Iterator[str]:
    text = measurements_of(table, name)
    if (stray := doubts.dressed_numbers(text)) is not None:
        yield (
            f"`{name}` looks like a measurement, but is no plain number in {doubts.example(text, stray)}. "
            f"Write it without units, brackets or separators or, if it holds codes, say `--type {name}=code`."
        )


def _doubts_of_numbers(table: Table, name: str, values: Floats) -> Iterator[str]:
    as_it_is = f"say `--type {name}=number`"
    yield from (f"{each} If those are decimals, {as_it_is}." for each in doubts.of_points(table, name))
    for code in doubts.missing_codes(values):
        yield (
            f"`{name}` is {code:g}, far from its other values, in "
            f"{doubts.example(written(table, name), values == code)}. If that means missing, say "
            f"`--missing {code:g}`. If models are to be given {code:g} itself, {as_it_is}."
        )
    if doubts.may_be_serial_dates(name, values):
        yield (
            f"`{name}` may hold dates that have lost their format, such as {np.nanmin(values):g}. Give the "
            f"cells a date format, and save the table again. If they are numbers, {as_it_is}."
        )


def _doubts(table: Table, name: str, kind: ColumnType, values: Column, given: bool) -> Iterator[str]:
    try:
        refuse_durations(table, name)
    except InputError as error:
        yield f"It{str(error).removeprefix(table.name)}"
    if kind.startswith("date"):
        yield from doubts.of_zones(table, name)
    elif not given:
        numbers = isinstance(values, np.ndarray)
        yield from _doubts_of_numbers(table, name, values) if numbers else _doubts_of_text(table, name)


def require_plain_outcomes(table: Table, task: Task, columns: Columns) -> None:
    """An outcome that is a number may hold a code for a gap too, and there it cannot count as one."""
    if task.outcome_columns != ("y_true",) or "auroc" in task.metrics or isinstance(task, GradedTask):
        return
    name = table.header("y_true")
    if not any(table.header(each) == name for each in columns.types):
        values = task.read_outcomes(table)
        found = [
            f"`{name}` is {code:g}, far from its other values, in "
            f"{doubts.example(written(table, name), values == code)}. If that means missing, fill in the "
            f"outcome from the source. If it is a value, say `--type {name}=number`."
            for code in doubts.missing_codes(values)
        ]
        doubts.refuse_any(table, [*found, *doubts.of_points(table, name)])


def blank_missing_codes(table: Table, task: Task, columns: Columns) -> dict[str, list[float]]:
    """Have the table hold a gap for each code that `--missing` names. Gives the codes of each column."""
    roles = {table.header(name) for name in ("row_id", *task.outcome_columns, *task.given_columns)}
    found: dict[str, list[float]] = {}
    for name, code in columns.missing:
        if name:
            table.column(name)  # raises if there is none
        if name and table.header(name) in roles:
            raise table.complain(f"cannot have gaps in `{name}`, an id, a label or a score. Fill it in.")
        free = (each for each in map(table.header, table.columns) if each not in roles)
        for header in [table.header(name)] if name else [h for h in free if _stands_apart(table, h, code)]:
            found.setdefault(header, []).append(int(code) if code.is_integer() else code)
    Schema(columns.types, missing_codes=found).blank_codes(table)
    return found


def _stands_apart(table: Table, name: str, code: float) -> bool:
    with suppress(InputError):
        if is_readable(table, name) and type_of(table, name) == "number":
            return code in doubts.missing_codes(read_as(table, name, "number", strict=False), also=code)
    return False


def _kind_of_subgroup(table: Table, name: str, kind: ColumnType) -> ColumnType:
    """`level`, unless that would merge two codes, or the column is just as well read as numbers."""
    levels = read_as_text(table, name, "level", strict=False)
    if kind == "code":
        return "level" if levels.equals(written(table, name)) else "code"
    same = kind != "number" or levels_of(read_as(table, name, kind, strict=False))[1] == levels_of(levels)[1]
    return kind if same or not pa.types.is_large_string(table.column(name).type) else "level"


def typed(table: Table, name: str, given: ColumnType | None, *, subgroup: bool) -> Typed:
    """The column under the type that the custodian gave or, failing that, the one that its values suggest."""
    raw, kind, notes = table.column(name), given or type_of(table, name), tuple[str, ...]()
    kind = _kind_of_subgroup(table, name, kind) if subgroup and not given else kind
    declared: ColumnType | None = kind
    if kind == "date" and not given:
        declared, notes = _kind_of_dates(written(table, name), name)
    values = read_as(table, name, declared or kind, strict=bool(given))
    open_questions = tuple(_doubts(table, name, kind, values, given is not None))
    if kind != "number":
        stored = raw if pa.types.is_temporal(raw.type) else written(table, name)
        if kind == "level" and pa.types.is_large_string(raw.type):
            # To a model, a slip in the spelling would be a level that it has never met.
            values, stored = without_slips(values), without_slips(stored)
        return Typed(declared, values, stored, notes, open_questions)
    as_it_is = (
        table.delimiter is None
        and not table.is_labelled(name)
        and isinstance(feature_of(table, name), np.ndarray)
    )
    stored = raw if as_it_is else pa.array(values, from_pandas=True)
    return Typed(kind, values, stored, _notes_on_numbers(table, name), open_questions)
