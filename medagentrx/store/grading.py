"""Grading a model's outputs against the references of a set."""

from functools import partial

import numpy as np
import pyarrow as pa

from medagentrx.models import masks
from medagentrx.models.sandbox import Hidden
from medagentrx.outcomes.graded import GradedTask
from medagentrx.outcomes.tasks.segmentation import Segmentation
from medagentrx.stats.arrays import Floats
from medagentrx.store.unlocking import key_of, unlocked
from medagentrx.tables.columns import Text
from medagentrx.tables.files import FileSpec
from medagentrx.tables.table import Table
from medagentrx.tables.values import written


def grades_of(table: Table, outputs: Text, task: GradedTask, spec: FileSpec, hidden: Hidden) -> Floats:
    """A row of grades for each of the table's, which is NaN while it lacks a reference or an output."""
    assert isinstance(task, Segmentation)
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
        grades[rows] = task.grades_of(unlocked(key_of(grade), grade), task.read_outcomes(known))
    return grades


def as_outputs(given: object) -> Text:
    """What a runner gave, as a column."""
    return pa.array(given, pa.large_string())
