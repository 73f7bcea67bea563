"""A model itself is taken for every task, and by every way of asking."""

import asyncio
import sys

import numpy as np
import pandas as pd
import pytest
from mcp import Client, StdioServerParameters, stdio_client
from onnx import TensorProto, helper, numpy_helper
from scipy.special import expit, softmax

from examples import optuna_search
from medagentrx.audit.replay import replay
from medagentrx.certificate import verify
from medagentrx.guard import Guard
from medagentrx.release import check
from tests.certifying.clinic import TRUTH, Clinic, patients, scores_of
from tests.models.sandboxes import needs_sandbox
from tests.outcomes import WORLDS, World
from tests.server.servers import ENVIRONMENT, PATIENCE, in_thread
from tests.support import META, fingerprint, run

TASKS = WORLDS | {"regression": World("regression")}
COLUMNS = ["x0", "x1", "x2", "z0", "z1", "z2"]
LINKS = {
    "Sigmoid": expit,
    "Softmax": lambda values: softmax(values, axis=1),
    "Identity": lambda values: values,
}


class Linear:
    """A model of a world that sees its risks through `blur`. Its unnamed outputs are in the names' order."""

    def __init__(self, world, blur):
        self.names = sorted(world.scores(world.cohort(10), 0).columns.drop("row_id"))
        self.link = {"multiclass": "Softmax", "regression": "Identity"}.get(world.task, "Sigmoid")
        read = {"multiclass": [0, 1, 2], "multilabel": [1, 0]}.get(world.task, [0] * len(self.names))
        slope = {"multiclass": 1.2, "survival": 1.3, "regression": 1}.get(world.task, 1.5)
        self.weights = slope * np.vstack([np.eye(3), blur * np.eye(3)])[:, read]
        self.bias = np.arange(len(read)) - 1.0 if world.task == "survival" else np.zeros(len(read))

    def saved(self, path):
        nodes = [
            helper.make_node("Gemm", ["x", "w", "b"], ["s"]),
            helper.make_node(self.link, ["s"], ["out"]),
        ]
        x, out = (
            helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, width])
            for name, width in (("x", len(COLUMNS)), ("out", len(self.names)))
        )
        constants = [
            numpy_helper.from_array(values.astype("float32"), name)
            for name, values in (("w", self.weights), ("b", self.bias))
        ]
        graph = helper.make_graph(nodes, "model", [x], [out], constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
        path.write_bytes(model.SerializeToString())
        return path

    def scores(self, table):
        values = LINKS[self.link](table[COLUMNS].to_numpy() @ self.weights + self.bias)
        return pd.DataFrame(values, columns=self.names).assign(row_id=table["row_id"])


@pytest.mark.parametrize("name", TASKS)
def test_every_task_leads_to_a_certificate_with_the_figures_that_its_scores_give(tmp_path, name):
    world = TASKS[name]
    current, better = Linear(world, 0.7), Linear(world, 0.2)
    table = world.cohort(3000).drop(columns=[*current.names, "patient_id"])

    def locked(folder, cohort, *options):
        cohort.to_parquet(tmp_path / "cohort.parquet")
        ran = run(
            *("init", tmp_path / "cohort.parquet", "--out", tmp_path / folder, "--task", world.task),
            *(*world.options, *["--weight-by", "weight"] * world.weighted, "--inputs", ",".join(COLUMNS)),
            *["--max-shift", 1] * (world.task != "regression"),
            *("--reuse", "sealed", "--max-gain", 1, "--seed", 0, *options),
        )
        assert ran.code == 0, ran.err
        return tmp_path / folder / "change-plan.yaml"

    order = ",".join(name.removeprefix("y_score_") for name in current.names)
    outputs = ["--outputs", order] * (world.task in ("multiclass", "multilabel"))
    plan = locked("model", table, "--current-model", current.saved(tmp_path / "v1.onnx"), *outputs)
    model, guard = better.saved(tmp_path / "v2.onnx"), Guard(plan, mode="exact")
    assert guard.submit(model=model, model_meta=META).allowed
    assert not guard.submit(model=Linear(world, 3).saved(tmp_path / "worse.onnx"), model_meta=META).allowed
    ran = run("check", plan, "--model", model, "--out", tmp_path / "release", "--json")
    assert ran.code == 0, ran
    found = verify(model, tmp_path / "release/certificate.json", plan.with_name("public-key.txt"))
    assert found.predicate["inputs"] == COLUMNS
    assert replay(plan.with_name("ledger.jsonl"), rerun_models=True).models_rerun == 5

    plan = locked("scores", table.merge(current.scores(table)))
    expected = check(plan, candidate=better.scores(table), model_meta=META).criteria
    assert {each["endpoint"]: each["estimate"] for each in ran.json["criteria"]} == pytest.approx(
        {each.endpoint: each.estimate for each in expected}, abs=1e-4
    )


@pytest.mark.parametrize("holds_up", [True, False])
def test_the_guard_scores_a_secondary_holdout_itself(tmp_path, holds_up):
    clinic, second = Clinic(tmp_path), patients(1500, 1, "s")
    if not holds_up:
        second["y_true"] = np.random.default_rng(0).permutation(second["y_true"])

    def add(plan):
        plan["data_management"]["secondary_holdout"] = {"sha256": fingerprint(second)}
        plan["performance"]["criteria"].append(
            {"validator": "honest_eval.secondary_holdout", "in_looks": True}
        )

    clinic.revise(add)
    given = {"model": clinic.model("second"), "model_meta": META}
    assert clinic.guard(mode="exact", secondary_holdout=second).submit(**given).allowed == holds_up
    found = clinic.check(**given, secondary_holdout=second)
    assert (bool(found), found.certificate is not None) == (holds_up, holds_up)
    # The current model on two sets, and the candidate on three.
    assert replay(clinic.ledger, rerun_models=True).models_rerun == 5


@pytest.fixture
def served(tmp_path):
    clinic = Clinic(tmp_path)
    with in_thread(clinic, pad=0) as served:
        served.clinic, served.folder = clinic, clinic.study / "agent"
        yield served
    assert replay(clinic.ledger).corrections == ()


def test_submit_sends_a_model_to_a_served_guard(served):
    clinic = served.clinic

    def submit(model, *options):
        return run(
            *("submit", "--url", served.url, "--token", served.tokens["supervisor"], "--mode", "exact"),
            *("--model", model, "--model-meta", served.folder / "model.yaml", "--json", *options),
        )

    assert submit(clinic.model("second"), "--dry-run").json["looks_remaining"] == 20
    assert submit(clinic.model("leaky", [1, 2], names=["age", "late"])).json["failed_checks"] == ["PLAN-005"]
    broken = submit(clinic.model("narrow", [1, 1]))
    assert (broken.code, "made-up rows" in broken.out + broken.err) == (3, True)
    answers = [submit(clinic.model("second")), submit(clinic.model("worse", [0, 0, 1]))]
    assert [(each.code, each.json["looks_remaining"]) for each in answers] == [(0, 19), (1, 18)]


def test_an_mcp_client_submits_a_model_from_its_own_folder_alone(served):
    clinic = served.clinic
    clinic.model("study/agent/second")
    clinic.model("study/agent/narrow", [1, 1])
    clinic.model("study/agent/leaky", [1, 2], names=["age", "late"])
    for name, weights in {"own.csv": TRUTH, "other.csv": TRUTH[::-1]}.items():
        (own := patients(40, 5)[20:]).merge(scores_of(own, weights)).to_csv(served.folder / name)
    (served.folder / "program").mkdir()
    (served.folder / "program/predict").write_text("#!/bin/sh\n")
    (served.folder / "program/predict").chmod(0o755)
    (served.folder / "program/labels").symlink_to(clinic.study / "locked.parquet")
    command = StdioServerParameters(
        command=sys.executable,
        args=["-m", "medagentrx", "mcp", "--url", served.url, "--folder", str(served.folder)],
        env=ENVIRONMENT | {"MEDAGENTRX_TOKEN": served.tokens["agent"]},
    )

    async def calls():
        async with Client(stdio_client(command), read_timeout_seconds=PATIENCE) as client:

            async def call(tool, **given):
                result = await client.call_tool(tool, {"model_meta": "model.yaml"} | given)
                return result.content[0].text if result.is_error else result.structured_content

            assert "one of the two" in await call("submit")
            assert "is outside" in await call("submit", model="../../first.onnx")
            assert "link" in await call("submit", model="program")
            assert "made-up rows" in await call("submit", model="narrow.onnx")
            assert (await call("submit", model="leaky.onnx"))["failed_checks"] == ["PLAN-005"]
            assert "is outside" in await call(
                "submit", model="second.onnx", known_answers="../locked.parquet"
            )
            assert "should be" in await call("submit", model="second.onnx", known_answers="other.csv")
            assert (await call("preflight", model="second.onnx", known_answers="own.csv"))["allowed"]
            first = await call("submit", model="second.onnx")
            assert (first["failed_checks"], first["looks_remaining"]) == ([], 19)
            assert await call("submit", model="second.onnx") == first
            clinic.model("study/agent/second", [1, 1, 1])
            assert (await call("submit", model="second.onnx"))["looks_remaining"] == 18

    asyncio.run(calls())


@needs_sandbox
def test_optuna_submits_its_best_estimator_and_needs_no_test_row(tmp_path):
    clinic, own = Clinic(tmp_path, "--looks", 1), patients(6000, 1, "own")
    own = own.merge(scores_of(own, TRUTH * [1, 0, 0]))
    own[:4000].to_parquet(clinic.study / "agent/train.parquet")
    own[4000:].to_parquet(clinic.study / "agent/validation.parquet")
    new = {"id": "M4", "type": "new_architecture", "automatic": True}
    clinic.revise(lambda plan: plan["modifications"].append(new))
    study = optuna_search.search(clinic.guard(), clinic.study / "agent", trials=10, seed=0)
    (look,) = clinic.entries("look")
    assert look["request"]["model"]["version"] == f"trial-{study.best_trial.number}"
    candidate = look["inputs"]["candidate"]
    assert candidate["model"] not in (None, candidate["scores"]), "the guard has run the estimator itself"
