import sys
from functools import partial

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.svm import LinearSVC

from medagentrx import InputError
from medagentrx.honest import run_controls
from medagentrx.honest.pipelines import fit_scores
from medagentrx.outcomes.tasks import simple_task
from tests.honest.study import LABS, Study, estimator, quick

FEW = (("refits: 20, alpha: 0.10", "refits: 2, alpha: 0.5"), ("refits: 20", "refits: 2"))
CONTROLS = [f"{kind}_00{n}" for kind in ("shuffled_label", "randomized_feature") for n in (1, 2)]


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path, *FEW)


def boosted(library):
    if library == "lightgbm":
        from lightgbm import LGBMClassifier

        return LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1)
    from xgboost import XGBClassifier

    return XGBClassifier(n_estimators=10, enable_categorical=True, n_jobs=1)


@pytest.mark.parametrize("library", ["scikit-learn", "lightgbm", "xgboost"])
def test_the_table_holds_the_estimators_own_scores_and_a_column_for_each_refit(study, library):
    model = estimator() if library == "scikit-learn" else boosted(library)
    table = study.controls(model)
    assert list(table) == ["row_id", "y_score", *CONTROLS]
    assert table["row_id"].tolist() == study.X_test.index.tolist()
    assert len(table.drop(columns="row_id").T.drop_duplicates()) == 5
    own = model.fit(study.X_train, study.y_train).predict_proba(study.X_test)[:, 1]
    assert table["y_score"].to_numpy() == pytest.approx(own)


def test_each_refit_scrambles_one_thing_and_keeps_the_rest(study):
    study.X_train = study.X_train.assign(twin=study.X_train["lab0"]).set_axis(np.arange(1000) // 2)
    study.X_test, study.y_train = study.X_test.assign(twin=0.0), study.y_train.to_numpy()
    before, seen = study.X_train.copy(), []

    def vandal(X, y, X_test):
        seen.append((X.copy(), y.copy()))
        X.iloc[:, 0] = X_test.iloc[:, 0] = y.iloc[:] = 0
        return np.full(len(X_test), 0.5)

    study.controls(vandal)
    (X, y), (X_shuffled, y_shuffled), _, (X_random, y_random), _ = seen
    assert X.equals(before) and X_shuffled.equals(before) and study.X_train.equals(before)
    assert y_shuffled.index.equals(X.index) and y_shuffled.sum() == y.sum()
    assert 0.4 < (y_shuffled == y).mean() < 0.6
    assert y_random.equals(y) and X_random.dtypes.equals(X.dtypes) and X_random.index.equals(X.index)
    assert all(X_random[c].value_counts().sort_index().equals(X[c].value_counts().sort_index()) for c in X)
    assert abs(np.corrcoef(X_random["twin"], X_random["lab0"])[0, 1]) < 0.1


def test_one_seed_gives_the_same_serially_on_two_processes_and_on_dask(study):
    from distributed import Client, LocalCluster

    model = estimator(ExtraTreesClassifier(3))
    serial = study.controls(model, seed=7)
    assert (serial[CONTROLS] != study.controls(model, seed=8)[CONTROLS]).any().all()
    pd.testing.assert_frame_equal(study.controls(model, seed=7, n_jobs=2), serial, check_exact=True)
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster) as client:
        with joblib.parallel_config(backend="dask"):
            spread = study.controls(model, seed=7, n_jobs=-1)
            inner_jobs = study.controls(
                lambda X, y, new: [1 / joblib.effective_n_jobs(None)] * len(new), n_jobs=-1
            )
        assert (inner_jobs[CONTROLS] == 1).all().all()
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 2
    pd.testing.assert_frame_equal(spread, serial, check_exact=True)


def test_a_refit_that_fails_is_reported_with_its_name_and_cause(study):
    def fussy(X, y, X_test):
        if not y.equals(study.y_train):
            raise ArithmeticError("did not converge")
        return quick(X, y, X_test)

    with pytest.raises(InputError, match=r"2 of 4 refits failed: shuffled_label_001, .*did not converge"):
        study.controls(fussy)


def test_a_label_proxy_stops_it_before_any_fit(study):
    study.X_train, study.X_test = study.X_train.assign(died=study.y_train), study.X_test.assign(died=0)
    with pytest.raises(InputError, match=r"label_proxy: .*`died` \(1.000\).*Nothing was fitted"):
        study.controls(lambda *data: pytest.fail("it was fitted"))


def test_progress_goes_to_a_terminals_stderr(study, capsys, monkeypatch):
    study.controls()
    assert capsys.readouterr() == ("", "")
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    study.controls()
    out, err = capsys.readouterr()
    assert not out and "Refitting" in err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: {"X_train": s.X_train.to_numpy()}, "must be a pandas DataFrame"),
        (lambda s: {"X_train": s.train}, "the label is not a feature"),
        (lambda s: {"X_test": s.X_test.reset_index()}, "set_index"),
        (lambda s: {"X_test": s.X_test.drop(columns="age")}, "first `age`"),
        (lambda s: {"X_test": s.X_test.iloc[[0, 1, 0]]}, "repeats an earlier one"),
        (lambda s: {"y_train": s.y_train[1:]}, "one label a row"),
        (lambda s: {"y_train": s.y_train + 1}, "is not a label"),
        (
            lambda s: {"X_train": s.X_train.sample(frac=1), "y_train": s.y_train.sample(frac=1)},
            "different indexes",
        ),
        (lambda s: {"pipeline": LogisticRegression}, "Pass an instance"),
        (lambda s: {"pipeline": "model.pkl"}, "not str"),
        (lambda s: {"pipeline": LinearSVC()}, "no `predict_proba`"),
        (lambda s: {"pipeline": LogisticRegression()}, "failed on the training data. ValueError"),
        (lambda s: {"pipeline": lambda X, y, T: np.full((len(T), 2), 0.5)}, "column 1"),
        (lambda s: {"pipeline": lambda X, y, T: T["lab0"]}, "Return probabilities"),
        (lambda s: {"pipeline": lambda X, y, T: T["lab5"]}, "missing or not finite"),
        (lambda s: {"seed": -1}, "`seed`"),
        (lambda s: {"n_jobs": 0}, "`n_jobs`"),
    ],
)
def test_bad_input_is_refused_with_the_fix(study, change, message):
    given = {name: getattr(study, name) for name in ("X_train", "y_train", "X_test", "plan")}
    with pytest.raises(InputError, match=message):
        run_controls(**{"pipeline": quick, **given, **change(study)})


def test_the_seed_reaches_splitters_and_callables_but_overrides_no_seed_of_the_users(study):
    def fit(pipeline, seed, task="binary"):
        X, X_test = study.X_train[LABS[:5]][:100], study.X_test[LABS[:5]][:9]
        return fit_scores(
            pipeline, X, study.y_train[:100], X_test, task=simple_task(task), seed=seed
        ).tolist()

    def noisy(X, y, X_test, seed):
        return np.random.default_rng(seed).random(len(X_test))

    class Splits(GridSearchCV):
        def predict(self, X):
            return np.full(len(X), self.best_score_)

    search = Splits(LinearRegression(), {}, cv=KFold(2, shuffle=True))
    assert fit(search, 1, "regression") == fit(search, 1, "regression") != fit(search, 2, "regression")
    assert search.cv.random_state is None
    assert fit(noisy, 1) == fit(noisy, 1) != fit(noisy, 2)
    for own in (ExtraTreesClassifier(3, random_state=5), partial(noisy, seed=5)):
        assert fit(own, 1) == fit(own, 2)


def test_a_series_of_scores_is_read_by_row_id(study):
    by_id = study.controls(lambda X, y, T: pd.Series(quick(X, y, T), T.index).sort_index())
    assert by_id.equals(study.controls())


def test_without_the_extra_a_callable_runs_serially_and_the_rest_say_how_to_get_it(study, monkeypatch):
    monkeypatch.setitem(sys.modules, "joblib", None)
    assert list(study.controls())[2:] == CONTROLS
    with pytest.raises(InputError, match=r'pip install "\.\[honest\]"'):
        study.controls(n_jobs=2)
