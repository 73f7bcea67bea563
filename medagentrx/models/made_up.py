"""Rows of no patient, on which a model can fail in public."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from medagentrx.errors import InputError

_MARK = {b"medagentrx": b"made up"}


@dataclass(frozen=True)
class Input:
    """What anyone may know of an approved input. A number that is a code, such as 0 or 1, may list levels."""

    name: str
    kind: Literal["number", "level"] = "number"
    levels: tuple[str | float, ...] = ()
    missing: bool = False
    """Whether any real row lacks a value."""


def made_up_rows(columns: Sequence[Input], n: int) -> pa.Table:
    """The same `n` rows every time, with each level and each kind of gap if there is room."""
    if n < 1 or not columns:
        raise InputError("Made-up rows need at least one input and one row.")
    rng = np.random.default_rng(0)
    return pa.table({column.name: _values(column, n, rng) for column in columns}, metadata=_MARK)


def as_made_up(batch: pa.Table) -> pa.Table:
    """Rows that whoever asks has handed in themselves, so that a fault on them may be told in full."""
    return batch.replace_schema_metadata(_MARK)


def is_made_up(batch: pa.Table) -> bool:
    """Whether `made_up_rows` or `as_made_up` made this table."""
    return bool(batch.schema.metadata == _MARK)


def _values(column: Input, n: int, rng: np.random.Generator) -> pa.Array:
    choices: list[str | float | None]
    if column.kind == "number":
        # Whole and positive, so that they suit a count, a logarithm and a divisor alike.
        choices, kind = [float(each) for each in column.levels or range(1, 11)], pa.float64()
    else:
        choices, kind = [str(each) for each in column.levels or "ab"], pa.string()
    if column.missing:
        choices.insert(1, None)
    return pa.array(choices, kind).take(rng.permutation(n) % len(choices))
