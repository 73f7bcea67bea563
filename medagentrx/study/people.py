"""The grades that people gave to a sample of a formal check's cases."""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from medagentrx.errors import InputError
from medagentrx.outcomes.texts import TextTask
from medagentrx.plan.model import Plan
from medagentrx.protocol.evidence.pieces import Evidence
from medagentrx.stats.powered import FEWEST
from medagentrx.store.sets import LoadedSet
from medagentrx.tables.alignment import sorted_ids
from medagentrx.tables.reader import Source
from medagentrx.tables.values import probabilities_of


def read_grades(source: Source, plan: Plan, parts: Sequence[LoadedSet], evidence: Evidence) -> list[str]:
    """For each part: the candidate's grades and the previous model's, with NaN where nobody graded."""
    task = plan.outcome
    tested = any(
        getattr(each, "metric", "") == "mean_grade" and "previous" in getattr(each, "vs", ())
        for each in plan.criteria
    )
    if not (isinstance(task, TextTask) and tested) or task.fields or plan.accrual:
        raise InputError(
            "People's `grades` need a plan that compares `mean_grade` with `previous`, with no `fields` and "
            "no `accrual`. Leave them out."
        )
    table = plan.schema.open(source, "table of people's grades", labels=False)
    ids, order = sorted_ids(table)
    given = np.column_stack([probabilities_of(table, name) for name in ("candidate", "previous")])[order]
    padded, found, count = np.vstack((given, [np.nan] * 2)), [], 0
    for part in parts:
        places = pc.index_in(part.aligner.ids, value_set=ids)
        count += len(places) - places.null_count
        found.append(evidence.add_column(part.aligner.whole(padded[np.asarray(places.fill_null(len(ids)))])))
    if count < FEWEST:
        raise table.complain(
            f"has {count} of the cases that this check reads. Grade a random sample of at least {FEWEST}."
        )
    return found
