"""What the ledger keeps of each agent: its nominees, their limit, and the bits that it has heard."""

from dataclasses import replace
from math import log2

import pytest

from medagentrx import InputError
from medagentrx.plan.model_meta import ModelMeta
from medagentrx.protocol import nominations
from medagentrx.protocol.evidence.references import ManifestRef, ScoresRef
from medagentrx.protocol.records import Nomination
from tests.protocol.books import OTHER, SECOND, TODAY, Books, inputs


def asked(digest=SECOND, version="2", **meta):
    model = ModelMeta(version=version, modification_id="M1", **meta)
    candidate = digest and ScoresRef("made-up rows", model=digest)
    return Nomination(model, "Best so far.", "", 0, TODAY, caller="agent", candidate=candidate)


def nominate(books, *arguments):
    books.state.enter(asked(*arguments))
    return books.state.agents.nominees[-1]


@pytest.mark.parametrize("renew", [Books.revise, Books.check])
def test_an_agent_has_ten_nominations_until_a_check_or_a_revision(renew):
    books = Books()
    for _ in range(10):
        books.state.enter(nominations.accepted(books.state, books.plan, asked()))
    books.look()
    with pytest.raises(InputError, match="nominated 10 models"):
        nominations.accepted(books.state, books.plan, asked())
    renew(books)
    assert nominations.accepted(books.state, books.plan, asked()).plan == books.plan.digest


def test_a_nominee_waits_until_its_own_check_or_another_release():
    books = Books()
    _, other = nominate(books), nominate(books, OTHER, "3")
    books.check(-1, model_sha256=SECOND)
    assert books.state.agents.waiting == (other,)
    books.check(1, inputs(candidate="third"), model={"version": "4"})
    assert books.state.agents.waiting == ()


def test_a_nominee_shows_only_the_looks_at_its_own_bytes():
    books = Books()
    for slack, digest in ((1, SECOND), (-1, SECOND), (1, OTHER), (1, None)):
        books.look(slack, caller="agent", model_sha256=digest)
    found = nominate(books), nominate(books, None)
    assert [(each.looks, each.yeses) for each in found] == [(2, 1), (0, 0)]
    books.check(1, inputs(candidate="third"), model={"version": "4"})
    books.state.enter(replace(asked(), release=1))
    assert books.state.agents.nominees[-1].looks == 0


def test_an_agents_bits_rest_on_its_own_replies_or_its_own_forecast():
    books = Books()
    books.look(1, caller="another")
    for slack in (1, 1, -1):
        books.look(slack, caller="agent")
    books.conclude(books.reserve("look", caller="agent"), 1, chances={"allowed": 0.25})
    books.check(-1, caller="agent")
    expected = [-log2(chance) for chance in (1 / 2, 3 / 4, 1 / 6, 1 / 4)]
    assert [each.bits for each in books.state.agents.heard["agent"]] == pytest.approx(expected)


@pytest.mark.parametrize("wrong", [asked(None), asked(recalibration={"method": "platt"})])
def test_a_nominee_is_either_a_model_or_a_recalibration(wrong):
    books = Books()
    with pytest.raises(InputError, match="one of the two"):
        nominations.accepted(books.state, books.plan, wrong)


def test_a_nominee_needs_the_card_that_its_check_will():
    books = Books(card_required=True)
    with pytest.raises(InputError, match="DOC-001"):
        nominations.accepted(books.state, books.plan, asked())


def test_a_model_unlike_a_recalibration_can_be_checked_after_another_release():
    books = Books()
    nominate(books)
    books.check(1, model={"version": "4"})
    assert nominations.nominated(books.state, 1) == asked()


def test_a_nominees_manifest_is_kept_as_evidence_whole():
    manifest = ManifestRef(3, keys={"row_id": "ids"}, labels="labels", scores="fitted")
    assert {"ids", "labels", "fitted"} <= {*replace(asked(), manifest=manifest).digests()}


def test_a_number_that_was_never_given_is_not_said_to_be_lost():
    nominate(books := Books())
    with pytest.raises(InputError, match="There is no nominee 2"):
        nominations.nominated(books.state, 2)


def test_a_note_is_one_printable_line_of_limited_length():
    assert [*map(nominations.checked_note, ("a", "a\nb", "a" * 2000))] == ["a", "a b", "a" * 2000]
    for note in ("", "a" * 2001, "a\x1b[2J"):
        with pytest.raises(InputError, match="Give a `note`"):
            nominations.checked_note(note)
