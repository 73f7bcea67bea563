"""Which pixels a model has marked, from the array that it gave or the file that it wrote."""

from typing import Any

import numpy as np

from .contract import BadOutput, Masks
from .masks import pack_mask, structures_in
from .readers import Decoded, same_grid
from .readers.grids import Grid

_ROUNDING = 1e-3
_CUT = 0.5


def mask_from_file(mask: Decoded, image: Grid, masks: Masks) -> str:
    """Packed, if it lies on the image's grid."""
    if not same_grid(mask, image):
        placed = ", and the same affine" * bool(image.affine)
        raise BadOutput(
            f"A mask of the shape {mask.shape} does not lie on the grid of its image, of {image.shape}. "
            f"The guard never resamples: give one number for each of the image's pixels{placed}."
        )
    return pack_mask(_of_labels(mask.values, masks), mask.affine)


def mask_from_array(values: Any, image: Grid, masks: Masks) -> str:
    """Packed, from a value for each pixel, or from a chance for each pixel and structure."""
    return pack_mask(_marks(_by_channel(values, image, masks), masks), image.affine)


def _by_channel(values: Any, image: Grid, masks: Masks) -> Any:
    grid = tuple(size for size, axis in zip(image.shape, image.axes, strict=True) if axis != "c")
    counts = (1, len(masks.channels), len(masks.channels) + 1)
    grids = [grid]
    if image.axes.startswith("nnn"):  # NumPy does not say whether an axis holds channels
        several = len(masks.channels) > 1 and values.dtype.kind == "f"
        grids = [grid[1:], grid[:-1], grid] if several else [grid, grid[1:], grid[:-1]]
    for each in grids:
        if values.shape == each:
            return values[None]
        first = values.shape[1:] == each and values.shape[0] in counts
        last = values.shape[:-1] == each and values.shape[-1] in counts
        if first != last or (first and values.size == 1):
            return values if first else np.moveaxis(values, -1, 0)
    raise BadOutput(
        f"The model's mask has the shape {values.shape}, for an image of {image.shape}. The guard never "
        f"resamples: give {grid}, or that with {counts[1]} or {counts[2]} channels before or after it."
    )


def _marks(values: Any, masks: Masks) -> Any:
    count = len(masks.channels)
    if len(values) == 1 and values.min() >= 0 and (values.dtype.kind != "f" or not (values % 1).any()):
        return _of_labels(values[0], masks)
    if not -_ROUNDING <= values.min() <= values.max() <= 1 + _ROUNDING:
        raise BadOutput(
            "The model's output is neither a mask nor chances from 0 to 1. If it is logits, put the sigmoid "
            "or the softmax inside the model."
        )
    if len(values) < count:
        raise BadOutput(f"The model gives one chance for each pixel, and there are {count} structures.")
    if len(values) > count and np.abs(values.sum(axis=0, dtype=np.float32) - 1).max() > 10 * _ROUNDING:
        raise BadOutput(
            f"The model gives {count + 1} channels, so the first is taken for the background, but they do "
            "not add up to 1. End it with a softmax, or give one channel for each structure."
        )
    return values[-count:][list(masks.channels)] > _CUT


def _of_labels(labels: Any, masks: Masks) -> Any:
    marked = labels[labels != 0]
    found = {int(marked[0])} if marked.size and (marked == marked[0]).all() else {*np.unique(marked).tolist()}
    if masks.values and found <= {*masks.values}:
        return structures_in(labels, masks.values)
    # A lone structure may be marked with 1 too. Several values could be anything, such as greys.
    if len(masks.channels) == 1 and (found == {1} if masks.values else len(found) <= 1):
        return structures_in(labels, None)
    wanted = ", ".join(map(str, masks.values)) if masks.values else "one other value"
    raise BadOutput(
        f"A mask holds the values {', '.join(f'{x:g}' for x in sorted(found)[:8])}. Give only 0 and {wanted}."
    )
