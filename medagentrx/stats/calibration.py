"""Logistic recalibration and the expected calibration error."""

import math
from dataclasses import dataclass

import numpy as np

from medagentrx.stats.arrays import Floats, Ints, dot
from medagentrx.stats.estimate import Estimate, NotEstimable, mean

CLIP = 1e-10
_MAX_STEPS = 100
_CONVERGED = 1e-7


def clipped(scores: Floats) -> Floats:
    return np.clip(scores, CLIP, 1 - CLIP)


def _overlap(y: Floats, scores: Floats) -> bool:
    """Whether each class has a score above one of the other's."""
    events, others = scores[y == 1], scores[y == 0]
    return bool(len(events) and len(others) and events.min() < others.max() and others.min() < events.max())


class Recalibration:
    """Fits of `logit P(y = 1) = a + b logit(score)`, by Newton's method from `a = 0, b = 1`.

    The curve exists only if the classes' scores overlap. Without it the intercept is refused too:
    a constant score at the event rate would otherwise count as calibrated.
    """

    def __init__(self, y: Floats, scores: Floats, clusters: Ints | None = None) -> None:
        self._y, self._clusters = y, clusters
        self._start = clipped(scores)
        self._x = np.log(self._start / (1 - self._start))
        self._events = float(y.sum())
        if not 0 < self._events < len(y):
            raise NotEstimable("all rows are of one class")
        # The first rows nearly always settle it, which saves passes over the rest.
        if not (_overlap(y[:256], self._start[:256]) or _overlap(y, self._start)):
            raise NotEstimable(
                "the scores are constant or separate the classes, so no calibration curve fits"
            )

    def _fitted(self, a: float, b: float) -> Floats:
        fitted = self._x * -b
        fitted -= a
        with np.errstate(over="ignore"):
            np.exp(fitted, out=fitted)
        fitted += 1
        return np.reciprocal(fitted, out=fitted)

    def _estimate(self, value: float, variance: float, fitted: Floats, lever: Floats | float) -> Estimate:
        """The model's SE or, for clusters, the sandwich SE from each row's pull on the coefficient."""
        n = len(fitted)
        if self._clusters is None:
            return Estimate(value, math.sqrt(variance), math.inf, n)
        pull = mean((self._y - fitted) * lever * n, self._clusters)
        return Estimate(value, pull.se, pull.df, pull.units)

    def intercept(self) -> Estimate:
        """`a` with `b` held at 1. The score equation is monotone, so steps stay inside a bracket."""
        a, low, high, fitted = 0.0, -60.0, 60.0, self._start
        for _ in range(_MAX_STEPS):
            expected = float(fitted.sum())
            information = max(expected - dot(fitted, fitted), 1e-300)
            step = (self._events - expected) / information
            if abs(step) < _CONVERGED:
                return self._estimate(a + step, 1 / information, fitted, 1 / information)
            low, high = (a, high) if step > 0 else (low, a)
            a = a + step if low < a + step < high else (low + high) / 2
            fitted = self._fitted(a, 1.0)
        raise NotEstimable("the calibration fit does not converge")

    def slope(self) -> Estimate:
        """`b`, with `a` free."""
        x = self._x
        observed = dot(self._y, x)
        a, b, fitted = 0.0, 1.0, self._start
        for _ in range(_MAX_STEPS):
            weights = fitted * (1 - fitted)
            weighted = weights * x
            w, wx, wxx = float(weights.sum()), float(weighted.sum()), dot(weighted, x)
            ga, gb = self._events - float(fitted.sum()), observed - dot(fitted, x)
            determinant = w * wxx - wx * wx
            if not determinant > 1e-13 * w * wxx:
                break
            da, db = (wxx * ga - wx * gb) / determinant, (w * gb - wx * ga) / determinant
            if max(abs(da), abs(db)) < _CONVERGED:
                lever = 0.0 if self._clusters is None else (w * x - wx) / determinant
                return self._estimate(b + db, w / determinant, fitted, lever)
            if abs(da) > 1 or abs(db) > 0.25:  # far from the start, where a full step may overshoot
                da, db, a, b = self._cautious_step(a, b, da, db)
            a, b = a + da, b + db
            fitted = self._fitted(a, b)
        raise NotEstimable("the calibration fit does not converge")

    def _loss(self, a: float, b: float) -> float:
        logits = a + b * self._x
        return float(np.logaddexp(0, logits).sum()) - dot(self._y, logits)

    def _cautious_step(self, a: float, b: float, da: float, db: float) -> tuple[float, float, float, float]:
        """A step that lowers the loss, and where to take it from: here, or the flat fit if that is better."""
        here, flat = self._loss(a, b), math.log(self._events / (len(self._y) - self._events))
        if self._loss(flat, 0.0) < here:
            return 0.0, 0.0, flat, 0.0
        for _ in range(60):
            if self._loss(a + da, b + db) <= here:
                break
            da, db = da / 2, db / 2
        return da, db, a, b


@dataclass(frozen=True)
class Bins:
    """Equal-width bins of the scores. A bin holds its lower edge; the last one holds 1 as well."""

    index: Ints
    gaps: Floats
    """For each bin, the sum of label minus score."""

    @classmethod
    def of(cls, y: Floats, scores: Floats, bins: int) -> "Bins":
        index = np.minimum((scores * bins).astype(np.intp), bins - 1)
        return cls(index, np.asarray(np.bincount(index, y - scores, bins), dtype=np.float64))

    @property
    def ece(self) -> float:
        return float(np.abs(self.gaps).sum() / len(self.index))


def ece(y: Floats, scores: Floats, bins: int = 10, clusters: Ints | None = None) -> Estimate:
    """The sum over bins of share times gap. Noise biases it upwards, against the candidate.

    It is the mean of each row's residual, signed as its bin's gap is, which gives the SE.
    """
    binned = Bins.of(y, scores, bins)
    return mean(np.where(binned.gaps < 0, -1.0, 1.0)[binned.index] * (y - scores), clusters)
