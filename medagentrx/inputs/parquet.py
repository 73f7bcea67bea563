"""Parquet: one file, or a folder of parts as Spark writes it. Sizes are checked before decoding."""

from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from medagentrx.errors import InputError
from medagentrx.inputs.table import Table, refuse_oversize

_PACKED_BYTES_A_ROW = 4


class _Part:
    """One file. `constants` are the columns that its folders' names give it."""

    def __init__(self, data: bytes, name: str, constants: Mapping[str, str], wary: bool) -> None:
        self._data, self._file = data, pq.ParquetFile(pa.BufferReader(data))
        metadata = self._file.metadata
        self.rows = metadata.num_rows
        refuse_oversize(name, self.rows)
        groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
        self.size, self._dictionaries = 0, set()
        for place in range(metadata.num_columns):
            column, chunks = metadata.schema.column(place), [group.column(place) for group in groups]
            stored = sum(chunk.total_uncompressed_size for chunk in chunks)
            self.size += max(stored, self.rows * max(column.length, 4))
            # Text stored in a few bytes a row is a dictionary, which must be measured before it is unpacked.
            doubted = column.physical_type == "BYTE_ARRAY" and (
                wary or stored < _PACKED_BYTES_A_ROW * self.rows
            )
            if doubted and any(chunk.has_dictionary_page for chunk in chunks):
                self._dictionaries.add(column.path)
        self._schema = self._file.schema_arrow
        self._constants = constants
        # pandas keeps an index that counts up, even one named row_id, in the metadata alone.
        indexes = (self._schema.pandas_metadata or {}).get("index_columns", ())
        self._ranges = {str(i["name"]): i for i in indexes if isinstance(i, dict) and i["name"] is not None}
        self.names = [*self._schema.names, *self._ranges, *constants]

    def column(self, name: str) -> list[pa.Array]:
        if name in self._constants:
            value = self._constants[name]
            return [pa.repeat("" if value == "__HIVE_DEFAULT_PARTITION__" else value, self.rows)]
        if name in self._ranges:
            return [pa.array(self._ranges[name]["start"] + self._ranges[name]["step"] * np.arange(self.rows))]
        if pa.types.is_nested(kind := self._schema.field(name).type):
            return [pa.nulls(self.rows, kind)]  # nothing can use it, and its type is enough to say so
        file = self._file
        if name in self._dictionaries:
            file = pq.ParquetFile(pa.BufferReader(self._data), metadata=file.metadata, read_dictionary=[name])
        column = file.read([name], use_threads=False).column(0)
        if len(column) != self.rows:
            raise pa.ArrowInvalid("its length is not the one that the file states")
        return list(column.chunks)


def _table(name: str, files: list[tuple[bytes, dict[str, str]]], data: bytes | None, wary: bool) -> Table:
    try:
        parts = [_Part(content, name, constants, wary) for content, constants in files]
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{name} is not a whole Parquet file ({error!s:.200}). Write it again.") from error
    names = parts[0].names
    if any(part.names != names for part in parts):
        raise InputError(f"{name} holds parts with different columns. Keep one table to a folder.")
    rows = sum(part.rows for part in parts)
    refuse_oversize(name, rows, sum(part.size for part in parts))

    def load(place: int) -> pa.ChunkedArray:
        chunks = [chunk for part in parts if part.rows for chunk in part.column(names[place])]
        if len({chunk.type for chunk in chunks}) > 1:  # only some parts were read as dictionaries
            chunks = [c if pa.types.is_dictionary(c.type) else c.dictionary_encode() for c in chunks]
        return pa.chunked_array(chunks)

    return Table(name, names, rows, load, data)


def read_parquet(data: bytes, name: str, *, wary: bool) -> Table:
    """`wary` measures all text before unpacking it. That is slower, and right for a stranger's file."""
    return _table(name, [(data, {})], data, wary)


def read_parts(folder: Path, name: str) -> Table:
    found = [path.relative_to(folder) for path in sorted(folder.rglob("*.parquet")) if path.is_file()]
    found = [path for path in found if not any(part.startswith((".", "_")) for part in path.parts)]
    if not found:
        raise InputError(f"{name} is a folder with no .parquet parts. Name the table's file.")
    refuse_oversize(name, size=sum((folder / path).stat().st_size for path in found))

    def constants(path: Path) -> dict[str, str]:
        pairs = (part.partition("=") for part in path.parent.parts)
        return {unquote(key): unquote(value) for key, equals, value in pairs if equals}

    return _table(name, [((folder / path).read_bytes(), constants(path)) for path in found], None, wary=False)
