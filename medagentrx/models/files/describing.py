"""What an agent may know of a column of files, and made-up files that fit it."""

import base64
import json
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from medagentrx.models.files.finding import digest
from medagentrx.models.files.reading import require_readers
from medagentrx.models.worker.readers import Decoded, readers
from medagentrx.models.worker.readers.steps import facts
from medagentrx.tables.files import File

_T = TypeVar("_T", bound=Hashable)
_FEWEST = 5
"""How many cases must share a fact for it to be told."""
_MOST_SHAPES = 4
_DIFFERENT, _MADE_UP_VALUES = 16, 1 << 24
"""How many made-up files differ, unless together they would hold more values than this."""


def described(cells: Iterable[str | None]) -> dict[str, Any]:
    """The commonest form of file in a column, with any others under `also`. Empty if there is no file.

    A size that varies is given as two bounds, which are powers of 2. `shapes` are the commonest ones.
    """
    forms: dict[tuple[str, str, str], list[File]] = {}
    for file in map(File.of, filter(None, cells)):
        forms.setdefault((file.kind, file.axes, file.dtype), []).append(file)
    if not forms:
        return {}
    first, *others = sorted(forms.values(), key=len, reverse=True)
    also = [_form(files) for files in others if len(files) >= _FEWEST]
    return _form(first) | ({"also": also} if also else {})


def _form(files: Sequence[File]) -> dict[str, Any]:
    first, rank = files[0], min(_FEWEST, (len(files) + 1) // 2) - 1
    low, high = sorted(file.low for file in files)[rank], sorted(file.high for file in files)[-1 - rank]
    low, high = -_rounded_up(-low), _rounded_up(high)
    if np.dtype(first.dtype).kind != "f":
        low, high = max(int(low), np.iinfo(first.dtype).min), min(int(high), np.iinfo(first.dtype).max)
    sizes = [sorted(each) for each in zip(*(file.shape for file in files), strict=True)]
    told: dict[str, Any] = {
        "kind": first.kind,
        "axes": first.axes,
        "dtype": first.dtype,
        "range": [low, high],
    }
    told["shape"] = [
        each[0]
        if each[0] == each[-1]
        else [1 << each[rank].bit_length() - 1, 1 << (each[-1 - rank] - 1).bit_length()]
        for each in sizes
    ]
    told["shapes"] = [list(shape) for shape in _shared([file.shape for file in files])[:_MOST_SHAPES]]
    if spacings := [file.spacing for file in files if file.spacing]:
        usual = _shared([tuple(float(f"{each:.9g}") for each in one) for one in spacings])
        told["spacing"] = (
            list(usual[0]) if usual else [float(f"{each:.1g}") for each in np.median(spacings, 0)]
        )
    if channels := _shared([file.channels for file in files if file.channels]):
        told["channels"] = list(channels[0])
    return told


def _shared(values: Sequence[_T]) -> list[_T]:
    """Those that enough cases have, with the commonest first."""
    return [value for value, count in Counter(values).most_common() if count >= min(_FEWEST, len(values))]


def _rounded_up(value: float) -> float:
    """To one significant figure."""
    unit = 10.0 ** math.floor(math.log10(abs(value))) if abs(value) > 1e-300 else 1
    return float(f"{math.ceil(value / unit) * unit:.1g}")


def made_up(cells: Iterable[str | None], n: int, tags: Sequence[str] = ()) -> list[str]:
    """`n` cells that hold their own files. They are made from `described` alone, so they are no secret."""
    made = _different(json.dumps(described(cells)), min(n, _DIFFERENT), tuple(tags))
    return [made[row % len(made)] for row in range(n)]


@lru_cache(8)
def _different(description: str, most: int, tags: tuple[str, ...]) -> list[str]:
    """Remembered, since each request rehearses on them, and a whole CT takes seconds to write."""
    told = json.loads(description)
    forms = [(form, shape) for form in (told, *told.get("also", ())) for shape in _shapes(form)]
    require_readers(form["kind"] for form, _ in forms)
    room = max(2, _MADE_UP_VALUES // max(math.prod(shape) for _, shape in forms))
    return [_made(*forms[seed % len(forms)], seed, tags) for seed in range(min(most, room))]


def _shapes(form: dict[str, Any]) -> list[tuple[int, ...]]:
    """If sizes vary, so do these, so that a model that takes only one size fails for free."""
    bounds = [each if isinstance(each, list) else [each, each] for each in form["shape"]]
    shapes = list(map(tuple, form["shapes"])) or [
        tuple(max(2, low) if low < high else low for low, high in bounds)
    ]
    varies = [axis for axis, each in enumerate(form["shape"]) if isinstance(each, list)]
    if len(shapes) == 1 and (axes := [axis for axis in varies if form["axes"][axis] != "c"]):
        longer = (size + 32 * (axis == axes[0]) for axis, size in enumerate(shapes[0]))
        shapes.append(tuple(longer))
    return shapes


def _made(form: dict[str, Any], shape: tuple[int, ...], seed: int, tags: Sequence[str]) -> str:
    # Flat patches, since they take little room once they are compressed.
    low, high = form["range"]
    patches = np.random.default_rng(seed).uniform(low, high, [min(size, 8) for size in shape])
    values = patches.astype(form["dtype"])
    for axis, size in enumerate(shape):
        values = values.take(np.arange(size) * values.shape[axis] // size, axis)
    channels = tuple(form.get("channels", ()))
    made = Decoded(
        values, form["axes"], tuple(form.get("spacing", ())), channels=channels * (len(channels) == shape[-1])
    )
    content = readers()[form["kind"]].written(made, tags)
    data = tuple(base64.b64encode(each).decode() for each in content)
    found = facts(form["kind"], content, signed=False)  # in this process, since the guard wrote it
    return File(
        kind=form["kind"], sha256=digest(content), data=data, size=sum(map(len, content)), **found
    ).cell
