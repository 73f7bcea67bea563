"""How well a look at few locked rows foretells the formal check of many sealed ones.

python -m benchmarks.foretelling [--trials N] [--only TEXT]. A table of docs/explanation/looks.md.

`init` writes each row's plan and split. Every trial then draws new sets of those sizes, and takes a noisy
look through the guard's own code. The current model is calibrated, with an AUROC of 0.80. A candidate is
calibrated too, and its log odds correlate 0.9 with those of the current model in each class. For regression
the current model explains half the variance. The agent's validation data are 1,000 rows.
"""

import argparse
import contextlib
import io
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.default_plan import risks, twin
from medagentrx import Study
from medagentrx.audit.history import state_of
from medagentrx.criteria.label_free.screen import LabelFreeResult
from medagentrx.criteria.suite import Rules
from medagentrx.outcomes.cohort import Cohort, Rows, Scores
from medagentrx.outcomes.task import stacked
from medagentrx.outcomes.trial import Trial
from medagentrx.plan.loader import load_plan
from medagentrx.plan.model_meta import ModelMeta
from medagentrx.protocol import decisions, rows
from medagentrx.protocol.answers.noise import NoiseKey
from medagentrx.protocol.evidence.references import Inputs, SetRef
from medagentrx.protocol.observation import observe
from medagentrx.protocol.records import Request
from medagentrx.protocol.settings import noise_of
from medagentrx.store import names

OWN_ROWS, HORIZON, AREA = 1000, 5, 0.8
GROUPS = {"sex": (0.5, 0.5), "race": (0.6, 0.2, 0.12, 0.05, 0.03), "site": (0.125,) * 8}


@dataclass(frozen=True)
class Hospital:
    size: int
    rate: float = 0.15
    groups: tuple[str, ...] = ()
    options: dict = field(default_factory=dict)

    def draw(self, rng, size, loss=0.0):
        """A cohort with the current scores, and the scores of a model that is truly worse by `loss`."""
        task, noise = self.options.get("task"), rng.normal(size=size)
        other = twin(noise, rng.normal(size=size))
        keys = {
            name: rng.choice([*"ABCDEFGH"[: len(GROUPS[name])]], size, p=GROUPS[name]) for name in self.groups
        }
        if task == "regression":  # a prediction that explains the share r of the variance has an MSE of 1 - r
            y = rng.normal(size=size)
            ours, theirs = (r * y + (r * (1 - r)) ** 0.5 * e for r, e in ((0.5 - loss, other), (0.5, noise)))
            return pd.DataFrame({"y_true": y, "y_score": theirs, **keys}), ours
        y = rng.random(size) < self.rate
        outcomes = {"y_true": y * 1.0}
        if task == "survival":
            time, lost = np.where(y, rng.uniform(0, HORIZON, size), 9), rng.uniform(0, 4 * HORIZON, size)
            outcomes = {"time": np.minimum(time, lost), "event": (time <= lost) * 1.0}
        table = pd.DataFrame({**outcomes, "y_score": risks(y, noise, self.rate), **keys})
        return table, risks(y, other, self.rate, AREA - loss)


HOSPITALS = {
    "4,000 rows, 15% events": Hospital(4000),
    "2,500 rows, 15% events": Hospital(2500),
    "2,500 rows, 15% events, sex and race": Hospital(2500, groups=("sex", "race")),
    "4,000 rows, 25% events, `--seal 0.9`": Hospital(4000, 0.25, options={"seal": 0.9}),
    "the same, with sex, race, 8 sites and an alert": Hospital(
        4000, 0.25, tuple(GROUPS), {"seal": 0.9, "alert_at": 0.25}
    ),
    "survival, 3,000 rows": Hospital(3000, options={"task": "survival", "horizon": HORIZON}),
    "regression, 700 rows": Hospital(700, options={"task": "regression"}),
    "1,000 rows, `--accrue-to 500`": Hospital(1000, options={"accrue_to": 500}),
    "2,500 rows, 15% events, `--seal 0.95`": Hospital(2500, options={"seal": 0.95}),
    "400 rows, `--accrue-to 2000 --seal 0.85`": Hospital(400, options={"accrue_to": 2000, "seal": 0.85}),
}


class Looks:
    """A study that `init` made, whose looks and checks are then taken on new patients each time."""

    def __init__(self, hospital, folder, rng):
        table = hospital.draw(rng, hospital.size)[0]
        with contextlib.redirect_stdout(said := io.StringIO()):
            Study.create(table, out=folder, number_rows=True, seed=0, **hospital.options)
        self.warned = "too few for a look" in said.getvalue()
        self._hospital, self._rng = hospital, rng
        self._rules, self._state = Rules.of(load_plan(folder / names.PLAN)), state_of(folder / names.LEDGER)
        self.plan = self._rules.plan
        self.sealed = rows.checked_rows(self._state, self.plan)
        self.locked = hospital.size - self.sealed

    def _trial(self, size, loss):
        table, scores = self._hospital.draw(self._rng, size, loss)
        keys = {name: pa.array(table[name], pa.large_string()) for name in self._hospital.groups}
        y = stacked([table[name].to_numpy() for name in self.plan.outcome.outcome_columns])
        cohort = Cohort(Rows(pa.nulls(size, pa.large_string()), keys), y, self.plan.outcome)
        previous = Scores(table["y_score"].to_numpy())
        return Trial(cohort, Scores(scores), previous, previous)

    def passes(self):
        """Whether an equal model passes the check. One in stages is taken as one test at its full size."""
        accrual = self.plan.accrual
        size = round(accrual.max_events / self._hospital.rate) if accrual else self.sealed
        return not self._rules.check.measure(self._trial(size, 0.0), self.plan.look_level).failed_checks

    def hears_yes(self, margins):
        """For a model that loses so many margins: by the locked rows' own proof, and as the look answers."""
        state, plan, loss = self._state, self.plan, margins * self.plan.criteria[0].margin
        noise, key = noise_of(plan, "thresholdout"), NoiseKey(self._rng.bytes(32))
        request = Request(
            "look", "thresholdout", plan.digest, ModelMeta("1", "M1"), "2027-01-01", noise=noise
        )
        inputs = Inputs(SetRef(plan.locked_test_set.sha256))
        state.enter(reserved := decisions.reserve(state, plan, request, inputs, LabelFreeResult()))
        own = replace(self._trial(OWN_ROWS, loss), stands_for=self.locked)
        with_own = observe(state, self._rules, reserved, self._trial(self.locked, loss), own)
        blind = replace(with_own, validation_slack=None)
        return [
            decisions.conclude(state, self._rules, reserved, each, key).told.allowed
            for each in (replace(blind, foretold=None), blind, with_own)
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=600)
    parser.add_argument("--only", default="", help="run the rows whose name holds this")
    options = parser.parse_args()
    print(
        "| Cohort | Locked rows | Check passes, % | Equal: by proof, % | Equal, % "
        "| Loses twice the margin, % | `init` warns |\n|---|--:|--:|--:|--:|--:|---|"
    )
    for seed, (name, hospital) in enumerate(HOSPITALS.items()):
        if options.only in name:
            with tempfile.TemporaryDirectory() as folder:
                looks = Looks(hospital, Path(folder), np.random.default_rng(seed))
            trials = range(options.trials)
            power = 100 * np.mean([looks.passes() for _ in trials])
            equal, bad = (100 * np.mean([looks.hears_yes(each) for _ in trials], axis=0) for each in (0, 2))
            print(
                f"| {name} | {looks.locked:,} | {power:.0f} | {equal[0]:.0f} "
                f"| {equal[1]:.0f} ({equal[2]:.0f}) | {bad[1]:.0f} ({bad[2]:.0f}) "
                f"| {'yes' if looks.warned else 'no'} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
