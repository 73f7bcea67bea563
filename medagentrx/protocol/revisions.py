"""Who may revise a plan. One that loosens it waits for the people whom the plan in force names."""

from dataclasses import replace

from medagentrx.errors import InputError
from medagentrx.plan.loosening import Loosening, loosenings
from medagentrx.plan.model import Plan, person
from medagentrx.protocol.people import checked_name, checked_reason, people, require_signed, statement
from medagentrx.protocol.plans import adopt, plan_of
from medagentrx.protocol.records import Adoption, Endorsement, Proposal
from medagentrx.protocol.state import LedgerState


def loosened(state: LedgerState, plan: Plan) -> tuple[Loosening, ...]:
    """How `plan` is looser than the one in force."""
    return loosenings(plan_of(state.adoption, plan.method), plan) if state.adoption else ()


def signatures_needed(state: LedgerState, plan: Plan) -> int:
    """The plan in force decides, or a revision could do away with its own approval."""
    needed = plan_of(state.adoption).approvals.loosening if state.adoption and state.method > 2 else 0
    return needed if needed and loosened(state, plan) else 0


def revise(
    state: LedgerState, plan: Plan, by: str | None, reason: str | None, caller: str | None = None
) -> Adoption | Proposal:
    """The entry that puts `plan` in force, or that asks for its signatures."""
    revision = replace(
        adopt(state, plan, caller=caller),
        by=None if by is None else checked_name(by),
        reason=None if reason is None else checked_reason(reason, "why the plan changes"),
    )
    if not (needed := signatures_needed(state, plan)):
        return revision
    assert state.adoption is not None
    if not (by and reason):
        raise InputError(
            f"This revision loosens the plan: {'; '.join(map(str, loosened(state, plan))):.1000}. Give your "
            f"name as `by`, and a `reason`. Then {needed} of the plan's approvers must sign."
        )
    if len(others := people(plan_of(state.adoption).approvals.approvers) - people((by, caller))) < needed:
        raise InputError(
            f"Whoever asks for a revision cannot approve it, which leaves {len(others)} of the plan's "
            f"approvers where {needed} must sign. Have someone else ask."
        )
    if state.method > 3 and state.proposed.get(plan.revision, plan.digest) != plan.digest:
        raise InputError(
            f"Another plan was proposed as revision {plan.revision}, and approvers sign by that number. "
            f"Raise `plan.revision` to {max(state.proposed) + 1}."
        )
    return Proposal(revision)


def subject_of(state: LedgerState, proposal: Proposal) -> list[object]:
    """The ledger, the two plans, who asked and why."""
    assert state.adoption is not None
    new = proposal.revision
    return [state.noise_commitment, state.adoption.plan_digest, new.plan_digest, new.by, new.reason]


def endorse(state: LedgerState, endorsement: Endorsement) -> Adoption | Proposal:
    """The entry for one approval of the revision that waits. The last that is needed puts it in force."""
    if state.proposal is None or state.adoption is None:
        raise InputError("No revision of the plan is waiting for approval.")
    revision, by = state.proposal.revision, checked_name(endorsement.by)
    checked_reason(endorsement.reason, "why the plan may be loosened")
    if person(by) in people((revision.by, revision.caller)):
        raise InputError(f"{by} asked for this revision, so cannot approve it. Someone else must.")
    if person(by) in people(each.by for each in revision.approvals):
        raise InputError(f"{by} has approved this revision already. Someone else must too.")
    said = statement(subject_of(state, state.proposal), by, endorsement.reason)
    require_signed(plan_of(state.adoption), said, by, endorsement.signature)
    adopt(
        state, plan := plan_of(revision, state.method)
    )  # the ledger may have moved on since it was proposed
    revision = replace(revision, approvals=(*revision.approvals, endorsement))
    return revision if len(revision.approvals) >= signatures_needed(state, plan) else Proposal(revision)
