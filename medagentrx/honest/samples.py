"""The rows that a user hands to an audit: checked, kept as given for the pipelines, and read as columns."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from medagentrx.errors import InputError
from medagentrx.outcomes.task import SimpleTask
from medagentrx.stats.arrays import Floats, Ints
from medagentrx.tables.columns import Columns
from medagentrx.tables.reader import read_table
from medagentrx.tables.values import feature_of, is_readable


@dataclass(frozen=True, eq=False)
class Sample:
    """Labelled rows, both as the user's pipeline takes them and as the validators read them."""

    X: Any
    labels: Any
    """As a pipeline gets them: a Series stays one."""
    y: Floats
    columns: Columns

    @classmethod
    def of(
        cls, pair: Any, role: str, task: SimpleTask, like: "Sample | None" = None, least: int = 2
    ) -> "Sample":
        """Check a pair (X, y) of at least `least` rows. `role` names it in any error."""
        if not _is_rows(pair):
            raise InputError(f"`{role}` must be a pair (X, y), where X is a DataFrame or a dense 2-D array.")
        X, labels = pair
        y = _labels(labels, role, task)
        if len(y) != len(X) or len(y) < least:
            raise InputError(
                f"`{role}` has {len(X):,} rows and {len(y):,} labels. Give as many of each, {least} or more."
            )
        by_id = isinstance(X, pd.DataFrame) and isinstance(labels, pd.Series)
        if by_id and not X.index.equals(labels.index) and labels.index.isin(X.index).all():
            raise InputError(
                f"The rows and the labels of `{role}` are in different orders. Pass y.loc[X.index]."
            )
        columns = _columns(X, role)
        if not columns or (like is not None and columns.keys() != like.columns.keys()):
            raise InputError(f"`{role}` has no columns, or not those of `train`. Give all the same features.")
        return cls(X, labels if isinstance(labels, pd.Series) else np.ravel(labels), y, columns)

    def take(self, rows: Ints) -> "Sample":
        """The rows at these positions, in every form."""
        X, labels = (each.take(rows, axis=0) for each in (self.X, self.labels))
        return Sample(X, labels, self.y[rows], {name: each.take(rows) for name, each in self.columns.items()})


Fold: TypeAlias = tuple[Sample, Sample]
"""Rows to fit on, and rows to score."""


def _is_rows(pair: Any) -> bool:
    return (
        isinstance(pair, tuple | list)
        and len(pair) == 2
        and isinstance(pair[0], pd.DataFrame | np.ndarray)
        and pair[0].ndim == 2
    )


def _labels(labels: Any, role: str, task: SimpleTask) -> Floats:
    try:
        y = np.array(labels, dtype=np.float64)
    except (TypeError, ValueError):
        y = np.array([np.nan])
    if y.shape[1:] not in ((), (1,)) or not task.are_labels(y):
        raise InputError(
            f"The labels of `{role}` do not fit a {task.name} task. Give each row {task.label_words}."
        )
    return y.ravel()


def _columns(X: Any, role: str) -> Columns:
    if isinstance(X, np.ndarray) and X.dtype.kind in "biuf":
        return {str(place): column for place, column in enumerate(X.T.astype(np.float64))}
    table = read_table(pd.DataFrame(X).reset_index(drop=True), f"`{role}` table")
    return {name: feature_of(table, name) for name in table.columns if is_readable(table, name)}


def folds_of(evaluation: Any, training: Sample, task: SimpleTask) -> tuple[list[Fold], Ints | None]:
    """The protocol's folds and, where it scores a row more than once, which row each score belongs to."""
    if _is_rows(evaluation):
        return [(training, Sample.of(evaluation, "evaluation", task, like=training))], None
    fix = (
        "Pass held-out (X, y), a splitter such as KFold(5), "
        "or a list of (training positions, evaluation positions) in `train`."
    )
    splitter = hasattr(evaluation, "get_n_splits")
    if not (splitter or isinstance(evaluation, Iterable)):
        raise InputError(f"`evaluation` is {type(evaluation).__name__}. {fix}")
    try:
        splits = evaluation.split(training.X, training.labels) if splitter else evaluation
        places = [(np.asarray(fit), np.asarray(rows)) for fit, rows in splits]
    except (TypeError, ValueError) as error:
        raise InputError(f"`evaluation` gives no splits ({error}). {fix}") from error
    size = len(training.y)

    def inside(rows: Ints) -> bool:
        return (
            rows.ndim == 1
            and rows.dtype.kind in "iu"
            and len(rows) > 0
            and 0 <= rows.min() <= rows.max() < size
        )

    if not places or not all(inside(rows) for split in places for rows in split):
        raise InputError(
            f"`evaluation` has an empty split, or one that is not positions below {size:,}. {fix}"
        )
    scored = np.concatenate([rows for _, rows in places]).astype(np.intp)
    repeats = len(np.unique(scored)) < len(scored)
    return [(training.take(fit), training.take(rows)) for fit, rows in places], scored if repeats else None
