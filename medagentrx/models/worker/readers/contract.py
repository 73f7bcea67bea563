"""What a reader must provide, and what it gives."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from numpy.typing import NDArray

from ..contract import Unusable

MOST_VALUES = 1 << 28
"""Of one case: 1,024 slices of 512 by 512."""
STEM = "case"
"""What a cleaned file must be called, since a WFDB header names its record."""

Array: TypeAlias = NDArray[Any]
Members: TypeAlias = Sequence[bytes]
Named: TypeAlias = list[tuple[str, bytes]]
"""Members, each with its suffix. The slices of a series share one, and are in order."""


class Unreadable(Unusable):
    """The text goes on from "The file", with the cause and the fix."""

    def __str__(self) -> str:
        return f"The file {self.args[0]}"


@dataclass(frozen=True)
class Decoded:
    """A case's values, in the file's own units. `tables.files.File` explains the fields that it shares."""

    values: Array
    axes: str
    spacing: tuple[float, ...] = ()
    affine: tuple[float, ...] = ()
    channels: tuple[str, ...] = ()
    step: float = 0.0
    """Between one value that the file can hold and the next, if they are evenly spaced."""
    loss: tuple[float, ...] = ()
    """After lossy compression, the step to which each of a block's 8 by 8 frequencies was rounded."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the values."""
        return self.values.shape


@dataclass(frozen=True)
class Reader:
    """To add one, put a module with a `READER` in `kinds/`, and an example in `test_readers.py`."""

    name: str
    recognises: Callable[[bytes], bool]
    """Given the first member. This runs in the guard's process, so it only looks at the bytes."""
    decode: Callable[[Members], Decoded]
    cleaned: Callable[[Members, Sequence[str]], Named]
    """The same values, with nothing else that could tell a label but the approved tags."""
    written: Callable[[Decoded, Sequence[str]], list[bytes]]
    """A made-up file with those values, and with some value for each tag."""
    needs: tuple[str, ...] = ()
    """The modules that must be installed."""
    extra: str = "images"
    companions: Callable[[bytes], list[str]] | None = None
    """The names of the other members, which lie beside the first. This runs in the guard's process too."""


def require_bounded(*shape: int) -> None:
    """Call this with what a header declares, before any value is unpacked."""
    if not 0 < math.prod(map(int, shape)) <= MOST_VALUES:
        sizes = " by ".join(map(str, shape))
        raise Unreadable(f"holds {sizes} values. A case must have from 1 to {MOST_VALUES:,}.")
