import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy.special import expit

from medagentrx import InputError
from medagentrx.honest import multicalibrate
from tests.support import META, Site, cohort, run, scored

pytest.importorskip("mcgrad")

RETRAIN = {"id": "M1", "type": "retrain_same_architecture", "automatic": True}
RECALIBRATE = {"id": "R", "type": "recalibrate", "automatic": True}
CRITERIA = [{"validator": "multi_calibration", "slices": ["sex"]}]


def planted(rows):
    """Too high for women and too low for men, so that the errors cancel in the whole."""
    return rows.assign(y_score=expit(rows["risk"] + np.where(rows["sex"] == "F", 0.9, -0.9)))


OWN, TEST = planted(cohort(4000, 1, "own")), planted(cohort(2000, 2))
CANDIDATE, FEATURES = TEST[["row_id", "y_score"]], TEST[["row_id", "sex"]]


@pytest.fixture(scope="module")
def repair():
    return multicalibrate(OWN, ["sex"])


def site_with(folder, *modifications):
    return Site(folder, TEST, criteria=CRITERIA, modifications=list(modifications))


def error(rows, scores):
    """The mean distance from the true risk."""
    return np.abs(np.asarray(scores) - expit(rows["risk"])).mean()


def test_planted_miscalibration_is_blocked_before_the_repair_and_passes_after_it(tmp_path, repair):
    site = site_with(tmp_path, RETRAIN, RECALIBRATE)
    guard, repaired = site.guard(mode="exact"), repair.apply(CANDIDATE, FEATURES)
    assert guard.submit(CANDIDATE, META).failed_checks == ("multi_calibration",)
    assert guard.submit(repaired, repair.model_meta(META, site.plan)).allowed
    assert error(TEST, repaired["y_score"]) < error(TEST, TEST["y_score"]) / 3


def test_the_repair_is_submitted_as_a_recalibration_that_the_card_records(tmp_path, repair):
    plan = site_with(tmp_path, RETRAIN, RECALIBRATE).plan
    base = META | {"card": {"owner": "ICU"}, "predictions_sha256": "0" * 64, "previous_version": "1"}
    meta = repair.model_meta(base, plan)
    record = meta["card"].pop("recalibration")
    assert meta == {
        "version": "2+mcgrad",
        "modification_id": "R",
        "previous_version": "1",
        "card": base["card"],
    }
    assert (record["method"], record["slices"], record["rows"]) == ("MCGrad", ["sex"], 4000)
    assert (record["base_version"], record["base_modification_id"]) == ("2", "M1")
    again = repair.model_meta(repair.model_meta(META, plan), plan, version="3")
    assert (again["version"], again["card"]["recalibration"]["earlier"]) == ("3", record)


def test_the_model_card_of_a_formal_check_names_the_repair(tmp_path, repair):
    site = site_with(tmp_path, RETRAIN, RECALIBRATE)
    candidate, meta, out = tmp_path / "repaired.parquet", tmp_path / "model.yaml", tmp_path / "out"
    repair.apply(CANDIDATE, FEATURES).to_parquet(candidate)
    meta.write_text(yaml.safe_dump(repair.model_meta(META, site.plan)))
    assert run("check", site.plan, "--candidate", candidate, "--model-meta", meta, "--out", out).code == 0
    card = (out / "model-card.md").read_text(encoding="utf-8")
    assert "| Recalibrate |" in card and "MCGrad" in card and repair.record["sha256"] in card


@pytest.mark.parametrize(
    ("modifications", "message"),
    [
        ([RETRAIN], "no modification of type `recalibrate`"),
        ([RETRAIN, RECALIBRATE, RECALIBRATE | {"id": "S"}], "Pass `modification_id`.*R, S"),
        ([RETRAIN | {"automatic": False}, RECALIBRATE], "must not pass it off"),
        ([RECALIBRATE], "must not pass it off"),
    ],
)
def test_a_repair_cannot_bring_a_model_inside_the_plan(tmp_path, repair, modifications, message):
    with pytest.raises(InputError, match=message):
        repair.model_meta(META, site_with(tmp_path, *modifications).plan)


def test_the_same_rows_in_any_order_or_format_give_the_same_repair(tmp_path, repair):
    OWN[::-1].to_parquet(tmp_path / "own.parquet")
    assert multicalibrate(tmp_path / "own.parquet", "sex").record == repair.record
    by_id = repair.apply(CANDIDATE, FEATURES[::-1].set_index("row_id"))
    pd.testing.assert_frame_equal(by_id, repair.apply(TEST)[["row_id", "y_score"]])


def test_refits_pass_through_and_labels_are_not_read(repair):
    table = TEST.assign(shuffled_label_001=TEST["y_score"])
    repaired = repair.apply(table)
    assert np.array_equal(repaired["shuffled_label_001"], TEST["y_score"])
    assert repaired["y_score"].equals(repair.apply(table.assign(y_true="?"))["y_score"])


def test_it_refuses_to_score_the_rows_that_it_was_fitted_on(repair):
    with pytest.raises(InputError, match=r"shares 1 row ids with the rows that the repair was fitted on"):
        repair.apply(pd.concat([TEST, OWN[:1]]))


def test_a_pickled_repair_gives_the_same_scores_and_holds_no_row_id(repair):
    stored = pickle.dumps(repair)
    assert pickle.loads(stored).apply(TEST).equals(repair.apply(TEST))
    assert b"own000001" not in stored


def test_odd_names_missing_values_new_levels_and_certain_scores_give_probabilities():
    def awkward(rows):
        rows = rows.rename(columns={"sex": 'sex: "at birth"', "blur": "prediction"})
        rows.loc[:20, ['sex: "at birth"', "prediction"]] = None
        rows.loc[21:22, "y_score"] = [0.0, 1.0]
        return rows

    test = awkward(TEST)
    test.loc[30, 'sex: "at birth"'] = "X"
    scores = multicalibrate(awkward(OWN), ['sex: "at birth"'], numeric=["prediction"]).apply(test)["y_score"]
    assert scores.between(0, 1).all() and error(TEST, scores) < error(TEST, TEST["y_score"]) / 2


def test_a_slice_coded_another_way_is_refused(repair):
    with pytest.raises(InputError, match="same way"):
        repair.apply(TEST.replace({"sex": {"F": "female", "M": "male"}}))


def test_with_nothing_to_repair_the_scores_stay_as_they_are():
    calibrated = multicalibrate(OWN.assign(y_score=expit(OWN["risk"])), ["sex"])
    candidate = scored(TEST, expit(TEST["risk"]))
    assert calibrated.record["rounds"] == 0
    assert np.array_equal(calibrated.apply(candidate, FEATURES)["y_score"], candidate["y_score"])


def test_blind_spot_a_slice_with_few_of_the_agents_rows_is_not_repaired():
    def rare(rows, every):
        few = np.arange(len(rows)) % every == 0
        return rows.assign(ward=np.where(few, "burns", "other"), y_score=expit(rows["risk"] + 2 * few)), few

    (own, _), (test, few) = rare(OWN, 50), rare(TEST, 10)
    scores = multicalibrate(own, ["ward"]).apply(test)["y_score"]
    assert error(test[few], scores[few]) > 0.25


@pytest.mark.parametrize(
    ("table", "slices", "numeric", "message"),
    [
        (OWN, [], [], "at least one column"),
        (OWN, ["Y_True"], [], "other than"),
        (OWN, ["sex"], ["sex"], "each once"),
        (OWN, ["age"], [], "no column `age`"),
        (OWN, [], ["sex"], "has text in `sex`"),
        (OWN.assign(y_true=0), ["sex"], [], "0 events"),
        (OWN.assign(y_score=OWN["risk"]), ["sex"], [], "not a probability"),
        (OWN.assign(row_id="a"), ["sex"], [], "repeats"),
    ],
)
def test_bad_input_is_refused_with_its_cause(table, slices, numeric, message):
    with pytest.raises(InputError, match=message):
        multicalibrate(table, slices, numeric=numeric)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcgrad.methods", None)
    with pytest.raises(InputError, match="`mcgrad` extra"):
        multicalibrate(OWN, ["sex"])


def test_the_snippets_in_the_docs_run(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/guides/agent/multicalibration.md").read_text(encoding="utf-8")
    [listed], [code] = (
        [part.split("```")[0] for part in page.split(f"```{k}\n")[1:]] for k in ("yaml", "python")
    )
    site = site_with(tmp_path, *yaml.safe_load(listed)["modifications"])
    monkeypatch.chdir(tmp_path)
    own, test = (rows.assign(age=60 + 10 * rows["blur"]) for rows in (OWN, TEST))
    names = {"own": own, "candidate": CANDIDATE, "X_test": test.set_index("row_id")[["sex", "age"]]}
    names |= {"guard": site.guard(mode="exact"), "meta": META}
    exec(code, names)
    assert names["decision"].allowed
    assert names["repair"].record["sha256"] in site.ledger.read_text(encoding="utf-8")
