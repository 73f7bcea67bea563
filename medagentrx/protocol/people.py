"""Names, reasons and signatures, as the ledger takes them."""

import json
from collections.abc import Iterable, Sequence
from typing import Literal, TypeAlias

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from medagentrx.errors import InputError
from medagentrx.plan.model import Plan, person
from medagentrx.plan.passkeys import Passkey
from medagentrx.protocol import assertions

Choice: TypeAlias = Literal["approval", "decline"]

_LONGEST_NAME, _LONGEST_REASON = 200, 2000


def checked_name(name: object) -> str:
    """`name`, if the ledger can hold it as a person's."""
    if not (isinstance(name, str) and 0 < len(name.strip()) <= _LONGEST_NAME and name.isprintable()):
        raise InputError(f"`by` must be a person's name: printable text of 1 to {_LONGEST_NAME} characters.")
    return name.strip()


def checked_reason(reason: object, what: str) -> str:
    """`reason`, if the ledger can hold it. `what` says what it should tell."""
    if not (isinstance(reason, str) and 0 < len(reason.strip()) <= _LONGEST_REASON):
        raise InputError(f"Give a `reason` of 1 to {_LONGEST_REASON:,} characters: {what}.")
    return reason


def people(names: Iterable[str | None]) -> set[str]:
    """Those names, however each was typed."""
    return {person(name) for name in names if name}


def statement(subject: Sequence[object], by: str, reason: str, choice: Choice = "approval") -> bytes:
    """What an approver signs. `subject` names the ledger and what is decided, so it serves for no other."""
    return f"medagentrx {choice}\n{json.dumps([*subject, by, reason])}".encode()


def key_of(plan: Plan, by: str) -> str | None:
    """That approver's public key, as the plan gives it."""
    return next((key for name, key in plan.approvals.approvers.items() if person(name) == person(by)), None)


def passkey_of(plan: Plan, by: str) -> Passkey | None:
    """None for an approver whose key is a file, and for anyone else."""
    return Passkey.of(key) if (key := key_of(plan, by)) else None


def require_signed(plan: Plan, said: bytes, by: str, signature: str | None) -> None:
    """Raise `InputError` unless `by` signed with the key that the plan gives them, if it has any."""
    if not plan.approvals.approvers:
        if signature:
            raise InputError("The plan names no approvers, so no key can be checked. Leave the key out.")
        return
    if (key := key_of(plan, by)) is None:
        raise InputError(f"{by} is not one of the plan's approvers: {', '.join(plan.approvals.approvers)}.")
    if passkey := Passkey.of(key):
        if not assertions.verifies(passkey, said, signature or ""):
            raise InputError(
                f"This decision is not signed with the passkey of {by}, so nothing was recorded. That "
                f"passkey signs in the dashboard at {passkey.origin}, and nowhere else."
            )
        return
    try:
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(key)).verify(bytes.fromhex(signature or ""), said)
    except (InvalidSignature, ValueError):
        raise InputError(
            f"This decision is not signed with the key of {by}. Pass as --key the private file that "
            "`medagentrx key new` wrote, whose public half is in the plan."
        ) from None
