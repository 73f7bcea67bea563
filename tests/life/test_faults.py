"""A crash at any write of the commands between releases loses nothing, and the same command finishes it."""

import os
import shutil
from contextlib import suppress
from itertools import count

import pytest

from medagentrx import InputError, life
from medagentrx.monitor import monitor
from medagentrx.release import check
from tests.life.years import GOOD, Hospital, model
from tests.support import AUROC, run

MODEST = model(0.6)
ASKED = {"by": "Scientist", "reason": "Needed."}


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
    life.adopt_plan(site.plan, **ASKED)
    shutil.copy(site.plan, folder / "proposed.yaml")
    site.revise(3, looks=99)
    shutil.copy(site.plan, folder / "another.yaml")
    site.revise(1)
    site.waiting = site.patients(50, GOOD)
    return site


COMMANDS = {
    "addition": lambda site, at: life.add_data(site.waiting, at / "change-plan.yaml"),
    "check": lambda site, at: check(
        at / "change-plan.yaml", candidate=model(0.3)(site.everyone), continues=True
    ),
    "rollback": lambda site, at: life.roll_back(at / "change-plan.yaml", **ASKED),
    "proposal": lambda site, at: life.adopt_plan(at / "another.yaml", **ASKED),
    "plan": lambda site, at: life.approve_plan(
        at / "proposed.yaml", by="Lead", reason="Agreed.", key=at / "key"
    ),
    "monitor": lambda site, at: monitor(at / "change-plan.yaml"),
}


@pytest.mark.parametrize("kind", COMMANDS)
def test_a_crash_at_each_sync_leaves_one_entry_after_the_retry(prepared, tmp_path, monkeypatch, kind):
    real, site = os.fsync, object.__new__(Hospital)
    for step in count():
        at, calls = shutil.copytree(prepared.folder, tmp_path / str(step)), count()
        site.ledger = at / "ledger.jsonl"

        def dying(descriptor, step=step, calls=calls):
            if next(calls) == step:
                raise Crash
            real(descriptor)

        with monkeypatch.context() as patched, suppress(Crash):
            patched.setattr(os, "fsync", dying)
            COMMANDS[kind](prepared, at)
            break
        try:
            COMMANDS[kind](prepared, at)
        except InputError as done:
            assert "already" in str(done) or "No revision" in str(done)
        assert len(site.entries(kind)) == len(prepared.entries(kind)) + 1
        assert site.status.alpha_used == prepared.status.alpha_used
        assert site.replays()
        assert all(
            (at / "ledger.jsonl.added" / each["inputs"]["test_set"]["labels"]).exists()
            for each in site.entries("addition")
        )
    assert step >= 3, "the faults were really injected"
