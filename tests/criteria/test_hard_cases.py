"""Caps on a loss, equivalence, a calibration fit's sandwich SE, and the screen of small subgroups."""

from dataclasses import replace

import numpy as np
import pytest
import yaml
from scipy import stats
from sklearn.metrics import log_loss

from benchmarks import hard_cases
from benchmarks.levels import floor, hardest
from medagentrx import PlanError
from medagentrx.criteria.hypotheses import hypotheses_of
from medagentrx.criteria.metrics import METRICS
from medagentrx.stats.auroc import auroc
from tests.hospital.files import init
from tests.plan.plans import NON_INFERIOR, rules_with
from tests.support import cohort

MSE = NON_INFERIOR | {"metric": "mse"}


def measured(rules, *sample, **keys):
    return rules.check.measure(hard_cases.trial_of(rules.plan, *sample, **keys), 0.025)


@pytest.mark.parametrize(
    ("world", "metric", "rows"), [("some_zeros", "log_loss", 1000), ("some_wild", "mse", 200)]
)
def test_a_cap_brings_a_loss_back_to_its_level(world, metric, rows):
    case = getattr(hard_cases, world), metric, "non_inferiority", rows, 300, np.random.default_rng(0)
    plain, capped = (
        hard_cases.false_passes(*case, capped=each, population=400_000) for each in (False, True)
    )
    assert (plain > 0.15, capped <= 0.025) == (True, True)


def test_every_metric_has_a_hard_case():
    """Grades all share one test, whose hard cases are in `benchmarks/graded.py`."""
    grades = {name for name, metric in METRICS.items() if metric.__module__.endswith(".grades")}
    listed = (name for cells in hardest.CELLS.values() for names in cells.values() for name in names)
    assert {name.split(",")[0] for name in listed} | {case[2] for case in hard_cases.CASES} == (
        set(METRICS) - grades
    )


def test_the_adaptive_floor_brings_ece_back_to_its_level():
    case = hard_cases.too_low, "ece", "at_most", 1000, 1500, np.random.default_rng(0)
    plain, adaptive = (
        hard_cases.false_passes(*case, capped=each, population=1_000_000) for each in (False, True)
    )
    assert plain > 0.035 > adaptive


@pytest.mark.parametrize("harm", ["rows", "clusters", "frequent visitors"])
def test_the_benchmarks_harm_costs_just_the_margin(harm):
    trial = floor.Case(150_000, "patients", harm=harm, gain=0.01).draw(np.random.default_rng(0))
    after, before = (
        auroc(trial.cohort.y == 1, each.values).value for each in (trial.candidate, trial.previous)
    )
    assert before - after == pytest.approx(0.02, abs=0.004)


def test_what_a_cap_measures():
    y, scores, previous = hard_cases.some_zeros(np.random.default_rng(0), 2000)
    (found,) = measured(
        rules_with(NON_INFERIOR | {"metric": "log_loss"}, clip_scores=0.01), y, scores, previous
    ).measurements
    assert found.capped.estimate == pytest.approx(
        log_loss(y, scores.clip(0.01, 0.99)) - log_loss(y, previous.clip(0.01, 0.99))
    )
    assert found.estimate == pytest.approx(log_loss(y, scores) - log_loss(y, previous))
    assert found.capped.rows == np.sum((np.c_[scores, previous] < 0.01).any(axis=1))
    rules = rules_with(MSE, MSE | {"metric": "mae"}, top={"task": "regression"}, max_error=2)
    found = measured(rules, np.zeros(4), np.array([1.0, -1, 9, -9]), np.zeros(4)).measurements
    assert [(each.estimate, each.capped.estimate, each.capped.rows) for each in found] == [
        (41, 2.5, 2),
        (5, 1.5, 2),
    ]


def test_a_plan_without_a_cap_gets_one_and_one_with_the_wrong_cap_is_refused():
    rng = np.random.default_rng(0)
    (found,) = measured(
        rules_with(MSE, top={"task": "regression"}), *hard_cases.some_wild(rng, 2000)
    ).measurements
    assert (found.capped.key, 3 <= found.capped.cap <= 5.2) == ("max_error", True)
    (found,) = measured(
        rules_with(MSE | {"metric": "log_loss"}), *hard_cases.some_zeros(rng, 2000)
    ).measurements
    assert (found.capped.key, found.capped.cap) == ("clip_scores", 0.01)
    with pytest.raises(PlanError, match=r"max_error.*no meaning"):
        rules_with(MSE, max_error=1)


@pytest.mark.parametrize("room", [-1e-6, 1e-6])
@pytest.mark.parametrize("side", [0, 1])
def test_equivalence_needs_the_whole_interval_inside(side, room):
    y, scores, _ = hard_cases.some_wild(np.random.default_rng(0), 300)
    errors = np.abs(y - scores)
    low, high = stats.t.interval(0.95, 299, errors.mean(), stats.sem(errors))
    bounds = [float(low - room), 9] if side else [0.01, float(high + room)]
    rules = rules_with(
        {"metric": "mae", "test": "equivalence", "bounds": bounds}, top={"task": "regression"}, method=3
    )
    (found,) = measured(rules, y, scores, scores).measurements
    assert (found.passed, found.test, found.bounds) == (room > 0, "equivalence", tuple(bounds))


def test_an_intercept_is_tested_with_the_sandwich_se_where_the_slope_is_wrong():
    y, scores, _ = hard_cases.too_steep(np.random.default_rng(0), 20_000)
    plan = rules_with({"metric": "calibration_intercept", "test": "at_least", "value": -0.5}, method=3).plan
    trial = hard_cases.trial_of(plan, y, scores, scores)
    today, first = (
        hypotheses_of(plan.criteria[0], replace(plan, clip_scores=clip))[0].measure(
            trial, trial.cohort.whole, 0.025
        )
        for clip in (1e-10, None)
    )
    fitted = 1 / (1 + (1 / scores - 1) * np.exp(-today.estimate))
    information = (fitted * (1 - fitted)).sum()
    assert today.scale == pytest.approx(np.sqrt(((y - fitted) ** 2).sum()) / information, rel=0.02)
    assert first.scale == today.se == pytest.approx(information**-0.5)


@pytest.mark.parametrize(("groups", "most_missed"), [([0.2, 0.8], 0.05), ([0.04] * 25, 0.6)])
def test_the_screen_stops_gross_harm_and_spares_an_equal_model(groups, most_missed):
    """Among 25 small sites it often misses one, which is the price of not failing an equal model."""
    rng, passed = np.random.default_rng(0), []
    subgroups = {"by": ["group"], "max_drop": 0.06, "min_events": 400, "on_insufficient": "screen"}
    rules = rules_with(NON_INFERIOR | {"margin": 0.2}, subgroups=subgroups)
    for _ in range(60):
        y, previous, group, candidates = hard_cases.hospital(rng, 2500, groups)
        passed.append(
            [
                not measured(rules, y, each, previous, group=group).failed_checks
                for each in list(candidates.values())[:2]
            ]
        )
    equal, harmful = np.mean(passed, axis=0)
    assert (equal >= 0.9, harmful <= most_missed) == (True, True)


def test_inits_plan_stops_both_harms_and_costs_an_equal_model_little():
    rates = hard_cases.releases(5000, [0.2, 0.8], 60, np.random.default_rng(0))
    without, with_them = rates.pop("equal")
    assert without - with_them <= 0.05
    assert max(each[1] for each in rates.values()) <= 0.05
    assert rates["slope 0.43, ECE 0.19"][0] > 0.5


def test_init_can_ask_for_a_better_model_and_caps_a_regressions_errors(tmp_path):
    said = init(tmp_path, cohort(3000)[["row_id", "y_true", "y_score"]], "--superiority").out
    performance = yaml.safe_load((tmp_path / "study/change-plan.yaml").read_text())["performance"]
    assert (performance["criteria"][0]["test"], "A model that gains 0.02" in said) == ("superiority", True)
    table = cohort(3000).assign(y_true=lambda t: t["risk"] + 2 * t["blur"], y_score=lambda t: t["risk"])
    (tmp_path / "b").mkdir()
    assert init(tmp_path / "b", table[["row_id", "y_true", "y_score"]], "--task", "regression").code == 0
    plan = yaml.safe_load((tmp_path / "b/study/change-plan.yaml").read_text())
    assert plan["performance"]["max_error"] == pytest.approx(1.05 * 2 * table["blur"].abs().max(), abs=0.05)
