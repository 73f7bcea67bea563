"""A reliability diagram, and how much calibration error chance alone puts in it."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import gammainccinv

from medagentrx.stats.arrays import Floats, Ints, dot
from medagentrx.stats.calibration import NUDGE, Bins


@dataclass(frozen=True)
class Reliability:
    """For each bin that holds a row: its rows, mean score, event rate, and the sum of `score (1 - score)`."""

    rows: Ints
    scores: Floats
    observed: Floats
    variances: Floats

    @classmethod
    def of(cls, y: Floats, scores: Floats, bins: int, nudge: float = NUDGE) -> "Reliability":
        """In so many equal-width bins of the scores."""
        index = Bins.of(y, scores, bins, None, nudge).index
        rows = np.bincount(index)
        held = rows > 0

        def sums(values: Floats) -> Floats:
            return np.asarray(np.bincount(index, values)[held], dtype=np.float64)

        rows = rows[held]
        return cls(rows, sums(scores) / rows, sums(y) / rows, sums(scores * (1 - scores)))

    @property
    def ece(self) -> float:
        """The sum over bins of share times |event rate - mean score| (Naeini et al. 2015)."""
        return dot(self.rows / self.rows.sum(), np.abs(self.observed - self.scores))

    @property
    def mce(self) -> float:
        """The largest |event rate - mean score| of any bin (Naeini et al. 2015)."""
        return float(np.abs(self.observed - self.scores).max())

    def ece_by_chance(self, level: float, design_effect: float = 1.0) -> float:
        """The ECE that perfectly calibrated scores exceed with a chance of about `level`. Reads no labels.

        Each bin's gap is then half-normal, and their sum is matched by a gamma of the same mean and
        variance. One row's worth is added, for bins that expect too few events to be near normal.
        """
        variances = self.variances * design_effect
        mean = math.sqrt(2 / math.pi) * float(np.sqrt(variances).sum())
        variance = (1 - 2 / math.pi) * float(variances.sum())
        quantile = float(gammainccinv(mean**2 / variance, level)) * variance / mean if variance > 0 else 0.0
        return (quantile + design_effect) / int(self.rows.sum())
