"""Whether to seal a release set, and which rows go in it."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.errors import InputError
from medagentrx.stats.arrays import Bools, Ints
from medagentrx.stats.estimate import cluster_counts, critical_value

_LEAST_REGRESSION_ROWS = 200


@dataclass(frozen=True)
class Split:
    sealed: Bools | None
    """The rows of the release set, if there is one."""
    why: str


def _worth(y: Ints, patients: Ints, binary: bool) -> int:
    """How many independent rows the smaller class is worth."""
    classes = [patients[y == label] for label in (0, 1)] if binary else [patients]
    return min(round(cluster_counts(members)[1]) for members in classes)


def choose_split(
    table: pa.Table, cluster_by: str | None, choice: str, level: float, margin: float | None, seed: int | None
) -> Split:
    """Half the patients, drawn without regard to labels, so that being in a set says nothing of them.

    `margin` is that of the AUROC test, or None for regression. A part is large enough if, under the SE
    floor, a model equal to the previous one can pass on it.
    """
    y, binary = table["y_true"].to_numpy(), margin is not None
    names = table[cluster_by if cluster_by in table.column_names else "row_id"].combine_chunks()
    patients = pc.dictionary_encode(names).indices.to_numpy()
    count = int(patients.max()) + 1
    sealed = (np.random.default_rng(seed).permutation(count) < count // 2)[patients]
    needed = (
        math.ceil(critical_value(level) ** 2 * (1 - margin) / margin) if margin else _LEAST_REGRESSION_ROWS
    )
    least = min(_worth(y[part], patients[part], binary) for part in (sealed, ~sealed))
    unit = ("independent " if cluster_by else "") + ("rows of each class" if binary else "rows")
    sizes = f"each half keeps at least {least:,} {unit}"
    if choice == "sealed" and least < 2:
        raise InputError(f"The cohort is too small to split: {sizes}. Use `--reuse adjusted`.")
    if choice == "sealed" or (choice == "auto" and least >= needed):
        return Split(sealed, f"Sealed half the cohort as a release set, which looks never read: {sizes}.")
    reason = "as you asked" if choice == "adjusted" else f"as the cohort is too small to split ({sizes})"
    why = f"Chose `reuse: adjusted`, {reason}. A formal check pays for what the looks have told."
    return Split(None, why)
