"""The known answers that a fitted estimator brings: made-up rows, scored in its caller's own process.

They show that the saved copy gives that estimator's scores, with the guard's libraries and feeding.
"""

import copy
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from medagentrx.models.worker.columns import Column, label
from medagentrx.models.worker.contract import LoadRequest
from medagentrx.models.worker.estimators import method_of
from medagentrx.models.worker.frames import frame
from medagentrx.models.worker.learnt import Learnt, is_gap
from medagentrx.models.worker.pipelines import learnt_by
from medagentrx.outcomes.predictions import Predictions
from medagentrx.tables.table import Table
from medagentrx.tables.values import finite_numbers

_ROWS = 50
_CLASS, _OUTPUT, _INPUT = "(class) ", "(output) ", "(input) "
"""The estimator's caller does not know the task or the plan's inputs, so the columns say what they are."""


def own_answers(estimator: Any) -> pa.Table | None:
    """None for one that does not say what it takes, gives curves, or cannot score made-up rows."""
    if not hasattr(estimator, "n_features_in_") or hasattr(estimator, "predict_survival_function"):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return _answers(copy.deepcopy(estimator))  # so that the caller's object stays as it was saved
    except Exception:  # the guard's own run of it says what is wrong, if anything is
        return None


def _answers(estimator: Any) -> pa.Table:
    width, rng = estimator.n_features_in_, np.random.default_rng(0)
    names = [str(name) for name in getattr(estimator, "feature_names_in_", ())]
    if names == [f"Column_{place}" for place in range(width)]:  # LightGBM's, for an array
        names = []
    learnt = learnt_by(estimator, width)
    drawn = [_drawn(learnt.get(place, Learnt()), rng) for place in range(width)]
    native = [
        learnt[place].given(each) if place in learnt else each.values for place, each in enumerate(drawn)
    ]
    output = method_of(estimator)(frame(native, names) if names else np.column_stack(native))

    columns = {
        name: pa.array(each.as_given(), from_pandas=True)
        for name, each in zip(names or (f"{_INPUT}{place}" for place in range(width)), drawn, strict=True)
    }
    values = np.asarray(output.values, np.float64).reshape(_ROWS, -1)
    if not np.isfinite(values).all():
        raise ValueError("no scores")
    for name, each in zip(list(output.names) or range(values.shape[1]), values.T, strict=True):
        columns[f"{_CLASS if output.classes else _OUTPUT}{label(name)}"] = pa.array(each)
    return pa.table(columns)


def _drawn(learnt: Learnt, rng: np.random.Generator) -> Column:
    """Each level that a table can hold as it is, or else the numbers 1 to 10, and a gap if it knows one."""
    levels = [each for each in learnt.levels if not is_gap(each) and label(each) == label(each).strip()]
    choices, gaps = len(levels) or 10, int(len(learnt.gaps) == 1)
    places = rng.permutation(_ROWS) % (choices + gaps) - gaps
    if any(isinstance(each, str) for each in levels):
        return Column(places, [label(each) for each in levels])
    return Column(np.array([*(levels or range(1, 11)), np.nan], np.float64)[places])


def outputs_in(table: Table) -> Predictions | None:
    """The estimator's output, if this table is one that `own_answers` made."""
    for mark in (_CLASS, _OUTPUT):
        if found := [name for name in table.columns if name.startswith(mark)]:
            values = np.column_stack([finite_numbers(table, name) for name in found])
            return Predictions(values, tuple(name.removeprefix(mark) for name in found), mark == _CLASS)
    return None


def name_inputs(table: Table, inputs: Sequence[str]) -> None:
    """Have such a table answer to the plan's inputs, which are matched as they are for the model itself."""
    request = LoadRequest(dict.fromkeys(inputs, False), ())
    by_place = {f"{_INPUT}{place}": name for place, name in enumerate(inputs)}
    meant = {header: by_place.get(header) or request.meant_by(header) for header in table.columns}
    table.alias({name: header for header, name in meant.items() if name})
