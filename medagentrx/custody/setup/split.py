"""Whether to seal a release set, and which rows go in it."""

import math
from dataclasses import dataclass

import numpy as np

from medagentrx.criteria.metrics import METRICS
from medagentrx.data.cohort import Cohort
from medagentrx.errors import InputError
from medagentrx.stats.arrays import Bools
from medagentrx.stats.estimate import critical_value

_LEAST_UNFLOORED = 200
"""Rows, for an unbounded loss, which has no SE floor to go by."""


@dataclass(frozen=True)
class Split:
    """How the cohort is divided, and the reason in words."""

    sealed: Bools | None
    """The rows of the release set, if there is one."""
    why: str


def _worth(cohort: Cohort, part: Bools) -> int:
    """How many independent rows the smallest class of any endpoint is worth, among those rows."""
    sizes = []
    for endpoint in cohort.endpoints:
        design, events = endpoint.whole.design, endpoint.task.events(endpoint.y)
        classes = [part] if events is None else [part & events, part & ~events]
        sizes += [design.effective_size(design.weights * members) for members in classes]
    return round(min(sizes))


def choose_split(
    cohort: Cohort, choice: str, level: float, margin: float, seed: int | None, max_error: float | None
) -> Split:
    """Half the patients, drawn without regard to labels, so that being in a set says nothing of them.

    A part is large enough if, under the SE floor, a model equal to the previous one can pass on it.
    """
    patients = np.arange(len(cohort)) if cohort.clusters is None else cohort.clusters
    count = int(patients.max()) + 1
    sealed = (np.random.default_rng(seed).permutation(count) < count // 2)[patients]
    worst = METRICS[cohort.task.usual_metric](max_error=max_error).worst_loss(cohort.task)
    needed = math.ceil(critical_value(level) ** 2 * (worst - margin) / margin) if worst else _LEAST_UNFLOORED
    least = min(_worth(cohort, part) for part in (sealed, ~sealed))
    plain_rows = not any(each.whole.weighted or each.cluster_by for each in cohort.endpoints)
    unit = ("" if plain_rows else "independent ") + ("rows of each class" if cohort.event_count else "rows")
    sizes = f"each half keeps at least {least:,} {unit}"
    if choice == "sealed" and least < 2:
        raise InputError(f"The cohort is too small to split: {sizes}. Use `--reuse adjusted`.")
    if choice == "sealed" or (choice == "auto" and least >= needed):
        return Split(sealed, f"Sealed half the cohort as a release set, which looks never read: {sizes}.")
    reason = "as you asked" if choice == "adjusted" else f"as the cohort is too small to split ({sizes})"
    why = f"Chose `reuse: adjusted`, {reason}. A formal check pays for what the looks have told."
    return Split(None, why)
