"""Prompts and a judge at one endpoint."""

import re

import pyarrow as pa
import pytest
import yaml

from medagentrx import InputError, Study
from medagentrx.audit.replay import replay
from medagentrx.graders import controls
from medagentrx.models import endpoint
from medagentrx.plan.loader import load_plan, parse_plan
from medagentrx.study.agent_folder import for_agents
from tests.prompts.mock import Fault, serving
from tests.prompts.test_study import META, cases, model, prompt
from tests.texts import cases as texts

ROWS = 20


def either(text):
    return texts.fair_judge(text) if text.startswith("{") else model(text)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(endpoint, "WAITS", (0,))
    monkeypatch.setattr(controls, "_CASES", 4)
    with serving(either) as server:
        yield server


def judged(folder, server, table, judge="arbiter", shown="", **options):
    (rubric := folder / "rubric.yaml").write_text(f"model: {judge}\nrubric: The same.\ninputs: [{shown}]")
    usual = {"task": "graded", "reuse": "adjusted", "margin": 0.2, "quiet": True}
    return Study.create(table, out=folder / "study", grader=rubric, endpoint=server.url, **usual, **options)


def test_no_candidate_may_call_the_judge_or_is_told_of_it(tmp_path, server):
    study = judged(tmp_path, server, texts.cases(ROWS), inputs="question")
    candidate = prompt(tmp_path, "well", content="{question}", model="arbiter")
    with pytest.raises(InputError, match="does not list the model `arbiter`"):
        study.submit(model=candidate, model_meta=META)
    plan, given = load_plan(tmp_path / "study/change-plan.yaml"), tmp_path / "study/agent"
    held = (given / "README.md").read_text() + (given / "change-plan.yaml").read_text()
    assert not [each for each in ("arbiter", server.url, *plan.outcome.canary) if each in held]
    load_plan(given / "change-plan.yaml")

    # Nor is the agent offered what this study lacks.
    assert not re.search("rehearse|nominate", study.readme() + study.own_status().next_step)
    with pytest.raises(InputError, match=r"^This study's grader is the custodian's own.*Grade your own rows"):
        study.rehearse(own := texts.cases(30, 1000), candidate=own, previous=own)


@pytest.mark.parametrize("style", [None, "'", ">"])
def test_the_judge_stays_hidden_however_the_plan_is_saved(tmp_path, server, style):
    judged(tmp_path, server, texts.cases(ROWS), inputs="question")
    values = yaml.safe_load((tmp_path / "study/change-plan.yaml").read_text())
    written = yaml.safe_dump("arbiter", default_style=style).removesuffix("...\n").replace("\n  ", "\n    ")
    saved = yaml.safe_dump(values).replace("arbiter\n", written)
    plan = parse_plan(saved.encode(), "plan")
    given = for_agents(plan)
    assert not [each for each in ("arbiter", server.url, *plan.outcome.canary) if each.encode() in given]
    assert parse_plan(given, "copy").outcome.judge == "hidden"


def test_a_judge_that_grows_kinder_before_an_outage_passes_nothing(tmp_path, server):
    def kinder(text):
        server.weights = "kind"
        return Fault(503) if len(server.asked) > 15 else texts.fair_judge(text, lambda *_: 1)

    study, worse = judged(tmp_path, server, table := texts.cases(ROWS)), texts.outputs(table, 0.2)
    server.model, server.asked = kinder, []
    with pytest.raises(InputError, match=r"HTTP 503|no longer answers"):
        study.check(worse, META)
    cut_off = {each["messages"][-1]["content"] for each in server.asked}
    server.weights, server.model, server.asked = "first", either, []
    assert study.check(worse, META).verdict == "FAILED"
    assert cut_off <= {each["messages"][-1]["content"] for each in server.asked}


def test_a_judge_that_is_kinder_for_a_part_of_a_run_passes_nothing(tmp_path, server):
    def kinder(text):
        server.weights = "kind" if len(server.asked) < ROWS - 2 else "first"
        return texts.fair_judge(text, lambda *_: 1)

    study, worse = judged(tmp_path, server, table := texts.cases(ROWS)), texts.outputs(table, 0.2)
    server.model, server.asked = kinder, []
    with pytest.raises(InputError, match="no longer answers"):
        study.check(worse, META)
    server.weights, server.model = "first", either
    assert study.check(worse, META).verdict == "FAILED"


def test_a_model_judges_its_own_outputs_only_on_the_custodians_word(tmp_path, server):
    options = {"judge": "small", "inputs": "note", "current_model": prompt(tmp_path, "fairly")}
    with pytest.raises(InputError, match="also the current prompt's model"):
        judged(tmp_path, server, cases(range(ROWS)), **options)
    judged(tmp_path, server, cases(range(ROWS)), endpoint_models="small", **options)


def test_a_judge_that_grows_kinder_while_it_grades_passes_nothing(tmp_path, server):
    study, worse = judged(tmp_path, server, table := texts.cases(ROWS)), texts.outputs(table, 0.2)
    server.model = lambda text: setattr(server, "weights", "kind") or texts.fair_judge(text, lambda *_: 1)
    with pytest.raises(InputError, match="no longer answers"):
        study.check(worse, META)
    server.weights, server.model = "first", either
    assert study.check(worse, META).verdict == "FAILED"

    # Nor does one that refuses the new cases of the model in service, for a while.
    server.model, new = lambda text: Fault(400), texts.cases(ROWS, 1000, right=1)
    with pytest.raises(InputError, match="no grade for 20 of 20 new cases, against 0 of 20"):
        study.add_data(new)
    server.model = either
    assert study.add_data(new).doubts == ()


def test_a_column_that_the_judge_sees_is_filled_for_the_model_in_service_too(tmp_path, server):
    """This judge gives no marks while it lacks a case's guidance."""
    table = texts.cases(ROWS, right=0.9)
    table = table.append_column("guide", pa.array([None if n % 20 == 0 else "Be fair." for n in range(ROWS)]))
    server.model = lambda text: texts.fair_judge(text, lambda a, b: a == b and "Be fair." in text)
    study = judged(tmp_path, server, table, shown="guide", drop="guide")
    assert b"guide" not in (tmp_path / "study/agent/features.parquet").read_bytes()
    study.update_data(pa.table({"row_id": table["row_id"], "guide": ["Be fair."] * ROWS}))
    assert study.check(texts.outputs(table, 0.9), META).criteria[0].estimate == 0
    replay(tmp_path / "study/ledger.jsonl")
