"""A batch must hold new patients, coded as the study's are."""

import numpy as np
import pandas as pd
import pytest

from tests.hospital.files import init, saved
from tests.support import cohort, run


def add(folder, table, *options):
    path = saved(table, "csv", folder / "batch.csv")
    return run("data", "add", path, folder / "study/change-plan.yaml", *options)


def renamed(table, prefix):
    ids = [f"{prefix}{i}" for i in np.random.default_rng(1).permutation(len(table))]
    return table.assign(row_id=ids).assign(**({"patient_id": ids} if "patient_id" in table else {}))


def coarse(table):
    """A score of ten points and nothing finer, so that rows coincide all the time."""
    return table[["row_id", "y_true", "sex"]].assign(y_score=table["y_score"].round(1).clip(0.05, 0.95))


SHAPES = {
    "every column": lambda table: table,
    "scores alone": lambda table: table[["row_id", "y_true", "y_score"]].round(3),
    "coarse": coarse,
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_same_rows_under_new_ids_are_refused_and_new_ones_are_not(tmp_path, shape):
    first, second, third = (SHAPES[shape](cohort(500, seed, f"{seed}-x")) for seed in (1, 2, 3))
    assert init(tmp_path, renamed(first, "a")).code == 0
    assert add(tmp_path, renamed(second, "b")).code == 0
    before = (tmp_path / "study/ledger.jsonl").read_bytes()
    assert "under other ids: 500 of its 500" in add(tmp_path, renamed(second, "c")).err
    assert (tmp_path / "study/ledger.jsonl").read_bytes() == before
    assert add(tmp_path, renamed(third, "d")).code == 0


def test_copies_are_found_among_new_rows_after_rescoring_and_within_one_table(tmp_path):
    table, new = cohort(600), cohort(400, 1, "n")
    assert (
        "holds 600 rows twice"
        in init(tmp_path, renamed(pd.concat([table, table])[["y_true", "y_score"]], "a")).err
    )
    assert init(tmp_path, table).code == 0
    rescored = table[:60].eval("y_score = y_score ** 2")
    assert "under other ids" in add(tmp_path, renamed(pd.concat([new, rescored]), "b")).err
    assert "holds 400 rows twice" in add(tmp_path, renamed(pd.concat([new, new]), "b")).err


def test_row_numbers_among_the_features_make_no_copies(tmp_path):
    assert init(tmp_path, coarse(cohort(500)).assign(X=range(500)), "--reuse", "adjusted").code == 0
    assert add(tmp_path, coarse(cohort(500, 1, "b")).assign(X=range(500))).code == 0


def test_a_batch_of_ones_alone_raises_a_question(tmp_path):
    assert init(tmp_path, cohort(600)).code == 0
    batch = cohort(60, 1, "b").assign(y_true=1)
    assert "of 1 in every row" in add(tmp_path, batch).err
    so = "--json", "--accept", "--reason", "A ward of its own."
    assert add(tmp_path, batch, "--event-label", 2, *so).json["events"] == 0
    assert add(tmp_path, cohort(60, 2, "c").assign(y_true=1), "--event-label", 1, *so).json["events"] == 60


def measured(n, seed, prefix):
    seen = pd.date_range("2023-01-01", periods=n, freq="h", tz="Europe/Berlin")
    return cohort(n, seed, prefix).assign(
        lab=np.random.default_rng(seed).uniform(1, 9, n).round(2), seen=seen, ward=["East", "West"] * (n // 2)
    )


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (
            {"sex": lambda t: t["sex"].map({"F": 2, "M": 1})},
            "`sex` holds '1', '2', and the study's rows 'F', 'M'",
        ),
        ({"sex": lambda t: t["sex"].map({"F": "Female", "M": "Male"})}, "`sex` holds 'Female', 'Male'"),
        ({"lab": lambda t: t["lab"].mask(t.index < 9, -99)}, "`lab` holds -99"),
        (
            {"seen": lambda t: t["seen"].dt.tz_convert("Asia/Tokyo")},
            "`seen` mixes time zones, with the study's",
        ),
    ],
)
def test_a_column_that_is_coded_otherwise_is_refused(tmp_path, change, said):
    assert init(tmp_path, measured(600, 0, "r"), "--inputs", "lab,seen,ward").code == 0
    assert said in add(tmp_path, measured(200, 1, "b").assign(**change)).err
    assert add(tmp_path, measured(200, 1, "b")).code == 0


def test_a_model_is_given_the_studys_spelling_of_a_level(tmp_path):
    table, batch = measured(600, 0, "r"), measured(200, 1, "b")
    table["ward"] = ["M\u00e9decine", "Day case"] * 298 + [
        "Me\u0301decine",
        "Day\u00a0case",
        "DAY CASE",
        "Day case.",
    ]
    assert init(tmp_path, table, "--inputs", "lab,ward", "--reuse", "adjusted").code == 0
    assert add(tmp_path, batch.assign(ward=["ME\u0301DECINE", "day case"] * 100)).code == 0
    kept = [set(pd.read_feather(path)["ward"]) for path in (tmp_path / "study/ledger.jsonl.tables").iterdir()]
    assert kept == [{"M\u00e9decine", "Day case"}] * 2
