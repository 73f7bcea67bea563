"""A model's masks as text, and their grades against a reference."""

import base64
import math
import zlib
from collections.abc import Sequence

import numpy as np

from .contract import BadOutput
from .readers.contract import MOST_VALUES, Array
from .readers.grids import upright

_MOST_MARKS = 8 * MOST_VALUES


def pack_mask(marks: Array, affine: Sequence[float] = ()) -> str:
    """From truth values by structure and pixel, and the affine of the grid that they lie on.

    A volume is turned upright, so that it meets a reference that is stored in another order.
    """
    if marks.ndim == 4:
        marks = np.moveaxis(upright(np.moveaxis(marks, 0, -1), affine)[0], -1, 0)
    packed = zlib.compress(np.packbits(marks.astype(bool, copy=False), axis=None).tobytes())
    return f"{'x'.join(map(str, marks.shape))}:{base64.b64encode(packed).decode()}"


def unpack_mask(text: str) -> Array:
    """The other way round, but a volume stays upright. Raises `BadOutput`."""
    try:
        sizes, _, packed = text.partition(":")
        shape = [int(size) for size in sizes.split("x", 3)]
        if min(shape) < 1 or (count := math.prod(shape)) > _MOST_MARKS:
            raise ValueError
        stream = zlib.decompressobj()
        bits = stream.decompress(base64.b64decode(packed), count // 8 + 2)
        if len(bits) != (count + 7) // 8 or not stream.eof:
            raise ValueError
        return np.unpackbits(np.frombuffer(bits, np.uint8), count=count).view(bool).reshape(shape)
    except (ValueError, zlib.error):
        raise BadOutput("The model's output is not a mask, or is too large for one.") from None


def structures_in(mask: Array, values: Sequence[int] | None) -> Array:
    """Truth values by structure and pixel. With no `values`, the one structure is all that is not 0."""
    return (mask != 0)[None] if values is None else np.stack([mask == value for value in values])


def grades(marked: Array, wanted: Array, spacing: Sequence[float], tolerance: float) -> tuple[float, float]:
    """Dice and surface Dice of one structure. Both are 1 for two empty masks, and 0 for one.

    Dice is 2|A ∩ B| / (|A| + |B|). Surface Dice (Nikolov et al. 2018) is the share of both masks' edge pixels
    that lie within `tolerance` of the other's edge. Pixels are counted, as MONAI counts them.
    """
    from scipy import ndimage

    if not (marked.any() and wanted.any()):
        return (0.0, 0.0) if marked.any() or wanted.any() else (1.0, 1.0)
    box = ndimage.find_objects((marked | wanted).view(np.uint8))[0]
    marked, wanted = marked[box], wanted[box]
    dice = 2 * np.count_nonzero(marked & wanted) / (np.count_nonzero(marked) + np.count_nonzero(wanted))
    ours, theirs = (np.argwhere(each & ~ndimage.binary_erosion(each)) * spacing for each in (marked, wanted))
    near = _within(ours, theirs, tolerance) + _within(theirs, ours, tolerance)
    return float(dice), near / (len(ours) + len(theirs))


def _within(points: Array, others: Array, tolerance: float) -> int:
    """A tree of the edges needs far less memory than a map of distances over a whole volume."""
    from scipy.spatial import KDTree

    # Headers keep a spacing in single precision, so two steps of 0.6 may come to just over 1.2.
    reach = tolerance * (1 + 1e-6) + 1e-9
    return int(np.isfinite(KDTree(others).query(points, distance_upper_bound=reach)[0]).sum())
