"""Pictures of the cases on which a candidate's masks lose most, for the supervisor's report alone."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from medagentrx.errors import InputError, LedgerError
from medagentrx.models.masks import overlays
from medagentrx.outcomes.graded import MaskTask
from medagentrx.protocol.evidence.loader import Fetch, rows_at, scores_in
from medagentrx.protocol.evidence.pieces import salt_of, unpack
from medagentrx.protocol.evidence.references import Inputs
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.records import Result
from medagentrx.protocol.state import LedgerState
from medagentrx.store.kept import KeptTable, read_kept
from medagentrx.tables.values import written

_SHOWN = 6


@dataclass(frozen=True)
class WorstCase:
    """One case, with the mean Dice of each model over its structures."""

    id: str
    candidate: float
    previous: float
    picture: str
    """A PNG in base64: the image, the candidate's mask on it, and the previous model's."""


def worst_cases(
    ledger: Path, state: LedgerState, result: Result, fetch: Fetch
) -> tuple[list[WorstCase], str | None]:
    """Those of a formal check, or why they cannot be drawn. An erased patient is never among them."""
    assert state.adoption is not None
    plan = plan_of(state.adoption)  # today's, which says where the files now lie
    task, candidate = plan.outcome, result.inputs.candidate
    if not isinstance(task, MaskTask) or result.level is None or candidate is None or candidate.unscored:
        return [], None

    def losses(part: Inputs) -> Iterator[tuple[float, str, float, float, tuple[str, str, list[str]]]]:
        version, then = state.pins[part.test_set.labels].version, part.test_set.version
        assert version and version.table and then and part.candidate and part.previous
        scored, places = (part.candidate.scores, part.previous.scores), range(len(task.names) or 1)
        grades = (scores_in(fetch, each, version.rows, task) for each in scored)
        ours, theirs = (
            np.mean([task.grades_in(g, "dice", place) for place in places], axis=0) for g in grades
        )
        present = np.flatnonzero(~rows_at(fetch, version.erased, version.rows))
        loss = np.where(rows_at(fetch, then.unused, then.rows), 0, theirs - ours)[present]
        table = plan.schema.named(KeptTable.unpacked(read_kept(ledger, version.table)).as_table("The set"))
        ids, outputs = (
            unpack(fetch(version.ids)),
            [unpack(fetch(salt_of(fetch(each)).hex())) for each in scored],
        )
        images, references = (written(table, name) for name in (plan.file_columns[0], "y_true"))
        for kept in (int(kept) for kept in np.argsort(-loss)[:_SHOWN] if loss[kept] > 0):
            row = int(present[kept])
            case = str(images[kept]), str(references[kept]), [str(each[row]) for each in outputs]
            yield loss[kept], str(ids[row]), ours[row], theirs[row], case

    try:
        worst = sorted((each for part in result.inputs.parts for each in losses(part)), reverse=True)[:_SHOWN]
        drawn = overlays([each[-1] for each in worst], values=task.values, spec=plan.files) if worst else []
    except (InputError, LedgerError, OSError):
        return [], "The worst cases are not drawn, since their files are not here. A bundle never holds them."
    return [
        WorstCase(*each[1:4], base64.b64encode(png).decode()) for each, png in zip(worst, drawn, strict=True)
    ], None
