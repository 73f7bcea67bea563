"""Fitted models of lifelines and scikit-survival give the risks that their own library gives."""

import pickle

import joblib
import lifelines
import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sksurv.ensemble import GradientBoostingSurvivalAnalysis, RandomSurvivalForest
from sksurv.linear_model import CoxnetSurvivalAnalysis, CoxPHSurvivalAnalysis
from sksurv.preprocessing import OneHotEncoder
from sksurv.svm import FastSurvivalSVM
from sksurv.util import Surv

from medagentrx import InputError, Study
from medagentrx.models import Model
from medagentrx.models.worker import curves
from medagentrx.models.worker.contract import Unapproved, Unusable
from medagentrx.outcomes.tasks.binary import BINARY
from tests.models.examples import assert_same
from tests.models.sandboxes import needs_sandbox
from tests.models.test_loaders import ONE_HORIZON, TWO_HORIZONS, scores, unconfined  # noqa: F401
from tests.support import META, run

pytestmark = pytest.mark.filterwarnings("ignore")
HORIZONS, INPUTS = [30, 180], ["age", "creatinine", "ward", "stage"]
SCORES = [f"y_score_{horizon}" for horizon in HORIZONS]
NUMBERS = ["creatinine", "age"]  # not in the plan's order


def patients(n, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": rng.integers(40, 90, n),
            "creatinine": rng.gamma(4, 0.3, n),
            "ward": rng.choice(["icu", "general", "surgery"], n),
            "stage": rng.choice([1, 2, 3], n),
        }
    )
    risk = 0.04 * (table.age - 65) + table.creatinine + 0.4 * (table.ward == "icu") + 0.2 * table.stage
    dies, leaves = rng.exponential(1500 / np.exp(risk)), rng.exponential(1000, n)
    return table.assign(time=np.minimum(dies, leaves), event=(dies <= leaves).astype(int))


TRAIN, TEST = patients(400, 0), patients(30, 1)[INPUTS]
OUTCOME = Surv.from_dataframe("event", "time", TRAIN)
CODED = {"ward": "category", "stage": "category"}


def fit(fitter, columns=INPUTS, train=TRAIN, **options):
    return fitter.fit(train[[*columns, "time", "event"]], "time", "event", **options)


def by_lifelines(model, rows):
    """One patient at a time, so that nothing here depends on the order of its columns."""
    found = (model.predict_survival_function(rows[at : at + 1], times=HORIZONS) for at in range(len(rows)))
    return 1 - np.array([curve.iloc[:, 0].asof(HORIZONS) for curve in found])


def by_sksurv(model, rows):
    return 1 - np.array([[curve(t) for t in HORIZONS] for curve in model.predict_survival_function(rows)])


LIFELINES = {
    "cox": lambda: fit(lifelines.CoxPHFitter(), NUMBERS),
    "formula": lambda: fit(lifelines.CoxPHFitter(), formula="age + np.log(creatinine) + ward + C(stage)"),
    "categories": lambda: fit(lifelines.CoxPHFitter(), train=TRAIN.astype(CODED), formula="ward + stage"),
    "strata": lambda: fit(lifelines.CoxPHFitter(), strata=["ward", "stage"]),
    "one stratum": lambda: fit(lifelines.CoxPHFitter(), strata="ward", formula="bs(age, df=4)"),
    "spline": lambda: fit(
        lifelines.CoxPHFitter(baseline_estimation_method="spline", n_baseline_knots=2), NUMBERS
    ),
    "weibull": lambda: fit(lifelines.WeibullAFTFitter(), formula="age + ward", ancillary="creatinine"),
    "aalen": lambda: fit(lifelines.AalenAdditiveFitter(), ["stage"]),
}
SKSURV = {
    "cox": (CoxPHSurvivalAnalysis(), NUMBERS),
    "coxnet": (CoxnetSurvivalAnalysis(alphas=[0.01], fit_baseline_model=True), NUMBERS),
    "forest": (RandomSurvivalForest(5, random_state=0), NUMBERS),
    "boosting": (GradientBoostingSurvivalAnalysis(n_estimators=5), NUMBERS),
    "encoder": (make_pipeline(OneHotEncoder(), CoxPHSurvivalAnalysis()), INPUTS),
    "search": (GridSearchCV(CoxPHSurvivalAnalysis(), {"alpha": [0.1, 1]}, cv=2), NUMBERS),
}


@pytest.mark.parametrize("kind", LIFELINES)
def test_lifelines(kind, monkeypatch):
    monkeypatch.setattr(curves, "_ROWS", 20)
    model = LIFELINES[kind]()
    expected = by_lifelines(model, TEST.astype(CODED) if kind == "categories" else TEST)
    given = TEST.astype({"age": float, "stage": float})
    assert_same(scores(model, given, TWO_HORIZONS), expected)
    assert_same(scores(model, given[:1], ONE_HORIZON), expected[:1, 0])


@pytest.mark.parametrize("kind", SKSURV)
def test_scikit_survival(kind, monkeypatch):
    monkeypatch.setattr(curves, "_ROWS", 20)
    model, columns = SKSURV[kind]
    model.fit(TRAIN.astype(CODED)[columns], OUTCOME)
    expected = by_sksurv(getattr(model, "best_estimator_", model), TEST.astype(CODED)[columns])
    given = TEST.astype({"age": float, "stage": float})
    assert_same(scores(model, given, TWO_HORIZONS), expected)
    assert_same(scores(model, given[:1], ONE_HORIZON), expected[:1, 0])


def test_a_model_that_gives_no_risk_by_a_horizon_is_refused():
    given, cox = TEST.astype({"age": float, "stage": float}), LIFELINES["cox"]()
    ranking = make_pipeline(FastSurvivalSVM()).fit(TRAIN[NUMBERS], OUTCOME)
    for model in (ranking, lifelines.KaplanMeierFitter().fit(TRAIN.time, TRAIN.event)):
        with pytest.raises(Unusable, match="no survival curve"):
            scores(model, given, ONE_HORIZON)
    in_years = Surv.from_arrays(TRAIN.event, TRAIN.time / 365)
    for model in (
        CoxPHSurvivalAnalysis().fit(TRAIN[NUMBERS], in_years),
        fit(lifelines.CoxPHFitter(), NUMBERS, TRAIN.assign(time=TRAIN.time / 365)),
    ):
        with pytest.raises(Unusable, match="before the horizon of 30"):
            scores(model, given, ONE_HORIZON)
    with pytest.raises(Unusable, match="no missing values, and these have some: age"):
        scores(LIFELINES["formula"](), given.assign(age=given.age.shift()), ONE_HORIZON)
    with pytest.raises(Unusable, match="--task survival"):
        scores(cox, given, BINARY)
    with pytest.raises(Unapproved, match="creatinine"):
        scores(cox, given[["age"]], ONE_HORIZON)
    with pytest.raises(InputError, match="not fitted"):
        Model.of(lifelines.CoxPHFitter())


@needs_sandbox
def test_a_level_that_a_formula_would_take_for_its_reference_is_refused(tmp_path):
    cohort = patients(600, 2).replace({"ward": {"icu": "ICU"}}).rename_axis("row_id")
    options = {"task": "survival", "horizon": 180, "inputs": INPUTS, "out": tmp_path}
    with pytest.raises(InputError, match="ICU"):
        Study.create(cohort, current_model=LIFELINES["formula"](), **options)


@needs_sandbox
def test_a_current_model_in_days_is_refused_by_a_study_in_months(tmp_path):
    cohort = patients(600, 2).eval("time = time / 30").rename_axis("row_id")
    current = CoxPHSurvivalAnalysis().fit(TRAIN[NUMBERS], OUTCOME)
    with pytest.raises(InputError, match="the unit that the model was fitted in"):
        Study.create(cohort, current_model=current, task="survival", horizon=6, inputs=NUMBERS, out=tmp_path)


@needs_sandbox
def test_both_libraries_go_from_init_to_a_release_in_the_sandbox(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cohort, current = patients(4000, 2), fit(lifelines.CoxPHFitter(), ["age", "ward"], strata="ward")
    # `init` stops unless it gets the cohort's scores, and a check unless it gets the known answers.
    logged = 1 - current.predict_survival_function(cohort, times=HORIZONS).T
    cohort.join(logged.set_axis(SCORES, axis=1)).to_csv("c.csv", index_label="row_id")
    (tmp_path / "v1.pkl").write_bytes(pickle.dumps(current))
    options = f"--task survival --horizon 30 --horizon 180 --inputs {','.join(INPUTS)} --max-gain 1"
    ran = run("init", "c.csv", "--current-model", "v1.pkl", "--allow", "new_architecture", *options.split())
    assert "gives the scores that the cohort logs, in all 4,000 rows" in ran.out, ran.err

    train = patients(2000, 3).astype(CODED)  # enough for it to be calibrated
    candidate = SKSURV["encoder"][0].fit(train[INPUTS], Surv.from_dataframe("event", "time", train))
    known = TEST.join(pd.DataFrame(by_sksurv(candidate, TEST.astype(CODED)), columns=SCORES))
    joblib.dump(candidate, "v2.joblib")
    meta = META | {"modification_id": "M4"}  # it reads more inputs
    result = Study.open().check(model="v2.joblib", known_answers=known, model_meta=meta, by="Data scientist")
    assert result.verdict in ("ACCEPTED", "PENDING")
