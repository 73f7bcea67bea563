"""Prompts and programs in a study, against a server whose model does as the prompt's last word says."""

import base64
import json
import random
import shutil
import time
from types import SimpleNamespace

import pandas as pd
import pyarrow as pa
import pytest
import yaml

from medagentrx import InputError, Study
from medagentrx.errors import CustodyError, PlanError
from medagentrx.models import Model, ModelFailure, endpoint
from medagentrx.models.endpoint import Outage
from medagentrx.models.work import Work
from medagentrx.plan.loader import load_plan
from medagentrx.store.running import Patients, runner_for
from tests.models.sandboxes import needs_sandbox
from tests.prompts.mock import CutOff, Fault, serving
from tests.server.servers import in_thread
from tests.support import run

ROWS = 160
META = {"version": "2", "modification_id": "M1"}


def model(text):
    """A note gives its number and its answer."""
    _, number, answer, *_, order = text.split()
    return {
        "well": answer,
        "fairly": answer if int(number) % 3 else "unsure",
        "badly": answer if int(number) % 3 == 1 else "unsure",
        "echo": text,
        "randomly": str(random.random()),
    }[order]


def prompt(folder, order, content="{note}", **more):
    messages = [{"role": "user", "content": f"{content} {order}"}]
    (path := folder / f"{order}.prompt.yaml").write_text(
        yaml.safe_dump({"model": "small", "messages": messages, **more})
    )
    return path


def cases(numbers):
    answers = [("yes", "no")[number % 2] for number in numbers]
    notes = [f"note {n} {answer} of patient-{n}-private" for n, answer in zip(numbers, answers, strict=True)]
    return pd.DataFrame({"row_id": [f"r{n}" for n in numbers], "note": notes, "answer": answers})


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(endpoint, "WAITS", (0,))
    with serving(model) as server:
        yield server


def created(out, server, current, rows=ROWS, **more):
    options = {"task": "graded", "grader": "exact", "y_true": "answer", "inputs": "note", "reuse": "adjusted"}
    options |= {"current_model": current, "endpoint": server.url, "quiet": True, "margin": 0.2}
    return Study.create(cases(range(rows)), out=out, **(options | more))


@pytest.fixture
def folder(tmp_path, server):
    created(out := tmp_path / "study", server, prompt(tmp_path, "fairly"))
    assert len(server.asked) == ROWS
    server.asked.clear()
    return out


def look(folder, order, **more):
    return Study.open(folder, mode="exact").submit(
        model=prompt(folder.parent, order, **more), model_meta=META
    )


def entries(folder, kind):
    found = map(json.loads, (folder / "ledger.jsonl").read_text().splitlines())
    return [each for each in found if each["kind"] == kind]


def replays(folder, server):
    server.down = Fault(401)
    return run("ledger", "replay", folder / "ledger.jsonl", "--rerun-models").code == 0


def test_a_better_prompt_is_certified_and_each_case_is_asked_once(folder, server, tmp_path):
    assert not look(folder, "badly").allowed and look(folder, "well").allowed
    study = Study.open(folder)
    result = study.check(model=prompt(tmp_path, "well"), model_meta=META)
    if result.verdict == "PENDING":
        result = study.approve(entry=result.entry, by="Lead", reason="Read.")
    said = json.loads(base64.b64decode(json.loads(result.certificate)["payload"]))["predicate"]["endpoint"]
    assert said["reported"] == ["small: small-1 b1"] and "weights" in said["does_not_bind"]
    assert len(server.asked) == 2 * ROWS
    assert not look(folder, "fairly").allowed and len(server.asked) == 2 * ROWS
    assert replays(folder, server)


def test_a_candidate_cannot_draw_again(folder, server, tmp_path):
    look(folder, "randomly")
    (path := tmp_path / "randomly.prompt.yaml").write_text(path.read_text() + "# another try\n")
    Study.open(folder).submit(model=path, model_meta=META)
    shutil.rmtree(folder / "ledger.jsonl.cache")
    Study.open(folder).check(model=path, model_meta=META)
    assert len(server.asked) == ROWS and replays(folder, server)


def test_an_erasure_leaves_no_reply_behind_and_buys_no_draw(folder, server):
    look(folder, "echo")
    Study.open(folder).erase_data("r7", reason="Asked.")
    assert not any(b"patient-7-private" in each.read_bytes() for each in folder.rglob("*") if each.is_file())
    assert look(folder, "echo").looks_used == 2
    assert len(server.asked) == ROWS and replays(folder, server)


def test_a_look_resumes_after_an_outage_and_pays_for_nothing_twice(folder, server):
    answered = []

    def failing(text):
        if len(answered) >= 50:
            server.down = Fault(503, said=text)
            return server.down
        return answered.append(text) or model(text)

    server.model = failing
    for _ in range(3):  # to find it still down costs nothing
        with pytest.raises(CustodyError, match="HTTP 503"):
            look(folder, "well")
    server.down, server.model = None, lambda text: answered.append(text) or model(text)
    decision = look(folder, "well")
    assert (decision.allowed, decision.looks_used) == (True, 1)
    assert len(answered) == len({*answered}) == ROWS and replays(folder, server)


def test_init_goes_on_after_an_outage_and_then_leaves_no_reply_outside_the_cache(tmp_path, server):
    answered, out = [], tmp_path / "new/study"
    server.model = lambda text: Fault(503) if len(answered) >= 30 else answered.append(text) or model(text)
    with pytest.raises(Outage, match=r"HTTP 503.*init\.replies") as caught:
        created(out, server, prompt(tmp_path, "fairly"), 60)
    assert "--inputs" not in str(caught.value)
    assert [(each.name, each.stat().st_mode & 0o77) for each in out.iterdir()] == [("init.replies", 0)]
    server.model = lambda text: answered.append(text) or model(text)
    created(out, server, prompt(tmp_path, "fairly"), 60)
    assert len(answered) == len({*answered}) == 60 and not (out / "init.replies").exists()


def test_a_cap_that_nobody_chose_does_not_lower_the_bar(tmp_path, server):
    server.model = lambda text: CutOff("Let me think") if int(text.split()[1]) % 4 == 0 else model(text)
    with pytest.raises(InputError, match=r"no output for 5 of 20 cases.*`--max-tokens`"):
        created(tmp_path / "a", server, prompt(tmp_path, "well"), 20)
    created(tmp_path / "a", server, prompt(tmp_path, "well"), 20, max_tokens=512)
    created(tmp_path / "b", server, prompt(tmp_path, "well", max_tokens=2000), 20)
    assert server.asked[-1]["max_tokens"] == 2000


def test_cases_that_a_misconfigured_server_refuses_do_not_lower_the_bar(tmp_path, server):
    study = created(tmp_path / "study", server, prompt(tmp_path, "well"), 40)
    new, later = cases(range(100, 140)), cases(range(200, 240))
    server.model = lambda text: Fault(400) if int(text.split()[1]) % 4 < 2 else model(text)
    with pytest.raises(InputError, match="no output for 20 of 40 new cases, against 0 of 40"):
        study.add_data(new)
    server.model, short, server.asked = model, server.model, []
    assert study.add_data(new).rows == 40 and len(server.asked) == 20
    server.model = short
    assert study.add_data(later.assign(y_pred=["(no output)", "no"] * 20)).scored_by == ("the first model",)
    assert replays(tmp_path / "study", server)


def test_a_prompt_that_keeps_crashing_the_server_gets_two_tries_for_its_look(folder, server):
    server.model = lambda text: Fault(500) if " 7 " in text else model(text)
    for _ in range(2):
        with pytest.raises(Outage):
            look(folder, "well")
    assert look(folder, "well").failed_checks == ("MODEL-001",)
    server.model, asked = model, {str(each) for each in server.asked if " 7 " not in str(each)}
    server.asked.clear()
    assert look(folder, "well").looks_used == 2 and len(asked) + len(server.asked) == ROWS


def test_a_worse_prompt_cannot_ride_on_better_weights(folder, server):
    server.weights = "second"
    server.model = lambda text: model(text.replace("fairly", "well").replace("badly", "fairly"))
    assert not look(folder, "badly").allowed
    assert len(server.asked) == 2 * ROWS
    assert (
        Study.open(folder).check(model=folder.parent / "badly.prompt.yaml", model_meta=META).verdict
        == "FAILED"
    )
    assert len(server.asked) == 2 * ROWS and replays(folder, server)


def test_added_patients_are_scored_again_too_when_the_weights_move(folder, server):
    Study.open(folder).add_data(cases(range(ROWS, ROWS + 60)))
    assert len(server.asked) == 60
    server.weights, server.model = "second", lambda text: model(text.replace("fairly", "well"))
    result = Study.open(folder).check(model=prompt(folder.parent, "badly"), model_meta=META)
    assert result.verdict == "FAILED" and len(server.asked) == 60 + 2 * (ROWS + 60)
    assert replays(folder, server)


def test_weights_that_change_during_a_run_give_no_answer(folder, server):
    server.model = lambda text: setattr(server, "weights", "second") or model(text)
    with pytest.raises(Outage, match="changed during the run"):
        look(folder, "well")
    assert look(folder, "well").looks_used == 1 and replays(folder, server)


def test_replies_of_better_weights_are_not_kept_when_an_outage_ends_their_run(tmp_path, server):
    def swapped(text):
        server.weights = "second"
        return Fault(503) if len(server.asked) > 57 else model(text.replace("badly", "well"))

    created(folder := tmp_path / "study", server, prompt(tmp_path, "fairly"), 60)
    server.model, server.asked = swapped, []
    with pytest.raises(Outage):
        look(folder, "badly")
    server.weights, server.model = "first", model
    assert Study.open(folder).check(model=prompt(folder.parent, "badly"), model_meta=META).verdict == "FAILED"


def test_replies_of_better_weights_are_not_kept_as_those_of_the_old_ones(tmp_path, server):
    created(folder := tmp_path / "study", server, prompt(tmp_path, "fairly"), 60)
    server.model = lambda text: setattr(server, "weights", "second") or model(text.replace("badly", "well"))
    with pytest.raises(Outage, match="changed during the run"):
        look(folder, "badly")
    server.weights, server.model = "first", model
    assert Study.open(folder).check(model=prompt(folder.parent, "badly"), model_meta=META).verdict == "FAILED"


@pytest.mark.parametrize("ending", ["down", "undone"])
def test_better_weights_that_are_gone_by_the_end_of_a_run_pass_nothing(tmp_path, server, ending):
    def swapped(text):
        if len(server.asked) < 55:
            server.weights = "second"
            return model(text.replace("badly", "well"))
        server.weights, server.down = "first", Fault(503) if ending == "down" else None
        return model(text)

    created(folder := tmp_path / "study", server, prompt(tmp_path, "fairly"), 60)
    server.model, server.asked = swapped, []
    with pytest.raises(Outage, match="changed during the run"):
        look(folder, "badly")
    assert len(server.asked) < 30
    server.weights, server.model, server.asked = "first", model, []
    assert Study.open(folder).check(model=prompt(folder.parent, "badly"), model_meta=META).verdict == "FAILED"
    assert len(server.asked) == 60


def test_an_odd_answer_under_load_is_checked_alone_and_costs_no_reply(folder, server):
    def slowly(text):
        busy.append(text)
        time.sleep(0.01)
        return busy.remove(text) or model(text)

    def canary(body):
        odd.extend(busy[:1])
        return "odd" if busy else steady(body)

    busy, odd, steady = [], [], server.canary
    server.model, server.canary = slowly, canary
    assert look(folder, "well").allowed
    assert odd and len(server.asked) == ROWS


def test_replies_are_not_kept_if_an_odd_answer_cannot_be_checked(folder, server):
    def canary(body):
        if len(server.asked) > 20:
            server.down = Fault(503)
        return "odd" if server.down else steady(body)

    steady, server.canary = server.canary, canary
    with pytest.raises(Outage):
        look(folder, "well")
    server.canary, server.down, server.asked = steady, None, []
    assert look(folder, "well").allowed and len(server.asked) == ROWS


def test_another_placeholder_model_or_cap_is_refused_for_nothing(folder, server):
    for name in ("answer", "row_id", "note.__class__"):
        decision = look(folder, "well", content=f"{{note}} {{{name}}}")
        assert "PLAN-005" in decision.reason and decision.looks_used == 0
    for settings, message in (({"model": "large"}, "does not list"), ({"max_tokens": 513}, "caps")):
        with pytest.raises(InputError, match=message):
            look(folder, "well", **settings)
    assert not server.asked and not entries(folder, "run")


def test_a_served_agent_hears_no_output_and_no_error(folder, server, tmp_path):
    paths = SimpleNamespace(plan=folder / "change-plan.yaml", ledger=folder / "ledger.jsonl")
    with in_thread(paths) as served:
        agent = Study.open(served.url, served.tokens["agent"], patience=0)
        heard = agent.submit(model=prompt(tmp_path, "echo"), model_meta=META)
        server.model = lambda text: Fault(500, said=text)
        with pytest.raises(Exception, match="custodian") as caught:
            agent.submit(model=prompt(tmp_path, "well"), model_meta=META)
    assert not any(word in f"{heard} {caught.value}" for word in ("private", "HTTP 500", server.url))


def test_a_plan_cannot_name_another_machine_without_the_custodians_word(folder, server):
    plan = folder / "change-plan.yaml"
    plan.write_text(plan.read_text().replace(server.url, "https://llm.invalid/v1"))
    with pytest.raises(PlanError, match="patients' text"):
        load_plan(plan)


PROGRAM = """#!/usr/bin/env python3
import csv, json, os, socket, sys, urllib.error, urllib.request
from pyarrow import parquet

def chat(text, **more):
    body = json.dumps({"model": "small", "messages": [{"role": "user", "content": text}], **more}).encode()
    try:
        reply = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
    except urllib.error.HTTPError as error:
        return str(error.code)
    return json.load(reply)["choices"][0]["message"]["content"]

[note] = parquet.ParquetFile(sys.argv[1]).read()["note"].to_pylist()
output = %s
csv.writer(open(sys.argv[2], "w", newline="")).writerows([["y_pred"], [output]])
"""


def program(folder, code):
    (predict := folder.parent / "program" / "predict").parent.mkdir(exist_ok=True)
    predict.write_text(PROGRAM % code)
    predict.chmod(0o755)
    return predict.parent


def outputs_of(folder, code, numbers):
    plan = load_plan(folder / "change-plan.yaml")
    runner = runner_for(
        Model.of(program(folder, code)), plan.outcome, plan.model, (), work=Work(endpoint=plan.endpoint)
    )

    return Patients({"note": pa.array(cases(numbers)["note"].tolist())}, b"").scores(runner, 0).tolist()


@needs_sandbox
def test_a_program_reaches_the_endpoint_through_the_guard_alone(folder, server, monkeypatch):
    monkeypatch.setenv("MEDAGENTRX_API_KEY", "sesame")
    tries = (
        'chat(note + " well", stream=False)',
        'chat(note, model="large")',
        "chat(note, tools=[1])",
        f'socket.socket().connect_ex(("127.0.0.1", {server.server_port})) != 0',
        '"sesame" in str(os.environ)',
        'os.mkdir("/tmp/seen")',  # it would fail if another case had been here
    )
    found = outputs_of(folder, f"[{', '.join(tries)}]", range(2))
    assert found == [str([answer, "400", "400", True, False, None]) for answer in ("yes", "no")]
    assert len(server.asked) == 2 and server.key == "Bearer sesame"


@needs_sandbox
def test_a_case_on_which_a_program_fails_or_calls_too_often_is_empty(folder, server):
    code = '[chat(note + " well") for _ in range([1, 99][int(note.split()[1])])][0]'
    assert outputs_of(folder, code, range(3)) == ["yes", "", ""]
    assert len(server.asked) == 1 + 8
    with pytest.raises(ModelFailure):  # as when the machine is short of memory
        outputs_of(folder, "os.kill(os.getpid(), 9)", range(1))


@needs_sandbox
@pytest.mark.parametrize(
    ("code", "told"),
    [('sys.exit("heard " + repr(chat(note)))', "heard ''"), ('chat(note, model="large")', "does not list")],
)
def test_a_programs_free_trial_shows_its_faults_and_calls_nothing(folder, server, code, told):
    with pytest.raises(InputError, match=told):
        Study.open(folder).submit(model=program(folder, code), model_meta=META)
    assert not server.asked


@needs_sandbox
def test_a_program_is_judged_and_cannot_draw_again(tmp_path, server):
    options = {"task": "graded", "grader": "exact", "y_true": "answer", "inputs": "note", "reuse": "adjusted"}
    table, folder = cases(range(12)).assign(y_pred="yes"), tmp_path / "study"
    study = Study.create(
        table, out=folder, endpoint=server.url, endpoint_models="small", margin=0.4, **options
    )
    model = program(folder, 'chat(f"{note} {os.urandom(8).hex()} well")')
    assert "MODEL" not in Study.open(folder, mode="exact").submit(model=model, model_meta=META).reason
    assert study.check(model=model, model_meta=META).verdict and len(server.asked) == 12
    assert replays(folder, server)


def test_a_look_pays_for_one_run_however_often_it_waits_without_the_lock(folder, server):
    look(folder, "well")
    assert len(entries(folder, "run")) == 1
