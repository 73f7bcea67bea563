"""Logistic recalibration and the expected calibration error."""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from medagentrx.stats.arrays import Floats, Ints, blocks, dot
from medagentrx.stats.estimate import Estimate, NotEstimable, mean
from medagentrx.stats.likelihood import Fit, Likelihood, chances

CLIP = 1e-10
_BINS = 1024


def clipped(scores: Floats) -> Floats:
    """The scores, kept `CLIP` away from 0 and 1 so that their logarithms are finite."""
    return np.clip(scores, CLIP, 1 - CLIP)


def _overlap(y: Floats, scores: Floats) -> bool:
    """Whether each class has a score above one of the other's."""
    events, others = scores[y == 1], scores[y == 0]
    return bool(len(events) and len(others) and events.min() < others.max() and others.min() < events.max())


class Recalibration:
    """Fits of `logit P(y = 1) = a + b logit(score)`.

    The curve exists only if the classes' scores overlap. Without it the intercept is refused too:
    a constant score at the event rate would otherwise count as calibrated.

    A large set is fitted in bins first. From there its rows mostly need one pass, however far off the scores
    are, which keeps a served look's padding short.
    """

    def __init__(
        self, y: Floats, scores: Floats, clusters: Ints | None = None, weights: Floats | None = None
    ) -> None:
        self._y, self._clusters, self._weights = y, clusters, weights
        counted, x = slice(None) if weights is None else weights > 0, np.empty(len(y))
        if not 0 < (labels := y[counted]).sum() < len(labels):
            raise NotEstimable("all rows are of one class")
        for block in blocks(len(y)):
            inside = clipped(scores[block])
            np.log(inside / (1 - inside), out=x[block])
        # The first rows nearly always settle it, which saves passes over the rest.
        logits = x[counted]
        if not (_overlap(labels[:256], logits[:256]) or _overlap(labels, logits)):
            raise NotEstimable(
                "the scores are constant or separate the classes, so no calibration curve fits"
            )
        # Centred, or nearly constant scores would lose the slope's digits. `a` is then off by the centre.
        self._centre = float(x.mean())
        x -= self._centre
        events = y if weights is None else y * weights
        self._exact = Likelihood(x, float(events.sum()), dot(events, x), weights)
        self._rough = self._exact.binned(_BINS) if len(y) > 4 * _BINS else None

    def _estimate(self, value: float, variance: float, fit: Fit, lever: Floats | float) -> Estimate:
        """The model's SE or, for clusters, the sandwich SE from each row's pull on the coefficient."""
        n = len(self._y)
        if self._clusters is None:
            return Estimate(value, math.sqrt(variance), math.inf, n)
        pull = mean((self._y - chances(self._exact.x, fit.a, fit.b)) * lever * n, self._clusters)
        return Estimate(value, pull.se, pull.df, pull.units, reach=pull.reach)

    def _with_unit_slope(self) -> Fit:
        start = self._rough.with_unit_slope(self._centre).a if self._rough else self._centre
        return self._exact.with_unit_slope(start)

    def _with_free_slope(self) -> Fit:
        start, fit = (self._centre, 1.0), None
        if self._rough:
            with suppress(NotEstimable):  # bins can hide the little overlap that there is
                fit = self._exact.with_free_slope(*self._rough.with_free_slope(*start)[:2])
        return fit or self._exact.with_free_slope(*start)

    def _lever(self, fit: Fit) -> Floats:
        return (fit.w * self._exact.x - fit.wx) / fit.determinant

    def intercept(self) -> Estimate:
        """`a` with `b` held at 1 (Cox 1958)."""
        fit = self._with_unit_slope()
        return self._estimate(fit.a - self._centre, 1 / fit.w, fit, 1 / fit.w)

    def slope(self) -> Estimate:
        """`b`, with `a` free (Cox 1958)."""
        fit = self._with_free_slope()
        lever = 0.0 if self._clusters is None else self._lever(fit)
        return self._estimate(fit.b, fit.w / fit.determinant, fit, lever)

    def pulls(self, *, on_slope: bool) -> tuple[float, Floats]:
        """The slope or the intercept, and each row's influence on it: w (y - p) I^-1 x (Binder 1983)."""
        fit = self._with_free_slope() if on_slope else self._with_unit_slope()
        pulls = (self._y - chances(self._exact.x, fit.a, fit.b)) * (
            self._lever(fit) if on_slope else 1 / fit.w
        )
        return (
            fit.b if on_slope else fit.a - self._centre,
            pulls if self._weights is None else pulls * self._weights,
        )


NUDGE = 1e-9
"""Of a bin's width. Without it 0.58 falls below the edge 29/50, since 0.58 * 50 is just under 29."""


@dataclass(frozen=True)
class Bins:
    """Equal-width bins of the scores. A bin holds its lower edge; the last one holds 1 as well."""

    index: Ints
    gaps: Floats
    """For each bin, the sum of label minus score."""

    @classmethod
    def of(
        cls, y: Floats, scores: Floats, bins: int, weights: Floats | None = None, nudge: float = NUDGE
    ) -> "Bins":
        """With `weights`, each gap is scaled as if they averaged 1."""
        index, gaps = np.empty(len(y), dtype=np.min_scalar_type(bins)), np.zeros(bins)
        for block in blocks(len(y)):
            index[block] = np.minimum(scores[block] * bins + nudge, bins - 1)
            residuals = y[block] - scores[block]
            gaps += np.bincount(
                index[block], residuals if weights is None else residuals * weights[block], bins
            )
        return cls(index, gaps if weights is None else gaps / weights.mean())

    def signed(self, residuals: Floats) -> Floats:
        """Each row's residual, with the sign of its bin's gap. Their mean is the ECE."""
        return np.where(self.gaps < 0, -1.0, 1.0)[self.index] * residuals

    @property
    def ece(self) -> float:
        """sum |gap| / n, the expected calibration error (Naeini et al. 2015)."""
        return float(np.abs(self.gaps).sum() / len(self.index))


def ece(
    y: Floats, scores: Floats, bins: int = 10, clusters: Ints | None = None, nudge: float = NUDGE
) -> Estimate:
    """The sum over bins of share times gap. Noise biases it upwards, against the candidate.

    It is the mean of each row's residual, signed as its bin's gap is, which gives the SE.
    """
    return mean(Bins.of(y, scores, bins, None, nudge).signed(y - scores), clusters)
