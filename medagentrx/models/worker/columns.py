"""One input's values, in each of the forms that a library may want."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Column:
    """Numbers with NaN for a gap or, with `levels`, each row's place among them with -1 for a gap."""

    values: Any
    levels: Sequence[str] | None = None

    def as_given(self) -> Any:
        """Floats, or strings as objects. A gap is NaN in both, as it is in pandas."""
        return self.values if self.levels is None else self.as_text(np.nan)

    def as_text(self, gap: Any) -> Any:
        """Strings as objects. A whole number has no decimal point."""
        levels, places = self._coded()
        return np.array([*levels, gap], object)[places]

    def as_codes(self, categories: Sequence[Any]) -> Any:
        """Each row's place among a model's own categories. One that it has never seen is a gap."""
        known = {label(category): place for place, category in enumerate(categories)}
        levels, places = self._coded()
        return np.array([*(known.get(level, np.nan) for level in levels), np.nan])[places]

    def _coded(self) -> tuple[Sequence[str], Any]:
        if self.levels is not None:
            return self.levels, self.values
        numbers, places = np.unique(self.values, return_inverse=True)
        return [label(each) for each in numbers], np.where(np.isnan(self.values), -1, places)


def label(value: Any) -> str:
    """A class or a category as text, such that 1, 1.0 and True are alike."""
    if isinstance(value, float | np.floating | bool | np.bool_) and float(value).is_integer():
        return str(int(value))
    return value.decode() if isinstance(value, bytes) else str(value)
