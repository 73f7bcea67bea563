"""Columns other than ids, labels and scores: numbers with NaN for missing, or text with null."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.stats.arrays import Bools, Floats, Ints

Text: TypeAlias = pa.LargeStringArray
Column: TypeAlias = Floats | Text
Columns: TypeAlias = Mapping[str, Column]

MISSING_LEVEL = "(missing)"


def joined(parts: Sequence[Any]) -> Any:
    """Arrays of one kind, NumPy's or Arrow's, one after another."""
    if len(parts) == 1:
        return parts[0]
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else pa.concat_arrays(parts)


def levels_of(column: Column) -> tuple[Ints, list[str]]:
    """Each row's level, and the levels' names in code point order. Missing values form one level."""
    text = pc.cast(pa.array(column, from_pandas=True), pa.large_string())
    encoded = pc.dictionary_encode(text.fill_null(MISSING_LEVEL) if text.null_count else text)
    names = encoded.dictionary.sort()
    codes = pc.index_in(encoded.dictionary, value_set=names).take(encoded.indices)
    return codes.to_numpy(), names.to_pylist()


def numbers_of(column: Column) -> Floats | None:
    """The column as numbers, or None if any value is not one."""
    if isinstance(column, np.ndarray):
        return column
    try:
        return np.asarray(pc.cast(column, pa.float64()).to_numpy(zero_copy_only=False))
    except pa.ArrowInvalid:
        return None


def spread(column: Column, present: Bools) -> Column:
    """A column with a row for each of `present`, and a gap wherever that is false."""
    if isinstance(column, np.ndarray):
        whole = np.full((len(present), *column.shape[1:]), np.nan, order="F")
        whole[present] = column
        return whole
    return column.take(pa.array(np.cumsum(present) - 1, mask=~present))


def only(column: Column, rows: Bools | None) -> Column:
    """Those rows of a column or, with None, all of them."""
    if rows is None:
        return column
    if not isinstance(column, np.ndarray):
        return column.filter(rows)
    return column[rows] if column.ndim == 1 else np.asfortranarray(column[rows])
