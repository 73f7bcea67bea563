"""Populations, and the designs by which test sets are drawn from them. To add cells, add to `WORLDS`.

A population is finite and fully known, so its metrics are exact. A test set is drawn from it with
replacement, and only then censored, blanked or weighted.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy.special import expit, softmax

from benchmarks.levels import truth
from medagentrx.outcomes.cohort import Cohort, Rows, Scores
from medagentrx.outcomes.task import stacked
from medagentrx.outcomes.trial import Trial

HORIZON = 60
"""In months. Times are whole months, so there are ties."""


class YesOrNo:
    """`y` and `logits` have a column for each endpoint. `logits` are the previous model's."""

    task, outcome, options = "binary", None, ({},)
    """Each of `options` is added to a criterion in turn: an endpoint to name, or an average to take."""
    clusters, clusters_are = None, None
    """Each row's cluster, in rising order, and what the plan calls them."""

    def __init__(self, rng, size, intercepts=(-2.8,)):
        self.logits = np.array(intercepts) + 1.3 * rng.normal(size=(size, len(intercepts)))
        self.y = rng.random(self.logits.shape) < self.risks(self.logits)

    def risks(self, logits):
        return expit(logits)

    def noise(self, rng):
        """What a candidate adds to each logit, with an SD of about 1."""
        return rng.normal(size=self.logits.shape)

    def lots(self, rng):
        """A uniform number for each logit. Harm falls on the lowest."""
        return rng.random(self.y.shape)

    def observe(self, chosen, rng):
        """The outcomes of those patients, as the task lays them out."""
        return self.y[chosen, 0].astype(float)

    def questions(self):
        """Each metric, with the options of its criterion and its true value as a function of the scores."""
        for name, of in truth.TRUTHS.items():
            for option in self.options:
                places = range(self.y.shape[1]) if "average" in option else [0]
                yield (
                    name,
                    option,
                    lambda s, of=of, at=places: np.mean([of(self.y[:, k], s[:, k]) for k in at]),
                )


class Visits(YesOrNo):
    """15% events. A patient has 2.4 visits on average, and one in 100 has 15 or more. Harm takes them all."""

    clusters_are = "patients"

    def __init__(self, rng, size, skew=1.15):
        visits = np.ceil(rng.lognormal(-0.15, skew, size)).clip(max=100).astype(int)
        self.clusters = np.repeat(np.arange(size), visits)[:size]
        self.logits = -2.2 + 1.3 * self.noise(rng)
        self.y = rng.random(self.logits.shape) < self.risks(self.logits)

    def noise(self, rng):
        """Half its variance is the patient's, and half the visit's."""
        shared, own = rng.normal(size=(2, len(self.clusters), 1))
        return (shared[self.clusters] + own) / 2**0.5

    def lots(self, rng):
        return rng.random(self.y.shape)[self.clusters]

    def questions(self):
        yield from super().questions()
        for name, of in truth.OF_PATIENTS.items():
            yield name, {}, lambda s, of=of: of(self.y[:, 0], s[:, 0], self.clusters)


class Sites(YesOrNo):
    """15% events, at sites of unequal size that differ in risk, and in how much a candidate's noise is."""

    clusters_are = "sites"

    def __init__(self, rng, size):
        rows = np.ceil(rng.lognormal(np.log(300) - 0.125, 0.5, size // 100)).astype(int)
        self.clusters = np.repeat(np.arange(len(rows)), rows)[:size]
        self.logits = -2.2 + 0.3 * self._by_site(rng) + 1.25 * rng.normal(size=(size, 1))
        self.y = rng.random(self.logits.shape) < self.risks(self.logits)

    def _by_site(self, rng):
        return rng.normal(size=(self.clusters[-1] + 1, 1))[self.clusters]

    def noise(self, rng):
        return super().noise(rng) * np.exp(0.3 * self._by_site(rng) - 0.09)


class Labels(YesOrNo):
    """Three findings. A fifth of the labels are blank."""

    task, outcome, options = "multilabel", {"labels": ["a", "b", "c"]}, ({"average": "macro"},)

    def __init__(self, rng, size):
        super().__init__(rng, size, (-3.6, -2.5, -1.0))

    def observe(self, chosen, rng):
        return np.where(rng.random((len(chosen), 3)) < 0.2, np.nan, self.y[chosen])


class Classes(YesOrNo):
    """Three classes, of which the first has 2% of the patients."""

    task, outcome = "multiclass", {"classes": ["a", "b", "c"]}
    options = ({"endpoints": ["a"]}, {"average": "macro"})

    def __init__(self, rng, size):
        self.logits = np.array([-4.4, -1.0, 0.0]) + 1.2 * rng.normal(size=(size, 3))
        self.codes = (self.logits + rng.gumbel(size=(size, 3))).argmax(axis=1)
        self.y = self.codes[:, None] == np.arange(3)

    def risks(self, logits):
        return softmax(logits, axis=1)

    def observe(self, chosen, rng):
        return self.codes[chosen].astype(float)

    def questions(self):
        yield from super().questions()
        for name, of in truth.OF_WHOLE_ROWS.items():
            yield name, {}, lambda s, of=of: of(self.y, s)


class Times(YesOrNo):
    """Proportional hazards. Censoring is at a constant rate, set so that 60% are lost before the horizon."""

    task, outcome = "survival", {"horizons": [HORIZON]}

    def __init__(self, rng, size, competing=0.0):
        hazard = 0.003 * np.exp(rng.normal(size=size))
        ours, other = rng.exponential(size=(2, size)) / [hazard, np.full(size, competing or 1e-12)]
        self.time, self.cause = np.ceil(np.minimum(ours, other)), np.where(ours < other, 1.0, 2.0)
        self.y = ((self.time <= HORIZON) & (self.cause == 1))[:, None]
        risk = hazard / (hazard + competing) * -np.expm1(-(hazard + competing) * HORIZON)
        risk = risk * (1 - 1e-6) + 1e-12 * np.log(hazard / hazard.min())  # no ties, and no certainty
        self.logits, self._competing = np.log(risk / (1 - risk))[:, None], competing
        months = np.bincount(np.minimum(self.time, HORIZON).astype(int) - 1) / size
        rates = np.linspace(0, 0.1, 10_001)
        self._rate = np.interp(0.6, -np.expm1(-np.outer(rates, np.arange(HORIZON))) @ months, rates)

    def observe(self, chosen, rng):
        lost, time = np.ceil(rng.exponential(1 / self._rate, len(chosen))), self.time[chosen]
        ends = np.minimum(np.minimum(time, lost), HORIZON + 1)
        return stacked([ends, self.cause[chosen] * ((time <= lost) & (time <= HORIZON))])

    def questions(self):
        yield from super().questions()
        if not self._competing:
            followed = np.exp(-self._rate * np.arange(HORIZON))
            yield "c_index", {}, lambda s: truth.harrell_c(self.time, s[:, 0], followed)


def noisier(patients, rng):
    """A little worse for everyone, by about 0.02 of AUROC."""
    return patients.logits + 0.5 * patients.noise(rng)


def rare_harm(patients, rng):
    """The same for nearly everyone, but 3% of each endpoint's events go to the bottom."""
    return patients.logits - 8 * (patients.y & (patients.lots(rng) < 0.03))


def hidden_harm(patients, rng):
    """Retrained, and a little better for nearly everyone. But 4% of the events go to the bottom."""
    return patients.logits + 0.4 * patients.noise(rng) + patients.y * (0.2 - 8 * (patients.lots(rng) < 0.04))


CANDIDATES = {"noisier": noisier, "rare harm": rare_harm}


def case_control(patients, rng):
    """Every case, and one control in 20."""
    return np.where(patients.y[:, 0], 1.0, 20.0)


def survey(patients, rng):
    """Weights from 1 to 20, most of them small, whatever the outcome."""
    return rng.choice([1.0, 2, 5, 20], len(patients.y), p=[0.1, 0.15, 0.25, 0.5])


@dataclass(frozen=True)
class World:
    """`weigh` gives each patient's sampling weight, and a patient is drawn in proportion to its inverse.

    Where there are clusters, `rows` counts those.
    """

    patients: Callable
    rows: int
    weigh: Callable | None = None


WORLDS = {
    "binary": World(YesOrNo, 2000),
    "case-control": World(lambda rng, size: YesOrNo(rng, size, (-4.5,)), 1000, case_control),
    "case-control, few alerts": World(lambda rng, size: YesOrNo(rng, size, (-4.5,)), 150, case_control),
    "survey": World(YesOrNo, 2000, survey),
    "censored": World(Times, 1000),
    "censored, competing, survey": World(lambda rng, size: Times(rng, size, 0.003), 2000, survey),
    "classes": World(Classes, 1500),
    "labels": World(Labels, 1500),
}
CLUSTERED = {"visits": World(Visits, 1000), "sites": World(Sites, 20)}


class Population:
    """A world's patients, with the previous model's scores and each candidate's."""

    def __init__(self, world, rng, size, candidates=CANDIDATES):
        self.world, self.patients = world, world.patients(rng, size)
        self.previous = self.patients.risks(self.patients.logits)
        self.candidates = {
            name: self.patients.risks(of(self.patients, rng)) for name, of in candidates.items()
        }
        self._weights = world.weigh and world.weigh(self.patients, rng)
        self._chances = np.cumsum(np.ones(size) if self._weights is None else 1 / self._weights)
        if self.patients.clusters is not None:
            self._starts = np.flatnonzero(np.diff(self.patients.clusters, prepend=-1, append=-1))

    def _choose(self, rng):
        """The rows of one test set, and their key columns."""
        count = self.world.rows
        if self.patients.clusters is None:
            return np.searchsorted(self._chances, rng.random(count) * self._chances[-1]), {}
        drawn = rng.integers(len(self._starts) - 1, size=count)
        sizes = self._starts[drawn + 1] - self._starts[drawn]
        chosen = np.arange(sizes.sum()) + np.repeat(self._starts[drawn] - (sizes.cumsum() - sizes), sizes)
        return chosen, {"cluster": pa.array(np.repeat(np.arange(count), sizes)).cast(pa.large_string())}

    def draw(self, task, rng):
        """One test set, as a trial for each candidate."""
        chosen, keys = self._choose(rng)
        rows = Rows(pa.nulls(len(chosen), pa.large_string()), keys)
        weights = None if self._weights is None else self._weights[chosen]
        cohort = Cohort(rows, self.patients.observe(chosen, rng), task, "cluster" if keys else None, weights)

        def scores(values):
            return Scores(stacked(list(values[chosen].T)))

        previous = scores(self.previous)
        return {name: Trial(cohort, scores(values), previous) for name, values in self.candidates.items()}
