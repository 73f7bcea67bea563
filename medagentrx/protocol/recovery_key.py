"""What the recovery key may do to the plan: put one approver in another's place, and nothing else."""

import copy
from dataclasses import replace
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from medagentrx.errors import InputError
from medagentrx.plan.model import Plan
from medagentrx.protocol.people import checked_name, checked_reason
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.records import Adoption
from medagentrx.protocol.revisions import adopt
from medagentrx.protocol.state import LedgerState


def require_recovery_key(state: LedgerState, public_key: str | None = None) -> str:
    """The study's, which must be the one that is given."""
    if state.keys.recovery is None:
        raise InputError(
            "This study has no recovery key. `medagentrx key add-recovery` adds one, but only while the "
            "signing key and the approvers are still there."
        )
    if public_key not in (None, state.keys.recovery):
        raise InputError(
            f"That is not this study's recovery key, whose public half is {state.keys.recovery}."
        )
    return state.keys.recovery


def statement(state: LedgerState, plan: Plan, by: str, reason: str) -> bytes:
    """What the recovery key signs: the ledger, the two plans, who uses it and why."""
    assert state.adoption is not None
    subject = state.noise_commitment, state.adoption.plan_digest, plan.digest, by, reason
    return "\n".join(("medagentrx recovery", *map(str, subject))).encode(errors="backslashreplace")


def _rest(plan: Plan) -> dict[str, Any]:
    values = copy.deepcopy(dict(plan.values))
    values.get("approvals", {}).pop("approvers", None)
    values["plan"].pop("revision")
    return values


def replace_approver(state: LedgerState, plan: Plan, by: str, reason: str, signature: str) -> Adoption:
    """The entry that puts `plan` in force without the approvers. Raises `InputError` if it does any more."""
    assert state.adoption is not None
    old, by, key = plan_of(state.adoption), checked_name(by), require_recovery_key(state)
    checked_reason(reason, "why the approvers cannot sign")
    was, now = old.approvals.approvers.items(), plan.approvals.approvers.items()
    if _rest(old) != _rest(plan) or not len(was - now) == len(now - was) == 1:
        raise InputError("The recovery key replaces one approver, and changes nothing else in the plan.")
    try:
        verifier = Ed25519PublicKey.from_public_bytes(bytes.fromhex(key))
        verifier.verify(bytes.fromhex(signature), statement(state, plan, by, reason))
    except (InvalidSignature, ValueError):
        raise InputError("This revision is not signed with the study's recovery key.") from None
    return replace(adopt(state, plan), by=by, reason=reason, recovery_signature=signature)


def replaced_again(state: LedgerState, revision: Adoption) -> Adoption:
    """The entry that a recorded replacement should be, here."""
    plan, signature = plan_of(revision, state.method), revision.recovery_signature or ""
    return replace_approver(state, plan, revision.by or "", revision.reason or "", signature)
