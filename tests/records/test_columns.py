"""Columns that are renamed or new, and tables of updates as people save them."""

import pandas as pd
import pytest
import yaml

from medagentrx import InputError, Study
from tests.certifying.clinic import onnx_model
from tests.certifying.clinic import patients as with_inputs
from tests.records.ward import GOOD, SAID, Ward, patients
from tests.support import META, run


@pytest.fixture
def ward(tmp_path):
    return Ward(tmp_path / "study")


def test_a_rename_is_remembered(ward, tmp_path):
    for number, options in enumerate([("--rename", "gender_code=sex"), ()]):
        ward.arrivals().rename(columns={"sex": "gender_code"}).to_csv(path := tmp_path / f"{number}.csv")
        assert run("data", "add", path, ward.plan, *options).code == 0
    assert {"sex=F", "sex=M"} < {each.subgroup for each in ward.check(GOOD).criteria}
    assert ward.rows_read()[1:] == [500, 500] and ward.replays()


def test_the_agents_features_follow_a_correction_and_gain_no_column_by_themselves(ward):
    path, rows = ward.folder / "agent/features.parquet", ward.locked[:3]
    before = pd.read_parquet(path).set_index("row_id")
    done = ward.study.update_data(
        rows[["row_id"]].assign(creatinine=1.23, died_in_icu=rows["y_true"]), **SAID
    )
    before.loc[rows["row_id"], "creatinine"] = 1.23
    pd.testing.assert_frame_equal(pd.read_parquet(path).set_index("row_id"), before)
    assert "agent/features.parquet" in " ".join(done.messages)


def test_a_new_input_is_filled_in_for_old_patients_and_reaches_a_model(tmp_path):
    table, out = with_inputs(3000), tmp_path / "study"
    first = onnx_model(tmp_path / "v1.onnx", [1.0], names=["age"])
    study = Study.create(table[["row_id", "age", "y_true"]], out=out, current_model=first, seed=0, quiet=True)
    study.update_data(table[["row_id", "lab"]])
    plan = yaml.safe_load((out / "change-plan.yaml").read_text())
    plan["plan"]["revision"], plan["model"]["inputs"] = 2, ["age", "lab"]
    plan["modifications"].append({"id": "M4", "type": "new_architecture", "automatic": True})
    (out / "change-plan.yaml").write_text(yaml.safe_dump(plan))
    assert "agent/inputs.yaml" in " ".join(Study.open(out).adopt_plan(**SAID).messages)
    told = (
        yaml.safe_load((out / "agent" / name).read_text()) for name in ("inputs.yaml", "change-plan.yaml")
    )
    assert ([each["name"] for each in next(told)["inputs"]], next(told)["model"]["inputs"]) == (
        ["age", "lab"],
    ) * 2
    second = onnx_model(tmp_path / "v2.onnx", [1.0, 0.5], names=["age", "lab"])
    assert Study.open(out).check(model=second, model_meta=META).failed_checks == ("PLAN-002",)
    result = Study.open(out).check(model=second, model_meta=META | {"modification_id": "M4"})
    assert not result.failed_checks and result.criteria[0].estimate > 0
    assert run("ledger", "replay", out / "ledger.jsonl").code == 0


SAVED = {
    "plain.csv": lambda t, path: t.to_csv(path, index=False),
    "index.csv": lambda t, path: t.to_csv(path),
    "german.csv": lambda t, path: t.to_csv(path, index=False, sep=";", decimal=",", encoding="utf-8-sig"),
    "windows.txt": lambda t, path: t.to_csv(path, index=False, sep="\t", lineterminator="\r\n"),
    "headers.csv": lambda t, path: t.rename(columns=lambda n: f" {n.upper()} ").to_csv(path, index=False),
    "floats.csv": lambda t, path: t.astype({"y_true": float}).to_csv(path, index=False, na_rep="NA"),
    "truth.csv": lambda t, path: t.astype({"y_true": "boolean"}).to_csv(path, index=False),
    "title.csv": lambda t, path: path.write_text("Audit, March\n\n" + t.to_csv(index=False)),
    "sheet.xlsx": lambda t, path: t.to_excel(path, index=False),
    "table.parquet": lambda t, path: t.to_parquet(path),
}


@pytest.fixture(scope="module")
def unchanged(tmp_path_factory):
    return Ward(tmp_path_factory.mktemp("unchanged"))


@pytest.mark.parametrize("name", SAVED)
def test_a_table_of_updates_is_read_as_people_save_it(unchanged, tmp_path, name):
    table = unchanged.sealed[:6][["row_id", "y_true", "creatinine"]].astype({"y_true": "Int64"})
    table.iloc[:2, 1], table.iloc[2, 1], table.iloc[3, 2] = 1 - table["y_true"][:2], None, 1.234567
    SAVED[name](table, path := tmp_path / name)
    found = run("data", "update", path, unchanged.plan, "--dry-run", "--json").json
    assert found["summary"] == "2 outcomes corrected, 1 row with inputs corrected, new values of creatinine"


BAD_INPUT = {
    "an unknown id": (lambda t: t.assign(row_id=["MRN7", *t["row_id"][1:]]), "is not in the study"),
    "an id twice": (lambda t: pd.concat([t, t[:1]]), "row_id"),
    "no id": (lambda t: t.drop(columns="row_id"), "no column `row_id`"),
    "no label": (lambda t: t.assign(y_true="maybe"), "y_true"),
    "no news": (lambda t: t.assign(y_true=1 - t["y_true"]), "nothing"),
    "another name": (lambda t: t.rename(columns={"y_true": "outcome"}), "--rename outcome=y_true"),
    "a slip in a name": (lambda t: t.assign(creatinin=1.1), "--rename creatinin=creatinine"),
    "no rows": (lambda t: t[:0], "no rows"),
}


@pytest.mark.parametrize("fault", BAD_INPUT)
def test_a_bad_table_of_updates_changes_nothing(unchanged, fault):
    change, message = BAD_INPUT[fault]
    table, before = unchanged.sealed[:6][["row_id", "y_true"]], unchanged.snapshot()
    with pytest.raises(InputError, match=message):
        unchanged.study.update_data(change(table.assign(y_true=1 - table["y_true"])), **SAID)
    assert unchanged.snapshot() == before


def test_labels_that_all_turn_are_more_likely_another_coding(unchanged):
    table = unchanged.sealed[["row_id", "y_true"]]
    with pytest.raises(InputError, match="how the outcome is coded"):
        unchanged.study.update_data(table.assign(y_true=1 - table["y_true"]), **SAID)


@pytest.mark.parametrize(
    ("words", "doubted"),
    [(["Deceased"], True), (["Dead", "Unknown"], True), (["Alive"], False), (["dead", "Discharged"], False)],
)
def test_a_word_that_may_not_mean_no_event_is_doubted(tmp_path, words, doubted):
    table = patients(600, 0)
    table["y_true"] = table["y_true"].map({1: "Dead", 0: "Alive"})
    ward = Ward(tmp_path / "study", table, event_label="Dead")
    edits = table.query("y_true == 'Dead'")[["row_id"]][: len(words)].assign(y_true=words)
    if doubted:
        with pytest.raises(InputError, match="would be read as no event"):
            ward.study.update_data(edits, **SAID)
    assert ward.study.update_data(edits, accept=doubted, **SAID).summary == "1 outcome corrected"
