"""Grading a model's outputs against the references of a set."""

import hashlib
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from medagentrx.errors import InputError
from medagentrx.graders import grader_kinds
from medagentrx.graders.base import Ask, Case, Grader
from medagentrx.models import masks
from medagentrx.models.sandbox import Hidden
from medagentrx.outcomes.graded import GradedTask, MaskTask
from medagentrx.outcomes.texts import TextTask
from medagentrx.stats.arrays import Floats
from medagentrx.store import names
from medagentrx.store.unlocking import key_of, unlocked
from medagentrx.tables.columns import Text
from medagentrx.tables.files import FileSpec
from medagentrx.tables.table import Table
from medagentrx.tables.values import ids_of, written

padding: ContextVar[Callable[[], AbstractContextManager[object]]] = ContextVar("padding", default=nullcontext)
"""How long grading takes depends on the references. A server sets this to hide that."""


def _padded(grade: Callable[[], Floats]) -> Floats:
    with padding.get()():
        return grade()


def grades_of(table: Table, outputs: Text, task: GradedTask, spec: FileSpec, hidden: Hidden) -> Floats:
    """A row of grades for each of the table's, which is NaN while it lacks a reference or an output."""
    assert isinstance(task, MaskTask)
    grades = np.full((table.rows, len(task.score_columns)), np.nan, order="F")
    if len(rows := np.flatnonzero(~task.unknown_rows(table) & np.asarray(outputs.is_valid()))):
        known = table.take(rows)
        grade = partial(
            masks.graded,
            outputs.take(rows).to_pylist(),
            task.read_references(known).to_pylist(),
            values=task.values,
            tolerance=task.tolerance,
            spec=spec,
            hidden=hidden,
            images=written(known, spec.columns[0]).to_pylist(),
        )
        grades[rows] = task.grades_of(
            unlocked(key_of(grade), partial(_padded, grade)), task.read_outcomes(known)
        )
    return grades


def grader_in(folder: Path, task: TextTask, ask: Ask | None) -> Grader:
    """The plan's. Raises `InputError` unless its file, if it has one, is the one that the plan pins."""
    kind, path = grader_kinds()[task.grader], folder / names.GRADER
    if not kind.suffixes:
        if (task.grader == "choice") != bool(task.labels) or (task.grader == "fields") != bool(task.fields):
            raise InputError(
                "In the plan's `outcome`, `labels` go with `choice`, and `fields` with `fields`."
            )
        return kind(task)
    if not task.controls or (task.grader == "judge" and not (task.judge and task.canary[1:])):
        raise InputError("The plan's grader was never measured on its controls. Write the plan with `init`.")
    if not (path.is_file() and hashlib.sha256(source := path.read_bytes()).hexdigest() == task.sha256):
        raise InputError(f"{path} is not the grader with the SHA-256 {task.sha256}. Put that one there.")
    return kind(task, source, ask)


def cases_of(table: Table, outputs: Text, grader: Grader) -> list[Case]:
    """For a table in which every row has its reference."""
    shown = {name: written(table, name).fill_null("").to_pylist() for name in grader.inputs}
    pairs = zip(
        outputs.fill_null("").to_pylist(), grader.task.read_references(table).to_pylist(), strict=True
    )
    ids = ids_of(table).to_pylist()
    return [Case(*pair, {n: shown[n][row] for n in shown}, ids[row]) for row, pair in enumerate(pairs)]


def grades_of_texts(table: Table, outputs: Text, grader: Grader) -> Floats:
    """A row of grades for each of the table's, which is NaN while it lacks a reference."""
    grades = np.full((table.rows, len(grader.task.score_columns)), np.nan, order="F")
    if len(rows := np.flatnonzero(~grader.task.unknown_rows(table))):
        cases = cases_of(table.take(rows), outputs.take(rows), grader)
        grade = partial(_padded, partial(grader.scores, cases))
        grades[rows] = unlocked(key_of(grader, cases), grade) if grader.suffixes else grade()
    return grades


def as_outputs(given: object) -> Text:
    """What a runner gave, as a column."""
    return pa.array(given, pa.large_string())
