"""Which rows of one table recur in another, and whether chance can explain it.

A column is a vector of codes, one for each distinct value, over the rows of both tables: the `held`
rows of the protected table first. A pattern is a distinct combination of codes.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from medagentrx.stats.arrays import Bools, Floats, Ints

MISSING = 0
"""The code of a missing value."""

_LEVEL = 0.01
"""A match is distinctive if chance would give one as rare in at most this share of pairs of tables."""


@dataclass(frozen=True)
class Matches:
    """How many held rows recur in another table, and how far chance explains that."""

    rows: int = 0
    """Held rows that recur in the other table."""
    distinctive: int = 0
    """Those of them that are too rare to recur by chance."""
    excess_p: float = 1.0
    """The chance of so many matches, if the two tables were a random split of their rows."""
    repeats: int = 0
    """Rows that repeat another of their own table, which shows how readily rows coincide."""


def _refined(cells: Ints, column: Ints) -> Ints:
    return np.unique(cells.astype(np.int64) * (int(column.max()) + 1) + column, return_inverse=True)[1]


def matches(columns: Iterable[Ints], held: int) -> Matches:
    """Stops reading columns once no row can match, which for most clean tables is after a few."""
    read: list[Ints] = []
    pattern: Ints = np.zeros(1, dtype=np.intp)
    for column in columns:
        pattern = _refined(pattern, column)
        read.append(column)
        here, there = (np.bincount(part, minlength=len(pattern)) for part in (pattern[:held], pattern[held:]))
        if not np.any((here > 0) & (there > 0)):
            return Matches()
    if not read:
        return Matches()
    examples = np.unique(pattern, return_index=True)[1]
    here, there = here[: len(examples)], there[: len(examples)]
    rare = _distinctive([column[examples] for column in read])
    repeats = len(pattern) - int(np.count_nonzero(here)) - int(np.count_nonzero(there))
    return Matches(
        int(here[there > 0].sum()), int(here[(there > 0) & rare].sum()), _excess_p(here, there), repeats
    )


def _excess_p(here: Ints, there: Ints) -> float:
    """Of the patterns that occur just twice, a known share falls one in each table. A leak adds to it."""
    m, n, twice = int(here.sum()), int(there.sum()), here + there == 2
    across = int(np.count_nonzero(twice & (here == 1)))
    share = 2 * m * n / ((m + n) * (m + n - 1))
    return float(special.bdtrc(across - 1, int(twice.sum()), share)) if across else 1.0


def _distinctive(columns: Sequence[Ints]) -> Bools:
    """Whether each pattern is so rare that no two rows would share its like by chance.

    Multiplying the frequencies of single values would call a row rare for having ten symptoms that
    always go together. So columns are gathered into blocks, each just large enough to single out half
    of the patterns, and frequencies are counted within a block and multiplied only between blocks.
    Patterns are counted once each, so copies of a leaked row cannot make it look common.
    """
    patterns = len(columns[0])
    bits = np.zeros(patterns)
    empty = np.zeros(patterns, dtype=np.intp)
    cells: Ints = empty
    known = np.zeros(patterns, dtype=np.bool_)
    ordered = _unlike(columns)
    for count, column in enumerate(ordered, 1):
        cells, known = _refined(cells, column), known | (column != MISSING)
        sizes = np.bincount(cells)
        if 2 * np.count_nonzero(sizes == 1) >= patterns or count == len(ordered):
            bits += known * _surprise(sizes)[cells]
            cells, known = empty, np.zeros_like(known)
    # Chance matches to expect among patterns at least as rare, were the rows split evenly: the worst case.
    chance = np.exp2(-bits.round(6))
    rising = np.sort(chance)
    expected = np.cumsum(rising)[np.searchsorted(rising, chance, side="right") - 1] * patterns / 4
    return np.asarray(expected <= _LEVEL)


def _unlike(columns: Sequence[Ints]) -> list[Ints]:
    """Finest first, without those that only restate another, as a logarithm or a change of units does.

    Two columns with no repeated value split the rows alike whatever they hold, so order must agree too.
    """
    kept: dict[bytes, Ints] = {}
    for column in columns:
        reverse = np.where(column == MISSING, MISSING, column.max() + 1 - column).astype(column.dtype)
        kept.setdefault(min(column.tobytes(), reverse.tobytes()), column)
    return sorted(kept.values(), key=lambda column: -int(column.max()))


def _surprise(sizes: Ints) -> Floats:
    """For each cell, `-log2` of the chance that another row falls in it.

    A cell of one takes Good and Turing's estimate. A crowded fullest cell counts for nothing,
    because defaults and imputed values fill the same cell of every block at once.
    """
    ones, twos = int(np.sum(sizes == 1)), int(np.sum(sizes == 2))
    others = np.where(sizes > 1, sizes - 1, min(2 * (twos + 1) / max(ones, 1), 1.0))
    crowded = (sizes == sizes.max()) & (sizes > max(2, 3 * np.median(sizes)))
    return np.asarray(np.where(crowded, 0.0, np.log2(sizes.sum() / others)))
