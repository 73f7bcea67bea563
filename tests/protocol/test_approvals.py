"""Which passed checks are held, what that costs, and who can release them."""

from dataclasses import replace
from math import log2

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pytest import approx

from ledger_store.head import public_hex
from medagentrx import InputError
from medagentrx.criteria.label_free.verdict import Reason
from medagentrx.plan.model import ApprovalSpec, Frequency
from medagentrx.plan.model_meta import digest_name
from medagentrx.protocol import approvals
from medagentrx.protocol.evidence.references import ScoresRef
from medagentrx.protocol.people import statement
from medagentrx.protocol.records import Approval
from tests.protocol.books import INVESTING, KEY, OVERLAPPING, TODAY, Books, checks, inputs, plan

KEYS = {
    name: Ed25519PrivateKey.from_private_bytes(bytes([number]) * 32)
    for number, name in enumerate(["Lead", "Statistician", "Officer"])
}


def named(release, *names):
    return ApprovalSpec(release, {name: public_hex(KEYS[name]) for name in names or KEYS})


class Desk(Books):
    """A gain of over 0.05 is held."""

    def __init__(self, **changes):
        super().__init__(**{"max_gain": 0.05} | changes)

    def passed(self, gain=0.2, read=None, **request):
        return self.conclude(self.reserve("check", read, **request), 1, gain=gain)

    def signature(self, result, by, reason="Read."):
        return KEYS[by].sign(statement(approvals.subject_of(self.state, result), by, reason)).hex()

    def approve(self, result, by="Lead", reason="Read.", date=TODAY, signature=None):
        record = approvals.approve(self.state, self.plan, result.look, by, reason, date, signature)
        self.state.enter(record)
        return record

    def sign(self, result, by, **more):
        return self.approve(result, by, signature=self.signature(result, by), **more)


@pytest.mark.parametrize(
    ("most", "gain", "release", "holds"),
    [
        (0.05, 0.05, 0, []),
        (0.05, 0.051, 0, ["PERF-008"]),
        (0.05, None, 0, ["PERF-008"]),
        (None, None, 0, []),
        (None, None, 1, ["PLAN-006"]),
        (0.05, 0.05, 1, ["PLAN-006"]),
        (0.05, 0.2, 2, ["PERF-008", "PLAN-006"]),
    ],
)
def test_a_passed_check_is_held_for_its_gain_or_by_the_plan(most, gain, release, holds):
    desk = Desk(max_gain=most, approvals=named(release))
    result = desk.passed(gain)
    verdict = "PENDING" if holds else "ACCEPTED"
    assert (checks(result.warnings), result.verdict, result.told.verdict) == (holds, verdict, verdict)
    assert (result.told.allowed, result.answer.allowed) == (not holds, not holds)
    assert desk.status("updates_used", "alpha_used") == (0 if holds else 1, 0.025)
    assert desk.status("pending_checks") == ((digest_name("2", "new"),) if holds else ())


def test_neither_a_look_nor_a_failed_check_is_held_or_priced_for_its_gain():
    desk = Desk(approvals=named(1))
    results = [desk.look(1), desk.check(-1), desk.conclude(desk.reserve(screened=OVERLAPPING))]
    assert [each.verdict for each in results] == ["ACCEPTED", "FAILED", "FAILED"]
    assert [list(each.chances) for each in results] == [["PERF-001"], ["PERF-001"], []]
    assert ([each.warnings for each in results], desk.state.held) == ([(), (), ()], {})


@pytest.mark.parametrize(
    ("most", "gain", "chance"), [(0.05, 0.2, 0.1), (0.05, None, 0.1), (0.05, 0.01, 0.9), (None, None, 1)]
)
@pytest.mark.parametrize("release", [0, 1])
def test_whether_the_gain_passed_the_limit_is_priced(most, gain, chance, release):
    """The pass itself costs one bit."""
    desk = Desk(max_gain=most, approvals=named(release))
    result = desk.conclude(desk.reserve(), 1, gain=gain, chances={"PERF-001": 0.5})
    assert result.bits == desk.status("surprise_bits") == approx(1 - log2(chance))


@pytest.mark.parametrize(
    ("gain", "carriers", "said"),
    [
        (0.2, {"stay": 0.15, "age": 0.01}, ["is 0.200,", "with `stay` (+0.150), `age` (+0.010)."]),
        (None, {}, ["cannot be estimated", "No single column"]),
    ],
)
def test_a_hold_gives_the_gain_and_the_columns_that_carry_it(gain, carriers, said):
    desk = Desk()
    [warning] = desk.conclude(desk.reserve(), 1, gain=gain, carriers=carriers).warnings
    assert [words for words in said if words not in warning.message] == []


def test_one_approval_releases_on_its_own_day_and_earns_the_return():
    desk, unheld = Desk(**INVESTING, adjusted=False), Desk(**INVESTING, adjusted=False)
    result, _ = desk.passed(), unheld.passed(0.01)
    assert desk.status("alpha_remaining") < unheld.status("alpha_remaining")
    assert desk.approve(result, " Lead ", date="2025-06-01") == Approval(
        1, "Lead", "Read.", "2025-06-01", True
    )
    [update] = desk.state.updates
    assert (update.scores, update.date, update.approvers) == ("new", "2025-06-01", ("Lead",))
    assert desk.status("alpha_remaining", "pending_checks") == (unheld.status("alpha_remaining"), ())


def test_only_the_last_approval_that_is_needed_releases():
    desk = Desk(approvals=named(2))
    result = desk.passed()
    first = desk.sign(result, "Officer")
    assert (first.releases, first.signature) == (False, desk.signature(result, "Officer"))
    assert desk.state.updates == []
    with pytest.raises(InputError, match="approved this check already"):
        desk.approve(result, "OFFICER")
    assert desk.sign(result, "Lead").releases
    assert [each.approvers for each in desk.state.updates] == [("Officer", "Lead")]


@pytest.mark.parametrize("end", [Desk.revise, lambda desk: desk.passed(0.01, inputs(candidate="other"))])
def test_a_held_check_lapses_with_a_revision_or_another_release(end):
    desk = Desk()
    result = desk.passed()
    end(desk)
    with pytest.raises(InputError, match="not waiting"):
        desk.approve(result)
    desk.state.enter(Approval(result.look, "Lead", "Read.", TODAY, True))
    assert "new" not in [each.scores for each in desk.state.updates]


def test_the_release_must_fit_the_period_of_the_last_approval():
    desk = Desk(update_frequency=Frequency("month", 1))
    desk.passed(0.01, date="2025-06-01")
    desk.plan = replace(desk.plan, approvals=named(2))
    result = desk.passed(date="2025-05-31")
    assert not desk.sign(result, "Lead", date="2025-06-30").releases
    with pytest.raises(InputError, match="PLAN-004"):
        desk.sign(result, "Officer", date="2025-06-30")
    assert desk.sign(result, "Officer", date="2025-07-01").releases


@pytest.mark.parametrize("by", ["first asker", "FIRST-TOKEN", "Second  Asker", "second.token"])
def test_whoever_asked_for_a_check_or_finished_it_cannot_approve_it(by):
    desk = Desk()
    result = desk.passed(by="First Asker", caller="first token")
    retry = desk.request("check", by="Second Asker", caller="second token")
    desk.state.enter(replace(result, resumed_by=retry))
    with pytest.raises(InputError, match="asked for this check"):
        desk.approve(result, by)
    assert desk.approve(result).releases


@pytest.mark.parametrize(("field", "longest"), [("by", 200), ("reason", 2000)])
def test_a_name_and_a_reason_are_text_of_a_bounded_length(field, longest):
    desk = Desk()
    result = desk.passed()
    for wrong in (None, 7, "", "  ", "x" * (longest + 1)):
        with pytest.raises(InputError, match=f"`{field}`"):
            desk.approve(result, **{field: wrong})
    for right in ("x", "x" * longest):
        assert getattr(desk.approve(desk.passed(), **{field: right}), field) == right


def test_a_name_is_printable():
    with pytest.raises(InputError, match="printable"):
        approvals.checked_name("Le\nad")


def test_a_named_approver_signs_this_check_and_this_reason_with_their_own_key():
    desk = Desk(approvals=named(0, "Lead", "Officer"))
    result, other = desk.passed(), desk.passed()
    forged = KEYS["Officer"].sign(statement(approvals.subject_of(desk.state, result), "Lead", "Read.")).hex()
    for wrong in (
        None,
        "no hex",
        forged,
        desk.signature(other, "Lead"),
        desk.signature(result, "Lead", "No."),
    ):
        with pytest.raises(InputError, match="not signed with the key"):
            desk.approve(result, signature=wrong)
    with pytest.raises(InputError, match="not one of the plan's approvers"):
        desk.sign(result, "Statistician")
    assert desk.sign(result, "Lead").releases


def test_no_signature_is_recorded_that_cannot_be_checked():
    desk = Desk()
    with pytest.raises(InputError, match="names no approvers"):
        desk.sign(desk.passed(), "Lead")


def test_the_signed_statement_keeps_its_bytes():
    """Stored signatures are verified against it."""
    desk = Desk()
    result = desk.passed(read=inputs(candidate=ScoresRef("new", model="bytes")))
    said = f'["{KEY.commitment}", "{desk.plan.digest}", 1, "new", "bytes", "Lead", "Read."]'
    assert (
        statement(approvals.subject_of(desk.state, result), "Lead", "Read.")
        == f"medagentrx approval\n{said}".encode()
    )


@pytest.mark.parametrize(
    ("spec", "most", "by", "caller", "refusal"),
    [
        (ApprovalSpec(), 0.05, None, None, None),
        (named(0), None, None, None, None),
        (named(0), 0.05, None, None, "Give your name"),
        (named(1), None, None, None, "Give your name"),
        (named(0, "Lead"), 0.05, "Officer", None, None),
        (named(0, "Lead"), 0.05, "LEAD", None, "leaves 0 .* where 1 must"),
        (named(2), None, "Lead", None, None),
        (named(2), None, None, "Lead", None),
        (named(2), None, "Lead", "Officer", "leaves 1 .* where 2 must"),
    ],
)
def test_a_check_that_could_be_held_needs_a_known_asker_and_enough_others(spec, most, by, caller, refusal):
    planned = plan(approvals=spec, max_gain=most)
    if refusal is None:
        assert approvals.require_approvable(planned, by, caller) is None
    else:
        with pytest.raises(InputError, match=refusal):
            approvals.require_approvable(planned, by, caller)


def test_one_of_several_held_checks_is_picked_by_its_entry():
    desk = Desk()

    def held_in(entry):
        result = desk.passed()
        desk.state.held[result.look] = replace(desk.state.held[result.look], entry=entry)
        return result

    first = held_in(5)
    assert approvals.waiting(desk.state, 5).result == first
    with pytest.raises(InputError, match="Name the check"):
        approvals.waiting(desk.state, None)
    second = held_in(8)
    assert [approvals.waiting(desk.state, entry).result for entry in (5, 8)] == [first, second]
    with pytest.raises(InputError, match=r"Name the check .*: 5 \(2\), 8 \(2\)"):
        approvals.waiting(desk.state, None)
    with pytest.raises(InputError, match="Entry 6 is no check"):
        approvals.waiting(desk.state, 6)


def test_where_nothing_waits_the_last_release_is_named_if_people_approved_it():
    desk = Desk()
    for step, then in [
        (lambda: None, "A held check"),
        (lambda: desk.passed(0.01), "A held check"),
        (lambda: desk.approve(desk.passed(model={"version": "3"})), r"3@\S+ was approved and released"),
        (lambda: desk.passed(0.01), "A held check"),
    ]:
        step()
        with pytest.raises(InputError, match=f"No check is waiting for approval. {then}"):
            approvals.waiting(desk.state, None)


def test_a_released_check_no_longer_asks_for_approval():
    desk, imbalance = Desk(approvals=named(2)), Reason("DATA-005", "Age differs.")
    result = desk.conclude(desk.reserve(), 1, imbalances=(imbalance,))
    assert approvals.messages_of(result, ()) == [str(each) for each in result.warnings]
    assert approvals.messages_of(result, ("Lead", "Officer")) == [
        "It was held for PERF-008 (a gain that is too large to take on trust), "
        "PLAN-006 (a person's approval), and approved by Lead, Officer.",
        "DATA-005: Age differs.",
    ]
    failed = desk.conclude(desk.reserve(screened=OVERLAPPING))
    assert approvals.messages_of(failed, ()) == ["DATA-002: Rows overlap."]


def test_a_held_check_without_a_candidate_is_not_listed():
    desk = Desk()
    assert desk.passed(read=inputs(candidate=None)).verdict == "PENDING"
    assert desk.status("pending_checks") == ()


def test_a_release_that_needed_no_approval_was_nobodys():
    (desk := Desk()).passed(0.01)
    assert desk.state.serving and approvals.released_by(desk.state, 0, "Lead") is None
