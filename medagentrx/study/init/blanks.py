"""Rows of the cohort that have no outcome yet. They are in neither set, and wait as a batch of their own."""

import numpy as np
import pyarrow.compute as pc

from medagentrx.criteria.completeness import missing_by_score
from medagentrx.errors import InputError
from medagentrx.outcomes.graded import GradedTask
from medagentrx.outcomes.task import Task
from medagentrx.protocol.evidence.loader import Loader, scores_on
from medagentrx.protocol.pinning import everyone
from medagentrx.study.acts.data import AdditionRequest
from medagentrx.study.handling import ANYONE, Handler
from medagentrx.study.init.choices import Columns
from medagentrx.study.init.grouping import grouping_of
from medagentrx.tables.table import Table
from medagentrx.tables.values import ids_of, refuse_rows

_NAME = "the cohort's rows without outcomes"


def set_aside(table: Table, task: Task, columns: Columns) -> tuple[Table, Table | None]:
    """The rows that can be locked, and any that must wait. A patient's rows stay together."""
    if not (waits := task.unknown_rows(table)).any():
        return table, None
    if isinstance(task, GradedTask):  # without its reference a case has no grade, so no bias would show
        fix = "Lock a period in which every case has its reference. `medagentrx data add` brings others."
        refuse_rows(table, task.outcome_columns[0], waits, "is blank", fix)
    if patients := grouping_of(table, task, columns).patients:
        ids = ids_of(table, patients)
        waits = np.asarray(pc.is_in(ids, value_set=ids.filter(waits)))
    if waits.all():
        raise table.complain(
            f"has no patient with every `{table.header(task.outcome_columns[-1])}` filled in. Lock a period "
            "whose outcomes are known, and bring later patients with `medagentrx data add`."
        )
    return table.take(np.flatnonzero(~waits)), table.take(np.flatnonzero(waits))


def add_waiting(study: Handler, table: Table) -> str:
    """Add them, once the sets are pinned. Raises `InputError` if the sets are biased without them."""
    # Their outcomes came late, so they are no fair sample of a period, and no chart may read them.
    AdditionRequest(
        table=table, name=_NAME, monitored=False, accept=True, reason="They came in the study's first table."
    ).run(study, ANYONE)
    plan, fetch = study.plan, study.ledger.stored
    with study.ledger.peek() as state:
        keys = (*filter(None, [plan.cluster_by]), *plan.strata)
        first, *others = (everyone(state.ref_of(part, keys)) for part in state.pins)
        cohort = Loader(plan).cohort(fetch, first, added=others)
        scores = scores_on(fetch, cohort, *(state.current(part) or "" for part in state.pins))
    known = cohort.task.known(cohort.y)
    strata = {name: values for name, values in cohort.rows.keys.items() if name in plan.strata}
    blank = f"{np.count_nonzero(~known):,} of its {len(known):,} rows have no outcome"
    if why := missing_by_score(cohort.task, cohort.y, known, scores, strata=strata, clusters=cohort.clusters):
        raise InputError(f"{table.name} cannot be locked, since {blank}. {why}")
    whole = ", with the other rows of those patients," * bool(table.rows > np.count_nonzero(~known))
    return (
        f"{blank}. They wait{whole} as batch 1, in no test or chart, until `medagentrx data update` fills "
        "them in. Who has an outcome does not seem to depend on the score."
    )
