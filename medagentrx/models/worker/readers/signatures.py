"""A few numbers by which an image or a signal is known again, after it has been saved anew.

JPEG keeps the mean of each block of 8 by 8 pixels almost exactly, while two patients' means differ widely.
A *sketch* adds those means into a few sums with fixed random signs, which keeps the distance between two
images (Charikar, Chen and Farach-Colton 2002).
"""

import base64
import hashlib
import math

import numpy as np

from .contract import Array, Decoded
from .grids import upright

_SUMS = 48
SIGNATURE = np.dtype(
    [("exact", "<u8"), ("shape", "<u4"), ("scale", "<u4"), ("grain", "<f4"), ("sketch", "<f2", _SUMS)]
)
"""The first three are digests. `scale` is that of the values which the file can hold, or 0 after lossy
compression. `grain` is how far its saving may have moved the sketch."""

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_BLOCKS = 8
"""Blocks shrink until an axis has this many."""


def signature(found: Decoded) -> str:
    """One `SIGNATURE`, in base64."""
    values = _plain(found)
    grey = values @ _LUMA if found.axes in ("hwc", "nnn") and values.shape[2:] == (3,) else values
    means, width = _block_means(grey)
    made = np.zeros((), SIGNATURE)
    made["exact"] = _digest(repr(values.shape).encode() + values.tobytes(), 8)
    made["shape"] = _digest(repr(grey.shape).encode(), 4)
    if not found.loss:
        made["scale"] = _digest(f"{found.step:.6g} {found.values.dtype} {grey is values}".encode(), 4) | 1
    if spread := float(means.std()):
        made["grain"] = min(_error(found, width) / spread, 1)
        made["sketch"] = _sketch((means.ravel() - means.mean()) / spread)
    return base64.b64encode(made.tobytes()).decode()


def _plain(found: Decoded) -> Array:
    """Without what a format may change: the type, the order of axes, alpha, and grey as three channels."""
    values = np.atleast_1d(upright(found.values, found.affine)[0].squeeze())
    if found.axes in ("hwc", "nnn") and values.ndim == 3:
        if found.axes == "nnn" and len(values) == 3 < values.shape[2]:
            values = np.moveaxis(values, 0, 2)
        if values.shape[2] == 4 and (values[..., 3] == values[0, 0, 3]).all():
            values = values[..., :3]
        if (values == values[..., :1]).all():
            values = values[..., 0]
    plain: Array = values.astype(np.float32) + np.float32(0)  # which turns -0 to 0
    return np.nan_to_num(plain, copy=False, posinf=0, neginf=0)


def _digest(content: bytes, size: int) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:size])


def _block_means(values: Array) -> tuple[Array, int]:
    """With the width of a block along its shortest side."""
    widths = [next((each for each in (8, 4, 2) if size >= _BLOCKS * each), 1) for size in values.shape]
    for axis, width in enumerate(widths):
        whole = np.moveaxis(values, axis, 0)[: values.shape[axis] // width * width]
        values = np.moveaxis(whole.reshape(-1, width, *whole.shape[1:]).mean(1, np.float64), 0, axis)
    return values, min(widths)


def _error(found: Decoded, width: int) -> float:
    """In a block's mean. To round to a step makes an error of that step over the root of 12."""
    if not found.loss:  # on a flat patch, the pixels' errors do not cancel
        return found.step / math.sqrt(12)
    kept = np.reshape(found.loss, (8, 8))[: 8 // width, : 8 // width]
    return math.sqrt((found.step**2 / width + np.mean(kept**2.0) / width**2) / 12)


def _sketch(values: Array) -> Array:
    drawn = np.frombuffer(hashlib.shake_128(b"sketch").digest(2 * len(values)), np.uint8).reshape(2, -1)
    sums: Array = np.bincount(drawn[0] % _SUMS, np.where(drawn[1] & 1, values, -values), _SUMS)
    return sums / math.sqrt(len(values))
