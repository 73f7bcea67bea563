"""Features whose means differ between the training rows and the test set. A warning, for the supervisor."""

import math

import numpy as np

from medagentrx.criteria.label_free.verdict import Reason
from medagentrx.outcomes.cohort import Rows
from medagentrx.outcomes.trial import Training
from medagentrx.stats.arrays import Floats
from medagentrx.tables.columns import Column, levels_of
from medagentrx.tables.files import is_file

MAX_DIFFERENCE = 0.1
_MAX_LEVELS = 50


def _standardised(gap: float, variance: float, other_variance: float) -> float:
    spread = math.sqrt((variance + other_variance) / 2)
    return abs(gap) / spread if spread else math.inf if gap else 0.0


def _of_shares(p: float, q: float) -> float:
    return _standardised(p - q, p * (1 - p), q * (1 - q))


def _of_numbers(a: Floats, b: Floats) -> float:
    known_a, known_b = a[np.isfinite(a)], b[np.isfinite(b)]
    missing = _of_shares(len(known_a) / len(a), len(known_b) / len(b))
    if min(len(known_a), len(known_b)) < 2:
        return missing
    gap = float(known_a.mean() - known_b.mean())
    return max(missing, _standardised(gap, float(known_a.var(ddof=1)), float(known_b.var(ddof=1))))


def _shares(column: Column) -> dict[str, float]:
    codes, names = levels_of(column)
    return dict(zip(names, (np.bincount(codes) / len(codes)).tolist(), strict=True))


def mean_difference(a: Column, b: Column) -> float:
    """The standardised mean difference: the largest over the values, missingness, or a text's levels."""
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return _of_numbers(a, b)
    ours, theirs = _shares(a), _shares(b)
    if len(ours | theirs) > _MAX_LEVELS:  # free text or an id, whose levels mean nothing
        return 0.0
    return max(_of_shares(ours.get(name, 0.0), theirs.get(name, 0.0)) for name in ours | theirs)


def imbalances(training: Training, rows: Rows) -> list[Reason]:
    """DATA-005, if any feature that both tables hold differs by more than `MAX_DIFFERENCE`."""
    plain = (name for name, column in rows.features.items() if not is_file(str(column[0])))
    shared = (name for name in plain if name in training.features)
    differences = {name: mean_difference(training.features[name], rows.features[name]) for name in shared}
    listed = ", ".join(f"{name} ({size:.2f})" for name, size in differences.items() if size > MAX_DIFFERENCE)
    if not listed:
        return []
    return [
        Reason(
            "DATA-005",
            f"Training and test rows differ by a standardised mean difference above {MAX_DIFFERENCE} in: "
            f"{listed}. Confirm that both come from the intended population.",
        )
    ]
