"""Feeding files to a network as arrays. Axes are put in the order that it declares, and no value changes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from .cases import Case, FileColumn
from .columns import Column
from .contract import BadOutput, Batch, LoadRequest, Output, Predict, Unusable
from .marks import mask_from_array

_MOST_CASES, _MOST_VALUES = 32, 1 << 20
"""In one call of the network, unless one case holds more. Its layers take many times its input's memory."""


@dataclass(frozen=True)
class Tensor:
    """An input of the network. A size that may vary is None, and the first is the number of cases."""

    name: str
    sizes: tuple[int | None, ...]
    dtype: str

    def __str__(self) -> str:
        return f"The model's input `{self.name}`, of {_by(self.sizes)},"


def _by(sizes: Sequence[int | None]) -> str:
    return " x ".join("any" if size is None else str(size) for size in sizes) or "no axes"


def files_for(tensors: Sequence[Tensor], request: LoadRequest) -> dict[Tensor, str]:
    """The file column for each input that takes one: by its name, unless there is only one to choose."""
    meant = {each: request.meant_by(each.name) for each in tensors}
    found = {each: column for each, column in meant.items() if column and column in request.files}
    alone = len(tensors) == len(request.inputs) == 1
    unnamed = [each for each in tensors if not meant[each] and (alone or len(each.sizes) > 2)]
    if request.files and unnamed and not found:
        if len(unnamed) > 1 or len(request.files) > 1:
            raise Unusable(
                f"Nothing tells which of {', '.join(request.files)} goes to the model's "
                f"{', '.join(each.name for each in unnamed):.300}. Name its inputs after those columns."
            )
        return {unnamed[0]: request.files[0]}
    return found


def plain_part(request: LoadRequest) -> LoadRequest:
    """The request, for the inputs that are not files. What is declared in it is declared in the whole."""
    return replace(request, inputs={n: text for n, text in request.inputs.items() if n not in request.files})


def predictor(
    fed: Mapping[Tensor, str], run: Callable[[dict[str, Any], Batch], Output], request: LoadRequest
) -> Predict:
    """`run` is given a few rows at a time: the arrays of the inputs in `fed`, and the rows' other columns."""
    request.declared.reads += [*fed.values()]
    fixed = next((each.sizes[0] for each in fed if each.sizes and each.sizes[0]), None)

    def predict(batch: Batch) -> Output | list[str]:
        outputs, masks = [], list[str]()
        grids = _cases(batch, request.files[0]) if request.masks else []
        for rows, arrays in _runs(batch, fed, fixed or _MOST_CASES, fixed is not None):
            filled = rows + rows[-1:] * ((fixed or 0) - len(rows))  # for one that takes just so many
            few = {name: Column(each.values[filled], each.levels) for name, each in batch.items()}
            output = run({each.name: _stacked(each, arrays[each], len(filled)) for each in fed}, few)
            values = np.asarray(output.values)
            if len(filled) == 1 and (values.ndim < 2 or len(values) != 1):  # it squeezed that axis
                values = values.reshape(1, *values.shape or (1,))
            if values.shape[:1] != (len(filled),):
                raise BadOutput(f"The model gave {_by(values.shape)} values for {len(filled)} cases.")
            if request.masks:
                pairs = zip(values, rows, strict=False)
                masks += [mask_from_array(each, grids[row], request.masks) for each, row in pairs]
            else:
                outputs.append((values[:, None] if values.ndim == 1 else values)[: len(rows)])
        return masks or replace(output, values=np.concatenate(outputs))

    return predict


def _cases(batch: Batch, name: str) -> list[Case]:
    column = batch[name]
    assert isinstance(column, FileColumn)
    if len(found := [case for case in column.by_row() if case]) < len(column.values):
        raise Unusable(
            f"Some rows have no `{name}`, and an array cannot be left out. Submit a program, which is given "
            "a gap there, or have the custodian leave those rows out."
        )
    return found


def _runs(
    batch: Batch, fed: Mapping[Tensor, str], most: int, is_fixed: bool
) -> Iterator[tuple[list[int], dict[Tensor, list[Any]]]]:
    """Neighbouring rows whose arrays have the same shapes. No more than that is ever held decoded."""
    rows, held, shapes = list[int](), list[list[Any]](), None
    for row, cases in enumerate(zip(*(_cases(batch, name) for name in fed.values()), strict=True)):
        arrays = [_laid_out(case, tensor) for case, tensor in zip(cases, fed, strict=True)]
        large = not is_fixed and (len(rows) + 1) * sum(each.size for each in arrays) > _MOST_VALUES
        if rows and (large or len(rows) == most or shapes != [each.shape for each in arrays]):
            yield rows, dict(zip(fed, map(list, zip(*held, strict=True)), strict=True))
            rows, held = [], []
        rows.append(row)
        held.append(arrays)
        shapes = [each.shape for each in arrays]
    yield rows, dict(zip(fed, map(list, zip(*held, strict=True)), strict=True))


def _laid_out(case: Case, tensor: Tensor) -> Any:
    values = case.values()
    shape, channels_first = _layout(values.shape, case.axes, tensor)
    return (np.moveaxis(values, -1, 0) if channels_first else values).reshape(shape)


@lru_cache(256)
def _layout(shape: tuple[int, ...], axes: str, tensor: Tensor) -> tuple[tuple[int, ...], bool]:
    """The one shape that fits, and whether the axis of channels must move to the front for it."""
    *rest, channels = shape if axes.endswith("c") else (*shape, 1)
    offered = {((*rest, channels), False), ((channels, *rest), channels > 1)}
    offered |= {(tuple(rest), False)} if channels == 1 else set()
    wanted = tensor.sizes[1:]
    fitting = [
        each
        for each in offered
        if len(each[0]) == len(wanted) and all(w in (None, n) for w, n in zip(wanted, each[0], strict=True))
    ]
    if not fitting:
        raise Unusable(
            f"{tensor} does not fit a file of {_by(shape)} ({axes}). Its first axis must be the cases. The "
            "guard never resizes, or adds channels: let the sizes vary, and do that inside the model."
        )
    if len(fitting) > 1:
        raise Unusable(
            f"{tensor} does not show whether the channels come first or last. Export it with a fixed number "
            "of channels."
        )
    return fitting[0]


def _stacked(tensor: Tensor, arrays: Sequence[Any], count: int) -> Any:
    stacked = np.empty((count, *arrays[0].shape), tensor.dtype)
    for place in range(count):
        values = arrays[min(place, len(arrays) - 1)]
        with np.errstate(invalid="ignore", over="ignore"):
            stacked[place] = values
        if stacked.dtype.kind != "f" and stacked.dtype != values.dtype and (stacked[place] != values).any():
            raise Unusable(
                f"{tensor} is {tensor.dtype}, which cannot hold a file's {values.dtype} values. Export the "
                "model with that input as a float."
            )
    return stacked
