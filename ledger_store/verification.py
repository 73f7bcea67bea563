"""Verifying that a ledger is whole, as its key signed it, and as outsiders remember it."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache

from ledger_store.entry import Entry
from ledger_store.errors import VerificationError
from ledger_store.handover import Keys
from ledger_store.head import Head, read_public_key
from ledger_store.reader import Reader, reading


@dataclass(frozen=True)
class Verified:
    """What verified. `evidence_checked` is false for a bundle that was exported without evidence."""

    ledger: str
    entries: int
    last_hash: str
    public_key: str
    """The ledger's first, which vouches for any later one."""
    evidence_checked: bool
    receipts: int
    later_keys: tuple[str, ...] = ()
    """Those that it has been handed to, in order. The last signs it now."""


def verify(
    ledger: str | os.PathLike[str], *, public_key: str | None = None, receipts: Iterable[str] = ()
) -> Verified:
    """Check a ledger or a bundle, in constant memory. Raises `VerificationError` at the first fault.

    Whoever holds the signing key can rewrite a ledger so that it verifies. `receipts` from earlier
    answers expose that, and `public_key` exposes a ledger signed with another key. It may be any key
    that has signed the ledger, and a later one also exposes whoever has stolen an earlier one.
    """
    with reading(ledger) as reader:
        return verify_entries(reader, public_key, receipts)


def verify_entries(
    reader: Reader,
    public_key: str | None = None,
    receipts: Iterable[str] = (),
    each: Callable[[Entry], object] = lambda entry: None,
) -> Verified:
    """As `verify`, handing each entry to `each` once its link and its evidence have been checked."""
    held = [Head.from_receipt(receipt) for receipt in receipts]
    expected_key = None if public_key is None else read_public_key(public_key)

    # 1. The head is signed, by the key that the caller expects or by one that this has handed the ledger to.
    head, _ = snapshot = reader.snapshot()
    # The keys are followed first, since no entry may reach `each` from a ledger that is someone else's.
    named = {expected_key, *(receipt.public_key for receipt in held)} - {None, head.public_key}
    keys = reader.keys(snapshot) if named else Keys(head.public_key)
    if expected_key not in (None, *keys.signers):
        raise VerificationError(f"the ledger is signed by key {head.public_key}, not by the key you gave")

    # 2. Each receipt is for this ledger, from a key that had not been retired.
    promised: dict[int, set[str]] = {}
    for receipt in held:
        if receipt.ledger != head.ledger or receipt.public_key not in keys.signers:
            raise VerificationError(
                f"the receipt for entry {receipt.length - 1} names another ledger or key: "
                "this ledger was started anew, or the receipt came from elsewhere",
                receipt.length - 1,
            )
        if (retired := keys.retired_at(receipt.public_key)) is not None and receipt.length > retired:
            raise VerificationError(
                f"the receipt for entry {receipt.length - 1} is from a key that entry {retired} retired: "
                "that key was used since, or the ledger was rewritten",
                retired,
            )
        promised.setdefault(receipt.length - 1, set()).add(receipt.last_hash)

    # 3. The chain runs to the head, through every receipt, and each entry's evidence is intact.
    check_evidence = lru_cache(maxsize=4096)(reader.check_evidence)
    for entry in reader.entries(snapshot):
        if promised.pop(entry.seq, set()) - {entry.hash}:
            raise VerificationError(
                f"entry {entry.seq} is not the one in the receipt: the ledger was rewritten at or before it",
                entry.seq,
            )
        for digest in entry.evidence if reader.has_evidence else ():
            try:
                check_evidence(digest)
            except VerificationError as error:
                raise VerificationError(f"entry {entry.seq}: {error}", entry.seq) from None
        keys = keys.after(entry, head.ledger)
        each(entry)

    # 4. No receipt is for an entry that the ledger no longer has.
    if promised:
        raise VerificationError(
            f"a receipt names entry {min(promised)}, and the ledger has only {head.length} entries: "
            "it was rolled back",
            min(promised),
        )
    first, *later = keys.signers
    return Verified(
        head.ledger, head.length, head.last_hash, first, reader.has_evidence, len(held), (*later,)
    )
