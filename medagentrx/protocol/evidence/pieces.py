"""Columns as bytes that are named by their SHA-256. `docs/reference/entries.md` gives the three layouts.

A column is stored on its own, in id order, so the same values have the same name whatever file they
came from. That name is what the ledger pins, and what makes a comparator cost its space only once.

Ids and inputs are stored behind a salt. The ledger keeps their digests for ever, and without a salt anyone
could find an erased value again, by trying values until the column had its old digest.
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
from medagentrx.stats.arrays import Bools, Floats, Ints
from medagentrx.tables.columns import Column, Text

_NUMBERS, _TEXT, _SALTED = b"float64\n", b"text\n", b"salted:\n"
SALT_BYTES = 32
_PLACEHOLDER = "(erased) "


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


def pack(column: Column, salt: bytes = b"") -> bytes:
    """A column's bytes. Several endpoints' numbers go one endpoint after another."""
    if isinstance(column, np.ndarray):
        return b"".join((salted(_NUMBERS, salt), np.ascontiguousarray(column.T, dtype="<f8").data))
    return salted(_TEXT, salt) + _terminated(column, "\0")


def salted(data: bytes, salt: bytes) -> bytes:
    """A packed column behind that salt, if there is one."""
    return _SALTED + salt + data if salt else data


def salt_of(data: bytes) -> bytes:
    """The salt of a packed column, which may have none."""
    return data[len(_SALTED) : len(_SALTED) + SALT_BYTES] if data.startswith(_SALTED) else b""


def unpack(data: bytes) -> Column:
    """The column that `pack` gave these bytes for."""
    start = len(_SALTED) + SALT_BYTES if data.startswith(_SALTED) else 0
    if data.startswith(_NUMBERS, start) and len(data) % 8 == 0:
        return np.frombuffer(data, dtype="<f8", offset=start + len(_NUMBERS))
    if not data.startswith(_TEXT, start):
        raise VerificationError("a piece of evidence is not a column")
    text = _split(data[start + len(_TEXT) :], b"\0")[0]
    blank = pc.equal(pc.binary_length(text), 0)
    return pc.if_else(blank, None, text) if pc.any(blank).as_py() else text


def blanked(column: Column, rows: Bools, ids_of: str | None = None) -> Column:
    """A column with nothing left of those rows.

    The `ids_of` a table become placeholders. Equal ids stay equal, and differ from those of any other table.
    """
    if isinstance(column, np.ndarray):
        return np.where(rows, np.nan, column)
    if ids_of is None:
        return pc.if_else(rows, None, column)
    codes = np.asarray(pc.dictionary_encode(column.filter(rows), "encode").indices)
    firsts = np.flatnonzero(rows)[np.unique(codes, return_index=True)[1]][codes]
    standing_in = pa.array([f"{_PLACEHOLDER}{ids_of[:12]} {row}" for row in firsts], column.type)
    return pc.replace_with_mask(column, pa.array(rows), standing_in)


def placeholders(ids: Text) -> Bools:
    """The rows whose id is erased."""
    return np.asarray(pc.starts_with(ids, _PLACEHOLDER).fill_null(False))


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

    def add_column(self, column: Column, salt: bytes = b"") -> str:
        """Keep the column, and give its digest."""
        return self.add(pack(column, salt))

    def add_rows(self, rows: Bools) -> str | None:
        """Keep the places of some rows, if there are any."""
        return self.add_column(np.flatnonzero(rows).astype(np.float64)) if rows.any() else None

    def forget(self) -> None:
        """Let go of all that was added here."""
        self._added = {}

    def in_memory(self, digest: str) -> bytes | None:
        """The bytes, if they can be had without reading a file."""
        if digest in self._added or not isinstance(self._behind, Evidence):
            return self._added.get(digest)
        return self._behind.in_memory(digest)

    def __call__(self, digest: str) -> bytes:
        """The bytes with that digest."""
        return self._added[digest] if digest in self._added else self._behind(digest)
