"""The agent's folder names nobody and gives no label away."""

import io
import os
import pickle

import numpy as np
import pandas as pd
import pytest
import yaml
from sklearn.linear_model import LogisticRegression

from tests.hospital.files import init
from tests.support import cohort

HONEST = ["row_id", "sex", "blur"]


def plain(n=1000):
    return cohort(n).drop(columns=["patient_id", "risk"])


def shared(folder):
    return [*pd.read_parquet(folder / "study/agent/features.parquet")]


def names(count):
    rng = np.random.default_rng(0)
    return np.array(["".join(rng.choice(list("aeioulmnrst"), 8)).title() for _ in range(count)])


def test_what_names_a_person_is_withheld_by_its_name_or_by_its_values(tmp_path):
    rng = np.random.default_rng(1)
    personal = {
        "patient_name": names(1000),
        "First Name": names(12)[rng.integers(0, 12, 1000)],
        "mrn": rng.permutation(1000),
        "ssn": [f"{rng.integers(100, 999)}-55-{i:04}" for i in range(1000)],
        "DOB": (pd.Timestamp("1940-01-01") + pd.to_timedelta(rng.integers(0, 9000, 1000), "D")).date,
        "v17": names(1000),
        "v18": 4_000_000 + rng.permutation(900_000)[:1000],
    }
    honest = {
        "drug_name": names(5)[rng.integers(0, 5, 1000)],
        "charges": rng.lognormal(10, 1, 1000).round(),
        "icd": [f"I{each}" for each in rng.integers(10, 99, 1000)],
        "sparse_lab": np.where(rng.random(1000) < 0.05, rng.random(1000), np.nan),
    }
    table = plain().assign(**personal, **honest)
    said = init(tmp_path, table, "--reuse", "adjusted").out
    assert shared(tmp_path) == [*HONEST, *honest]
    assert all(f"Withheld `{name}`: it may name a person" in said for name in personal)
    (tmp_path / "kept").mkdir()
    assert init(tmp_path / "kept", table, "--keep", "v18").code == 0
    assert "v18" in shared(tmp_path / "kept")


@pytest.mark.parametrize(
    ("name", "blank", "event", "share"),
    [("cause_of_death", None, 1, 0.002), ("v1", None, 1, 0.05), ("v1", "None", 1, 0.1), ("v1", None, 0, 0.1)],
)
def test_what_is_filled_for_one_outcome_alone_is_withheld(tmp_path, name, blank, event, share):
    table, rng = plain(), np.random.default_rng(1)
    filled = (table["y_true"] == event) & (rng.random(1000) < share)
    table[name] = np.where(filled, rng.choice(["sepsis", "stroke"], 1000), blank)
    assert f"Withheld `{name}`" in init(tmp_path, table, "--reuse", "adjusted").out
    assert shared(tmp_path) == HONEST


def hourly():
    """123 patients with 25 rows each. Those who have the event have it in their last rows."""
    table, patient = plain(123 * 25), np.repeat(np.arange(123), 25)
    table["y_true"] = (patient % 3 == 0) & (np.arange(len(table)) % 25 > 19)
    table["y_score"] = (table["y_score"] + 0.3 * table["y_true"]) / 1.3
    return table.assign(
        sex=np.where(patient % 2, "F", "M"),
        patient_name=names(123)[patient],
        hospital_number=[f"H{each + 7000}" for each in patient],
        v1=np.where(patient % 6 == 0, "sepsis", None),
    )


def test_a_patients_outcome_is_withheld_though_most_of_their_rows_have_no_event(tmp_path):
    assert init(tmp_path, hourly(), "--cluster-by", "patient_name", "--reuse", "adjusted").code == 0
    assert shared(tmp_path) == HONEST


@pytest.mark.parametrize("options", [("--cluster-by", "patient_name"), ("--independent-rows",), ()])
def test_no_name_or_number_reaches_the_agent_of_a_model(tmp_path, options):
    table = hourly()
    model = LogisticRegression().fit(table[["y_score"]].rename(columns={"y_score": "blur"}), table["y_true"])
    (tmp_path / "v1.pkl").write_bytes(pickle.dumps(model))
    table = table.assign(blur=table["y_score"]).drop(columns=["y_score", "v1"])
    ran = init(tmp_path, table, "--current-model", tmp_path / "v1.pkl", "--current-inputs", "blur", *options)
    if not options:
        assert "names patients" in ran.err
        return
    told = "".join(each.read_text() for each in (tmp_path / "study/agent").iterdir())
    assert not any(each in told for each in {*table["patient_name"], *table["hospital_number"]})
    listed = yaml.safe_load((tmp_path / "study/agent/inputs.yaml").read_text())["inputs"]
    assert [each["name"] for each in listed] == ["sex", "blur"]


def test_row_ids_that_name_a_person_or_follow_the_labels_stop_init(tmp_path):
    table = plain().rename(columns={"row_id": "MRN"})
    assert "names a person" in init(tmp_path, table, "--row-id", "MRN").err
    assert "in the order of the labels" in init(tmp_path, table.sort_values("y_true"), "--number-rows").err
    assert init(tmp_path, table, "--number-rows").code == 0
    assert shared(tmp_path) == HONEST


@pytest.mark.skipif(os.name != "posix", reason="modes")
@pytest.mark.parametrize("exists", [False, True])
def test_only_the_owner_may_read_the_folder(tmp_path, exists):
    if exists:
        (tmp_path / "study").mkdir(mode=0o755)
    assert init(tmp_path, plain()).code == 0
    everything = [tmp_path / "study", *(tmp_path / "study").rglob("*")]
    assert [each.name for each in everything if each.stat().st_mode & 0o077] == []


@pytest.mark.parametrize(("answer", "is_shared"), [("yes\n", True), ("no\n", False), ("", False)])
def test_a_strong_column_may_be_honest_so_init_asks(tmp_path, monkeypatch, answer, is_shared):
    table = cohort(2000).drop(columns=["patient_id", "blur"])
    table["y_score"] = (table["y_score"] + 2 * np.random.default_rng(1).random(2000)) / 3
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    ran = init(tmp_path, table, "--reuse", "adjusted", "--alert-at", 0.3)
    assert "may be a good predictor that the model lacks, or a value that was recorded too late" in ran.err
    assert ("risk" in shared(tmp_path)) == is_shared
    assert "max_gain: 0.05" in (tmp_path / "study/change-plan.yaml").read_text().replace("# max_gain", "")
