"""The table that the study keeps of each set and batch, so that a later plan can use any of its columns.

It has the rows in id order, and neither outcomes nor scores, which are evidence. It does have a graded task's
references. Its cells are as they were given, so a plan can still change how a column is read. No replay needs
it, and no export holds it.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from medagentrx.errors import InputError
from medagentrx.outcomes.graded import GradedTask
from medagentrx.plan.model import Plan
from medagentrx.stats.arrays import Bools, Ints
from medagentrx.store import names
from medagentrx.tables.packing import usable_column
from medagentrx.tables.table import Table, loose


@dataclass(frozen=True)
class KeptTable:
    """Columns under their headers. `codes` are the numbers behind a column of value labels, by its header."""

    columns: list[tuple[str, pa.Array]]
    codes: Mapping[str, pa.Array] = field(default_factory=dict)
    delimiter: str | None = None
    file: str | None = None
    """The `origin` of the table that it was made from. The same file need not be read again."""

    @classmethod
    def of(cls, table: Table, order: Ints, plan: Plan, instead: Mapping[str, pa.Array] = {}) -> "KeptTable":
        """A table's rows in that `order`. Where a column is a key of `instead`, that has its values."""
        labels = {table.header(name) for name in table.columns if plan.holds_labels(name)}
        labels -= {table.header(plan.weight_by or "")}
        if isinstance(plan.outcome, GradedTask):  # its outcomes only describe the references
            labels -= set(map(table.header, plan.outcome.outcome_columns))
        given = {table.header(name): values for name, values in instead.items()}
        headers = [(place, header) for place, header in enumerate(table.headers) if header not in labels]
        columns = [
            (h, (given[h] if h in given else usable_column(table, place)).take(order)) for place, h in headers
        ]
        labelled = (header for _, header in headers if header not in given)
        codes = {
            header: found.take(order) for header in labelled if (found := table.codes(header)) is not None
        }
        return cls(columns, codes, table.delimiter, origin(table))

    def beside(self, newer: "KeptTable") -> "KeptTable":
        """The `newer` table of the same rows, with the columns that only this one has."""
        theirs = {loose(header) for header, _ in newer.columns}
        own = [(header, values) for header, values in self.columns if loose(header) not in theirs]
        codes = {header: self.codes[header] for header, _ in own if header in self.codes}
        return KeptTable([*newer.columns, *own], {**codes, **newer.codes}, newer.delimiter, newer.file)

    def with_columns(self, changed: Mapping[str, pa.Array]) -> "KeptTable":
        """The same with those columns, by header, in place of its own."""
        columns = [(header, changed.get(header, values)) for header, values in self.columns]
        columns += [
            (header, values) for header, values in changed.items() if header not in dict(self.columns)
        ]
        codes = {header: values for header, values in self.codes.items() if header not in changed}
        return KeptTable(columns, codes, self.delimiter, self.file)

    def only(self, rows: Bools) -> "KeptTable":
        """Just those rows. It no longer says what file it came from, since that held the others too."""
        columns = [(header, values.filter(rows)) for header, values in self.columns]
        return KeptTable(
            columns, {header: each.filter(rows) for header, each in self.codes.items()}, self.delimiter
        )

    def as_table(self, name: str) -> Table:
        """For reading. `name` is what messages call it."""
        headers, values = zip(*self.columns, strict=True)
        return Table(
            name,
            headers,
            len(values[0]),
            lambda place: pa.chunked_array([values[place]]),
            delimiter=self.delimiter,
            codes=lambda place: self.codes.get(headers[place]),
        )

    def packed(self, salt: bytes) -> bytes:
        """As an Arrow file. The ledger keeps its digest for ever, so it holds the part's salt too."""
        about = {"codes": [*self.codes], "delimiter": self.delimiter, "file": self.file, "salt": salt.hex()}
        headers, values = zip(*self.columns, *self.codes.items(), strict=True)
        table = pa.Table.from_arrays([*values], [*headers], metadata={"kept": json.dumps(about)})
        with pa.ipc.new_file(sink := pa.BufferOutputStream(), table.schema) as writer:
            writer.write_table(table)
        return bytes(sink.getvalue())

    @classmethod
    def unpacked(cls, data: bytes) -> "KeptTable":
        """The other way round."""
        table = pa.ipc.open_file(pa.py_buffer(data)).read_all()
        table.validate()
        about = json.loads(table.schema.metadata[b"kept"])
        pairs = [
            (header, each.combine_chunks())
            for header, each in zip(table.column_names, table.columns, strict=True)
        ]
        own = len(pairs) - len(about["codes"])
        return cls(pairs[:own], dict(pairs[own:]), about["delimiter"], about["file"])


def origin(table: Table) -> str | None:
    """The SHA-256 of a table's file, and any encoding in which it was read."""
    return table.sha256 and table.sha256 + (table.encoding or "")


def read_kept(ledger: Path, digest: str) -> bytes:
    """The bytes of a kept table. Raises `InputError` unless they are there, and unchanged."""
    path = names.tables(ledger) / digest
    if not (path.is_file() and hashlib.sha256(data := path.read_bytes()).hexdigest() == digest):
        raise InputError(
            f"{path}, a table that the study keeps, is missing or damaged. Restore it from a backup."
        )
    return data


def file_behind(ledger: Path, digest: str) -> str | None:
    """A kept table's `file`, without reading its rows."""
    try:
        with pa.memory_map(str(names.tables(ledger) / digest)) as file:
            found: str | None = json.loads(pa.ipc.open_file(file).schema.metadata[b"kept"])["file"]
            return found
    except (OSError, pa.ArrowException):
        return None
