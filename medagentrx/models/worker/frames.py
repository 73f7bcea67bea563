"""A batch as the matrix or the frame that a library takes, and a library's result as an `Output`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .columns import label
from .contract import BadOutput, Batch, LoadRequest, Output, Unusable
from .learnt import Learnt


def require_numbers(names: Sequence[str], request: LoadRequest) -> None:
    """Refuse a model that would be given text where it takes numbers."""
    if text := [name for name in names if request.inputs[name]]:
        raise Unusable(
            f"The model takes only numbers for {', '.join(text):.400}, which the test set holds as text. "
            "Put the encoding inside the model, or fit it on those columns as pandas categories. If it "
            "learnt the codes behind value labels, the custodian reads those with `--type COLUMN=number`."
        )


def matrix(batch: Batch, names: Sequence[str], categories: Mapping[str, Sequence[Any]]) -> Any:
    """Numbers throughout: an input with `categories` as its codes."""
    return np.column_stack(
        [
            batch[name].as_codes(categories[name]) if name in categories else batch[name].values
            for name in names
        ]
    )


def as_learnt(batch: Batch, names: Sequence[str], learnt: Mapping[str, Learnt]) -> list[Any]:
    """Those inputs, each in the types that the model learnt where they are known."""
    return [learnt[name].given(batch[name]) if name in learnt else batch[name].as_given() for name in names]


def frame(columns: Sequence[Any], headers: Sequence[str]) -> Any:
    """A pandas frame, under the model's own names for its inputs."""
    import pandas as pd

    def kept(values: Any) -> Any:
        """pandas would make NaN of None, and an encoder tells the two apart."""
        holds_none = isinstance(values, np.ndarray) and values.dtype == object and None in values.tolist()
        return pd.Series(values, dtype=object) if holds_none else values

    return pd.DataFrame(dict(zip(headers, map(kept, columns), strict=True)))


def output_of(result: Any) -> Output:
    """From an array, a Series, a frame or a dict of columns."""
    if isinstance(result, Mapping):
        return Output(np.column_stack(list(result.values())), list(result))
    return Output(result, list(getattr(result, "columns", ())))


def chances_of_yes(tables: Sequence[Any], classes: Sequence[Sequence[Any]] = ()) -> Output:
    """From one yes/no classifier for each endpoint, each with a column for no and one for yes."""
    odd = any([label(each) for each in pair] != ["0", "1"] for pair in classes)
    if odd or any(np.shape(table)[1:] != (2,) for table in tables):
        raise BadOutput(
            "The model has several outputs, whose classes are not all 0 and 1. Fit each on those."
        )
    return Output(np.column_stack([table[:, 1] for table in tables]))
