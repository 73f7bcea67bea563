"""A table as every format presents it: named columns, each decoded when it is first asked for."""

import copy
import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.errors import InputError
from medagentrx.stats.arrays import Ints
from medagentrx.tables import limits

ROW_NAMES = "(row names)"
"""The name of a first column that has none, as pandas' index and R's row names are saved."""

COMMENT = "#"
"""What NumPy's `savetxt` puts before the header."""

_INDEX = re.compile(r"|unnamed: [0-9]+|__index_level_[0-9]+__|\.\.\.1")
_ROLE = re.compile(r"(row[ .-]?id|y[ .-]?true|y[ .-]?score)(?:[ ._-]+(.+))?", re.IGNORECASE)
_WORTH_RETURNING = 1 << 26
"""Arrow keeps freed memory for itself, which is faster. So many bytes are better left to NumPy."""


def plain(name: str) -> str:
    """A column's name without the case and the spaces that people and tools change."""
    return name.strip().casefold()


def loose(name: str) -> str:
    """The same without what parts its words: R writes `Patient Id` as `Patient.Id`."""
    return re.sub(r"[\s._-]+", "", plain(name))


def _usual(header: str) -> str:
    """`Row Id` as `row_id`, and `Y Score mild` as `y_score_mild`. Any other header stays as it is."""
    found = _ROLE.fullmatch(header)
    if not found or header.casefold().startswith(("y_score", "y_true")):
        return header
    role = {"rowid": "row_id", "ytrue": "y_true", "yscore": "y_score"}[loose(found[1])]
    return role if found[2] is None else header if role == "row_id" else f"{role}_{found[2]}"


def may_hold(text: pa.Array, characters: bytes) -> bool:
    """A scan of the bytes, which is far faster than matching each value. It may err towards yes."""
    data = text.buffers()[2]
    stored = b"" if data is None else data.to_pybytes()
    return any(character in stored for character in characters)


def is_plain_decimal(text: pa.Array) -> bool:
    """Whether it holds nothing but digits, points and minus signs. It may err towards no.

    Arrow compiles a pattern at each call, and for a short column that costs far more than this scan.
    """
    data = text.buffers()[2]
    parts = () if data is None else (data[:64], data)  # the first bytes settle it for most other text
    return not any(part.to_pybytes().translate(None, b"0123456789.-") for part in parts)


def refuse_oversize(name: str, rows: int = 0, size: int = 0) -> None:
    """Raise `InputError` if so many rows, or so many bytes once unpacked, are past a limit."""
    if rows > limits.ROWS.current():
        raise InputError(f"{name} {limits.ROWS.complaint('rows')}")
    if size > limits.TABLE_BYTES.current():
        raise InputError(f"{name}, unpacked, {limits.TABLE_BYTES.complaint('bytes')}")


class Room:
    """How much of the limit on its size a table's decoded columns have taken."""

    def __init__(self, name: str) -> None:
        self._name, self.taken = name, 0

    @property
    def left(self) -> int:
        """The bytes that further columns may take."""
        return limits.TABLE_BYTES.current() - self.taken

    def require(self, size: int) -> None:
        """Refuse the table unless `size` more bytes fit."""
        refuse_oversize(self._name, size=self.taken + size)

    def take(self, size: int) -> None:
        """Count `size` more bytes, or refuse the table."""
        self.require(size)
        self.taken += size


class Table:
    """`name` is what messages call it. `data` is the file's bytes, if it was one file.

    A table with a `delimiter` was text, so its columns have no types. A `load` that measures a column
    before it decodes it shares its `room`. `encoded` and `codes` serve the methods of those names.
    """

    def __init__(
        self,
        name: str,
        headers: Sequence[str],
        rows: int,
        load: Callable[[int], pa.ChunkedArray],
        data: bytes | None = None,
        delimiter: str | None = None,
        room: Room | None = None,
        encoded: Callable[[int], bytes | None] = lambda place: None,
        codes: Callable[[int], pa.Array | None] = lambda place: None,
    ) -> None:
        self.name, self.rows, self.delimiter = name, rows, delimiter
        self._load, self._data, self._encoded, self._codes = load, data, encoded, codes
        self.encoding: str | None = None
        """That of its text, if its owner named one."""
        self.respelt: dict[str, pa.Array] = {}
        """The columns whose levels were rewritten as the study spells them, or whose paths were pinned."""
        self.folder: Path | None = None
        """That of its file, from which the paths in it are taken."""
        self.places: Ints | None = None
        """Where each row stands in the file, if this is only a part of it."""
        self._loaded: dict[int, pa.Array] = {}
        self._room = room or Room(name)
        self.headers = [header.strip() for header in headers]
        self._names = dict(enumerate(self.headers))
        self._places: dict[str, list[int]] = {}
        self._replaced: dict[str, pa.Array] = {}
        taken = set(map(plain, headers))
        for place, header in enumerate(self.headers):
            if plain(header) == "y_score.1" and "y_score" in taken:  # pandas' name for a second `y_score`
                self._names[place] = "y_score"
            elif plain(_usual(header)) not in taken:
                self._names[place] = _usual(header)
            if not _INDEX.fullmatch(plain(header)):
                self._places.setdefault(plain(self._names[place]), []).append(place)
        refuse_oversize(name, rows)

    @property
    def columns(self) -> list[str]:
        """The name of each column that has one, once."""
        return [self._names[place] for place in dict.fromkeys(each[0] for each in self._places.values())]

    @cached_property
    def sha256(self) -> str | None:
        """That of the file, if the table was one."""
        return None if self._data is None else hashlib.sha256(self._data).hexdigest()

    def _find(self, column: str) -> list[int]:
        if column == ROW_NAMES:
            return [place for place, name in enumerate(self.headers) if _INDEX.fullmatch(plain(name))][:1]
        return self._places.get(plain(column)) or self._alike.get(loose(column), [])

    @cached_property
    def _alike(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for place, header in enumerate(self.headers):
            if not _INDEX.fullmatch(plain(header)):
                found.setdefault(loose(header), []).append(place)
        if self.headers and self.headers[0].startswith(COMMENT):
            found.setdefault(loose(self.headers[0].removeprefix(COMMENT)), [0])
        return found

    def __contains__(self, column: str) -> bool:
        return bool(self._find(column)) or self.is_replaced(column)

    def header(self, column: str) -> str:
        """What the table's owner calls a column."""
        return (self.headers[places[0]] or ROW_NAMES) if (places := self._find(column)) else column

    def name_of(self, column: str) -> str:
        """The name under which `columns` lists a column."""
        return self._names[self._find(column)[0]]

    def alias(self, names: Mapping[str, str]) -> None:
        """From now on, read each key of `names` from the column that its value names."""
        for role, places in {role: self._find(name) for role, name in names.items()}.items():
            self._places[plain(role)] = places
            self._names[places[0]] = role

    def take(self, rows: Ints) -> "Table":
        """Those rows, under the same names. Messages still give each row's number in the file."""
        taken = copy.copy(self)
        taken.rows, taken.places = len(rows), rows if self.places is None else self.places[rows]
        taken._load = lambda place: pa.chunked_array([self.at(place).take(rows)])
        taken._codes = lambda place: None if (codes := self._codes(place)) is None else codes.take(rows)
        taken._replaced = {name: values.take(rows) for name, values in self._replaced.items()}
        taken.respelt = {name: values.take(rows) for name, values in self.respelt.items()}
        taken._places, taken._names = dict(self._places), dict(self._names)
        taken._data, taken._encoded = None, lambda place: None
        taken._loaded, taken._room = {}, Room(self.name)
        vars(taken).pop("sha256", None)
        return taken

    def renamed(self, names: Mapping[str, str]) -> "Table":
        """The same table, as if the file had each key of `names` under the header that is its value."""
        headers = list(self.headers)
        for old, new in names.items():
            for place in self._find(old):
                headers[place] = new
        renamed = Table(
            self.name,
            headers,
            self.rows,
            self._load,
            self._data,
            self.delimiter,
            self._room,
            codes=self._codes,
        )
        renamed._replaced, renamed.folder = dict(self._replaced), self.folder
        return renamed

    def row_number(self, row: int) -> int:
        """What a message calls a row."""
        return 1 + int(row if self.places is None else self.places[row])

    def replace(self, column: str, values: pa.Array) -> None:
        """From now on, read these values as that column, which need not exist."""
        self._replaced[plain(self.header(column))] = values

    def is_replaced(self, column: str) -> bool:
        """Whether the column's values are no longer the file's own."""
        return bool(self._replaced) and plain(self.header(column)) in self._replaced

    def codes(self, column: str) -> pa.Array | None:
        """The numbers that are stored, where the column is read by its value labels."""
        places = self._find(column)
        return self._codes(places[0]) if places and not self.is_replaced(column) else None

    def is_labelled(self, column: str) -> bool:
        """Whether the column is read by its value labels."""
        return self.codes(column) is not None

    def complain(self, message: str) -> InputError:
        """An error whose sentence has this table as its subject."""
        return InputError(f"{self.name} {message}")

    def column(self, column: str) -> pa.Array:
        """A column's values. One that stands twice is refused only here, and only if the two differ."""
        if self.is_replaced(column):
            return self._replaced[plain(self.header(column))]
        if not (places := self._find(column)):
            found = ", ".join(self.columns[:12]) + (", ..." if len(self.columns) > 12 else "")
            one = " It holds one score a row: the chance of the event." if column == "y_score" else ""
            raise self.complain(
                f"has no column `{column}`; its {len(self.columns)} columns are {found:.400}. "
                f"Add it, or rename the one that is meant.{one}"
            )
        if self.is_ambiguous(column):
            raise self.complain(f"has {len(places)} columns named `{column}`. Keep one, or rename the other.")
        return self.at(places[0])

    def encoded(self, column: str) -> bytes | None:
        """A column as the file holds it, if the format keeps columns apart. Equal bytes are equal values."""
        places = self._find(column)
        return self._encoded(places[0]) if len(places) == 1 and not self.is_replaced(column) else None

    def is_ambiguous(self, column: str) -> bool:
        """Whether columns with different values bear that name. Two of scores are a slip, even if equal."""
        first, *others = self._find(column)
        if others and plain(column).startswith("y_score"):
            return True
        return any(not self.at(first).equals(self.at(place)) for place in others)

    def at(self, place: int) -> pa.Array:
        """The values under the header at that place."""
        if place not in self._loaded:
            try:
                column = self._decoded(self._load(place))
                column.validate(full=True)  # Parquet's reader takes any bytes for text
                self._loaded[place] = column
            except (pa.ArrowException, OSError, OverflowError, UnicodeError) as error:
                raise self.complain(
                    f"has a column `{self.headers[place]}` that cannot be read ({error!s:.200}). "
                    "Save it again as plain numbers or text."
                ) from error
        return self._loaded[place]

    def release(self) -> None:
        """Free the decoded columns. One that is asked for again is decoded from the same bytes."""
        freed, self._loaded, self._room.taken = self._room.taken, {}, 0
        if freed > _WORTH_RETURNING:
            pa.default_memory_pool().release_unused()

    def _decoded(self, column: pa.ChunkedArray) -> pa.Array:
        """One plain array. A dictionary is measured first, as a few long values can unpack to any size."""
        if pa.types.is_dictionary(column.type):
            values = column.type.value_type
            if _is_text(values):
                chunks = [
                    (chunk.dictionary.cast(pa.large_string()), chunk.indices) for chunk in column.chunks
                ]
                self._room.take(sum(pc.sum(pc.binary_length(d).take(i)).as_py() or 0 for d, i in chunks))
                column = pa.chunked_array([words.take(indices) for words, indices in chunks])
            else:
                column = column.cast(values)
        elif column.type in (pa.string_view(), pa.binary_view()):  # many views may show one long value
            views = (
                (np.frombuffer(c.buffers()[1], np.int32)[4 * c.offset :], len(c)) for c in column.chunks if c
            )
            self._room.take(sum(int(each[: 4 * count : 4].sum(dtype=np.int64)) for each, count in views))
        else:
            self._room.take(column.get_total_buffer_size())
        if column.type == pa.uuid():
            texts = [value and str(value) for value in column.to_pylist()]
            column = pa.chunked_array([texts], pa.large_string())
        if _is_text(column.type):
            column = column.cast(pa.large_string())
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _is_text(kind: pa.DataType) -> bool:
    return kind in (
        pa.string(),
        pa.large_string(),
        pa.string_view(),
        pa.binary(),
        pa.large_binary(),
        pa.binary_view(),
    )
