"""Array types, and the products that the statistics share."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Bools: TypeAlias = NDArray[np.bool_]
Ints: TypeAlias = NDArray[np.integer[Any]]


def dot(a: Floats, b: Floats) -> float:
    """`a @ b` without BLAS, whose threads cost more than they save here and change the last bits."""
    return float(np.einsum("i,i", a, b))


def cubes(a: Floats) -> float:
    return float(np.einsum("i,i,i", a, a, a))
