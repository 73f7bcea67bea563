"""Deciding each column's type, once, from the table that is being locked."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.tables import dates
from medagentrx.tables.columns import Column, Text, levels_of
from medagentrx.tables.table import Table
from medagentrx.tables.types import ColumnType, as_numbers, cells_of, misfits, read_as, read_as_text, type_of
from medagentrx.tables.values import feature_of, written

_FEWEST_MEASURED = 20
_MOST_WORDS = 0.1
"""The share of a column's values that may hold no number, for it to look like a measurement."""


@dataclass(frozen=True)
class Typed:
    """A column as it is locked. `kind` is None for dates that cannot all be read."""

    kind: ColumnType | None
    values: Column
    stored: pa.Array
    """What the files get: the table's own numbers or dates where it has them, and text as it is written."""
    notes: tuple[str, ...] = ()


def _example(text: Text, rows: pa.BooleanArray) -> str:
    first = pc.index(rows := pa.array(rows), True).as_py()
    count = pc.sum(rows).as_py()
    return f"{count:,} row{'s' * (count > 1)}, first data row {first + 1:,} ({text[first].as_py()!r:.40})"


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
        return None, (f"`{name}` has no type: it is no date in {_example(text, stray)}.",)
    day_first, month_first = (dates.as_iso(text, order).equals(found) for order in ("dmy", "mdy"))
    return "date" if day_first == month_first else "date_dmy" if day_first else "date_mdy", ()


def _notes_on_numbers(table: Table, name: str) -> tuple[str, ...]:
    if isinstance(feature_of(table, name), np.ndarray):
        return ()
    text, notes = cells_of(table, name), []
    if (stray := misfits(text)).any():
        notes.append(
            f"WARNING: `{name}` is no number in {_example(text, stray)}. Those count as missing. If it is "
            f"not a measurement, say `--type {name}=level`."
        )
    if pc.any(limited := pc.match_substring_regex(text, "^[<>≤≥]")).as_py():
        notes.append(f"`{name}` gives a limit in {_example(text, limited)}. Those count as the limit itself.")
    return tuple(notes)


def _notes_on_text(text: Text, name: str) -> tuple[str, ...]:
    """A measurement that is written with units or separators would otherwise be text without a word."""
    values = pc.unique(text.drop_null())
    if len(values) < _FEWEST_MEASURED or np.isnan(as_numbers(values)).mean() > _MOST_WORDS:
        return ()
    if not (stray := misfits(text)).any():
        return ()
    return (
        f"WARNING: `{name}` is read as text, since it is no plain number in {_example(text, stray)}. If it "
        "is a measurement, write it without units or separators, and start again.",
    )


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
    if kind in ("code", "level") and not given:
        notes = _notes_on_text(cells_of(table, name), name)
    if kind != "number":
        return Typed(declared, values, raw if pa.types.is_temporal(raw.type) else written(table, name), notes)
    as_it_is = table.delimiter is None and isinstance(feature_of(table, name), np.ndarray)
    stored = raw if as_it_is else pa.array(values, from_pandas=True)
    return Typed(kind, values, stored, _notes_on_numbers(table, name))
