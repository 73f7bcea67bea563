"""What a worker sent back, read as scores or as a complaint about a column."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from medagentrx.errors import InputError
from medagentrx.models.failures import ModelFailure
from medagentrx.models.worker.contract import Declared
from medagentrx.models.worker.families import UNKNOWN, WORDS
from medagentrx.models.worker.wire import Message
from medagentrx.outcomes.predictions import Predictions
from medagentrx.outcomes.task import Task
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


def declared_in(answer: dict[str, Any]) -> Declared:
    """What a model declared as it loaded. It could have sent anything, so each part is given its type."""

    def texts(values: Any) -> list[str]:
        return [str(each) for each in values]

    def levels(given: Any) -> dict[str, list[str | float]]:
        return {name: [x if isinstance(x, str) else float(x) for x in each] for name, each in given.items()}

    try:
        said = Declared(**answer["declared"])
        return Declared(
            reads=texts(said.reads),
            ignores=texts(said.ignores),
            family=sorted({each if each in WORDS else UNKNOWN for each in texts(said.family)}),
            levels=levels(said.levels),
            gaps={name: None if gap is None else str(gap) for name, gap in said.gaps.items()},
            hides_gap_code=texts(said.hides_gap_code),
            saved_with=texts(said.saved_with),
            example=levels(said.example),
            example_rows=min(max(int(said.example_rows), 0), 10**9),
            example_differs=str(said.example_differs),
        )
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
        raise ModelFailure("output", f"{_NAME} is garbled.") from None


def has_no_names(answer: Message, task: Task) -> bool:
    """Whether only their order tells a model's outputs apart. The answer must have passed `scores_in`."""
    if answer[0].get("csv") or len(task.score_columns) == 1:
        return False
    output = _predictions(answer)
    return output.unnamed and not output.named(task.names)


def in_order(output: Predictions, order: Sequence[str]) -> Predictions:
    """The output with the names in `order`, if it has none. One column is the second of two classes."""
    if not (order and output.unnamed):
        return output
    if output.width == 1 and len(order) == 2 and not output.classes:
        output = Predictions(np.hstack([1 - output.values, output.values]), classes=True)
    return replace(output, names=tuple(order)) if output.width == len(order) else output


def scores_in(answer: Message, rows: int, task: Task, order: Sequence[str] = ()) -> Floats:
    """The scores, checked as those of a candidate's table are. Raises `ModelFailure`."""
    try:
        table = _table(answer, task, order)
        if table.rows != rows:
            raise table.complain(f"has {table.rows:,} rows for {rows:,} rows of input. Give one for each.")
        return task.read_scores(table)
    except InputError as error:
        detail = str(error)
    # Outside the handler, so that no traceback carries a text which may quote a row.
    raise ModelFailure("output", detail)


def _table(answer: Message, task: Task, order: Sequence[str]) -> Table:
    header, parts = answer
    if header.get("csv") and len(parts) == 1:
        return read_delimited(data := bytes(parts[0]), _NAME, task.score_columns, data)
    output = _predictions(answer)
    columns = task.scores_among(in_order(output, order))
    arrays = [pa.chunked_array([_within(column, *task.score_range)]) for column in columns]
    return Table(_NAME, task.score_columns, len(output.values), arrays.__getitem__)


def _predictions(answer: Message) -> Predictions:
    header, parts = answer
    try:
        (part,), names = parts, tuple(map(str, header["names"]))
        values = np.frombuffer(part, np.float64).reshape(header["shape"])
        if values.ndim != 2 or not values.size or len(names) not in (0, values.shape[1]):
            raise ValueError
    except (KeyError, TypeError, ValueError, OverflowError):
        raise InputError(f"{_NAME} is empty, or is not a table of numbers.") from None
    return Predictions(values, names, bool(header.get("classes")))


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
