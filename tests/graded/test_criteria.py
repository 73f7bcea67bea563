"""Grades under a plan's criteria, stages, forecast, monitor and report."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import beta

from benchmarks.graded import BAD, DICE, EQUAL, alarms, plan_of, shifted, single, trial_of
from medagentrx import PlanError
from medagentrx.criteria.gain import carriers, gain_of
from medagentrx.criteria.lead import lead_of
from medagentrx.criteria.review import of_outcomes
from medagentrx.criteria.suite import Rules
from medagentrx.explanation.comparisons import bound_of
from medagentrx.explanation.sizes import chance_if_equal
from medagentrx.outcomes.candidates import Assumptions, Resample, imagine
from medagentrx.outcomes.trial import Screening
from medagentrx.plan.loosening import loosenings
from medagentrx.protocol.evidence.loader import _with_stand_ins
from medagentrx.protocol.later_stages import stages_ahead
from medagentrx.protocol.monitor.charts import Batch, advance
from medagentrx.report.curves import curves_of
from medagentrx.stats.gaffke import lower_bound
from medagentrx.study.init.safeguards import of_subgroups

TWO = {"structures": {"liver": 1, "tumour": 2}}
SEALED = {"release_test_set": {"sha256": "b" * 64, "max_evaluations": 5}}


def measured(plan, trial, level=0.025):
    return Rules.of(plan).check.measure(trial, level).measurements


def pair(n, loss=0.0, sd=0.05):
    return shifted(loss, sd)(np.random.default_rng(n), n)


@pytest.mark.parametrize("level", [0.025, 1e-9])
def test_a_report_gives_gaffkes_bound_and_the_verdict_follows_it(level):
    ours, theirs = pair(400)
    (found,) = measured(plan := plan_of(), trial_of(plan, ours, theirs), level)
    bound = lower_bound(1 + ours - theirs, level) - 1
    assert (found.estimate, bound_of(found)) == pytest.approx((np.mean(ours - theirs), bound))
    assert found.passed == (bound > -0.02) == (level == 0.025)


def test_a_copy_passes_only_once_a_failure_rate_of_the_margin_would_have_shown():
    plan = plan_of()
    assert [measured(plan, trial_of(plan, *np.full((2, n), 0.8)))[0].passed for n in (182, 183)] == [0, 1]


def test_a_t_test_passes_rare_failures_and_this_one_does_not():
    ours, by_t = single(BAD["rare outright failures"], 50, 150, np.random.default_rng(0))
    assert ours <= 0.03 and by_t > 0.1


def test_fixed_limits_and_a_metric_of_which_less_is_better():
    ours = np.where(np.arange(300) < 9, 0.0, 1.0)
    fixed = {"metric": "failure_rate", "test": "at_most", "value": 0.06}
    plan = plan_of([fixed, {**fixed, "value": 0.05}, {"metric": "dice", "test": "at_least", "value": 0.94}])
    found = measured(plan, trial_of(plan, ours, ours))
    upper = beta.ppf(0.975, 10, 291)
    assert [bound_of(each) for each in found] == pytest.approx([upper, upper, 1 - upper], abs=1e-5)
    assert [each.passed for each in found] == [True, False, True]
    plan = plan_of(
        [{**DICE, "metric": "failure_rate"}, {"metric": "dice", "test": "superiority", "vs": ["previous"]}]
    )
    assert [each.passed for each in measured(plan, trial_of(plan, ours, np.ones(300)))] == [False, False]
    assert [each.passed for each in measured(plan, trial_of(plan, np.ones(300), ours))] == [True, True]


def test_a_patient_counts_once_however_many_cases_they_have():
    ours, theirs = pair(200)
    rows = np.arange(200).repeat(np.where(ours > theirs, 5, 1))
    plain, plan = plan_of(), plan_of(data={"cluster_by": "patient"})
    (once,) = measured(plain, trial_of(plain, ours, theirs))
    (found,) = measured(plan, trial_of(plan, ours[rows], theirs[rows], patient=rows))
    assert (found.estimate, found.comparator, found.slack) == pytest.approx(
        (once.estimate, once.comparator, once.slack)
    )


def test_across_sites_their_differences_can_only_make_it_stricter():
    ours, theirs = pair(1000)
    plain, plan, sites = (
        plan_of(),
        plan_of(data={"cluster_by": "site", "clusters_are": "sites"}),
        np.arange(1000) % 20,
    )
    for spread, passes in ((0, True), (0.08, False)):
        own = ours + spread * (sites % 2 * 2 - 1)
        (apart,), (across,) = (
            measured(each, trial_of(each, own, theirs, site=sites)) for each in (plain, plan)
        )
        assert apart.passed and across.passed == passes and bound_of(across) < bound_of(apart)


def test_each_structure_is_tested_unless_the_plan_names_one_or_their_mean():
    ours, theirs = (np.column_stack(each) for each in zip(pair(900, -0.05), pair(900, 0.05), strict=True))
    plan = plan_of([DICE, {**DICE, "endpoints": ["Liver"]}, {**DICE, "average": "macro"}], TWO)
    trial = trial_of(plan, ours, theirs)
    found = [(each.endpoint, each.passed) for each in measured(plan, trial)]
    assert found == [("liver", True), ("tumour", False), ("liver", True), (None, True)]
    assert gain_of(trial) == pytest.approx(0.05, abs=0.005) and carriers(trial) == {}
    lead = lead_of(plan, replace(trial, leader=trial.previous))
    assert lead.estimate == pytest.approx(np.mean(ours - theirs))
    titles = [each.title for each in curves_of(trial, plan)]
    assert titles[::2] == ["Paired differences: liver", "Paired differences: tumour"]


@pytest.mark.parametrize(("harmed", "size"), [(None, -1), ("empty", 0), ("small", 50)])
def test_a_gain_elsewhere_hides_no_harm_to_small_lesions_or_empty_cases(harmed, size):
    settings = {"by": ["reference_size"], "metric": "dice", **of_subgroups(0.02, plan_of().outcome)}
    plan, sizes = plan_of(subgroups=settings), np.repeat([0, 50, 500], [20, 40, 540])
    ours, theirs = pair(600, -0.04)
    ours[np.flatnonzero(sizes == size)[::2]] = 0
    overall, *levels = measured(plan, trial_of(plan, ours, theirs, sizes))
    assert overall.passed and [each.test for each in levels] == ["screen", "non_inferiority", "screen"]
    assert [each.subgroup for each in levels if not each.passed] == [f"reference_size={harmed}"] * bool(
        harmed
    )
    without = plan_of(subgroups={**settings, "by": ["sex"]})
    assert plan.strata == () and any(each.acceptance for each in loosenings(plan, without))


def test_stages_share_the_level_with_no_normal_approximation():
    plan = plan_of(data=SEALED, accrual={"max_events": 1000})
    levels = [each.level for each in stages_ahead(plan.accrual, 0.025, ())]
    assert np.cumsum(levels) == pytest.approx(0.025 * np.linspace(0.2, 1, 5) ** 2, rel=1e-4)


def test_validation_data_foretell_the_bound_of_the_locked_set():
    plan, (ours, theirs) = plan_of(), pair(100)
    (small,) = measured(plan, replace(trial_of(plan, ours, theirs), stands_for=400))
    (large,) = measured(plan, trial_of(plan, np.tile(ours, 4), np.tile(theirs, 4)))
    assert small.critical * small.scale / 2 == pytest.approx(large.critical * large.scale)


def test_the_chance_that_a_report_gives_an_equal_model_is_about_right():
    plan, rng = plan_of(), np.random.default_rng(0)
    (found,) = measured(plan, trial_of(plan, *pair(150, sd=0.09)))
    simulated = single(EQUAL["SD 0.09"], 300, 200, rng)[0]
    assert chance_if_equal(found, 2, 0.025, plan) == pytest.approx(simulated, abs=0.1)


def test_nothing_that_is_free_reads_a_grade_and_an_erased_row_counts_against_the_candidate():
    trial = trial_of(plan_of(), *pair(5))
    assert np.isnan(Screening.of(trial).candidate).all()
    erased = np.array([[0.5] * 3, [np.nan] * 3])
    assert [_with_stand_ins(erased, trial.cohort, worst=w)[:, 0].tolist() for w in (True, False)] == [
        [0.5, 0],
        [0.5, 1],
    ]


@pytest.mark.parametrize(
    "keys",
    [{"data": {"weight_by": "w"}}, {"max_shift": 0.1}, {"gate": "strict"}, {"supervised_refits": True}],
)
def test_a_plan_cannot_ask_for_what_grades_do_not_have(keys):
    with pytest.raises(PlanError, match="Remove it"):
        Rules.of(plan_of(**keys))


def test_imagined_models_are_as_good_and_as_much_better_as_they_say():
    rng, plan = np.random.default_rng(0), plan_of()
    dice, sizes = rng.beta(4, 1, 2000) * (rng.random(2000) > 0.05), rng.choice([0, 50, 500], 2000)
    trial = trial_of(plan, dice, dice, sizes)
    models = imagine(trial.cohort, trial.previous.values, Assumptions([], 0.9, None, rng))
    drawn = [
        [f(Resample(np.arange(2000), None), rng) for _ in range(20)] for f in (models.equal, models.better)
    ]
    equal, better = np.mean(drawn, axis=(1, 2))
    assert equal == pytest.approx(trial.previous.values.mean(axis=0), abs=0.003)
    assert better[0] - equal[0] == pytest.approx(models.gain, abs=0.003)
    assert np.min(drawn) >= 0 and np.max(drawn) <= 1


def test_the_monitor_finds_a_fall_in_grades_and_is_silent_without_one():
    usual, rng = EQUAL["SD 0.15"], np.random.default_rng(0)
    assert alarms(usual, usual, 2000, 20, rng) == {"below_expected": [], "worse_than_before": []}
    for at in alarms(usual, shifted(0.15, 0.15), 2000, 20, rng).values():
        assert len(at) == 20 and min(at) > 300


def test_the_monitor_gives_the_same_however_the_patients_are_batched():
    plan, (ours, theirs), ends = plan_of(), pair(500, 0.03, 0.2), []
    for cuts in ([], [120, 260]):
        charts = ()
        for rows in np.split(np.arange(500), cuts):
            trial = trial_of(plan, ours[rows], theirs[rows])
            charts = [
                e.chart for e in advance(charts, Batch(trial.cohort, trial.candidate, trial.previous), plan)
            ]
        ends.append([figure for each in charts for figure in (each.value, each.errors, each.differences)])
    assert ends[1] == pytest.approx(ends[0])


def test_a_batch_whose_masks_are_all_empty_raises_a_doubt():
    plan, usual = plan_of(), np.resize([0, 50, 500, 500, 500], 400)
    study = trial_of(plan, *pair(400), usual).cohort
    for sizes, doubted in ((usual[:100], False), (0.0, True)):
        (line,) = of_outcomes(trial_of(plan, *pair(100), sizes).cohort, study, None, None)
        assert bool(line.doubt) == doubted
