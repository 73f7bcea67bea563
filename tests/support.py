"""Cohorts with known truth, and a custodian's folder to try them in."""

import hashlib
import io
import json
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from scipy.special import expit

from medagentrx import cli
from medagentrx.guard import Guard, Validation
from medagentrx.release import check

META = {"version": "2", "modification_id": "M1"}
AUROC = {"metric": "auroc", "test": "non_inferiority", "vs": ["previous"], "margin": 0.02}


def cohort(n=1500, seed=0, prefix="r"):
    """`risk` is the true logit. `y_score`, the previous model's, sees it through `blur`."""
    rng = np.random.default_rng(seed)
    risk, blur = rng.normal(-0.6, 1.4, n), rng.normal(size=n)
    return pd.DataFrame(
        {
            "row_id": [f"{prefix}{i:06d}" for i in range(n)],
            "y_true": (rng.random(n) < expit(risk)).astype(int),
            "y_score": expit(0.8 * (risk + 0.7 * blur)),
            "patient_id": [f"{prefix}p{i}" for i in range(n)],
            "sex": rng.choice(["F", "M"], n),
            "risk": risk,
            "blur": blur,
        }
    )


def scored(table, scores):
    return pd.DataFrame({"row_id": table["row_id"], "y_score": scores})


def better(table):
    return scored(table, expit(table["risk"]))


def worse(table):
    return scored(table, expit(table["risk"] + 3 * table["blur"]))


def validation(model, seed=99, n=1500):
    own = cohort(n, seed, prefix="v")
    return Validation(candidate=model(own), previous=own)


def fingerprint(table):
    """Written from the documented format, with none of the product's code."""
    pairs = sorted(zip(map(str, table["row_id"]), table["y_true"].tolist(), strict=True))
    return hashlib.sha256("".join(f"{row}\t{label!r}\n" for row, label in pairs).encode()).hexdigest()


def plan_for(table, *, looks=20, reserved=0, release=None, criteria=(AUROC,), data=(), performance=(), **top):
    """A plan as a mapping. `data` and `performance` add keys to those sections, and `top` to the top."""
    sets = {"locked_test_set": {"sha256": fingerprint(table), "max_evaluations": looks}}
    if reserved:
        sets["locked_test_set"]["reserved_for_checks"] = reserved
    if release is not None:
        sets["release_test_set"] = {"sha256": fingerprint(release), "max_evaluations": 10}
    return {
        "pccp_version": "1.0",
        "plan": {"id": "TEST", "revision": 1},
        "max_updates": 1,
        "modifications": [
            {"id": "M1", "type": "retrain_same_architecture", "automatic": True},
            {"id": "M2", "type": "fine_tune", "automatic": False},
        ],
        "data_management": sets | dict(data),
        "performance": {"alpha_total": 0.025, "criteria": list(criteria), **dict(performance)},
        **top,
    }


class Site:
    """A folder with a plan and `previous.parquet`, which is also the locked table. See `plan_for`."""

    def __init__(self, folder, table=None, **plan):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.table = cohort() if table is None else table
        self.plan, self.ledger = self.folder / "change-plan.yaml", self.folder / "ledger.jsonl"
        self.previous = self.folder / "previous.parquet"
        self.table.to_parquet(self.previous)
        self.write_plan(**plan)

    def write_plan(self, table=None, **plan):
        mapping = plan_for(self.table if table is None else table, **plan)
        self.plan.write_text(yaml.safe_dump(json.loads(json.dumps(mapping)), sort_keys=False))

    def guard(self, **options):
        return Guard(**{"plan": self.plan, "ledger": self.ledger, "previous": self.previous, **options})

    def check(self, candidate, model_meta=META, **options):
        paths = {"plan": self.plan, "ledger": self.ledger, "previous": self.previous}
        return check(**paths | options, candidate=candidate, model_meta=model_meta)

    def entries(self, *kinds):
        lines = self.ledger.read_bytes().splitlines() if self.ledger.exists() else []
        return [entry for entry in map(json.loads, lines) if not kinds or entry["kind"] in kinds]

    def snapshot(self):
        return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def run(*arguments):
    """The command line, in this process. `init` gets a seed: its split decides which columns it withholds."""
    if arguments[:1] == ("init",) and "--seed" not in arguments:
        arguments = ("init", "--seed", 0, *arguments[1:])
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        code = cli.run([str(argument) for argument in arguments])
    return Ran(code, out.getvalue(), err.getvalue())
