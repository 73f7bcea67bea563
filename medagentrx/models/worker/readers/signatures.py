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
    [("exact", "<u8"), ("shape", "<u4"), ("step", "<f4"), ("grain", "<f4"), ("sketch", "<f2", _SUMS)]
)
"""`step` is -1 after lossy compression. `grain` is how far its saving may have moved the sketch."""

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_BLOCKS = 8
"""Blocks shrink until an axis has this many."""


def signature(found: Decoded) -> str:
    """One `SIGNATURE`, in base64."""
    values = upright(found.values, found.affine)[0].squeeze().astype(np.float32, order="C")
    values = np.nan_to_num(np.atleast_1d(values) + np.float32(0), copy=False, posinf=0, neginf=0)
    if found.axes == "nnn" and values.ndim == 3 and len(values) <= 4 < values.shape[2]:
        values = np.moveaxis(values, 0, 2)
    if found.axes in ("hwc", "nnn") and values.ndim == 3 and values.shape[2] in (3, 4):
        if found.axes == "hwc" or np.ptp(values[..., 3:].ravel() if values.shape[2] == 4 else 0) == 0:
            values = values[..., :3]
        grey = values[..., 0] if (values == values[..., :1]).all() else None
        exact, values = (grey, grey) if grey is not None else (values, values[..., :3] @ _LUMA)
    else:
        exact = values
    means, width = _block_means(values)
    spread = float(means.std())
    made = np.zeros((), SIGNATURE)
    made["shape"] = shape = _digest(repr(values.shape).encode(), 4)
    made["exact"] = _digest(np.ascontiguousarray(exact).tobytes(), 8) ^ shape
    made["step"] = -1 if found.loss else found.step
    if spread:
        made["grain"] = min(_error(found, width) / spread, 1)
        made["sketch"] = _sketch((means.ravel() - means.mean()) / spread)
    return base64.b64encode(made.tobytes()).decode()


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
    kept = np.reshape(found.loss or [0] * 64, (8, 8))[: 8 // width, : 8 // width]
    return math.sqrt((found.step**2 + np.mean(kept**2.0) / width**2) / 12)


def _sketch(values: Array) -> Array:
    drawn = np.frombuffer(hashlib.shake_128(b"sketch").digest(2 * len(values)), np.uint8).reshape(2, -1)
    sums: Array = np.bincount(drawn[0] % _SUMS, np.where(drawn[1] & 1, values, -values), _SUMS)
    return sums / math.sqrt(len(values))
