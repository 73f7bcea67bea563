"""Models that the guard runs: what is refused, what fails without labels, and which is the comparator."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pandas as pd
import pytest

from medagentrx import PlanError
from medagentrx.criteria.measurement import Finding, Severity
from medagentrx.criteria.suite import Suite
from medagentrx.plan.loader import parse_plan
from medagentrx.plan.model import HeldModel, ModelSpec
from medagentrx.protocol.evidence.references import ScoresRef, SetRef
from medagentrx.protocol.revisions import adopt
from medagentrx.protocol.screening import screened
from tests.protocol.books import LOCKED, OTHER, RELEASE_SET, SEALED, SECOND, Books, checks, inputs
from tests.support import plan_for

FIRST = ScoresRef("v0", release=0, model=OTHER, inputs=("age",))
NEW = ScoresRef("new", model=SECOND, inputs=("age", "sex"))


def columns(**digests):
    return SetRef(LOCKED, features={"age": "1", "sex": "2", "stay": "3"} | digests)


@pytest.mark.parametrize(
    ("required", "model", "refused"), [(True, None, ["PLAN-005"]), (True, SECOND, []), (False, None, [])]
)
def test_a_plan_may_refuse_a_table_of_scores(required, model, refused):
    assert Books(model=ModelSpec(("age",), required)).refused(model_sha256=model) == refused


@pytest.mark.parametrize(
    ("candidate", "refused"),
    [
        (None, []),
        (NEW, []),
        (replace(NEW, unscored="not run"), []),
        (replace(NEW, unscored="not run", unapproved=("stay",)), ["PLAN-005"]),
        (replace(NEW, unscored="unsteady on made-up rows"), ["MODEL-002"]),
        (replace(NEW, unscored="unsteady"), []),
    ],
)
def test_only_a_fault_on_made_up_rows_is_refused_for_free(candidate, refused):
    assert Books().refused(read=inputs(candidate=candidate)) == refused


def validator(name, reads):
    """Its summary is the part of the screening that it reads."""
    return SimpleNamespace(
        name=name,
        fail_at="BLOCKER",
        inspect=lambda screening: Finding(Severity.BLOCKER, getattr(screening, reads)),
    )


def screen(candidate, *validators):
    books = Books()
    rules = SimpleNamespace(look=Suite(books.plan, (), validators))
    trial = SimpleNamespace(
        cohort=SimpleNamespace(rows="rows", task=books.plan.outcome),
        candidate=SimpleNamespace(values="scores"),
        training=None,
    )
    return screened(rules, books.request(), inputs(candidate=candidate), trial)


@pytest.mark.parametrize(
    ("unscored", "failed"), [("not run", []), ("failed", ["MODEL-001"]), ("unsteady", ["MODEL-002"])]
)
def test_a_model_without_scores_is_judged_by_all_that_needs_none(unscored, failed):
    found = screen(replace(NEW, unscored=unscored), validator("a", "rows"), validator("b", "candidate"))
    assert checks(found.failures) == ["a", *failed]
    assert [(each.validator, each.severity) for each in found.findings] == [("a", "BLOCKER"), ("b", "INFO")]
    assert found.findings[0].summary == "rows"


@pytest.mark.parametrize("candidate", [NEW, None])
def test_scores_that_are_there_are_shown_to_a_validator(candidate):
    assert [str(each) for each in screen(candidate, validator("b", "candidate")).failures] == ["b: scores"]


@pytest.mark.parametrize(
    ("now", "stale"),
    [
        (columns(), False),
        (columns(stay="mended"), False),
        (SetRef(LOCKED), False),
        (columns(sex="mended"), True),
        (columns(age="mended", sex="mended"), True),
    ],
)
@pytest.mark.parametrize("released", [False, True])
def test_the_model_in_service_is_scored_again_only_once_its_own_input_is_mended(now, stale, released):
    books = Books()
    books.pin(inputs(columns(), FIRST if released else NEW))
    if released:
        books.check(1, inputs(columns(), FIRST, NEW))
    books.revise()
    assert books.state.is_stale(now, "new") == stale
    assert books.refused(read=inputs(now, replace(NEW, scores="again"))) == ([] if stale else ["DATA-006"])


def test_fresh_scores_of_the_model_in_service_close_the_lineage_again():
    books, mended = Books(), columns(age="mended")
    books.pin(inputs(columns(), FIRST))
    books.revise()
    books.pin(inputs(mended, replace(FIRST, scores="again")))
    assert books.state.current(LOCKED) == "again"
    assert books.refused(read=inputs(mended, "weak")) == ["DATA-006"]


@pytest.mark.parametrize("role", ["previous", "anchor"])
@pytest.mark.parametrize(
    ("scored", "first"),
    [
        (FIRST, HeldModel(OTHER, ("age",))),
        (replace(FIRST, release=1), None),
        (replace(FIRST, model=None), None),
    ],
)
def test_the_first_model_is_the_one_that_the_guard_ran_before_any_release(role, scored, first):
    books = Books()
    books.pin(inputs(**{"previous": None, role: scored}))
    assert books.state.first_model == first


def test_the_first_model_stays_the_first():
    books = Books()
    books.pin(inputs(previous=FIRST))
    books.revise()
    books.pin(inputs(SEALED, replace(NEW, release=0)))
    assert books.state.first_model == HeldModel(OTHER, ("age",))


@pytest.mark.parametrize(
    ("model", "refused"),
    [
        (None, False),
        ({}, False),
        ({"current": {"sha256": OTHER}}, False),
        ({"current": {"sha256": OTHER, "inputs": ["age"]}}, False),
        ({"current": {"sha256": OTHER, "inputs": ["sex"]}}, True),
        ({"current": {"sha256": SECOND}}, True),
    ],
)
def test_a_revision_cannot_name_another_first_model_once_one_was_scored(model, refused):
    top = {"max_updates": 2} if model is None else {"model": {"inputs": ["age", "sex"]} | model}
    mapping = plan_for(pd.DataFrame({"row_id": ["a"], "y_true": [1]}), **top)
    books, revised = Books(), parse_plan(json.dumps(mapping).encode(), "plan")
    assert adopt(books.state, revised).plan_digest == revised.digest
    books.pin(inputs(previous=FIRST))
    if refused:
        with pytest.raises(PlanError, match=r"`model\.current` cannot change"):
            adopt(books.state, revised)
    else:
        assert adopt(books.state, revised).plan_digest == revised.digest


@pytest.mark.parametrize(("before", "last", "retired"), [(NEW, "table", True), ("table", NEW, False)])
def test_a_released_model_is_never_a_retired_comparator_since_it_can_be_run_again(before, last, retired):
    books = Books(**RELEASE_SET)
    books.check(1, inputs(OTHER, candidate=before))
    books.check(1, inputs(OTHER, candidate=last))
    assert books.status("look_comparator_retired", "check_comparator_retired") == (retired, retired)


def test_a_column_that_is_mended_and_then_restored_leaves_the_lineage_closed():
    books = Books()
    books.pin(inputs(columns(), FIRST))
    books.revise()
    books.pin(inputs(columns(age="mended"), replace(FIRST, scores="again")))
    books.revise()
    assert books.refused(read=inputs(columns(), FIRST)) == []
    assert books.refused(read=inputs(columns(), "weak")) == ["DATA-006"]
