"""Where an array's values lie in the patient. An affine is 12 numbers, as in `Decoded`, or none."""

from collections.abc import Sequence
from itertools import permutations, product
from typing import Protocol

import numpy as np

from .contract import Array

_OFF = 0.05
"""How far apart the corners of one grid may be, in pixels, since headers round their numbers."""


class Grid(Protocol):
    """A `Decoded`, or a `File`."""

    @property
    def shape(self) -> tuple[int, ...]: ...  # noqa: D102
    @property
    def axes(self) -> str: ...  # noqa: D102
    @property
    def affine(self) -> tuple[float, ...]: ...  # noqa: D102


def flat(matrix: Array) -> tuple[float, ...]:
    """An affine, from the first three rows of a matrix."""
    return tuple((np.asarray(matrix, float)[:3].ravel() + 0.0).tolist())


def spacing_of(affine: Sequence[float]) -> tuple[float, ...]:
    """The length of a step along each of three axes."""
    return tuple(np.linalg.norm(np.reshape(affine, (3, 4))[:, :3], axis=0).tolist())


def upright(values: Array, affine: Sequence[float]) -> tuple[Array, tuple[float, ...]]:
    """A volume whose first three axes run to the patient's right, front and head, with its new affine.

    Axes are only swapped and reversed, so no value changes. A plane, or a volume with no affine, stays.
    """
    if values.ndim < 3 or not affine:
        return values, tuple(affine)
    matrix = np.reshape(affine, (3, 4))
    along = abs(matrix[:, :3]) / spacing_of(affine)
    order = max(permutations(range(3)), key=lambda each: along[range(3), each].sum())
    values, matrix = values.transpose(*order, *range(3, values.ndim)), matrix[:, [*order, 3]]
    for axis in range(3):
        if matrix[axis, axis] < 0:
            values = np.flip(values, axis)
            matrix[:, 3] += matrix[:, axis] * (values.shape[axis] - 1)
            matrix[:, axis] *= -1
    return values, flat(matrix)


def same_grid(mask: Grid, image: Grid) -> bool:
    """Whether a mask has a pixel for each of an image's, in the same place."""
    ours, theirs = (
        tuple(size for size, axis in zip(each.shape, each.axes, strict=True) if axis != "c")
        for each in (mask, image)
    )
    if mask.affine and image.affine:
        if len(ours) != len(theirs):
            return False
        (ours, here), (theirs, there) = _corners(ours, mask.affine), _corners(theirs, image.affine)
        pixel = min(spacing_of(image.affine))
        return ours == theirs and bool(np.linalg.norm(here - there, axis=1).max() <= _OFF * pixel)
    # Only an affine tells how a volume is turned, so one that has none cannot be matched to one that has.
    if (mask.affine and len(ours) > 2) or (image.affine and len(theirs) > 2):
        return False
    # NumPy does not say which axis holds the channels.
    return ours == theirs or (image.axes.startswith("n") and ours in (theirs[1:], theirs[:-1]))


def _corners(shape: tuple[int, ...], affine: Sequence[float]) -> tuple[tuple[int, ...], Array]:
    turned, affine = upright(np.broadcast_to(0, shape), affine)
    ends = np.array(list(product(*((0, size) for size in turned.shape))))
    matrix = np.reshape(affine, (3, 4))
    return turned.shape, ends @ matrix[:, : len(shape)].T + matrix[:, 3]
