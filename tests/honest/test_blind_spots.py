"""What the refit validators miss, or wrongly block. docs/validators.md states each."""

import numpy as np
from scipy.special import expit

from tests.honest.study import Study, quick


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
