"""The one way in for every table. A file is read once, so what is hashed is what is measured."""

import gzip
import io
import os
import sys
import zlib
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import pyarrow as pa

from medagentrx.errors import InputError
from medagentrx.tables import eval_logs, feather, statistical, workbook
from medagentrx.tables.database import Query
from medagentrx.tables.delimited import read_delimited
from medagentrx.tables.folders import read_folder
from medagentrx.tables.parquet import read_parquet
from medagentrx.tables.table import Table, refuse_oversize

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Upload:
    """The bytes of a file that came over the network, or on standard input."""

    data: bytes = field(repr=False)


@dataclass(frozen=True)
class Encoded:
    """A file whose text, if it is text, has the encoding that its owner names."""

    source: Path | Upload
    encoding: str


Source: TypeAlias = Union[str, os.PathLike[str], "pd.DataFrame", pa.Table, Upload, Encoded, Query, Table]


def read_table(source: Source, role: str, expected: Collection[str] = ("row_id",)) -> Table:
    """`role` names the table in messages. `expected` columns help to find a header below a title."""
    table = open_table(source, f"The {role}", expected)
    if not table.rows:
        raise table.complain("has no rows. Check that the step which wrote it finished.")
    return table


def open_table(source: Source, name: str, expected: Collection[str], encoding: str | None = None) -> Table:
    """As `read_table`, for a table that may have no rows. `name` is all that messages call it."""
    if isinstance(source, Table):
        return source
    if isinstance(source, Encoded):
        table = open_table(source.source, name, expected, source.encoding)
        table.encoding = source.encoding
        return table
    if isinstance(source, Upload):
        return _from_bytes(source.data, name, expected, encoding)
    if isinstance(source, Query):
        name = f"{name} (from the query)"
        return open_table(source.rows(name), name, expected)
    if isinstance(source, str | os.PathLike):
        table = _from_path(Path(source), f"{name} ({source})", expected, encoding)
        table.folder = Path(source).absolute().parent
        return table
    if "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame):
        return _from_frame(source, name)
    if hasattr(source, "__arrow_c_stream__") and hasattr(source, "schema"):  # Arrow's own, or Polars'
        table = source if isinstance(source, pa.Table) else pa.table(source)
        return Table(name, table.column_names, table.num_rows, table.column)
    raise InputError(
        f"{name} must be a path, a pandas DataFrame or an Arrow table, not {type(source).__name__}. "
        "Scores need their ids: pass a table with the columns row_id and y_score."
    )


def _from_path(path: Path, name: str, expected: Collection[str], encoding: str | None) -> Table:
    try:
        if path.is_dir():
            return read_folder(path, name, lambda data, part: _from_bytes(data, part, expected, encoding))
        if path.exists() and not path.is_file():
            raise InputError(
                f"{name} is a device or a pipe. Pass a file or, to a command, `-` for standard input."
            )
        refuse_oversize(name, size=path.stat().st_size)
        data = statistical.with_catalog(path.read_bytes(), path)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{name} cannot be read ({cause}). Check the path.") from error
    return _from_bytes(data, name, expected, encoding)


def _from_bytes(data: bytes, name: str, expected: Collection[str], encoding: str | None) -> Table:
    refuse_oversize(name, size=len(data))
    if data.startswith(b"PAR1"):
        return read_parquet(data, name)
    if data.startswith(feather.SIGNATURES):
        return feather.read_feather(data, name)
    if eval_logs.is_log(data):
        return eval_logs.read_log(data, name)
    if data.startswith(workbook.SIGNATURES):
        return read_delimited(workbook.sheet_as_text(data, name, expected), name, expected, data, "\t")
    if reader := statistical.reader_for(data):
        return statistical.read_with(reader, data, name, encoding)
    text = _unpacked(data, name) if data.startswith(b"\x1f\x8b") else data
    return read_delimited(_as_utf8(text, name, encoding) if encoding else text, name, expected, data)


def _as_utf8(text: bytes, name: str, encoding: str) -> bytes:
    try:
        return text.decode(encoding).encode()
    except (LookupError, UnicodeError) as error:
        raise InputError(
            f"{name} cannot be read as {encoding} ({error!s:.200}). Mend `--encoding`."
        ) from None


def _unpacked(data: bytes, name: str) -> bytes:
    """A first pass only counts, so a small file that unpacks past the limit is never held."""
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
            while file.read(1 << 20):
                refuse_oversize(name, size=file.tell())
        return gzip.decompress(data)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{name} is not a whole gzip file ({error}). Write it again.") from error


def _from_frame(frame: Any, name: str) -> Table:
    indexes = [level for level in frame.index.names if level is not None and level not in frame.columns]

    def load(place: int) -> pa.ChunkedArray:
        width = frame.shape[1]
        values = (
            frame.iloc[:, place] if place < width else frame.index.get_level_values(indexes[place - width])
        )
        try:
            column = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # objects of mixed types, or integers past 64 bits
            column = pa.array(values.astype("string"))
        return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])

    return Table(name, [str(header) for header in (*frame.columns, *indexes)], len(frame), load)
