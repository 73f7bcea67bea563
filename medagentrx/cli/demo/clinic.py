"""Synthetic patients whose true risk is known, and a custodian's folder to lock them in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from scipy.special import expit

from medagentrx.criteria.measurement import Measurement
from medagentrx.guard import Guard
from medagentrx.outcomes.tasks.binary import BINARY
from medagentrx.protocol.evidence.roles import fingerprint
from medagentrx.release import CheckResult, check
from medagentrx.stats.arrays import Bools, Floats
from medagentrx.store import names
from medagentrx.tables.reader import read_table

MARGIN, ALPHA = 0.02, 0.025
AUROC = {"metric": "auroc", "test": "non_inferiority", "vs": ["previous"], "margin": MARGIN}

_MEAN, _SPREAD = -1.9, 1.5
"""Of the true log-odds. About one patient in five has the event."""
_BLUR = 1.0
"""How much noise the deployed model sees the truth through."""


@dataclass(frozen=True, eq=False)
class MadeUpCohort:
    """A made-up cohort, from which a model of any quality can be had by blurring the true risk."""

    ids: list[str]
    events: Bools
    risk: Floats
    """The true log-odds, which no real model knows."""
    noise: Floats
    elderly: Bools

    @classmethod
    def draw(cls, rng: np.random.Generator, size: int, prefix: str = "T") -> "MadeUpCohort":
        """`size` patients, with normal log-odds and one in ten elderly. Their ids begin with `prefix`."""
        risk = rng.normal(_MEAN, _SPREAD, size)
        ids = [f"{prefix}{row:06d}" for row in range(size)]
        return cls(ids, rng.random(size) < expit(risk), risk, rng.normal(size=size), rng.random(size) < 0.1)

    def __str__(self) -> str:
        return f"{len(self.ids):,} patients with {self.events.sum():,} events"

    def model(self, blur: float = _BLUR) -> Floats:
        """The log-odds of a well calibrated model that sees the truth through `blur`. Less is better."""
        trust = _SPREAD**2 / (_SPREAD**2 + blur**2)
        mean = _MEAN + trust * (self.risk + blur * self.noise - _MEAN)
        # The usual approximation to the mean of a logistic function over what is left unknown.
        return np.asarray(mean / np.sqrt(1 + np.pi / 8 * _SPREAD**2 * (1 - trust)))

    def scored(self, log_odds: Floats) -> pa.Table:
        """A candidate's table, with these log-odds as probabilities."""
        return pa.table({"row_id": self.ids, "y_score": expit(log_odds)})

    def labelled(self) -> pa.Table:
        """The cohort as a test set: labels, a patient key and an age band."""
        return pa.table(
            {
                "row_id": self.ids,
                "y_true": self.events.astype(np.int8),
                "patient_id": [f"patient-{row}" for row in self.ids],
                "age": np.where(self.elderly, "80 or over", "under 80"),
            }
        )


class Clinic:
    """Writes a plan, the locked tables and the deployed model's scores under the names that `init` uses."""

    def __init__(
        self,
        folder: Path,
        locked: MadeUpCohort,
        *,
        release: MadeUpCohort | None = None,
        evaluations: int = 20,
        updates: int = 1,
        criteria: Sequence[Mapping[str, Any]] = (AUROC,),
        data: Mapping[str, Any] | None = None,
        performance: Mapping[str, Any] | None = None,
    ) -> None:
        folder.mkdir(exist_ok=True)
        self.folder, self.plan, self.ledger = folder, folder / names.PLAN, folder / names.LEDGER
        sets = {"locked_test_set": self._lock(locked, names.LOCKED, evaluations)}
        if release:
            sets["release_test_set"] = self._lock(release, names.RELEASE, updates)
        deployed = [each.scored(each.model()) for each in (locked, release) if each]
        pq.write_table(pa.concat_tables(deployed), folder / names.PREVIOUS)
        plan = {
            "pccp_version": "1.0",
            "plan": {"id": "DEMO", "revision": 1},
            "max_updates": updates,
            "modifications": [
                {"id": "retrain", "type": "retrain_same_architecture", "automatic": True},
                {"id": "fine-tune", "type": "fine_tune", "automatic": False},
            ],
            "data_management": {**sets, **(data or {})},
            "performance": {"alpha_total": ALPHA, "criteria": list(criteria), **(performance or {})},
        }
        self.plan.write_text(yaml.safe_dump(plan, sort_keys=False), encoding="utf-8")

    def _lock(self, patients: MadeUpCohort, name: str, evaluations: int) -> dict[str, Any]:
        table = patients.labelled()
        pq.write_table(table, self.folder / name)
        return {"sha256": fingerprint(read_table(table, name), BINARY), "max_evaluations": evaluations}

    def guard(self, seed: int) -> Guard:
        """The agent's way in to this clinic, with noise that `seed` makes repeatable."""
        return Guard(self.plan, seed=seed)

    def check(self, candidate: pa.Table, version: str = "2", **inputs: Any) -> CheckResult:
        """A supervisor's formal check of these scores, which spends alpha."""
        return check(self.plan, candidate=candidate, model_meta=meta(version), **inputs)


def meta(version: str, modification: str = "retrain") -> dict[str, str]:
    """The least model metadata that a submission can carry."""
    return {"version": version, "modification_id": modification}


def measured(result: CheckResult, metric: str, **where: str | None) -> Measurement:
    """The first measurement of `metric` with these attributes."""
    wanted = {"metric": metric, **where}.items()
    return next(each for each in result.criteria if wanted <= vars(each).items())


def change(measurement: Measurement) -> str:
    """The estimate and the bound that the test rests on, in words."""
    estimate, reach = measurement.estimate or 0.0, measurement.critical * (measurement.scale or 0.0)
    return f"{estimate:+.3f} (at worst {estimate - reach:+.3f})"
