"""A table as bytes that can be sent or kept, and read again as the same table."""

import os
from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from medagentrx.errors import InputError
from medagentrx.tables.reader import Source, Upload, read_table
from medagentrx.tables.statistical import with_catalog
from medagentrx.tables.table import Table, plain, refuse_oversize


def packed(source: Source, role: str) -> bytes:
    """A file goes as its own bytes, so that `predictions_sha256` holds. All else goes as Parquet."""
    if isinstance(source, str | os.PathLike) and os.path.isfile(source) and os.access(source, os.R_OK):  # noqa: PTH113
        refuse_oversize(f"The {role} ({source})", size=Path(source).stat().st_size)
        return with_catalog(Path(source).read_bytes(), Path(source))
    if isinstance(source, Upload):
        return source.data
    return as_parquet(read_table(source, role), {})


def as_parquet(table: Table, instead: Mapping[str, tuple[str, pa.Array]]) -> bytes:
    """The file's own columns. Where a header is a key of `instead`, that gives another name and values."""
    pairs = [
        instead.get(each) or (each, usable_column(table, place)) for place, each in enumerate(table.headers)
    ]
    sink, columns = (
        pa.BufferOutputStream(),
        pa.table([pair[1] for pair in pairs], [pair[0] for pair in pairs]),
    )
    try:
        pq.write_table(columns, sink, compression="none", use_dictionary=False, write_statistics=False)
    except pa.ArrowException as error:
        raise table.complain(f"cannot be sent ({error!s:.200}). Keep plain numbers and text.") from error
    return bytes(sink.getvalue().to_pybytes())


def usable_column(table: Table, place: int) -> pa.Array:
    """A column that nothing can use goes empty: as with `Guard`, it matters only if the plan reads it."""
    try:
        column = table.at(place)
        if not pa.types.is_nested(column.type):
            return column
    except InputError:
        if plain(table.headers[place]).startswith(("row_id", "y_score")):
            raise
    return pa.nulls(table.rows, pa.list_(pa.float64()))
