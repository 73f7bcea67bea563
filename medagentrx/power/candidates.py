"""Models that do not exist yet: one as good as the previous model, and one better.

The equal one is a Gaussian copula of the previous scores among patients with the same outcome. It has
their distribution in each class, ties and miscalibration included, so every metric is equal in truth.
The better one is such a twin updated, by Bayes' rule, with one new independent predictor.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri

from medagentrx.data.cohort import Cohort
from medagentrx.errors import InputError
from medagentrx.stats.arrays import Floats, Ints, dot
from medagentrx.stats.auroc import auroc
from medagentrx.stats.calibration import Recalibration, clipped
from medagentrx.stats.estimate import NotEstimable, cluster_sums

AUROC_GAIN, MSE_GAIN = 0.02, 0.05
_MOST_BANDS, _LEAST_BAND = 10, 100
_SWEEPS = 4


@dataclass(frozen=True)
class Sample:
    """Rows of the locked set, by position and perhaps repeated, with the cluster of each in this sample."""

    rows: Ints
    clusters: Ints | None


def _bands(cohort: Cohort) -> Ints:
    """Rows with the same outcome: a class or, for regression, a band of the label."""
    if cohort.binary:
        return cohort.y.astype(np.intp)
    count = min(max(len(cohort) // _LEAST_BAND, 1), _MOST_BANDS)
    edges = np.quantile(cohort.y, np.arange(1, count) / count)
    return np.unique(np.searchsorted(edges, cohort.y), return_inverse=True)[1]


def _level_means(values: Floats, codes: Ints) -> Floats:
    return np.asarray(np.bincount(codes, values)[codes] / np.bincount(codes)[codes])


def _means(values: Floats, groupings: Sequence[Ints]) -> Floats:
    """An additive fit, so that each subgroup keeps its own mean without crossing them into tiny cells."""
    fitted = np.full(len(values), values.mean())
    for codes in [*groupings] * _SWEEPS:
        fitted += _level_means(values - fitted, codes)
    return fitted


def _spreads(values: Floats, groupings: Sequence[Ints]) -> Floats:
    """The same for the root mean square, with factors in place of sums."""
    fitted = np.full(len(values), np.mean(values**2)) + 1e-300
    for codes in [*groupings] * _SWEEPS:
        fitted *= np.maximum(_level_means(values**2, codes) / _level_means(fitted, codes), 1e-3)
    return np.sqrt(fitted)


def _line(x: Floats, values: Floats) -> Floats:
    x = x - x.mean()
    return x * (dot(x, values) / dot(x, x)) if x.max() > x.min() else np.zeros(len(x))


def _likeness_in_clusters(standard: Floats, clusters: Ints | None) -> float:
    """The intraclass correlation: the mean product over pairs of rows in one cluster."""
    if clusters is None:
        return 0.0
    sums, sizes = cluster_sums(standard, clusters), np.bincount(clusters).astype(np.float64)
    products, pairs = dot(sums, sums) - dot(standard, standard), dot(sizes, sizes - 1)
    return min(max(products / max(pairs, 1.0), 0.0), 1.0)


class Candidates:
    """`groupings` give each row's level in the columns that the plan's criteria divide the set by."""

    def __init__(
        self,
        cohort: Cohort,
        previous: Floats,
        groupings: Sequence[Ints],
        correlation: float,
        gain: float | None,
        rng: np.random.Generator,
    ) -> None:
        self._y, self._binary, self._correlation = cohort.y, cohort.binary, correlation
        size, bands = len(cohort), _bands(cohort)
        self._trend, self._ordered, self._mean, self._own, self._spread = np.empty((5, size))
        self._start, self._count = np.empty((2, size), dtype=np.intp)
        start = 0
        for band in range(int(bands.max()) + 1):
            rows = np.flatnonzero(bands == band)
            own = [codes[rows] for codes in groupings]
            self._trend[rows] = _line(cohort.y[rows], previous[rows])
            rest = previous[rows] - self._trend[rows]
            order = np.lexsort((rng.random(len(rows)), rest))  # ties fall at random
            normal = ndtri((np.argsort(order) + 0.5) / len(rows))
            normal /= normal.std() or 1.0
            self._ordered[start : start + len(rows)] = rest[order]
            self._start[rows], self._count[rows] = start, len(rows)
            self._mean[rows] = _means(normal, own)
            self._own[rows] = normal - self._mean[rows]
            self._spread[rows] = _spreads(self._own[rows], own)
            start += len(rows)
        self._shared = _likeness_in_clusters(self._own / self._spread, cohort.clusters)

        if cohort.binary:
            self._slope = _calibration_slope(cohort.y, previous)
            self.gain, self._strength = self._predictor_for(previous, gain)
            log_odds = logit(clipped(previous))
            kept = float(np.std(log_odds - _level_means(log_odds, bands)))
            added = self._strength / self._slope
        else:
            self.gain = MSE_GAIN if gain is None else gain
            # The best use of a noisy reading of the error, with noise such that it removes `gain` of the MSE.
            self._blur = math.sqrt(self.gain * (1 - self.gain)) * _spreads(cohort.y - previous, groupings)
            kept = (1 - self.gain) * float(np.std(previous - _line(cohort.y, previous)))
            added = math.sqrt(np.mean(self._blur**2))
        # A new predictor makes a model less like the previous one, so the better one starts out closer.
        self._closer = min(correlation * math.hypot(kept, added) / kept, 1.0) if kept else 1.0

    def equal(self, sample: Sample, rng: np.random.Generator) -> Floats:
        return self._twin(sample, self._correlation, rng)

    def better(self, sample: Sample, rng: np.random.Generator) -> Floats:
        twin, noise = self._twin(sample, self._closer, rng), self._noise(sample, rng)
        y = self._y[sample.rows]
        if self._binary:
            return self._updated(twin, y, noise, self._strength)
        return twin + self.gain * (y - twin) + self._blur[sample.rows] * noise

    def _twin(self, sample: Sample, alike: float, rng: np.random.Generator) -> Floats:
        rows = sample.rows
        fresh = self._spread[rows] * self._noise(sample, rng)
        normal = self._mean[rows] + alike * self._own[rows] + math.sqrt(1 - alike**2) * fresh
        count = self._count[rows]
        place = np.minimum((ndtr(normal) * count).astype(np.intp), count - 1)
        return np.asarray(self._trend[rows] + self._ordered[self._start[rows] + place])

    def _noise(self, sample: Sample, rng: np.random.Generator) -> Floats:
        """Standard normal, and as alike within a cluster as the previous scores are."""
        own = rng.standard_normal(len(sample.rows))
        if sample.clusters is None:
            return own
        shared = rng.standard_normal(int(sample.clusters.max()) + 1)[sample.clusters]
        return math.sqrt(self._shared) * shared + math.sqrt(1 - self._shared) * own

    def _updated(self, scores: Floats, y: Floats, noise: Floats, strength: float) -> Floats:
        """Adds a normal marker's log likelihood ratio, on the scores' scale, so calibration is kept."""
        ratio = strength * (noise + strength * (y - 0.5))
        return np.asarray(expit(logit(clipped(scores)) + ratio / self._slope))

    def _predictor_for(self, previous: Floats, gain: float | None) -> tuple[float, float]:
        """The gain, and how many SDs apart the marker's classes must lie to give it."""
        # Each class's quantiles crossed with the normal's: an integral with no Monte Carlo error.
        steps = (np.arange(400) + 0.5) / 400
        normal = ndtri((np.arange(40) + 0.5) / 40)
        quantiles = [
            np.quantile(previous[self._y == label], steps, method="inverted_cdf") for label in (0, 1)
        ]
        scores, y = (
            np.concatenate(quantiles).repeat(len(normal)),
            np.repeat([0.0, 1.0], len(steps) * len(normal)),
        )
        noise = np.tile(normal / normal.std(), 2 * len(steps))
        area = auroc(y == 1, scores).value
        if gain is None:
            gain = min(AUROC_GAIN, (1 - area) / 2)
        elif area + gain >= 1:
            raise InputError(f"`gain` is {gain:g}, and the previous model's AUROC is {area:.3f}. Give less.")
        low, high = 0.0, 10.0
        for _ in range(16):
            strength = (low + high) / 2
            short = auroc(y == 1, self._updated(scores, y, noise, strength)).value < area + gain
            low, high = (strength, high) if short else (low, strength)
        return gain, high


def _calibration_slope(y: Floats, scores: Floats) -> float:
    try:
        return max(Recalibration(y, scores).slope().value, 0.1)
    except NotEstimable:
        return 1.0
