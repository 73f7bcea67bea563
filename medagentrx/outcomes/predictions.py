"""A model's raw output, and the ways in which a task finds its scores there."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from medagentrx.errors import InputError
from medagentrx.stats.arrays import Floats
from medagentrx.tables.table import plain

_YES, _NO = ("1", "true", "t", "yes", "y"), ("0", "-1", "false", "f", "no", "n")


@dataclass(frozen=True, eq=False)
class Predictions:
    """`values` has a row for each case, and one column or more."""

    values: Floats
    names: tuple[str, ...] = ()
    """Of the columns, if the model names them."""
    classes: bool = False
    """Whether the columns are a classifier's classes."""

    @property
    def width(self) -> int:
        """The number of columns."""
        return int(self.values.shape[1])

    @property
    def labels(self) -> list[str]:
        """The columns' names or, failing those, their places from 0."""
        return [plain(name) for name in self.names] or [str(place) for place in range(self.width)]

    @property
    def unnamed(self) -> bool:
        """Whether the labels are only a count, as for classes that were encoded before the fit."""
        return self.labels == [str(place) for place in range(self.width)]

    @property
    def exclusive(self) -> bool:
        """Whether every row's columns sum to 1, leaving aside the rows that hold NaN."""
        return self.width > 1 and not (np.abs(self.values @ np.ones(self.width) - 1) > 1e-3).any()

    def named(self, names: Sequence[str]) -> list[Floats] | None:
        """The columns with those labels, if all are there."""
        labels, wanted = self.labels, [plain(name) for name in names]
        return [self.values[:, labels.index(name)] for name in wanted] if set(wanted) <= set(labels) else None

    def chance_of_yes(self) -> Floats:
        """From a single column, or from a classifier's two."""
        if self.width == 1 and not self.classes:
            return self.values[:, 0]
        if self.width == 2 and (self.classes or self.exclusive):
            for yes in (1, 0):
                if self.labels[yes] in _YES and self.labels[1 - yes] in _NO:
                    return self.values[:, yes]
        raise self.unlike("one probability a row, or those of the classes 0 and 1")

    def unlike(self, wanted: str) -> InputError:
        """The error for an output that is not what the task takes."""
        named = f" ({', '.join(self.names):.300})" if self.names else ""
        return InputError(
            f"The model's output has the shape {self.values.shape}{named}. The task takes {wanted:.400}."
        )
