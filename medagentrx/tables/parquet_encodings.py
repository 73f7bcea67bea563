"""As much of Parquet's encodings as it takes to learn a size. Damage raises `ValueError`."""

from collections import defaultdict
from typing import Any

import numpy as np

# The types of Thrift's compact protocol.
_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _STRUCT = *range(1, 11), 12
_DEEPEST = 8
_PIECE = 1 << 16
_LARGEST_SEARCHED = 16 << 20
_LARGEST_MINIBLOCK = 1 << 16


class Cursor:
    """A place in some bytes, which moves on as they are read."""

    def __init__(self, data: memoryview, place: int = 0) -> None:
        self.data, self.place = data, place

    def take(self, size: int) -> memoryview:
        """The next `size` bytes."""
        start, self.place = self.place, self.place + size
        if not 0 <= start <= self.place <= len(self.data):
            raise ValueError("a page is cut short")
        return self.data[start : self.place]

    def _byte(self) -> int:
        self.place += 1
        if not 0 < self.place <= len(self.data):
            raise ValueError("a page is cut short")
        return self.data[self.place - 1]

    def unsigned(self) -> int:
        """A number written in seven bits a byte."""
        value = 0
        for shift in range(0, 70, 7):
            byte = self._byte()
            value |= (byte & 127) << shift
            if byte < 128:
                return value
        raise ValueError("a page holds a number without an end")

    def signed(self) -> int:
        """The same, with the sign in the lowest bit."""
        value = self.unsigned()
        return (value >> 1) ^ -(value & 1)

    def struct(self, depth: int = 0) -> dict[int, Any]:
        """A Thrift struct's fields by number. All but flags, 32-bit numbers and structs are None."""
        fields: dict[int, Any] = {}
        field = 0
        while kind := (byte := self._byte()) & 15:
            field = field + (byte >> 4) if byte >> 4 else self.signed()
            if field in fields or not 0 < field < 1 << 15:  # Arrow might read it otherwise
                raise ValueError("a page's header is damaged")
            fields[field] = kind == _TRUE if kind in (_TRUE, _FALSE) else self._value(kind, depth + 1)
        return fields

    def _value(self, kind: int, depth: int) -> Any:
        if depth > _DEEPEST or not (_TRUE <= kind <= _SET or kind == _STRUCT):
            raise ValueError("a page's header is damaged")
        if kind == _STRUCT:
            return self.struct(depth)
        if kind == _I32:
            return self.signed()
        if kind in (_I16, _I64):
            self.unsigned()
        elif kind in (_LIST, _SET):
            byte = self._byte()
            for _ in range(self.unsigned() if byte >> 4 == 15 else byte >> 4):
                self._value(byte & 15, depth + 1)
        else:
            self.take(self.unsigned() if kind == _BINARY else 8 if kind == _DOUBLE else 1)
        return None


def longest_entry(page: memoryview, count: int) -> int:
    """At least the length of a dictionary's longest text. Each of its entries follows its length."""
    if 4 * count > len(page):
        raise ValueError("a dictionary is cut short")
    if not count or len(page) > _LARGEST_SEARCHED:
        return len(page)
    # The length of a short text is a byte and three zeros. If those places chain up, they are the entries.
    data = np.frombuffer(page, np.uint8)
    longest = place = found = 0
    while found < count:  # a piece at a time, which stays in the processor's cache
        piece = data[place : place + _PIECE]
        zero = piece == 0
        starts = np.flatnonzero((zero[1:-2] & zero[2:-1] & zero[3:]) > zero[:-3])
        lengths = piece[starts]
        if not (len(starts) and starts[0] == 0 and np.array_equal(np.diff(starts) - 4, lengths[:-1])):
            break
        longest, found = max(longest, int(lengths.max())), found + len(starts)
        place += int(starts[-1]) + 4 + int(lengths[-1])
    for _ in range(count - found):
        length = int.from_bytes(page[place : place + 4], "little")
        longest, place = max(longest, length), place + 4 + length
    return longest


def delta_count(cursor: Cursor, most: int) -> tuple[int, int, int]:
    """How many numbers a DELTA_BINARY_PACKED run holds, with its miniblocks a block and their length.

    Arrow makes room for as many as the run states, so that may not be over the page's `most`.
    """
    block, miniblocks, count = cursor.unsigned(), cursor.unsigned(), cursor.unsigned()
    length = block // max(miniblocks, 1)
    if count > most or length * miniblocks != block or length % 32 or not 0 < length <= _LARGEST_MINIBLOCK:
        raise ValueError("a page's lengths are damaged")
    return count, miniblocks, length


def delta_sum(cursor: Cursor, most: int) -> int:
    """The sum of a DELTA_BINARY_PACKED run of lengths."""
    count, miniblocks, length = delta_count(cursor, most)
    first, needed = cursor.signed(), -(-max(count - 1, 0) // length)
    least: list[int] = []
    widths = bytearray()
    packed: defaultdict[int, bytearray] = defaultdict(bytearray)
    while len(widths) < needed:
        step, stated = cursor.signed() & 0xFFFFFFFF, bytes(cursor.take(miniblocks)[: needed - len(widths)])
        least += [step] * len(stated)
        widths += stated
        if stated.count(stated[0]) == len(stated):  # as is usual, and quicker
            packed[stated[0]] += cursor.take(stated[0] * len(stated) * length // 8)
            continue
        for width in stated:
            packed[width] += cursor.take(width * length // 8)
    packed.pop(0, None)
    # In 32 bits, which wrap as Arrow's do. A negative length comes out as a huge one.
    steps = np.repeat(np.array(least, np.uint32), length).reshape(needed, length)
    for width, data in packed.items():
        if width > 32:
            raise ValueError("a page's lengths are damaged")
        steps[np.frombuffer(widths, np.uint8) == width] += _numbers(data, width).reshape(-1, length)
    lengths = steps.ravel()[: max(count - 1, 0)]
    np.cumsum(lengths, out=lengths)
    lengths += np.uint32(first & 0xFFFFFFFF)
    return (first & 0xFFFFFFFF) * (count > 0) + int(lengths.sum(dtype=np.uint64))


def _numbers(data: bytearray, width: int) -> np.ndarray[Any, np.dtype[np.uint32]]:
    """Numbers of `width` bits each. Every eight of them fill `width` bytes."""
    groups, padded = len(data) // width, data + bytes(8)
    numbers = np.empty((groups, 8), np.uint32)
    for place in range(8):
        byte, shift = divmod(place * width, 8)
        numbers[:, place] = (np.ndarray(groups, "<u8", padded, byte, (width,)) >> shift) & ((1 << width) - 1)
    return numbers
