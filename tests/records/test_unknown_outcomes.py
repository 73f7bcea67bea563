"""A blank outcome waits, and outcomes that arrive in a telling order bias no check and raise no alarm."""

import numpy as np
import pandas as pd
import pytest

from medagentrx import InputError
from medagentrx.audit.history import state_of
from tests.records.ward import GOOD, SAID, Ward, blurred, patients

OUTCOME = ["row_id", "y_true"]


def blanked(table, rows):
    return table.assign(y_true=table["y_true"].mask(rows))


def at_random(table, share=0.2):
    return np.random.default_rng(0).random(len(table)) < share


@pytest.fixture
def ward(tmp_path):
    return Ward(tmp_path / "study")


def test_a_batch_waits_until_its_last_outcome_is_in(ward):
    table = ward.arrivals()
    assert ward.study.add_data(table.assign(y_true=None)).waits
    events_first = ward.study.update_data(table.query("y_true == 1")[OUTCOME])
    assert events_first.filled == table["y_true"].sum() and "waits" in events_first.messages[0]
    assert (ward.study.monitor().patients, ward.study.status().check_rows) == (0, len(ward.sealed))
    assert [(each.use, each.waiting) for each in ward.study.list_data()][-1] == ("waits for outcomes", 500)
    with pytest.raises(InputError, match="depends on the score"):
        ward.study.update_data(table.query("y_true == 1")[OUTCOME], complete=True)

    ward.study.update_data(table[OUTCOME])
    monitored = ward.study.monitor()
    assert (monitored.patients, monitored.alarms) == (500, ())
    assert (ward.check(GOOD).verdict, ward.rows_read()) == ("ACCEPTED", [len(ward.sealed), 500])
    assert not ward.entries("check")[-1]["observed"]["uncorrected"] and ward.replays()


def test_outcomes_that_are_lost_at_random_can_be_done_without(ward):
    table = ward.arrivals()
    lost = at_random(table)
    assert not ward.study.add_data(blanked(table, lost), complete=True).waits
    ward.check(GOOD)
    assert ward.rows_read() == [len(ward.sealed), (~lost).sum()]
    assert ward.study.update_data(table[OUTCOME]).filled == lost.sum()
    assert ward.study.status().check_rows == len(ward.sealed) + 500 and ward.replays()


@pytest.mark.parametrize("options", [{}, {"complete": True}, {"complete": True, "accept": True, **SAID}])
def test_outcomes_of_flagged_patients_alone_are_stopped(ward, options):
    table, before = ward.arrivals(), ward.snapshot()
    with pytest.raises(InputError, match=r"(?s)(depends on the score|mostly in flagged).*--weight-by"):
        ward.study.add_data(blanked(table, table["y_score"] < 0.4), **options)
    assert ward.snapshot() == before


@pytest.mark.parametrize("unknown", ["y_score < 0.4", "y_true == 0 and creatinine > 1"])
def test_init_stops_where_the_known_outcomes_are_a_biased_sample(tmp_path, unknown):
    table = patients(3000, 0)
    with pytest.raises(InputError, match=r"(?s)depends on the score.*--weight-by"):
        Ward(tmp_path / "study", blanked(table, table.eval(unknown)))
    assert not [*(tmp_path / "study").iterdir()]


def test_init_lets_patients_with_a_blank_wait_with_all_their_rows(tmp_path):
    table = patients(3000, 0).assign(patient_id=lambda t: [f"P{n // 2}" for n in range(len(t))])
    lost = at_random(table, 0.1)
    ward = Ward(tmp_path / "study", blanked(table, lost))
    waiting = table["patient_id"].isin(table["patient_id"][lost]).sum()
    locked, sealed, batch = ward.study.list_data()
    assert (locked.rows + sealed.rows, batch.waiting, batch.use) == (
        3000 - waiting,
        waiting,
        "waits for outcomes",
    )
    ward.study.update_data(table[OUTCOME])
    assert (ward.check(GOOD).verdict, ward.rows_read()) == ("ACCEPTED", [sealed.rows, waiting])
    assert ward.study.monitor().patients == 0 and ward.replays()


def followed(table, days):
    """A survival export, with a constant hazard that gives each patient their risk by day 100."""
    rng = np.random.default_rng(len(table))
    death = np.ceil(rng.exponential(-100 / np.log1p(-1 / (1 + np.exp(-table["risk"])))))
    return table.drop(columns="y_true").assign(time=np.minimum(death, days), event=(death <= days) * 1)


@pytest.fixture
def survival(tmp_path):
    table = patients(3000, 0)
    ward = Ward(tmp_path / "study", followed(table, 50 + np.arange(3000) % 200), task="survival", horizon=100)
    ward.true = table
    return ward


def test_longer_follow_up_is_plain_news_and_gives_nothing_back(survival):
    ward = survival
    ward.look(), ward.check(lambda table: table[["row_id"]].assign(y_score=table["y_score"] ** 3))
    before, later = ward.spent, followed(ward.true, 400)[["row_id", "time", "event"]]
    done = ward.study.update_data(later)
    assert (done.extended, done.corrected) == ((ward.everyone["event"] == 0).sum(), 0)
    assert ward.spent == before
    assert ward.check(GOOD).verdict == "ACCEPTED"
    assert not ward.entries("check")[-1]["observed"]["uncorrected"] and ward.replays()


def test_deaths_that_are_reported_before_the_survivors_wait(survival):
    ward, later = survival, followed(survival.true, 400)[["row_id", "time", "event"]]

    def tested():
        return state_of(ward.ledger).pins[ward.study.list_data()[1].fingerprint].version.outcomes

    before = tested()
    assert "events-first" in ward.study.update_data(later.query("event == 1")).messages[0]
    assert tested() == before
    ward.study.update_data(later)
    assert tested() != before and ward.replays()


def test_a_young_batch_is_charted_once_when_its_period_is_complete(survival):
    ward, table, admitted = survival, patients(500, 7), np.arange(500) % 60
    assert ward.study.add_data(followed(table, 1 + admitted)).waits
    charted = []
    for days in (61, 121, 181):
        ward.study.update_data(followed(table, days + admitted)[["row_id", "time", "event"]])
        charted.append(ward.study.monitor().new_patients)
    assert charted == [0, 500, 0] and ward.replays()


def test_a_time_that_shrinks_needs_a_reason(survival):
    ward, before = survival, survival.snapshot()
    row = ward.sealed.query("time > 60")[:1]
    shorter = pd.DataFrame({"row_id": row["row_id"], "time": 30})
    with pytest.raises(InputError, match="--reason"):
        ward.study.update_data(shorter)
    assert ward.snapshot() == before
    assert ward.study.update_data(shorter, **SAID).corrected == 1


def test_an_undecided_check_goes_on_with_longer_follow_up_on_the_alpha_that_is_newly_spent(tmp_path):
    table = patients(1000, 0)
    early = followed(table, 20 + np.arange(1000) % 130)
    ward = Ward(tmp_path / "study", early, task="survival", horizon=100, accrue_to=400)
    first = ward.check(blurred(-0.7)).stage
    assert ward.check(blurred(-0.7), continues=True).failed_checks == ("LIFE-005",)
    ward.study.update_data(followed(table, 400)[["row_id", "time", "event"]])
    second = ward.check(blurred(-0.7), continues=True).stage
    early, late = second.events
    assert early < late and second.level == pytest.approx(first.overall * (late**2 - early**2) / 400**2)
    assert ward.replays()


def suiting(table, outcomes, model):
    """The rows whose true outcome favours that model over the one in service."""
    return (model(table)["y_score"] - table["y_score"]) * (2 * outcomes - 1) > 0


def test_follow_up_that_was_chosen_after_a_failure_releases_nothing(tmp_path):
    table, worse = patients(4000, 0), blurred(0.95)
    ward = Ward(tmp_path / "study", followed(table, 20 + np.arange(4000) % 120), task="survival", horizon=100)
    assert ward.check(worse).verdict == "FAILED"
    later = followed(table, 400)[["row_id", "time", "event"]]
    ward.study.update_data(
        later[suiting(table, later.eval("event == 1 and time <= 100"), worse)], complete=True
    )
    assert ward.check(worse).verdict == "PENDING"
    ward.study.update_data(later)
    result, observed = ward.check(GOOD), ward.entries("check")[-1]["observed"]
    assert result.verdict == "ACCEPTED" and observed["uncorrected"] == observed["measurements"]
    assert ward.replays()


def test_blanks_that_were_chosen_after_a_failure_count_only_on_todays_records(ward):
    table, worse = ward.arrivals(4000), blurred(0.95)
    lost = at_random(table, 0.1)
    ward.study.add_data(blanked(table, lost), complete=True)
    assert ward.check(worse).verdict == "FAILED"
    ward.study.update_data(table[lost & suiting(table, table["y_true"], worse)][OUTCOME][:40], complete=True)
    ward.check(worse)
    first, second = (each["observed"] for each in ward.entries("check"))
    estimates = [
        each[0]["estimate"] for each in (first["measurements"], second["uncorrected"], second["measurements"])
    ]
    assert estimates[0] == estimates[1] < estimates[2]
