"""The files that an agent's own table names. They are read on its side, so no server opens a path."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

import pyarrow as pa

from medagentrx.errors import InputError
from medagentrx.models.files import BadFile, pinned
from medagentrx.tables.files import FileSpec
from medagentrx.tables.packing import as_parquet
from medagentrx.tables.reader import Source, Upload, read_table
from medagentrx.tables.table import Table
from medagentrx.tables.values import is_readable, written

_CELLS_TRIED = 3


def with_files(
    source: Source, role: str, keep: Literal["data", "signature"], within: Path | None = None
) -> Source:
    """The table with the bytes, or the signature, of each file in place of its path. Most have none.

    With `within`, no file outside that folder is read.
    """
    if isinstance(source, Upload):
        return source
    try:
        table = read_table(source, role)
    except InputError:  # the study says what is wrong with it, under its own names
        return source
    folder, instead = table.folder or Path.cwd(), {}
    spec = FileSpec(roots=(within,) if within else ())
    for name in (name for name in table.columns if _holds_paths(table, name, folder)):
        try:
            given = written(table, name).to_pylist()
            cells = pinned(given, folder=folder, spec=spec, confined=bool(within), keep=keep)
        except BadFile as error:
            where = f"`{name}`, data row {table.row_number(error.row):,}"
            raise table.complain(f"names a file that cannot be used, in {where}. {error}") from None
        instead[table.header(name)] = table.header(name), pa.array(cells, pa.large_string())
    return Upload(as_parquet(table, instead)) if instead else source


def _holds_paths(table: Table, name: str, folder: Path) -> bool:
    """A level such as `train` may happen to name a folder, but not a different one in each row."""
    with suppress(InputError, OSError, ValueError):
        if is_readable(table, name) and pa.types.is_large_string(table.column(name).type):
            cells = table.column(name).drop_null()[:1000]
            first = (folder / cell.strip() for cell in cells[:_CELLS_TRIED].to_pylist())
            exist = [path.exists() or path.with_name(f"{path.name}.hea").exists() for path in first]
            return bool(exist) and all(exist) and 2 * len(cells.unique()) > len(cells)
    return False
