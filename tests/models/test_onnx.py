"""ONNX in real workers."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import psutil
import pytest
from onnx import TensorProto, helper, numpy_helper

from medagentrx import InputError
from medagentrx.models import (
    Input,
    Limits,
    Model,
    ModelFailure,
    Runner,
    UnapprovedInputs,
    failures,
    made_up_rows,
    run,
    sandbox,
    standby,
)
from medagentrx.outcomes.tasks.regression import REGRESSION
from tests.models.examples import FRAME, NUMBERS, assert_same, batch
from tests.models.sandboxes import all_end

FLOAT, node = TensorProto.FLOAT, helper.make_node
ROWS = batch(NUMBERS)


def graph(*nodes, inputs=(("age", FLOAT, [None, 1]),), constants=()):
    inputs = [helper.make_tensor_value_info(*each) for each in inputs]
    output = helper.make_tensor_value_info("y", FLOAT, None)
    body = helper.make_graph(nodes, "g", inputs, [output], constants)
    model = helper.make_model(body, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    return Model.from_bytes(model.SerializeToString())


def constant(name, value):
    return numpy_helper.from_array(np.array(value), name)


def endless():
    kinds = {"i": TensorProto.INT64, "go": TensorProto.BOOL, "a": FLOAT, "on": TensorProto.BOOL, "b": FLOAT}
    values = [
        helper.make_tensor_value_info(n, kind, None if kind == FLOAT else []) for n, kind in kinds.items()
    ]
    steps = [node("Identity", ["go"], ["on"]), node("Sin", ["a"], ["b"])]
    loop = node(
        "Loop", ["n", "yes", "age"], ["y"], body=helper.make_graph(steps, "b", values[:3], values[3:])
    )
    return graph(loop, constants=[constant("n", 1 << 62), constant("yes", True)])


def greedy(floats):
    size = [node("Shape", ["age"], ["s"]), node("Mul", ["s", "k"], ["size"])]
    rest = [node("Expand", ["age", "size"], ["big"]), node("ReduceMax", ["big"], ["y"], axes=[1])]
    return graph(*size, *rest, constants=[constant("k", [1, floats // len(NUMBERS)])])


AGE = graph(node("Identity", ["age"], ["y"]))


def failure(model, limits=None, rows=ROWS):
    with pytest.raises(ModelFailure) as caught:
        run(model, [rows], REGRESSION, limits or Limits())
    return caught.value


def test_one_worker_serves_many_batches_runs_and_threads_without_bubblewrap(monkeypatch):
    monkeypatch.setenv("PATH", "")
    standby.keep_ready()
    whole, part = run(AGE, [ROWS, ROWS.take([5, 3])], REGRESSION)
    assert_same(whole, NUMBERS["age"])
    assert_same(part, whole[[5, 3]])
    waiting = list(standby._idle["onnx"])
    assert len(run(AGE, [ROWS], REGRESSION)) == 1
    assert (standby._idle["onnx"] == waiting) == standby._FORKS
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda i: run(AGE, [ROWS.slice(i, 1)], REGRESSION)[0][0], range(8)))
    assert results == list(NUMBERS["age"][:8])


@pytest.mark.parametrize("forks", {standby._FORKS, False})
def test_a_models_state_ends_with_its_run(monkeypatch, forks):
    if forks != standby._FORKS:
        standby.close_all()
        monkeypatch.setattr(standby, "_FORKS", forks)
    counting = graph(node("RandomUniformLike", ["age"], ["y"], seed=1.0))
    first, second = run(counting, [ROWS, ROWS], REGRESSION)
    assert (first != second).any()
    assert (run(counting, [ROWS], REGRESSION)[0] == first).all()
    if forks:
        made_up = made_up_rows([Input("age"), Input("stage")], len(first))
        assert (run(counting, [ROWS, made_up], REGRESSION)[1] == first).all()
    else:
        standby.close_all()


@pytest.mark.parametrize(
    ("model", "limits", "kind", "survives"),
    [
        (endless(), Limits(seconds=0.5), "timeout", False),
        (greedy(1 << 28), Limits(memory=200 << 20), "memory", False),
        (greedy(1 << 38), Limits(), "memory", True),
    ],
    ids=["hangs", "grows", "asks for a terabyte"],
)
def test_a_model_is_stopped_at_its_limits_and_the_next_one_runs(model, limits, kind, survives):
    assert_same(run(AGE, [ROWS], REGRESSION)[0], NUMBERS["age"])
    worker = psutil.Process(standby._idle["onnx"][-1]._process.pid)
    assert failure(model, limits).kind == kind
    assert worker.is_running() == (survives and standby._FORKS)
    assert_same(run(AGE, [ROWS], REGRESSION)[0], NUMBERS["age"])


def test_a_failure_keeps_its_detail_out_of_its_text():
    failed = failure(graph(node("Neg", ["age"], ["n"]), node("Log", ["n"], ["y"])))
    assert failed.kind == "output" and "400 rows whose `y_score` is missing" in failed.detail
    assert "400" not in f"{failed} {failed!r}" and failed.__context__ is None


def outside(name):
    tensor = TensorProto(name=name, data_type=FLOAT, dims=[1], data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="weights.bin")
    return tensor


def branch():
    value = helper.make_tensor_value_info("w", FLOAT, None)
    return helper.make_graph([node("Constant", [], ["w"], value=outside("w"))], "b", [], [value])


UNUSABLE = {
    "another file": graph(node("Add", ["age", "w"], ["y"]), constants=[outside("w")]),
    "one file": graph(node("If", ["c"], ["y"], then_branch=branch(), else_branch=branch())),
    "custom operator ai.onnx.contrib.Mine": graph(node("Mine", ["age"], ["y"], domain="ai.onnx.contrib")),
    "damaged": Model.from_bytes(AGE.content[:-9]),
    "takes 3 unnamed columns": graph(node("Neg", ["X"], ["y"]), inputs=[("X", FLOAT, [None, 3])]),
    "exactly 1 rows": graph(node("Neg", ["X"], ["y"]), inputs=[("X", FLOAT, [1, 2])]),
}


@pytest.mark.parametrize("words", UNUSABLE)
def test_an_unusable_file_is_told_why(words):
    failed = failure(UNUSABLE[words])
    assert failed.kind == "crash" and words in failed.detail


def test_inputs_are_checked_by_name_and_by_type():
    def reads(name, kind):
        return graph(node("Cast", [name], ["y"], to=FLOAT), inputs=[(name, kind, [None])])

    with pytest.raises(UnapprovedInputs) as caught:
        run(reads("dnr", FLOAT), [ROWS], REGRESSION)
    assert caught.value.names == ("dnr",)
    for kind in (TensorProto.INT64, TensorProto.DOUBLE, TensorProto.STRING):
        assert_same(run(reads("age", kind), [ROWS], REGRESSION)[0], NUMBERS["age"])
    assert (
        "gaps or fractions" in failure(reads("serum_creatinine", TensorProto.INT64), rows=batch(FRAME)).detail
    )
    assert "only numbers for ward" in failure(reads("ward", FLOAT), rows=batch(FRAME)).detail


def test_a_missing_extra_and_bad_arguments_are_input_errors(monkeypatch):
    with pytest.raises(InputError, match="`age` is int64"):
        run(AGE, [batch(NUMBERS.astype(int))], REGRESSION)
    with pytest.raises(InputError, match="`seconds` is 0"):
        Limits(seconds=0)
    monkeypatch.setattr(failures, "find_spec", lambda name: name != "onnxruntime")
    with pytest.raises(InputError, match=r'pip install ".\[onnx\]"'):
        Runner(AGE, REGRESSION)


@pytest.mark.skipif(not standby._FORKS, reason="only a forking worker watches the guard")
@pytest.mark.parametrize("confined", [True, False])
def test_a_busy_worker_ends_when_the_guard_is_killed(tmp_path, confined):
    (tmp_path / "model").write_bytes(endless().content)
    script = (
        "import sys; from medagentrx.models import *; from medagentrx.outcomes.tasks.binary import BINARY\n"
        "run(Model.of(sys.argv[1]), [made_up_rows([Input('age')], 3)], BINARY)"
    )
    environment = None if confined else {"PATH": ""}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / "model"], env=environment) as guard:
        family = []
        # The waiting worker and its busy copy, below bubblewrap's own two processes if it is used.
        size = 4 if confined and sandbox.works() else 2
        while guard.poll() is None and not (len(family) >= size and family[-1].cpu_times().user > 0.1):
            time.sleep(0.05)
            with suppress(psutil.Error):
                family = psutil.Process(guard.pid).children(recursive=True)
        guard.kill()
    assert len(family) == size and all_end(family)
