"""NumPy's `.npy`."""

import io

import numpy as np

from ..contract import Array, Decoded, Members, Reader, Unreadable, require_bounded


def _decode(members: Members) -> Decoded:
    file, npy = io.BytesIO(members[0]), np.lib.format
    header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = header(file)
    if dtype.kind not in "biuf" or not shape:
        raise Unreadable("does not hold an array of plain numbers. Save one with numpy.save.")
    require_bounded(*shape)
    values = np.frombuffer(members[0], dtype, int(np.prod(shape)), file.tell())
    values = values.reshape(shape, order="F" if fortran else "C")
    return Decoded(values, "n" * len(shape), step=float(dtype.kind != "f"))


def _saved(values: Array) -> bytes:
    np.save(file := io.BytesIO(), np.ascontiguousarray(values, values.dtype.newbyteorder("=")))
    return file.getvalue()


READER = Reader(
    name="numpy",
    recognises=lambda first: first.startswith(b"\x93NUMPY"),
    decode=_decode,
    cleaned=lambda members, tags: [(".npy", _saved(_decode(members).values))],
    written=lambda made, tags: [_saved(made.values)],
)
