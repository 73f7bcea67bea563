"""A small picture of a case, with the reference and a model's mask drawn on it."""

from collections.abc import Sequence

import numpy as np

from .contract import Array, Decoded
from .grids import spacing_of, upright
from .pictures import saved

_SIDE = 192
_BOTH, _MISSED, _FALSE = (0, 158, 115), (86, 180, 233), (230, 159, 0)
"""Green, blue and orange, which those who are colour-blind can tell apart."""


def drawn(image: Decoded, wanted: Array, outputs: Sequence[Array]) -> bytes:
    """A PNG: the bare image, and then a panel for each output. A volume shows where the first errs most."""
    grid = wanted.shape[1:]
    volume = len(grid) == 3 and bool(image.affine)
    values, affine = upright(image.values, image.affine) if volume else (image.values, ())
    if values.shape[: len(grid)] != grid:
        values = np.moveaxis(values, 0, -1)
    layers = [values.reshape(*grid, -1), *(np.moveaxis(each, 0, -1) for each in (wanted, *outputs))]
    pixel = image.spacing[-2:] if len(image.spacing) > 1 else (1.0, 1.0)
    if volume:  # axial, as a radiologist sees it
        layers, pixel = (
            [each.transpose(2, 1, 0, 3)[:, ::-1, ::-1] for each in layers],
            spacing_of(affine)[1::-1],
        )
    if len(grid) == 3:
        errors = (layers[1] != layers[2]).sum((1, 2, 3)) if outputs else np.zeros(1)
        worst = (errors if errors.any() else layers[1].sum((1, 2, 3))).argmax()
        layers = [each[worst] for each in layers]
    if len(grid) == 1:
        layers, pixel = [each[None] for each in layers], (grid[0] / 8, 1)
    sides = np.multiply(layers[0].shape[:2], pixel)
    rows, columns = (
        (np.arange(count) * size // count)
        for size, count in zip(
            layers[0].shape, np.ceil(_SIDE * sides / sides.max()).astype(int), strict=False
        )
    )
    picture, truth, *marks = (each[rows][:, columns] for each in layers)
    panels = [bare := _shown(picture)]
    for each in marks:
        panel = bare.copy()
        for where, colour in ((each & truth, _BOTH), (truth & ~each, _MISSED), (each & ~truth, _FALSE)):
            panel[where.any(-1)] = 0.4 * bare[where.any(-1)] + 0.6 * np.array(colour)
        panels += [np.full((len(bare), 4, 3), 255, np.uint8), panel]
    return saved(np.hstack(panels), "PNG")


def _shown(picture: Array) -> Array:
    """In three channels of 8 bits."""
    picture = picture[..., :3] if picture.shape[-1] in (3, 4) else picture[..., [0, 0, 0]]
    if picture.dtype == np.uint8:
        return picture
    picture = np.nan_to_num(picture.astype(float), posinf=0, neginf=0)
    low, high = np.percentile(picture, [0.5, 99.5])
    shown: Array = 255 * np.clip((picture - low) / (high - low or 1), 0, 1)
    return shown.astype(np.uint8)
