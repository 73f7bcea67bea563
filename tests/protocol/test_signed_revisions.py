"""A looser plan comes into force only with the signatures that the plan in force asks for."""

from dataclasses import replace

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ledger_store.head import public_hex
from medagentrx import InputError, PlanError
from medagentrx.protocol import declines, revisions
from medagentrx.protocol.holds import Declined
from medagentrx.protocol.people import checked_name, checked_reason, statement
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.records import Adoption, Decline, Endorsement, Proposal
from medagentrx.protocol.state import LedgerState
from tests.protocol.books import TODAY, Books, inputs
from tests.protocol.journal import Journal, folded
from tests.protocol.test_approvals import KEYS
from tests.protocol.test_fold import planned
from tests.support import AUROC

APPROVERS = {name: public_hex(key) for name, key in KEYS.items()}


def revised(revision=1, margin=0.02, needed=2, **top):
    return planned(
        plan={"id": "TEST", "revision": revision},
        criteria=[AUROC | {"margin": margin}],
        approvals={"loosening": needed, "approvers": APPROVERS},
        **top,
    )


@pytest.fixture
def state():
    return folded([revisions.adopt(LedgerState(), revised(), "commitment")])


def propose(state, plan=None, by="Scientist", caller=None):
    state.enter(record := revisions.revise(state, plan or revised(2, 0.05), by, "Too strict.", caller))
    return record


def sign(state, by, key=None, reason="Agreed."):
    said = statement(revisions.subject_of(state, state.proposal), by.strip(), reason)
    signed = Endorsement(by, reason, TODAY, KEYS[key or by].sign(said).hex())
    state.enter(record := revisions.endorse(state, signed))
    return record


def test_the_plan_in_force_says_how_many_must_sign(state):
    looser = revised(2, 0.05, needed=1)
    assert [revisions.signatures_needed(state, plan) for plan in (looser, revised(2, 0.01))] == [2, 0]
    assert (
        revisions.signatures_needed(LedgerState(), looser),
        revisions.loosened(LedgerState(), looser),
    ) == (
        0,
        (),
    )
    assert revisions.signatures_needed(replace(state, method=2), looser) == 0


def test_a_stricter_plan_is_in_force_at_once(state):
    unnamed = revisions.revise(state, revised(2, 0.01), None, None)
    named = revisions.revise(state, revised(2, 0.01), " Lead ", "Safer.", "token")
    assert isinstance(unnamed, Adoption)
    assert named == replace(unnamed, by="Lead", reason="Safer.", caller="token")


def test_the_last_signature_puts_a_looser_plan_in_force(state):
    assert isinstance(propose(state), Proposal)
    assert isinstance(sign(state, "Lead"), Proposal)
    assert (state.adoption.revision, Books.status(with_state(state), "proposed_revision")) == (1, 2)
    assert [each.by for each in sign(state, "Officer").approvals] == ["Lead", "Officer"]
    assert (state.adoption.revision, state.proposal) == (2, None)
    with pytest.raises(InputError, match="No revision of the plan is waiting"):
        revisions.endorse(state, Endorsement("Lead", "Agreed.", TODAY, ""))


def with_state(state):
    books = Books()
    books.state, books.plan = state, plan_of(state.adoption)
    return books


@pytest.mark.parametrize(
    ("by", "key", "reason", "message"),
    [
        ("Lead", "Lead", "Again.", "has approved this revision already"),
        ("statistician ", "Statistician", "Mine.", "asked for this revision"),
        ("Officer", "Lead", "Agreed.", "not signed with the key"),
        ("Officer", "Officer", " ", "Give a `reason`"),
    ],
)
def test_an_approval_counts_only_from_another_approver_with_their_key(state, by, key, reason, message):
    propose(state, caller="Statistician")
    sign(state, "Lead")
    with pytest.raises(InputError, match=message):
        sign(state, by, key, reason)


@pytest.mark.parametrize(
    ("by", "reason", "caller", "message"),
    [
        (None, "Too strict.", None, "Give your name"),
        ("Scientist", None, None, "Give your name"),
        ("Lead", "Too strict.", "Officer", "leaves 1 of the plan's approvers"),
    ],
)
def test_a_proposal_needs_a_name_a_reason_and_enough_others(state, by, reason, caller, message):
    with pytest.raises(InputError, match=message):
        revisions.revise(state, revised(2, 0.05), by, reason, caller)


def test_one_number_names_one_proposal(state):
    assert propose(state) == propose(state)
    with pytest.raises(InputError, match=r"Raise `plan\.revision` to 3"):
        propose(state, revised(2, 0.06))
    state.method = 3
    assert isinstance(propose(state, revised(2, 0.06)), Proposal)


def test_a_draft_that_was_proposed_cannot_be_signed_once_the_plan_has_been_used(state):
    propose(state, revised(1, 0.05))
    with_state(state).look()
    with pytest.raises(PlanError, match="must rise above 1"):
        sign(state, "Lead")


@pytest.mark.parametrize(("added", "checked"), [(True, True), (True, False), (False, True)])
def test_added_patients_whom_a_check_has_read_bring_no_new_alpha(added, checked):
    books, name = Journal(), "e" * 64
    books.add(name) if added else books.pin(inputs(name))
    if checked:
        books.check(read=books.on(name))
    sets = {"release_test_set": {"sha256": name, "max_evaluations": 5}}
    renewed, later = (planned(plan={"id": "TEST", "revision": n}, data=sets) for n in (2, 3))
    if added and checked:
        with pytest.raises(PlanError, match="Only fresh ones bring new alpha"):
            revisions.adopt(books.state, renewed)
    else:
        books.enter(revisions.adopt(books.state, renewed))
        books.check(read=books.on(name))
        assert revisions.adopt(books.state, later).revision == 3


def test_the_longest_name_and_reason():
    assert (checked_name("a" * 200), checked_reason("a" * 2000, "why")) == ("a" * 200, "a" * 2000)
    with pytest.raises(InputError, match="1 to 200 "):
        checked_name("a" * 201)
    with pytest.raises(InputError, match="1 to 2,000 "):
        checked_reason("a" * 2001, "why")


def test_no_number_of_a_revision_is_used_twice(state):
    assert (revisions.next_number(LedgerState()), revisions.next_number(state)) == (1, 2)
    state.declines = tuple(
        Declined(3, "", Decline("Lead", "No.", TODAY, revision=each)) for each in (None, 7)
    )
    assert revisions.next_number(state) == 8
    propose(state)
    with pytest.raises(InputError, match="Revision 2 is the one that waits"):
        revisions.waiting(state, None)


@pytest.mark.parametrize(
    ("key", "margin", "only"), [("passkey", 0.02, True), ("passkey", 0.05, False), ("a key", 0.02, False)]
)
def test_an_enrolment_gives_one_person_a_passkey_and_changes_nothing_else(
    state, monkeypatch, key, margin, only
):
    plan = planned(
        plan={"id": "TEST", "revision": 2},
        criteria=[AUROC | {"margin": margin}],
        approvals={
            "loosening": 2,
            "approvers": APPROVERS | {"Newcomer": public_hex(Ed25519PrivateKey.generate())},
        },
    )
    proposal = propose(state, plan)
    monkeypatch.setattr(revisions.Passkey, "of", lambda _: key if key == "passkey" else None)
    assert revisions.only_enrols(state, proposal) is only


def declined_by(state, key):
    said = statement(declines.subject_of(state, None, 2), name := min(KEYS), "No.", "decline")
    return declines.decline(state, revised(), None, 2, name, "No.", TODAY, key and KEYS[key].sign(said).hex())


@pytest.mark.parametrize("key", [None, max(KEYS)])
def test_a_decline_needs_its_approvers_own_signature(state, key):
    propose(state)
    with pytest.raises(InputError):
        declined_by(state, key)


def test_a_declined_revision_is_neither_signed_nor_asked_for_again(state):
    propose(state)
    state.enter(declined_by(state, min(KEYS)))
    with pytest.raises(InputError, match="no longer waits"):
        revisions.waiting(state, 2)
    with pytest.raises(InputError, match=r"raise `plan\.revision` to 3"):
        propose(state)
