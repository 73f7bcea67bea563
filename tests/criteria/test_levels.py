"""Tests whose plain sandwich SE passes too often, in small. `benchmarks/levels` has the whole table."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import binom

from benchmarks.levels import truth
from benchmarks.levels.cells import LEVEL, rules_for, run
from benchmarks.levels.worlds import HORIZON, WORLDS
from medagentrx.criteria.metrics import METRICS
from medagentrx.outcomes.cohort import Cohort, Rows, Scores
from medagentrx.outcomes.tasks.survival import Survival
from medagentrx.outcomes.trial import Trial
from medagentrx.stats.design import Influence
from tests.criteria.trials import measure, trial_of
from tests.plan.plans import NON_INFERIOR

TRIALS = 400


def rows(n):
    return Rows(pa.nulls(n, pa.large_string()))


def test_metrics_of_alerts_hold_their_level_where_few_controls_were_sampled():
    metrics = ["average_precision", "ppv_at_threshold", "net_benefit"]
    cells = run("case-control, few alerts", TRIALS, metrics, size=100_000)
    assert min(cell.estimable for cell in cells) > TRIALS / 2
    assert [cell for cell in cells if cell.passes > binom.isf(0.001, TRIALS, LEVEL)] == []


@pytest.mark.parametrize(("events", "passed"), [(30, False), (400, True)])
@pytest.mark.parametrize("metric", ["ppv_at_rate", "sensitivity_at_rate", "sensitivity_at_specificity"])
def test_a_share_takes_the_floor_though_the_plan_has_none(metric, events, passed):
    rng = np.random.default_rng(0)
    y, scores = np.arange(20 * events) < events, rng.random(20 * events)
    criterion = NON_INFERIOR | {"metric": metric} | truth.SETTINGS[metric]
    found = measure(criterion, trial_of(y, scores, scores), se_floor=False)
    assert (found.se, found.passed) == (0, passed)


@pytest.mark.parametrize(("weight", "passed"), [(1.0, True), (20.0, False)])
def test_alerts_without_a_control_prove_a_ppv_only_if_controls_were_not_thinned(weight, passed):
    """With a PPV of 0.3 and one control in 20, ten true alerts come with no false one in 3 samples of 10."""
    y = np.repeat([1.0, 0], [50, 500])
    cohort = Cohort(rows(550), y, weights=np.where(y == 1, 1, weight))
    trial = Trial(cohort, Scores(np.where(np.arange(550) < 10, 0.9, 0.1)))
    criterion = {"metric": "ppv_at_threshold", "test": "at_least", "value": 0.3}
    found = measure(criterion, trial, operating_threshold=0.5)
    assert (found.estimate, found.passed) == (1, passed)


def test_a_heavy_control_that_would_lose_much_widens_the_test_but_not_the_reported_se():
    y, previous = np.repeat([1.0, 0], [50, 100]), np.full(150, 0.02)
    cohort = Cohort(rows(150), y, weights=np.where(y == 1, 1.0, 20))
    candidate = np.where(np.arange(150) < 5, 0.9, 0.02)
    criterion = {"metric": "brier", "test": "superiority", "vs": ["previous"]}
    found = measure(criterion, Trial(cohort, Scores(candidate), Scores(previous)))
    assert -found.estimate > found.critical * found.se
    assert not found.passed


def test_a_test_allows_for_one_more_row_like_the_most_influential():
    estimate = Influence(0.5, np.array([-0.04, 0.01, 0.01, 0.01, 0.01]), 5).estimate()
    assert estimate.cautious_se(0) ** 2 == pytest.approx(estimate.se**2 + 0.04**2)


def test_the_censored_world_loses_60_percent_and_its_true_c_is_what_a_large_sample_gives():
    rng, n = np.random.default_rng(0), 100_000
    patients = WORLDS["censored"].patients(rng, n)
    y, task = patients.observe(np.arange(n), rng), Survival.of({"horizons": [HORIZON]})
    (endpoint,), scores = Cohort(rows(n), y, task).endpoints, patients.risks(patients.logits)
    assert 1 - endpoint.known.mean() == pytest.approx(0.6, abs=0.01)
    found = METRICS["c_index"]().estimate(endpoint.whole, Scores(scores[:, 0]))
    true_value = next(of for metric, _, of in patients.questions() if metric == "c_index")
    assert found.value == pytest.approx(true_value(scores), abs=3 * found.se)


@pytest.mark.parametrize(("metric", "options"), [("log_loss", {}), ("brier", {"endpoints": ["a"]})])
def test_a_rare_class_takes_the_se_at_the_boundary_though_the_plan_has_no_floor(metric, options):
    patients = WORLDS["classes"].patients(np.random.default_rng(0), 1500)
    criterion = {"metric": metric, "test": "at_most", "value": 0.9, **options}
    rules = rules_for(patients, criterion, floor=False)
    cohort = Cohort(rows(1500), patients.codes.astype(float), rules.plan.outcome)
    (found,) = rules.check.measure(Trial(cohort, Scores(patients.risks(patients.logits))), LEVEL).measurements
    assert found.test_se > 1.1 * found.se
