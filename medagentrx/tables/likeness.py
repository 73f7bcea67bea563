"""The same image under another name, or saved again."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from medagentrx.errors import InputError
from medagentrx.stats.likeness import SIGNATURE, alike
from medagentrx.tables.files import File


def copies(ours: Sequence[str | None], theirs: Sequence[str | None] | None = None) -> list[tuple[int, int]]:
    """Pairs of places in the two columns. Each row that has a copy is in at least one pair.

    With no `theirs`, they are the copies within one column, with the earlier row first.
    """
    rows, signatures = _signatures(ours)
    if theirs is None:
        return sorted(
            {
                (rows[min(pair)], rows[max(pair)])
                for pair in alike(signatures, signatures)
                if len(set(pair)) == 2
            }
        )
    others, their_signatures = _signatures(theirs)
    pairs = alike(signatures, their_signatures) | {(i, j) for j, i in alike(their_signatures, signatures)}
    return sorted((rows[i], others[j]) for i, j in pairs)


def _signatures(cells: Sequence[str | None]) -> tuple[list[int], NDArray[Any]]:
    """Of the rows that have a file."""
    rows = [row for row, cell in enumerate(cells) if cell]
    try:
        each = [base64.b64decode(File.of(cell).signature) for cell in cells if cell]
        found = np.frombuffer(b"".join(each), SIGNATURE)
        numbers = (found[name] for name in ("grain", "sketch"))
        if all(len(one) == SIGNATURE.itemsize for one in each) and all(
            np.isfinite(one).all() for one in numbers
        ):
            return rows, found
    except (ValueError, TypeError):
        pass
    raise InputError("A file has no signature by which to find its copies. Give the file's path.")
