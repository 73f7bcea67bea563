"""What the suite makes of validators, others' above all."""

import sys
import types
import warnings
from importlib.metadata import EntryPoint, EntryPoints

import numpy as np
import pytest

from medagentrx import PlanError
from medagentrx.criteria import Assessment, Finding, Measurement, Needs, Severity, Validator, registry
from medagentrx.outcomes.cohort import Scores
from medagentrx.outcomes.trial import Trial
from tests.criteria.trials import LEVEL, patients, trial_of
from tests.plan.plans import NON_INFERIOR, rules_with

FINE, GOOD = Finding(Severity.INFO, "Fine."), Measurement("m", se=1, distance=1)


@pytest.fixture
def offer(monkeypatch):
    """Offer a validator named `mine` through an entry point."""

    def install(measure=lambda self, trial, level: Assessment((GOOD,), FINE), **attributes):
        kind = type("Mine", (Validator,), {"name": "mine", "measure": measure, **attributes})
        monkeypatch.setitem(sys.modules, "theirs", types.SimpleNamespace(Mine=kind))
        points = EntryPoints([EntryPoint("mine", "theirs:Mine", registry.ENTRY_POINT_GROUP)])
        monkeypatch.setattr(registry, "entry_points", points.select)

    return install


def measured(**options):
    y, scores, _ = patients(np.random.default_rng(0), 100)
    suite = rules_with({"validator": "mine"}, NON_INFERIOR, method=3).look
    return suite.measure(trial_of(y, scores, scores, **options), LEVEL)


def test_a_validator_may_return_numpy_numbers(offer):
    offer(lambda *_: Assessment((Measurement("m", se=np.float64(1), distance=np.float64(2)),), FINE))
    assert (measured().slack, measured().findings[0].validator) == (2, "mine")


@pytest.mark.parametrize(
    "measure",
    [
        lambda *_: 1 / 0,
        lambda *_: None,
        lambda *_: Assessment((), FINE),
        lambda *_: Assessment((GOOD,)),
        lambda *_: Assessment((GOOD,), Finding(Severity.BLOCKER, "Disagrees with the slack.")),
        lambda *_: Assessment((Measurement("m", se=-1, distance=-1),), FINE),
        lambda *_: Assessment((Measurement("m", float("nan"), se=1, distance=1),), FINE),
    ],
)
def test_a_broken_validator_fails_and_the_rest_are_still_measured(offer, measure):
    offer(measure)
    found = measured()
    assert [each.slack for each in found.measurements] == [-50, 50]
    assert (found.failed_checks, found.findings[0].severity) == (("mine",), Severity.BLOCKER)


def test_no_warning_escapes(offer, recwarn):
    def noisy(*_):
        warnings.warn("3 events", stacklevel=1)
        np.log(np.zeros(1))
        return Assessment((GOOD,), FINE)

    offer(noisy)
    assert measured().slack == 1
    assert not recwarn


def test_validation_data_skip_what_they_cannot_supply(offer):
    offer(needs=Needs(controls=("refit",)))
    assert measured(stands_for=1000).assessments[0] is None
    assert measured().assessments[0] is not None


def test_a_validator_can_keep_to_formal_checks(offer):
    offer(in_looks=False)
    rules = rules_with({"validator": "mine"}, NON_INFERIOR)
    assert (rules.look.checks, rules.check.checks) == (("PERF-001",), ("PERF-001", "mine"))
    with pytest.raises(PlanError, match="none that a look measures"):
        rules_with({"validator": "mine"})


def test_settings_are_checked_and_given_their_defaults(offer):
    offer(settings_schema={"size": {"type": "integer"}, "gap": {"type": "number", "default": 0.1}})
    assert rules_with({"validator": "mine", "size": 3}).look.criteria[0].settings == {"size": 3, "gap": 0.1}
    for criterion, message in (
        ({"validator": "mine"}, "size` is missing"),
        ({"validator": "mine", "sise": 3}, "Did you mean `size`"),
        ({"validator": "mime"}, "not installed. Did you mean `mine`"),
    ):
        with pytest.raises(PlanError, match=message):
            rules_with(criterion)


def test_what_is_kept_between_looks_changes_no_result():
    rng = np.random.default_rng(0)
    (y, previous, _), site = patients(rng, 400), np.arange(400) % 2
    criteria = (NON_INFERIOR | {"metric": name} for name in ("auroc", "brier", "specificity_at_threshold"))
    suite = rules_with(*criteria, operating_threshold=0.3, subgroups={"by": ["site"], "max_drop": 0.1}).look
    kept = Scores(previous)
    for labels in (y, 1 - y):
        cohort = trial_of(labels, previous, site=site).cohort
        for candidate in rng.random((2, 400)):
            warm = suite.measure(Trial(cohort, Scores(candidate), kept), LEVEL)
            assert warm == suite.measure(trial_of(labels, candidate, previous, site=site), LEVEL)
