"""What a study has settled about its columns, so that every table of it is read the same way."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow.compute as pc

from medagentrx.tables import meds
from medagentrx.tables.columns import Column, Text
from medagentrx.tables.events import is_recoded, recode_events
from medagentrx.tables.reader import Source, read_table
from medagentrx.tables.table import Table, loose
from medagentrx.tables.types import ColumnType, read_as, read_as_text, type_of
from medagentrx.tables.values import is_readable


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
        table = self.named(read_table(source, role, (*expected, *self.also_named.values())))
        return self.with_events(table) if labels else table

    def named(self, table: Table) -> Table:
        """From now on, read the table under the study's names, and its `missing_codes` as missing."""
        table.alias({r: name for r, name in self.also_named.items() if r not in table and name in table})
        if meds.ROW_ID in self.also_named.values() and "row_id" not in table and meds.is_meds(table):
            table.replace("row_id", meds.row_ids(table))
        self.blank_codes(table)
        return table

    def with_events(self, table: Table) -> Table:
        """From now on, read the table's events as 1 and 0, if the study has a label for them."""
        column, event = self.event_column, self.event_label
        renamed = column in self.also_named
        if event and column in table and not is_recoded(table, column, event, renamed=renamed):
            recode_events(table, column, event)
        return table

    def blank_codes(self, table: Table) -> None:
        """From now on, read the table's `missing_codes` as missing."""
        for column, codes in self.missing_codes.items():
            if column in table and is_readable(table, column):
                raw = table.codes(column) if self.declared(column) == "number" else None
                coded = np.isin(read_as(table, column, "number", strict=False), codes)
                if coded.any():
                    table.replace(
                        column, pc.if_else(coded, None, table.column(column) if raw is None else raw)
                    )

    def feature(self, table: Table, column: str, like: ColumnType | None = None) -> Column:
        """A feature. `like` is its type in the locked table, for where the plan gives none."""
        declared = self.declared(column)
        return read_as(table, column, declared or like or type_of(table, column), strict=bool(declared))

    def levels(self, table: Table, column: str) -> Text:
        """A column whose values name groups."""
        declared = self.declared(column)
        return read_as_text(table, column, declared or type_of(table, column), strict=bool(declared))
