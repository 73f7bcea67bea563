"""Promise 3: no answer without a record, and no look comes back, whatever fails and whenever."""

import errno
import json
import os
import resource
import signal
import subprocess
import sys
from itertools import count

import pytest

from medagentrx import LedgerError
from medagentrx.audit.replay import replay
from medagentrx.study import handling as study
from tests.support import META, Site, better, cohort, worse


class Crash(BaseException):
    """Stands for the process dying: nothing in the product may catch it."""


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path, cohort(300), looks=100_000)


def test_a_look_stays_spent_once_labels_are_read_and_its_request_id_resumes_it(tmp_path, monkeypatch):
    site = Site(tmp_path, looks=1)

    def dying(*arguments):
        assert len(site.entries("reservation")) == 1, "it is on disk before any label is read"
        raise Crash

    with monkeypatch.context() as patched, pytest.raises(Crash):
        patched.setattr(study, "observe", dying)
        site.guard().submit(better(site.table), META, request_id="a")
    assert site.guard().submit(worse(site.table), META).failed_checks == ("DATA-004",)
    assert replay(site.ledger).unanswered == 1
    resumed = site.guard().submit(better(site.table), META, request_id="a")
    assert (resumed.failed_checks, resumed.looks_used) == ((), 1)
    assert replay(site.ledger, receipts=[resumed.receipt]).unanswered == 0


def test_the_result_is_synced_before_the_answer_leaves(site, monkeypatch):
    synced, real = [], os.fsync

    def spy(descriptor):
        real(descriptor)
        if site.ledger.exists() and os.path.sameopenfile(
            descriptor, log := os.open(site.ledger, os.O_RDONLY)
        ):
            synced.append(site.entries()[-1]["kind"])
            os.close(log)

    monkeypatch.setattr(os, "fsync", spy)
    site.guard().submit(better(site.table), META)
    assert synced[-2:] == ["reservation", "look"]


@pytest.mark.parametrize(
    "fault", [Crash(), OSError(errno.ENOSPC, "No space left on device")], ids=["crash", "full"]
)
@pytest.mark.parametrize("call", ["fsync", "replace", "open"])
@pytest.mark.parametrize("earlier", [0, 1], ids=["new ledger", "used ledger"])
def test_a_fault_at_each_write_step_loses_nothing(tmp_path, monkeypatch, fault, call, earlier):
    table, real = cohort(200), getattr(os, call)
    for step in count():
        site, calls = Site(tmp_path / str(step), table), count()
        guard = site.guard()
        for _ in range(earlier):
            guard.submit(worse(table), META)

        def faulty(*arguments, step=step, calls=calls, **options):
            if next(calls) == step:
                raise fault
            return real(*arguments, **options)

        with monkeypatch.context() as patched:
            patched.setattr(os, call, faulty)
            try:
                guard.submit(better(table), META, request_id="a")
                break
            except (Crash, LedgerError):
                pass
        spent = len(site.entries("reservation"))
        after = site.guard() if isinstance(fault, Crash) else guard
        assert after.submit(worse(table), META).looks_used == spent + 1
        retried = after.submit(better(table), META, request_id="a")
        assert after.looks_remaining() == 20 - earlier - 2
        assert replay(site.ledger, receipts=[retried.receipt]).looks == earlier + 2
    assert step >= 3, "the faults were really injected"


def test_a_disk_that_fills_in_the_middle_of_a_line_gives_no_answer_and_recovers(site):
    guard, candidate = site.guard(), better(site.table)
    guard.submit(candidate, META)
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    for room in (100, len(json.dumps(site.entries("reservation")[0])) + 300):
        limit = site.ledger.stat().st_size + room
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, hard))  # the kernel writes a part, then refuses
        try:
            with pytest.raises(LedgerError, match="No answer was given"):
                guard.submit(candidate, META)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))
        assert site.ledger.stat().st_size == limit
        last = guard.submit(candidate, META)
    assert last.looks_used == 4, "the first was cut off in its reservation, the second in its result"
    assert [bool(entry["fragment"]) for entry in site.entries("recovery")] == [True, True]
    assert replay(site.ledger).unanswered == 1


KILLER = """
import os, random, signal, sys, time
from tests.support import META, Guard, better, cohort

folder, rng, candidate = sys.argv[1], random.Random(0), better(cohort(300))
Guard(f"{folder}/change-plan.yaml", f"{folder}/warm/ledger.jsonl").submit(candidate, META)
for run in range(200):
    ready, tell = os.pipe()
    if (child := os.fork()) == 0:
        try:
            guard = Guard(f"{folder}/change-plan.yaml", f"{folder}/{run // 10}/ledger.jsonl")
            while True:
                began = time.monotonic()
                told = guard.submit(candidate, META)
                os.write(1, f"{run // 10} {told.looks_used} {told.receipt}\\n".encode())
                os.write(tell, b"%12f" % (time.monotonic() - began))
        finally:
            os._exit(1)
    os.close(tell)
    os.read(ready, 12)  # each run's first submission must work with no manual step
    time.sleep(rng.random() * min(float(os.read(ready, 12)), 0.1))
    os.kill(child, signal.SIGKILL)
    os.close(ready)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
"""


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_200_runs_killed_at_random_moments_deliver_no_answer_without_its_record(site):
    ran = subprocess.run(
        [sys.executable, "-c", KILLER, site.folder], capture_output=True, text=True, timeout=500
    )
    assert ran.returncode == 0, ran.stderr
    delivered = [line.split() for line in ran.stdout.splitlines()]
    assert len(delivered) >= 400
    unanswered = 0
    for number in map(str, range(20)):
        ledger = site.folder / number / "ledger.jsonl"
        used = [int(looks) for where, looks, _ in delivered if where == number]
        used.append(site.guard(ledger=ledger).submit(better(site.table), META).looks_used)
        assert used == sorted(set(used)), "no look came back"
        unanswered += replay(ledger, receipts=[r for where, _, r in delivered if where == number]).unanswered
    assert unanswered > 0, "some kills fell between a reservation and its result"
