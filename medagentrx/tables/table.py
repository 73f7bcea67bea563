"""A table as every format presents it: named columns, each decoded when it is first asked for."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from medagentrx import limits
from medagentrx.errors import InputError

_INDEX = re.compile(r"|unnamed: [0-9]+|__index_level_[0-9]+__|\.\.\.1")


def plain(name: str) -> str:
    """A column's name without the case and the spaces that people and tools change."""
    return name.strip().casefold()


def may_hold(text: pa.Array, characters: bytes) -> bool:
    """A scan of the bytes, which is far faster than matching each value. It may err towards yes."""
    data = text.buffers()[2]
    stored = b"" if data is None else data.to_pybytes()
    return any(character in stored for character in characters)


def refuse_oversize(name: str, rows: int = 0, size: int = 0) -> None:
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
    before it decodes it shares its `room`.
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
    ) -> None:
        self.name, self.rows, self.delimiter = name, rows, delimiter
        self._load, self._data = load, data
        self._loaded: dict[int, pa.Array] = {}
        self._room = room or Room(name)
        self._places: dict[str, int] = {}
        self._aliases: dict[str, int] = {}
        self._headers = [header.strip() for header in headers]
        for place, header in enumerate(map(plain, headers)):
            if header in self._places or (header == "y_score.1" and "y_score" in self._places):
                twice = header if header in self._places else "y_score"
                raise self.complain(f"has 2 columns named `{twice}`. Keep one, or rename the other.")
            if not _INDEX.fullmatch(header):
                self._places[header] = place
        refuse_oversize(name, rows)
        if not rows:
            raise self.complain("has no rows. Check that the step which wrote it finished.")

    @property
    def columns(self) -> list[str]:
        return [self._headers[place] for place in dict.fromkeys(self._places.values())]

    @cached_property
    def sha256(self) -> str | None:
        return None if self._data is None else hashlib.sha256(self._data).hexdigest()

    def __contains__(self, column: str) -> bool:
        return plain(column) in self._places

    def header(self, column: str) -> str:
        """What the table's owner calls a column."""
        return self._headers[self._places[plain(column)]] if plain(column) in self._aliases else column

    def alias(self, names: Mapping[str, str]) -> None:
        """From now on, read each key of `names` from the column that its value names."""
        self._aliases = {plain(role): self._places[plain(name)] for role, name in names.items()}
        self._places |= self._aliases

    def complain(self, message: str) -> InputError:
        return InputError(f"{self.name} {message}")

    def column(self, column: str) -> pa.Array:
        if column not in self:
            found = ", ".join(self.columns[:12]) + (", ..." if len(self.columns) > 12 else "")
            one = " It holds one score a row: the chance of the event." if column == "y_score" else ""
            raise self.complain(
                f"has no column `{column}`; its {len(self.columns)} columns are {found:.400}. "
                f"Add it, or rename the one that is meant.{one}"
            )
        place = self._places[plain(column)]
        if place not in self._loaded:
            try:
                self._loaded[place] = self._decoded(self._load(place))
            except (pa.ArrowException, OSError, OverflowError, UnicodeError) as error:
                raise self.complain(
                    f"has a column `{column}` that cannot be read ({error!s:.200}). "
                    "Save it again as plain numbers or text."
                ) from error
        return self._loaded[place]

    def release(self) -> None:
        """Free the decoded columns. One that is asked for again is decoded from the same bytes."""
        self._loaded, self._room.taken = {}, 0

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
        else:
            self._room.take(column.get_total_buffer_size())
        if _is_text(column.type):
            column = column.cast(pa.large_string())
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())
