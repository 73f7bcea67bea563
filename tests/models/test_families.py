"""A model's family, from the real libraries and their real exports."""

import warnings

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from skl2onnx import to_onnx
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from medagentrx.models.answers import declared_in
from medagentrx.models.worker.contract import Declared, LoadRequest
from medagentrx.models.worker.families import dropped_by, of_estimator
from medagentrx.models.worker.formats import formats
from medagentrx.models.worker.onnx_family import family_of
from medagentrx.protocol.declared_change import is_another_family

X = np.random.default_rng(0).normal(size=(80, 3)).astype(np.float32)
Y = (X.sum(axis=1) > 0) * 1
LINE, FEW = LogisticRegression(), {"n_estimators": 3}
FOREST = ensemble.RandomForestClassifier(**FEW)
BOTH = [("line", LINE), ("forest", FOREST)]

# Each with its family as an object, and as ONNX.
MODELS = {
    "logistic": (LINE, "linear model", "linear model"),
    "ridge": (Ridge(), "linear model", "linear model"),
    "pipeline": (make_pipeline(StandardScaler(), PCA(2), LINE), "linear model", "linear model"),
    "search": (GridSearchCV(LINE, {"C": [1]}, cv=2), "linear model", "linear model"),
    "calibrated": (CalibratedClassifierCV(FOREST, cv=2), "forest", "forest,several learners"),
    "tree": (DecisionTreeClassifier(), "decision tree", "decision tree"),
    "forest": (FOREST, "forest", "forest"),
    "forest of numbers": (ensemble.RandomForestRegressor(**FEW), "forest", "trees"),
    "bagging": (ensemble.BaggingClassifier(**FEW), "forest", "several learners,trees"),
    "boosting": (ensemble.GradientBoostingClassifier(**FEW), "boosted trees", "boosted trees"),
    "network": (MLPClassifier((3,), max_iter=2), "neural network", "neural network"),
    "machine": (SVR(), "support vector machine", "support vector machine"),
    "neighbours": (KNeighborsClassifier(), "nearest neighbours", "unrecognised code"),
    "Bayes": (GaussianNB(), "naive Bayes", "unrecognised code"),
    "vote": (
        ensemble.VotingClassifier(BOTH, voting="soft", flatten_transform=False),
        "ensemble,forest,linear model",
        "forest,linear model,several learners",
    ),
}


def fitted(model):
    with warnings.catch_warnings(action="ignore"):
        return model.fit(X, Y)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_and_its_export_are_never_taken_for_two_families(name):
    model, as_object, as_file = MODELS[name]
    with warnings.catch_warnings(action="ignore"):
        ours, exported = of_estimator(fitted(model)), family_of(to_onnx(model, X[:1]))
    assert (",".join(ours), ",".join(exported)) == (as_object, as_file)
    assert not is_another_family(frozenset(ours), frozenset(exported))
    for shown in (ours, exported):
        differs = is_another_family(frozenset(shown), frozenset({"linear model"}))
        assert differs == (shown not in (["linear model"], ["unrecognised code"]))


@pytest.mark.parametrize(
    ("model", "family"),
    [
        (XGBClassifier(**FEW), "boosted trees"),
        (XGBClassifier(booster="gblinear", **FEW), "linear model"),
        (XGBClassifier(num_parallel_tree=2, **FEW), "trees"),
        (LGBMClassifier(verbose=-1, **FEW), "boosted trees"),
        (LGBMClassifier(boosting_type="rf", subsample=0.6, subsample_freq=1, verbose=-1, **FEW), "forest"),
    ],
)
def test_a_booster_has_one_family_as_an_object_and_in_its_own_file(model, family):
    assert of_estimator(fitted(model)) == [family]
    request = LoadRequest(dict.fromkeys("abc", False), ())
    if isinstance(model, XGBClassifier):
        formats()["xgboost"].load(bytes(model.get_booster().save_raw("json")), request)
    else:
        formats()["lightgbm"].load(model.booster_.model_to_string().encode(), request)
    assert request.declared.family == [family]


class Wrapper:
    def __init__(self, **members):
        self.members = members


def test_code_of_ones_own_does_not_hide_the_learners_that_it_holds():
    line, platt = frozenset({"linear model"}), LogisticRegression().fit(X[:, :1], Y)
    mixed = of_estimator(Wrapper(line=fitted(LINE), more=[fitted(FOREST)]))
    assert mixed == ["forest", "linear model", "unrecognised code"]
    assert is_another_family(frozenset(mixed), line)
    assert not is_another_family(frozenset(of_estimator(Wrapper(line=fitted(LINE)))), line)
    assert of_estimator(Wrapper(forest=fitted(FOREST), platt=platt)) == ["forest", "unrecognised code"]

    patched = fitted(LogisticRegression())
    patched.predict_proba = fitted(FOREST).predict_proba
    assert "unrecognised code" in of_estimator(patched)


def test_an_ensemble_of_one_family_is_another_family():
    vote = fitted(ensemble.VotingClassifier([("a", LINE), ("b", LINE)], voting="soft"))
    assert is_another_family(frozenset(of_estimator(vote)), frozenset({"linear model"}))


def test_an_input_that_a_pipeline_drops_is_not_read():
    rows = pd.DataFrame(X, columns=[*"abc"])
    chosen = make_pipeline(make_column_transformer((StandardScaler(), ["a", "c"])), LogisticRegression())
    assert dropped_by(CalibratedClassifierCV(chosen, cv=2).fit(rows, Y), 3) == {1}
    assert dropped_by(chosen.set_params(columntransformer__remainder="passthrough").fit(rows, Y), 3) == set()


def test_a_model_cannot_put_words_of_its_own_in_a_certificate():
    said = vars(Declared(family=["forest", "approved by all"]))
    assert declared_in({"declared": said}).family == ["forest", "unrecognised code"]


def test_survival_libraries_have_the_same_families():
    from lifelines import CoxPHFitter
    from sksurv.ensemble import GradientBoostingSurvivalAnalysis, RandomSurvivalForest
    from sksurv.linear_model import CoxPHSurvivalAnalysis
    from sksurv.util import Surv

    time = np.random.default_rng(1).exponential(size=len(Y))
    models = CoxPHSurvivalAnalysis(), RandomSurvivalForest(2), GradientBoostingSurvivalAnalysis(**FEW)
    found = [of_estimator(each.fit(X, Surv.from_arrays(Y == 1, time))) for each in models]
    cox = CoxPHFitter().fit(pd.DataFrame({"x": X[:, 0], "time": time}), "time")
    assert [*found, of_estimator(cox)] == [["linear model"], ["forest"], ["boosted trees"], ["linear model"]]
