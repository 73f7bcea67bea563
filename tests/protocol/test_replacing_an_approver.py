"""The recovery key signs one approver into another's place, on one ledger, and does nothing else."""

from dataclasses import replace

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ledger_store.handover import Keys
from ledger_store.head import public_hex
from medagentrx import InputError
from medagentrx.protocol import recovery_key, revisions
from medagentrx.protocol.state import LedgerState
from tests.protocol.journal import folded
from tests.protocol.test_fold import planned
from tests.protocol.test_signed_revisions import APPROVERS
from tests.support import AUROC

SIGNER, RECOVERY, HEIR, SECOND_HEIR = (
    Ed25519PrivateKey.from_private_bytes(bytes([number]) * 32) for number in range(10, 14)
)
STAYING = {name: key for name, key in APPROVERS.items() if name != "Lead"}
SUCCEEDED = STAYING | {"Heir": public_hex(HEIR)}
BY, WHY = "Steward", "The lead has left."


def plan(approvers=SUCCEEDED, revision=2, margin=0.02, loosening=2):
    return planned(
        plan={"id": "TEST", "revision": revision},
        criteria=[AUROC | {"margin": margin}],
        approvals={"loosening": loosening, "approvers": approvers},
    )


def study(commitment="commitment"):
    state = folded([revisions.adopt(LedgerState(), plan(APPROVERS, 1), commitment)])
    keys = Keys(public_hex(SIGNER))
    state.keys = keys.then(keys.next(("ledger", 1, "0" * 64), SIGNER, SIGNER, public_hex(RECOVERY)))
    return state


def replaced(new, by=BY, reason=WHY, key=RECOVERY):
    said = recovery_key.statement(study(), new, by.strip(), reason)
    return recovery_key.replace_approver(study(), new, by, reason, key.sign(said).hex())


@pytest.mark.parametrize("approvers", [SUCCEEDED, APPROVERS | {"Lead": public_hex(HEIR)}])
def test_one_person_or_one_key_is_replaced_and_a_replay_agrees(approvers):
    entry = replaced(plan(approvers), by=f" {BY} ")
    assert (entry.plan_digest, entry.by, entry.reason) == (plan(approvers).digest, BY, WHY)
    assert recovery_key.replaced_again(study(), entry) == entry


@pytest.mark.parametrize(
    "more",
    [
        {"approvers": APPROVERS},
        {"approvers": STAYING},
        {"approvers": APPROVERS | SUCCEEDED},
        {"approvers": SUCCEEDED | {"Officer": public_hex(SECOND_HEIR)}},
        {"margin": 0.05},
        {"loosening": 1},
    ],
)
def test_the_recovery_key_makes_no_other_change(more):
    with pytest.raises(InputError, match="replaces one approver"):
        replaced(plan(**more))


@pytest.mark.parametrize(
    ("fault", "said"),
    [({"key": SIGNER}, "not signed"), ({"reason": " "}, "reason"), ({"by": ""}, "person's name")],
)
def test_a_replacement_needs_the_key_a_name_and_a_reason(fault, said):
    with pytest.raises(InputError, match=said):
        replaced(plan(), **fault)


@pytest.mark.parametrize("lost", ["by", "reason", "recovery_signature"])
def test_a_replay_refuses_a_replacement_that_lacks_a_part(lost):
    with pytest.raises(InputError):
        recovery_key.replaced_again(study(), replace(replaced(plan()), **{lost: None}))


def test_a_signature_serves_for_no_other_ledger_plan_person_or_reason():
    signature = replaced(plan()).recovery_signature
    for other in (
        (study("another"), plan(), BY, WHY),
        (study(), plan(STAYING | {"Heir": public_hex(SECOND_HEIR)}), BY, WHY),
        (study(), plan(), "Scientist", WHY),
        (study(), plan(), BY, "No reason."),
    ):
        with pytest.raises(InputError, match="not signed"):
            recovery_key.replace_approver(*other, signature)


def test_what_the_recovery_key_signs_never_changes():
    """Stored ledgers hold such signatures."""
    lines = "medagentrx recovery", "commitment", plan(APPROVERS, 1).digest, plan().digest, BY, "\\udcff"
    assert recovery_key.statement(study(), plan(), BY, "\udcff") == "\n".join(lines).encode()


def test_only_the_studys_own_recovery_key_is_taken():
    own = public_hex(RECOVERY)
    assert [recovery_key.require_recovery_key(study(), given) for given in (None, own)] == [own, own]
    with pytest.raises(InputError, match="not this study's"):
        recovery_key.require_recovery_key(study(), public_hex(SIGNER))
    with pytest.raises(InputError, match="no recovery key"):
        recovery_key.require_recovery_key(LedgerState())
