"""Maximum likelihood for `logit P(y = 1) = a + b x`, by Newton's method."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from medagentrx.stats.arrays import Floats, blocks, dot
from medagentrx.stats.estimate import NotEstimable

_MAX_STEPS = 100
_CONVERGED = 1e-7
_SURE_STEP = 1.5
"""A Newton step that moves no logit further than this lowers the loss, since e^d - d - 1 < d² up to there."""


class Fit(NamedTuple):
    """The coefficients, and the information there: the sums of `w = p (1 - p)`, `w x` and `w x²`."""

    a: float
    b: float
    w: float
    wx: float
    wxx: float

    @property
    def determinant(self) -> float:
        """Of the 2 by 2 information matrix."""
        return self.w * self.wxx - self.wx * self.wx


def chances(x: Floats, a: float, b: float) -> Floats:
    """1 / (1 + exp(-a - b x))."""
    fitted = x * -b
    fitted -= a
    with np.errstate(over="ignore"):
        np.exp(fitted, out=fitted)
    fitted += 1
    return np.reciprocal(fitted, out=fitted)


@dataclass(frozen=True)
class Likelihood:
    """Labels enter only as `events`, the sum of y, and `moment`, the sum of y x."""

    x: Floats
    events: float
    moment: float
    counts: Floats | None = None
    """How many rows each `x` stands for, if not one."""

    def binned(self, bins: int) -> "Likelihood":
        """Nearly the same function, with two points for each of `bins` equal ranges of `x`.

        They have the mean and the variance of its rows, so the error is of the third order in its width.
        """
        (low, high), totals = self._span, np.zeros((3, bins))
        scale = (bins - 1) / (high - low)
        for block in blocks(len(self.x)):
            x = self.x[block]
            index = ((x - low) * scale).astype(np.intp)
            own = None if self.counts is None else self.counts[block]
            weighted = x if own is None else own * x
            for total, values in zip(totals, (own, weighted, weighted * x), strict=True):
                total += np.bincount(index, values, bins)
        counts, sums, squares = totals[:, totals[0] > 0]
        means = sums / counts
        spreads = np.sqrt(np.maximum(squares / counts - means * means, 0.0))
        return replace(
            self, x=np.concatenate((means - spreads, means + spreads)), counts=np.tile(counts / 2, 2)
        )

    @cached_property
    def _span(self) -> tuple[float, float]:
        return float(self.x.min()), float(self.x.max())

    def _at(self, a: float, b: float) -> tuple[Fit, float, float]:
        """The information at a point, and the gradient."""
        sums = np.zeros(5)
        for block in blocks(len(self.x)):
            x = self.x[block]
            fitted = chances(x, a, b)
            weights = 1 - fitted
            if self.counts is not None:
                fitted *= self.counts[block]
            weights *= fitted
            weighted = weights * x
            sums += fitted.sum(), dot(fitted, x), weights.sum(), weighted.sum(), dot(weighted, x)
        expected, moment, *information = sums.tolist()
        return Fit(a, b, *information), self.events - expected, self.moment - moment

    def with_unit_slope(self, a: float) -> Fit:
        """`a` with `b` held at 1. The score equation is monotone, so steps stay inside a bracket."""
        low, high = -60.0, 60.0
        for _ in range(_MAX_STEPS):
            fit, gradient, _ = self._at(a, 1.0)
            step = gradient / max(fit.w, 1e-300)
            if abs(step) < _CONVERGED and fit.w:
                return fit._replace(a=a + step)
            low, high = (a, high) if step > 0 else (low, a)
            a = a + step if low < a + step < high else (low + high) / 2
        raise NotEstimable("the calibration fit does not converge")

    def with_free_slope(self, a: float, b: float) -> Fit:
        """`a` and `b` together, from that start. A step that could overshoot is shortened."""
        reach = max(self._span[1], -self._span[0])
        for _ in range(_MAX_STEPS):
            fit, ga, gb = self._at(a, b)
            if not fit.determinant > 1e-13 * fit.w * fit.wxx:
                break
            da, db = (
                (fit.wxx * ga - fit.wx * gb) / fit.determinant,
                (fit.w * gb - fit.wx * ga) / fit.determinant,
            )
            if max(abs(da), abs(db)) < _CONVERGED:
                return fit._replace(a=a + da, b=b + db)
            far = abs(da) + abs(db) * reach > _SURE_STEP
            a, b = self._cautious_step(a, b, da, db) if far else (a + da, b + db)
        raise NotEstimable("the calibration fit does not converge")

    def _loss(self, a: float, b: float) -> float:
        terms = np.logaddexp(0, a + b * self.x)
        total = float(terms.sum()) if self.counts is None else dot(terms, self.counts)
        return total - a * self.events - b * self.moment

    def _cautious_step(self, a: float, b: float, da: float, db: float) -> tuple[float, float]:
        """A point with a lower loss: the flat fit if that is one, or else part of the step."""
        rows = len(self.x) if self.counts is None else float(self.counts.sum())
        here, flat = self._loss(a, b), math.log(self.events / (rows - self.events))
        if self._loss(flat, 0.0) < here:
            return flat, 0.0
        for _ in range(60):
            if self._loss(a + da, b + db) <= here:
                break
            da, db = da / 2, db / 2
        return a + da, b + db
