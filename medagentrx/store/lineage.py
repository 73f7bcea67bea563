"""Telling which release a table of scores holds, for a set on which the ledger cannot know it."""

import numpy as np
import pyarrow.compute as pc

from medagentrx.outcomes.task import Task
from medagentrx.outcomes.texts import TextTask
from medagentrx.protocol.evidence.loader import Fetch, outputs_behind, records_in, scores_in
from medagentrx.protocol.evidence.references import ScoresRef
from medagentrx.protocol.state import LedgerState
from medagentrx.stats.arrays import Bools, Ints
from medagentrx.tables.table import Table
from medagentrx.tables.values import ids_of

_LEAST_ROWS = 20
"""On fewer, two models with a handful of distinct scores could agree by chance."""


def release_in(table: Table, state: LedgerState, fingerprint: str, fetch: Fetch, task: Task) -> int | None:
    """The release whose stored scores `table` repeats, on the rows that it shares with other sets."""
    ids, found = ids_of(table), []
    values = task.read_outputs(table) if isinstance(task, TextTask) else task.read_scores(table)

    def repeats(scores: str, rows: Ints, shared: Bools) -> bool:
        if isinstance(task, TextTask):
            return bool(outputs_behind(fetch, scores, shared).equals(values.take(rows)))
        return np.allclose(
            values[rows], scores_in(fetch, scores, len(shared), task)[shared], rtol=1e-6, atol=0
        )

    for other, pins in state.pins.items():
        if other == fingerprint or not pins.lineage:
            continue
        places = pc.index_in(records_in(fetch, state.ref_of(other), task)[0], value_set=ids)
        shared, rows = np.asarray(places.is_valid()), np.asarray(places.drop_null())
        if len(rows) >= _LEAST_ROWS:
            found += [release for scores, release in pins.lineage.items() if repeats(scores, rows, shared)]
    return state.in_service if state.in_service in found else max(found, default=None)


def is_the_anchor(state: LedgerState, fingerprint: str, previous: ScoresRef, anchor: ScoresRef) -> bool:
    """Whether the first model was passed as `previous`, though another one has been released since."""
    if state.serving is None or state.current(fingerprint) or previous.scores != anchor.scores:
        return False
    return all(not pins.anchor or pins.anchor.scores != state.serving.scores for pins in state.pins.values())
