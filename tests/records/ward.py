"""A study that `init` made from a hospital's table, and that hospital's later exports."""

import base64
import io
import json
import zipfile
from itertools import count

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit

from medagentrx import Study
from medagentrx.audit.history import state_of
from medagentrx.audit.replay import replay
from tests.support import META, run

SAID = {"by": "Custodian", "reason": "An audit."}


def patients(n, seed):
    """`risk` is the true logit. The model in service sees it through `blur`."""
    rng = np.random.default_rng(seed)
    risk, blur, numbers = rng.normal(-0.6, 1.4, n), rng.normal(size=n), 100_000 * (seed + 1) + np.arange(n)
    return pd.DataFrame(
        {
            "row_id": [f"MRN{number}" for number in numbers],
            "y_true": (rng.random(n) < expit(risk)).astype(int),
            "y_score": expit(0.8 * (risk + 0.7 * blur)),
            "sex": rng.choice(["F", "M"], n),
            "creatinine": rng.lognormal(0, 0.4, n).round(2),
            "risk": risk,
            "blur": blur,
        }
    )


def blurred(by):
    """The model in service has 0.7. Less is better."""
    return lambda table: table[["row_id"]].assign(y_score=expit(0.8 * (table["risk"] + by * table["blur"])))


GOOD, BAD = blurred(0.5), blurred(1.2)


class Ward:
    """Half of its patients are sealed. `everyone` holds the true records of all who have come."""

    def __init__(self, folder, table=None, **options):
        self.folder, self._seeds = folder, count(1)
        self.everyone = patients(3000, 0) if table is None else table
        usual = {"seal": 0.5, "seed": 0, "max_updates": 4, "max_shift": 1, "max_gain": 1, "quiet": True}
        self.study = Study.create(self.everyone, out=folder, **usual | options)
        self.plan, self.ledger = folder / "change-plan.yaml", folder / "ledger.jsonl"
        locked = pd.read_parquet(folder / "locked.parquet")["row_id"]
        self.locked = self.everyone[self.everyone["row_id"].isin(locked)]
        self.sealed = self.everyone.drop(self.locked.index)

    def arrivals(self, n=500):
        table = patients(n, next(self._seeds))
        self.everyone = pd.concat([self.everyone, table], ignore_index=True)
        return table

    def check(self, model, **options):
        return self.study.check(candidate=model(self.everyone), model_meta=META, by="Scientist", **options)

    def look(self, model=GOOD):
        return self.study.submit(candidate=model(self.everyone), model_meta=META)

    def run(self, *arguments):
        return run(*arguments, self.plan)

    @property
    def spent(self):
        """What no change to the records may give back."""
        now = self.study.status()
        return now.looks_used, now.checks_used, now.alpha_used, now.locked_set_bits, now.surprise_bits

    def entries(self, *kinds):
        found = map(json.loads, self.ledger.read_bytes().splitlines())
        return [entry for entry in found if not kinds or entry["kind"] in kinds]

    def rows_read(self):
        inputs = self.entries("check")[-1]["inputs"]
        return [part["test_set"]["version"]["used"] for part in (inputs, *inputs["added"])]

    def snapshot(self):
        return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}

    def replays(self):
        return (
            replay(self.ledger).corrections == () and state_of(self.ledger).at[0] == len(self.entries()) - 1
        )


def hurting(table, model, count):
    """The rows whose labels most favour the model in service over that one, with the opposite labels."""
    lead = (table["y_score"] - model(table)["y_score"]) * (2 * table["y_true"] - 1)
    worst = table.loc[lead.nlargest(count).index]
    return worst[["row_id"]].assign(y_true=1 - worst["y_true"])


def _unpacked(data):
    """The bytes, and then whatever they hold in any packing that a study's files use."""
    yield data
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for name in archive.namelist():
                yield from _unpacked(archive.read(name))
    elif data.startswith((b"PAR1", b"ARROW1")):
        source = pa.BufferReader(data)
        table = pq.read_table(source) if data.startswith(b"PAR1") else pa.ipc.open_file(source).read_all()
        yield repr([each.to_pylist() for each in table.columns]).encode()


def traces(folder, *values):
    """The files in which any of the values can be found, as text or as a number."""
    forms = [str(each).encode(coding) for each in values for coding in ("utf-8", "utf-16-le")]
    forms += [base64.b64encode(str(each).encode()).rstrip(b"=")[:-1] for each in values]
    forms += [np.float64(each).tobytes() for each in values if isinstance(each, float)]
    files = (path for path in folder.rglob("*") if path.is_file())
    return sorted(
        path.relative_to(folder).as_posix()
        for path in files
        if any(form in data for data in _unpacked(path.read_bytes()) for form in forms)
    )
