"""What is measured, in which order and at which level, with criteria whose measurements are given."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest
from pytest import approx
from scipy.stats import norm

from medagentrx.criteria import Assessment
from medagentrx.criteria.suite import Measured
from medagentrx.protocol import observation
from medagentrx.protocol.answers import chance
from medagentrx.protocol.answers.thresholdout import Noise
from medagentrx.protocol.records import Observed
from medagentrx.protocol.state import ONE_BIT
from tests.protocol.books import OTHER, OVERLAPPING, SECOND, Books, inputs, measurement

NOISE = Noise(0.5, 2.0)


class Rows(list):
    rows, censoring_by = None, ()


@dataclass
class Given:
    measurements: tuple
    cohort: Rows
    training: str | None
    ranks_as: tuple = ()
    uncorrected: None = None


def trial(*measurements, rows=4, training=None):
    return Given(measurements, Rows(range(rows)), training)


class Observer(Books):
    """Its own suite, which notes each trial and level that it is given."""

    def measure(self, trial, level):
        self.measured.append((trial, level))
        return Measured((Assessment(trial.measurements),))

    def observe(self, job, *trials, **request):
        self.measured, rules = [], SimpleNamespace(plan=self.plan, look=self, check=self)
        return observation.observe(self.state, rules, self.reserve(job, **request), *trials)


@pytest.fixture(autouse=True)
def _without_arrays(monkeypatch):
    monkeypatch.setattr(observation, "gate_reached", lambda trial: None)
    monkeypatch.setattr(observation, "mean_risks", lambda trial: ())
    monkeypatch.setattr(observation, "allowing_for_censoring", lambda plan, trial, **_: trial)
    monkeypatch.setattr(observation, "imbalances", lambda training, rows: [training])


def test_nothing_is_measured_after_a_label_free_failure():
    books = Observer()
    assert (books.observe("check", trial(), trial(), screened=OVERLAPPING), books.measured) == (
        Observed(),
        [],
    )


def test_each_check_is_forecast_from_its_own_usable_validation_measurements():
    books, locked = Observer(), trial(measurement(9))
    theirs = trial(
        measurement(1),
        measurement(-9, binding=False),
        measurement(None),
        measurement(-1, check="PERF-002"),
        measurement(None, check="PERF-003"),
        rows=1,
    )
    observed = books.observe("look", locked, theirs)
    passing = norm.cdf(2 / 5**0.5)  # four times the rows double a slack, and its variance is 1 + 4
    assert observed.chances == approx({"PERF-001": passing, "PERF-002": 1 - passing})
    assert (observed.measurements, observed.validation_slack) == (locked.measurements, None)
    assert books.measured == [(theirs, books.plan.look_level), (locked, books.plan.look_level)]


def test_the_one_bit_is_forecast_only_from_usable_validation_data():
    books, locked, theirs = Observer(), trial(measurement(9)), trial(measurement(1), rows=2)
    observed = books.observe("look", locked, theirs, noise=NOISE)
    assert observed.chances == {ONE_BIT: chance.of_thresholdout(theirs.measurements, 2, NOISE)}
    assert observed.validation_slack == 1
    assert books.observe("look", locked, trial(measurement(None)), noise=NOISE).chances == {}
    assert books.observe("look", locked, noise=NOISE) == Observed(locked.measurements)


def test_only_a_check_with_a_manifest_compares_the_cohorts():
    cases = [("check", "older"), ("check", None), ("look", "older")]
    found = [Observer().observe(job, trial(training=training)).imbalances for job, training in cases]
    assert found == [("older",), (), ()]


@pytest.mark.parametrize(
    ("job", "adjusted", "bits", "failed", "levels"),
    [
        ("check", False, 3, ("PERF-001",), [8e-9, 1e-9]),
        ("check", False, 4, ("LIFE-002",), [8e-9]),
        ("check", False, None, None, [8e-9]),
        ("check", True, 3, None, [1e-9]),
        ("look", False, 3, None, None),
    ],
)
def test_an_unadjusted_check_on_used_sets_is_also_measured_as_if_adjusted(
    job, adjusted, bits, failed, levels
):
    books = Observer(adjusted=adjusted, alpha_total=8e-9, max_updates=1, secondary_holdout_sha256=SECOND)
    if bits:
        books.tell(bits, inputs(OTHER, secondary=inputs(SECOND)))
    observed = books.observe(job, trial(measurement(-1)), read=inputs(secondary=inputs(SECOND)))
    assert observed.failed_if_adjusted == failed
    assert [level for _, level in books.measured] == (levels or [books.plan.look_level])


@pytest.mark.parametrize(
    ("job", "most", "gain", "found"),
    [
        ("check", 0.05, 0.06, (0.06, {"stay": 0.04})),
        ("check", 0.05, 0.05, (0.05, {})),
        ("check", 0.05, None, (None, {})),
        ("check", None, 0.06, (None, {})),
        ("look", 0.05, 0.06, (None, {})),
    ],
)
def test_only_a_check_measures_the_gain_and_only_past_the_limit_its_carriers(
    monkeypatch, job, most, gain, found
):
    monkeypatch.setattr(observation, "gain_of", lambda trial: gain)
    monkeypatch.setattr(observation, "carriers", lambda trial: {"stay": 0.04})
    observed = Observer(max_gain=most).observe(job, trial())
    assert (observed.gain, observed.carriers) == found


@pytest.mark.filterwarnings("error")
def test_measuring_the_gain_lets_no_warning_tell_of_the_labels(monkeypatch):
    monkeypatch.setattr(observation, "gain_of", lambda trial: np.float64(-1) / 0)
    assert Observer(max_gain=0.05).observe("check", trial()).gain == -np.inf


def test_a_later_stage_is_not_measured_as_if_adjusted():
    (books := Observer(adjusted=False)).tell(2)
    begun = books.reserve("check")
    later = replace(begun, request=replace(begun.request, continues=True))
    assert observation._if_adjusted(books.state, books, later, trial(measurement(-1)), 0.025) is None
