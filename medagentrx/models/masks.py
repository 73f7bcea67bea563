"""Grading a model's masks, and drawing them. A reference is decoded only where no model runs."""

from collections.abc import Iterable, Sequence

import numpy as np

from medagentrx.models.failures import require
from medagentrx.models.files import Reading
from medagentrx.models.sandbox import Hidden
from medagentrx.stats.arrays import Floats
from medagentrx.tables.files import File, FileSpec


def graded(
    outputs: Sequence[str],
    references: Sequence[str],
    *,
    values: Sequence[int] | None,
    tolerance: float,
    spec: FileSpec,
    hidden: Hidden = (),
    images: Sequence[str | None] | None = None,
) -> Floats:
    """Dice and surface Dice, by case, structure and then those two. Raises `BadFile` or `FileChanged`.

    `values` are the structures' values in a reference. With none, the one structure is all that is not 0.
    `tolerance` is in the reference's spacing, or else in that of the case's image, or else in pixels.
    """
    marks = None if values is None else [int(value) for value in values]
    pixels = (
        [()] * len(outputs) if images is None else [File.of(each).spacing if each else () for each in images]
    )
    with Reading(spec, hidden) as reading:
        cases = (
            reading.case(row, File.of(cell), output=output, values=marks, tolerance=tolerance, pixel=pixel)
            for row, (output, cell, pixel) in enumerate(zip(outputs, references, pixels, strict=True))
        )
        grades = [told for _, told, _ in reading.each("grade", cases)]
    return np.array(grades, np.float64).reshape(len(outputs), 1 if marks is None else len(marks), 2)


def overlays(
    cases: Iterable[tuple[str, str, Sequence[str]]],
    *,
    values: Sequence[int] | None,
    spec: FileSpec,
    hidden: Hidden = (),
) -> list[bytes]:
    """A small PNG for each image, reference and outputs: the bare image, then a panel for each output.

    Green is marked rightly, blue is missed, and orange is marked wrongly. A volume shows the slice on which
    the first output errs most.
    """
    require(["PIL"], "A picture of a mask", "images")
    marks = None if values is None else [int(value) for value in values]
    with Reading(spec, hidden) as reading:
        jobs = (
            reading.case(row, File.of(image), File.of(reference), outputs=list(outputs), values=marks)
            for row, (image, reference, outputs) in enumerate(cases)
        )
        return [bytes(made[0]) for _, _, made in reading.each("overlay", jobs)]


def overlay(
    image: str,
    reference: str,
    outputs: Sequence[str],
    *,
    values: Sequence[int] | None,
    spec: FileSpec,
    hidden: Hidden = (),
) -> bytes:
    """One of `overlays`."""
    return overlays([(image, reference, outputs)], values=values, spec=spec, hidden=hidden)[0]
