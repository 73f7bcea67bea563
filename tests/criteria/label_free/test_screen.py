from dataclasses import replace

import numpy as np
import pytest

from medagentrx import InputError
from medagentrx.criteria import Finding, LabelFreeValidator, Screening, Severity
from medagentrx.criteria.label_free.balance import imbalances, mean_difference
from medagentrx.criteria.label_free.screen import screen
from medagentrx.criteria.label_free.verdict import Verdict, ids_of, verdict_of
from medagentrx.outcomes.cohort import Rows
from medagentrx.outcomes.trial import Training
from medagentrx.plan.model_meta import ModelMeta
from tests.criteria.trials import text
from tests.plan.plans import rules_with

META = ModelMeta("2", "M1")
SCREENING = Screening(Rows(text("ab"), {"patient": text([1, 2])}), np.array([0.1, 0.2]))
CARD = {"update_procedures": {"require_model_card_update": True, "model_card_fields": ["limits"]}}


def test_every_failure_is_told_at_once():
    data = {"forbid_overlap_on": ["patient"], "training_inclusion": {"field": "age", "op": "ge", "value": 18}}
    training = Training(1, {"patient": text([2]), "age": text([7])})
    screened = screen(rules_with(top=CARD, data=data).look, replace(SCREENING, training=training), META)
    assert ids_of(screened.failures) == ("DATA-002", "DATA-003", "DOC-001")


def test_a_check_of_training_rows_is_never_skipped_for_want_of_a_manifest():
    with pytest.raises(InputError, match="manifest"):
        screen(rules_with(data={"forbid_overlap_on": ["patient"]}).look, SCREENING, META)


@pytest.mark.parametrize(("limits", "filled"), [("Adults only", True), (0, True), (" ", False), ([], False)])
def test_the_card_needs_its_fields_filled(limits, filled):
    meta = replace(META, previous_version="1", trained_at="2026-01-01", card={"limits": limits})
    failures = screen(rules_with(top=CARD).look, SCREENING, meta).failures
    assert ["card.limits" in each.message for each in failures] == ([] if filled else [True])


@pytest.mark.parametrize(
    ("inspect", "failed"),
    [
        (lambda *_: Finding(Severity.LOW, "Mild."), ()),
        (lambda *_: Finding(Severity.MEDIUM, "Worse."), ("mine",)),
        (lambda *_: 1 / 0, ("mine",)),
        (lambda *_: Finding(Severity.INFO, "Unrecordable.", figures={"x": float("nan")}), ("mine",)),
    ],
)
def test_a_label_free_validator_fails_at_its_severity_or_when_it_breaks(inspect, failed):
    suite = rules_with().look
    kind = type("Mine", (LabelFreeValidator,), {"name": "mine", "inspect": inspect})
    screened = screen(replace(suite, label_free=(kind({}, suite.plan, Severity.MEDIUM),)), SCREENING, META)
    assert (ids_of(screened.failures), screened.findings[0].validator) == (failed, "mine")


def test_leaving_the_plan_outranks_failing():
    assert verdict_of([]) == Verdict.ACCEPTED
    assert verdict_of(["DATA-002", "a validator"]) == Verdict.FAILED
    assert verdict_of(["PERF-001", "DATA-003"]) == Verdict.OUTSIDE_PLAN


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (np.array([1.0, 2, 3]), np.array([2.0, 3, 4]), 1),
        (np.ones(4), np.ones(4), 0),
        (np.ones(4), np.array([1, 1, np.nan, np.nan]), 2**0.5),
        (text("aabb"), text("aaaa"), 2**0.5),
    ],
)
def test_balance_covers_values_missingness_and_levels(a, b, expected):
    assert mean_difference(a, b) == pytest.approx(expected)


def test_only_shared_features_that_differ_are_named():
    x = np.arange(10.0)
    rows = Rows(text(range(10)), features={"age": x, "pulse": x, "ours": x})
    (reason,) = imbalances(Training(10, features={"age": x + 3, "pulse": x + 0.1}), rows)
    assert reason.check == "DATA-005"
    assert "in: age (0.99)." in reason.message
