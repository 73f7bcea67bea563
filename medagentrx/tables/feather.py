"""Feather, which is Arrow's own file. Its size is read from its headers before anything is unpacked."""

import struct

import pyarrow as pa

from medagentrx.errors import InputError
from medagentrx.tables.table import Table, refuse_oversize

SIGNATURES = (b"ARROW1",)


class _Flat:
    """A table of a FlatBuffer. pyarrow has no call that gives these fields without unpacking the data."""

    def __init__(self, data: bytes, pointer: int) -> None:
        self.data, self.at = data, pointer + struct.unpack_from("<I", data, pointer)[0]

    def field(self, number: int) -> int | None:
        """Where that field is, if it is present."""
        layout = self.at - struct.unpack_from("<i", self.data, self.at)[0]
        present = 4 + 2 * number < struct.unpack_from("<H", self.data, layout)[0]
        offset = struct.unpack_from("<H", self.data, layout + 4 + 2 * number)[0] if present else 0
        return self.at + offset if offset else None

    def table(self, number: int) -> "_Flat":
        """The table in that field."""
        return _Flat(self.data, self.field(number) or 0)

    def structs(self, number: int, layout: str) -> list[tuple[int, ...]]:
        """The vector of structs in that field."""
        if self.field(number) is None:
            return []
        start = self.table(number).at
        size = struct.unpack_from("<I", self.data, start)[0] * struct.calcsize(layout)
        return list(struct.iter_unpack(layout, self.data[start + 4 : start + 4 + size]))


def _refuse_oversize(data: bytes, name: str) -> None:
    """Follows the footer's blocks, as Arrow does. The field numbers are those of File.fbs and Message.fbs."""
    footer, rows, size = _Flat(data[-10 - struct.unpack("<i", data[-10:-6])[0] : -10], 0), 0, 0
    for is_dictionary in (True, False):
        for offset, _, _ in footer.structs(2 if is_dictionary else 3, "<qi4xq"):
            message = pa.ipc.read_message(pa.py_buffer(data).slice(offset))
            batch = _Flat(message.metadata.to_pybytes(), 0).table(2)
            batch = batch.table(1) if is_dictionary else batch
            if not is_dictionary and (at := batch.field(0)):
                rows += max(struct.unpack_from("<q", batch.data, at)[0], 0)
            for start, length in batch.structs(2, "<qq"):
                packed = length and batch.field(3)  # such a buffer starts with its unpacked length
                size += max(length, struct.unpack_from("<q", message.body, start)[0] if packed else 0)
            refuse_oversize(name, rows, size)


def read_feather(data: bytes, name: str) -> Table:
    """The table in a file's bytes. `name` is what messages call it."""
    try:
        _refuse_oversize(data, name)
        table = pa.ipc.open_file(data).read_all()
        table.validate(full=True)
    except (pa.ArrowException, OSError, EOFError, ValueError, IndexError, struct.error) as error:
        raise InputError(f"{name} is not a whole Feather file ({error!s:.200}). Write it again.") from error
    return Table(name, table.column_names, table.num_rows, table.column, data)
