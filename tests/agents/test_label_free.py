"""No reply to an agent varies with the test labels, beyond its own answers."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import yaml

from medagentrx.guard import AgentStatus
from medagentrx.models import Model
from medagentrx.study.own_rows import OwnRows
from tests.certifying.clinic import INPUTS, TRUTH, Clinic, onnx_model, patients, scores_of
from tests.server.servers import form, in_thread, parquet, wait_for
from tests.support import META, plan_for, run

OWN = patients(400, seed=7, prefix="own")
OTHER = (1.0, -0.4, -0.5)


def study_where(folder, truth):
    """The same patients and the same plan, with outcomes that follow another model."""
    folder.mkdir()
    table = patients(1500)
    risks = scores_of(table, truth)["y_score"]
    table["y_true"] = (np.random.default_rng(1).random(len(table)) < risks).astype(int)
    table.to_parquet(folder / "locked.parquet")
    current = {"sha256": Model.of(onnx_model(folder / "current.model", list(Clinic.FIRST))).digest}
    model = {"inputs": list(INPUTS), "required": True, "current": current}
    plan = plan_for(table, model=model, guard={"max_baseline_rows": 10**6}, max_updates=3)
    (folder / "change-plan.yaml").write_text(yaml.safe_dump(plan))
    return SimpleNamespace(plan=folder / "change-plan.yaml", ledger=folder / "ledger.jsonl")


def test_no_new_reply_varies_with_the_labels_or_with_what_others_were_told(tmp_path):
    good, bad = onnx_model(tmp_path / "good.onnx", list(TRUTH)), onnx_model(tmp_path / "bad.onnx", [-1, 0, 0])
    rows, model = {"rows": ("rows", parquet(OWN))}, {"model": ("model", good.read_bytes())}
    meta = {"model_meta": form(OWN)["model_meta"]}

    def world(name, truth):
        with in_thread(study_where(tmp_path / name, truth), seed=1, pad=0) as served:
            other, supervisor = (
                served.guard(served.store.create("agent", "other")[0]),
                served.guard("supervisor"),
            )
            # What the labels decide: another agent's answers, the bits, and why a check fails.
            secrets = [other.submit(model=good, model_meta=META).allowed for _ in range(2)]
            secrets.append(supervisor.check(model=bad, model_meta=META).criteria[0].estimate)
            assert not served.guard().submit(model=bad, model_meta=META)
            secrets.append(supervisor.status().next_level)
            replies = [
                served.request("agent", "POST", "/v1/baselines", files=rows),
                served.request("agent", "POST", "/v1/rehearsals", files=rows | model),
                served.request(
                    "agent", "POST", "/v1/nominations", files=model | meta, data={"note": "Mine."}
                ),
                *(
                    served.request("agent", "GET", f"/v1/{path}")
                    for path in ("status", "status/own", "readme")
                ),
            ]
        assert [each.status_code for each in replies] == [200] * len(replies)
        return secrets, [re.sub(r'"receipt":"[^"]+"', "", each.text) for each in replies]

    (secrets, replies), (other_secrets, other_replies) = world("one", TRUTH), world("other", OTHER)
    assert all(ours != theirs for ours, theirs in zip(secrets, other_secrets, strict=True))
    assert replies == other_replies


def test_an_agents_status_has_its_own_answers_and_its_best(tmp_path):
    good, bad = onnx_model(tmp_path / "good.onnx", list(TRUTH)), onnx_model(tmp_path / "bad.onnx", [-1, 0, 0])
    with in_thread(study_where(tmp_path / "study", TRUTH), seed=1, pad=0) as served:
        token = served.store.create("agent", "tuner", quota=3)[0]
        guard = served.guard(token)
        assert guard.status().best is None
        guard.preflight(model=good, model_meta=META)
        guard.submit(model=good, model_meta=META | {"version": "good"}, ask="better")
        guard.submit(model=bad, model_meta=META | {"version": "bad"})
        now = guard.status()
        assert isinstance(now, AgentStatus) and now.best.model_sha256 == Model.of(good).digest
        assert (now.looks_remaining, now.preflights_remaining) == (1, 39)
        assert [(e.version, e.ask, e.allowed) for e in now.answers] == [
            ("good", "better", True),
            ("bad", "passes", False),
        ]
        assert served.guard().status().answers == ()
        said = run("status", "--url", served.url, "--token", token)
        assert said.code == 0 and "Your best so far: good" in said.out and "alpha" not in said.out
        assert served.guard("supervisor").check(model=good, model_meta=META)
        assert guard.status().best is None


def test_an_agent_that_floods_the_guard_with_free_work_holds_one_place_in_the_queue(tmp_path, monkeypatch):
    order, go, begin = [], threading.Event(), OwnRows.__init__

    def slow(self, study, caller, source):
        order.append(caller.name)
        go.wait()
        begin(self, study, caller, source)

    monkeypatch.setattr(OwnRows, "__init__", slow)
    files = {"rows": ("rows", parquet(OWN))}
    with in_thread(study_where(tmp_path / "study", TRUTH), pad=0) as served, ThreadPoolExecutor(1) as pool:
        try:
            first = pool.submit(served.guard().baseline, OWN)
            wait_for(lambda: order)
            queued = [served.begin(role, "/v1/baselines", files) for role in ("agent",) * 3 + ("supervisor",)]
            for connection, rest in queued:
                connection.sendall(rest)
                for _ in range(3):  # the server has read it, once it has answered requests that came later
                    served.request(None, "GET", "/v1/health")
        finally:
            go.set()
        first.result()
        wait_for(lambda: len(order) == 5)
    assert order == ["agent", "supervisor", "agent", "agent", "agent"]
