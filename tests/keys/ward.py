"""A study of models with one approver, whose recovery key lies in a safe."""

import json
import shutil

from medagentrx import Study
from tests.certifying.clinic import INPUTS, TRUTH, Clinic, onnx_model, patients
from tests.support import META, run

WHO = {"by": "Custodian", "reason": "It is due."}
FLAGS = "--by", "Custodian", "--reason", "It is due."


class Ward:
    def __init__(self, folder):
        self.folder, self.safe = folder, folder / "safe.key"
        self.plan, self.ledger = folder / "study/change-plan.yaml", folder / "study/ledger.jsonl"
        self.signing_key = folder / "study/ledger.jsonl.signing-key"

    @classmethod
    def begun(cls, folder, *options):
        ward = cls(folder)
        patients(4000).drop(columns="late").to_parquet(folder / "cohort.parquet")
        ward.said = run(
            *("init", folder / "cohort.parquet", "--out", ward.plan.parent, "--inputs", ",".join(INPUTS)),
            *("--current-model", ward.model("first", Clinic.FIRST), "--reuse", "sealed", "--margin", 0.05),
            *("--approver", f"Lead={ward.new_key('Lead')}", "--recovery-key", ward.safe, *options),
        )
        assert ward.said.code == 0, ward.said.err
        return ward

    def copy(self, folder):
        return Ward(shutil.copytree(self.folder, folder))

    @property
    def study(self):
        return Study.open(self.plan)

    @property
    def first_key(self):
        return self.plan.with_name("public-key.txt").read_text().strip()

    def new_key(self, name):
        return run("key", "new", self.folder / f"{name}.key").out.strip()

    def model(self, name, weights=TRUTH):
        return onnx_model(self.folder / f"{name}.onnx", list(weights))

    def check(self, version, weights=TRUTH):
        model, meta = self.model(version, weights), META | {"version": version}
        return self.study.check(model=model, model_meta=meta, by="Supervisor")

    def sign(self, checked, by="Lead", **options):
        return self.study.approve(
            by=by, reason="Read.", key=self.folder / f"{by}.key", entry=checked.entry, **options
        )

    def export(self, name):
        ran = run("model", "export", self.ledger, "--out", self.folder / name)
        assert ran.code == 0, ran.err
        return self.folder / name

    def replace_lead(self, name="Successor", **options):
        key = self.new_key(f"{name}-new")
        (self.folder / f"{name}-new.key").replace(self.folder / f"{name}.key")
        return self.study.replace_approver(
            self.safe, leaves="Lead", name=name, public_key=key, **WHO | options
        )

    def run(self, *arguments):
        return run(*arguments, self.plan, *FLAGS)

    def entries(self):
        return [*map(json.loads, self.ledger.read_bytes().splitlines())]
