"""Cutting batches into chunks of bounded size, and a chunk as it travels: with bytes in place of paths."""

import hashlib
import json
import math
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from medagentrx.models.files import members
from medagentrx.models.worker.cases import Case
from medagentrx.tables.files import File, FileSpec

MOST_BYTES, MOST_ROWS = 64 << 20, 256
"""Of a chunk, unless one row is larger."""
CODE_FACTOR = 4
"""Code starts afresh for each chunk, so its chunks are larger."""


class Piece(NamedTuple):
    """Some rows of one of the batches that are scored together, with their files by column."""

    batch: int
    rows: pa.Table
    files: dict[str, list[File | None]]


@dataclass(frozen=True)
class Chunk:
    """All that a worker is sent. In a column of files, a cell is a place among the `cases`."""

    tables: list[pa.Table]
    cases: list[Case]


def weight(file: File) -> int:
    """The bytes that it takes, as it is or decoded."""
    return max(file.size, math.prod(file.shape) * (1 if file.dtype == "uint8" else 4))


def cut(batches: Sequence[pa.Table], columns: Sequence[str], factor: int) -> Iterator[list[Piece]]:
    """Small batches share a chunk, but the first shares none: the others are there to be compared with it."""
    pieces, size, count = list[Piece](), 0, 0
    for number, batch in enumerate(batches):
        start, files = 0, list[list[File | None]]()
        for row, found in enumerate(_files_by_row(batch, columns)):
            heavy = sum(weight(file) for file in found if file)
            full = count == MOST_ROWS * factor or size + heavy > MOST_BYTES * factor
            if count and (full or (number, row) == (1, 0)):
                yield pieces + [_piece(number, batch, start, files, columns)] * bool(files)
                pieces, size, count, start, files = [], 0, 0, row, []
            files.append(found)
            size, count = size + heavy, count + 1
        pieces.append(_piece(number, batch, start, files, columns))
    yield pieces


def _files_by_row(batch: pa.Table, columns: Sequence[str]) -> Iterator[list[File | None]]:
    for start in range(0, batch.num_rows, MOST_ROWS):
        cells = [batch[name].slice(start, MOST_ROWS).to_pylist() for name in columns]
        for row in range(min(MOST_ROWS, batch.num_rows - start)):
            yield [File.of(each[row]) if each[row] else None for each in cells]


def _piece(
    number: int, batch: pa.Table, start: int, files: Sequence[Sequence[File | None]], columns: Sequence[str]
) -> Piece:
    # Not a slice, which would take the whole table with it to another machine.
    rows = batch.take(np.arange(start, start + len(files)))
    return Piece(number, rows, {name: [each[place] for each in files] for place, name in enumerate(columns)})


def fingerprint(pieces: Sequence[Piece]) -> str:
    """The same for the same rows and files, in the same batches."""
    said = json.dumps([(piece.batch, piece.rows.to_pydict()) for piece in pieces])
    return hashlib.sha256(said.encode()).hexdigest()


def _content(file: File, spec: FileSpec) -> list[bytes]:
    """One plain file in the first root is read straight away. To find it properly takes longer than that."""
    with suppress(OSError):
        path = os.path.join(*spec.roots[:1], file.path)  # noqa: PTH118
        if file.path and stat.S_ISREG((found := os.stat(path)).st_mode) and found.st_size == file.size:  # noqa: PTH116
            with open(path, "rb", 0) as opened:  # noqa: PTH123
                if hashlib.sha256(content := opened.read(file.size)).hexdigest() == file.sha256:
                    return [content]
    return members(file, spec)


def packed(pieces: Sequence[Piece], spec: FileSpec) -> Chunk:
    """Read each file. Raises `FileChanged` unless it is as it was pinned."""
    chunk = Chunk([], [])
    for _, table, files in pieces:
        for name, column in files.items():
            places: list[str | None] = []
            for file in column:
                places.append(str(len(chunk.cases)) if file else None)
                if file:
                    chunk.cases.append(
                        Case(file.kind, _content(file, spec), file.shape, file.axes, file.affine)
                    )
            table = table.set_column(table.column_names.index(name), name, pa.array(places, pa.string()))
        chunk.tables.append(table)
    return chunk
