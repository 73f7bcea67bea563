"""Parquet: one file, or a folder of parts as Spark writes it. Sizes are checked before decoding."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from medagentrx.errors import InputError
from medagentrx.tables.parquet_pages import Unpacked, start_of, unpacked
from medagentrx.tables.table import Room, Table, refuse_oversize

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class _Part:
    """One file. `constants` are the columns that its folders' names give it."""

    def __init__(self, data: bytes, name: str, constants: Mapping[str, str]) -> None:
        self._data, self._file = data, pq.ParquetFile(pa.BufferReader(data))
        self._name, metadata = name, self._file.metadata
        self.rows = metadata.num_rows
        refuse_oversize(name, self.rows)
        groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
        self.size = sum(len(value.encode()) for value in constants.values()) * self.rows
        self._groups, self._places = groups, {}
        for place in range(metadata.num_columns):
            column = metadata.schema.column(place)
            stored = sum(group.column(place).total_uncompressed_size for group in groups)
            self.size += max(stored, self.rows * max(column.length, 4))
            if column.path == column.name:  # not a member of a nested column, whose path may look the same
                self._places[column.name] = place
        self._schema = self._file.schema_arrow
        # pandas keeps an index that counts up, even one named row_id, in the metadata alone.
        indexes = (self._schema.pandas_metadata or {}).get("index_columns", ())
        self._ranges = {str(i["name"]): i for i in indexes if isinstance(i, dict) and i["name"] is not None}
        self._ranges = {key: i for key, i in self._ranges.items() if key not in self._schema.names}
        self._constants = {key: value for key, value in constants.items() if key not in self._schema.names}
        self.names = [*self._schema.names, *self._ranges, *self._constants]

    def _is_stored(self, name: str) -> bool:
        given = name in self._constants or name in self._ranges
        return name in self._places and not (given or pa.types.is_nested(self._schema.field(name).type))

    def measure(self, name: str, room: int) -> Unpacked:
        """What `column` would hold. It stops counting past `room`."""
        if not self._is_stored(name):
            return Unpacked(0)
        place = self._places[name]
        column, chunks = self._file.schema.column(place), [group.column(place) for group in self._groups]
        counts = [chunk.num_values for chunk in chunks]
        if sum(counts) != self.rows or min(counts) < 0 or column.max_repetition_level:
            raise ValueError("its length is not the one that the file states")
        return unpacked(self._data, column, chunks, room)

    def encoded(self, name: str) -> bytes | None:
        """All that `column` would decode: the column's pages, after what the footer says of them."""
        # In some files of parquet-mr, Arrow reads on past the stated end.
        if self.names.count(name) > 1 or "parquet-mr" in (self._file.metadata.created_by or "").lower():
            return None
        if not self._is_stored(name):
            return None
        place, data = self._places[name], memoryview(self._data)
        column, chunks = self._file.schema.column(place), [group.column(place) for group in self._groups]
        spans = [(start_of(chunk), chunk.total_compressed_size) for chunk in chunks]
        inside = all(0 <= start <= start + size <= len(data) for start, size in spans)
        if not inside or sum(size for _, size in spans) > len(data):
            return None
        stated = (
            (self.rows, str(self._schema.field(name).type), str(column), column.length),
            [group.num_rows for group in self._groups],
            [(chunk.compression, chunk.num_values, chunk.total_compressed_size) for chunk in chunks],
        )
        return b"".join((repr(stated).encode(), *(data[start : start + size] for start, size in spans)))

    def _reader(self, name: str, packed: bool) -> pq.ParquetReader:
        if not packed:
            return self._file.reader
        source, places = pa.BufferReader(self._data), [self._places[name]]
        return pq.ParquetFile(source, metadata=self._file.metadata, read_dictionary=places).reader

    def can_stay_packed(self, name: str) -> bool:
        """Whether Arrow can give the column as a dictionary. For some types it passes over the wish."""
        return bool(pa.types.is_dictionary(self._reader(name, True).schema_arrow.field(name).type))

    def column(self, name: str, packed: bool) -> list[pa.Array]:
        """The column's chunks: dictionaries if `packed`."""
        if name in self._constants:
            value = self._constants[name]
            return [pa.repeat("" if value == HIVE_NULL else value, self.rows)]
        if name in self._ranges:
            stated = range(*(self._ranges[name][key] for key in ("start", "stop", "step")))
            if len(stated) != self.rows:  # it is the range of a whole frame, of which this file is a part
                raise InputError(
                    f"{self._name} does not hold `{name}`: it was an index that pandas left out of "
                    "the files. Call `reset_index()` before `to_parquet`, and save it again."
                )
            return [pa.array(stated.start + stated.step * np.arange(self.rows))]
        if not self._is_stored(name):  # nothing can use it, and its type is enough to say so
            kind = self._schema.field(name).type
            # As a plain list: the nulls of a list of fixed size would take that size in every row.
            return [pa.nulls(self.rows, pa.list_(getattr(kind, "value_field", kind)))]
        column = self._reader(name, packed).read_all([self._places[name]], use_threads=False).column(0)
        if len(column) != self.rows:
            raise pa.ArrowInvalid("its length is not the one that the file states")
        return list(column.chunks)


def read_parquet_parts(
    files: Sequence[tuple[bytes, Mapping[str, str]]], name: str, data: bytes | None = None
) -> Table:
    """One table from several files, each with the columns that its folders' names give it."""
    try:
        parts = [_Part(content, name, constants) for content, constants in files]
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{name} is not a whole Parquet file ({error!s:.200}). Write it again.") from error
    names = parts[0].names
    if any(part.names != names for part in parts):
        raise InputError(f"{name} holds parts with different columns. Keep one table to a folder.")
    rows = sum(part.rows for part in parts)
    refuse_oversize(name, rows, sum(part.size for part in parts))

    room = Room(name)

    def load(place: int) -> pa.ChunkedArray:
        column, filled = names[place], [part for part in parts if part.rows]
        if names.count(column) > 1:
            raise InputError(f"{name} has 2 columns named `{column}`. Keep one, or rename the other.")
        try:
            sizes = [part.measure(column, room.left) for part in filled]
        except (ValueError, LookupError) as error:
            raise pa.ArrowInvalid(str(error)) from error
        # A bound that is too large may be loose. `Table` measures a dictionary exactly, but that is slower.
        doubted = sum(each.size + each.repeated for each in sizes) > room.left
        packed = [
            doubted and each.repeated > 0 and part.can_stay_packed(column)
            for part, each in zip(filled, sizes, strict=True)
        ]
        room.require(
            sum(each.size + (0 if kept else each.repeated) for each, kept in zip(sizes, packed, strict=True))
        )
        chunks = [c for part, kept in zip(filled, packed, strict=True) for c in part.column(column, kept)]
        if len({chunk.type for chunk in chunks}) > 1:  # only some parts were read as dictionaries
            chunks = [c if pa.types.is_dictionary(c.type) else c.dictionary_encode() for c in chunks]
        return pa.chunked_array(chunks)

    def encoded(place: int) -> bytes | None:
        try:
            return parts[0].encoded(names[place]) if len(parts) == 1 else None
        except (pa.ArrowException, OSError, ValueError, LookupError):
            return None  # `load` will name the damage

    return Table(name, names, rows, load, data, room=room, encoded=encoded)


def read_parquet(data: bytes, name: str) -> Table:
    """The table in one file's bytes. `name` is what messages call it."""
    return read_parquet_parts([(data, {})], name, data)
