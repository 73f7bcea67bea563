"""Array types, and the products that the statistics share."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Bools: TypeAlias = NDArray[np.bool_]
Ints: TypeAlias = NDArray[np.integer[Any]]

_BLOCK = 1 << 14


def blocks(rows: int) -> Iterator[slice]:
    """Pieces whose temporaries stay in the processor's cache."""
    return (slice(start, start + _BLOCK) for start in range(0, rows, _BLOCK))


def dot(a: Floats, b: Floats) -> float:
    """`a @ b` without BLAS, whose threads cost more than they save here and change the last bits."""
    return float(np.einsum("i,i", a, b))


def cubes(a: Floats) -> float:
    """The sum of cubes, without a temporary array."""
    return float(np.einsum("i,i,i", a, a, a))
