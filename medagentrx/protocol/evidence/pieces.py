"""Columns as bytes that are named by their SHA-256. `docs/reference/entries.md` gives the three layouts.

A column is stored on its own, in id order, so the same values have the same name whatever file they
came from. That name is what the ledger pins, and what makes a comparator cost its space only once.
"""

import hashlib
import operator
from collections.abc import Callable
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ledger_store import VerificationError
from medagentrx.outcomes.task import Task
from medagentrx.stats.arrays import Floats, Ints
from medagentrx.tables.columns import Column, Text

_NUMBERS, _TEXT = b"float64\n", b"text\n"


def _terminated(text: Text, end: str) -> bytes:
    nothing, ending = (pa.scalar(value, pa.large_string()) for value in ("", end))
    joined = pc.binary_join_element_wise(text.fill_null(""), nothing, ending)
    return bytes(joined.buffers()[2][: pc.sum(pc.binary_length(joined)).as_py()])


def _split(data: bytes, marks: bytes) -> tuple[Text, Ints]:
    """The pieces that each end in one of `marks`, and which mark that is."""
    stored = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(reduce(operator.ior, (stored == mark for mark in marks)))
    offsets = np.arange(1, -len(ends), -1, dtype=np.int64)
    offsets[0] = 0
    offsets[1:] += ends
    buffers = None, pa.py_buffer(offsets), pa.py_buffer(data.translate(None, marks))
    # The cast checks that it is UTF-8.
    pieces = pa.Array.from_buffers(pa.large_binary(), len(ends), buffers, 0).cast(pa.large_string())
    return pieces, stored.take(ends)


def pack(column: Column) -> bytes:
    """A column's bytes. Several endpoints' numbers go one endpoint after another."""
    if isinstance(column, np.ndarray):
        return b"".join((_NUMBERS, np.ascontiguousarray(column.T, dtype="<f8").data))
    return _TEXT + _terminated(column, "\0")


def unpack(data: bytes) -> Column:
    """The column that `pack` gave these bytes for."""
    if data.startswith(_NUMBERS) and len(data) % 8 == 0:
        return np.frombuffer(data, dtype="<f8", offset=len(_NUMBERS))
    if not data.startswith(_TEXT):
        raise VerificationError("a piece of evidence is not a column")
    text = _split(data[len(_TEXT) :], b"\0")[0]
    blank = pc.equal(pc.binary_length(text), 0)
    return pc.if_else(blank, None, text) if pc.any(blank).as_py() else text


def pack_labels(ids: Text, y: Floats, task: Task) -> bytes:
    """The text whose SHA-256 is a set's fingerprint. `ids` are in code point order."""
    fields = (each.cast(pa.large_string()) for each in task.fingerprint_fields(y))
    return _terminated(pc.binary_join_element_wise(ids, *fields, pa.scalar("\t", pa.large_string())), "\n")


def unpack_labels(data: bytes, task: Task) -> tuple[Text, Floats]:
    """A set's ids and outcomes, from the text of its fingerprint."""
    pieces, marks = _split(data, b"\t\n")
    lasts = np.flatnonzero(marks == ord("\n"))
    firsts = np.concatenate(([0], lasts[:-1] + 1))
    if not len(lasts) or (lasts - firsts < lasts[0]).any():
        raise VerificationError("a piece of evidence is not a set's ids and outcomes")
    ids, *fields = (pieces.take(firsts + place) for place in range(lasts[0] + 1))
    return ids, task.from_fields(fields)


class Evidence:
    """Bytes by digest: those that were added here, and behind them those that `behind` gives."""

    def __init__(self, behind: Callable[[str], bytes]) -> None:
        self._added: dict[str, bytes] = {}
        self._behind = behind

    def add(self, data: bytes) -> str:
        """Keep the bytes, and give their digest."""
        digest = hashlib.sha256(data).hexdigest()
        self._added[digest] = data
        return digest

    def add_column(self, column: Column) -> str:
        """Keep the column, and give its digest."""
        return self.add(pack(column))

    def keep(self, digest: str) -> None:
        """Fetch those bytes now, and keep them."""
        self._added[digest] = self(digest)

    def in_memory(self, digest: str) -> bytes | None:
        """The bytes, if they can be had without reading a file."""
        if digest in self._added or not isinstance(self._behind, Evidence):
            return self._added.get(digest)
        return self._behind.in_memory(digest)

    def __call__(self, digest: str) -> bytes:
        """The bytes with that digest."""
        return self._added[digest] if digest in self._added else self._behind(digest)
