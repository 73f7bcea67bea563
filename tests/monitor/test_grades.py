"""The charts of a graded task, against the same bets worked out one patient at a time."""

import math
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from pytest import approx

from medagentrx.outcomes.cohort import Cohort, Rows
from medagentrx.outcomes.tasks.graded import Graded
from medagentrx.outcomes.tasks.multilabel import Multilabel
from medagentrx.plan.monitoring import BELOW, PAIRED, Monitoring
from medagentrx.protocol.evidence.loader import Loader
from medagentrx.protocol.evidence.pieces import Evidence, pack_labels
from medagentrx.protocol.evidence.references import Inputs, ScoresRef, SetRef
from medagentrx.protocol.monitor import bets, charts, readings
from medagentrx.protocol.records import Reading
from tests.protocol.books import TODAY, plan

SETTINGS = Monitoring(tolerance=0.1, margin=0.03)
PLAN = plan(outcome=Graded.of({"grader": "exact"}))


def one_by_one(kind, values):
    found = []
    for place, value in enumerate(values):
        seen = values[: min(place, 200) if kind == BELOW else place]
        count, mean = max(len(seen), 1), np.mean(seen) if len(seen) else 0
        variance = (sum((seen - mean) ** 2) + 1) / (count + 4)
        stake = min(0.05 / variance, 0.9)
        if kind == PAIRED:
            found.append(max(stake * (value - 0.03), -0.9))
        else:
            found.append(stake * (mean / 1.1 - 2 * math.sqrt(variance / count) - value) * (place >= 200))
    return found


@pytest.mark.parametrize("kind", [BELOW, PAIRED])
@pytest.mark.parametrize("spread", [0.05, 1])
def test_the_bets_are_the_same_in_one_batch_or_two(kind, spread):
    grades, before = 0.8 - 0.8 * spread * np.random.default_rng(0).random((2, 260))
    grades[-1], before[-1] = 1, 0
    expected = one_by_one(kind, grades if kind == BELOW else before - grades)
    whole = bets.on_grades(kind, grades, before, SETTINGS, (0, 0.0, 0.0))
    first = bets.on_grades(kind, grades[:90], before[:90], SETTINGS, (0, 0.0, 0.0))
    rest = bets.on_grades(kind, grades[90:], before[90:], SETTINGS, (90, first.errors, first.differences))
    assert whole.values == approx(expected) and [*first.values, *rest.values] == approx(expected)
    assert whole.information == approx([-math.log(1 - 0.9) - 0.9] * 260)


def stretches(grades, before, outcomes=None):
    evidence, rows = Evidence({}.__getitem__), len(grades)
    y = np.c_[
        np.zeros(rows), np.random.default_rng(0).integers(2**52, size=rows) if outcomes is None else outcomes
    ]
    ids = pa.array([f"r{n:04}" for n in range(rows)], pa.large_string())
    now, then = (ScoresRef(evidence.add_column(np.c_[each, np.ones(rows)])) for each in (grades, before))
    ref = SetRef(evidence.add(pack_labels(ids, y, PLAN.outcome)))
    trial = Loader(PLAN).trial(evidence, Inputs(ref, then, candidate=now))
    batch = charts.Batch(trial.cohort, trial.candidate, trial.previous)
    return {each.chart.kind: each for each in charts.advance((), batch, PLAN)}


def test_a_fall_is_set_beside_the_first_patients_and_beside_the_model_before():
    found = stretches(np.repeat([0.9, 0.3], 200), np.full(400, 0.8))
    assert [*found] == [BELOW, PAIRED] and all(each.chart.alarm_at > 200 for each in found.values())
    assert [(each.observed, each.expected) for each in found.values()] == [
        approx((0.6, 0.9)),
        approx((0.6, 0.8)),
    ]
    early = stretches(np.full(50, 0.9), np.full(50, 0.9))[BELOW]
    assert (early.expected, early.chart.alarm_at) == (approx(0.9), None)


def test_a_file_that_is_sorted_by_its_references_is_mixed():
    grades = np.repeat([0.9, 0.3], 200)
    found = stretches(grades, grades, np.repeat([1, 2**51], 200))[BELOW]
    assert found.chart.alarm_at is None and found.expected == approx(0.6, abs=0.02)


@pytest.mark.parametrize(("kind", "remedy"), [(BELOW, "retrain"), (PAIRED, "roll back")])
def test_no_recalibration_can_mend_a_grade(kind, remedy):
    reading = Reading(1, (), 10, (charts.Chart(kind),), (), (0,), 0.0, TODAY)
    [alarm] = readings.alarms_in({3: reading}, PLAN)
    assert remedy in vars(alarm).values() and "treat" not in str(alarm)


@pytest.mark.parametrize(("names", "levels"), [((), 4), (("a", "b"), 2)])
def test_the_cap_on_charts_counts_each_endpoint(monkeypatch, names, levels):
    monkeypatch.setattr(charts, "MOST_SUBGROUP_CHARTS", 4 * len(charts.SHARES))
    monkeypatch.setattr(charts, "_order", lambda *_: np.arange(6))
    sites = [
        SimpleNamespace(name=f"s{n}", y=[0], level=n, partition=mock.Mock(codes=np.arange(6)))
        for n in range(6)
    ]
    cohort = mock.Mock(dividers=list, strata=lambda _: sites, task=mock.Mock(names=names))
    assert len([*charts._groups({}, charts.Batch(cohort, None), plan(sites="site"))]) == 1 + levels


def test_cases_that_are_sorted_by_their_reference_are_mixed_before_they_are_charted():
    def order(labels):
        cohort = SimpleNamespace(task=task, y=np.column_stack([labels, labels]), endpoints=())
        return charts._order(SimpleNamespace(cohort=cohort, arrival=np.arange(40)), PLAN).tolist()

    task = replace(PLAN.outcome, labels=("no", "yes"))
    assert order(np.arange(40) % 2) == [*range(40)] != order(np.arange(40) // 20)


def test_rows_that_are_sorted_by_any_one_label_are_mixed_too():
    first = np.arange(40) // 20
    rows = Rows(pa.array([f"r{n}" for n in range(40)]))
    cohort = Cohort(rows, np.column_stack([first, 1 - first]).astype(float), Multilabel(("a", "b")))
    assert charts._order(SimpleNamespace(cohort=cohort, arrival=None), plan()).tolist() != [*range(40)]
