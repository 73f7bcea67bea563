"""After a release, `previous` is the model released last."""

from unittest import mock

import pandas as pd
import pytest
from scipy.special import expit

from medagentrx import InputError
from medagentrx.criteria.suite import Suite
from tests.server.servers import in_thread
from tests.support import META, Site, better, cohort, run, scored, worse


def version(name):
    return META | {"version": name}


def blurred(table, blur):
    return scored(table, expit(table["risk"] + blur * table["blur"]))


def revise(site, table, **plan):
    site.write_plan(table, plan={"id": "TEST", "revision": 2}, **plan)
    assert run("plan", "adopt", site.plan).code == 0


@pytest.mark.parametrize("reuse", ["sealed", "adjusted"])
@pytest.mark.parametrize("given", [(), ("--previous", "previous.parquet"), ("--previous", "v2.csv")])
def test_a_retired_model_is_not_released_again(tmp_path, monkeypatch, reuse, given):
    monkeypatch.chdir(tmp_path)
    table = cohort(6000)
    table.to_csv("cohort.csv", index=False)
    assert run("init", "cohort.csv", "--max-updates", 4, "--reuse", reuse, "--seed", 0).code == 0
    for name, blur in (("v1", 0.7), ("v2", 0.4), ("v3", 0)):
        blurred(table, blur).to_csv(f"{name}.csv")
    v2, v3 = (run("check", "--candidate", f"{name}.csv", "--json").json for name in ("v2", "v3"))
    again = run("check", "--candidate", "v1.csv", "--json", *given)
    assert (v2["verdict"], v3["verdict"], again.code) == ("ACCEPTED", "ACCEPTED", 1)
    released = v3["criteria"][0]["comparator"] + v3["criteria"][0]["estimate"]
    assert again.json["criteria"][0]["comparator"] == pytest.approx(released)
    assert "LIFE-004" not in again.json["warnings"]


def test_a_running_server_compares_with_the_model_that_it_has_just_released(tmp_path):
    site = Site(tmp_path, cohort(4000), max_updates=3)
    with in_thread(site) as served:
        supervisor = served.guard("supervisor", mode="exact")
        assert supervisor.submit(site.table, META).allowed
        assert supervisor.check(better(site.table), META)
        assert supervisor.submit(site.table, META).failed_checks == ("PERF-001",)
        assert supervisor.check(site.table, version("3")).failed_checks == ("PERF-001",)


@pytest.mark.parametrize("fresh", [True, False], ids=["new patients", "a row dropped"])
def test_a_check_is_refused_for_free_where_the_ledger_lacks_the_released_scores(tmp_path, fresh):
    site = Site(tmp_path, max_updates=3)
    assert site.check(better(site.table))
    new = cohort(seed=3, prefix="n") if fresh else site.table[1:]
    both = pd.concat([site.table, new]).drop_duplicates("row_id")
    revise(site, new, max_updates=3)
    assert "needs the released model's scores" in run("status", site.plan).out
    spent = len(site.entries("reservation"))
    refused = site.check(new, version("3"), previous=both, test_set=new)
    assert (refused.verdict, refused.failed_checks) == ("OUTSIDE_PLAN", ("LIFE-004",))
    assert "pass its table as `previous`" in refused.messages[0]
    assert len(site.entries("reservation")) == spent
    # A look does not make the retired model the current one, as its pin might.
    assert site.guard(previous=both, test_set=new).submit(new, META).failed_checks == ()
    assert site.check(new, version("3"), previous=new, test_set=new).failed_checks == ("LIFE-004",)
    assert site.check(worse(new), previous=better(both), test_set=new).failed_checks == ("PERF-001",)


def test_the_anchor_cannot_pass_for_the_released_model_on_new_patients(tmp_path):
    drift = {"cumulative_drift": {"metric": "auroc", "max_drop_vs_anchor": 0.03}}
    site, new = Site(tmp_path, max_updates=3, performance=drift), cohort(seed=3, prefix="n")
    assert site.check(better(site.table))
    revise(site, new, max_updates=3, performance=drift)
    assert site.check(new, previous=new, anchor=new).failed_checks == ("LIFE-004",)
    assert site.check(better(new), previous=better(new), anchor=new, test_set=new)


def test_blind_spot_scores_on_new_patients_alone_are_taken_on_the_custodians_word(tmp_path):
    site, new = Site(tmp_path, max_updates=3), cohort(seed=3, prefix="n")
    assert site.check(better(site.table))
    revise(site, new, max_updates=3)
    assert site.check(new, version("3"), previous=new)


def test_looks_go_on_against_a_retired_comparator_and_status_says_so(sealed):
    assert "retired" not in run("status", sealed.plan).out
    assert sealed.check(better(sealed.both))
    honest = version("3") | {"previous_version": META["version"]}
    assert sealed.guard().submit(better(sealed.table), honest).failed_checks == ()
    assert "The looks' comparator is retired" in run("status", sealed.plan).out
    sealed.guard(previous=better(sealed.both)).submit(better(sealed.table), honest)
    assert "retired" not in run("status", sealed.plan).out
    sealed.guard().submit(better(sealed.table), honest)
    first, second, third = (look["inputs"]["previous"]["scores"] for look in sealed.entries("look"))
    assert first != second == third


def test_a_pipeline_that_is_run_again_does_not_hear_that_a_retired_model_is_accepted(tmp_path):
    site = Site(tmp_path, cohort(4000), max_updates=3)
    assert site.check(blurred(site.table, 0.4), request_id="ci-1")
    assert not site.check(worse(site.table), version("3"), request_id="ci-2")
    assert site.check(blurred(site.table, 0.4), request_id="ci-1")
    assert site.check(better(site.table), version("4"), request_id="ci-3")
    with pytest.raises(InputError, match=r"4@\w+ has since replaced"):
        site.check(blurred(site.table, 0.4), request_id="ci-1")
    assert site.check(worse(site.table), version("3"), request_id="ci-2").failed_checks == ("PERF-001",)


def test_a_check_that_began_before_a_release_is_not_finished_against_the_retired_model(tmp_path):
    site = Site(tmp_path, cohort(4000), max_updates=3)
    with mock.patch.object(Suite, "measure", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        site.check(site.table, request_id="a")
    assert site.check(better(site.table), version("3"))
    assert site.check(site.table, request_id="a").failed_checks == ("LIFE-004",)
    assert site.check(site.table).failed_checks == ("PERF-001",)


def test_a_version_that_names_two_models_is_warned_of_and_told_apart_by_digest(tmp_path):
    site = Site(tmp_path, cohort(4000), max_updates=4)
    first, second = (site.check(blurred(site.table, blur), version("2.0")) for blur in (0.4, 0))
    assert (first.warnings, "DOC-002" in second.warnings) == ((), True)
    assert first.candidate != second.candidate
    assert any(first.candidate in message for message in second.messages)
    assert run("status", site.plan, "--json").json["releases"] == [first.candidate, second.candidate]
    assert "DOC-002" not in site.check(better(site.table), version("2.1")).warnings
    assert "DOC-002" not in site.check(better(site.table), version("2.1")).warnings
