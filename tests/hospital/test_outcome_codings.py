"""However a hospital codes its events and times, the study gets the right ones, or `init` stops."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from medagentrx.audit.replay import replay
from tests.hospital.files import init, saved
from tests.support import run

SURVIVAL = ("--task", "survival", "--horizon", 730, "--reuse", "adjusted")


def followed(n=400, seed=0, prefix="r"):
    rng = np.random.default_rng(seed)
    risk = rng.normal(size=n)
    death, lost = rng.exponential(900 * np.exp(-risk)), rng.uniform(0, 2500, n)
    return pd.DataFrame(
        {
            "row_id": [f"{prefix}{i:04}" for i in range(n)],
            "time": np.minimum(death, lost).round(1),
            "event": (death <= lost).astype(int),
            "y_score": 1 - np.exp(-730 / 900 * np.exp(risk)),
        }
    )


def assert_locked(folder, table):
    locked = pd.read_parquet(folder / "study/locked.parquet")
    assert locked[["time", "event"]].to_numpy().tolist() == table[["time", "event"]].to_numpy().tolist()


def add(folder, table, *options):
    path = saved(table, "csv", folder / "batch.csv")
    return run("data", "add", path, folder / "study/change-plan.yaml", "--json", *options)


def as_cdisc(table, reasons):
    censored = np.where(table["event"], 0, 1 + np.arange(len(table)) % reasons)
    return table.drop(columns=["time", "event"]).assign(AVAL=table["time"], CNSR=censored)


@pytest.mark.parametrize("reasons", [1, 3])
def test_cdiscs_censoring_column_is_read_rightly(tmp_path, reasons):
    table, batch = followed(), followed(200, 1, "b")
    assert init(tmp_path, as_cdisc(table, reasons), *SURVIVAL, "--time", "AVAL", "--event", "CNSR").code == 0
    assert_locked(tmp_path, table)
    for each in (batch, followed(200, 2, "c").query("event == 0")):
        assert add(tmp_path, as_cdisc(each, reasons)).json["rows"] == len(each)
    kept = run(
        "fingerprint",
        saved(as_cdisc(batch, reasons), "csv", tmp_path / "b"),
        "--plan",
        tmp_path / "study/change-plan.yaml",
    )
    assert kept.out == run("fingerprint", saved(batch, "csv", tmp_path / "c"), "--task", "survival").out


@pytest.mark.parametrize(("name", "label"), [("censored", 0), ("cens", 1), ("is_alive", 0)])
def test_a_column_named_for_censoring_raises_a_question(tmp_path, name, label):
    table = followed()
    coded = table.drop(columns="event").assign(**{name: table["event"] == label})
    assert "`--event-label 0` if 0 is the event" in init(tmp_path, coded, *SURVIVAL, "--event", name).err
    assert init(tmp_path, coded, *SURVIVAL, "--event", name, "--event-label", label).code == 0
    assert_locked(tmp_path, table)


def test_a_status_of_one_and_two_stops_init_unless_both_are_said_to_be_causes(tmp_path):
    table = followed().eval("event = event + 1")
    for options in ((), ("--event-of-interest", 2), ("--competing", "as_censored")):
        assert "say `--event-label 2`" in init(tmp_path, table, *SURVIVAL, *options).err
    assert init(tmp_path, table, *SURVIVAL, "--event-of-interest", 2, "--competing", "as_competing").code == 0
    assert_locked(tmp_path, table)


def ledger_holds(folder, table):
    printed = run("fingerprint", saved(table, "csv", folder / "right.csv"), "--task", "survival").out.strip()
    return len(printed) == 64 and printed in (folder / "study/ledger.jsonl").read_text()


def test_a_status_of_one_and_two_in_a_batch_needs_its_label(tmp_path):
    assert init(tmp_path, followed(), *SURVIVAL).code == 0
    for batch in (followed(200, 1, "b"), followed(200, 2, "c").query("event == 0")):
        assert "`--event-label 2`" in add(tmp_path, batch.eval("event = event + 1")).err
        assert add(tmp_path, batch.eval("event = event + 1"), "--event-label", 2).code == 0
        assert ledger_holds(tmp_path, batch)
    assert replay(tmp_path / "study/ledger.jsonl").checks == 0


@pytest.mark.parametrize("shift", [0, 1])
def test_a_batch_of_thirty_with_no_event_is_read_and_monitored(tmp_path, shift):
    table, batch = followed(), followed(200, 1, "b").query("event == 0")[:30]
    assert (
        init(tmp_path, table.assign(event=table["event"] + shift), *SURVIVAL, "--event-label", 1 + shift).code
        == 0
    )
    assert add(tmp_path, batch.assign(event=shift)).json["rows"] == 30
    assert ledger_holds(tmp_path, batch)
    assert run("monitor", tmp_path / "study/change-plan.yaml").err == ""


@pytest.mark.parametrize(("factor", "said"), [(1 / 365, "follows nobody"), (86_400, "the study's unit")])
def test_a_batch_in_another_unit_of_time_is_refused(tmp_path, factor, said):
    assert init(tmp_path, followed(), *SURVIVAL).code == 0
    batch = followed(200, 1, "b")
    assert said in add(tmp_path, batch.assign(time=batch["time"] * factor)).err


def test_a_duration_has_no_unit_and_events_at_time_zero_hide_no_wrong_one(tmp_path):
    table = followed()
    table.loc[:30, ["time", "event"]] = 0, 1
    lasting = saved(table.assign(time=pd.to_timedelta(table["time"], "D")), "parquet", tmp_path / "t")
    assert "holds `time` as a duration" in init(tmp_path, lasting, *SURVIVAL).err
    assert "have one unit" in init(tmp_path, table.assign(time=table["time"] * 86_400), *SURVIVAL).err


@pytest.mark.parametrize(
    ("labels", "codes", "label"),
    [
        ({0: "Censored", 1: "Died"}, (0, 1), None),
        ({0: "Died", 1: "Alive"}, (1, 0), "Died"),
        ({1: "Censored", 2: "Died"}, (1, 2), 2),
        ({1: "Yes", 2: "No"}, (2, 1), None),
    ],
)
def test_an_event_with_value_labels(tmp_path, labels, codes, label):
    table, path = followed(), tmp_path / "t.sav"
    coded = table.assign(event=np.take(codes, table["event"]))
    pyreadstat.write_sav(coded, str(path), variable_value_labels={"event": labels})
    ran = init(tmp_path, path, *SURVIVAL)
    if label:
        assert "--event-label" in ran.err
        ran = init(tmp_path, path, *SURVIVAL, "--event-label", label)
    assert ran.code == 0
    assert_locked(tmp_path, table)


@pytest.mark.parametrize("marks", [",.", ".,", "\u00a0,", "'."])
def test_times_with_thousands_marks_are_read(tmp_path, marks):
    table = followed()
    written = table["time"].map(lambda each: f"{each:,.1f}".translate(str.maketrans(",.", marks)))
    assert init(tmp_path, table.assign(time=written), *SURVIVAL).code == 0
    assert_locked(tmp_path, table)


@pytest.mark.parametrize("mark", [",", "."])
def test_whole_times_with_a_mark_that_could_be_decimal_are_refused(tmp_path, mark):
    table = followed()
    written = table["time"].map(lambda each: f"{each:,.0f}".replace(",", mark))
    assert "no thousands separator" in init(tmp_path, table.assign(time=written), *SURVIVAL).err


@pytest.mark.parametrize("column", ["row_id", "time", "weight"])
def test_no_message_advises_dropping_a_patient(tmp_path, column):
    table = followed().assign(weight=1.0)
    table[column] = table[column].mask(table.index == 5)
    said = init(tmp_path, table, *SURVIVAL, "--event-label", 1, "--weight-by", "weight").err
    said = said.partition(".csv")[2].lower()
    assert (f"`{column}`" in said, "remove" in said, "drop" in said) == (True, False, False)


def test_two_dates_that_give_follow_up_away_are_not_both_shared(tmp_path):
    table = followed()
    entry = pd.Timestamp("2000-01-01") + pd.to_timedelta(np.arange(400) * 37 % 7000, "D")
    table = table.assign(
        entry=entry.date, last_seen=(entry + pd.to_timedelta(table["time"].round(), "D")).dt.date
    )
    assert "Withheld `last_seen`: the days from `entry`" in init(tmp_path, table, *SURVIVAL).out
    assert [*pd.read_parquet(tmp_path / "study/agent/features.parquet")] == ["row_id", "entry"]
