"""An agent's own rows in each kind of study, and through each door."""

import asyncio
import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from mcp import Client
from scipy.stats import norm

from medagentrx import InputError, Study
from medagentrx.audit.replay import replay
from medagentrx.models import Model
from medagentrx.server import mcp_server
from tests.certifying.clinic import Clinic, onnx_model, patients
from tests.certifying.test_every_way import COLUMNS, Linear
from tests.files.making import npy_bytes
from tests.files.networks import linear
from tests.files.test_classifiers import LENIENT
from tests.files.test_classifiers import cases as arrays
from tests.outcomes import WORLDS
from tests.prompts import test_study as prompts
from tests.prompts.mock import serving
from tests.server.servers import in_thread, parquet
from tests.support import META, Site, better, cohort, run


def at(folder):
    return SimpleNamespace(plan=folder / "change-plan.yaml", ledger=folder / "ledger.jsonl")


@pytest.mark.parametrize("name", ["two horizons", "weighted multiclass", "multilabel", "weighted regression"])
def test_own_rows_of_every_task_are_scored_rehearsed_and_taken_as_validation_data(name, tmp_path):
    world = WORLDS[name]
    first, second, own = Linear(world, 0.7), Linear(world, 0), world.cohort(600, 3, "own")
    current = {"sha256": Model.of(first.saved(tmp_path / "current.model")).digest}
    names = {"multiclass": {"classes": world.endpoints}, "multilabel": {"labels": world.endpoints}}
    world = type(world)(world.task, names.get(world.task, world.outcome), world.weighted)
    model = {"inputs": COLUMNS, "required": True, "current": current}
    model |= {"outputs": world.endpoints} if world.task in names else {}
    data = {"cluster_by": "patient_id"}
    site = world.site(tmp_path, world.cohort(800), model=model, guard={"max_baseline_rows": 999}, data=data)
    site.previous.rename(tmp_path / "locked.parquet")
    guard, path = Study.open(tmp_path), second.saved(tmp_path / "second.onnx")

    found, expected = guard.baseline(own).to_pandas(), first.scores(own)
    assert found[first.names].to_numpy() == pytest.approx(expected[first.names].to_numpy(), abs=1e-5)
    by_guard, by_hand = (
        guard.rehearse(own, model=path),
        guard.rehearse(own, candidate=second.scores(own), previous=expected),
    )
    assert [e.estimate for e in by_guard.criteria] == pytest.approx(
        [e.estimate for e in by_hand.criteria], abs=1e-4
    )
    assert by_guard.chance > 0.5 and "`patient_id`" in guard.readme()
    guard.submit(model=path, model_meta=META, validation=own)
    assert site.entries("look")[0]["observed"]["validation_slack"] > 0
    assert replay(site.ledger).looks == 1


@pytest.mark.parametrize("rows", [700, 3000])
def test_the_chance_of_one_test_is_that_of_the_normal_formula(tmp_path, rows):
    """The check's estimate is normal about the agent's, with the variance of both."""
    site, own = (
        Site(
            tmp_path,
            criteria=[{"metric": "auroc", "test": "superiority", "vs": ["previous"], "margin": 0.018}],
        ),
        cohort(rows, 5, "v"),
    )
    site.guard().preflight(better(site.table), META)
    found = site.guard().rehearse(own, candidate=better(own), previous=own)
    (test,) = found.criteria
    se = test.se * np.sqrt(rows / 1500)
    expected = norm.cdf((test.distance - norm.ppf(0.975) * se) / np.hypot(se, test.se))
    assert 0.05 < expected < 0.95  # or it would show little
    assert found.chance == pytest.approx(expected, abs=3 * np.sqrt(0.25 / 200))


def test_an_agents_files_come_with_its_rows_and_no_path_of_the_custodians_is_opened(tmp_path):
    values, table, weights, scores = arrays((6, 6), 330, 1)
    (work := tmp_path / "work").mkdir()
    for number, each in enumerate(values):
        ((work if number < 70 else tmp_path) / f"{number}.npy").write_bytes(npy_bytes(each))
    table["scan"] = [f"{number}.npy" for number in range(len(table))]
    table[70:].to_csv(tmp_path / "cases.csv", index=False)
    table[:70].to_csv(work / "own.csv", index=False)
    first, second = (linear("N,1,6,6", each) for each in weights)
    Study.create(tmp_path / "cases.csv", out=tmp_path / "study", current_model=first, files="scan", **LENIENT)
    theirs = table[70:].assign(scan=[str(tmp_path / name) for name in table["scan"][70:]])
    theirs.to_csv(work / "theirs.csv", index=False)

    async def over_mcp(guard):
        async with Client(mcp_server.server(guard, work)) as client:
            return [await client.call_tool("baseline", {"rows": name}) for name in ("own.csv", "theirs.csv")]

    with in_thread(at(tmp_path / "study"), pad=0) as served:
        guard = served.guard()
        assert guard.baseline(work / "own.csv").columns["y_score"] == pytest.approx(scores[0][:70], abs=1e-5)
        assert guard.rehearse(work / "own.csv", model=second).criteria[0].estimate > 0
        assert guard.submit(model=second, model_meta=META, validation=work / "own.csv").looks_used == 1
        pinned = (tmp_path / "study/locked.parquet").read_bytes()
        for rows in (parquet(theirs), pinned):
            reply = served.request("agent", "POST", "/v1/baselines", files={"rows": ("rows", rows)})
            assert reply.status_code == 422 and "did not come with" in reply.text
        inside, outside = asyncio.run(over_mcp(guard))
    assert (
        inside.structured_content["rows"] == 70 and outside.is_error and "outside" in outside.content[0].text
    )


def test_the_endpoint_is_called_for_an_agents_rows_only_as_far_as_the_custodian_allows(tmp_path):
    options = {"task": "graded", "grader": "exact", "y_true": "answer", "inputs": "note", "reuse": "adjusted"}
    current, own = prompts.prompt(tmp_path, "fairly"), prompts.cases(range(1000, 1030))
    with serving(prompts.model) as server:
        options |= {"current_model": current, "endpoint": server.url, "quiet": True, "margin": 0.2}
        usual = Study.create(prompts.cases(range(160)), out=tmp_path / "usual", **options)
        study = Study.create(prompts.cases(range(160)), out=tmp_path / "open", baseline_rows=70, **options)
        better_prompt, _ = prompts.prompt(tmp_path, "well"), server.asked.clear()
        with pytest.raises(InputError, match="pass its outputs as `candidate`"):
            usual.rehearse(own, model=better_prompt, previous=own.assign(y_pred="yes"))
        assert "rehearse ROWS --candidate OWN_SCORES --previous PREVIOUS" in usual.readme()
        assert "rehearse ROWS --model MODEL --url" in study.readme()
        (shown := tmp_path / "shown.yaml").write_text(usual.readme().split("```yaml")[1].split("```")[0])
        assert usual.preflight(model=shown, model_meta=META)
        outputs = study.baseline(own).columns["y_pred"]
        assert outputs == tuple(prompts.model(f"{note} fairly") for note in own["note"])
        assert study.rehearse(own, model=better_prompt).criteria[0].estimate == pytest.approx(1 / 3)
        with pytest.raises(InputError, match="the plan leaves 10"):
            study.rehearse(own, model=better_prompt)
        assert len(server.asked) == 60
        assert study.check(nominee=study.nominate(better_prompt, META, note="Clearer.").number).level
    replay(tmp_path / "open/ledger.jsonl")


@pytest.mark.parametrize("holds_the_model", [True, False])
def test_each_command_of_the_readme_runs_as_written(tmp_path, monkeypatch, holds_the_model):
    if holds_the_model:
        clinic, own = Clinic(tmp_path, "--forbid-overlap-on", "row_id"), patients(600, 7, "own")
        files = {"MODEL": clinic.model("good"), "ROWS": own, "TRAINING": own}
    else:
        table, own = cohort(3000).drop(columns=["patient_id", "sex", "blur"]), cohort(600, 7, "own")
        Study.create(table, out=tmp_path / "study", quiet=True, seed=0, keep="risk")
        files = {"SCORES": better(table), "ROWS": own, "PREVIOUS": own, "OWN_SCORES": better(own)}
        files["MODEL"] = onnx_model(tmp_path / "mine.onnx", [1.0])
    monkeypatch.chdir(tmp_path / "study/agent")
    for name, given in files.items():
        Path(name).write_bytes(given.read_bytes() if isinstance(given, Path) else parquet(given))
    text = Path("README.md").read_text()
    assert not re.search(r"medagentrx (plan|data)", text + Path("change-plan.yaml").read_text())
    with in_thread(at(tmp_path / "study"), pad=0) as served:
        monkeypatch.setenv("MEDAGENTRX_TOKEN", served.tokens["agent"])
        lines = re.findall(r"^medagentrx (.*)", text.replace("$URL", served.url), re.MULTILINE)
        assert [(line, ran.err) for line in lines if (ran := run(*shlex.split(line))).code > 1] == []
        assert len(lines) == (6 if holds_the_model else 5) and len(served.guard().status().answers) == 1
        assert run("readme", "--url", served.url).out == text
