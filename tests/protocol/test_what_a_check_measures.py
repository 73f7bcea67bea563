"""The level and the trial that a formal check hands to its criteria, at its own time and after a change."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from pytest import approx

from medagentrx.criteria.measurement import Assessment
from medagentrx.criteria.suite import Measured, Suite
from medagentrx.plan.model import Accrual
from medagentrx.protocol import changes, observation
from medagentrx.protocol.evidence.references import Inputs
from medagentrx.protocol.monitor import charts
from medagentrx.protocol.revisions import adopt
from tests.monitor.test_exact_bets import PLAN, batch
from tests.protocol.books import LOCKED, measurement
from tests.protocol.parts import Parts
from tests.protocol.test_fold import planned
from tests.protocol.test_next_version import FLIPPED, Released, Y
from tests.support import AUROC

RECALIBRATION = {"recalibration": {"intercept": 0.1}}


@pytest.fixture
def censoring(monkeypatch):
    """Marks each trial whose censoring may depend on the candidate's scores."""

    def allowing(plan, trial, by_candidate=False):
        return replace(trial, stands_for=int(by_candidate))

    for module in (observation, changes):
        monkeypatch.setattr(module, "allowing_for_censoring", allowing)


def observed(slack, model=(), **plan):
    parts, seen = Parts(**plan), []
    scores = parts.scores([0.2, 0.8] * 25)
    read = Inputs(parts.ref(LOCKED, map(str, range(50)), "01" * 25), scores, scores, scores, best=scores)
    read = replace(read, uncorrected=read)

    def measure(trial, level):
        seen.append((level, trial.ranks_as[:1], trial.stands_for))
        return Measured((Assessment((measurement(slack),)),))

    rules = SimpleNamespace(plan=parts.plan, check=SimpleNamespace(plan=parts.plan, measure=measure))
    trial = changes.Loader(parts.plan).trial(parts.evidence, read)
    return observation.observe(parts.state, rules, parts.reserve(read=read, model=model), trial), seen


def test_both_ways_are_measured_at_the_stages_own_level_and_as_the_same_kind_of_model(censoring):
    found, seen = observed(1.0, RECALIBRATION, accrual=Accrual(100), max_updates=5)
    assert seen == [(approx(0.02 / 16, rel=1e-3), ("previous",), 1)] * 2
    assert (len(found.uncorrected), len(found.mean_risks)) == (1, 1)


def test_only_a_candidate_that_passes_can_become_the_best():
    criteria = planned(criteria=[AUROC | {"vs": ["previous", "best"]}]).criteria
    assert [observed(slack, criteria=criteria)[0].beats_best for slack in (1.0, -1.0)] == [False, None]


def test_a_check_is_worked_out_again_by_the_plan_and_the_rules_of_its_day(censoring, monkeypatch):
    seen = []

    def measure(suite, trial, level):
        seen.append((suite.plan.revision, suite.plan.method, level, trial.ranks_as, trial.stands_for))
        return Measured(())

    books = Released()
    for revision, method in ((2, 2), (3, 3)):
        books.plan = planned(plan={"id": "TEST", "revision": revision}, max_updates=9)
        books.enter(adopt(books.state, books.plan))
        books.state._entry_method = method
        result = books.check(
            1.0,
            replace(books.result.inputs, previous=books.result.inputs.candidate, added=()),
            model=RECALIBRATION,
        )
    books.enter(adopt(books.state, planned(plan={"id": "TEST", "revision": 4})))
    monkeypatch.setattr(Suite, "measure", measure)
    books.put(FLIPPED)
    assert seen == [(3, 3, result.level, ("previous", "anchor", "best"), 1)]


def test_it_reads_the_secondary_holdout_as_it_is_now_and_keeps_weights_that_did_not_change(monkeypatch):
    seen, books = [], Released(weights=True)
    read = books.result.inputs
    books.check(1.0, replace(read, previous=read.candidate, added=(), secondary=read.added[0]))
    monkeypatch.setattr(Suite, "measure", lambda suite, trial, level: seen.append(trial) or Measured(()))
    books.put(FLIPPED, name="q2")
    assert (seen[0].cohort.y[0], seen[0].secondary.cohort.y[0]) == (0, 1)
    assert seen[0].secondary.cohort.weights.tolist() == [1] * len(Y)


def test_the_monitor_estimates_censoring_within_strata_since_method_4(monkeypatch):
    monkeypatch.setattr(charts, "within_strata", lambda *_: batch([1, 1]).cohort)
    found = [charts.advance((), batch([0, 0]), replace(PLAN, method=method))[0] for method in (3, 4)]
    assert [each.observed for each in found] == [0, 1]
