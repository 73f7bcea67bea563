import pytest

from tests.criteria.validators.judging import assess, labels, rules, severity, trial, with_auroc

NAME = "honest_eval.secondary_holdout"


def cohorts(primary, secondary, rows=2000):
    return trial(labels(), with_auroc(primary), secondary=trial(labels(rows), with_auroc(secondary, rows)))


@pytest.mark.parametrize(
    ("primary", "secondary", "expected"),
    [
        (0.9, 0.95, "INFO"),
        (0.9, 0.85, "INFO"),
        (0.9, 0.849, "LOW"),
        (0.9, 0.781, "LOW"),
        (0.9, 0.78, "MEDIUM"),
        (0.9, 0.701, "MEDIUM"),
        (0.9, 0.7, "BLOCKER"),
        (0.9, 0.3, "BLOCKER"),
        (0.45, 0.5, "BLOCKER"),
    ],
)
def test_severity_follows_the_share_of_lift_lost(primary, secondary, expected):
    assert severity(NAME, cohorts(primary, secondary)) == expected


def test_the_tolerance_does_not_excuse_the_loss_of_a_small_lift():
    finding = assess(NAME, cohorts(0.54, 0.5)).finding
    assert (finding.severity, finding.figures["lost_share"]) == ("BLOCKER", 1)


def test_a_small_holdout_widens_the_tolerance():
    finding = assess(NAME, cohorts(0.9, 0.84, rows=50)).finding
    assert finding.severity == "INFO"
    assert "widened" in finding.summary


def test_looks_leave_it_unread_unless_the_plan_asks():
    assert rules(NAME).check.needs.secondary_holdout
    assert not rules(NAME).look.needs.secondary_holdout
    assert rules(NAME, in_looks=True).look.needs.secondary_holdout
