"""What a worker sent back, read as scores or as a complaint about a column."""

import re

import numpy as np
import pyarrow as pa

from medagentrx.data.predictions import Predictions
from medagentrx.data.task import Task
from medagentrx.errors import InputError
from medagentrx.models.failures import ModelFailure
from medagentrx.models.worker.wire import Message
from medagentrx.stats.arrays import Floats
from medagentrx.tables.delimited import read_delimited
from medagentrx.tables.table import Table

_NAME = "The model's output"
_ROUNDING = 1e-4
"""A forest's votes, added up in float32, can come to a little over 1."""

_MISSING_COLUMNS = (
    r"(?s)pandas/core/frame\.py.*\nKeyError: ('[^'\n]+')\n",
    r"KeyError: \"\[(.+)\] not in index",
    r"KeyError: \"None of \[Index\(\[(.+?)\].*\[columns\]",
    r"KeyError: 'Field (\".+\") does not exist in schema",
    r"ValueError: columns are missing: \{(.+)\}",
)
"""As pandas, Arrow and scikit-learn put it."""


def scores_in(answer: Message, rows: int, task: Task) -> Floats:
    """The scores, checked as those of a candidate's table are. Raises `ModelFailure`."""
    try:
        table = _table(answer, task)
        if table.rows != rows:
            raise table.complain(f"has {table.rows:,} rows for {rows:,} rows of input. Give one for each.")
        return task.read_scores(table)
    except InputError as error:
        detail = str(error)
    # Outside the handler, so that no traceback carries a text which may quote a row.
    raise ModelFailure("output", detail)


def _table(answer: Message, task: Task) -> Table:
    header, parts = answer
    if header.get("csv") and len(parts) == 1:
        return read_delimited(data := bytes(parts[0]), _NAME, task.score_columns, data)
    try:
        (part,), names = parts, tuple(map(str, header["names"]))
        values = np.frombuffer(part, np.float64).reshape(header["shape"])
        if values.ndim != 2 or not values.size or len(names) not in (0, values.shape[1]):
            raise ValueError
    except (KeyError, TypeError, ValueError, OverflowError):
        raise InputError(f"{_NAME} is empty, or is not a table of numbers.") from None
    columns = task.scores_among(Predictions(values, names, bool(header.get("classes"))))
    arrays = [pa.chunked_array([_within(column, *task.score_range)]) for column in columns]
    return Table(_NAME, task.score_columns, len(values), arrays.__getitem__)


def _within(column: Floats, low: float, high: float) -> Floats:
    if low - _ROUNDING <= column.min() and column.max() <= high + _ROUNDING:
        return np.clip(column, low, high)
    return column


def columns_asked_for(detail: str, batch: pa.Table) -> list[str]:
    """The columns that an error says a model looked for in vain."""
    for pattern in _MISSING_COLUMNS:
        if found := re.search(pattern, f"{detail}\n"):
            # A model may as well have looked up one of the levels in a table of its own.
            known = {*batch.column_names, *(value for each in batch.columns for value in each.to_pylist())}
            return [name for name in re.findall(r"['\"]([^'\"]+)['\"]", found[1]) if name not in known]
    return []
