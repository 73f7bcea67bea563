"""What a Parquet column will unpack to, found from its pages without unpacking it.

Arrow has no limit on what it decodes, and shows no page header. The footer will not do: it leaves out what
an encoding repeats, and Arrow obeys the pages where the two disagree. Damage raises `ValueError`.
"""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from medagentrx.tables.parquet_encodings import Cursor, delta_count, delta_sum, longest_entry

# The numbers are those of parquet.thrift.
_DATA, _DICTIONARY, _DATA_V2 = 0, 2, 3
_DETAILS = {_DATA: 5, _DICTIONARY: 7, _DATA_V2: 8}
_RLE, _DELTA_LENGTHS, _DELTA_PREFIXES, _INDICES = 3, 6, 7, (2, 8)
_CODECS = {"SNAPPY": "snappy", "GZIP": "gzip", "BROTLI": "brotli", "ZSTD": "zstd", "LZ4": "lz4_raw"}
_LEAST_PAGE = 512
"""About what it takes to keep a page in mind, so that a file of empty pages meets the limit too."""


@dataclass(frozen=True)
class Unpacked:
    """Upper bounds, in bytes. `repeated` is what a dictionary adds if its entries are written out."""

    size: int
    repeated: int = 0


@dataclass(frozen=True)
class _Page:
    kind: int
    size: int
    details: dict[int, Any]
    stored: memoryview
    codec: str

    @property
    def count(self) -> int:
        return _number(self.details, 1)

    @property
    def encoding(self) -> int:
        return _number(self.details, 4 if self.kind == _DATA_V2 else 2)

    def values(self, *, optional: bool) -> memoryview:
        """Decompressed, and without the levels that say which rows are missing."""
        if self.kind == _DATA_V2:
            levels = _number(self.details, 5) + _number(self.details, 6)
            codec = "UNCOMPRESSED" if self.details.get(7) is False else self.codec
            return _decompressed(self.stored[levels:], self.size - levels, codec)
        data = _decompressed(self.stored, self.size, self.codec)
        if self.kind == _DICTIONARY or not optional:
            return data
        if _number(self.details, 3) == _RLE:
            return data[4 + int.from_bytes(data[:4], "little") :]
        return data[(self.count + 7) // 8 :]


def _number(fields: dict[int, Any], field: int) -> int:
    if type(value := fields.get(field)) is not int or not 0 <= value < 1 << 31:
        raise ValueError("a page's header is damaged")
    return value


def _decompressed(stored: memoryview, size: int, codec: str) -> memoryview:
    if codec == "UNCOMPRESSED" or not (stored and size > 0):
        return stored
    if codec in _CODECS:
        return memoryview(pa.decompress(stored, size, _CODECS[codec])).cast("B")
    # Arrow has no name for Hadoop's LZ4. It is blocks that each follow their two sizes, or one bare block.
    blocks, rest = bytearray(), stored
    while len(rest) >= 8:
        plain, packed = struct.unpack_from(">II", rest)
        if packed > len(rest) - 8 or plain > size - len(blocks):
            break
        blocks += pa.decompress(rest[8 : 8 + packed], plain, "lz4_raw", asbytes=True)
        rest = rest[8 + packed :]
    return _decompressed(stored, size, "LZ4") if rest else memoryview(blocks)


def start_of(chunk: pq.ColumnChunkMetaData) -> int:
    """Where Arrow will start to read a column's chunk."""
    if chunk.has_dictionary_page and 0 < chunk.dictionary_page_offset < chunk.data_page_offset:
        return int(chunk.dictionary_page_offset)
    return int(chunk.data_page_offset)


def _pages(data: bytes, chunks: Sequence[pq.ColumnChunkMetaData]) -> Iterator[_Page]:
    """The pages that Arrow will read, from where it will start."""
    walked = 0
    for chunk in chunks:
        start, left = start_of(chunk), chunk.num_values
        cursor = Cursor(memoryview(data), start)
        while left > 0:
            header = cursor.struct()
            kind, size, stored = _number(header, 1), _number(header, 2), cursor.take(_number(header, 3))
            if kind in _DETAILS:
                if not isinstance(details := header.get(_DETAILS[kind]), dict):
                    raise ValueError("a page's header is damaged")
                page = _Page(kind, size, details, stored, chunk.compression)
                left -= 0 if kind == _DICTIONARY else page.count
                yield page
        walked += cursor.place - start
        if left or walked > len(data):
            raise ValueError("its pages are not the ones that the file states")


def unpacked(
    data: bytes, column: pq.ColumnSchema, chunks: Sequence[pq.ColumnChunkMetaData], room: int
) -> Unpacked:
    """Measure a column that is not nested. It stops counting once the size is past `room`."""
    pages, size = [], 0
    for page in _pages(data, chunks):
        pages.append(page)
        size += max(page.size, len(page.stored), _LEAST_PAGE)
        if size > room:
            break
    if "BYTE_ARRAY" not in column.physical_type:
        return Unpacked(size)
    fixed, optional = column.physical_type != "BYTE_ARRAY", column.max_definition_level > 0
    repeated = longest = 0
    for page in pages:
        if size > room:
            break
        if page.kind == _DICTIONARY:
            longest = column.length if fixed else longest_entry(page.values(optional=False), page.count)
        elif page.encoding in _INDICES:
            repeated += page.count * longest
        elif page.encoding in (_DELTA_LENGTHS, _DELTA_PREFIXES) and (
            values := page.values(optional=optional)
        ):
            cursor = Cursor(values)
            if page.encoding == _DELTA_PREFIXES:  # each value repeats so many bytes of the one before
                size += delta_sum(cursor, page.count)
            delta_count(cursor, page.count)
    return Unpacked(size, repeated)
