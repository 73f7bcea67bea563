"""A cohort for each task, with known truth, and a custodian's folder to try it in."""

import hashlib
import json
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import yaml
from scipy.special import expit, softmax

from tests import support
from tests.support import AUROC, Site, plan_for

CLASSES, LABELS = ("mild", "moderate", "severe"), ("effusion", "edema")


@dataclass(frozen=True)
class World:
    """`scores(table, blur)` is a model that sees the true risks through that much noise."""

    task: str
    outcome: dict = field(default_factory=dict)
    weighted: bool = False
    options: tuple = ()

    def cohort(self, n=2000, seed=0, prefix="r", outcomes_seed=None):
        """The previous model has a blur of 0.7. `outcomes_seed` draws other outcomes for the same rows."""
        rng = np.random.default_rng(seed)
        table = pd.DataFrame(rng.normal(size=(n, 6)), columns=[f"{k}{i}" for k in "xz" for i in range(3)])
        table = table.assign(row_id=[f"{prefix}{i:06}" for i in range(n)], sex=rng.choice(["F", "M"], n))
        table = table.assign(patient_id=[f"{prefix}p{i // 2}" for i in range(n)])
        rng = rng if outcomes_seed is None else np.random.default_rng(outcomes_seed)
        table = table.assign(**self._outcomes(table, rng))
        if self.weighted:
            table["weight"] = rng.choice([1.0, 2.5], n)
        return table.merge(self.scores(table, 0.7))

    def _outcomes(self, table, rng):
        n, truth = len(table), self.scores(table, 0).drop(columns="row_id").to_numpy()
        if self.task == "survival":
            ends = rng.exponential(1 / np.c_[np.full(n, 0.07), 0.1 * np.exp(table["x0"]), np.full(n, 0.02)])
            return {"time": ends.min(axis=1).round(3), "event": ends.argmin(axis=1)}
        if self.task == "multiclass":
            return {
                "y_true": np.array(CLASSES)[(rng.random((n, 1)) > truth.cumsum(axis=1)[:, :2]).sum(axis=1)]
            }
        if self.task == "multilabel":
            y = np.where(rng.random(truth.shape) < 0.1, np.nan, rng.random(truth.shape) < truth)
            return {f"y_true_{name}": y[:, i] for i, name in enumerate(LABELS)}
        if self.task == "regression":
            return {"y_true": truth[:, 0] + rng.normal(size=n)}
        return {"y_true": (rng.random(n) < truth[:, 0]).astype(int)}

    def scores(self, table, blur):
        seen = table[["x0", "x1", "x2"]].to_numpy() + blur * table[["z0", "z1", "z2"]].to_numpy()
        if self.task == "survival":
            hazard, horizons = 0.1 * np.exp(seen[:, 0]), self.outcome["horizons"]
            risks = {h: hazard / (hazard + 0.02) * -np.expm1(-(hazard + 0.02) * h) for h in horizons}
            columns = {"y_score" + f"_{h}" * (len(risks) > 1): risk for h, risk in risks.items()}
        elif self.task == "multiclass":
            columns = dict(zip((f"y_score_{c}" for c in CLASSES), softmax(1.2 * seen, axis=1).T, strict=True))
        elif self.task == "multilabel":
            columns = {f"y_score_{name}": expit(1.5 * seen[:, i] - 0.5) for i, name in enumerate(LABELS)}
        else:
            columns = {"y_score": seen[:, 0] if self.task == "regression" else expit(1.5 * seen[:, 0] - 0.5)}
        return pd.DataFrame({"row_id": table["row_id"], **columns})

    @property
    def endpoints(self):
        named = {"survival": list(map(str, self.outcome.get("horizons", ())))}
        return (named | {"multiclass": list(CLASSES), "multilabel": sorted(LABELS)}).get(self.task, [None])

    @property
    def criterion(self):
        return AUROC | {"metric": "mse", "margin": 0.1} if self.task == "regression" else AUROC

    def fingerprint(self, table):
        """Written from the documented format, with none of the product's code."""
        if self.task == "survival":
            fields = [map(repr, table["time"].astype(float)), map(str, table["event"])]
        elif self.task == "multiclass":
            fields = [table["y_true"].str.casefold()]
        elif self.task == "multilabel":
            fields = [[f"{v:.0f}" for v in table[c]] for c in sorted(table) if c.startswith("y_true_")]
        else:
            return support.fingerprint(table)
        lines = sorted(zip(table["row_id"], *fields, strict=True))
        return hashlib.sha256("".join("\t".join(line) + "\n" for line in lines).encode()).hexdigest()

    def site(self, folder, table=None, **plan):
        return TaskSite(self, folder, self.cohort() if table is None else table, **plan)


class TaskSite(Site):
    def __init__(self, world, folder, table, **plan):
        self.world = world
        super().__init__(folder, table, **plan)

    def write_plan(self, table=None, data=(), **plan):
        world, table = self.world, self.table if table is None else table
        plan = {"criteria": [world.criterion], "task": world.task} | plan
        data = dict(data) | ({"weight_by": "weight"} if world.weighted else {})
        mapping = plan_for(
            table.assign(y_true=0), data=data, **({"outcome": world.outcome} if world.outcome else {}) | plan
        )
        mapping["data_management"]["locked_test_set"]["sha256"] = world.fingerprint(table)
        self.plan.write_text(yaml.safe_dump(json.loads(json.dumps(mapping)), sort_keys=False))


WORLDS = {
    "survival": World("survival", {"horizons": [5]}, options=("--horizon", 5)),
    "two horizons": World("survival", {"horizons": [2, 5]}, True, ("--horizon", 2, "--horizon", 5)),
    "multiclass": World("multiclass"),
    "weighted multiclass": World("multiclass", {"classes": list(CLASSES)}, True),
    "multilabel": World("multilabel"),
    "weighted multilabel": World("multilabel", weighted=True),
    "weighted binary": World("binary", weighted=True),
    "weighted regression": World("regression", weighted=True),
}
