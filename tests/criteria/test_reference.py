"""Agreement with R and pROC, on a synthetic table with many ties."""

import json
from pathlib import Path

import pandas as pd
import pytest

from tests.criteria.trials import LEVEL, measure, trial_of
from tests.plan.plans import NON_INFERIOR, rules_with

REFERENCE = Path(__file__).parents[1] / "reference"
R = json.loads((REFERENCE / "paired.json").read_text())
TABLE = pd.read_csv(REFERENCE / "paired.csv")


def paired(rows=TABLE):
    return trial_of(rows.y_true, rows.candidate, rows.previous, group=rows.group)


def close(*values):
    return pytest.approx(values, abs=1e-6, rel=0)


@pytest.mark.parametrize("group", [None, "F", "M"])
def test_auroc_and_its_error_agree_with_r(group):
    r = R["by_group"][group] if group else R["all"]
    trial = paired(TABLE[TABLE.group == group] if group else TABLE)
    found = measure({"metric": "auroc", "test": "at_least", "value": 0.5}, trial)
    assert (found.estimate, found.se) == close(r["auroc_candidate"], r["se_candidate"])


def test_paired_differences_agree_with_r_overall_and_in_subgroups():
    measured = rules_with(NON_INFERIOR, subgroups={"by": ["group"], "max_drop": 0.05}).look.measure(
        paired(), LEVEL
    )
    assert [each.subgroup for each in measured.measurements] == [None, "group=F", "group=M"]
    for found, r in zip(measured.measurements, [R["all"], *R["by_group"].values()], strict=True):
        expected = close(r["difference"], r["se_difference"], r["auroc_previous"])
        assert (found.estimate, found.se, found.comparator) == expected


@pytest.mark.parametrize("metric", ["calibration_slope", "calibration_intercept"])
def test_calibration_agrees_with_r(metric):
    found = measure({"metric": metric, "test": "within", "bounds": [-1, 2]}, paired())
    assert (found.estimate, found.se) == close(R[metric]["estimate"], R[metric]["se"])


def test_net_benefit_agrees_with_r():
    found = measure(NON_INFERIOR | {"metric": "net_benefit", "at_thresholds": [0.2]}, paired())
    r = R["net_benefit_difference_at_0.2"]
    assert (found.estimate, found.se) == close(r["estimate"], r["se"])


def test_brier_agrees_with_r():
    found = measure({"metric": "brier", "test": "at_most", "value": 0.25}, paired())
    assert (found.estimate,) == close(R["brier_candidate"])
