"""Models that do not exist yet: one as good as the previous model, and one better.

The equal one is a Gaussian copula of the previous scores among patients with the same outcome. It has
their distribution in each class, ties and miscalibration included, so every metric is equal in truth.
The better one is such a twin updated, by Bayes' rule, with one new independent predictor.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri, softmax

from medagentrx.errors import InputError
from medagentrx.outcomes.cohort import Cohort
from medagentrx.outcomes.graded import GradedTask
from medagentrx.outcomes.task import columns_of, stacked
from medagentrx.stats.arrays import Floats, Ints, dot
from medagentrx.stats.auroc import auroc
from medagentrx.stats.calibration import Recalibration, clipped
from medagentrx.stats.estimate import NotEstimable, cluster_sums
from medagentrx.tables.columns import levels_of

AUROC_GAIN, MSE_GAIN, GRADE_GAIN = 0.02, 0.05, 0.02
_MOST_BANDS, _LEAST_BAND = 10, 100
_SWEEPS, _TRIAL_ROWS = 4, 20_000
_GRID, _STRETCH, _SMALL_BAND = np.linspace(-6, 6, 97), 13, 2000
_MOST_UNLIKE = 4.0
"""Times the usual `1 - correlation`. A level of a few rows can have no spread at all."""


@dataclass(frozen=True)
class Resample:
    """Rows of the locked set, by position and perhaps repeated, with the cluster of each in this sample."""

    rows: Ints
    clusters: Ints | None


@dataclass(frozen=True)
class Assumptions:
    """What the forecast assumes of a new model. `groupings` give each row's level in each subgroup column."""

    groupings: Sequence[Ints]
    correlation: float
    gain: float | None
    rng: np.random.Generator


class Candidates(Protocol):
    """Two imagined models, scored afresh on each sample."""

    gain: float

    def equal(self, sample: Resample, rng: np.random.Generator) -> Floats:
        """Scores of a model that is in truth as good as the previous one."""

    def better(self, sample: Resample, rng: np.random.Generator) -> Floats:
        """Scores of one that is better by `gain`."""


def bands_of(values: Floats, most: int = _MOST_BANDS) -> Ints:
    """Each value's band, for up to `most` bands of about equal size."""
    count = min(max(len(values) // _LEAST_BAND, 1), most)
    edges = np.quantile(values, np.arange(1, count) / count)
    return np.unique(np.searchsorted(edges, values), return_inverse=True)[1]


def _outcome_bands(cohort: Cohort) -> Ints:
    """Rows with the same outcome: yes, no or unknown and, under censoring, about the same time."""
    bands = (
        cohort.y.astype(np.intp)
        if cohort.known is None
        else np.where(cohort.known, cohort.y, 2).astype(np.intp)
    )
    if (followed := cohort.follow_up) is not None:
        bands = 2 * bands + followed.events
        for band in np.unique(bands):
            rows = bands == band
            bands[rows] = -1 - band * _MOST_BANDS - bands_of(followed.time[rows], 4)
    return np.unique(bands, return_inverse=True)[1]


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


def _noise(sample: Resample, shared: float, rng: np.random.Generator) -> Floats:
    """Standard normal, with the correlation `shared` within a cluster."""
    own = rng.standard_normal(len(sample.rows))
    if sample.clusters is None:
        return own
    common = rng.standard_normal(int(sample.clusters.max()) + 1)[sample.clusters]
    return math.sqrt(shared) * common + math.sqrt(1 - shared) * own


def _closer(correlation: float, kept: float, added: float) -> float:
    """A new predictor makes a model less like the previous one, so the better one starts out closer."""
    return min(correlation * math.hypot(kept, added) / kept, 1.0) if kept else 1.0


def _strength_for(area_at: Callable[[float], float], gain: float | None) -> tuple[float, float]:
    """The gain in AUROC, and how many SDs apart a marker's classes must lie to give it."""
    area = area_at(0.0)
    if gain is None:
        gain = min(AUROC_GAIN, (1 - area) / 2)
    elif area + gain >= 1:
        raise InputError(f"`gain` is {gain:g}, and the previous model's AUROC is {area:.3f}. Give less.")
    low, high = 0.0, 10.0
    for _ in range(16):
        strength = (low + high) / 2
        low, high = (strength, high) if area_at(strength) < area + gain else (low, strength)
    return gain, high


class _Copula:
    """Twins of one column of scores, within `bands` of rows with the same outcome.

    Two models differ by as much in every subgroup. So they are less alike in one where the scores spread
    less, which is where a calibrated model discriminates worst.
    """

    def __init__(self, cohort: Cohort, previous: Floats, bands: Ints, assumed: Assumptions) -> None:
        self._y, self._correlation, self._bands = cohort.y, assumed.correlation, bands
        self._mixtures: dict[float, tuple[Floats, Floats, Floats]] = {}
        size, groupings, rng = len(cohort), assumed.groupings, assumed.rng
        self._trend, self._ordered, self._mean, self._own, self._spread = np.empty((5, size))
        self._start, self._count = np.empty((2, size), dtype=np.intp)
        self._unlikeness = np.empty(size)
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
            variances = self._spread[rows] ** 2
            self._unlikeness[rows] = np.minimum(variances.mean() / variances, _MOST_UNLIKE)
            start += len(rows)
        self._shared = _likeness_in_clusters(self._own / self._spread, cohort.clusters)

    def equal(self, sample: Resample, rng: np.random.Generator) -> Floats:
        """A twin of the previous scores."""
        return self._twin(sample, self._correlation, rng)

    def _twin(self, sample: Resample, overall: float, rng: np.random.Generator) -> Floats:
        rows = sample.rows
        if overall not in self._mixtures:
            self._mixtures[overall] = self._mixture(overall)
        centres, widths, straight = self._mixtures[overall]
        drawn = centres[rows] + widths[rows] * _noise(sample, self._shared, rng)
        # One table serves all bands, each on its own stretch of the line.
        stretches = _STRETCH * np.arange(len(straight))[:, None] + _GRID
        at = _STRETCH * self._bands[rows] + drawn.clip(_GRID[0], _GRID[-1])
        normal, count = np.interp(at, stretches.ravel(), straight.ravel()), self._count[rows]
        place = np.minimum((ndtr(normal) * count).astype(np.intp), count - 1)
        return np.asarray(self._trend[rows] + self._ordered[self._start[rows] + place])

    def _mixture(self, overall: float) -> tuple[Floats, Floats, Floats]:
        """The mean and SD of each row's twin, and for each band what makes its twins standard normal.

        Those of a small band are not quite normal, which would cost an equal model 0.002 of AUROC.
        """
        alike = np.maximum(1 - (1 - overall) * self._unlikeness, 0.0)
        centres, widths = self._mean + alike * self._own, np.sqrt(1 - alike**2) * self._spread
        straight = np.tile(_GRID, (int(self._bands.max()) + 1, 1))
        for band in np.flatnonzero((np.bincount(self._bands) <= _SMALL_BAND) & (overall < 1)):
            rows = self._bands == band
            below = ndtr((_GRID[:, None] - centres[rows]) / np.maximum(widths[rows], 1e-9)).mean(axis=1)
            straight[band] = ndtri(below.clip(1e-9, 1 - 1e-9))
        return centres, widths, straight


class Quantities(_Copula):
    """Predictions of a number. The better model removes the share `gain` of the MSE."""

    def __init__(self, cohort: Cohort, previous: Floats, assumed: Assumptions) -> None:
        super().__init__(cohort, previous, bands := bands_of(cohort.y), assumed)
        self.gain = MSE_GAIN if assumed.gain is None else assumed.gain
        # The best use of a noisy reading of the error, with noise such that it removes `gain` of the MSE.
        self._blur = math.sqrt(self.gain * (1 - self.gain)) * _spreads(cohort.y - previous, assumed.groupings)
        kept = (1 - self.gain) * float(np.std(previous - _line(cohort.y, previous)))
        self._closer = _closer(assumed.correlation, kept, math.sqrt(np.mean(self._blur**2)))

        # A band's quantiles are rough, and its trend is not quite a line. Left alone, the first makes a twin
        # less alike than was asked, and the second makes it worse. Both are measured here, and taken out.
        trial = Resample(
            np.resize(np.arange(len(cohort)), len(cohort) * math.ceil(10 * _TRIAL_ROWS / len(cohort))), None
        )
        y, own, self._nearer = cohort.y[trial.rows], previous[trial.rows], 0.0
        rest = previous - self._trend - _level_means(previous, bands)
        spread = np.mean((rest - _means(rest, assumed.groupings)) ** 2)
        if apart := np.mean((self.equal(trial, assumed.rng) - own) ** 2):
            rough = min(2 * (1 - assumed.correlation) * spread / apart, 1.0)
            self._correlation, self._closer = (1 - rough * (1 - r) for r in (self._correlation, self._closer))
            twin = self.equal(trial, assumed.rng)
            self._nearer = 1 - math.sqrt(np.mean((y - own) ** 2) / np.mean((y - twin) ** 2))

    def _twin(self, sample: Resample, overall: float, rng: np.random.Generator) -> Floats:
        twin = super()._twin(sample, overall, rng)
        return twin + self._nearer * (self._y[sample.rows] - twin)

    def better(self, sample: Resample, rng: np.random.Generator) -> Floats:
        """A twin, moved towards the truth and blurred."""
        twin, noise = self._twin(sample, self._closer, rng), _noise(sample, self._shared, rng)
        return twin + self.gain * (self._y[sample.rows] - twin) + self._blur[sample.rows] * noise


class Risks(_Copula):
    """The chances of one yes/no endpoint. The better model adds `gain` to the AUROC."""

    def __init__(self, cohort: Cohort, previous: Floats, assumed: Assumptions) -> None:
        super().__init__(cohort, previous, bands := _outcome_bands(cohort), assumed)
        known = slice(None) if cohort.known is None else cohort.known
        self._slope = _calibration_slope(cohort.y[known], previous[known])
        self.gain, self._strength = self._predictor_for(cohort.y[known], previous[known], assumed.gain)
        log_odds = logit(clipped(previous))
        kept = float(np.std(log_odds - _level_means(log_odds, bands)))
        self._closer = _closer(assumed.correlation, kept, self._strength / self._slope)

    def better(self, sample: Resample, rng: np.random.Generator) -> Floats:
        """A twin, updated with a new predictor."""
        twin, noise = self._twin(sample, self._closer, rng), _noise(sample, self._shared, rng)
        return self._updated(twin, self._y[sample.rows], noise, self._strength)

    def _updated(self, scores: Floats, y: Floats, noise: Floats, strength: float) -> Floats:
        """Adds a normal marker's log likelihood ratio, on the scores' scale, so calibration is kept."""
        ratio = strength * (noise + strength * (y - 0.5))
        return np.asarray(expit(logit(clipped(scores)) + ratio / self._slope))

    def _predictor_for(self, labels: Floats, previous: Floats, gain: float | None) -> tuple[float, float]:
        # Each class's quantiles crossed with the normal's: an integral with no Monte Carlo error.
        steps = (np.arange(400) + 0.5) / 400
        normal = ndtri((np.arange(40) + 0.5) / 40)
        quantiles = [np.quantile(previous[labels == label], steps, method="inverted_cdf") for label in (0, 1)]
        scores = np.concatenate(quantiles).repeat(len(normal))
        y = np.repeat([0.0, 1.0], len(steps) * len(normal))
        noise = np.tile(normal / normal.std(), 2 * len(steps))
        return _strength_for(lambda each: auroc(y == 1, self._updated(scores, y, noise, each)).value, gain)


class EachEndpoint:
    """`Risks` for every endpoint. With `alike` they share their noise, as one model's horizons do."""

    def __init__(self, cohort: Cohort, previous: Floats, assumed: Assumptions, *, alike: bool) -> None:
        pairs = zip(cohort.endpoints, columns_of(previous), strict=True)
        self._parts, self._alike = [Risks(endpoint, scores, assumed) for endpoint, scores in pairs], alike
        self.gain = min(part.gain for part in self._parts)

    def _each(self, rng: np.random.Generator) -> list[tuple[Risks, np.random.Generator]]:
        seed = rng.integers(1 << 62)
        return [(part, np.random.default_rng(seed) if self._alike else rng) for part in self._parts]

    def equal(self, sample: Resample, rng: np.random.Generator) -> Floats:
        """As good on every endpoint."""
        return stacked([part.equal(sample, own) for part, own in self._each(rng)])

    def better(self, sample: Resample, rng: np.random.Generator) -> Floats:
        """Better on every endpoint."""
        return stacked([part.better(sample, own) for part, own in self._each(rng)])


class Shares:
    """Chances of classes, which must sum to 1. The better model adds `gain` to the mean AUROC.

    A twin gives some rows the log chances of another row of their class. That keeps each class's whole
    distribution, which blending the two would keep only if it were normal.
    """

    def __init__(self, cohort: Cohort, previous: Floats, assumed: Assumptions) -> None:
        self._codes, self._correlation = cohort.y.astype(np.intp), assumed.correlation
        logs = np.log(np.maximum(previous, 1e-6))
        logs -= logs.mean(axis=1, keepdims=True)
        self._mean = stacked([_means(each, [self._codes, *assumed.groupings]) for each in columns_of(logs)])
        self._own, self._truth = logs - self._mean, np.eye(logs.shape[1])
        self._members, self._sizes = np.argsort(self._codes, kind="stable"), np.bincount(self._codes)
        self._shared = _likeness_in_clusters(
            self._own[:, 0] / (self._own[:, 0].std() or 1.0), cohort.clusters
        )

        trial = Resample(assumed.rng.integers(len(cohort), size=_TRIAL_ROWS), None)
        codes, noise = self._codes[trial.rows], assumed.rng.standard_normal((_TRIAL_ROWS, logs.shape[1]))
        common = np.flatnonzero(np.bincount(codes) > 1)

        def mean_area(strength: float) -> float:
            scores = self._updated(logs[trial.rows], codes, noise, strength)
            return float(np.mean([auroc(codes == code, scores[:, code]).value for code in common]))

        self.gain, self._strength = _strength_for(mean_area, assumed.gain)
        self._closer = _closer(assumed.correlation, float(self._own.std()), self._strength)
        self._apart = math.sqrt(2) * float(ndtri(np.clip(mean_area(0.0), 0.01, 0.99)))

    def _share_kept(self, alike: float) -> float:
        """The correlation of placements that normal scores so alike have, since that sets an AUROC's SE."""
        nodes, weights = np.polynomial.hermite_e.hermegauss(20)
        weights /= weights.sum()
        own = ndtr(self._apart + nodes)
        other = ndtr((self._apart + alike * nodes) / math.sqrt(2 - alike**2))
        own -= weights @ own
        return float(weights @ (own * other) / (weights @ own**2))

    def _twin(self, sample: Resample, alike: float, rng: np.random.Generator) -> Floats:
        codes = self._codes[sample.rows]
        sizes, starts = self._sizes[codes], (np.cumsum(self._sizes) - self._sizes)[codes]
        place = np.minimum((ndtr(_noise(sample, self._shared, rng)) * sizes).astype(np.intp), sizes - 1)
        other = self._own[self._members[starts + place]]
        kept = ndtr(_noise(sample, self._shared, rng)) < self._share_kept(alike)
        mixed = np.where(kept[:, None], self._own[sample.rows], other)
        return np.asarray(self._mean[sample.rows] + mixed)

    def _updated(self, logs: Floats, codes: Ints, noise: Floats, strength: float) -> Floats:
        """Bayes' rule with a marker for each class, which is `strength` SDs higher in that class."""
        return np.asarray(softmax(logs + strength * (noise + strength * self._truth[codes]), axis=1))

    def equal(self, sample: Resample, rng: np.random.Generator) -> Floats:
        """A twin."""
        return np.asarray(softmax(self._twin(sample, self._correlation, rng), axis=1))

    def better(self, sample: Resample, rng: np.random.Generator) -> Floats:
        """A twin, updated with new predictors."""
        noise = stacked([_noise(sample, self._shared, rng) for _ in self._truth])
        twin = self._twin(sample, self._closer, rng)
        return self._updated(twin, self._codes[sample.rows], noise, self._strength)


class Grades:
    """A twin of each grade, among cases with like references. The better model adds `gain` to the usual one.

    It does so by closing the same share of every grade's distance from 1.
    """

    def __init__(self, cohort: Cohort, previous: Floats, assumed: Assumptions) -> None:
        task, flat = cohort.task, replace(cohort, y=np.zeros(len(cohort)))
        assert isinstance(task, GradedTask)
        self._parts, rooms = [], []
        for place in range(len(task.names) or 1):
            codes = [levels_of(task.levels(name, cohort.y, place))[0] for name in task.groupings]
            bands = np.unique(np.column_stack([flat.y, *codes]), axis=0, return_inverse=True)[1].ravel()
            own = {metric: task.grades_in(previous, metric, place) for metric in task.metrics}
            self._parts.append([_Copula(flat, grades, bands, assumed) for grades in own.values()])
            rooms.append(1 - float(own[task.usual_metric].mean()))
        self.gain = min(GRADE_GAIN, min(rooms) / 2) if assumed.gain is None else assumed.gain
        if self.gain > min(rooms):
            raise InputError(f"`gain` is {self.gain:g}, and grades can rise by {min(rooms):.3f}. Give less.")
        self._shares = np.repeat([self.gain / (room or 1) for room in rooms], len(task.metrics))

    def equal(self, sample: Resample, rng: np.random.Generator) -> Floats:
        """One endpoint's grades share their noise, since one output earns them all."""
        seeded = zip(self._parts, rng.integers(1 << 62, size=len(self._parts)), strict=True)
        return stacked([each.equal(sample, np.random.default_rng(s)) for own, s in seeded for each in own])

    def better(self, sample: Resample, rng: np.random.Generator) -> Floats:
        """A twin, moved towards the best grade."""
        twin = self.equal(sample, rng)
        return np.asarray(twin + self._shares * (1 - twin))


def _calibration_slope(y: Floats, scores: Floats) -> float:
    try:
        return max(Recalibration(y, scores).slope().value, 0.1)
    except NotEstimable:
        return 1.0


KINDS: dict[str, Callable[[Cohort, Floats, Assumptions], Candidates]] = {
    "risks": Risks,
    "values": Quantities,
    "shares": Shares,
    "grades": Grades,
    "labels": partial(EachEndpoint, alike=False),
    "horizons": partial(EachEndpoint, alike=True),
}
"""The ways to imagine a model. Each task names one as its `imagined_as`."""


def imagine(cohort: Cohort, previous: Floats, assumed: Assumptions) -> Candidates:
    """An equal and a better model than the one that gave the scores `previous` to this cohort."""
    return KINDS[cohort.task.imagined_as](cohort, previous, assumed)
