"""After a decline, no pass releases a model without a person."""

from dataclasses import replace

import pytest

from medagentrx import InputError
from medagentrx.criteria.label_free.verdict import Reason
from medagentrx.plan.model import ApprovalSpec
from medagentrx.protocol import after_a_decline, approvals, declines, revisions
from medagentrx.protocol.changes import CORRECTED
from medagentrx.protocol.people import statement
from medagentrx.protocol.records import Change, Decline
from medagentrx.protocol.state import LedgerState
from tests.protocol.books import TODAY, inputs
from tests.protocol.journal import folded
from tests.protocol.test_approvals import KEYS, Desk, named
from tests.protocol.test_signed_revisions import propose, revised

ANOTHER = inputs(candidate="another")


def numbered(**changes):
    desk = Desk(max_updates=8, **changes)
    desk.state = folded([desk.state.adoption])
    return desk


def declined(desk=None, caller=None):
    desk = desk or numbered()
    entry = desk.state.held[desk.passed().look].entry
    desk.state.enter(declines.decline(desk.state, desk.plan, entry, None, "Lead", "No.", TODAY, None, caller))
    return desk, entry


def said(state, read):
    return [each.message.split()[0] for each in after_a_decline.holds(state, read)]


def test_the_declined_model_is_held_once_and_so_is_any_other():
    desk, _ = declined()
    assert (said(desk.state, inputs()), said(desk.state, ANOTHER)) == (["This"], ["Another"])
    assert desk.passed(0.01, ANOTHER).verdict == "PENDING"


def test_an_earlier_method_holds_neither():
    state = replace(declined()[0].state, method=3)
    assert (said(state, inputs()), said(state, ANOTHER)) == ([], [])


def test_after_the_next_release_only_the_declined_model_is_held():
    desk, _ = declined()
    desk.approve(desk.passed(0.01, ANOTHER), "Officer")
    assert (said(desk.state, inputs()), said(desk.state, inputs(candidate="third"))) == (["This"], [])


def test_a_decline_after_the_last_release_holds_the_next_model_too():
    desk = numbered()
    desk.passed(0.01, ANOTHER)
    declined(desk)
    assert said(desk.state, inputs(candidate="third")) == ["Another"]


def test_a_declined_check_says_so_to_whoever_would_sign_it():
    desk, entry = declined()
    with pytest.raises(InputError, match="That check has ended"):
        approvals.waiting(desk.state, entry)


@pytest.mark.parametrize(("caller", "counts"), [(None, True), ("Lead", True), ("lead", True), ("bot", False)])
def test_without_keys_only_the_decliners_own_account_sets_a_decline_aside(caller, counts):
    desk, _ = declined(caller="lead")
    asked = desk.state, desk.plan, desk.passed().look, "Lead", "Mended.", TODAY, None, caller
    if counts:
        assert approvals.approve(*asked).releases
    else:
        with pytest.raises(InputError, match="in their name"):
            approvals.approve(*asked)


def test_nobody_else_approves_before_the_decliner():
    desk, _ = declined()
    with pytest.raises(InputError, match="before anyone else"):
        desk.approve(desk.passed(), "Officer")


def test_a_declined_revision_holds_no_model():
    desk = numbered()
    desk.state.enter(Decline("Lead", "No.", TODAY, None, 2))
    assert said(desk.state, inputs()) == []


@pytest.mark.parametrize(("revision", "reason", "fault"), [(2, "No.", "one thing"), (None, " ", "reason")])
def test_a_decline_names_one_thing_and_a_reason(revision, reason, fault):
    desk = numbered()
    entry = desk.state.held[desk.passed().look].entry
    with pytest.raises(InputError, match=fault):
        declines.decline(desk.state, desk.plan, entry, revision, "Lead", reason, TODAY, None)


def test_without_keys_whoever_corrected_the_records_cannot_approve_under_another_name(monkeypatch):
    desk, change = numbered(), Change("update", "Custodian", "Mended.", TODAY, caller="custodian")
    monkeypatch.setattr(approvals, "corrections_of", lambda *_: {1: change})
    held = desk.state.held[look := desk.passed().look]
    desk.state.held[look] = replace(
        held, result=replace(held.result, warnings=(Reason(CORRECTED, "Mended."),))
    )
    asked = desk.state, desk.plan, look, "Lead", "Read.", TODAY, None
    with pytest.raises(InputError, match="changed the records"):
        approvals.approve(*asked, "custodian")
    assert approvals.approve(*asked, "lead").releases


def test_a_key_vouches_for_its_owner_whichever_account_carries_the_signature():
    desk = numbered(approvals=named(1))
    entry = desk.state.held[desk.passed().look].entry
    no = statement(declines.subject_of(desk.state, entry, None), "Lead", "No.", "decline")
    signed = KEYS["Lead"].sign(no).hex()
    desk.state.enter(declines.decline(desk.state, desk.plan, entry, None, "Lead", "No.", TODAY, signed))
    again = desk.passed(caller="scientist")
    asked = again.look, "Lead", "Read.", TODAY, desk.signature(again, "Lead"), "scientist"
    assert approvals.approve(desk.state, desk.plan, *asked).releases


def test_a_declined_check_leaves_a_waiting_revision_alone():
    state = folded([revisions.adopt(LedgerState(), revised(), "commitment")])
    propose(state)
    state.enter(Decline("Lead", "No.", TODAY, 1, None))
    assert state.proposal.revision.revision == 2
    state.enter(Decline("Lead", "No.", TODAY, None, 2))
    assert state.proposal is None


def test_once_the_decliner_has_approved_others_do_so_from_their_own_accounts():
    desk, _ = declined(numbered(approvals=ApprovalSpec(2)))
    desk.approve(again := desk.passed(), "Lead")
    assert approvals.approve(desk.state, desk.plan, again.look, "Officer", "Read.", TODAY, None, "o").releases


def test_a_key_signs_for_corrected_records_even_through_the_correctors_account(monkeypatch):
    desk = numbered(approvals=named(1))
    change = Change("update", "Custodian", "Mended.", TODAY, caller="custodian")
    monkeypatch.setattr(approvals, "corrections_of", lambda *_: {1: change})
    held = desk.state.held[look := desk.passed().look]
    result = replace(held.result, warnings=(Reason(CORRECTED, "Mended."),))
    desk.state.held[look] = replace(held, result=result)
    asked = look, "Lead", "Read.", TODAY, desk.signature(result, "Lead"), "custodian"
    assert approvals.approve(desk.state, desk.plan, *asked).releases
