"""A crash at any write of the commands between releases loses nothing, and the same command finishes it."""

import os
import pickle
import shutil
import subprocess
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest

from medagentrx import InputError, Study
from medagentrx.release import check
from tests.life.years import GOOD, Hospital, model
from tests.support import AUROC, run

MODEST = model(0.6)
ASKED = {"by": "Scientist", "reason": "Needed."}
ENDS = {"end_checks": range(20)}


class Crash(BaseException):
    """Stands for the process dying: nothing in the product may catch it."""


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """A release, an undecided check with patients waiting for it, and a looser plan that waits too."""
    folder = tmp_path_factory.mktemp("prepared")
    approvers = {"Lead": run("key", "new", folder / "key").out.strip()}
    settings = {
        "approvals": {"loosening": 1, "approvers": approvers},
        "performance": {"accrual": {"max_events": 900}},
    }
    site = Hospital(folder, 800, **settings)
    assert site.check(GOOD)
    site.add(20, GOOD)
    assert site.check(model(0.3), "3").verdict == "UNDECIDED"
    site.add(50, GOOD)
    site.revise(2, criteria=[AUROC | {"margin": 0.05}])
    Study.open(site.plan).adopt_plan(**ASKED)
    shutil.copy(site.plan, folder / "proposed.yaml")
    site.revise(3, looks=99)
    shutil.copy(site.plan, folder / "another.yaml")
    site.revise(1)
    site.waiting = site.patients(50, GOOD)
    return site


COMMANDS = {
    "addition": lambda site, at: Study.open(at / "change-plan.yaml").add_data(site.waiting),
    "check": lambda site, at: check(
        at / "change-plan.yaml", candidate=model(0.3)(site.everyone), continues=True
    ),
    "rollback": lambda site, at: Study.open(at / "change-plan.yaml").roll_back(**ASKED, **ENDS),
    "proposal": lambda site, at: Study.open(at / "another.yaml").adopt_plan(**ASKED),
    "plan": lambda site, at: Study.open(at / "proposed.yaml").approve_plan(
        by="Lead", reason="Agreed.", key=at / "key", revision=2, **ENDS
    ),
    "monitor": lambda site, at: Study.open(at / "change-plan.yaml").monitor(),
}


def finish(prepared, at, kind):
    site = object.__new__(Hospital)
    site.ledger = at / "ledger.jsonl"
    try:
        COMMANDS[kind](prepared, at)
    except InputError as done:
        assert "already" in str(done) or "No revision" in str(done)
    assert len(site.entries(kind)) == len(prepared.entries(kind)) + 1
    assert site.status.alpha_used == prepared.status.alpha_used
    assert site.replays()
    added = (each["inputs"]["test_set"]["version"]["table"] for each in site.entries("addition"))
    assert all((at / "ledger.jsonl.tables" / table).exists() for table in added)


@pytest.mark.parametrize("kind", COMMANDS)
def test_a_crash_at_each_sync_leaves_one_entry_after_the_retry(
    prepared, tmp_path, monkeypatch, another_machine, kind
):
    real = os.fsync
    for step in count():
        at, calls = shutil.copytree(prepared.folder, tmp_path / str(step)), count()
        another_machine()

        def dying(descriptor, step=step, calls=calls):
            if next(calls) == step:
                raise Crash
            real(descriptor)

        with monkeypatch.context() as patched, suppress(Crash):
            patched.setattr(os, "fsync", dying)
            COMMANDS[kind](prepared, at)
            break
        finish(prepared, at, kind)
    assert step >= 3, "the faults were really injected"


KILLER = """
import os, random, shutil, signal, sys, time
from tests.life.test_faults import COMMANDS, pickle, Path

folder, rng = Path(sys.argv[1]), random.Random(0)
site = pickle.loads((folder / "site").read_bytes())
for run in range(12):
    at = shutil.copytree(site.folder, folder / str(run))
    os.environ["XDG_STATE_HOME"] = str(folder / f"state-{run}")
    ready, tell = os.pipe()
    if (child := os.fork()) == 0:
        real = os.fsync
        os.fsync = lambda descriptor: (os.write(tell, b"."), real(descriptor))
        try:
            [*COMMANDS.values()][run % len(COMMANDS)](site, at)
            time.sleep(60)
        finally:
            os._exit(1)
    os.close(tell)
    for _ in range(rng.randint(3, 5)):
        os.read(ready, 1)
    os.kill(child, signal.SIGKILL)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
"""


def test_each_command_finishes_after_its_process_is_killed_while_it_writes(prepared, tmp_path, monkeypatch):
    known = SimpleNamespace(folder=prepared.folder, waiting=prepared.waiting, everyone=prepared.everyone)
    (tmp_path / "site").write_bytes(pickle.dumps(known))
    subprocess.run(
        [sys.executable, "-c", KILLER, tmp_path], check=True, cwd=Path(__file__).parents[2], timeout=300
    )
    for number, kind in enumerate([*COMMANDS] * 2):
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / f"state-{number}"))
        finish(prepared, tmp_path / str(number), kind)
