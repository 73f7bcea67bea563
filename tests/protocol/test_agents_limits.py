"""How many of its own rows an agent may have scored, and what kind of change its model may be called."""

import pytest

from medagentrx import InputError
from medagentrx.plan.model import HeldModel, ModelSpec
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
