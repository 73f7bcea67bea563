"""The padding of looks. Only lower bounds on time are asserted; `benchmarks/served.py` measures the rest."""

import gc
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from medagentrx.criteria.suite import Suite
from medagentrx.custody.holdings import Sources
from medagentrx.service.desk import ServedDesk
from medagentrx.service.pacing import Pace
from tests.service.servers import in_thread, wait_for
from tests.support import AUROC, META, Site, better, cohort, validation


@pytest.fixture
def clock(monkeypatch):
    """Processor time, which moves a millisecond at each reading."""
    now = [0.0]

    def read():
        now[0] += 0.001
        return now[0]

    monkeypatch.setattr(time, "thread_time", read)
    return now


def taken(pace, clock, work, *, labels=True, error=None):
    start = clock[0]
    with pace.request():
        if labels:
            pace.reading_labels()
        clock[0] += work
        if error:
            raise error
    return round(clock[0] - start, 2)


def test_looks_take_the_allowance_and_an_overrun_doubles_it_for_good(clock, caplog):
    pace = Pace()
    pace.allowance = 1.0
    assert [taken(pace, clock, work) for work in (0.1, 0.9)] == [1, 1]
    assert not caplog.text
    assert [taken(pace, clock, work) for work in (2.5, 0.1, 3.9)] == [4, 4, 4]
    assert "--pad" in caplog.text
    assert taken(pace, clock, 0.1, labels=False) == 0.1


def test_a_look_that_fails_is_padded_too(clock):
    pace = Pace()
    pace.allowance = 1.0
    with pytest.raises(OSError):
        taken(pace, clock, 0.1, error=OSError())
    assert clock[0] > 1
    assert gc.isenabled()


def test_no_other_request_can_see_when_the_work_ended(tmp_path):
    site = Site(tmp_path, table := cohort())
    with in_thread(site, pad=0.5) as served, ThreadPoolExecutor() as pool:
        guard, start = served.guard(), time.monotonic()
        look = pool.submit(guard.submit, better(table), META, None, validation(better))
        wait_for(lambda: b'"kind":"look"' in site.ledger.read_bytes().replace(b" ", b""))
        served.request(None, "GET", "/v1/health")
        assert time.monotonic() - start > 0.5
        assert look.result()


def test_the_allowance_is_rehearsed_without_a_look_for_regression_too(tmp_path):
    table = cohort().assign(y_true=lambda t: t["risk"] + 3, y_score=lambda t: t["blur"])
    mse = {"metric": "mse", "test": "non_inferiority", "vs": ["previous"], "margin": 0.1}
    site = Site(tmp_path, table, task="regression", criteria=[mse])
    with in_thread(site) as served:
        assert served.desk.pace.allowance > 0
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
    ServedDesk.at(site.plan, site.ledger, Sources()).warm()
    _, *rehearsed = seen
    assert rehearsed
    for labels, measured in rehearsed:
        assert not np.array_equal(labels, site.table["y_true"])
        assert len(measured.findings) == 2
        assert all(each.estimable for each in measured.measurements)
