import subprocess
import sys

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from medagentrx.audit.replay import replay
from medagentrx.cli.demo import scenarios, tour
from medagentrx.cli.demo.clinic import MadeUpCohort
from medagentrx.cli.demo.probing import Rehearsal, probe
from medagentrx.cli.demo.stage import DemoStage, Unexpected
from medagentrx.guard import Guard
from tests.support import run

NAMES = [
    *("good-update", "underpowered-set", "subgroup-harm", "miscalibration", "leaked-patients"),
    *("tampered-test-set", "outside-plan", "bio-creep", "peeking-agent", "probing-agent"),
    "prompt-optimiser",
]


@pytest.fixture
def add_scenario(tmp_path, monkeypatch):
    monkeypatch.setattr(scenarios, "__path__", [str(tmp_path)])

    def add(name, body):
        (tmp_path / f"{name}.py").write_text(f'"""A title."""\ndef play(stage):\n    {body}\n')

    return add


@pytest.mark.parametrize("name", NAMES)
def test_each_story_holds_and_leaves_a_ledger_that_replays(name, tmp_path):
    told = []
    stage = DemoStage(tmp_path, told.append)
    tour.play(*tour.find(name), stage)
    assert tour.ledgers(stage) and "replay" in told[-1]
    assert sum(line.startswith("[ok]") for line in told) >= 3


def test_the_tour_starts_with_the_simplest_story():
    assert [line.split()[0] for line in run("demo", "--list").out.splitlines()][:11] == NAMES


def test_a_story_fails_when_the_guard_does_not_count(tmp_path, monkeypatch):
    monkeypatch.setattr("medagentrx.protocol.jobs.Job.evaluations_left", lambda *arguments: 1)
    with pytest.raises(Unexpected, match="21st try is refused"):
        tour.play(*tour.find("peeking-agent"), DemoStage(tmp_path, print))


def test_a_second_run_touches_nothing_that_is_there(tmp_path):
    (tmp_path / "good-update").mkdir()
    (tmp_path / "good-update" / "ledger.jsonl").write_text("someone's own")
    ran = run("demo", "--scenario", "good-update", "--out", tmp_path)
    assert ran.code == 0
    assert [path.read_text() for path in (tmp_path / "good-update").iterdir()] == ["someone's own"]
    folder = tmp_path / "good-update-2"
    assert replay(folder / "ledger.jsonl").checks == 1
    assert Guard(folder / "change-plan.yaml").looks_remaining() == 19
    (page,) = folder.glob("ledger-check-*/report.html")
    assert str(page) in ran.out


def test_without_out_it_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert run("demo", "--scenario", "outside-plan").code == 0
    assert list(tmp_path.iterdir()) == []


def test_bad_usage_exits_3(tmp_path):
    ran = run("demo", "--scenario", "bio_creep", "--out", tmp_path / "out")
    assert ran.code == 3 and "Did you mean bio-creep?" in ran.err
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "file").touch()
    ran = run("demo", "--out", tmp_path / "file")
    assert ran.code == 3 and "Choose another `--out`" in ran.err


def test_a_story_that_does_not_hold_exits_1_and_the_rest_go_on(add_scenario):
    add_scenario("a_false_one", "stage.expect(False, 'Pigs fly.')")
    add_scenario("b_true_one", "stage.expect(True, 'Birds fly.')")
    ran = run("demo")
    assert ran.code == 1
    assert "did not hold: Pigs fly." in ran.out and "[ok] Birds fly." in ran.out
    assert "Not as expected: a-false-one." in ran.out


def test_the_critics_options_reach_a_scenario_and_a_skip_is_told(add_scenario):
    add_scenario("with_critic", "stage.skip(f'{stage.endpoint} {stage.model}')")
    assert "[skipped] None None" in run("demo").out
    ran = run("demo", "--endpoint", "somewhere", "--model", "some-model")
    assert ran.code == 0
    assert "[skipped] somewhere some-model" in ran.out and "Parts were skipped in: with-critic." in ran.out


def test_it_needs_no_extra(tmp_path):
    script = """
import sys
sys.modules.update(dict.fromkeys(["sklearn", "joblib", "openai", "httpx", "fastapi", "mcp"]))
from medagentrx.cli import run
from medagentrx.cli.demo.tour import find
find()
sys.exit(run(["demo", "--scenario", "good-update", "--out", sys.argv[1]]))
"""
    ran = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")


def test_the_probing_agents_model_truly_loses_what_it_says():
    rng = np.random.default_rng(0)
    own, fresh = MadeUpCohort.draw(rng, 100_000), MadeUpCohort.draw(rng, 100_000)
    size = Rehearsal(own.events, own.model(), rng.normal(size=100_000)).size_for_loss(0.02)
    direction = probe(fresh.model(), lambda scores: scores[0] > fresh.model()[0], 1.0, 20, rng)
    before, after = (roc_auc_score(fresh.events, fresh.model() + x * direction) for x in (0, size))
    assert before - after == pytest.approx(0.02, abs=0.003)
    assert direction[0] > 2  # the one row that the answers spoke of
