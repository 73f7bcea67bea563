"""Populations with known truth, whose candidates are made otherwise than a forecast makes them.

A model sees a patient's true risk through noise. An equally good one has other noise of the same size,
and a better one has less.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from medagentrx.criteria.suite import Rules
from medagentrx.outcomes.cohort import Cohort, Rows, Scores
from medagentrx.outcomes.tasks.binary import BINARY
from medagentrx.outcomes.tasks.regression import REGRESSION
from medagentrx.outcomes.trial import Trial
from medagentrx.plan.loader import load_plan
from medagentrx.power import forecast
from tests.support import Site


@dataclass(frozen=True)
class World:
    rows: int
    plan: dict = field(default_factory=dict)
    mean: float = -1.9
    visits: int = 1
    blur_of_few: float = 1.0
    """The noise in the fifth of patients who are in group `few`. For the rest it is 1."""
    overlap: float = 0.8
    """The correlation of two models' noise."""
    sharper: float = 0.8
    """The better model's noise."""
    heavy_tails: bool = False
    shift: float = 0.0
    """How much too high every model's log odds are."""

    @property
    def binary(self):
        return self.plan.get("task") != "regression"

    def draw(self, rng, rows=None):
        rows = rows or self.rows
        patients = np.arange(rows) // self.visits

        def normal():
            return np.sqrt(0.8) * rng.normal(size=rows)[patients] + np.sqrt(0.2) * rng.normal(size=rows)

        risk, noise, few = 1.5 * normal(), normal(), (rng.random(rows) < 0.2)[patients]
        other = self.overlap * noise + np.sqrt(1 - self.overlap**2) * normal()
        blur = np.where(few, self.blur_of_few, 1.0)

        def model(noise, blur):
            trust = 2.25 / (2.25 + blur**2)
            seen = self.shift + self.mean + trust * (risk + blur * noise)
            return expit(seen / np.sqrt(1 + np.pi / 8 * 2.25 * (1 - trust))) if self.binary else seen

        if self.binary:
            y = (rng.random(rows)[patients] < expit(self.mean + risk)).astype(int)
        else:
            y = self.mean + risk + (rng.standard_t(4, rows) if self.heavy_tails else normal())
        return {
            "y_true": y,
            "y_score": model(noise, blur),
            "equal": model(other, blur),
            "better": model(other, blur * self.sharper),
            "patient_id": patients.astype(str),
            "group": np.where(few, "few", "most"),
        }

    @cached_property
    def assumptions(self):
        """The true `correlation` and `gain`, which a custodian would have to guess."""
        drawn = pd.DataFrame(self.draw(np.random.default_rng(0), 200_000))
        y, models = drawn["y_true"], drawn[["y_score", "equal", "better"]]
        if self.binary:
            gain = roc_auc_score(y, models["better"]) - roc_auc_score(y, models["equal"])
            models = np.log(models / (1 - models))
        else:
            gain = 1 - ((y - models["better"]) ** 2).mean() / ((y - models["equal"]) ** 2).mean()
        given = np.column_stack([np.ones(len(y)), y])
        rest = models - given @ np.linalg.lstsq(given, models)[0]
        return {"correlation": rest["y_score"].corr(rest["equal"]), "gain": gain}

    def site(self, folder, rng):
        table = pd.DataFrame(self.draw(rng)).drop(columns=["equal", "better"])
        return Site(folder, table.assign(row_id=[f"r{row}" for row in range(self.rows)]), **self.plan)

    def forecast(self, site, **options):
        return forecast(site.plan, **self.assumptions, **options)

    def real(self, site, rng, level, trials, rows=None):
        """How often each model passes on sets that are truly new."""
        plan, passes = load_plan(site.plan), {"equal": 0, "better": 0}
        suite = Rules.of(plan).check
        for _ in range(trials):
            drawn = self.draw(rng, rows)
            keys = {name: pa.array(drawn[name]).cast(pa.large_string()) for name in suite.needs.keys}
            ids = pa.array(np.arange(len(drawn["y_true"]))).cast(pa.large_string())
            cohort = Cohort(
                Rows(ids, keys),
                drawn["y_true"].astype(float),
                BINARY if self.binary else REGRESSION,
                plan.cluster_by,
            )
            previous = Scores(drawn["y_score"])
            for model in passes:
                trial = Trial(cohort, Scores(drawn[model]), previous, previous)
                passes[model] += not suite.measure(trial, level).failed_checks
        return {model: count / trials for model, count in passes.items()}
