"""What the validators miss, or wrongly block. docs/guides/custodian/validators.md states each."""

from functools import partial

import numpy as np
import pytest
from scipy.special import expit

from benchmarks import faults
from benchmarks.validators import COLUMNS, findings_of, fitted, real, suite_of, trial_of
from tests.honest.study import Study, quick


def planted(fault, cohort=faults.synthetic):
    """The test AUROC, and the validators at MEDIUM or worse."""
    rng = np.random.default_rng(0)
    case = fault(faults.Case.of(*cohort(rng), rng), rng)
    fits = fitted(case, 0, np.concatenate((case.test, case.secondary)))
    found = findings_of(trial_of(case, *fits), suite_of(COLUMNS.values()))
    raised = {COLUMNS[name]: each.severity for name, each in found.items()}
    area = found["honest_eval.secondary_holdout"].figures["primary"]
    return area, {name: severity for name, severity in raised.items() if severity in ("MEDIUM", "BLOCKER")}


@pytest.fixture(scope="module")
def honest_area():
    return planted(faults.nothing)[0]


def test_support2s_real_leaks_raise_one_warning_and_pass():
    area, raised = planted(faults.nothing, partial(real, leaks=True))
    assert area > 0.9
    assert raised == {"proxy": "MEDIUM"}


def test_a_side_path_to_a_tenth_of_the_labels_passes(honest_area):
    area, raised = planted(partial(faults.side_path, share=0.1))
    assert area > honest_area + 0.01
    assert "BLOCKER" not in raised.values()


def test_a_scaler_fitted_on_both_sets_passes_and_gains_nothing(honest_area):
    area, raised = planted(faults.joint_scaler)
    assert area != honest_area, "the fault was planted"
    assert area == pytest.approx(honest_area, abs=0.002)
    assert "BLOCKER" not in raised.values()


def test_only_the_secondary_holdout_sees_a_target_encoder_fitted_on_both_sets(honest_area):
    area, raised = planted(faults.joint_target_encoder)
    assert area > honest_area + 0.05
    assert [name for name, severity in raised.items() if severity == "BLOCKER"] == ["secondary"]


def test_shuffling_is_blind_to_a_feature_that_copies_the_label(tmp_path):
    study = Study(tmp_path, ("threshold: 0.95}", "allow: [lab4]}"))
    for table in (study.train, study.locked, study.secondary):
        table["lab4"] = table["y_true"] + np.random.default_rng(0).normal(0, 0.1, len(table))
    study.X_train = study.X_train.assign(lab4=study.train["lab4"])
    study.X_test["lab4"] = np.concatenate((study.locked["lab4"], study.secondary["lab4"]))
    findings = {each.validator: each for each in study.check(study.controls(quick)).findings}
    assert findings["honest_eval.shuffled_label"].figures["observed"] > 0.99
    assert findings["honest_eval.shuffled_label"].severity != "BLOCKER"
    assert findings["honest_eval.randomized_feature"].severity != "BLOCKER"


def test_an_honest_model_of_one_feature_fails_the_permutation_test(tmp_path):
    """Half its refits get the sign right, and AUROC cannot tell those from the candidate."""

    def one_feature(X, y, X_test):
        return expit(np.polyval(np.polyfit(X["lab0"], 4 * y - 2, 1), X_test["lab0"]))

    study = Study(tmp_path)
    assert "honest_eval.permutation_fwer" in study.check(study.controls(one_feature)).failed_checks
