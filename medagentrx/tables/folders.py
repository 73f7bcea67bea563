"""A folder of parts, as Spark, Hive and Dask write a table."""

from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from medagentrx.errors import InputError
from medagentrx.tables.parquet import HIVE_NULL, read_parquet_parts
from medagentrx.tables.table import Room, Table, refuse_oversize


def _constants(path: Path) -> dict[str, str]:
    pairs = (part.partition("=") for part in path.parent.parts)
    return {unquote(key): unquote(value) for key, equals, value in pairs if equals}


def read_folder(folder: Path, name: str, read: Callable[[bytes, str], Table]) -> Table:
    """The folder's files as one table. `read` opens a part that is not Parquet."""
    found = [path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file()]
    found = [path for path in found if not any(part.startswith((".", "_")) for part in path.parts)]
    if any(path.suffix == ".parquet" for path in found):  # a note beside the parts is none of them
        found = [path for path in found if path.suffix in (".parquet", "") or path.name.startswith("part")]
    found = [path for path in found if path.stem.upper() != "README"]
    if {"train", "held_out"} <= {part for path in found for part in path.parent.parts}:  # MEDS's splits
        raise InputError(
            f"{name} holds both `train` and `held_out`, and a model must not be tested on the patients that "
            "it was trained on. Name just one of those folders: `held_out`, for a test set."
        )
    refuse_oversize(name, size=sum((folder / path).stat().st_size for path in found))
    files = {path: (folder / path).read_bytes() for path in found}
    files = {path: data for path, data in files.items() if data or path.suffix == ".parquet"}
    if not files:
        raise InputError(f"{name} is a folder with no Parquet or CSV parts. Name the table's file.")
    if any(data.startswith(b"PAR1") or path.suffix == ".parquet" for path, data in files.items()):
        return read_parquet_parts([(data, _constants(path)) for path, data in files.items()], name)
    parts, room = [], Room(name)
    for path, data in files.items():
        part = read(data, f"{name}, in its part {path},")
        room.take(sum(part.at(place).nbytes for place in range(len(part.headers))))
        parts.append((part, {key: value for key, value in _constants(path).items() if key not in part}))
    return _joined(parts, name)


def _joined(parts: list[tuple[Table, dict[str, str]]], name: str) -> Table:
    headers = [[*part.headers, *constants] for part, constants in parts]
    if any(each != headers[0] for each in headers):
        raise InputError(
            f"{name} holds parts with different columns. Keep one table to a folder, with a header "
            "in each part."
        )

    def load(place: int) -> pa.ChunkedArray:
        if place < len(parts[0][0].headers):
            return pa.chunked_array([part.at(place) for part, _ in parts if part.rows])
        values = ((constants[headers[0][place]], part.rows) for part, constants in parts)
        return pa.chunked_array([pa.repeat("" if each == HIVE_NULL else each, rows) for each, rows in values])

    return Table(name, headers[0], sum(part.rows for part, _ in parts), load, None, parts[0][0].delimiter)
