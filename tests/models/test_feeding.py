"""A model gets each input as it learnt it. The worker's steps run in this process, as in `test_loaders`."""

import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
import sklearn
import xgboost
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler, TargetEncoder

from medagentrx.models import Model, runner
from medagentrx.models.answers import declared_in
from medagentrx.models.doubts import doubts, gap_code_in
from medagentrx.models.known import KnownAnswers
from medagentrx.models.worker import serving
from medagentrx.outcomes.tasks.binary import BINARY
from medagentrx.tables.schema import Schema
from tests.models.examples import CATEGORIES, FRAME, NUMBERS, Y, as_onnx, assert_same, batch
from tests.models.test_loaders import ARRAY, GRADE, LGBM, THREE, XGB, one_thread, scores, unconfined

__all__ = ["one_thread", "unconfined"]
pytestmark = pytest.mark.filterwarnings("ignore")
X = FRAME[["age", "ward", "stage"]]


def encoding(*steps, columns=("ward", "stage")):
    return make_pipeline(
        make_column_transformer((StandardScaler(), ["age"]), (make_pipeline(*steps), list(columns))),
        LogisticRegression(),
    )


def with_gap(gap, frame=X):
    return frame.assign(ward=pd.Series([gap if pd.isna(x) else x for x in frame["ward"]], dtype=object))


def declared(source, frame=X):
    model = Model.from_bytes(bytes(source)) if isinstance(source, bytes | bytearray) else Model.of(source)
    request = {"format": model.format, "inputs": runner._inputs_of(batch(frame)), "times": (), "memory": 0}
    return declared_in(serving._Run(False)._load(request, [model.content])[0])


def assert_as_its_author(estimator, own, frame=X):
    """In the guard's types it gives what it gives its author, and so do the known answers that it brings."""
    model = Model.of(estimator.fit(own, Y))
    assert_same(scores(model, frame), estimator.predict_proba(own)[:, 1])
    like = {
        name: column.to_numpy() if column.type == "double" else column.cast("large_string").chunk(0)
        for name, column in zip(frame, batch(frame).columns, strict=True)
    }
    known = KnownAnswers.read(model.known_answers, BINARY, like, Schema())
    rows = known.rows.to_pandas()
    assert len(known) == 50 and np.ptp(known.scores) > 0.01
    known.require(scores(model, rows))


@pytest.mark.parametrize("gap", [None, np.nan, "", "nan", "NA"], ids=repr)
@pytest.mark.parametrize(
    "steps",
    [
        lambda: [OneHotEncoder(drop="first", handle_unknown="ignore")],
        lambda: [SimpleImputer(strategy="constant", fill_value="?"), OneHotEncoder(handle_unknown="ignore")],
        lambda: [
            OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-5, encoded_missing_value=7)
        ],
    ],
    ids=["one hot", "behind an imputer of NaN", "ordinal"],
)
def test_a_gap_is_written_as_the_encoder_learnt_it(steps, gap):
    assert_as_its_author(encoding(*steps(), columns=["ward"]), with_gap(gap))


@pytest.mark.parametrize("gap", [None, "?"], ids=repr)
def test_a_gap_is_written_as_the_imputer_looks_for_it(gap):
    imputer = SimpleImputer(missing_values=gap, strategy="constant", fill_value="icu")
    assert_as_its_author(
        encoding(imputer, OneHotEncoder(handle_unknown="ignore"), columns=["ward"]), with_gap(gap)
    )


@pytest.mark.parametrize(
    "spelt", [lambda x: x.astype(int).astype(str), lambda x: x.astype(str)], ids=["3", "3.0"]
)
@pytest.mark.parametrize("encoder", [OneHotEncoder(handle_unknown="ignore"), TargetEncoder()], ids=str)
def test_an_encoder_that_was_fitted_on_digits_as_text_gets_text(encoder, spelt):
    own = X.assign(stage=spelt(X["stage"]))
    assert_as_its_author(fitted := encoding(encoder, columns=["stage"]), own)
    if isinstance(encoder, OneHotEncoder):
        assert_same(scores(as_onnx(fitted, own), X), fitted.predict_proba(own)[:, 1])


def passing_on(last):
    columns = make_column_transformer((SimpleImputer(), ["serum creatinine"]), remainder="passthrough")
    return make_pipeline(columns.set_output(transform="pandas"), last)


@pytest.mark.parametrize(
    "wrapped",
    [
        passing_on,
        lambda inner: GridSearchCV(inner, {"random_state": [0]}, cv=2),
        lambda inner: CalibratedClassifierCV(make_pipeline(inner), cv=2),
        lambda inner: VotingClassifier([("only", inner)], voting="soft"),
    ],
    ids=["pipeline", "search", "calibrated", "voting"],
)
@pytest.mark.parametrize(
    "inner",
    [
        xgboost.XGBClassifier(**XGB),
        lightgbm.LGBMClassifier(**LGBM),
        HistGradientBoostingClassifier(max_iter=5),
    ],
    ids=["xgboost", "lightgbm", "scikit-learn"],
)
def test_whole_numbers_as_categories_reach_a_booster_inside_another_estimator(inner, wrapped):
    estimator = wrapped(sklearn.clone(inner))
    assert_as_its_author(estimator, CATEGORIES, FRAME)
    assert declared(estimator, FRAME).levels == {"ward": ["general", "icu", "surgery"], "stage": [3, 7, 9]}


def test_each_text_input_of_an_onnx_model_has_its_own_gap():
    rows = X.drop(columns="stage").assign(oxygen=np.where(X["stage"] == 7, "None", "mask"))
    imputer = SimpleImputer(missing_values="", strategy="constant", fill_value="icu")
    columns = make_column_transformer(
        (make_pipeline(imputer, OneHotEncoder(handle_unknown="ignore")), ["ward"]),
        (OneHotEncoder(handle_unknown="ignore"), ["oxygen"]),
    )
    fitted = make_pipeline(columns, LogisticRegression()).fit(own := with_gap("", rows), Y)
    assert_same(scores(model := as_onnx(fitted, own), rows), fitted.predict_proba(own)[:, 1])
    assert declared(model, rows).levels == {"ward": ["general", "icu", "surgery"], "oxygen": ["None", "mask"]}


@pytest.mark.parametrize("gap", [None, np.nan], ids=repr)
def test_an_onnx_encoder_of_several_columns_gets_the_gap_that_it_learnt(gap):
    rows = X.assign(stage=X["stage"].map({3: "I", 7: "II", 9: "III"}))
    fitted = encoding(OneHotEncoder(handle_unknown="ignore")).fit(own := with_gap(gap, rows), Y)
    assert_same(scores(as_onnx(fitted, own), rows), fitted.predict_proba(own)[:, 1])


def test_an_input_that_skl2onnx_renamed_is_found():
    rows = NUMBERS.rename(columns={"age": "24h_lactate"})
    fitted = make_pipeline(make_column_transformer((StandardScaler(), list(rows))), LogisticRegression())
    assert_same(scores(as_onnx(fitted.fit(rows, Y), rows), rows), fitted.predict_proba(rows)[:, 1])


def test_onnx_with_an_output_for_each_class():
    columns = {"options": {"zipmap": "columns"}}
    for y in (Y, Y.map({0: "no", 1: "yes"})):
        fitted = LogisticRegression().fit(ARRAY, y)
        assert_same(scores(as_onnx(fitted, ARRAY, **columns)), fitted.predict_proba(ARRAY)[:, 1])
    fitted = LogisticRegression(solver="newton-cg").fit(ARRAY.astype(float), GRADE)
    assert_same(
        scores(as_onnx(fitted, ARRAY, **columns), task=THREE), fitted.predict_proba(ARRAY)[:, [1, 2, 0]]
    )


def test_xgboosts_linear_booster():
    fitted = xgboost.XGBClassifier(booster="gblinear", n_estimators=5, n_jobs=1).fit(NUMBERS, Y)
    for source in (fitted, fitted.get_booster().save_raw("json")):
        assert_same(scores(source), fitted.predict_proba(NUMBERS)[:, 1])


def test_a_model_that_squeezes_its_output_can_score_one_patient():
    class Squeezes:
        def predict(self, rows):
            return np.squeeze(np.tile([0.5, 0.25, 0.25], (len(rows), 1)))

    assert scores(Squeezes(), NUMBERS[:1], THREE).tolist() == [[0.5, 0.25, 0.25]]


@pytest.mark.parametrize(
    ("values", "code"),
    [
        ([-999, 1, 2], -999),
        ([9999, 1, 200], 9999),
        ([-1, *range(20)], -1),
        ([-1, 0, 1], None),
        ([999, 998], None),
    ],
)
def test_a_code_for_a_gap_stands_apart(values, code):
    assert gap_code_in(np.repeat(np.array(values, float), 10)) == code


def doubted(source, shares, frame=X):
    return " ".join(doubts(declared(source, frame), 1000, shares, {}, None))


@pytest.mark.parametrize("save", [lambda fitted, rows: fitted, as_onnx], ids=["pickle", "onnx"])
def test_many_rows_with_a_level_or_a_gap_that_the_model_does_not_know_are_doubted(save):
    own = X.fillna({"ward": "None"})
    model = save(encoding(OneHotEncoder(handle_unknown="ignore"), columns=["ward"]).fit(own, Y), own)
    assert not doubted(model, {"ward": {"icu": 0.98, "new": 0.01, None: 0.01}})
    assert "3% of the rows: 'ICU', 'new'" in doubted(model, {"ward": {"ICU": 0.015, "new": 0.015}})
    assert "a gap in 10%" in doubted(model, {"ward": {"None": 0.2, None: 0.1}})


def test_a_pickle_from_another_version_says_so(monkeypatch):
    fitted = LogisticRegression().fit(NUMBERS, Y)
    assert not doubted(pickle.dumps(fitted), {})
    with monkeypatch.context() as patch:
        patch.setattr(sklearn.base, "__version__", "1.2.2")
        content = pickle.dumps(fitted)
    assert "saved with scikit-learn 1.2.2" in doubted(content, {})


def test_a_pickle_from_another_xgboost_says_so():
    content = pickle.dumps(xgboost.XGBClassifier(**XGB).fit(NUMBERS, Y))
    major = b"version[#L" + (3).to_bytes(8) + b"i" + bytes([int(xgboost.__version__[0])])
    assert major in content and not doubted(content, {})
    assert "another version of XGBoost" in doubted(content.replace(major, major[:-1] + b"\x02"), {})


def test_an_mlflow_input_example_must_be_reproduced(tmp_path):
    import mlflow.pyfunc
    import mlflow.sklearn

    fitted = encoding(OneHotEncoder(handle_unknown="ignore")).fit(X, Y)
    saving = {"pip_requirements": [], "serialization_format": "cloudpickle"}
    mlflow.sklearn.save_model(fitted, tmp_path / "a", input_example=X[:20], **saving)
    found = declared(tmp_path / "a")
    assert (found.example_rows, found.example_differs, found.saved_with) == (len(X[:20].dropna()), "", [])

    def predict(model_input):
        """Its author's whole numbers are integers, which print otherwise than floats."""
        return model_input["stage"].astype(str).map({"3": 0.2, "7": 0.9}).fillna(0.5).to_numpy()

    example = X[["stage"]].astype(int)[:20]
    mlflow.pyfunc.save_model(
        tmp_path / "b", python_model=predict, input_example=example, signature=False, pip_requirements=[]
    )
    assert "does not reproduce its MLflow input example" in doubted(tmp_path / "b", {}, X[["stage"]])
