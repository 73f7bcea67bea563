"""What a revision may change, and who may make it. One that loosens the plan waits for its approvers."""

from dataclasses import replace

from medagentrx.errors import InputError, PlanError
from medagentrx.plan.differences import differences
from medagentrx.plan.loosening import Loosening, loosenings
from medagentrx.plan.methods import Rule
from medagentrx.plan.model import Plan, person
from medagentrx.plan.passkeys import Passkey
from medagentrx.protocol.people import checked_name, checked_reason, people, require_signed, statement
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.records import Adoption, Endorsement, Proposal
from medagentrx.protocol.state import LedgerState


def adopt(
    state: LedgerState, plan: Plan, noise_commitment: str | None = None, caller: str | None = None
) -> Adoption:
    """Budgets belong to sets and updates to the ledger, so a new revision starts none of them afresh."""
    if (old := state.adoption) is not None:
        if plan.id != old.plan_id:
            raise plan.document.complain(
                ("plan", "id"), f"must stay `{old.plan_id}`, the id of this ledger's plan."
            )
        if plan.digest == old.plan_digest:
            raise PlanError(f"{plan.document.name} is the plan in force already. There is nothing to adopt.")
        before, after = plan_of(old).outcome, plan.outcome
        changed = before.name != after.name or (before.settled and before != after)
        if changed and Rule.OUTCOME_IS_FIXED.applies(state.method):
            raise plan.document.complain(
                ("outcome",) if before.name == after.name else ("task",),
                "cannot change in a revision: the ledger's scores and releases are for the old outcome. "
                "Start a new study with `medagentrx init`.",
            )
        _keep_first_model(state, plan)
        renewed = plan.checked_set.sha256
        if (
            renewed in state.batches
            and renewed != plan_of(old).checked_set.sha256
            and state.checked_under(renewed)
        ):
            raise plan.document.complain(
                ("data_management",),
                "names added patients whom a check has read. Only fresh ones bring new alpha.",
            )
        # Until its first use, a plan is a draft that may change under one number.
        if plan.revision < old.revision + (state.last_look > 0):
            raise plan.document.complain(
                ("plan", "revision"), f"must rise above {old.revision}, the one in force."
            )
    return Adoption(plan.id, plan.revision, plan.digest, plan.source.decode(), noise_commitment, caller)


def _keep_first_model(state: LedgerState, plan: Plan) -> None:
    """Its scores are pinned, so a plan that named another would not be the plan that is applied."""
    first, named = state.first_model, plan.model.current if plan.model else None
    if first is None or named is None:
        return
    stated = "inputs" in plan.values["model"]["current"]
    if named.sha256 != first.sha256 or (stated and named.inputs != first.inputs):
        raise plan.document.complain(
            ("model", "current"),
            f"cannot change in a revision: the ledger scored {first.sha256} on {', '.join(first.inputs)}. "
            "Only a formal check replaces that model. If it was the wrong one, start a new study.",
        )


def loosened(state: LedgerState, plan: Plan) -> tuple[Loosening, ...]:
    """How `plan` is looser than the one in force."""
    return loosenings(plan_of(state.adoption, plan.method), plan) if state.adoption else ()


def signatures_needed(state: LedgerState, plan: Plan) -> int:
    """The plan in force decides, or a revision could do away with its own approval."""
    if state.adoption is None or not Rule.LOOSENING_NEEDS_SIGNATURES.applies(state.method):
        return 0
    needed = plan_of(state.adoption).approvals.loosening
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
    if declined := next((each for each in state.declines if each.record.revision == plan.revision), None):
        # Or the signatures that it had gathered would count again.
        raise InputError(f"{declined} To ask again, raise `plan.revision` to {next_number(state)}.")
    if (
        Rule.ONE_PLAN_TO_A_REVISION.applies(state.method)
        and state.proposed.get(plan.revision, plan.digest) != plan.digest
    ):
        raise InputError(
            f"Another plan was proposed as revision {plan.revision}, and approvers sign by that number. "
            f"Raise `plan.revision` to {max(state.proposed) + 1}."
        )
    return Proposal(revision)


def next_number(state: LedgerState) -> int:
    """The lowest that no revision has had, whether it was adopted, proposed or declined."""
    declined = (each.record.revision or 0 for each in state.declines)
    return max([state.adoption.revision if state.adoption else 0, *state.proposed, *declined]) + 1


def waiting(state: LedgerState, number: int | None) -> Proposal:
    """The looser plan that waits, which must be the one that its signer named."""
    if declined := next((e for e in state.declines if number and e.record.revision == number), None):
        raise InputError(f"That revision no longer waits, so nothing was signed. {declined}")
    if state.proposal is None:
        raise InputError("No revision of the plan is waiting for approval.")
    if number != (waits := state.proposal.revision.revision):
        raise InputError(
            f"Revision {waits} is the one that waits, so nothing was signed. If it is the one that "
            f"you read, name it: `--revision {waits}` (`revision` in Python)."
        )
    return state.proposal


def only_enrols(state: LedgerState, proposal: Proposal) -> bool:
    """Whether all that it changes is to give one person a passkey."""
    assert state.adoption is not None
    old, new = plan_of(state.adoption), plan_of(proposal.revision)
    keys = [key for _, key in new.approvals.approvers.items() - old.approvals.approvers.items()]
    changed = {each.key for each in differences(old, new)} - {"plan.revision"}
    return len(keys) == len(changed) == 1 and Passkey.of(keys[0]) is not None


def objection(revision: Adoption, by: str, account: str | None = None) -> str | None:
    """Why this person, signed in under `account`, cannot approve that revision, if they cannot."""
    for name in filter(None, (by, account)):
        if person(name) in people((revision.by, revision.caller)):
            return f"{name} asked for this revision, so cannot approve it. Someone else must."
    if person(by) in people(each.by for each in revision.approvals):
        return f"{by} has approved this revision already. Someone else must too."
    return None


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
    if objected := objection(revision, by, endorsement.caller):
        raise InputError(objected)
    said = statement(subject_of(state, state.proposal), by, endorsement.reason)
    require_signed(plan_of(state.adoption), said, by, endorsement.signature)
    adopt(
        state, plan := plan_of(revision, state.method)
    )  # the ledger may have moved on since it was proposed
    revision = replace(revision, approvals=(*revision.approvals, endorsement))
    return revision if len(revision.approvals) >= signatures_needed(state, plan) else Proposal(revision)
