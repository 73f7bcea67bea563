"""A formal check that told nothing is not lost."""

import errno
import os
from itertools import count
from unittest import mock

import pytest

from medagentrx import LedgerError
from medagentrx.criteria.suite import Suite
from tests.naming import every_check
from tests.server.servers import in_thread
from tests.support import META, Site, better, cohort, run, worse

FULL = OSError(errno.ENOSPC, "No space left on device")


def cut_off(site, candidate, **options):
    with mock.patch.object(Suite, "measure", side_effect=FULL), pytest.raises(LedgerError, match="try again"):
        site.check(candidate, **options)


@pytest.mark.parametrize("model", [better, worse])
@pytest.mark.parametrize("call", ["fsync", "replace", "open"])
def test_whichever_write_fails_the_same_command_again_gives_the_verdict(tmp_path, monkeypatch, call, model):
    table, real, failures = cohort(), getattr(os, call), 0
    expected = Site(tmp_path / "undisturbed", table).check(model(table))
    for step in count():
        site, calls = Site(tmp_path / str(step), table), count()

        def faulty(*arguments, step=step, calls=calls, **options):
            if next(calls) == step:
                raise FULL
            return real(*arguments, **options)

        with monkeypatch.context() as patched:
            patched.setattr(os, call, faulty)
            try:
                result = site.check(model(table))
            except LedgerError:
                result, failures = None, failures + 1
        if result is None:
            result = site.check(model(table))
        assert (result.verdict, result.level, result.criteria) == (expected.verdict, 0.025, expected.criteria)
        assert (len(site.entries("reservation")), len(site.entries("check"))) == (1, 1)
        if next(calls) <= step:
            break
    assert failures >= 5, "the faults were really injected"


def test_another_candidate_cannot_finish_it(tmp_path):
    site = Site(tmp_path)
    cut_off(site, worse(site.table))
    assert "was cut off. Run it again" in run("status", site.plan).out
    assert site.check(better(site.table)).failed_checks == ("LIFE-002",)
    assert site.check(worse(site.table), META | {"version": "3"}).failed_checks == ("LIFE-002",)
    assert site.check(worse(site.table)).failed_checks == ("PERF-001",)
    assert site.check(worse(site.table)).failed_checks == ("LIFE-002",)
    assert "cut off" not in run("status", site.plan).out


def test_it_keeps_its_level_whatever_is_told_meanwhile(tmp_path):
    site = Site(tmp_path, data={"reuse": "adjusted"})
    site.guard().submit(better(site.table), META)
    cut_off(site, better(site.table))
    site.guard().submit(worse(site.table), META)
    result = site.check(better(site.table))
    assert (result.level, result.surprise_bits) == (0.0125, 1)


def test_each_of_two_that_were_cut_off_can_finish(tmp_path):
    site = Site(tmp_path, max_updates=2)
    cut_off(site, worse(site.table))
    cut_off(site, better(site.table))
    assert [site.check(model(site.table)).verdict for model in (worse, better)] == ["FAILED", "ACCEPTED"]


def test_a_retry_under_a_new_request_id_finishes_it_and_can_itself_be_repeated(tmp_path):
    site = Site(tmp_path)
    cut_off(site, better(site.table), request_id="first run")
    with in_thread(site) as served:
        supervisor = served.guard("supervisor")
        result = supervisor.check(better(site.table), META, request_id="second run")
        assert result.verdict == "ACCEPTED"
        assert supervisor.check(better(site.table), META, request_id="second run") == result
    assert site.entries("check")[0]["resumed_by"]["caller"] == "supervisor"


def test_a_retry_that_is_refused_can_be_tried_again(tmp_path):
    site = Site(tmp_path)
    cut_off(site, better(site.table))
    refused = site.check(better(site.table), previous=worse(site.table), test_set=site.table)
    assert refused.failed_checks == ("DATA-006",)
    assert site.check(better(site.table))


def test_it_is_not_finished_under_another_plan(tmp_path):
    site = Site(tmp_path)
    cut_off(site, better(site.table))
    site.write_plan(plan={"id": "TEST", "revision": 2}, looks=30)
    assert "which was cut off" in run("plan", "adopt", site.plan).err
    assert run("plan", "adopt", site.plan, "--end-check", every_check(site)[0]).code == 0
    assert site.check(better(site.table)).failed_checks == ("LIFE-002",)
