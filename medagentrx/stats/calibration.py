"""Logistic recalibration and the expected calibration error."""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from medagentrx.stats.arrays import Floats, Ints, blocks, dot
from medagentrx.stats.estimate import Estimate, NotEstimable, mean
from medagentrx.stats.likelihood import Fit, Likelihood, chances

CLIP = 1e-10
_BINS = 2048


def clipped(scores: Floats) -> Floats:
    return np.clip(scores, CLIP, 1 - CLIP)


def _overlap(y: Floats, scores: Floats) -> bool:
    """Whether each class has a score above one of the other's."""
    events, others = scores[y == 1], scores[y == 0]
    return bool(len(events) and len(others) and events.min() < others.max() and others.min() < events.max())


class Recalibration:
    """Fits of `logit P(y = 1) = a + b logit(score)`.

    The curve exists only if the classes' scores overlap. Without it the intercept is refused too:
    a constant score at the event rate would otherwise count as calibrated.

    A large set is fitted in bins first. From there its rows need a pass or two, however far off the scores
    are, which keeps a served look's padding short.
    """

    def __init__(self, y: Floats, scores: Floats, clusters: Ints | None = None) -> None:
        self._y, self._clusters = y, clusters
        events, x = float(y.sum()), np.empty(len(y))
        if not 0 < events < len(y):
            raise NotEstimable("all rows are of one class")
        for block in blocks(len(y)):
            inside = clipped(scores[block])
            np.log(inside / (1 - inside), out=x[block])
        # The first rows nearly always settle it, which saves passes over the rest.
        if not (_overlap(y[:256], x[:256]) or _overlap(y, x)):
            raise NotEstimable(
                "the scores are constant or separate the classes, so no calibration curve fits"
            )
        # Centred, or nearly constant scores would lose the slope's digits. `a` is then off by the centre.
        self._centre = float(x.mean())
        x -= self._centre
        self._exact = Likelihood(x, events, dot(y, x))
        self._rough = self._exact.binned(_BINS) if len(y) > 4 * _BINS else None

    def _estimate(self, value: float, variance: float, fit: Fit, lever: Floats | float) -> Estimate:
        """The model's SE or, for clusters, the sandwich SE from each row's pull on the coefficient."""
        n = len(self._y)
        if self._clusters is None:
            return Estimate(value, math.sqrt(variance), math.inf, n)
        pull = mean((self._y - chances(self._exact.x, fit.a, fit.b)) * lever * n, self._clusters)
        return Estimate(value, pull.se, pull.df, pull.units)

    def intercept(self) -> Estimate:
        """`a` with `b` held at 1."""
        start = self._rough.with_unit_slope(self._centre).a if self._rough else self._centre
        fit = self._exact.with_unit_slope(start)
        return self._estimate(fit.a - self._centre, 1 / fit.w, fit, 1 / fit.w)

    def slope(self) -> Estimate:
        """`b`, with `a` free."""
        start, fit = (self._centre, 1.0), None
        if self._rough:
            with suppress(NotEstimable):  # bins can hide the little overlap that there is
                fit = self._exact.with_free_slope(*self._rough.with_free_slope(*start)[:2])
        fit = fit or self._exact.with_free_slope(*start)
        lever = 0.0 if self._clusters is None else (fit.w * self._exact.x - fit.wx) / fit.determinant
        return self._estimate(fit.b, fit.w / fit.determinant, fit, lever)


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
