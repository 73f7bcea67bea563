"""The cases on which two models' text outputs were graded differently, for the supervisor's report alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from medagentrx.errors import InputError, LedgerError
from medagentrx.outcomes.texts import TextTask
from medagentrx.plan.model import Plan
from medagentrx.protocol.evidence.loader import Fetch, outputs_behind, rows_at, scores_in
from medagentrx.protocol.evidence.pieces import unpack
from medagentrx.protocol.evidence.references import Inputs
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.records import Result
from medagentrx.protocol.state import LedgerState
from medagentrx.store.kept import KeptTable, read_kept
from medagentrx.tables.values import written

_MOST_CASES, _LONGEST = 500, 2000


@dataclass(frozen=True)
class Graded:
    """One model's output for a case. `grade` is the mean over any fields."""

    output: str
    grade: float
    unusable: bool
    harmful: bool


@dataclass(frozen=True)
class Difference:
    """One case. `inputs` are those of the plan's `model`."""

    id: str
    inputs: dict[str, str]
    reference: str
    candidate: Graded
    previous: Graded


@dataclass(frozen=True)
class Differences:
    """`cases` are those that are shown, from the largest loss to the largest gain."""

    cases: list[Difference]
    count: int
    worse: int
    model_graded: bool


def differences(ledger: Path, state: LedgerState, result: Result, fetch: Fetch) -> Differences | None:
    """Those of a formal check that measured. None from a bundle, which holds no reference."""
    assert state.adoption is not None
    plan, candidate = plan_of(state.adoption), result.inputs.candidate
    if (
        not isinstance(task := plan.outcome, TextTask)
        or result.level is None
        or not candidate
        or candidate.unscored
    ):
        return None
    try:
        found = [case for part in result.inputs.parts for case in _of(part, ledger, state, plan, task, fetch)]
    except (InputError, LedgerError, OSError):
        return None
    found.sort(key=lambda e: (e.previous.harmful - e.candidate.harmful, e.candidate.grade - e.previous.grade))
    worse = sum(each.candidate.grade < each.previous.grade for each in found)
    return Differences(found[:_MOST_CASES], len(found), worse, bool(task.judge))


def _of(
    part: Inputs, ledger: Path, state: LedgerState, plan: Plan, task: TextTask, fetch: Fetch
) -> Iterator[Difference]:
    """Texts come from today's table, so an erased patient is never among them."""
    version, then = state.pins[part.test_set.labels].version, part.test_set.version
    assert version and version.table and then and part.candidate and part.previous
    scored, ids = (part.candidate.scores, part.previous.scores), unpack(fetch(version.ids))
    grades = [scores_in(fetch, each, version.rows, task) for each in scored]
    outputs = [outputs_behind(fetch, each) for each in scored]
    differs = (grades[0] != grades[1]).any(axis=1) & ~rows_at(fetch, then.unused, then.rows)
    present = np.flatnonzero(~rows_at(fetch, version.erased, version.rows))
    table = plan.schema.named(KeptTable.unpacked(read_kept(ledger, version.table)).as_table("The set"))
    inputs = {
        name: written(table, name) for name in (plan.model.inputs if plan.model else ()) if name in table
    }
    references = written(table, "y_true")

    def graded(model: int, row: int) -> Graded:
        grade, usable, *harmless = grades[model][row].reshape(-1, len(task.metrics)).mean(axis=0)
        return Graded(_short(outputs[model][row].as_py()), float(grade), usable < 1, harmless == [0])

    for kept in map(int, np.flatnonzero(differs[present])):
        row, shown = int(present[kept]), {name: _short(each[kept].as_py()) for name, each in inputs.items()}
        yield Difference(
            str(ids[row]), shown, _short(references[kept].as_py()), graded(0, row), graded(1, row)
        )


def _short(text: str | None) -> str:
    text = text or ""
    return (
        text if len(text) <= _LONGEST else f"{text[:_LONGEST]} [and {len(text) - _LONGEST:,} more characters]"
    )
