"""Small Parquet files that unpack to over 2 GiB, made without holding that much."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

LONG = "x" * 100_000
PEAK = "int(open('/proc/{}/status').read().split('VmHWM:')[1].split()[0]) >> 10"
"""Python for the most MiB that a process has held."""


def written(column, times=1, **options):
    """A file whose `row_id` is `column`, as each of `times` row groups."""
    table, sink = pa.table({"row_id": column, "y_score": np.zeros(len(column))}), io.BytesIO()
    with pq.ParquetWriter(sink, table.schema, **{"compression": "zstd"} | options) as writer:
        for _ in range(times):
            writer.write_table(table)
    return sink.getvalue()


def delta(column, times=1, encoding="DELTA_BYTE_ARRAY", **options):
    return written(column, times, use_dictionary=False, column_encoding={"row_id": encoding}, **options)


def in_footer(data, old, new):
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    assert old in data[start:] and len(old) == len(new)
    return data[:start] + data[start:].replace(old, new)


def thrift(number):
    """A positive number, as a footer holds it."""
    groups = [(2 * number >> shift) & 127 for shift in range(0, (2 * number).bit_length(), 7)]
    return bytes([*(group | 128 for group in groups[:-1]), groups[-1]])


def understated():
    """Plain text, whose footer gives a hundredth of its size."""
    data = written(pa.repeat(LONG, 1000), 24, use_dictionary=False)
    size = pq.read_metadata(io.BytesIO(data)).row_group(0).column(0).total_uncompressed_size
    return in_footer(data, thrift(size), thrift(1 << 20))


def long_among_short():
    """A dictionary that takes as many bytes a row as ordinary ids do."""
    words = [LONG * 10, *(f"id{n}" for n in range(3000))]
    indices = np.concatenate([np.zeros(3000, np.int32), np.arange(3001, dtype=np.int32)])
    return written(pa.DictionaryArray.from_arrays(indices, words), store_schema=False)


BOMBS = {
    "delta": lambda: delta(pa.repeat(LONG, 1000), 24),
    "delta-v2": lambda: delta(pa.array([LONG, None] * 1000), 24, data_page_version="2.0"),
    "dictionary": long_among_short,
    "understated": understated,
}
