import numpy as np
import pytest
from scipy import stats

from tests.criteria.trials import LEVEL, patients, trial_of
from tests.plan.plans import NON_INFERIOR, rules_with
from tests.stats import by_hand


def suite(method=4, **subgroups):
    overall = NON_INFERIOR | {"margin": 0.5}
    return rules_with(overall, method=method, subgroups={"by": ["site"], "max_drop": 0.05, **subgroups}).look


def test_harm_to_one_level_fails_though_the_whole_passes():
    rng = np.random.default_rng(0)
    y, previous, _ = patients(rng, 3000)
    site = np.repeat(["big", "small"], [2700, 300])
    candidate = np.where(site == "small", rng.random(3000), previous)
    measured = suite().measure(trial_of(y, candidate, previous, site=site), LEVEL)
    assert measured.failed_checks == ("PERF-005",)
    assert [each.subgroup for each in measured.measurements if not each.passed] == ["site=small"]


def test_corrections_reject_what_their_p_values_reject():
    suites = {name: suite(multiplicity=name, method=3) for name in ("none", "holm", "bonferroni")}
    site, told_apart = np.arange(1000) % 4, set()
    for seed in range(40):
        y, candidate, previous = patients(np.random.default_rng(seed), 1000)
        p = np.empty(4)
        for level in range(4):
            own = site == level
            difference, se = by_hand.delong(y[own], candidate[own], previous[own])
            p[level] = stats.t.sf((difference + 0.05) / se, min(y[own].sum(), (1 - y[own]).sum()) - 1)
        holm = np.maximum.accumulate(np.sort(p) * [4, 3, 2, 1])[stats.rankdata(p, "ordinal").astype(int) - 1]
        trial, outcomes = trial_of(y, candidate, previous, site=site), set()
        for name, adjusted in {"none": p, "holm": holm, "bonferroni": 4 * p}.items():
            passed = [each.passed for each in suites[name].measure(trial, LEVEL).measurements[1:]]
            assert passed == list(adjusted < LEVEL)
            outcomes.add(tuple(passed))
        told_apart.add(len(outcomes))
    assert max(told_apart) > 1


@pytest.mark.parametrize(("on_insufficient", "failed"), [("fail", ("PERF-005",)), ("warn", ())])
def test_a_level_with_one_class_is_never_skipped_in_silence(on_insufficient, failed):
    y, scores, _ = patients(np.random.default_rng(0), 400)
    site = ["rare" if label == 0 and row < 100 else "usual" for row, label in enumerate(y)]
    measured = suite(on_insufficient=on_insufficient).measure(trial_of(y, scores, scores, site=site), LEVEL)
    rare = measured.measurements[1]
    assert (rare.subgroup, rare.estimate, rare.passed) == ("site=rare", None, False)
    assert "too small: 0 events" in rare.note
    assert measured.failed_checks == failed
    assert (measured.slack > 0) == (not failed)


def test_missing_values_form_a_level_of_their_own():
    y, scores, _ = patients(np.random.default_rng(0), 400)
    measured = suite().measure(trial_of(y, scores, scores, site=["a", None] * 200), LEVEL)
    assert [each.subgroup for each in measured.measurements[1:]] == ["site=(missing)", "site=a"]


def test_a_column_of_ids_fails_with_one_note_and_not_thousands():
    y, scores, _ = patients(np.random.default_rng(0), 40_000)
    _, failed = suite().measure(trial_of(y, scores, scores, site=range(40_000)), LEVEL).measurements
    assert not failed.passed
    assert "40,000 levels" in failed.note


@pytest.mark.parametrize(
    "metric", ["sensitivity_at_threshold", "specificity_at_threshold", "brier", "log_loss"]
)
def test_a_level_is_measured_as_its_rows_alone_would_be(metric):
    y, candidate, previous = patients(np.random.default_rng(0), 600)
    site, subgroups = np.arange(600) % 2, {"by": ["site"], "max_drop": 0.02, "metric": metric}
    look = rules_with(NON_INFERIOR | {"metric": metric}, subgroups=subgroups, operating_threshold=0.3).look
    level = look.measure(trial_of(y, candidate, previous, site=site), LEVEL).measurements[2]
    alone = look.measure(trial_of(y[1::2], candidate[1::2], previous[1::2], site=site[1::2]), LEVEL)
    assert level.slack == pytest.approx(alone.measurements[0].slack)


def test_validation_levels_are_judged_by_the_size_they_stand_for():
    y, candidate, previous = patients(np.random.default_rng(0), 50)
    for stands_for, estimable in ((None, False), (500, True)):
        trial = trial_of(y, candidate, previous, site=["a"] * 50, stands_for=stands_for)
        assert suite().measure(trial, LEVEL).measurements[1].estimable == estimable
