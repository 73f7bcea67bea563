"""The padding of looks. Only lower bounds on time are asserted; `benchmarks/served.py` measures the rest."""

import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

from ledger_store import writer
from medagentrx.criteria.suite import Suite
from medagentrx.criteria.validators import generalization_gap, shifted_features
from medagentrx.graders.exact import Exact
from medagentrx.protocol import decisions
from medagentrx.server import pacing
from medagentrx.server.pacing import Pace
from medagentrx.server.study import ServedStudy
from medagentrx.store.sets import Sources
from tests.server.servers import PATIENCE, Served, in_process, in_thread
from tests.support import AUROC, META, Site, better, cohort, validation, worse
from tests.texts.cases import cases, created, outputs


@pytest.fixture
def clock(monkeypatch):
    """Processor time, which moves a millisecond at each reading."""
    now = [0.0]

    def read():
        now[0] += 0.001
        return now[0]

    monkeypatch.setattr(time, "thread_time", read)
    return now


def taken(pace, clock, work, *, labels=True, error=None, caller="a"):
    start = clock[0]
    with pace.request(caller):
        if labels:
            pace.reading_labels()
        clock[0] += work
        if error:
            raise error
    return round(clock[0] - start, 2)


def test_looks_take_the_allowance_and_an_overrun_doubles_that_callers_for_good(clock, caplog):
    pace = Pace()
    pace.allowance = 1.0
    assert [taken(pace, clock, work) for work in (0.1, 0.9)] == [1, 1]
    assert not caplog.text
    assert [taken(pace, clock, work) for work in (2.5, 0.1, 3.9)] == [4, 4, 4]
    assert "--pad" in caplog.text
    assert taken(pace, clock, 0.1, labels=False) == 0.1
    assert taken(pace, clock, 0.1, caller="b") == 1


def test_a_look_that_fails_is_padded_too(clock):
    pace = Pace()
    pace.allowance = 1.0
    with pytest.raises(OSError):
        taken(pace, clock, 0.1, error=OSError())
    assert clock[0] > 1
    assert gc.isenabled()


def test_no_other_request_can_see_when_the_work_ended(tmp_path, monkeypatch):
    site = Site(tmp_path, table := cohort())
    with in_thread(site, pad=0.5) as served, ThreadPoolExecutor() as pool:
        measured, conclude = threading.Event(), decisions.conclude
        monkeypatch.setattr(decisions, "conclude", lambda *given: measured.set() or conclude(*given))
        guard, start = served.guard(), time.monotonic()
        look = pool.submit(guard.submit, better(table), META, None, validation(better))
        assert measured.wait(PATIENCE)
        served.request(None, "GET", "/v1/health")
        assert time.monotonic() - start > 0.5
        assert look.result()


def silences(served, monkeypatch, clock, *costs):
    """Gives a list of how long each look keeps the server silent. Each cost charges `clock` for a call."""
    hush, found = served.study.pace.hush, []

    @contextmanager
    def timed():
        with hush():
            start = clock[0]
            yield
            found.append(round(clock[0] - start, 1))

    def charged(function, price):
        def call(*given):
            clock[0] += price(*given)
            return function(*given)

        return call

    served.study.pace.hush = timed
    for owner, name, price in costs:
        monkeypatch.setattr(owner, name, charged(getattr(owner, name), price))
    return found


def test_a_large_model_card_is_written_outside_the_padded_time(tmp_path, monkeypatch, clock):
    site, card = Site(tmp_path, table := cohort()), {"notes": [[]] * 190_000}
    with in_thread(site, pad=0.5) as served:
        by_size = writer, "write_line", lambda fields, *_: len(str(fields)) / 100_000
        found = silences(served, monkeypatch, clock, by_size)
        for role, meta in (("agent", META | {"card": card}), ("agent", META), ("supervisor", META)):
            served.guard(role).submit(better(table), meta)
    assert found == [0.5] * 3
    assert site.entries("look")[0]["request"]["model"]["card"] == card


def test_a_model_card_at_the_limit_overruns_no_allowance_of_a_real_server(tmp_path):
    site = Site(tmp_path, table := cohort())
    served = Served(site.ledger)
    with served.closing, in_process(site.plan, "--pad", 0.1) as process:
        served.url = process.url
        assert (
            served.guard().submit(better(table), META | {"card": {"notes": [[]] * 250_000}}).looks_used == 1
        )
    assert "needed more" not in (tmp_path / "serve.log").read_text()


def test_a_large_manifest_is_worked_through_outside_the_padded_time(tmp_path, monkeypatch, clock):
    validators = [{"validator": name} for name in ("dist_shift", "honest_eval.generalization_gap")]
    site = Site(tmp_path, table := cohort(300), criteria=[AUROC, *validators])
    with in_thread(site, pad=0.5) as served:
        found = silences(
            served,
            monkeypatch,
            clock,
            (generalization_gap, "improvement", lambda y, *_: len(y) / 5000),
            (shifted_features.Feature, "shift", lambda feature, _: len(feature.values) / 5000),
        )
        served.guard().submit(better(table), META, cohort(30_000, 1, "t"))
    assert found == [0.5]
    assert all(each["estimate"] is not None for each in site.entries("look")[0]["observed"]["measurements"])


def test_the_time_to_write_a_result_is_hidden_too(tmp_path, monkeypatch, clock):
    site, took = Site(tmp_path, table := cohort()), []
    with in_thread(site, pad=0.5) as served:
        served.study.pace.recording = 1.0
        slow_no = writer, "write_line", lambda fields, *_: 0.7 * bool(fields.get("failed_checks"))
        silences(served, monkeypatch, clock, slow_no)
        for model in (better, worse):
            start = clock[0]
            served.guard().submit(model(table), META)
            took.append(round(clock[0] - start, 1))
    assert [bool(look["failed_checks"]) for look in site.entries("look")] == [False, True]
    assert took == [1.5, 1.5]


def test_the_allowance_is_rehearsed_without_a_look_for_regression_too(tmp_path):
    table = cohort().assign(y_true=lambda t: t["risk"] + 3, y_score=lambda t: t["blur"])
    mse = {"metric": "mse", "test": "non_inferiority", "vs": ["previous"], "margin": 0.1}
    site = Site(tmp_path, table, task="regression", criteria=[mse])
    with in_thread(site) as served:
        assert served.study.pace.allowance > 0
        assert [entry["kind"] for entry in site.entries()] == ["open", "pin"]
        assert served.guard().submit(table.assign(y_score=table["y_true"]), META)


def test_the_rehearsal_runs_the_validators_that_read_a_manifest_on_invented_labels(tmp_path, monkeypatch):
    measure, seen = Suite.measure, []

    def watched(suite, trial, level):
        seen.append((trial.cohort.y, measured := measure(suite, trial, level)))
        return measured

    monkeypatch.setattr(Suite, "measure", watched)
    validators = [{"validator": name} for name in ("dist_shift", "honest_eval.generalization_gap")]
    site = Site(tmp_path, cohort(300), criteria=[AUROC, *validators])
    ServedStudy.at(site.plan, site.ledger, Sources()).warm()
    _, *rehearsed = seen
    assert rehearsed
    for labels, measured in rehearsed:
        assert not np.array_equal(labels, site.table["y_true"])
        assert len(measured.findings) == 2
        assert all(each.estimable for each in measured.measurements)


def test_a_quick_grading_lasts_as_long_as_that_callers_slowest(tmp_path, monkeypatch):
    table, waits, marks = cases(), [0.3, 0, 0], Exact.marks
    created(tmp_path, table)
    site = SimpleNamespace(plan=tmp_path / "change-plan.yaml", ledger=tmp_path / "ledger.jsonl")
    with in_thread(site, pad=0.05) as served:
        monkeypatch.setattr(Exact, "marks", lambda *given: time.sleep(waits.pop(0)) or marks(*given))
        served.guard().submit(outputs(table, 0.9), META)
        slept = []
        monkeypatch.setattr(pacing, "time", SimpleNamespace(**vars(time) | {"sleep": slept.append}))
        served.guard("supervisor").check(outputs(table, 0.85), META)
        assert not slept  # a check tells its figures anyway
        start = time.monotonic()
        served.guard().submit(outputs(table, 0.8), META)
        assert time.monotonic() - start + sum(slept) >= 0.4 and len(slept) == 1
