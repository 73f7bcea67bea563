"""`checks_a_year`, `vs: best` and rollbacks."""

import pytest
from time_machine import travel

from medagentrx import InputError, LedgerError, Study
from medagentrx.audit.replay import ReplayError, replay
from medagentrx.guard import Guard
from tests.life.years import BAD, FIRST, GOOD, REVIEWED, Hospital, model
from tests.support import AUROC, META

YEARLY = {"checks_a_year": 2, "release_rows": "fresh"}


def test_each_year_brings_its_alpha_and_no_revision_gives_it_back(tmp_path):
    site = Hospital(tmp_path, performance=YEARLY)

    def check_on(day, add=True):
        with travel(day):
            if add:
                site.add(200)
            return site.check(BAD)

    assert [check_on(day).level for day in ("2017-01-10", "2017-04-01")] == pytest.approx(
        [0.0125 * REVIEWED] * 2
    )
    assert "next may start on 2018-01-10" in check_on("2018-01-09").messages[0]
    site.revise(2, performance=YEARLY | {"checks_a_year": 4})
    with travel("2018-01-09"):
        Study.open(site.plan).adopt_plan()
        assert (site.status.checks_remaining, site.status.alpha_remaining) == (0, 0)
    assert check_on("2018-01-09", add=False).failed_checks == ("LIFE-002",)
    levels = [check_on("2018-01-10").level for _ in range(3)]
    assert levels == pytest.approx([0.00625 * REVIEWED**2, 0.00625 * REVIEWED, None])
    with pytest.raises(LedgerError, match="from the future"):  # nor does a clock that is put back
        check_on("2016-01-01", add=False)
    assert site.replays()


def test_a_check_that_runs_on_counts_in_each_year_that_it_has_a_stage_in(tmp_path):
    site = Hospital(tmp_path, 100, performance=YEARLY | {"checks_a_year": 1, "accrual": {"max_events": 100}})
    with travel("2017-01-01"):
        assert site.check(model(0.75)).verdict == "UNDECIDED"
    with travel("2018-03-01"):
        site.add(200)
        assert site.go_on(model(0.75)).verdict == "FAILED"
        site.add(200)
        assert "may start on 2019-03-01" in site.check(GOOD).messages[0]


def test_replay_holds_a_requests_date_to_the_ledgers_own_time(tmp_path, monkeypatch):
    site = Hospital(tmp_path, performance=YEARLY)
    monkeypatch.setattr("medagentrx.study.handling.today", lambda *_: "2099-01-01")
    site.check(BAD)
    with pytest.raises(ReplayError, match=r"request\.date"):
        replay(site.ledger)


def test_small_losses_do_not_add_up_against_the_best(tmp_path):
    def releases(vs):
        criteria = [AUROC | {"vs": vs, "margin": 0.03}]
        site = Hospital(
            tmp_path / str(len(vs)), 6000, criteria=criteria, performance={"checks_a_year": 6}, max_updates=9
        )
        verdicts = [bool(site.check(model(blur), str(blur))) for blur in (0.0, 0.4, 0.6, 0.75)]
        assert site.replays()
        return verdicts, site.status.best

    assert releases(["previous"]) == ([True] * 4, None)
    assert releases(["previous", "best"]) == ([True, True, False, False], 1)


def test_the_best_needs_scores_on_new_rows_once_it_is_not_in_service(tmp_path):
    site = Hospital(
        tmp_path,
        2000,
        criteria=[AUROC | {"vs": ["previous", "best"]}],
        performance=YEARLY | {"checks_a_year": 4},
    )
    near = model(0.69)
    assert site.check(near)
    assert (site.status.in_service, site.status.best) == (1, 0)
    assert "scores of the first model on them, as `best`" in site.add(2000, near).messages[-1]
    assert Guard(site.plan, mode="exact").submit(GOOD(site.everyone), META)
    for given in ({}, {"best": near(site.everyone)}):
        with pytest.raises(InputError, match=r"no scores of the first model .* as `best`"):
            site.check(GOOD, "3", **given)
    assert site.check(GOOD, "3", best=FIRST(site.newest))
    assert site.status.best == 2
    assert site.replays()


def test_a_rollback_changes_the_comparator_and_the_best_stays(tmp_path):
    site = Hospital(tmp_path, 3000, criteria=[AUROC | {"vs": ["previous", "best"]}])
    asked = {"by": "Clinical lead", "reason": "A lab changed its units."}
    site.add(100)
    with pytest.raises(InputError, match="first model is in service"):
        Study.open(site.plan).roll_back(**asked)
    assert site.check(model(0.4), request_id="a") and site.check(GOOD, "3", request_id="b")
    ran = site.run("rollback", "--by", asked["by"], "--reason", asked["reason"])
    assert "Withdrew 3@" in ran.out and "this should be in service: 2@" in site.run("status").out
    for options, message in (
        ({}, "already rolled back"),
        ({"to": 2, "release": 1}, "only through a formal check"),
        ({"reason": " "}, "reason"),
    ):
        with pytest.raises(InputError, match=message):
            Study.open(site.plan).roll_back(**asked | options)
    with pytest.raises(InputError, match="has since replaced"):  # a pipeline would deploy it again
        site.check(GOOD, "3", request_id="b")
    previous, best = site.check(model(0.4), "4").criteria
    assert (previous.estimate, best.estimate < 0) == (0, True)
    again = site.check(GOOD, "5", previous=GOOD(site.everyone))
    assert again.criteria[0].estimate > 0 and again.verdict == "PENDING"
    assert Study.open(site.plan).approve(by="Quality lead", reason="The units are mended.", entry=again.entry)
    assert Study.open(site.plan).roll_back(**asked, to=0).in_service == "the first model"
    assert site.replays()
