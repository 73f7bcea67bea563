"""MEDS label tables, with the columns and the types that the standard's own package checks."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from meds import LabelSchema

from medagentrx import InputError, Study
from medagentrx.plan.loader import load_plan
from medagentrx.tables import meds
from medagentrx.tables.reader import read_table
from tests.support import META, better, cohort, run

SCORE = "predicted_boolean_probability"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def labels(rows, subjects, start="2024-01-01", score=None):
    times = pd.Timestamp(start) + pd.to_timedelta(6 * np.arange(len(rows)), "h")
    table = {"subject_id": subjects, "prediction_time": times, "boolean_value": rows.y_true == 1}
    scores = pa.array(rows.y_score if score is None else score).cast(pa.float32())
    return LabelSchema.align(pa.table(table)).append_column(SCORE, scores)


def test_init_a_look_a_batch_and_a_check_need_no_flags():
    rows, later, subjects = cohort(3000), cohort(400, seed=1), 2**60 + np.arange(3000) // 2
    pq.write_table(labels(rows, subjects), "labels.parquet")
    ran = run("init", "labels.parquet", "--max-gain", 1)
    assert ran.code == 0, ran.err
    assert load_plan(Path("change-plan.yaml")).cluster_by == "subject_id"

    study, candidate = Study.open(), labels(rows, subjects, score=better(rows).y_score).to_pandas()
    ids = candidate.subject_id.astype(str) + "@" + candidate.prediction_time.map(pd.Timestamp.isoformat)
    locked = ids.str.removesuffix("T00:00:00").isin(pd.read_parquet("agent/features.parquet").row_id)
    candidate[locked].drop(columns="boolean_value")[::-1].to_csv("candidate.csv", index=False)
    assert not study.submit("candidate.csv", META).failed_checks

    pq.write_table(labels(later, np.arange(400), "2027-01-01"), "later.parquet")
    assert "Added 400 rows" in run("data", "add", "later.parquet").out
    more = labels(later, np.arange(400), "2027-01-01", better(later).y_score).to_pandas()
    result = study.check(pd.concat([candidate, more]), META, by="Data scientist")
    assert result.verdict in ("ACCEPTED", "PENDING")


def test_a_label_is_filled_in_under_another_name_and_a_subject_is_erased():
    table = labels(cohort(1600), 70_000 + np.arange(1600) // 2).to_pandas()
    first = table.assign(boolean_value=table.boolean_value.astype("boolean").mask(table.index >= 1400))
    study = Study.create(first, seed=0, quiet=True)
    filled = table[1400:].drop(columns=SCORE).rename(columns={"boolean_value": "label"})
    assert "200" in study.update_data(filled, rename={"label": "boolean_value"}).summary

    def traces():
        tables = (pq.read_table(path) for path in Path().rglob("*.parquet"))
        return sum(each["row_id"].to_pandas().str.startswith("70003@").sum() for each in tables)

    assert traces()
    study.erase_data(70_003, reason="Withdrew.")
    assert not traces()
    with pytest.raises(InputError, match="erased"):
        study.add_data(labels(cohort(50, seed=1), [70_003, *range(49)], "2027-01-01"))
    assert run("ledger", "replay").code == 0


def test_a_subject_who_comes_back_is_no_fresh_patient():
    rows = cohort(1500)
    study = Study.create(labels(rows, np.arange(1500)), seed=0, quiet=True)
    with pytest.raises(InputError, match="subject_id"):
        study.add_data(labels(cohort(1500, seed=1), np.arange(1500), "2027-01-01"))


def test_the_shards_of_the_training_split_are_not_locked():
    for place, shard in enumerate(("train/0", "tuning/0", "held_out/0", "held_out/1")):
        (path := Path(f"labels/{shard}.parquet")).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(labels(cohort(400, seed=place), 400 * place + np.arange(400)), path)
    assert "Name just one of those folders" in run("init", "labels").err
    assert run("init", "labels/held_out").code == 0
    assert len(pd.read_parquet("previous.parquet")) == 800


def test_the_label_is_the_kind_that_is_filled():
    rows = cohort(600)
    table = labels(rows, np.arange(600)).to_pandas().drop(columns=SCORE)
    table = table.assign(boolean_value=None, float_value=rows.risk, prediction=rows.risk + rows.blur)
    Study.create(table, task="regression", seed=0, quiet=True)
    assert load_plan(Path("change-plan.yaml")).schema.also_named["y_true"] == "float_value"


def test_a_table_with_an_id_of_its_own_keeps_it():
    table = labels(cohort(600), np.arange(600)).to_pandas().assign(encounter_id=np.arange(600))
    Study.create(table, seed=0, quiet=True)
    assert load_plan(Path("change-plan.yaml")).schema.also_named["row_id"] == "encounter_id"


def test_a_row_has_one_id_however_its_time_is_written():
    def ids(times):
        table = pa.table({"subject_id": [7] * len(times), "prediction_time": times})
        return meds.row_ids(read_table(table, "table")).to_pylist()

    written = ["2024-03-01", "2024-03-01T08:30:00", "2024-03-01 08:30:00.250"]
    expected = ["7@2024-03-01", "7@2024-03-01T08:30:00", "7@2024-03-01T08:30:00.25"]
    assert ids(written) == ids(pd.to_datetime(written, format="ISO8601")) == expected
    with pytest.raises(InputError, match="`prediction_time` is missing"):
        ids(["2024-03-01", None])
