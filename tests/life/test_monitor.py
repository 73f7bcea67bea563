"""`monitor`, from added patients to an alarm, its price, its page and its replay."""

import errno
import math
import os
import shutil
from itertools import count

import numpy as np
import pytest

from medagentrx import InputError, LedgerError, Study
from medagentrx.audit.replay import ReplayError, replay
from medagentrx.report import write_audit_report
from tests.audit.test_replay import edit, entries_of, rewrite
from tests.life.years import BAD, FIRST, GOOD, REVIEWED, Hospital
from tests.outcomes import WORLDS
from tests.server.servers import in_thread
from tests.support import run

SILENCE = -math.log2(0.95 * 0.995)


def halved(table):
    return FIRST(table).assign(y_score=lambda scored: scored["y_score"] / 2)


def raised(result):
    return [(each.chart, each.action) for each in result.alarms]


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """A release, a quiet batch that is charted, and a batch with a broken input that is not yet."""
    site = Hospital(tmp_path_factory.mktemp("monitor"), sealed=1200)
    assert site.check(GOOD)
    site.add(500, GOOD, before=FIRST)
    assert not Study.open(site.plan).monitor().alarms
    site.add(600, BAD, before=FIRST)
    return site


@pytest.fixture
def site(prepared, tmp_path):
    copy = Hospital(tmp_path, sealed=1200)
    shutil.copytree(prepared.folder, tmp_path, dirs_exist_ok=True)
    copy.everyone, copy._numbers = prepared.everyone, count(100)
    return copy


def test_an_alarm_stands_until_a_rollback_and_a_repeat_records_nothing(site):
    assert "600 added patients wait" in site.run("status").out
    first = site.run("monitor", "--by", "Quality lead")
    assert first.code == 1 and "Roll back" in first.out and "1,100 patients (600 new)" in first.out
    assert site.entries()[-1]["by"] == "Quality lead"
    before, again = site.snapshot(), site.run("monitor", "--json")
    assert (again.code, again.json["entry"], again.json["bits"], site.snapshot()) == (1, None, 0, before)
    assert [each["action"] for each in again.json["alarms"]] == ["roll back"]
    site.add(300, GOOD, before=FIRST)
    later = Study.open(site.plan).monitor()
    assert later.alarms[0].entry == again.json["alarms"][0]["entry"] and later.bits < 0.25
    assert later.alarms[0].message in site.run("status").out

    Study.open(site.plan).roll_back(by="Clinical lead", reason="The monitor's alarm")
    assert site.status.alarms == () and site.run("monitor").code == 0
    site.add(400)
    after = Study.open(site.plan).monitor()
    assert (after.in_service, after.patients, after.alarms) == ("the first model", 400, ())
    assert "No model came before" in after.messages[0]
    old, new = (each["charts"][0] for each in site.entries("monitor")[-2:])
    assert new["patients"] == 400 and new["information"] > old["information"]
    assert site.replays() and write_audit_report(site.ledger, site.folder / "audit.html").state == "replayed"


def test_the_charts_go_on_from_one_reading_to_the_next(tmp_path):
    each_time, at_the_end = (Hospital(tmp_path / name) for name in "ab")
    for _ in range(3):
        each_time.add(40, halved), at_the_end.add(40, halved)
        Study.open(each_time.plan).monitor()
    Study.open(at_the_end.plan).monitor()
    charts = each_time.entries("monitor")[-1]["charts"]
    assert charts == at_the_end.entries("monitor")[-1]["charts"]
    assert max(each["patients"] for each in charts) == 120


def test_silence_is_cheap_and_an_alarm_is_paid_for_by_the_next_check(tmp_path):
    site = Hospital(tmp_path)
    site.add()
    level = site.status.next_level
    site.add(to="locked")
    quiet = Study.open(site.plan).monitor()
    assert quiet.bits == pytest.approx(SILENCE)
    assert 2**-site.status.surprise_bits == pytest.approx(2**-SILENCE * REVIEWED)
    site.add(serving=halved, to="locked")  # its chart also rests on the sealed batch
    alarmed = Study.open(site.plan).monitor()
    assert raised(alarmed) == [("above_expected", "recalibrate")] and "treat" not in str(alarmed.alarms[0])
    chance = 0.05 * 0.8 / 2 * 0.995  # an alarm, just one, that one of the two, and no gap
    result = site.check(GOOD)
    assert result.level == pytest.approx(level * 2**-SILENCE * chance)
    assert result.verdict == "PENDING" and site.status.alarms
    assert Study.open(site.plan).approve(by="Quality lead", reason="It is recalibrated.", entry=result.entry)
    assert site.status.alarms == ()


def test_the_answer_tells_nothing_of_the_outcomes_but_the_alarms(tmp_path):
    answers = []
    for name in "ab":
        site = Hospital(tmp_path / name)
        table = site.patients()
        table.loc[: 10 * (name == "b"), "y_true"] = 1
        site.add(table)
        answers.append((Study.open(site.plan).monitor(), site.run("monitor").out))
    assert answers[0] == answers[1]


def test_the_file_gives_the_order_of_arrival_and_not_the_ids(tmp_path):
    site = Hospital(tmp_path)
    table = site.patients(1500).sample(frac=1, random_state=0)
    table["y_score"] *= np.where(np.arange(1500) < 1000, 1, 0.2)
    site.add(table)
    Study.open(site.plan).monitor()
    assert 1000 < site.entries("monitor")[0]["charts"][0]["alarm_at"] < 1200


def test_it_says_what_it_has_not_seen(tmp_path):
    site = Hospital(tmp_path, deployment_qc={"rules": ["1_3s"]})
    assert site.run("monitor").code == 3 and not site.ledger.exists()
    site.add(700, halved)
    assert site.check(GOOD)
    site.add(200, scored_by=0)
    site.add(300, GOOD)
    result = Study.open(site.plan).monitor()
    assert (result.patients, result.alarms, len(result.charts)) == (300, (), 2)
    expected = ("700 patients were added under", "200 patients are left out", "`--before`", "`rules` is")
    assert all(words in message for words, message in zip(expected, result.messages, strict=True))


def test_the_plan_in_force_sets_the_charts_and_dropping_one_is_a_loosening(site):
    site.revise(2, deployment_qc={"cusum_charts": {"watch": ["above_expected"]}})
    assert Study.open(site.plan).monitor().alarms
    assert "watch" in Study.open(site.plan).adopt_plan().loosened[0]
    assert (Study.open(site.plan).monitor().alarms, site.status.alarms) == ((), ())


@pytest.mark.parametrize("name", ["two horizons", "multiclass", "weighted multilabel", "weighted regression"])
def test_every_task_raises_an_alarm_draws_it_and_replays(tmp_path, name):
    world = WORLDS[name]
    site = world.site(tmp_path, world.cohort(300), data={"cluster_by": "patient_id"})

    def add(rows, seed, shift):
        table = world.cohort(rows, seed, f"q{seed}-")
        Study.open(site.plan).add_data(table.assign(**world.scores(table.assign(x0=table["x0"] + shift), 0)))
        return Study.open(site.plan).monitor()

    assert add(300, 1, 0).alarms == ()
    result = add(1200, 2, -2)
    assert "above_expected" in {each.chart for each in result.alarms}
    assert {each.endpoint for each in result.alarms} <= set(world.endpoints)
    assert run("monitor", site.plan, "--out", tmp_path / "m.html").code == 1
    assert (tmp_path / "m.html").read_text().count("<figure>") == 2 * len(world.endpoints)
    assert replay(site.ledger).corrections == ()


def test_a_batch_with_no_known_outcome_is_reported_and_priced(tmp_path):
    world = WORLDS["multilabel"]
    site = world.site(tmp_path, world.cohort(300))
    Study.open(site.plan).add_data(world.cohort(100, 1, "q").assign(y_true_edema=np.nan))
    result = Study.open(site.plan).monitor()
    assert not result.alarms and result.bits > 5 and "left out of some chart" in result.messages[0]
    assert run("monitor", site.plan, "--out", tmp_path / "m.html").code == 0


def test_treatment_is_offered_as_a_cause_only_where_there_are_too_few_events(tmp_path):
    site = Hospital(tmp_path)
    site.add(serving=lambda table: FIRST(table).assign(y_score=lambda scored: scored["y_score"] ** 0.4))
    (alarm,) = Study.open(site.plan).monitor().alarms
    assert alarm.chart == "below_expected" and "treated patients do better" in alarm.message


def test_drawing_rows_that_a_check_may_read_is_recorded_once_and_that_check_warns(site):
    page = site.folder / "pages" / "monitor.html"
    assert "the check will warn" in site.run("monitor", "--out", page).out
    assert "the check will warn" not in site.run("monitor", "--out", page).out
    (disclosure,) = site.entries("disclosure")
    assert (disclosure["of"], len(disclosure["sets"])) == ("charts", 2)
    assert "Alarm: roll back" in page.read_text() and page.read_text().count("<figure>") == 3
    (*_, reading), last = site.entries("monitor"), site.entries()[-1]["recorded_at"]
    assert f"The monitor last ran on {reading['date']}" in page.read_text()
    assert f"the ledger up to {last[:10]} {last[11:16]} UTC" in page.read_text()
    assert "The model before it is the first model" in page.read_text()
    Study.open(site.plan).roll_back(by="Clinical lead", reason="The monitor's alarm")
    assert any("monitor's charts" in each for each in site.check(GOOD, "3").messages)
    site.run("monitor", "--out", page)
    assert "Nothing is charted yet" in page.read_text() and "Earlier: 2@" in page.read_text()
    assert "worse than the model before" in page.read_text() and "Roll back" not in page.read_text()
    assert site.replays()


def test_rows_that_no_check_will_read_are_drawn_freely(tmp_path):
    site = Hospital(tmp_path)
    site.add(to="locked")
    assert site.run("monitor", "--out", tmp_path / "m.html").code == 0 and not site.entries("disclosure")


@pytest.mark.parametrize("name", ["ledger.jsonl", "notes.html", "change-plan.yaml/m.html"])
def test_a_bad_name_for_the_page_is_refused_before_anything_is_written(site, name):
    (site.folder / "notes.html").write_text("mine")
    before = site.snapshot()
    assert site.run("monitor", "--out", site.folder / name).code == 3 and site.snapshot() == before


@pytest.mark.parametrize(
    ("path", "change"),
    [
        ("raised", lambda _: []),
        ("bits", lambda _: SILENCE),
        ("charts.2.alarm_at", lambda _: None),
        ("traces.2.peaks.5", lambda was: was / 2),
    ],
)
def test_replay_finds_an_alarm_that_was_hidden(site, path, change):
    Study.open(site.plan).monitor()
    seq = edit(site.ledger, "monitor", -1, path, change)
    with pytest.raises(ReplayError) as found:
        replay(site.ledger)
    assert found.value.seq == seq and found.value.field.startswith(path.split(".")[0])


def test_replay_refuses_a_reading_of_nothing_new(site):
    Study.open(site.plan).monitor()
    rewrite(site.ledger, [*(entries := entries_of(site.ledger)), entries[-1]])
    with pytest.raises(ReplayError, match=f"entry {len(entries)}"):
        replay(site.ledger)


class Crash(BaseException):
    pass


@pytest.mark.parametrize(
    ("fault", "call"), [(Crash(), "fsync"), (Crash(), "replace"), (OSError(errno.ENOSPC, "Full"), "open")]
)
def test_a_fault_at_each_write_loses_no_alarm_and_pays_once(
    prepared, tmp_path, monkeypatch, another_machine, fault, call
):
    real = getattr(os, call)
    for step in count():
        folder, calls = shutil.copytree(prepared.folder, tmp_path / str(step)), count()
        plan = folder / prepared.plan.name
        another_machine()

        def faulty(*arguments, step=step, calls=calls, **options):
            if next(calls) == step:
                raise fault
            return real(*arguments, **options)

        with monkeypatch.context() as patched:
            patched.setattr(os, call, faulty)
            try:
                Study.open(plan).monitor()
                break
            except (Crash, LedgerError):
                pass
        assert raised(Study.open(plan).monitor()) == [("worse_than_before", "roll back")]
        assert [each["kind"] for each in entries_of(folder / "ledger.jsonl")].count("monitor") == 2
        assert replay(folder / "ledger.jsonl").checks == 1
    assert step >= 1, "the faults were really injected"


def test_a_supervisor_monitors_a_served_guard_and_an_agent_cannot(tmp_path):
    site = Hospital(tmp_path)
    with in_thread(site, pad=0) as served:
        supervisor = served.guard("supervisor")
        supervisor.add_data(site.patients(serving=halved))
        for role in ("agent", "auditor"):
            with pytest.raises((InputError, LedgerError), match="for supervisors"):
                served.guard(role).monitor()
        result = supervisor.monitor()
        assert raised(result) == [("above_expected", "recalibrate")]
        assert (
            supervisor.monitor() == Study.open(site.plan).monitor()
            and Study.open(site.plan).monitor().alarms == result.alarms
        )
    assert [each["caller"] for each in site.entries("monitor")] == ["supervisor"]
    assert replay(site.ledger, receipts=[result.receipt]).corrections == ()
