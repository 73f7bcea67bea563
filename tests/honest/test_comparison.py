from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GroupKFold, KFold, RepeatedKFold, StratifiedKFold, train_test_split
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from medagentrx import InputError
from medagentrx.honest import audit_comparison
from medagentrx.honest.battery import leaked, linear_fit, memoriser, synthetic

STUDY = synthetic(0)
X, Y = STUDY.train


def audit(candidate=linear_fit, baseline=None, study=STUDY, **changes):
    rows = {"train": study.train, "evaluation": study.evaluation, "fresh": study.fresh, "task": "regression"}
    return audit_comparison(candidate, baseline, **rows | changes)


def on_columns(*columns):
    return lambda X, y, X_new: linear_fit(X[:, columns], y, X_new[:, columns])


def test_the_snippet_in_the_docs_runs(capsys):
    page = (Path(__file__).parents[2] / "docs/guides/agent/sham-comparisons.md").read_text()
    (snippet,) = (part.split("```")[0] for part in page.split("```python\n")[1:])
    exec(snippet, {})
    said = capsys.readouterr().out
    assert said.startswith(("genuine: ", "overstated: ")) and "improves_when_fresh" in said


def test_the_report_is_the_protocols_own_and_the_best_of_a_list_is_audited():
    found = audit([on_columns(4), LinearRegression(), on_columns(1)], on_columns(0))
    X_own, y_own = STUDY.evaluation
    ours, theirs = LinearRegression().fit(X, Y).predict(X_own), on_columns(0)(X, Y, X_own)
    assert found.reported == pytest.approx(1 - np.sum((y_own - ours) ** 2) / np.sum((y_own - theirs) ** 2))
    assert (found.genuine, found.chosen, found.findings["selection_null"].figures["best_of"]) == (True, 1, 3)


def test_a_classifier_on_frames_is_genuine_until_its_rows_are_oversampled_before_the_split():
    X, X_new, y, y_new = train_test_split(*load_breast_cancer(return_X_y=True, as_frame=True), random_state=0)
    model, folds = make_pipeline(StandardScaler(), LogisticRegression()), StratifiedKFold(3)
    rest = {"evaluation": folds, "fresh": (X_new, y_new), "task": "binary"}
    assert audit_comparison(model, train=(X, y), **rest).genuine
    oversampled = pd.concat([X, X[y == 0]]), pd.concat([y, y[y == 0]])
    found = audit_comparison(model, train=oversampled, **rest)
    assert found.resembles == "leakage"
    assert "Fold 1 of 3" in str(found)


def test_features_chosen_before_cross_validation_resemble_leakage():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(260, 2000)), rng.normal(size=260)
    X = SelectKBest(f_regression, k=15).fit(X[:60], y[:60]).transform(X)
    found = audit(train=(X[:60], y[:60]), evaluation=KFold(5), fresh=(X[60:], y[60:]))
    assert (found.resembles, found.findings["row_overlap"].severity) == ("leakage", "INFO")


def test_visits_of_one_patient_across_folds_resemble_leakage_and_grouped_folds_do_not():
    patient, rng = np.repeat(np.arange(64), 4), np.random.default_rng(0)
    visits = X[patient] + rng.normal(0, 0.01, (256, 8)), Y[patient]
    model = KNeighborsRegressor(3)
    assert (
        audit(model, train=visits, evaluation=KFold(4, shuffle=True, random_state=0)).resembles == "leakage"
    )
    assert audit(model, train=visits, evaluation=GroupKFold(4).split(*visits, patient)).resembles != "leakage"


def test_repeating_the_folds_does_not_shrink_the_error():
    once, often = (
        audit(evaluation=RepeatedKFold(n_splits=8, n_repeats=repeats, random_state=0)) for repeats in (1, 10)
    )
    errors = [each.findings["generalization_gap"].figures["se"] for each in (once, often)]
    assert errors[1] == pytest.approx(errors[0], rel=0.15)


def test_a_real_model_against_a_straw_man_is_still_a_weak_baseline():
    found = audit(baseline=50.0)
    assert (found.resembles, found.reported > 0.99, 0.7 < found.fresh < 0.9) == ("weak_baseline", True, True)


def test_a_lucky_pick_among_models_as_good_as_the_baseline_is_seldom_called_genuine():
    def jittered(column):
        return lambda X, y, X_new: X_new[:, :2] @ [2, -1.5] + 0.5 * X_new[:, column]

    found = [audit([*map(jittered, range(3, 8))], jittered(2), synthetic(seed)) for seed in range(100)]
    assert np.mean([each.reported > 0 for each in found]) > 0.7
    assert np.mean([each.genuine for each in found]) <= 0.1
    # The blind spot: they all have skill, so none looks like junk.
    assert all(each.findings["selection_null"].severity == "INFO" for each in found)


def test_near_copies_leaked_into_a_model_with_skill_overstate_it():
    found = audit(memoriser(on_columns(0)), study=leaked(STUDY, 1.0, jitter=1e-4))
    assert (found.resembles, found.reported, found.genuine) == ("overstated", 1, False)


def test_a_candidate_that_loses_by_its_own_protocol_is_no_improvement():
    assert audit(on_columns(0), linear_fit).resembles == "no_improvement"


@pytest.mark.parametrize("seen", [STUDY.train, STUDY.evaluation])
def test_rows_that_are_not_fresh_vouch_for_nothing(seen):
    found = audit(fresh=seen)
    assert found.resembles == "leakage"
    assert "64 of 64 fresh rows" in str(found)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task": "classification"}, "'binary' or 'regression'"),
        ({"task": "binary"}, "0 or 1"),
        ({"candidate": []}, "empty"),
        ({"candidate": "ridge"}, "scikit-learn estimator"),
        ({"candidate": [linear_fit] * 2, "tried": 1}, "from 2"),
        ({"baseline": float("nan")}, "finite constant"),
        ({"floor": 10}, "between 0 and 1"),
        ({"train": X}, "must be a pair"),
        ({"train": (X, Y[1:])}, "64 rows and 63 labels"),
        ({"train": (X, np.where(Y > 0, Y, np.nan))}, "finite number"),
        ({"train": (pd.DataFrame(X), pd.Series(Y)[::-1])}, "different orders"),
        ({"fresh": (X[:, 1:], Y)}, "same features"),
        ({"fresh": (X[:5], Y[:5])}, "6 or more"),
        ({"fresh": (STUDY.fresh[0], np.ones(192))}, "labels are equal"),
        ({"evaluation": 5}, "such as KFold"),
        ({"evaluation": GroupKFold(3)}, "gives no splits"),
        ({"evaluation": [([0, 1], [64])]}, "positions below 64"),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    with pytest.raises(InputError, match=message):
        audit(**changes)
