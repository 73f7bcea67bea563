"""A batch is looked over before it is sealed, and can be retracted afterwards."""

import numpy as np
import pytest
from scipy.special import expit

from medagentrx import InputError
from tests.records.ward import GOOD, SAID, Ward, blurred, hurting
from tests.support import run

FAULTS = {
    "all blank": ({"creatinine": np.nan}, "creatinine"),
    "another unit": ({"creatinine": lambda t: 88.4 * t["creatinine"]}, "creatinine"),
    "another type": ({"creatinine": lambda t: np.where(t["creatinine"] > 1, "high", "low")}, "creatinine"),
    "unknown levels": ({"sex": lambda t: t["sex"].map({"F": "2", "M": "1"})}, "sex"),
    "flipped labels": ({"y_true": lambda t: 1 - t["y_true"]}, "y_true|outcome|label"),
    "one label": ({"y_true": 0}, "y_true|outcome|label"),
}


@pytest.fixture(scope="module")
def unchanged(tmp_path_factory):
    return Ward(tmp_path_factory.mktemp("unchanged"))


@pytest.fixture
def ward(tmp_path):
    return Ward(tmp_path / "study")


def drifted(table, by=1.0):
    return table.assign(y_true=(np.random.default_rng(1).random(len(table)) < expit(table["risk"] + by)) * 1)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_batch_is_stopped_and_nothing_is_written(unchanged, fault):
    change, named = FAULTS[fault]
    before = unchanged.snapshot()
    with pytest.raises(InputError, match=named):
        unchanged.study.add_data(unchanged.arrivals().assign(**change))
    assert unchanged.snapshot() == before


def test_a_dry_run_shows_both_figures_and_writes_nothing(unchanged, tmp_path):
    table, before = unchanged.arrivals(), unchanged.snapshot()
    table.to_csv(tmp_path / "good.csv", index=False)
    table.assign(creatinine=88.4 * table["creatinine"]).to_csv(tmp_path / "bad.csv", index=False)
    good, bad = (
        run("data", "add", tmp_path / n, unchanged.plan, "--dry-run") for n in ("good.csv", "bad.csv")
    )
    assert (good.code, bad.code, unchanged.snapshot()) == (0, 1, before)
    assert f"{88.4 * table['creatinine'].median():.3g}" in bad.out and "This would stop it" in bad.out


def test_a_doubt_that_is_accepted_is_recorded_with_its_reason(ward):
    table = ward.arrivals().assign(creatinine=np.nan)
    with pytest.raises(InputError, match="reason"):
        ward.study.add_data(table, accept=True)
    ward.study.add_data(table, accept=True, **SAID)
    entry = ward.entries("addition")[-1]
    assert ([each["column"] for each in entry["accepted"]], entry["reason"]) == (["creatinine"], "An audit.")
    assert ward.check(GOOD).verdict == "ACCEPTED"


def test_doubted_labels_are_paid_for_and_hold_a_check(ward):
    level, table = ward.study.status().next_level, ward.arrivals(60)
    ward.study.add_data(table.assign(y_true=0), accept=True, **SAID)
    result = ward.check(blurred(0.4))
    assert (result.verdict, result.level) == ("PENDING", pytest.approx(level / 1000))
    assert "LIFE-009" in result.warnings and ward.replays()


def test_a_true_drift_reaches_the_monitor_and_a_retraction_ends_its_alarm(ward):
    ward.study.add_data(ward.arrivals())
    ward.study.add_data(drifted(second := ward.arrivals()))
    assert ward.study.monitor().alarms
    before = ward.spent
    assert "alarm has ended" in " ".join(ward.study.retract_data(2, **SAID).messages)
    assert not ward.study.status().alarms and ward.spent[-1] >= before[-1] > 4
    ward.study.add_data(second)
    monitored = ward.study.monitor()
    assert (monitored.patients, monitored.alarms) == (1000, ())
    assert ward.spent[-1] >= before[-1]
    ward.check(GOOD)
    assert ward.rows_read() == [len(ward.sealed), 500, 500] and ward.replays()


def test_an_alarm_about_another_batch_outlasts_a_retraction(ward):
    ward.study.add_data(ward.arrivals())
    ward.study.add_data(drifted(ward.arrivals()))
    assert ward.study.monitor().alarms
    ward.study.retract_data(1, **SAID)
    assert ward.study.status().alarms and ward.replays()


def test_a_batch_that_nothing_has_read_is_retracted_for_free(ward, tmp_path):
    level = ward.study.status().next_level
    ward.arrivals().to_csv(path := tmp_path / "q2.csv", index=False)
    assert run("data", "add", path, ward.plan).code == 0
    retract = ("data", "retract", "q2.csv", ward.plan, "--by", "Custodian", "--reason", "A wrong join.")
    assert "free" in run(*retract).out
    assert ward.study.status().next_level == level
    assert "retracted already" in run(*retract).err
    assert run("data", "add", path, ward.plan).code == 0
    assert [each.use for each in ward.study.list_data()] == ["looks", "checks", "retracted", "checks"]


@pytest.mark.parametrize("comes_back", [False, True])
def test_retracting_the_batch_that_failed_a_model_does_not_release_it(tmp_path, comes_back):
    ward = Ward(tmp_path / "study")
    table = ward.arrivals(1500)
    ward.study.add_data(table)

    def candidate(rows):  # good on the first patients, and bad on the new ones
        return GOOD(rows).mask(rows["row_id"].isin(table["row_id"]), blurred(1.8)(rows), axis=0)

    assert ward.check(candidate).verdict == "FAILED"
    before = ward.spent
    ward.study.retract_data(1, **SAID)
    if comes_back:
        ward.study.add_data(table.drop(hurting(table, blurred(1.8), 450).index), accept=True, **SAID)
    assert ward.spent >= before
    assert ward.check(candidate).verdict == "PENDING" and ward.replays()


def test_only_a_batch_that_is_there_can_be_retracted(unchanged):
    with pytest.raises(InputError, match="data list"):
        unchanged.study.retract_data("release set", **SAID)


def test_labels_that_were_accepted_though_they_run_backwards_do_not_stop_every_check(ward):
    table = ward.arrivals(200)
    ward.study.add_data(table.assign(y_true=1 - table["y_true"]), accept=True, **SAID)
    assert ward.check(GOOD).verdict in ("PENDING", "FAILED")
