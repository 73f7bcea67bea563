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
from medagentrx.data.cohort import Cohort, Rows, Scores
from medagentrx.data.task import stacked
from medagentrx.data.trial import Trial

HORIZON = 60
"""In months. Times are whole months, so there are ties."""


class YesOrNo:
    """`y` and `logits` have a column for each endpoint. `logits` are the previous model's."""

    task, outcome, options = "binary", None, ({},)
    """Each of `options` is added to a criterion in turn: an endpoint to name, or an average to take."""

    def __init__(self, rng, size, intercepts=(-2.8,)):
        self.logits = np.array(intercepts) + 1.3 * rng.normal(size=(size, len(intercepts)))
        self.y = rng.random(self.logits.shape) < self.risks(self.logits)

    def risks(self, logits):
        return expit(logits)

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
    return patients.logits + 0.5 * rng.normal(size=patients.logits.shape)


def rare_harm(patients, rng):
    """The same for nearly everyone, but 3% of each endpoint's events go to the bottom."""
    return patients.logits - 8 * (patients.y & (rng.random(patients.y.shape) < 0.03))


CANDIDATES = {"noisier": noisier, "rare harm": rare_harm}


def case_control(patients, rng):
    """Every case, and one control in 20."""
    return np.where(patients.y[:, 0], 1.0, 20.0)


def survey(patients, rng):
    """Weights from 1 to 20, most of them small, whatever the outcome."""
    return rng.choice([1.0, 2, 5, 20], len(patients.y), p=[0.1, 0.15, 0.25, 0.5])


@dataclass(frozen=True)
class World:
    """`weigh` gives each patient's sampling weight, and a patient is drawn in proportion to its inverse."""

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


class Population:
    """A world's patients, with the previous model's scores and each candidate's."""

    def __init__(self, world, rng, size):
        self.world, self.patients = world, world.patients(rng, size)
        self.previous = self.patients.risks(self.patients.logits)
        self.candidates = {
            name: self.patients.risks(of(self.patients, rng)) for name, of in CANDIDATES.items()
        }
        self._weights = world.weigh and world.weigh(self.patients, rng)
        self._chances = np.cumsum(np.ones(size) if self._weights is None else 1 / self._weights)
        self._rows = Rows(pa.nulls(world.rows, pa.large_string()))

    def draw(self, task, rng):
        """One test set, as a trial for each candidate."""
        chosen = np.searchsorted(self._chances, rng.random(self.world.rows) * self._chances[-1])
        weights = None if self._weights is None else self._weights[chosen]
        cohort = Cohort(self._rows, self.patients.observe(chosen, rng), task, weights=weights)

        def scores(values):
            return Scores(stacked(list(values[chosen].T)))

        previous = scores(self.previous)
        return {name: Trial(cohort, scores(values), previous) for name, values in self.candidates.items()}
