"""Fixing a set and its comparators at their first use, and noticing a set that is an old one in disguise."""

from collections.abc import Callable

import numpy as np
import pyarrow.compute as pc

from medagentrx.books.accounts import Books
from medagentrx.books.records import Pin
from medagentrx.criteria.cohort import Cohort
from medagentrx.errors import InputError
from medagentrx.inputs.references import Inputs
from medagentrx.plan.model import Plan


def share_rows(a: Cohort, b: Cohort) -> bool:
    """Whether they have ids in common whose labels agree. Fresh cohorts often reuse the ids 1, 2, 3."""
    places = pc.index_in(a.rows.ids, value_set=b.rows.ids)
    ours = a.y[places.is_valid().to_numpy(zero_copy_only=False)]
    theirs = b.y[places.drop_null().to_numpy()]
    if not len(ours) or not (np.ptp(ours) and np.ptp(theirs)):
        return bool(len(ours)) and bool(np.array_equal(ours, theirs))
    return bool(abs(np.corrcoef(ours, theirs)[0, 1]) > 0.5)


def pin_of(books: Books, plan: Plan, inputs: Inputs, cohort_of: Callable[[str], Cohort]) -> Pin | None:
    """The entry that must come before `inputs` are used, or None if all that they name is pinned."""
    ref, pins = inputs.test_set, books.pins.get(inputs.test_set.labels)
    pinned = Inputs(ref, inputs.previous, inputs.anchor)
    if pins is not None:
        new_previous = inputs.previous is not None and inputs.previous.scores not in pins.lineage
        new = new_previous or (inputs.anchor and not pins.anchor) or dict(ref.pinned).keys() - pins.columns
        return Pin(pinned) if new else None
    kin = tuple(other for other in books.pins if share_rows(cohort_of(ref.labels), cohort_of(other)))
    if plan.fingerprints.intersection(kin):
        raise InputError(
            "Two of the plan's sets share rows, so what one tells gives the other away. "
            "Split the cohort so that no patient is in two, as `medagentrx init` does."
        )
    return Pin(pinned, kin)
