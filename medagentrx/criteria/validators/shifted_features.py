"""The features that the manifest shares with the test set: each one's shift, and all of them as numbers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from medagentrx.criteria.validators.grading import shown
from medagentrx.stats.arrays import Floats, Ints
from medagentrx.stats.two_sample import ks, ks_critical, normal_scores
from medagentrx.tables.columns import Column, Text, levels_of

MIN_SHIFT = 0.1
_MAX_LEVELS = 20
_MIN_ROWS = 5


@dataclass(frozen=True, eq=False)
class Feature:
    """One column: the training rows, then the test rows."""

    name: str
    values: Column
    training_rows: int

    @classmethod
    def of(cls, name: str, training: Column, test: Column) -> "Feature":
        """Stack a column's training rows on its test rows: as numbers if both are, else as text."""
        if isinstance(training, np.ndarray) and isinstance(test, np.ndarray):
            return cls(name, np.concatenate((training, test)), len(training))
        return cls(name, pa.concat_arrays([_text(training), _text(test)]), len(training))

    def shift(self, level: float) -> "FeatureShift":
        """How far the two sides differ, and whether that is more than chance gives at `level`."""
        first, values = self.training_rows, self.values
        chance = ks_critical(first, len(values) - first, level)
        if isinstance(values, np.ndarray):
            absent = np.isnan(values)
            a, b = values[:first][~absent[:first]], values[first:][~absent[first:]]
            distance, limit = (ks(a, b), ks_critical(len(a), len(b), level)) if len(a) and len(b) else (0, 1)
        else:
            absent = values.is_null().to_numpy(zero_copy_only=False)
            codes, names = levels_of(values)
            ours, theirs = (np.bincount(c, minlength=len(names)) / len(c) for c in np.split(codes, [first]))
            distance, limit = float(np.abs(ours - theirs).max()), chance
        before, after = float(absent[:first].mean()), float(absent[first:].mean())
        shifted = distance >= max(limit, MIN_SHIFT) or abs(after - before) >= max(chance, MIN_SHIFT)
        return FeatureShift(self, distance, (before, after), shifted)

    def encoded(self, rows: Ints) -> list[Floats]:
        """Columns in which a linear fit can see a change of level, of spread or of missingness."""
        values = self.values.take(rows)
        if isinstance(values, np.ndarray):
            return curves(values)
        codes = levels_of(values)[0]
        counts = np.bincount(codes)
        common = np.argsort(-counts, kind="stable")[:_MAX_LEVELS]
        return [
            (codes == code).astype(np.float64) for code in common if _MIN_ROWS <= counts[code] < len(rows)
        ]


@dataclass(frozen=True)
class FeatureShift:
    """For text, `ks` is the largest change in a level's share. `shifted` means sizeable and beyond chance."""

    feature: Feature
    ks: float
    missing: tuple[float, float]
    shifted: bool

    @property
    def size(self) -> float:
        """The larger of the distance between the values and the change in the share that is missing."""
        return max(self.ks, abs(self.missing[1] - self.missing[0]))

    def figures(self) -> dict[str, Any]:
        """The shift as a finding records it, rounded."""
        return {
            "name": self.feature.name,
            "ks": shown(self.ks),
            "missing_training": shown(self.missing[0]),
            "missing_test": shown(self.missing[1]),
            "shifted": self.shifted,
        }


def curves(values: Floats) -> list[Floats]:
    """Normal scores, their squares and a flag for missing, less those that would be constant or redundant."""
    known = ~np.isnan(values)
    distinct = len(np.unique(values[known]))
    columns = [(~known).astype(np.float64)] if distinct and not known.all() else []
    if distinct > 1:
        z = np.zeros(len(values))
        z[known] = normal_scores(values[known])
        columns += [z, known * (z * z - 1) / 2] if distinct > 2 else [z]
    return columns


def _text(column: Column) -> Text:
    return pa.array(column, from_pandas=True).cast(pa.large_string())
