"""One input's values, in each of the forms that a library may want."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

_TRUTHS = {"true": 1.0, "false": 0.0}


@dataclass(frozen=True, eq=False)
class Column:
    """Numbers with NaN for a gap or, with `levels`, each row's place among them with -1 for a gap."""

    values: Any
    levels: Sequence[str] | None = None

    def as_given(self) -> Any:
        """Floats, or strings as objects. A gap is NaN in both, as it is in pandas."""
        return self.values if self.levels is None else self.as_text(np.nan)

    def as_text(self, gap: Any, own: Sequence[str] = ()) -> Any:
        """Strings as objects, each as a model's `own` levels spell it. Else 1.0 is written as 1."""
        distinct, places = self._coded()
        found = zip(distinct, places_among(own, distinct), strict=True)
        return np.array([*(label(each) if at is None else own[at] for each, at in found), gap], object)[
            places
        ]

    def as_learnt(self, own: Sequence[Any], gap: Any) -> Any:
        """In the types of a model's `own` levels and of its `gap`."""
        if any(isinstance(each, str) for each in own) or (self.levels is not None and not len(own)):
            return self.as_text(gap, own)
        if self.levels is None and isinstance(gap, int | float | np.number):
            return np.where(np.isnan(self.values), gap, self.values)
        distinct, places = self._coded()
        found = zip(distinct, places_among(own, distinct), strict=True)
        return np.array([*(each if at is None else own[at] for each, at in found), gap], object)[places]

    def as_codes(self, categories: Sequence[Any]) -> Any:
        """Each row's place among a model's own categories. One that it has never seen is a gap."""
        distinct, places = self._coded()
        return np.array([*places_among(categories, distinct), None], float)[places]

    def _coded(self) -> tuple[Sequence[Any], Any]:
        if self.levels is not None:
            return self.levels, self.values
        numbers, places = np.unique(self.values, return_inverse=True)
        return numbers.tolist(), np.where(np.isnan(self.values), -1, places)


def places_among(own: Sequence[Any], values: Sequence[Any]) -> list[int | None]:
    """Where each value stands among a model's own levels.

    Two texts must be equal. A file does not keep 1 apart from "1", so beside a number any spelling will do.
    """
    texts = {each: place for place, each in enumerate(own) if isinstance(each, str)}
    numbers = {_number(each): place for place, each in enumerate(own) if not isinstance(each, str)}
    spelt = {_number(each): place for each, place in texts.items()}
    for table in (numbers, spelt):
        table.pop(None, None)
    return [
        texts.get(each, numbers.get(_number(each)))
        if isinstance(each, str)
        else numbers.get(_number(each), spelt.get(_number(each)))
        for each in values
    ]


def _number(value: Any) -> float | None:
    try:
        return float(_TRUTHS.get(value.casefold(), value) if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        return None


def label(value: Any) -> str:
    """A class or a category as text, such that 1, 1.0 and True are alike."""
    if isinstance(value, float | np.floating | bool | np.bool_) and float(value).is_integer():
        return str(int(value))
    return value.decode() if isinstance(value, bytes) else str(value)
