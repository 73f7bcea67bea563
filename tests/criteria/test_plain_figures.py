"""A cap steadies a test. It changes no reported figure, and hides no harm that the sample shows."""

import json

import numpy as np
import pytest
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, mean_squared_error

from benchmarks import default_plan as bench
from benchmarks import hard_cases
from tests.criteria.trials import measure, trial_of
from tests.plan.plans import NON_INFERIOR
from tests.support import run


def test_every_output_gives_scikit_learns_error_and_names_the_capped_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    drawn = bench.wild_predictions(np.random.default_rng(0), 8000)
    table = drawn.table.assign(row_id=drawn.table.index)
    table.to_csv("cohort.csv", index=False)
    table[["row_id"]].assign(y_score=drawn.worse).to_csv("wild.csv", index=False)
    assert run("init", "cohort.csv", "--task", "regression", "--reuse", "adjusted").code == 0
    ran = run("check", "--candidate", "wild.csv", "--out", "out", "--json")
    (found,) = ran.json["criteria"]
    after, before = (mean_squared_error(table["y_true"], each) for each in (drawn.worse, table["y_score"]))
    assert (ran.code, found["comparator"], found["estimate"]) == (
        1,
        pytest.approx(before),
        pytest.approx(after - before),
    )
    assert found["capped"]["rows"] == np.sum(drawn.worse != drawn.equal)
    assert found["capped"]["estimate"] < found["boundary"]
    assert '"capped"' in json.dumps(json.loads((tmp_path / "out/report.json").read_text()))
    for page in ("report.html", "model-card.md"):
        text = (tmp_path / "out" / page).read_text()
        assert f"{after:.1f}"[:-1] in text and "max_error" in text.replace("\\", "")
        assert f"{found['capped']['rows']} rows" in text


def test_a_few_certain_and_wrong_risks_fail_a_log_loss_that_the_clip_would_pass():
    y, scores, previous = hard_cases.some_zeros(np.random.default_rng(0), 20_000)
    found = measure(NON_INFERIOR | {"metric": "log_loss"}, trial_of(y, scores, previous))
    assert found.comparator + found.estimate == pytest.approx(log_loss(y, scores))
    assert (found.capped.estimate < 0.01, found.passed) == (True, False)


def test_the_errors_of_calibration_are_those_of_a_plain_fit():
    y, *models = hard_cases.off_by((0.5, 0.7), (-0.2, 1.1))(np.random.default_rng(0), 5000)
    truths = {
        "mean_risk_error": lambda s: abs(logit(s.mean()) - logit(y.mean())),
        "slope_error": lambda s: abs(
            np.log(LogisticRegression(C=1e12, tol=1e-9).fit(logit(s)[:, None], y).coef_[0, 0])
        ),
    }
    for metric, truth in truths.items():
        found = measure(NON_INFERIOR | {"metric": metric}, trial_of(y, *models))
        assert (found.comparator + found.estimate, found.comparator) == pytest.approx(
            list(map(truth, models)), abs=1e-5
        )


@pytest.mark.parametrize(
    "case", [each for each in hard_cases.CASES if each[2].endswith("_error")], ids=lambda c: c[0]
)
def test_the_errors_of_calibration_hold_their_level(case):
    rate = hard_cases.false_passes(*case[1:], 300, np.random.default_rng(0), capped=True, population=400_000)
    assert rate <= 0.05


def test_a_patient_counts_once_however_many_rows_they_have():
    patient = [*"aaabbcccc", *"dddeef", "g"]
    y = [0, 1, 1, 0, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0]
    alerts = [0, 0, 1, 1, 0, 0, 0, 0, 1, 1, 1, 1, 0, 0, 0, 0]  # b's alert is on a row that is not in time
    plan = {"data": {"cluster_by": "patient"}, "operating_threshold": 0.5}
    for share, expected in (("sensitivity", 2 / 3), ("specificity", 3 / 4)):
        criterion = {"metric": f"patient_{share}_at_threshold", "test": "at_least", "value": 0.5}
        found = measure(criterion, trial_of(y, np.array(alerts, float), patient=patient), **plan)
        assert found.estimate == pytest.approx(expected)
