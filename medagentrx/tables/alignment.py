"""Putting a table's rows in the order of a set's. That order is by id, so no result depends on a file's."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.errors import InputError
from medagentrx.stats.arrays import Bools, Ints, blocks
from medagentrx.stats.sorting import sort_by_keys
from medagentrx.tables.columns import Column, Text, only, spread
from medagentrx.tables.table import Table
from medagentrx.tables.values import ids_of, refuse_rows


def _refuse_repeats(table: Table, ids: Text, column: str) -> None:
    first_places = pc.index_in(ids, value_set=ids).to_numpy()
    fix = "Give each row its own id. A patient with several rows goes in a column of its own."
    refuse_rows(table, column, first_places != np.arange(len(ids)), "repeats an earlier one", fix)


def sorted_ids(table: Table, column: str = "row_id") -> tuple[Text, Ints]:
    """The table's ids in code point order, and the row that each came from."""
    ids = ids_of(table, column)
    order = pc.sort_indices(ids)
    rising = ids.take(order)
    if pc.any(pc.equal(rising[1:], rising[:-1])).as_py():
        _refuse_repeats(table, ids, column)
    return rising, order.to_numpy().astype(np.intp)


class _Shuffle:
    """Matches the very same ids in another order by sorting their hashes: four times as fast as a look-up."""

    _MULTIPLIERS = np.cumprod(np.full(8, 0x9E3779B97F4A7C15, dtype=np.uint64))

    def __init__(self, ids: Text) -> None:
        self._rows, self._width = len(ids), min(-(-_longest(ids) // 8), len(self._MULTIPLIERS))
        self._ours = self._words(ids)
        if self._ours is not None:
            self._order = self._by_hash(self._ours)

    def _words(self, ids: Text) -> Ints | None:
        if len(ids) != self._rows or ids.null_count or _longest(ids) > 8 * self._width:
            return None
        padded = pc.ascii_rpad(ids, 8 * self._width).buffers()[2]
        return np.frombuffer(padded, np.uint64, self._rows * self._width).reshape(self._rows, self._width)

    def _by_hash(self, words: Ints) -> Ints:
        hashes = words[:, 0] * self._MULTIPLIERS[0]
        for place in range(1, self._width):
            hashes += words[:, place] * self._MULTIPLIERS[place]
        return sort_by_keys(hashes.view(np.int64).copy(), hashes.view(np.int64))[0]

    def undo(self, ids: Text) -> Ints | None:
        """None unless every id is found, byte for byte, so a collision of hashes can only cost time."""
        if self._ours is None or (theirs := self._words(ids)) is None:
            return None
        places = np.empty(self._rows, dtype=np.intp)
        places[self._order] = self._by_hash(theirs)
        same = (np.array_equal(theirs.take(places[b], axis=0), self._ours[b]) for b in blocks(self._rows))
        return places if all(same) else None


def _longest(ids: Text) -> int:
    return int(pc.max(pc.binary_length(ids)).as_py() or 1)


class Aligner:
    """Finds one set's rows in tables. A loop sends its ids in one order, so the last is remembered."""

    def __init__(self, ids: Text | Callable[[], Text], set_name: str, present: Bools | None = None) -> None:
        self._ids, self._set_name = ids, set_name
        self.present = present
        """Which of the set's rows are not erased, unless all are there. No table need hold the others."""
        self._last: tuple[pa.Array, Ints] | None = None
        self.last_file: tuple[bytes, Ints] | None = None
        """The last ids as their file encoded them, and the set's places there. The same need no decoding."""
        self.recall: Callable[[bytes], Ints | None] = lambda encoded: None
        """Gives the places that another process found for such bytes."""

    @cached_property
    def ids(self) -> Text:
        """The set's, in order, without those that are erased."""
        return only(self._ids() if callable(self._ids) else self._ids, self.present)

    def rows_in(self, table: Table) -> Ints:
        """For each of `ids`, its place in `table`, which may hold other rows too."""
        if (encoded := table.encoded("row_id")) is None:
            return self._decoded_rows_in(table)
        if self.last_file is None or self.last_file[0] != encoded:
            places = self.recall(encoded) if self.last_file is None else None
            self.last_file = encoded, self._decoded_rows_in(table, keep=False) if places is None else places
        return self.last_file[1]

    def whole(self, column: Column) -> Column:
        """A column with a row for each of `ids`, as one with a row for each of the set's."""
        return column if self.present is None else spread(column, self.present)

    def _decoded_rows_in(self, table: Table, keep: bool = True) -> Ints:
        raw = table.column("row_id")
        if self._last is not None and self._last[0].equals(raw):
            return self._last[1]
        ids = raw if raw.type == pa.large_string() else ids_of(table)
        places = self._shuffle.undo(ids)
        if places is None:
            places = self._look_up(table)
        if keep:  # a copy, because a frame's memory is its owner's to change
            self._last = pa.concat_arrays([raw]), places
        return places

    def count_in(self, table: Table) -> int:
        """How many of the set's rows `table` has."""
        return int(pc.sum(pc.is_in(self.ids, value_set=ids_of(table)), min_count=0).as_py())

    @cached_property
    def _shuffle(self) -> "_Shuffle":
        return _Shuffle(self.ids)

    def _look_up(self, table: Table) -> Ints:
        ids = ids_of(table)
        found = pc.index_in(self.ids, value_set=ids)
        if found.null_count or len(ids) > len(self.ids):
            _refuse_repeats(table, ids, "row_id")
        if found.null_count:
            raise self._lacking(table, ids, self.ids.filter(found.is_null()))
        return np.asarray(found, dtype=np.intp)

    def _lacking(self, table: Table, ids: Text, missing: Text) -> InputError:
        fix = "Give a row for every id."
        stripped = pc.utf8_ltrim(missing, "0")
        if pc.any(pc.is_in(stripped, value_set=pc.utf8_ltrim(ids.filter(self._foreign(ids)), "0"))).as_py():
            fix = "Leading zeros were lost or added: read and write `row_id` as text, not as a number."
        return table.complain(
            f"lacks {len(missing):,} of the {len(self.ids):,} row ids of the {self._set_name}, "
            f"first {missing[0].as_py()!r:.60}. {fix}"
        )

    def _foreign(self, ids: Text) -> pa.BooleanArray:
        return pc.invert(pc.is_in(ids, value_set=self.ids))

    def refuse_shared(self, ids: Text, name: str) -> None:
        """Raise if any of `ids`, from the table of that `name`, is a row of this set."""
        shared = self.ids.filter(pc.is_in(self.ids, value_set=ids))
        if len(shared):
            raise InputError(
                f"{name} shares {len(shared):,} row ids with the {self._set_name}, first "
                f"{shared[0].as_py()!r:.60}. Use other rows or, if these are other rows, give them other ids."
            )
