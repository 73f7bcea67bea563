"""Images and signals as arrays. See `docs/reference/files.md`. Each function raises only `Unreadable`."""

import importlib
import pkgutil
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

import numpy as np

from . import kinds
from .contract import STEM, Decoded, Members, Named, Reader, Unreadable
from .grids import same_grid
from .pictures import picture

__all__ = [
    "STEM",
    "Decoded",
    "Unreadable",
    "cleaned",
    "decode",
    "kind_of",
    "read_mask",
    "readers",
    "same_grid",
]

_MOST_MASK_VALUE = 65_535


@cache
def readers() -> dict[str, Reader]:
    """Each reader, by its name."""
    found = pkgutil.iter_modules(kinds.__path__, f"{kinds.__name__}.")
    return {each.name: each for each in (importlib.import_module(module.name).READER for module in found)}


def kind_of(first: bytes) -> str:
    """The name of the reader for a file, by its content. This only looks at the bytes."""
    for name, reader in readers().items():
        if reader.recognises(first):
            return name
    raise Unreadable("is not PNG, JPEG, DICOM, NIfTI, a WFDB header or NumPy's .npy. Save it as one of them.")


def decode(kind: str, members: Members) -> Decoded:
    """The values of one case."""
    with _reading(kind):
        found = readers()[kind].decode(members)
    values = found.values
    if values.dtype.kind not in "biuf" or values.dtype.itemsize > 8:
        raise Unreadable(f"holds values of the type {values.dtype!s:.60}. Save it with plain numbers.")
    if not (np.isfinite([*found.spacing, *found.affine]).all() and min(found.spacing, default=1) > 0):
        raise Unreadable("has a spacing or a position that cannot be right. Correct its header.")
    if values.dtype.kind == "b" or not values.dtype.isnative:
        plain = np.dtype(np.uint8) if values.dtype.kind == "b" else values.dtype.newbyteorder("=")
        return replace(found, values=values.astype(plain))
    return found


def cleaned(kind: str, members: Members, tags: Sequence[str] = ()) -> Named:
    """What a program may be given. `tags` are the approved DICOM keywords."""
    with _reading(kind):
        return readers()[kind].cleaned(members, tags)


def read_mask(members: Members, kind: str | None = None) -> Decoded:
    """A whole number for each pixel, with no axis of channels."""
    kind = kind or kind_of(members[0])
    with _reading(kind):
        found = picture(members[0], "PNG", indexes=True) if kind == "png" else decode(kind, members)
    if found.loss:
        raise Unreadable("is a mask with lossy compression, which blurs its values. Save it as PNG or NIfTI.")
    values = found.values
    if found.axes.endswith("c"):
        # Grey is often saved as three equal channels, with or without an alpha that is the same all over.
        if kind == "png" and values.shape[-1] in (2, 4) and np.ptp(values[..., -1]) == 0:
            values = values[..., :-1]
        if (values != values[..., :1]).any():
            raise Unreadable("is a mask whose channels differ. Give one number for each pixel.")
        values = values[..., 0]
    if not 1 <= values.ndim <= 3:
        raise Unreadable(f"is a mask with {values.ndim} axes. Give one number for each pixel.")
    with np.errstate(invalid="ignore"):
        whole = np.rint(values) if values.dtype.kind == "f" else values
        # NIfTI may store whole numbers with a slope, which leaves them a little off.
        if not 0 <= whole.min() <= whole.max() <= _MOST_MASK_VALUE or abs(values - whole).max() > 0.01:
            raise Unreadable(f"is a mask, so it must hold only whole numbers from 0 to {_MOST_MASK_VALUE:,}.")
    values = whole.astype(np.uint8 if whole.max() < 256 else np.uint16)
    return replace(found, values=values, axes=found.axes.removesuffix("c"), channels=())


@contextmanager
def _reading(kind: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Unreadable:
        raise
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise Unreadable(f"cannot be read as {kind} ({cause:.300}). Export it again.") from None
