"""Fixing a set and its comparators at their first use, and noticing patients whom another set holds."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import pyarrow.compute as pc

from medagentrx.errors import InputError
from medagentrx.outcomes.cohort import Cohort
from medagentrx.outcomes.task import columns_of
from medagentrx.plan.methods import Rule
from medagentrx.plan.model import Plan
from medagentrx.protocol.evidence.loader import Fetch, scores_on
from medagentrx.protocol.evidence.pieces import placeholders
from medagentrx.protocol.evidence.references import Inputs, SetRef
from medagentrx.protocol.records import Pin
from medagentrx.protocol.state import LedgerState
from medagentrx.stats.arrays import Bools, Floats
from medagentrx.tables.columns import Text
from medagentrx.tables.ids import loosely

CohortOf: TypeAlias = Callable[[SetRef], Cohort]

_ROWS_NAMED = 100
_SES, _FEWEST_TO_TELL = 4, 20


def everyone(ref: SetRef) -> SetRef:
    """All of a part's patients, with those who wait for an outcome, and without their features."""
    version = ref.version and replace(ref.version, unused=ref.version.erased)
    return replace(ref, features={}, other_features={}, weights=None, version=version)


def pin_of(state: LedgerState, plan: Plan, inputs: Inputs, cohort_of: CohortOf, fetch: Fetch) -> Pin | None:
    """The entry that must come before `inputs` are used, or None if all that they name is pinned.

    Raises `InputError` for a set that cannot serve, because another one holds some of its patients.
    """
    ref, pins = inputs.test_set, state.pins.get(inputs.test_set.labels)
    best = inputs.best if inputs.best and inputs.best.release is not None else None
    pinned = Inputs(ref, inputs.previous, inputs.anchor, best=best)
    if pins is None:
        earlier = _predecessors(state, plan, inputs, cohort_of, fetch)
        read = (cohort_of(state.ref_of(each)) for each in earlier if ref.version and state.was_read(each))
        pin: Pin | None = Pin(pinned, earlier, any(_alters(cohort_of(ref), theirs) for theirs in read))
    else:
        previous = inputs.previous
        new_previous = (
            previous
            and previous.scores != state.current(ref.labels)
            and pins.lineage.get(previous.scores) != state.release_of(ref.labels, previous)
        )
        new_best = best and best.scores not in pins.lineage
        new = (
            new_previous
            or new_best
            or (inputs.anchor and not pins.anchor)
            or dict(ref.pinned).keys() - pins.columns
            or (ref.version and ref.version != pins.version)
        )
        pin = Pin(pinned) if new else None
        if ref.version and not (pins.version or previous or dict(ref.pinned).keys() - pins.latest):
            return pin  # it only moves a part of format 1 into the store, as an erasure needs
    release_set = plan.release_test_set if Rule.RELEASE_SET_SHARES_NO_PATIENT.applies(state.method) else None
    if release_set and (pin or ref.labels == release_set.sha256):
        _require_sealed(state, plan, ref, cohort_of)
    return pin


def _with_patients(state: LedgerState, plan: Plan, fingerprint: str) -> SetRef:
    """A pinned set, with its column of patients if the ledger has one."""
    return everyone(state.ref_of(fingerprint, filter(None, [plan.cluster_by])))


def _patients(cohort: Cohort) -> Text | None:
    keys = cohort.rows.keys.get(cohort.cluster_by or "")
    return None if keys is None else cohort.remember("patients", lambda: loosely(keys))


def _require_sealed(state: LedgerState, plan: Plan, ref: SetRef, cohort_of: CohortOf) -> None:
    """Any patient in both the locked and the release set is one too many, whatever their labels."""
    pair = {plan.locked_test_set.sha256, plan.checked_set.sha256}
    if not plan.cluster_by or ref.labels not in pair or (other := min(pair - {ref.labels})) not in state.pins:
        return
    ours = cohort_of(ref)
    mine, theirs = _patients(ours), _patients(cohort_of(_with_patients(state, plan, other)))
    if mine is None or theirs is None:
        return
    if (shared := np.asarray(pc.is_in(mine, value_set=theirs))).any():
        role = "locked" if ref.labels == plan.locked_test_set.sha256 else "release"
        raise InputError(
            f"The release set is not sealed: it shares patients (`{plan.cluster_by}`) with the locked set. "
            f"In the {role} set those are {rows_named(ours, shared)}. Keep each patient in one set or, if "
            "they are other patients, give them other ids. Then lock that table in a revised plan."
        )


def _predecessors(
    state: LedgerState, plan: Plan, inputs: Inputs, cohort_of: CohortOf, fetch: Fetch
) -> tuple[str, ...]:
    """The earlier sets that this one is a new edition of, and whose spending it therefore inherits."""
    found, ref = [], inputs.test_set
    for other in state.pins:
        ours, theirs = cohort_of(ref), cohort_of(_with_patients(state, plan, other))
        a, b = (np.nan_to_num(each.task.as_one_number(each.y)) for each in (ours, theirs))
        shared = _shared_rows(ours.rows.ids, a, theirs.rows.ids, b)
        patients = _patients(ours), _patients(theirs)
        by_patient = Rule.SETS_COMPARED_BY_PATIENT.applies(state.method) and other not in plan.fingerprints
        if by_patient and all(p is not None for p in patients):
            shared |= _shared_rows(patients[0], a, patients[1], b)
        if ref.version and other not in plan.fingerprints and not shared.any():
            # Outcomes can be rewritten at will, so it takes the scores too to show that these are others.
            given = [inputs.previous.scores] if inputs.previous else []
            mine = [a, *(scores_on(fetch, ours, each) for each in given)]
            held = [b, *(scores_on(fetch, theirs, each) for each in state.pins[other].lineage)]
            for pair in (
                (ours.rows.ids, theirs.rows.ids),
                *[patients] * all(p is not None for p in patients),
            ):
                shared |= _unless_unrelated(pair[0], mine, pair[1], held)
        if not shared.any():
            continue
        if other in state.batches and other not in state.retracted:
            raise InputError(
                "This set holds patients that `medagentrx data add` has added already: "
                f"{rows_named(ours, shared)}. They count as they are. Lock only patients who are new, in a "
                "revised plan."
            )
        if other in plan.fingerprints:
            raise InputError(
                "Two of the plan's sets share rows, so what one tells gives the other away: "
                f"{rows_named(ours, shared)}. Split the cohort so that no patient is in two, as "
                "`medagentrx init` does."
            )
        mostly_fresh = 2 * shared.sum() < min(len(ours), len(theirs))
        if (
            mostly_fresh
            and state.account(other).evaluations
            and Rule.FRESH_SET_INHERITS_NOTHING.applies(state.method)
        ):
            # Refused before it is pinned: once it had inherited, so would the table without those rows.
            raise InputError(
                "This new set would inherit all that an earlier one has spent, because that one also held "
                f"{rows_named(ours, shared)}. Lock only patients who are new or, if they are other patients, "
                "give them other ids. Then lock that table in a revised plan."
            )
        found.append(other)
    return tuple(found)


def _shared_rows(ours: Text, our_labels: Floats, theirs: Text, their_labels: Floats) -> Bools:
    """Our rows whose id is also theirs, if the labels agree. Fresh cohorts often reuse the ids 1, 2, 3."""
    common = pc.unique(ours.filter(pc.is_in(ours, value_set=theirs)))

    def means(ids: Text, labels: Floats) -> tuple[Bools, Floats]:
        places = pc.index_in(ids, value_set=common)
        held, codes = np.asarray(places.is_valid()), np.asarray(places.drop_null())
        return held, np.bincount(codes, labels[held]) / np.bincount(codes)

    (shared, a), (_, b) = means(ours, our_labels), means(theirs, their_labels)
    if len(common) and np.ptp(a) and np.ptp(b):
        return shared & bool(abs(np.corrcoef(a, b)[0, 1]) > 0.5)
    return shared & np.array_equal(a, b)


def _unless_unrelated(ours: Text, mine: list[Floats], theirs: Text, held: list[Floats]) -> Bools:
    """Our rows whose id is also theirs. Each list has the outcomes, and then any models' scores."""
    places = pc.index_in(ours, value_set=theirs)
    shared, rows = np.asarray(places.is_valid()), np.asarray(places.drop_null())

    def is_related(a: Floats, b: Floats) -> bool:
        a, b = columns_of(a)[0][shared], columns_of(b)[0][rows]
        return bool(np.ptp(a) and np.ptp(b) and abs(np.corrcoef(a, b)[0, 1]) * np.sqrt(len(a)) > _SES)

    if len(rows) < _FEWEST_TO_TELL or len(mine) < 2 or len(held) < 2:
        return shared
    related = is_related(mine[0], held[0]) or any(is_related(mine[1], each) for each in held[1:])
    return shared if related else np.zeros_like(shared)


def _alters(ours: Cohort, theirs: Cohort) -> bool:
    """Whether a new edition lacks a row of the earlier one, or contradicts an outcome."""
    there = ~placeholders(theirs.rows.ids)
    places = pc.index_in(theirs.rows.ids.filter(there), value_set=ours.rows.ids)
    if places.null_count or not there.any():
        return bool(places.null_count)
    return not ours.task.extends(theirs.y[there], ours.y[np.asarray(places)]).all()


def rows_named(cohort: Cohort, rows: Bools) -> str:
    """Those rows, for a message to the custodian."""
    ids = cohort.rows.ids.filter(rows)
    listed = ", ".join(f"{each!r:.60}" for each in ids[:_ROWS_NAMED].to_pylist())
    more = f" and {len(ids) - _ROWS_NAMED:,} more" if len(ids) > _ROWS_NAMED else ""
    return f"{len(ids):,} of its {len(cohort):,} rows ({listed}{more})"
