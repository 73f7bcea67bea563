"""An approver turns down a check or a looser plan that waits. Nothing is given back, or undone."""

from dataclasses import replace

from medagentrx.errors import InputError
from medagentrx.plan.model import Plan
from medagentrx.protocol import approvals, people, revisions
from medagentrx.protocol.holds import scores_by_part
from medagentrx.protocol.records import Decline
from medagentrx.protocol.state import LedgerState

WHY = "why it is turned down"


def subject_of(state: LedgerState, check: int | None, revision: int | None) -> list[object]:
    """What a decline of that check or revision signs. Raises `InputError` unless it is waiting."""
    if check is not None and revision is not None:
        raise InputError("Name one thing to decline: a check or a revision.")
    if revision is not None:
        return revisions.subject_of(state, revisions.waiting(state, revision))
    held = approvals.waiting(state, check)
    return [*approvals.subject_of(state, held.result), held.hash]


def decline(
    state: LedgerState,
    plan: Plan,
    check: int | None,
    revision: int | None,
    by: str,
    reason: str,
    date: str,
    signature: str | None,
    caller: str | None = None,
) -> Decline:
    """The entry that ends it. One approver is enough, even one who asked for it or has approved it."""
    by, subject = people.checked_name(by), subject_of(state, check, revision)
    people.checked_reason(reason, WHY)
    people.require_signed(plan, people.statement(subject, by, reason, "decline"), by, signature)
    record = Decline(by, reason, date, check, revision, signature, caller)
    if revision is not None:
        return record
    result = approvals.waiting(state, check).result
    assert result.inputs.candidate is not None
    return replace(
        record,
        model_version=result.request.model.version,
        model_sha256=result.inputs.candidate.model,
        scores=scores_by_part(result.inputs),
    )
