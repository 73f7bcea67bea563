"""New patients. A batch may hold no row and no patient that any set or earlier batch holds."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow.compute as pc

from medagentrx.accounting.pinning import CohortOf, rows_named
from medagentrx.accounting.records import Addition
from medagentrx.accounting.state import LedgerState
from medagentrx.data.cohort import MAX_LEVELS, Cohort
from medagentrx.errors import InputError
from medagentrx.inputs.references import SetRef
from medagentrx.plan.model import Plan
from medagentrx.tables.columns import Text
from medagentrx.tables.dates import Ambiguous
from medagentrx.tables.ids import Ids


def checked(state: LedgerState, plan: Plan, addition: Addition, cohort_of: CohortOf) -> Addition:
    """`addition`, with its rows and events counted. Raises `InputError` unless its patients are all new."""
    ref = addition.inputs.test_set
    if earlier := state.batches.get(ref.labels):
        raise InputError(f"These patients were added already, on {earlier.date}. Nothing has changed.")
    if not (plan.fingerprints <= state.pins.keys() and ref.keys.keys() >= set(plan.identifiers)):
        raise InputError(
            "Patients can be added only once the plan's sets are pinned, and with its id columns."
        )
    releases = [each.release for each in addition.others]
    if len({*releases, state.in_service}) <= len(releases) or not {*releases} <= {
        *range(len(state.updates) + 1)
    }:
        raise InputError("Each further table of scores must be that of another release.")
    ours = cohort_of(replace(ref, features={}, other_features={}))
    for labels, pins in state.pins.items():
        keys = {name: pins.keys[name.casefold()] for name in plan.identifiers if name.casefold() in pins.keys}
        theirs = cohort_of(SetRef(labels, keys, endpoints=ref.endpoints))
        for column, mine, held in _ids(plan, ours, theirs):
            try:
                shared = Ids(mine).among(Ids(held))
            except Ambiguous:
                raise InputError(
                    f"Write the dates of `{column}` as year-month-day, so that they can be compared."
                ) from None
            if shared.any():
                raise InputError(
                    f"The table holds patients (`{column}`) who are {_where(state, plan, labels)} already: "
                    f"{rows_named(ours, shared)}. Drop them or, if they are other patients, give them other "
                    "ids."
                    + " If those are hospitals, the plan must say `clusters_are: sites`."
                    * (column == plan.cluster_by)
                )
    return replace(addition, rows=len(ours), events=ours.event_count)


def _ids(plan: Plan, ours: Cohort, theirs: Cohort) -> Iterator[tuple[str, Text, Text]]:
    yield "row_id", ours.rows.ids, theirs.rows.ids
    for name, held in theirs.rows.keys.items():
        if not _names_sites(plan, name, held):
            yield name, ours.rows.keys[name], held


def _names_sites(plan: Plan, column: str, values: Text) -> bool:
    """New patients may come from the same hospitals. A column of overlap names those if it has few values."""
    if column == plan.cluster_by:
        return plan.clusters_are == "sites"
    distinct = pc.count_distinct(values).as_py()
    return bool(distinct <= MAX_LEVELS and 20 * distinct <= len(values))


def _where(state: LedgerState, plan: Plan, labels: str) -> str:
    if labels in state.batches:
        return f"among those added on {state.batches[labels].date}"
    names = (name for name, each in plan.sets.items() if each == labels)
    return f"in the {next(names, 'set of an earlier plan')}"
