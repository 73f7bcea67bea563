"""The current model is fed as its author feeds it, or `init` stops. Figures are against the author's own."""

import json
import pickle
import re

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import sklearn
import xgboost
import yaml
from onnx.helper import make_node
from scipy.special import expit, softmax
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from medagentrx import InputError, Study
from medagentrx.audit.replay import replay
from medagentrx.certificate import verify
from medagentrx.guard import Guard
from medagentrx.release import check
from tests.certifying.clinic import INPUTS, TRUTH, Clinic, onnx_model, patients, scores_of
from tests.certifying.test_every_way import COLUMNS, Linear
from tests.models.examples import as_onnx, program
from tests.models.sandboxes import needs_sandbox
from tests.outcomes import WORLDS
from tests.server.servers import in_thread
from tests.support import META, run

TABLE = patients(1200)[20:].drop(columns="late")
OWN = patients(40, 5)[20:].drop(columns=["late", "y_true"])


def init(folder, table, *options, model=None, name="cohort.csv"):
    folder.mkdir(exist_ok=True)
    if table is not None:
        table.to_csv(folder / name, index=False)
    if isinstance(model, bytes):
        (folder / "first").write_bytes(model)
        model = folder / "first"
    options += ("--current-model", model) if model else ()
    ran = run("init", folder / name, "--out", folder / "study", "--seed", 0, "--reuse", "adjusted", *options)
    assert (folder / "study/ledger.jsonl").exists() == (ran.code == 0), ran.err
    return ran


def stopped(ran):
    assert ran.code == 3, ran.out
    return " ".join(ran.err.split())


def assert_baseline(ran, y, scores):
    assert ran.code == 0, ran.err
    assert re.search(r"AUROC is (0\.\d+)", " ".join(ran.out.split()))[1] == f"{roc_auc_score(y, scores):.3f}"


def answers(path, weights, decimals=None):
    table = OWN.merge(scores_of(OWN, weights))
    (table.round(decimals) if decimals else table).to_csv(path, index=False)
    return path


def test_unnamed_inputs_need_their_order_or_known_answers_that_show_it(tmp_path):
    model, own = onnx_model(tmp_path / "v1.onnx", list(TRUTH)), answers(tmp_path / "own.csv", TRUTH, 3)
    swapped, right = TABLE[["row_id", "y_true", "lab", "age", "dose"]], scores_of(TABLE, TRUTH)["y_score"]
    assert "takes its inputs by their order" in stopped(init(tmp_path, swapped, model=model))
    for order in ([], ["--inputs", "lab,age,dose"]):
        said = stopped(init(tmp_path, swapped, "--known-answers", own, *order, model=model))
        row = int(re.search(r"data row (\d+)", said)[1]) - 1
        assert f"`y_score` should be {pd.read_csv(own)['y_score'][row]:g}, and the guard gets" in said
        assert f"in this order: lab={OWN['lab'].iloc[row]:g}, age=" in said
    assert_baseline(
        init(tmp_path / "a", swapped, "--inputs", "age,lab,dose", model=model), TABLE["y_true"], right
    )
    assert_baseline(init(tmp_path / "b", TABLE, "--known-answers", own, model=model), TABLE["y_true"], right)
    named = onnx_model(tmp_path / "named.onnx", list(TRUTH), names=INPUTS)
    assert_baseline(init(tmp_path / "c", swapped, model=named), TABLE["y_true"], right)


def test_known_answers_that_cannot_tell_two_inputs_apart_show_no_order(tmp_path):
    own = OWN.assign(lab=OWN["age"])
    own.merge(scores_of(own, TRUTH)).to_csv(tmp_path / "own.csv", index=False)
    model = onnx_model(tmp_path / "v1.onnx", list(TRUTH))
    assert "by their order" in stopped(
        init(tmp_path, TABLE, "--known-answers", tmp_path / "own.csv", model=model)
    )


def test_rare_risks_that_were_rounded_show_no_order(tmp_path):
    rare = [make_node("Div", ["p", "many"], ["out"])]
    own = OWN.merge(scores_of(OWN, TRUTH))
    own.assign(y_score=(own["y_score"] / 500).round(3)).to_csv(tmp_path / "own.csv", index=False)
    model = onnx_model(tmp_path / "v1.onnx", list(TRUTH), rare)
    assert "by their order" in stopped(
        init(tmp_path, TABLE, "--known-answers", tmp_path / "own.csv", model=model)
    )


def test_the_cohorts_logged_scores_are_known_answers(tmp_path):
    model, logged = (
        onnx_model(tmp_path / "v1.onnx", list(TRUTH)),
        TABLE.merge(scores_of(TABLE, TRUTH).round(4)),
    )
    logged.loc[:179, "y_score"] = np.nan
    assert "logs, in all 1,000 rows" in " ".join(init(tmp_path / "a", logged, model=model).out.split())
    renamed = logged.rename(columns={"y_score": "v1"})
    assert "cohort logs" in " ".join(
        init(tmp_path / "b", renamed, "--y-score", "v1", model=model).out.split()
    )
    wrong = "--inputs", "lab,age,dose"
    assert "does not give the scores that the cohort logs" in stopped(
        init(tmp_path, logged, *wrong, model=model)
    )
    assert init(tmp_path, logged, *wrong, "--drop", "y_score", model=model).code == 0


def coded(n, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"age": rng.normal(size=n).round(2), "unit": rng.integers(1, 5, n)})
    y = rng.random(n) < expit(table["age"] + table["unit"].map({1: -1, 2: 1, 3: 0, 4: 2}) - 1)
    return table.assign(row_id=np.arange(n), y_true=y.astype(int))


def of_units(own):
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["unit"]), remainder="passthrough"
    )
    return make_pipeline(columns, LogisticRegression()).fit(own[["age", "unit"]], own["y_true"])


UNITS = {1: "ward", 2: "icu", 3: "theatre", 4: "emergency"}


def test_a_model_that_learnt_statas_codes_gets_them_or_init_stops(tmp_path):
    table, own = coded(1200, 0), coded(1000, 1)
    pyreadstat.write_dta(table, tmp_path / "cohort.dta", variable_value_labels={"unit": UNITS})
    fitted = of_units(own := own.astype({"unit": str}))
    given = {"model": as_onnx(fitted, own[["age", "unit"]]).content, "name": "cohort.dta"}
    said = stopped(init(tmp_path, None, **given))
    assert "does not know the `unit` of 100%" in said and "--type unit=number" in said
    expected = fitted.predict_proba(table[["age", "unit"]].astype({"unit": str}))[:, 1]
    assert_baseline(init(tmp_path, None, "--type", "unit=number", **given), table["y_true"], expected)

    # A candidate that learnt the labels is refused too, and for free.
    guard, own = (
        Guard(tmp_path / "study/change-plan.yaml"),
        own.assign(unit=own["unit"].astype(int).map(UNITS)),
    )
    with pytest.raises(InputError, match="does not know the `unit`"):
        guard.submit(model=as_onnx(of_units(own), own[["age", "unit"]]), model_meta=META)
    assert guard.looks_remaining() == 20


@needs_sandbox
def test_a_program_cannot_be_asked_so_value_labels_need_a_word_or_known_answers(tmp_path):
    pyreadstat.write_dta(coded(600, 0), tmp_path / "cohort.dta", variable_value_labels={"unit": UNITS})
    code = (
        "import sys, pyarrow.parquet as p\nrows = p.ParquetFile(sys.argv[1]).read().to_pylist()\n"
        "scores = [0.5 + r['age'] / 20 + (r['unit'] in (4, '4')) / 5 for r in rows]\n"
        "print('y_score', *scores, sep='\\n', file=open(sys.argv[2], 'w'))"
    )
    program(tmp_path / "program", code, "#!/usr/bin/env python3")
    given = {"model": tmp_path / "program", "name": "cohort.dta"}
    assert "the codes of `unit` or their labels" in stopped(init(tmp_path, None, **given))
    own = coded(20, 1)
    own.assign(y_score=0.5 + own["age"] / 20 + (own["unit"] == 4) / 5).to_csv(
        tmp_path / "own.csv", index=False
    )
    said = stopped(init(tmp_path, None, "--known-answers", tmp_path / "own.csv", **given))
    assert "have '1', '2', '3', '4' for `unit`, and the test set has none of those" in said


def test_a_level_that_is_new_to_the_model_stops_it_unless_its_author_shows_that_it_is_meant(tmp_path):
    table, own = (each.assign(unit=each["unit"].map(UNITS)) for each in (coded(1200, 0), coded(1000, 1)))
    fitted = of_units(own[own["unit"] != "theatre"])
    model, X = as_onnx(fitted, own[["age", "unit"]]).content, ["age", "unit"]
    assert "of the rows: 'theatre'" in stopped(init(tmp_path, table, model=model))
    own[:30].assign(y_score=fitted.predict_proba(own[:30][X])[:, 1]).to_csv(tmp_path / "own.csv", index=False)
    ran = init(tmp_path, table, "--known-answers", tmp_path / "own.csv", model=model)
    assert_baseline(ran, table["y_true"], fitted.predict_proba(table[X])[:, 1])

    # The ledger keeps them for new patients, whose own levels are asked about too.
    (tmp_path / "study/current.known-answers").unlink()
    new = coded(400, 2).assign(row_id=lambda t: t["row_id"] + 5000, unit=lambda t: t["unit"].map(UNITS))
    with pytest.raises(InputError, match="of the rows: 'intensive care'"):
        Study.open(tmp_path / "study/change-plan.yaml").add_data(
            new.assign(unit=new["unit"].replace("icu", "intensive care")), accept=True, reason="Renamed."
        )
    Study.open(tmp_path / "study/change-plan.yaml").add_data(new, to="locked")
    assert replay(tmp_path / "study/ledger.jsonl", rerun_models=True).models_rerun == 2


@needs_sandbox
def test_an_xgboost_file_that_may_have_forgotten_its_code_for_a_gap(tmp_path):
    def with_codes(table):
        return table.assign(lab=table["lab"].where((table["y_true"] == 0) | (table["dose"] > 0), -999))

    table, own = with_codes(TABLE), with_codes(patients(2000, 1)[20:])
    fitted = xgboost.XGBClassifier(n_estimators=10, max_depth=2, missing=-999, n_jobs=1)
    model = bytes(fitted.fit(own[list(INPUTS)], own["y_true"]).get_booster().save_raw("json"))
    assert "`missing=-999`" in stopped(init(tmp_path, table, "--type", "lab=number", model=model))
    own[:30].assign(y_score=fitted.predict_proba(own[:30][list(INPUTS)])[:, 1]).to_csv(tmp_path / "own.csv")
    ran = init(tmp_path, table, "--missing=-999", "--known-answers", tmp_path / "own.csv", model=model)
    assert_baseline(ran, table["y_true"], fitted.predict_proba(table[list(INPUTS)])[:, 1])


@pytest.mark.parametrize(
    ("options", "outcome"),
    [
        ([], lambda risk, y: {"y_true": y, "y_score": 1 - risk}),
        (
            ["--task", "survival", "--horizon", 10],
            lambda risk, y: {"time": np.where(y, 5, 20), "event": y, "y_score": 1 - risk},
        ),
        (["--task", "multiclass"], lambda risk, y: {"y_true": y, "y_score_0": risk, "y_score_1": 1 - risk}),
        (
            ["--task", "multilabel"],
            lambda risk, y: {"y_true_a": y, "y_true_b": y, "y_score_a": risk, "y_score_b": 1 - risk},
        ),
        (["--task", "regression"], lambda risk, y: {"y_true": y + risk, "y_score": 1 - risk / 100}),
        (["--task", "regression"], lambda risk, y: {"y_true": np.exp(3 + risk), "y_score": 3 + risk}),
    ],
    ids=["binary", "survival", "multiclass", "multilabel", "sign", "scale"],
)
def test_scores_that_are_worse_than_chance_stop_init(tmp_path, options, outcome):
    table = TABLE[["row_id"]].assign(**outcome(scores_of(TABLE, TRUTH)["y_score"], TABLE["y_true"]))
    assert "worse than chance" in stopped(init(tmp_path, table, *options))


def test_a_model_that_is_worse_than_chance_stops_init(tmp_path):
    model = onnx_model(tmp_path / "v1.onnx", list(-TRUTH), names=INPUTS)
    area = roc_auc_score(TABLE["y_true"], scores_of(TABLE, -TRUTH)["y_score"])
    assert f"worse than chance: its AUROC is {area:.3f}" in stopped(init(tmp_path, TABLE, model=model))


def test_two_classes_that_have_changed_places_stop_init_though_each_beats_chance(tmp_path):
    rng = np.random.default_rng(0)
    ill, which = rng.normal(size=(2, 3000))
    risks = softmax(np.column_stack([2 * ill + which / 2, 2 * ill - which / 2, 0 * ill]), axis=1)
    y = (rng.random((3000, 1)) > risks.cumsum(axis=1)).sum(axis=1)
    assert min(roc_auc_score(y == place, risks[:, 1 - place]) for place in (0, 1)) > 0.5
    table = pd.DataFrame({"row_id": rng.permutation(3000), "y_true": np.array(["a", "b", "c"])[y]})
    swapped = table.assign(y_score_a=risks[:, 1], y_score_b=risks[:, 0], y_score_c=risks[:, 2])
    assert "a by the score for b, b by the score for a" in stopped(
        init(tmp_path, swapped, "--task", "multiclass")
    )
    right = swapped.rename(columns={"y_score_a": "y_score_b", "y_score_b": "y_score_a"})
    assert init(tmp_path, right, "--task", "multiclass").code == 0


def test_unnamed_outputs_need_their_order_and_keep_it(tmp_path):
    current = Linear(world := WORLDS["multiclass"], 0.5)
    table = world.cohort(1500).drop(columns=[*current.names, "patient_id"])
    expected = current.scores(table)
    expected[:20].merge(table).to_csv(tmp_path / "own.csv", index=False)
    options = "--task", "multiclass", "--inputs", ",".join(COLUMNS), *["--drop", "weight"] * world.weighted
    model = current.saved(tmp_path / "v1.onnx")
    assert "does not name its outputs" in stopped(init(tmp_path, table, *options, model=model))
    shown = init(tmp_path / "a", table, *options, "--known-answers", tmp_path / "own.csv", model=model)
    with pytest.raises(InputError, match="does not name its outputs"):
        Guard(tmp_path / "a/study/change-plan.yaml").submit(model=model, model_meta=META)

    current.weights, names = current.weights[:, ::-1], [name[len("y_score_") :] for name in current.names]
    model = current.saved(tmp_path / "v1.onnx")
    assert "should be" in stopped(
        init(tmp_path, table, *options, "--known-answers", tmp_path / "own.csv", model=model)
    )
    stated = init(tmp_path, table, *options, "--outputs", ",".join(names[::-1]), model=model)
    areas = [
        f"{roc_auc_score(table['y_true'] == name, expected[f'y_score_{name}']):.3f} ({name})"
        for name in names
    ]
    assert all(area in " ".join(ran.out.split()) for area in areas for ran in (shown, stated))
    assert (
        yaml.safe_load((tmp_path / "study/agent/inputs.yaml").read_text())["order_of_unnamed_outputs"]
        == names[::-1]
    )
    Guard(tmp_path / "study/change-plan.yaml").submit(model=model, model_meta=META)
    assert replay(tmp_path / "study/ledger.jsonl", rerun_models=True).models_rerun == 1


def test_a_model_that_divides_by_its_batchs_maximum_is_found_out_by_one_patient_alone(tmp_path):
    table = TABLE.assign(age=np.clip(np.round(2 * TABLE["age"] + 7), 0, 10))
    scaled = [
        make_node("ReduceMax", ["age"], ["most"]),
        make_node("Add", ["most", "three"], ["divisor"]),
        make_node("Div", ["p", "divisor"], ["out"]),
    ]
    model = onnx_model(tmp_path / "scaled.onnx", list(TRUTH), scaled, INPUTS)
    assert "or alone than among other rows" in stopped(init(tmp_path, table, model=model))
    first = onnx_model(tmp_path / "v1.onnx", list(TRUTH), names=INPUTS)
    assert "reads a column that would be withheld" in stopped(init(tmp_path, table, model=first))
    assert init(tmp_path, table, "--inputs", ",".join(INPUTS), model=first).code == 0
    found = Guard(tmp_path / "study/change-plan.yaml").submit(model=model, model_meta=META)
    assert (found.failed_checks, found.looks_remaining) == (("MODEL-002",), 20)


@pytest.mark.parametrize("given", [True, False])
def test_the_report_and_the_certificate_say_whether_known_answers_were_checked(tmp_path, given):
    clinic = Clinic(tmp_path, *["--known-answers", answers(tmp_path / "first.csv", Clinic.FIRST)] * given)
    model, out = clinic.model("second"), tmp_path / "release"
    for command in ("submit", "check"):
        ran = run(
            command,
            clinic.plan,
            "--model",
            model,
            "--known-answers",
            answers(tmp_path / "own.csv", TRUTH[::-1]),
        )
        assert "does not give its known answers in 20 of 20 rows" in stopped(ran)
    assert not clinic.entries("reservation")
    own = ["--known-answers", answers(tmp_path / "own.csv", TRUTH)] * given
    assert run("check", clinic.plan, "--model", model, *own, "--out", out).code == 0
    said = verify(model, out / "certificate.json", clinic.study / "public-key.txt").predicate
    assert said["known_answers"] == {
        "checked": given,
        "rows": 20 * given,
        "from": "author" if given else None,
    }
    assert said["libraries"] == [f"onnxruntime {pytest.importorskip('onnxruntime').__version__}"]
    page = " ".join((out / "report.html").read_text().split())
    assert ("Known answers were checked" in page, "No known answers were checked" in page) == (
        given,
        not given,
    )
    assert ("The model in service came with no known answers" in page) != given
    assert replay(clinic.ledger, rerun_models=True).corrections == ()


def test_a_recalibrated_model_still_gives_its_known_answers_on_new_patients(tmp_path):
    own = answers(tmp_path / "first.csv", Clinic.FIRST, 3)
    clinic = Clinic(tmp_path, "--known-answers", own, "--max-updates", 2)
    found = check(
        clinic.plan,
        model_meta=META | {"modification_id": "M2", "recalibration": {"intercept": -0.1, "slope": 1}},
    )
    assert found.verdict == "ACCEPTED", found.messages
    Study.open(clinic.plan).add_data(patients(500, 3, "n")[20:])
    assert clinic.entries("addition")[0]["inputs"]["previous"]["conditions"]["known_rows"] == 20


@needs_sandbox
def test_a_pickle_of_another_version_needs_known_answers_and_an_estimator_brings_its_own(
    tmp_path, monkeypatch
):
    clinic, own = Clinic(tmp_path), patients(500, 7)[20:]
    fitted = LogisticRegression().fit(X := own[list(INPUTS)], own["y_true"])
    with monkeypatch.context() as patch, in_thread(clinic, pad=0) as served:
        patch.setattr(sklearn.base, "__version__", "1.2.2")
        (old := tmp_path / "old.pkl").write_bytes(pickle.dumps(fitted))
        guard = served.guard()
        with pytest.raises(InputError, match=r"saved with scikit-learn 1\.2\.2"):
            guard.preflight(model=old, model_meta=META)
        known = X[:9].assign(y_score=fitted.predict_proba(X[:9])[:, 1])
        assert guard.preflight(model=old, model_meta=META, known_answers=known).allowed
        assert guard.preflight(model=fitted, model_meta=META).allowed
    ran = [each["inputs"]["candidate"]["conditions"] for each in clinic.entries("preflight")]
    assert [(each["known_from"], each["known_rows"]) for each in ran] == [("author", 9), ("estimator", 50)]
    assert f"scikit-learn {sklearn.__version__}" in json.dumps(ran[0]["libraries"])


def test_known_answers_that_show_nothing_are_refused(tmp_path):
    guard, model = (clinic := Clinic(tmp_path)).guard(), clinic.model("second")
    known = OWN.merge(scores_of(OWN, TRUTH))
    for table, words in (
        (known.assign(y_score=0.5), "the same score in every row"),
        (known.drop(columns="y_score"), "no column `y_score`"),
        (known[["y_score"]], "none of the model's inputs"),
        (known.assign(age="old"), "`age` is not a number"),
        (known.drop(columns="lab"), "known answers"),
    ):
        with pytest.raises(InputError, match=words):
            guard.submit(model=model, model_meta=META, known_answers=table)
    with pytest.raises(InputError, match="those of a `model`"):
        guard.submit(scores_of(clinic.table, TRUTH), META, known_answers=known)
    assert guard.looks_remaining() == 20


def test_a_persons_name_among_the_inputs_is_in_no_made_up_row_and_no_message(tmp_path):
    table, own = coded(1200, 0), coded(1000, 1).astype({"unit": str})
    table = table.assign(patient_name=table["unit"].map(lambda unit: f"Name {unit}"))
    first = onnx_model(tmp_path / "v1.onnx", [1.0], names=["age"])
    assert init(tmp_path, table, "--inputs", "age,patient_name", "--independent-rows", model=first).code == 0
    X = own[["age"]].assign(patient_name=own["unit"])
    strict = make_column_transformer((OneHotEncoder(), ["patient_name"]), remainder="passthrough")
    model = as_onnx(make_pipeline(strict, LogisticRegression()).fit(X, own["y_true"]), X)
    with pytest.raises(InputError, match="made-up rows") as caught:
        Guard(tmp_path / "study/change-plan.yaml").submit(model=model, model_meta=META)
    assert "Name " not in str(caught.value)
