import math

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from medagentrx import PlanError
from medagentrx.criteria.validators.refits import control_names
from tests.criteria.validators.judging import assess, labels, rules, severity, trial, with_auroc

SHUFFLED, RANDOMIZED = "honest_eval.shuffled_label", "honest_eval.randomized_feature"
PERMUTATION = "honest_eval.permutation_fwer"


def with_controls(y, scores, controls, **options):
    kinds = ("shuffled_label", "randomized_feature")
    named = {n: c for k in kinds for n, c in zip(control_names(k, len(controls)), controls, strict=True)}
    return trial(y, scores, controls=named, **options)


def refitted(observed, controls, rows=2000):
    return with_controls(labels(rows), with_auroc(observed, rows), [with_auroc(c, rows) for c in controls])


@pytest.mark.parametrize("name", [SHUFFLED, RANDOMIZED])
@pytest.mark.parametrize(
    ("observed", "control", "expected"),
    [
        (0.9, 0.2, "INFO"),
        (0.9, 0.55, "INFO"),
        (0.9, 0.551, "LOW"),
        (0.9, 0.619, "LOW"),
        (0.9, 0.62, "MEDIUM"),
        (0.9, 0.699, "MEDIUM"),
        (0.9, 0.7, "BLOCKER"),
        (0.55, 0.55, "INFO"),
        (0.551, 0.551, "BLOCKER"),
        (0.4, 0.6, "BLOCKER"),
    ],
)
def test_severity_follows_retained_lift_on_each_side_of_each_cut(name, observed, control, expected):
    assert severity(name, refitted(observed, [control] * 2), refits=2) == expected


@pytest.mark.parametrize("rows", [4, 40, 2000])
def test_a_full_leak_retains_all_its_lift_and_blocks(rows):
    finding = assess(SHUFFLED, refitted(1, [1] * 20, rows)).finding
    assert (finding.severity, finding.figures["retained_lift"]) == ("BLOCKER", 1)
    assert finding.figures.items() >= {"observed": 1, "null": [1] * 20, "metric": "auroc"}.items()


def test_below_200_rows_the_tolerance_widens_and_the_finding_says_so():
    small, full = (assess(SHUFFLED, refitted(0.6, [0.56] * 20, rows)).finding for rows in (50, 200))
    assert (small.severity, small.figures["chance_tolerance"]) == ("INFO", 0.1)
    assert "widened" in small.summary
    assert full.severity == "BLOCKER"
    assert "widened" not in full.summary


def test_the_se_counts_the_scatter_of_the_refits():
    tight, wide = (
        assess(SHUFFLED, refitted(0.8, c * 10)).measurements[0] for c in ([0.5, 0.5], [0.33, 0.67])
    )
    assert wide.se > 0.17 / math.sqrt(20) > 2 * tight.se


def test_repeating_each_patients_row_does_not_shrink_the_se():
    y, scores, controls = labels(400), with_auroc(0.8, 400), [with_auroc(0.5, 400)] * 20
    once = assess(SHUFFLED, with_controls(y, scores, controls))
    thrice = with_controls(
        *(np.tile(each, 3) for each in (y, scores, controls)), keys={"patient": np.tile(range(400), 3)}
    )
    assert assess(SHUFFLED, thrice).measurements[0].se == pytest.approx(once.measurements[0].se)


def test_the_null_holds_each_controls_own_auroc():
    rng = np.random.default_rng(0)
    y, controls = labels(300), rng.random((20, 300)).round(1)
    figures = assess(PERMUTATION, with_controls(y, rng.random(300), controls)).finding.figures
    assert figures["null"] == pytest.approx([roc_auc_score(y, each) for each in controls], abs=1e-6)


def test_a_regression_leak_is_seen_whatever_its_scale():
    rng = np.random.default_rng(0)
    y, noise = rng.normal(size=500), rng.normal(size=(21, 500))
    honest = with_controls(y, y + noise[0], noise[1:], binary=False)
    leaking = with_controls(y, y + noise[0], 7 + (y + noise[1:]) / 100, binary=False)
    for name in (SHUFFLED, RANDOMIZED):
        assert (severity(name, honest), severity(name, leaking)) == ("INFO", "BLOCKER")


@pytest.mark.parametrize(
    ("controls", "settings", "p", "expected"),
    [
        ([0.5] * 99, {}, 0.01, "INFO"),
        ([0.8] * 99, {}, 1, "BLOCKER"),
        ([0.9] * 9 + [0.5] * 90, {}, 0.10, "INFO"),
        ([0.9] * 9 + [0.8] + [0.5] * 89, {}, 0.11, "BLOCKER"),
        ([0.9] * 1 + [0.5] * 98, {"family_size": 5}, 0.02, "INFO"),
        ([0.9] * 2 + [0.5] * 97, {"family_size": 5}, 0.03, "BLOCKER"),
    ],
)
def test_p_counts_ties_and_blocks_above_alpha(controls, settings, p, expected):
    given = refitted(0.8, controls, 200)
    assert assess(PERMUTATION, given, refits=99, **settings).finding.figures["p"] == p
    assert severity(PERMUTATION, given, refits=99, **settings) == expected


def test_the_permutation_slack_ignores_the_scatter_of_the_null():
    tight, wide = ([0.7, 0.7] + [rest] * 18 for rest in (0.69, 0.2))
    slacks = [assess(PERMUTATION, refitted(0.8, null)).measurements[0].slack for null in (tight, wide)]
    assert slacks[0] == slacks[1] > 5


def test_a_plan_whose_refits_cannot_reach_its_p_is_invalid():
    assert len(rules(PERMUTATION, refits=9).check.needs.controls) == 9
    with pytest.raises(PlanError, match="Raise `refits` to 9 or more"):
        rules(PERMUTATION, refits=8)
    with pytest.raises(PlanError, match="Raise `refits` to 49 or more"):
        rules(PERMUTATION, family_size=5)
