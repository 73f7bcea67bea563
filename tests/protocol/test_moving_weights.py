"""An endpoint's weights can move, and a model's outputs can be drawn again. Neither buys a second chance."""

from dataclasses import replace

import pytest

from medagentrx.protocol import admission
from medagentrx.protocol.evidence.references import Conditions, ScoresRef
from tests.protocol.books import LOCKED, OTHER, SEALED, SECOND, Books, checks, inputs
from tests.protocol.journal import Journal


def served(scores, canary, model=SECOND, **more):
    return ScoresRef(scores, model=model, conditions=Conditions(canary=canary), **more)


@pytest.mark.parametrize(("canary", "has_moved"), [("first", False), ("second", True)])
def test_a_later_stage_needs_the_weights_of_the_first(canary, has_moved):
    journal = Journal()
    first, later = (journal.on(SEALED, candidate=served("new", each)) for each in ("first", canary))
    began = journal.undecided(read=first)
    found = admission._of_same_candidate(journal.state, replace(began.request, continues=True), later)
    assert ["endpoint's model has changed" in each.message for each in found] == [True] * has_moved


@pytest.mark.parametrize(
    ("model", "canary", "is_taken"),
    [(SECOND, "second", True), (SECOND, "first", False), (SECOND, None, False), (OTHER, "second", False)],
)
def test_the_model_in_service_is_scored_anew_only_if_its_weights_have_moved(model, canary, is_taken):
    books = Books()
    books.pin()
    books.check(1, inputs(candidate=served("new", "first")), model_sha256=SECOND)
    again = inputs(previous=served("again", canary, model, release=1), candidate="next")
    assert (checks(admission.comparator_refusals(books.state, books.plan, again)) == []) is is_taken


def test_the_first_outputs_of_a_model_are_the_ones_that_are_kept():
    books, first = Books(), served("new", "first", outputs="one draw")
    books.pin()
    for candidate in (
        replace(first, outputs=None),
        first,
        replace(first, outputs="another draw"),
        ScoresRef("a table", outputs="given"),
    ):
        books.look(read=inputs(candidate=candidate))
    books.pin()
    assert books.state.pins[LOCKED].drawn == {first.draw: "one draw"}
