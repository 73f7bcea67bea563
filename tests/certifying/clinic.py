"""A cohort whose truth is known, and small ONNX models of it."""

import json

import numpy as np
import pandas as pd
import yaml
from onnx import TensorProto, helper
from scipy.special import expit

from medagentrx.guard import Guard
from medagentrx.release import check
from tests.naming import every_check
from tests.support import META, fingerprint, run

INPUTS = ("age", "lab", "dose")
TRUTH = np.array([1.0, 0.5, 0.4])
SENTINEL = 987.25
"""One patient's `dose`."""


def patients(n=3000, seed=0, prefix="r"):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n, 3)).round(3), columns=INPUTS)
    y = (rng.random(n) < expit(table.to_numpy() @ TRUTH - 0.5)).astype(int)
    table.loc[:19, "dose"] = SENTINEL
    late = np.where(rng.random(n) < 0.8, y, 1 - y)
    return table.assign(row_id=[f"{prefix}{i:05}" for i in range(n)], y_true=y, late=late)


def onnx_model(path, weights, then=(), names=None):
    """`expit(min(x, 3) @ weights)`. `then` are further nodes, from `p` and `x` to `out`."""
    node, constant = helper.make_node, helper.make_tensor
    shapes = dict.fromkeys(names, 1) if names else {"x": len(weights)}
    nodes = [node("Concat", list(names), ["x"], axis=1)] if names else []
    nodes += [
        node("Min", ["x", "three"], ["z"]),
        node("MatMul", ["z", "w"], ["s"]),
        node("Sigmoid", ["s"], ["p"]),
    ]
    graph = helper.make_graph(
        [*nodes, *(then or [node("Identity", ["p"], ["out"])])],
        "model",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, n]) for name, n in shapes.items()],
        [helper.make_tensor_value_info("out", TensorProto.FLOAT, [None, 1])],
        [
            constant("w", TensorProto.FLOAT, [len(weights), 1], weights),
            *(
                constant(name, TensorProto.FLOAT, [], [v])
                for name, v in {"three": 3, "many": 500, "nil": 0}.items()
            ),
        ],
    )
    path.write_bytes(
        helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9
        ).SerializeToString()
    )
    return path


def scores_of(table, weights):
    return pd.DataFrame(
        {"row_id": table["row_id"], "y_score": expit(table[list(INPUTS)].clip(upper=3) @ weights)}
    )


class Clinic:
    """A study that `init` made from a cohort and a current model."""

    FIRST = (1.0, 0.25, 0.0)

    def __init__(self, folder, *options, table=None):
        self.folder, self.table = folder, patients() if table is None else table
        self.study = folder / "study"
        self.plan, self.ledger = self.study / "change-plan.yaml", self.study / "ledger.jsonl"
        self.table.to_csv(folder / "cohort.csv", index=False)
        self.said = run(
            *("init", folder / "cohort.csv", "--out", self.study, "--inputs", ",".join(INPUTS)),
            *("--current-model", self.model("first", self.FIRST), "--seed", 0, "--reuse", "sealed", *options),
        )
        assert self.said.code == 0, self.said.err

    def model(self, name, weights=TRUTH, **options):
        return onnx_model(self.folder / f"{name}.onnx", list(weights), **options)

    def guard(self, **options):
        return Guard(self.plan, **options)

    def check(self, model, **options):
        return check(self.plan, model=model, **{"model_meta": META} | options)

    def revise(self, change):
        plan = yaml.safe_load(self.plan.read_text())
        change(plan)
        plan["plan"]["revision"] += 1
        self.plan.write_text(yaml.safe_dump(plan))
        ran = run("plan", "adopt", self.plan, *(f"--end-check={entry}" for entry in every_check(self)))
        assert ran.code == 0, ran.err
        return ran

    def seal(self, table):
        """New patients, in place of the release set."""
        table.to_parquet(self.study / "release.parquet")
        self.revise(
            lambda plan: plan["data_management"]["release_test_set"].update(sha256=fingerprint(table))
        )

    def entries(self, *kinds):
        return [
            each for each in map(json.loads, self.ledger.read_text().splitlines()) if each["kind"] in kinds
        ]
