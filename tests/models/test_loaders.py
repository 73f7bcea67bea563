"""What each library can save, and each task. The worker's steps run in this process, which is far faster."""

import io
import pickle
import tempfile

import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

from medagentrx.models import Model, ModelFailure, runner
from medagentrx.models.answers import columns_asked_for, scores_in
from medagentrx.models.worker import serving
from medagentrx.models.worker.contract import Unapproved, Unusable
from medagentrx.outcomes.tasks import task_kinds
from medagentrx.outcomes.tasks.binary import BINARY
from medagentrx.outcomes.tasks.regression import REGRESSION
from tests.models.examples import CATEGORIES, FRAME, NUMBERS, RISK, Y, as_onnx, assert_same, batch

KINDS = task_kinds()
THREE = KINDS["multiclass"].of({"classes": ["low", "Mid", "high"]})
LABELS = KINDS["multilabel"].of({"labels": ["aki", "sepsis"]})
ONE_HORIZON, TWO_HORIZONS = (KINDS["survival"].of({"horizons": each}) for each in ([30], [180, 30]))
GRADE = pd.cut(RISK, [-99, -1, 1, 99], labels=["low", "Mid", "high"]).astype(str)
BOTH = np.column_stack([RISK > 1, Y]).astype(int)
ARRAY = NUMBERS.to_numpy(np.float32)
XGB = {"n_estimators": 5, "enable_categorical": True, "n_jobs": 1}
LGBM = {"n_estimators": 5, "min_data_per_group": 5, "n_jobs": 1, "verbose": -1}


@pytest.fixture(autouse=True)
def unconfined(monkeypatch, tmp_path):
    monkeypatch.setattr(serving._Run, "_confine", lambda *_: None)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    with threadpool_limits(1):  # the fits are small, and threads would only wait for each other
        yield


def scores(source, frame=NUMBERS, task=BINARY):
    model = Model.from_bytes(bytes(source)) if isinstance(source, bytes | bytearray) else Model.of(source)
    worker, rows = serving._Run(False), batch(frame)
    request = {"format": model.format, "inputs": runner._inputs_of(rows), "times": task.times, "memory": 0}
    loaded, _ = worker._load(request, [model.content])
    return scores_in(worker._score(*runner.message(rows, loaded["singles"])), len(frame), task)


def bad_output(*arguments):
    with pytest.raises(ModelFailure) as caught:
        scores(*arguments)
    assert caught.value.kind == "output"
    return caught.value.detail


SAVERS = {
    "estimator": lambda fitted: fitted,
    "onnx": lambda fitted: as_onnx(fitted, ARRAY),
    "onnx without a map": lambda fitted: as_onnx(fitted, ARRAY, options={"zipmap": False}),
}


def logistic(y):
    return LogisticRegression(solver="newton-cg").fit(ARRAY.astype(float), y)


@pytest.mark.parametrize("save", SAVERS.values(), ids=SAVERS)
def test_classifiers_serve_each_task_that_they_can(save):
    for y in (Y, Y == 1, Y.map({0: "no", 1: "yes"})):
        for task in (BINARY, ONE_HORIZON):
            assert_same(scores(save(logistic(y)), task=task), logistic(y).predict_proba(ARRAY)[:, 1])
    graded = logistic(GRADE)
    assert list(graded.classes_) == ["Mid", "high", "low"] and THREE.names == ("high", "low", "Mid")
    assert_same(scores(save(graded), task=THREE), graded.predict_proba(ARRAY)[:, [1, 2, 0]])
    assert "(alive, dead)" in bad_output(save(logistic(Y.map({0: "alive", 1: "dead"}))))
    assert "(1, 2)" in bad_output(save(logistic(Y + 1)))
    assert "(400, 3)" in bad_output(save(graded))
    assert "high, low, Mid" in bad_output(save(logistic(GRADE.str[0])), NUMBERS, THREE)
    assert "regressor" in bad_output(save(logistic(Y)), NUMBERS, REGRESSION)
    for task in (LABELS, TWO_HORIZONS):
        assert "not classes" in bad_output(save(logistic(Y)), NUMBERS, task)


@pytest.mark.filterwarnings("ignore:Option zipmap is ignored")
@pytest.mark.parametrize("save", ["estimator", "onnx"])
@pytest.mark.parametrize("task", [LABELS, TWO_HORIZONS], ids=["labels", "horizons"])
def test_several_endpoints_come_from_a_classifier_for_each(save, task):
    fitted = MultiOutputClassifier(LogisticRegression()).fit(ARRAY, BOTH)
    expected = np.column_stack([each[:, 1] for each in fitted.predict_proba(ARRAY)])
    assert_same(scores(SAVERS[save](fitted), task=task), expected)
    assert_same(scores(OneVsRestClassifier(LogisticRegression()).fit(ARRAY, BOTH), task=task), expected)


@pytest.mark.parametrize("save", ["estimator", "onnx"])
def test_a_regressor_gives_numbers_which_are_no_probabilities(save):
    fitted = LinearRegression().fit(ARRAY, RISK)
    assert_same(scores(SAVERS[save](fitted), task=REGRESSION), fitted.predict(ARRAY))
    assert "is not a probability" in bad_output(SAVERS[save](fitted))


def test_a_forest_whose_votes_round_past_one_is_accepted():
    fitted = RandomForestClassifier(100, random_state=0).fit(ARRAY, ARRAY[:, 0] > 60)
    assert_same(scores(as_onnx(fitted, ARRAY)), fitted.predict_proba(ARRAY)[:, 1])


@pytest.mark.parametrize("zipmap", [True, False])
def test_onnx_keeps_the_classes_of_a_model_with_no_classifier_node(zipmap):
    fitted = GaussianNB().fit(ARRAY, GRADE)
    model = as_onnx(fitted, ARRAY, options={"zipmap": zipmap})
    assert_same(scores(model, task=THREE), fitted.predict_proba(ARRAY)[:, [1, 2, 0]])


class Curves:
    def predict(self, rows):
        return rows["age"]

    def predict_survival_function(self, rows):
        return [lambda times, age=age: np.exp(-times * age / 1e4) for age in rows["age"]]


class Gives:
    def __init__(self, result):
        self.result = result

    def predict(self, rows):
        return self.result


def test_a_survival_curve_is_read_at_the_horizons():
    expected = 1 - np.exp(-np.outer(NUMBERS["age"], [30, 180]) / 1e4)
    assert_same(scores(Curves(), task=TWO_HORIZONS), expected)
    assert_same(scores(Curves(), task=ONE_HORIZON), expected[:, 0])


def test_named_columns_are_found_in_any_order_and_unnamed_numbers_ascend():
    for names in (["180", "30"], ["y_score_180", "y_score_30"], [180.0, 30.0]):
        result = pd.DataFrame([[0.5, 0.25]], columns=names)
        assert scores(Gives(result), NUMBERS[:1], TWO_HORIZONS).tolist() == [[0.25, 0.5]]
    task = KINDS["multiclass"].of({"classes": ["1", "2", "10"]})
    found = scores(Gives([[0.125, 0.25, 0.625]]), NUMBERS[:1], task)[0]
    assert dict(zip(task.names, found, strict=True)) == {"1": 0.125, "2": 0.25, "10": 0.625}
    two = KINDS["multiclass"].of({"classes": ["a", "b"]})
    assert scores(Gives([0.25]), NUMBERS[:1], two).tolist() == [[0.75, 0.25]]
    assert "do not sum to 1" in bad_output(Gives([[0.5, 0.25]]), NUMBERS[:1], two)


@pytest.mark.parametrize(
    ("result", "words"),
    [([0.5, np.nan], "data row 2"), ([0.5], "1 rows for 2"), ([], "empty"), (np.ones((2, 2)), "(2, 2)")],
)
def test_an_unusable_output_is_described(result, words):
    assert words in bad_output(Gives(result), NUMBERS[:2])


@pytest.mark.parametrize("form", ["json", "ubj", "estimator", "booster"])
def test_xgboost_keeps_its_categories_and_takes_a_new_level_as_missing(form):
    fitted = xgboost.XGBClassifier(**XGB).fit(CATEGORIES, Y)
    booster = fitted.get_booster()
    source = {"estimator": fitted, "booster": booster}.get(form) or booster.save_raw(form)
    rows = FRAME.fillna({"ward": "never seen"})
    assert_same(scores(source, rows), fitted.predict_proba(CATEGORIES)[:, 1])


def test_xgboost_serves_classes_labels_numbers_and_early_stopping(tmp_path):
    def saved(fitted):
        fitted.save_model(tmp_path / "model.ubj")
        return tmp_path / "model.ubj"

    for objective in ("multi:softprob", "multi:softmax"):
        fitted = xgboost.XGBClassifier(objective=objective, **XGB).fit(ARRAY, GRADE.map(THREE.place_of))
        assert_same(scores(saved(fitted), task=THREE), fitted.predict_proba(ARRAY))
    fitted = xgboost.XGBClassifier(**XGB).fit(ARRAY, BOTH)
    for source in (saved(fitted), fitted):
        assert_same(scores(source, task=LABELS), fitted.predict_proba(ARRAY))
    fitted = xgboost.XGBRegressor(**XGB, early_stopping_rounds=2)
    fitted.fit(ARRAY, RISK, eval_set=[(ARRAY, -RISK)], verbose=False)
    assert fitted.best_iteration + 1 < fitted.get_booster().num_boosted_rounds()
    assert_same(scores(saved(fitted), task=REGRESSION), fitted.predict(ARRAY))
    with pytest.raises(Unusable, match="no probabilities"):
        scores(saved(xgboost.XGBClassifier(objective="binary:hinge", **XGB).fit(ARRAY, Y)))


ORDERED = FRAME.assign(ward=pd.Categorical(FRAME["ward"], ["surgery", "icu", "general"], ordered=True))


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("frame", [CATEGORIES, ORDERED], ids=["numbers as categories", "ordered"])
def test_lightgbm_keeps_its_categories(frame):
    fitted = lightgbm.LGBMClassifier(**LGBM).fit(frame, Y)
    text = fitted.booster_.model_to_string()
    for source in (text.encode(), text.replace("\n", "\r\n").encode(), fitted, fitted.booster_):
        assert_same(scores(source, FRAME), fitted.predict_proba(frame)[:, 1])


def test_lightgbm_serves_classes_and_numbers():
    fitted = lightgbm.LGBMClassifier(**LGBM).fit(ARRAY, GRADE.str.lower())
    assert_same(scores(fitted.booster_.model_to_string().encode(), task=THREE), fitted.predict_proba(ARRAY))
    fitted = lightgbm.LGBMRegressor(**LGBM).fit(NUMBERS, RISK)
    assert_same(scores(fitted.booster_.model_to_string().encode(), task=REGRESSION), fitted.predict(NUMBERS))


@pytest.mark.parametrize(
    "estimator",
    [
        HistGradientBoostingClassifier(max_iter=5),
        CalibratedClassifierCV(lightgbm.LGBMClassifier(**LGBM), cv=2),
        CalibratedClassifierCV(xgboost.XGBClassifier(**XGB), cv=2),
    ],
    ids=["scikit-learn", "lightgbm", "xgboost"],
)
def test_an_estimator_that_was_fitted_on_categories_gets_what_it_needs(estimator):
    frame = FRAME.astype({"ward": "category"})
    assert_same(scores(estimator.fit(frame, Y), FRAME), estimator.predict_proba(frame)[:, 1])


@pytest.mark.parametrize("compress", [0, "zlib", "gzip", "bz2", "xz", "lzma"])
def test_joblibs_compressions_load(compress):
    joblib.dump(fitted := logistic(Y), file := io.BytesIO(), compress)
    assert_same(scores(file.getvalue()), fitted.predict_proba(ARRAY)[:, 1])


@pytest.mark.parametrize(
    "fit",
    [
        lambda X: LogisticRegression().fit(X, Y),
        lambda X: xgboost.XGBClassifier(**XGB).fit(X, Y).get_booster().save_raw(),
        lambda X: lightgbm.LGBMClassifier(**LGBM).fit(X, Y).booster_.model_to_string().encode(),
    ],
    ids=["pickle", "xgboost", "lightgbm"],
)
def test_inputs_go_by_name_or_else_by_order(fit):
    with pytest.raises(Unapproved, match="dnr"):
        scores(fit(NUMBERS.assign(dnr=Y)))
    with pytest.raises(Unusable, match="takes 2 unnamed columns, and the approved inputs are 3"):
        scores(fit(ARRAY), NUMBERS.assign(more=1.0))
    assert_same(scores(fit(NUMBERS), FRAME.iloc[:, ::-1].rename(columns=str.upper)), scores(fit(NUMBERS)))


def test_what_cannot_give_scores_is_told_why():
    with pytest.raises(Unusable, match="CalibratedClassifierCV"):
        scores(LinearSVC().fit(ARRAY, Y))
    with pytest.raises(Unusable, match="holds a dict"):
        scores(pickle.dumps({"model": 1}))
    with pytest.raises(Unusable, match="No module named 'not_installed'"):
        scores(b"\x80\x02cnot_installed\nModel\n.")
    with pytest.raises(Unusable, match="only numbers for ward"):
        scores(xgboost.XGBClassifier(**XGB).fit(ARRAY, Y), FRAME[["age", "ward"]])


@pytest.mark.filterwarnings("ignore")
def test_mlflow_runs_a_python_model_under_its_signature_and_a_booster(tmp_path):
    import mlflow.lightgbm
    import mlflow.pyfunc

    def predict(model_input):
        return pd.DataFrame({"y_score": model_input["age"] / 100 * (model_input["ward"] == "icu")})

    example = FRAME[["age", "ward"]].astype({"age": int}).dropna()
    signature = mlflow.models.infer_signature(example.astype({"ward": object}))
    mlflow.pyfunc.save_model(tmp_path / "a", python_model=predict, signature=signature, pip_requirements=[])
    assert_same(scores(tmp_path / "a", FRAME.dropna()), predict(FRAME.dropna())["y_score"])
    with pytest.raises(Unapproved, match="ward"):
        scores(tmp_path / "a")
    booster = lightgbm.LGBMClassifier(**LGBM).fit(CATEGORIES, Y).booster_
    mlflow.lightgbm.save_model(booster, tmp_path / "b", pip_requirements=[])
    assert_same(scores(tmp_path / "b", FRAME), booster.predict(CATEGORIES))


@pytest.mark.parametrize(
    ("reading", "names"),
    [
        (lambda: FRAME["dnr"], ["dnr"]),
        (lambda: FRAME[["age", "dnr", "sfdm2"]], ["dnr", "sfdm2"]),
        (lambda: FRAME[["dnr"]], ["dnr"]),
        (lambda: batch()["dnr"], ["dnr"]),
        (lambda: FRAME["icu"], []),
        (lambda: {}["dnr"], []),
    ],
)
def test_an_error_names_the_columns_that_were_asked_for(reading, names):
    with pytest.raises(KeyError) as caught:
        reading()
    assert columns_asked_for("".join(serving.traceback.format_exception(caught.value)), batch()) == names
