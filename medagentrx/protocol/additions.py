"""New patients. A batch may share no row and no patient with any set, or any batch that is not retracted."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.errors import InputError
from medagentrx.outcomes.cohort import MAX_LEVELS, Cohort, Rows
from medagentrx.plan.methods import Rule
from medagentrx.plan.model import Plan
from medagentrx.protocol.admission import set_refusals
from medagentrx.protocol.changes import review_bits
from medagentrx.protocol.evidence.references import ScoresRef, SetRef
from medagentrx.protocol.pinning import CohortOf, everyone, rows_named
from medagentrx.protocol.records import Addition
from medagentrx.protocol.state import LedgerState
from medagentrx.stats.arrays import Bools
from medagentrx.tables.dates import Ambiguous
from medagentrx.tables.ids import Ids


def checked(state: LedgerState, plan: Plan, addition: Addition, cohort_of: CohortOf) -> Addition:
    """`addition`, with its rows and events counted. Raises `InputError` unless its patients are all new.

    The very same patients may come again, to mend their scores or their table.
    """
    ref = addition.inputs.test_set
    if not (plan.fingerprints <= state.pins.keys() and ref.keys.keys() >= set(plan.identifiers)):
        raise InputError(
            "Patients can be added only once the plan's sets are pinned, and with its id columns."
        )
    _require_scores(state, addition)
    ours, inherits_from = cohort_of(everyone(ref)), []
    others = {
        labels: cohort_of(everyone(state.ref_of(labels, plan.identifiers)))
        for labels in state.pins
        if labels != ref.labels or labels not in state.batches
    }
    patients = [name for name in plan.identifiers if not names_sites(plan, name, (ours, *others.values()))]
    for labels, theirs in others.items():
        for column in ("row_id", *(name for name in patients if name in theirs.rows.keys)):
            shared = _among(column, ours, theirs, state.method) if len(theirs) else np.zeros(0, np.bool_)
            if shared.any() and labels in state.retracted:
                inherits_from += [labels] * state.has_told(labels)
            elif shared.any():
                hint = " If those are hospitals, the plan must say `clusters_are: sites`."
                raise InputError(
                    f"The table holds patients (`{column}`) who are {_where(state, plan, labels)} already: "
                    f"{rows_named(ours, shared)}. Add only patients who are new or, if these are other "
                    f"patients, give them other ids. To change their records, use `medagentrx data update`."
                    f"{hint * (column == plan.cluster_by)}"
                )
    first = state.batches.get(ref.labels, addition)
    if first is not addition:
        require_unchanged(state, ref)
    used = cohort_of(replace(everyone(ref), version=ref.version))
    new = first is addition
    return replace(
        addition,
        rows=len(used) or len(ours),
        events=used.event_count if len(used) else None,
        sealed=first.sealed,
        inherits_from=tuple(dict.fromkeys(inherits_from)) if new else (),
        bits=review_bits(addition.accepted) if ref.version and new and len(used) else 0.0,
    )


def require_unchanged(state: LedgerState, ref: SetRef) -> None:
    """Raises `InputError` unless patients who come again have the columns that they first had."""
    if why := tuple(set_refusals(state, ref, ref.labels, "added table")):
        raise InputError(" ".join(map(str, why)))


def _require_scores(state: LedgerState, addition: Addition) -> None:
    given = {each.release or 0: each for each in addition.scored}
    if len(given) < len(addition.scored) or not given.keys() <= {*range(len(state.updates) + 1)}:
        raise InputError("Each further table of scores must be that of another release.")
    for release, ref in given.items():
        if not ref.model and state.relabels(ref.scores, release, given):
            raise InputError(
                f"The scores given for {state.name_of(release)} are also given for another model. Score the "
                "rows with each."
            )
    pins = state.pins.get(addition.inputs.test_set.labels)
    for release, scores in pins.releases.items() if pins and pins.read else ():
        if given.get(release, ScoresRef(scores)).scores != scores or state.relabels(scores, release, given):
            raise InputError(
                f"These rows have answered, with other scores as those of {state.name_of(release)}. Those "
                "can no longer change."
            )


def _ids(rows: Rows, column: str) -> Ids:
    """Kept with the rows, since each part is compared with every other."""
    return rows.remember(("ids", column), lambda: Ids(rows.ids if column == "row_id" else rows.keys[column]))


def _among(column: str, ours: Cohort, theirs: Cohort, method: int) -> Bools:
    mine, held = _ids(ours.rows, column), _ids(theirs.rows, column)
    try:
        found = mine.among(held)
        if Rule.IDS_COMPARED_WRITTEN_OUT.applies(method) and (mine.rewritten or held.rewritten):
            return found | (mine.rewritten or mine).among(held.rewritten or held)
        return found
    except Ambiguous:
        raise InputError(
            f"Write the dates of `{column}` as year-month-day, so that they can be compared."
        ) from None


def names_sites(plan: Plan, column: str, cohorts: Iterable[Cohort]) -> bool:
    """New patients may come from the same hospitals. A column of overlap names those if it has few values."""
    if column == plan.cluster_by:
        return plan.clusters_are == "sites"
    values = pa.chunked_array(each.rows.keys[column] for each in cohorts if column in each.rows.keys)
    distinct = pc.count_distinct(values).as_py()
    return bool(distinct <= MAX_LEVELS and 20 * distinct <= len(values))


def _where(state: LedgerState, plan: Plan, labels: str) -> str:
    if labels in state.batches:
        return f"among those added on {state.batches[labels].date}"
    names = (name for name, each in plan.sets.items() if each == labels)
    return f"in the {next(names, 'set of an earlier plan')}"
