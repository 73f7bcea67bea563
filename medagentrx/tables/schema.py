"""What a study has settled about its columns, so that every table of it is read the same way."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.tables.columns import Column, Text
from medagentrx.tables.reader import Source, read_table
from medagentrx.tables.spelling import folded, spellings
from medagentrx.tables.table import Table, loose
from medagentrx.tables.types import ColumnType, read_as, read_as_text, type_of
from medagentrx.tables.values import numbers_or_words, refuse_rows, written


@dataclass(frozen=True)
class Schema:
    """A column with no entry in `types` has the type that its values in the locked table suggest."""

    types: Mapping[str, ColumnType] = field(default_factory=dict)
    also_named: Mapping[str, str] = field(default_factory=dict)
    """The hospital's own name for `row_id`, `y_true` and the like."""
    event_label: str | None = None
    event_column: str = "y_true"
    missing_codes: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """For a column, the numbers that stand for a gap, such as -99."""

    def declared(self, column: str) -> ColumnType | None:
        """The type that the plan gives a column."""
        alike = (kind for name, kind in self.types.items() if loose(name) == loose(column))
        return self.types.get(column) or next(alike, None)

    def open(
        self, source: Source, role: str, expected: Collection[str] = ("row_id",), *, labels: bool = True
    ) -> Table:
        """A table under the study's names. Its labels are not touched unless `labels` says so."""
        table = read_table(source, role, (*expected, *self.also_named.values()))
        table.alias({r: name for r, name in self.also_named.items() if r not in table and name in table})
        column, event = self.event_column, self.event_label
        if labels and event is not None and column in table and not _is_recoded(table, column, event):
            recode_events(table, column, event)
        return table

    def feature(self, table: Table, column: str, like: ColumnType | None = None) -> Column:
        """A feature. `like` is its type in the locked table, for where the plan gives none."""
        declared = self.declared(column)
        return read_as(table, column, declared or like or type_of(table, column), strict=bool(declared))

    def levels(self, table: Table, column: str) -> Text:
        """A column whose values name groups."""
        declared = self.declared(column)
        return read_as_text(table, column, declared or type_of(table, column), strict=bool(declared))


def _is_recoded(table: Table, column: str, event: str) -> bool:
    """Under its usual name, a column of 0 and 1 is. One of `yes` and `no` is not, if `no` is the event."""
    if (
        loose(table.header(column)) != loose(column)
        or not np.isin(numbers_or_words(table, column), (0, 1)).all()
    ):
        return False
    return not (event.isalpha() and event.lower() in folded(pc.unique(written(table, column))).to_pylist())


def recode_events(table: Table, column: str, event: str) -> None:
    """Read the column as 1 where it holds `event`, and 0 where it holds the one other value."""
    text = read_as_text(table, column, "level", strict=False)
    refuse_rows(table, column, text.is_null(), "is missing", "Fill it in, or remove those rows.")
    found = [group[0] for group in spellings(text)]
    encoded = pc.dictionary_encode(text)
    events = pc.equal(folded(encoded.dictionary), folded(pa.array([event], text.type))[0]).take(
        encoded.indices
    )
    listed = ", ".join(f"{each!r:.40}" for each in found[:6]) + ", ..." * (len(found) > 6)
    if len(found) > 1 and not pc.any(events).as_py():
        raise table.complain(
            f"has no `{table.header(column)}` of {event!r:.40}, the event's label. It holds {listed}."
        )
    if len(found) > 2:
        stray = pc.and_not(pc.is_in(text, value_set=pa.array(found[2:], text.type)), events)
        fix = f"It holds {listed}. Keep the event and one other value, or remove those rows."
        refuse_rows(
            table, column, stray if pc.any(stray).as_py() else pc.invert(events), "is a third label", fix
        )
    table.replace(column, events.cast(pa.int8()))
