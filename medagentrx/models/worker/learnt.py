"""What a model learnt of one input: its levels, and how a gap is written."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .columns import Column

GAP_WORDS = ("", "nan", "NaN", "NA", "N/A", "n/a", "NULL", "null", "<NA>", "#N/A", ".", "NaT")
"""The guard's tables read each of these as a gap, so a model that learnt one can meet it only as a gap."""


@dataclass
class Learnt:
    """`levels` and `gaps` are in the model's own types."""

    levels: list[Any] = field(default_factory=list)
    gaps: list[Any] = field(default_factory=list)
    """The ways of writing a gap that it knows. With two, nothing tells which one a gap in a table is."""
    categorical: bool = False
    """Whether it takes the input as a pandas category."""

    @property
    def gap(self) -> Any:
        """What it is given for a gap."""
        return self.gaps[0] if len(self.gaps) == 1 else np.nan

    def add(self, categories: Iterable[Any]) -> None:
        """Take in the categories of an encoder, or of a booster."""
        seen = set(self.levels)
        for each in categories:
            each = each.item() if isinstance(each, np.generic) else each
            if is_gap(each):
                self.add_gap(each)
            elif each not in seen:
                self.levels.append(each)

    def add_gap(self, gap: Any) -> None:
        """Take in a way of writing a gap."""
        gap = gap.item() if isinstance(gap, np.generic) else gap
        if repr(gap) not in map(repr, self.gaps):  # NaN does not equal itself
            self.gaps.append(gap)

    def given(self, column: Column) -> Any:
        """The column as the model met it when it was fitted."""
        if not self.categorical:
            return column.as_learnt(self.levels, self.gap)
        import pandas as pd

        codes = np.nan_to_num(column.as_codes(self.levels), nan=-1).astype(int)
        return pd.Categorical.from_codes(codes, self.levels)


def is_gap(value: Any) -> bool:
    """Whether a model's category stands for a gap."""
    if isinstance(value, str):
        return value in GAP_WORDS
    return value is None or (isinstance(value, float) and np.isnan(value))


def of_booster(categories: Iterable[Any]) -> Learnt:
    """A booster always knows NaN. Its categories keep their order, which is that of its codes."""
    levels = list(categories)
    return Learnt(levels, [np.nan, *filter(is_gap, levels)], categorical=True)
