"""How many of its own rows an agent may have scored, and what kind of change its model may be called."""

from dataclasses import replace

import pytest

from medagentrx import InputError
from medagentrx.outcomes.tasks.graded import Graded
from medagentrx.outcomes.tasks.segmentation import Segmentation
from medagentrx.plan.model import HeldModel, ModelSpec, Modification
from medagentrx.protocol import baselines, declared_change
from medagentrx.protocol.evidence.references import Conditions, ScoresRef
from medagentrx.protocol.revisions import adopt
from medagentrx.protocol.state import LedgerState
from tests.protocol.books import OTHER, SECOND, TODAY, Books, checks, inputs
from tests.protocol.journal import folded
from tests.protocol.test_fold import planned


def lending(rows=10, required=True, revision=1):
    model = {"inputs": ["age"], "required": required, "current": {"sha256": OTHER}}
    return planned(plan={"id": "TEST", "revision": revision}, model=model, guard={"max_baseline_rows": rows})


def test_baseline_rows_run_out_exactly():
    state = folded([adopt(LedgerState(), plan := lending(), "commitment")])
    for rows, left in ((1, 9), (9, 0)):
        for wrong in (0, rows + left + 1):
            with pytest.raises(InputError, match=f"leaves {rows + left}"):
                baselines.paid(state, plan, wrong, TODAY, None)
        state.enter(baselines.paid(state, plan, rows, TODAY, None))
        assert baselines.rows_left(state, plan) == left
    assert baselines.rows_left(state, lending(4)) == 0


@pytest.mark.parametrize("revised", [False, True])
def test_no_row_is_scored_once_agents_have_had_the_locked_inputs(revised):
    state = folded([adopt(LedgerState(), plan := lending(required=False), "commitment")])
    if revised:
        state.enter(adopt(state, plan := lending(revision=2)))
    assert baselines.rows_left(state, plan) == 0
    with pytest.raises(InputError, match="tables of scores"):
        baselines.paid(state, plan, 1, TODAY, None)


def shown(digest, family, unread=(), **more):
    conditions = Conditions(family=(*family,), unread=unread)
    return ScoresRef(digest, model=digest, inputs=("age", "sex"), conditions=conditions, **more)


@pytest.mark.parametrize("pinned", [False, True])
@pytest.mark.parametrize(
    ("old", "new", "refused"),
    [
        ((["forest"],), (["forest"],), False),
        ((["forest"],), (["trees"],), False),
        ((["forest"],), (["boosted trees"],), True),
        ((["forest"],), (["forest", "linear model"],), True),
        ((["forest", "linear model"],), (["forest"],), True),
        ((["forest"],), (["forest", "ensemble"],), True),
        ((["forest"],), (["unrecognised code"],), False),
        ((["forest"],), ([],), False),
        ((["forest"], ("sex",)), (["forest"],), True),
        ((["forest"],), (["forest"], ("sex",)), True),
        ((["forest"], ("sex",)), (["forest"], None), False),
    ],
)
def test_a_retraining_keeps_the_family_and_the_inputs(old, new, refused, pinned):
    books = Books(model=ModelSpec(("age", "sex"), current=HeldModel(OTHER, ("age", "sex"))))
    previous, request = shown(OTHER, *old, release=0), books.request(model_sha256=SECOND)
    if pinned:
        books.pin(inputs(previous=previous, candidate=None))
    found = declared_change.refusals(
        books.state, books.plan, request, shown(SECOND, *new), None if pinned else previous
    )
    assert checks(found) == ["PLAN-002"] * refused


def serving(*old):
    kinds = (
        Modification("M1", "retrain_same_architecture", True),
        Modification("M2", "new_architecture", False),
    )
    books = Books(
        model=ModelSpec(("age", "sex"), current=HeldModel(OTHER, ("age", "sex"))), modifications=kinds
    )
    books.pin(inputs(previous=shown(OTHER, *old, release=0), candidate=None))
    return books


@pytest.mark.parametrize(
    ("declared", "old", "new", "checked"),
    [
        ("M1", (["forest"],), (["forest"],), True),
        ("M1", (["forest"],), (["forest", "linear model"],), False),
        ("M1", (["trees"],), (["trees"],), False),
        ("M1", (["forest"],), (["forest"], None), False),
        ("M1", (["forest"], None), (["forest"],), False),
        ("M1", (["forest"], ("sex",)), (["forest"],), False),
        ("M1", (["forest"],), (["forest"], ("sex",)), False),
        ("M2", (["forest"],), (["linear model"],), True),
        ("M2", (["forest"],), (["forest"],), False),
        ("M2", ([],), (["forest"],), False),
    ],
)
def test_a_certificate_calls_a_change_checked_only_if_both_models_showed_it(declared, old, new, checked):
    books = serving(*old)
    request = books.request("check", model={"modification_id": declared}, model_sha256=SECOND)
    assert declared_change.of_check(books.state, books.plan, request, shown(SECOND, *new)).checked is checked


@pytest.mark.parametrize(
    ("method", "declared", "digest", "old", "refused"),
    [
        (4, "M1", SECOND, ["forest"], True),
        (3, "M1", SECOND, ["forest"], False),
        (4, "M9", SECOND, ["forest"], False),
        (4, "M1", None, ["forest"], False),
        (4, "M1", SECOND, [], False),
    ],
)
def test_a_declaration_is_judged_only_where_there_is_something_to_judge(
    method, declared, digest, old, refused
):
    books = serving(old)
    request = books.request(model={"modification_id": declared}, model_sha256=digest)
    state, candidate = replace(books.state, method=method), shown(SECOND, ["linear model"])
    assert checks(declared_change.refusals(state, books.plan, request, candidate)) == ["PLAN-002"] * refused


def test_a_candidate_need_not_keep_an_input_that_the_plan_has_withdrawn():
    books = serving(["forest"])
    candidate = replace(shown(SECOND, ["forest"]), inputs=("age",))
    assert [
        *declared_change.refusals(books.state, books.plan, books.request(model_sha256=SECOND), candidate)
    ] == []


def test_after_a_release_a_retraining_is_of_the_released_model():
    books = Books()
    books.check(1, inputs(candidate=shown(OTHER, ["forest"])), model_sha256=OTHER)
    request = books.request(model_sha256=SECOND)
    found = declared_change.refusals(books.state, books.plan, request, shown(SECOND, ["linear model"]))
    assert checks(found) == ["PLAN-002"]


def test_rows_are_scored_only_by_a_held_model_that_gives_no_masks_and_takes_no_scores():
    plan, text, masks = lending(), Graded.of({"grader": "exact"}), Segmentation()
    assert baselines.why_not(plan) is baselines.why_not(replace(plan, outcome=text)) is None
    assert "no masks" in baselines.why_not(replace(plan, outcome=masks))
    assert "no masks" in baselines.why_no_rehearsal(replace(plan, outcome=masks))
    assert "does not hold" in baselines.why_not(replace(plan, model=ModelSpec(("age",))))
    assert "tables of scores" in baselines.why_not(lending(required=False))


def test_no_row_is_scored_after_a_plan_that_named_no_model():
    state = folded([adopt(LedgerState(), planned(plan={"id": "TEST", "revision": 1}), "commitment")])
    state.enter(adopt(state, plan := lending(revision=2)))
    assert baselines.rows_left(state, plan) == 0
