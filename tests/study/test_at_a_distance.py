"""Commands with `--url`, and what a server answers while a look is slow."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from medagentrx.protocol import decisions
from tests.life.years import GOOD, Hospital
from tests.server.servers import PATIENCE, in_thread
from tests.server.test_revoking import held_up
from tests.support import META, run


def test_a_supervisor_runs_a_study_from_another_folder(tmp_path, monkeypatch):
    key = tmp_path / "key"
    approvals = {"release": 1, "approvers": {"Lead": run("key", "new", key).out.strip()}}
    site = Hospital(tmp_path / "site", approvals=approvals)
    monkeypatch.chdir(tmp_path)
    GOOD(site.everyone).to_parquet("scores.parquet")
    site.patients(300, GOOD).to_parquet("q2.parquet")
    (tmp_path / "model.yaml").write_text(json.dumps(META))
    with in_thread(site, pad=0) as served:
        monkeypatch.setenv("MEDAGENTRX_TOKEN", served.tokens["supervisor"])

        def afar(*arguments):
            return run(*arguments, "--url", served.url)

        candidate = "--candidate", "scores.parquet", "--model-meta", "model.yaml"
        assert "the server sets --test-set" in afar("check", *candidate, "--test-set", "q2.parquet").err
        assert "--out needs the study's folder" in afar("check", *candidate, "--out", "report").err
        assert not site.entries("reservation")
        checked = afar("check", *candidate, "--json")
        assert (checked.code, entry := checked.json["entry"]) == (4, site.entries("check")[0]["seq"])

        signing = "approve", "--by", "Lead", "--reason", "Read.", "--key", key
        assert "Name the check" in afar(*signing).err
        assert "Leave --url out" in afar(*signing, "--revision", 2).err
        assert afar(*signing, "--check", entry).out.startswith("ACCEPTED")
        assert "Added 300 rows" in afar("data", "add", "q2.parquet", "--scored-by", 1).out
        assert afar("monitor", "--by", "Nurse", "--json").json["new_patients"] == 300
        assert afar("model", "status").code == 0
        assert afar("rollback", "--by", "Lead", "--reason", "A drill.").code == 0

        for reading in (["status"], ["releases"], ["findings"], ["ledger", "show", "--json"]):
            assert afar(*reading) == run(*reading, site.ledger)
        assert afar("ledger", "show", "--entry", entry).json == site.entries()[entry]
        assert "not agents" in afar("releases", "--token", served.tokens["agent"]).err
        assert served.request("supervisor", "POST", "/v1/monitor").status_code == 200
    said = json.loads(base64.b64decode(json.loads((tmp_path / "status.json").read_text())["payload"]))
    assert [each["standing"] for each in said["predicate"]["releases"].values()] == ["current"]
    assert site.replays()


@pytest.mark.parametrize("step", ["reserve", "conclude"])
def test_questions_are_answered_during_a_slow_look_and_do_not_show_how_far_it_is(tmp_path, monkeypatch, step):
    site = Hospital(tmp_path)
    with in_thread(site, pad=0) as served, ThreadPoolExecutor() as pool:
        agent = served.guard(served.store.create("agent", quota=3)[0])
        auditor = served.guard("auditor", timeout=30, patience=0)
        agent.submit(GOOD(site.table), META)
        reached, go = held_up(monkeypatch, decisions, step)
        look = pool.submit(agent.submit, GOOD(site.table), META)
        try:
            assert reached.wait(PATIENCE)
            assert (agent.looks_remaining(), served.guard().looks_remaining()) == (2, 19)
            assert agent.allowed_modifications()
            assert (auditor.status().revision, auditor.releases()) == (1, [])
            assert served.request("auditor", "GET", "/v1/approvals").json() == []
            assert "payload" in served.request(None, "GET", "/v1/releases/status").json()
            assert not look.done()
        finally:
            go.set()
        assert (look.result().looks_remaining, agent.looks_remaining()) == (1, 1)
