"""Trials from plain arrays."""

import numpy as np
import pyarrow as pa
from scipy.special import expit

from medagentrx.outcomes.cohort import Cohort, Rows, Scores
from medagentrx.outcomes.tasks.binary import BINARY
from medagentrx.outcomes.tasks.regression import REGRESSION
from medagentrx.outcomes.trial import Trial
from tests.plan.plans import rules_with

LEVEL = 0.025


def text(values):
    return pa.array([None if value is None else str(value) for value in values], pa.large_string())


def trial_of(y, candidate, previous=None, anchor=None, *, binary=True, stands_for=None, **keys):
    """A key column named `patient` is the cluster."""
    rows = Rows(text(range(len(y))), {name: text(values) for name, values in keys.items()})
    cohort = Cohort(
        rows,
        np.asarray(y, dtype=float),
        BINARY if binary else REGRESSION,
        "patient" if "patient" in keys else None,
    )
    scores = (s if s is None else Scores(np.asarray(s)) for s in (candidate, previous, anchor))
    return Trial(cohort, *scores, stands_for=stands_for)


def measure(criterion, trial, level=LEVEL, **plan):
    (found,) = rules_with(criterion, **plan).look.measure(trial, level).measurements
    return found


def patients(rng, n, noise=0.5):
    """Labels, and two equally good models' scores."""
    risk = rng.normal(-0.5, 1.5, n)
    y = (rng.random(n) < expit(risk)).astype(float)
    return y, expit(risk + rng.normal(0, noise, n)), expit(risk + rng.normal(0, noise, n))
