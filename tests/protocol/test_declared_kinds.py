"""What a model's family and inputs say of the kind of change that was declared."""

from dataclasses import replace

import pytest

from medagentrx.plan.model import Modification
from medagentrx.protocol import admission, declared_change, nominations
from medagentrx.protocol.evidence.references import Conditions, ScoresRef
from tests.protocol.books import OTHER, SECOND, Books, checks, inputs
from tests.protocol.test_nominees import asked


def model(*family, digest=SECOND, **more):
    shown = Conditions(family=family, unread=())
    return ScoresRef(digest[:4], model=digest, inputs=("age",), conditions=shown, **more)


def serving(kind="retrain_same_architecture"):
    books = Books(modifications=(Modification("M1", kind, automatic=True),))
    books.pin(inputs(previous=model("linear", digest=OTHER, release=0)))
    return books


@pytest.mark.parametrize(
    ("ours", "theirs", "differs"),
    [
        (["trees"], ["forest"], False),
        (["trees"], ["linear"], True),
        (["linear"], ["unrecognised code"], False),
        (["linear", "unrecognised code"], ["forest"], True),
    ],
)
def test_families_differ_only_in_what_both_models_show(ours, theirs, differs):
    assert declared_change.is_another_family(frozenset(ours), frozenset(theirs)) is differs
    assert declared_change.is_another_family(frozenset(theirs), frozenset(ours)) is differs


@pytest.mark.parametrize(("family", "refused"), [("linear", []), ("forest", ["PLAN-002"])])
def test_a_retrain_of_another_family_is_neither_looked_at_nor_nominated(family, refused):
    books, candidate = serving(), model(family)
    request = books.request(model_sha256=SECOND)
    assert checks(admission.candidate_refusals(books.state, books.plan, request, candidate)) == refused
    nominee = replace(asked(), candidate=candidate)
    assert checks(nominations.refusals(books.state, books.plan, nominee)) == refused


@pytest.mark.parametrize(("kind", "checked"), [("retrain_same_architecture", True), ("fine_tune", False)])
def test_a_like_family_proves_a_retrain_and_no_other_kind(kind, checked):
    books = serving(kind)
    found = declared_change.of_check(books.state, books.plan, books.request("check"), model("linear"))
    assert found.checked is checked
    unlisted = books.request("check", model={"modification_id": "M9"})
    assert declared_change.of_check(books.state, books.plan, unlisted, model("linear")) is None


def test_agents_are_told_what_is_in_service():
    assert declared_change.in_service(serving().state) == "linear, reading age"


def test_inputs_are_not_compared_with_a_model_that_does_not_show_them():
    books, silent = Books(), Conditions(family=("linear",))
    books.pin(inputs(previous=replace(model(digest=OTHER, release=0), conditions=silent)))
    assert not admission.candidate_refusals(
        books.state, books.plan, books.request(model_sha256=SECOND), model("linear")
    )
    assert declared_change.in_service(books.state) == "linear"


def test_a_check_records_what_it_found_of_the_declaration_and_a_look_does_not():
    books, read = serving(), inputs(candidate=model("linear"))
    assert books.look(read=read).change is None and books.check(read=read).change.checked
