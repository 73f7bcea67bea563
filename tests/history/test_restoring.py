"""An old backup, a copy, a wrong clock or an older program gives nothing back."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from time_machine import travel

from ledger_store import VerificationError
from ledger_store.memory import state_folder
from ledger_store.writer import Writer
from medagentrx import InputError, LedgerError, Study
from medagentrx.audit.replay import ReplayError, replay
from medagentrx.guard import Guard
from medagentrx.protocol import stored_format
from medagentrx.release import check
from medagentrx.server.tokens import Tokens
from medagentrx.store.ledger import Ledger
from medagentrx.study import scores
from tests.audit.test_replay import edit
from tests.certifying.clinic import Clinic, patients
from tests.life.years import BAD, GOOD, Hospital, model
from tests.support import AUROC, META, run

WHO = {"by": "Custodian", "reason": "The disk failed."}


class Crash(BaseException):
    """Stands for the process dying."""


@pytest.fixture
def site(tmp_path):
    return Hospital(tmp_path / "study")


def backup(site):
    """Gives the function that puts it back."""
    kept = shutil.copytree(site.folder, site.folder.with_name("backup"), dirs_exist_ok=True)

    def restore():
        shutil.rmtree(site.folder)
        shutil.copytree(kept, site.folder)

    return restore


def look(site):
    return Guard(site.plan).submit(GOOD(site.table), META)


def signing(site, tmp_path, **approvals):
    key = run("key", "new", tmp_path / "key").out.strip()
    site.settings["approvals"] = {"approvers": {"Lead": key}, **approvals}
    return {"by": "Lead", "reason": "Read.", "key": tmp_path / "key"}


def test_a_restored_backup_stops_until_all_that_it_lost_is_counted(site):
    assert site.check(GOOD)
    restore = backup(site)
    look(site), Guard(site.plan).preflight(GOOD(site.table), META)
    assert not site.check(BAD, "3")
    Study.open(site.plan).roll_back(by="Lead", reason="It drifts.")
    truth, last = site.status, site.entries("check")[-1]["look"]
    restore()
    for act in (lambda: look(site), lambda: site.check(GOOD, "4"), lambda: replay(site.ledger)):
        with pytest.raises(VerificationError, match="is behind"):
            act()
    assert [run(*words, site.ledger).code for words in (["status"], ["ledger", "verify"])] == [1, 1]

    for _ in range(2):  # and once more, from the same backup
        said = run("ledger", "recover", site.ledger, "--by", "Custodian", "--reason", "The disk failed.")
        assert "check of 3: FAILED" in said.out and "In service: the first model" in said.out
        assert site.status == truth
        assert len(replay(site.ledger).restorations) == 1
        with pytest.raises(InputError, match="nothing to recover"):
            Study.open(site.plan).recover(**WHO)
        recovered = site.ledger.read_bytes()
        restore()
    Study.open(site.plan).recover(**WHO)
    assert b"It drifts." in recovered
    look(site)
    assert site.entries("look")[-1]["look"] == last + 1, "no noise is used twice"
    assert run("ledger", "report", site.ledger, "--out", site.folder / "audit.html").code == 0


def test_a_lost_alarm_stands_until_the_rollback(site):
    assert site.check(GOOD)
    restore = backup(site)
    site.add(1500, lambda table: GOOD(table).assign(y_score=0.05))
    alarms = [each.message for each in Study.open(site.plan).monitor().alarms]
    restore()
    assert "Add the lost tables again" in Study.open(site.plan).recover(**WHO).messages[0]
    assert alarms and list(site.status.alarms) == alarms
    Study.open(site.plan).roll_back(**WHO)
    assert not site.status.alarms and site.replays()


def test_a_lost_stage_ends_its_check_and_a_lost_release_counts(tmp_path):
    site = Hospital(tmp_path / "study", 200, performance={"accrual": {"max_events": 600}})
    assert site.check(model(0.6)).verdict == "UNDECIDED"
    restore = backup(site)
    site.add(1500)
    assert site.go_on(model(0.6))
    truth = site.status
    restore()
    assert "no longer verifies" in Study.open(site.plan).recover(**WHO).messages[0]
    now = site.status
    assert (now.undecided_check, now.updates_used, now.alpha_used) == (None, 1, truth.alpha_used)


@pytest.mark.parametrize("withdrawn", [False, True])
def test_a_lost_approval_can_be_signed_again_unless_its_model_was_withdrawn(site, tmp_path, withdrawn):
    lead = signing(site, tmp_path, release=1)
    site.revise(1)
    entry = site.check(GOOD, by="Analyst").entry
    restore = backup(site)
    assert Study.open(site.plan).approve(entry=entry, **lead)
    if withdrawn:
        Study.open(site.plan).roll_back(**WHO)
    restore()
    Study.open(site.plan).recover(**WHO)
    assert bool(site.status.pending_checks) != withdrawn
    assert withdrawn or Study.open(site.plan).approve(entry=entry, **lead)
    assert site.status.updates_used == 1 and site.replays()


@pytest.mark.parametrize("fault", ["rollback", "alarm"])
def test_a_fault_that_was_seen_in_a_lost_release_holds_the_next_pass(site, fault):
    look(site)
    restore, known = backup(site), site.everyone
    assert site.check(GOOD)
    if fault == "rollback":
        Study.open(site.plan).roll_back(**WHO)
    else:
        site.add(600, BAD, before=model(0.7))
        assert Study.open(site.plan).monitor().alarms
    restore()
    Study.open(site.plan).recover(**WHO)
    again = site.check(GOOD(known))
    assert (again.verdict, "LIFE-008" in again.warnings) == ("PENDING", True)
    assert Study.open(site.plan).approve(by="Lead", reason="It is mended.", entry=again.entry)
    assert site.replays()


def test_lost_revisions_come_back_with_their_signatures(site, tmp_path):
    look(site)
    restore, lead = backup(site), signing(site, tmp_path, loosening=1)
    site.revise(2)
    Study.open(site.plan).adopt_plan()
    site.revise(3, criteria=[AUROC | {"margin": 0.03}])
    Study.open(site.plan).adopt_plan(**WHO)
    assert Study.open(site.plan).approve_plan(revision=3, **lead)
    text = site.plan.read_text()
    restore()
    Study.open(site.plan).recover(**WHO)
    assert (site.status.revision, (site.folder / "change-plan-3.yaml").read_text()) == (3, text)
    assert site.replays()


def test_a_crash_at_each_write_of_a_recovery_leaves_it_stopped_or_done(site, monkeypatch):
    assert site.check(GOOD)
    restore, real = backup(site), os.fsync
    look(site), Study.open(site.plan).roll_back(**WHO)
    truth = site.status
    for step in range(8):
        restore()
        calls = iter(range(99))

        def dying(descriptor, step=step, calls=calls):
            if next(calls) == step:
                raise Crash
            real(descriptor)

        with monkeypatch.context() as patched, suppress(Crash):
            patched.setattr(os, "fsync", dying)
            Study.open(site.plan).recover(**WHO)
        if site.status.faults:
            Study.open(site.plan).recover(**WHO)
        assert site.status == truth


def test_a_copy_gives_no_second_check_but_can_be_audited_and_a_moved_folder_goes_on(site, tmp_path):
    look(site)
    copy = shutil.copytree(site.folder, tmp_path / "copy")
    assert not site.check(BAD)
    with pytest.raises(LedgerError, match="older copy"):
        check(copy / "change-plan.yaml", candidate=GOOD(site.everyone), model_meta=META)
    with pytest.raises(InputError, match="nothing is lost"):
        Study.open(copy).recover(**WHO)
    for words in (["ledger", "verify"], ["ledger", "replay"], ["ledger", "show"], ["status"], ["releases"]):
        assert run(*words, copy / "ledger.jsonl").code == 0
    moved = site.folder.rename(tmp_path / "moved")
    assert Guard(moved / "change-plan.yaml").submit(GOOD(site.table), META).looks_used == 2


def test_two_branches_of_one_ledger_are_added_together(site, another_machine, monkeypatch):
    look(site)
    restore, here = backup(site), os.environ["XDG_STATE_HOME"]
    look(site)
    restore()
    another_machine()
    look(site), look(site)
    monkeypatch.setenv("XDG_STATE_HOME", here)
    Study.open(site.plan).recover(**WHO)
    assert site.status.looks_used == 4


def test_the_memory_is_private_holds_no_true_figure_and_survives_half_a_line(site):
    site.check(BAD)
    (kept,) = (path for path in (state_folder() / "ledgers").iterdir() if not path.suffix)
    assert (kept.stat().st_mode & 0o777, state_folder().stat().st_mode & 0o777) == (0o600, 0o700)
    assert "slack" not in kept.read_text() and "estimate" not in kept.read_text()
    kept.write_bytes(kept.read_bytes()[:-40])
    look(site)
    assert [json.loads(line)["seq"] for line in kept.read_text().splitlines()] == [
        *range(len(site.entries()))
    ]


def test_with_nowhere_to_remember_nothing_is_spent(site, monkeypatch):
    look(site)
    monkeypatch.setenv("XDG_STATE_HOME", str(site.plan))
    with pytest.raises(LedgerError, match="set XDG_STATE_HOME"):
        look(site)
    assert site.status.looks_used == 1


def test_a_revoked_token_stays_revoked(site):
    token, _ = Tokens(site.ledger).create("agent", "tuner")
    restore = backup(site)
    Tokens(site.ledger).revoke("tuner")
    restore()
    assert Tokens(site.ledger).identify(token) is None


@pytest.mark.parametrize("days", [-400, 400])
def test_a_wrong_clock_is_a_fault_and_brings_no_further_checks(tmp_path, days):
    site = Hospital(tmp_path, performance={"checks_a_year": 1})
    assert site.check(GOOD)
    with travel(datetime.now(UTC) + timedelta(days)):
        if days > 0:
            look(site)
        else:
            with pytest.raises(LedgerError, match="from the future"):
                site.check(GOOD, "3")
            Study.open(site.plan).roll_back(**WHO)  # which never waits for a clock
    times = [each["recorded_at"] for each in site.entries()]
    assert times == sorted(times)
    if days < 0:
        assert site.entries("rollback")[0]["date"] == times[-1][:10] and site.replays()
        return
    assert (ran := site.run("status")).code == 1 and "is from the future" in ran.out
    with pytest.raises(ReplayError, match="from the future"):
        replay(site.ledger)
    with pytest.raises(LedgerError, match="from the future"):
        site.check(GOOD, "3")


def test_a_replay_finds_time_that_runs_backwards(site):
    look(site)
    entry = edit(site.ledger, "look", 0, "recorded_at", lambda time: "2001" + time[4:])
    with pytest.raises(ReplayError, match=f"entry {entry} is dated 2001"):
        replay(site.ledger)


def test_a_revision_that_claims_an_earlier_method_releases_nothing(site, tmp_path):
    signing(site, tmp_path, release=1, loosening=1)
    site.revise(1)
    look(site)
    site.revise(2, approvals={})
    old = {"plan_id": "TEST", "revision": 2, "plan_digest": "0" * 64, "plan_text": site.plan.read_text()}
    writer = Writer(site.ledger, lambda: type("Blind", (), {"apply": lambda self, entry: None})())
    with writer.hold():
        writer.append("plan", {"method": 1, **old}, {})
    for act in (lambda: site.check(GOOD), lambda: replay(site.ledger), lambda: site.status):
        with pytest.raises(VerificationError, match="claims method 1"):
            act()


def test_nothing_is_written_after_an_entry_of_a_newer_release(site, monkeypatch):
    look(site)
    with monkeypatch.context() as newer:
        newer.setattr(stored_format, "METHOD", stored_format.METHOD + 1)
        Guard(site.plan).preflight(GOOD(site.table), META)
    with pytest.raises(LedgerError, match="never falls"):
        look(site)


KILLED = """
import os, signal, sys
from medagentrx.store.running import Patients
from medagentrx.guard import Guard
Patients.scores = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
Guard(sys.argv[1]).submit(model=sys.argv[2], model_meta={"version": "2", "modification_id": "M1"})
"""


def test_a_kill_while_a_model_reads_real_rows_is_paid_for(tmp_path, monkeypatch):
    monkeypatch.setattr("medagentrx.power.advice.advice_on_power", lambda folder: "")
    clinic = Clinic(tmp_path, table=patients(2000))
    good, other = clinic.model("good"), clinic.model("other", [1, 0.5, 0.3])
    killed = subprocess.run([sys.executable, "-c", KILLED, clinic.plan, good], cwd=Path(__file__).parents[2])
    guard, runs = clinic.guard(), []
    assert (killed.returncode, guard.looks_remaining()) == (-9, 19)
    assert guard.submit(model=good, model_meta=META).looks_used == 1, "its one retry is free"

    def dying(*arguments):
        runs.append(arguments)
        raise Crash

    with monkeypatch.context() as patched:
        patched.setattr(scores.ModelScores, "run", dying)
        for _ in range(2):
            with pytest.raises(Crash):
                guard.submit(model=other, model_meta=META, request_id="a")
        told = guard.submit(model=other, model_meta=META, request_id="a")
        assert (told.failed_checks, told.looks_used, len(runs)) == (("MODEL-001",), 2, 2)
        with pytest.raises(Crash):
            clinic.check(good)
    with Ledger(clinic.ledger).peek() as state:
        assert len(state.running) == 1
    before = run("status", clinic.plan, "--json").json
    assert (before["checks_used"], before["alpha_used"], len(before["unfinished_checks"])) == (1, 0, 1)
    assert clinic.check(good).level > 0
    assert run("status", clinic.plan, "--json").json["checks_used"] == 1
    assert replay(clinic.ledger).checks == 1
