"""What the guard can ask of a reader's process. A request lists each file's kind and number of members."""

import json
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from ..masks import grades, structures_in, unpack_mask
from . import cleaned, decode, read_mask
from .contract import Array, Members, Unreadable
from .grids import spacing_of, upright
from .overlays import drawn
from .signatures import signature

_Answer: TypeAlias = tuple[Any, list[Any]]
_Files: TypeAlias = list[tuple[str, Members]]
_MOST_MASK_VALUES = 256
_ENOUGH_BYTES = 32 << 20


def facts(kind: str, members: Members, mask: bool = False, signed: bool = True) -> dict[str, Any]:
    """The fields of a `File` that only a reader can find."""
    found = read_mask(members, kind) if mask else decode(kind, members)
    values = found.values
    finite = values if np.isfinite(values).all() else values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    told = {name: getattr(found, name) for name in ("shape", "axes", "spacing", "affine", "channels")}
    told |= {"dtype": values.dtype.name, "low": low, "high": high}
    if not mask:
        return told | {"signature": signature(found) if signed else ""}
    marks, counts = np.unique(values[values > 0], return_counts=True)
    if len(marks) > _MOST_MASK_VALUES:
        raise Unreadable(f"has {len(marks):,} different values, so it seems to be an image and not a mask.")
    return told | {"counts": dict(zip(map(str, marks.tolist()), counts.tolist(), strict=True))}


def _describe(files: _Files, mask: bool) -> _Answer:
    return facts(*files[0], mask), []


def _decode(files: _Files, mask: bool) -> _Answer:
    found = read_mask(files[0][1], files[0][0]) if mask else decode(*files[0])
    told = {**vars(found), "values": [found.values.dtype.str, found.shape]}
    return told, [np.ascontiguousarray(found.values).reshape(-1)]


def _clean(files: _Files, tags: list[str]) -> _Answer:
    suffixes, members = zip(*cleaned(*files[0], tags), strict=True)
    return suffixes, list(members)


def _grade(
    files: _Files, output: str, values: list[int] | None, tolerance: float, pixel: list[float]
) -> _Answer:
    found = read_mask(files[0][1], files[0][0])
    reference, affine = upright(found.values, found.affine)
    spacing = spacing_of(affine)[: reference.ndim] if affine else found.spacing or pixel
    wanted = structures_in(reference, values)
    marks = _marks(output, wanted)
    spacing = spacing if len(spacing) == reference.ndim else [1.0] * reference.ndim
    return [grades(*pair, spacing, tolerance) for pair in zip(marks, wanted, strict=True)], []


def _overlay(files: _Files, outputs: list[str], values: list[int] | None) -> _Answer:
    mask = read_mask(files[1][1], files[1][0])
    wanted = structures_in(upright(mask.values, mask.affine)[0], values)
    return None, [drawn(decode(*files[0]), wanted, [_marks(each, wanted) for each in outputs])]


def _marks(output: str, wanted: Array) -> Array:
    """An axis of size 1 may be a channel or not, since NumPy does not say."""
    marks = unpack_mask(output)
    if len(marks) != len(wanted) or marks.squeeze().shape != wanted.squeeze().shape:
        raise Unreadable(f"has structures of the shape {wanted.shape}, and the model's are {marks.shape}.")
    return marks.reshape(wanted.shape)


_JOBS: dict[str, Callable[..., _Answer]] = {
    "describe": _describe,
    "decode": _decode,
    "clean": _clean,
    "grade": _grade,
    "overlay": _overlay,
}


def read(header: dict[str, Any], parts: list[memoryview]) -> tuple[dict[str, Any], list[Any]]:
    """Do one job for each case, until one is unreadable or the answer is long. Its first part is JSON."""
    members: Iterator[bytes] = map(bytes, parts)
    told, made, answer = [], [], {}
    for kinds, options in header["cases"]:
        files = [(kind, list(islice(members, count))) for kind, count in kinds]
        try:
            said, more = _JOBS[header["job"]](files, **options)
        except Unreadable as error:
            answer["unreadable"] = error.args[0]
            break
        told.append((said, len(more)))
        made += more
        if sum(memoryview(each).nbytes for each in made) > _ENOUGH_BYTES:
            break
    return answer, [json.dumps(told).encode(), *made]
