"""Verifying that a ledger is whole, as its key signed it, and as outsiders remember it."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache

from ledger_store.entry import Entry
from ledger_store.errors import VerificationError
from ledger_store.head import Head, read_public_key
from ledger_store.reader import Reader, reading


@dataclass(frozen=True)
class Verified:
    """What verified. `evidence_checked` is false for a bundle that was exported without evidence."""

    ledger: str
    entries: int
    last_hash: str
    public_key: str
    evidence_checked: bool
    receipts: int


def verify(
    ledger: str | os.PathLike[str], *, public_key: str | None = None, receipts: Iterable[str] = ()
) -> Verified:
    """Check a ledger or a bundle, in constant memory. Raises `VerificationError` at the first fault.

    Whoever holds the signing key can rewrite a ledger so that it verifies. `receipts` from earlier
    answers expose that, and `public_key` exposes a ledger signed with another key.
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

    # 1. The head is signed, by the key that the caller expects.
    head, _ = snapshot = reader.snapshot()
    if expected_key not in (None, head.public_key):
        raise VerificationError(f"the ledger is signed by key {head.public_key}, not by the key you gave")

    # 2. Each receipt is for this ledger.
    promised: dict[int, set[str]] = {}
    for receipt in held:
        if (receipt.ledger, receipt.public_key) != (head.ledger, head.public_key):
            raise VerificationError(
                f"the receipt for entry {receipt.length - 1} names another ledger or key: "
                "this ledger was started anew, or the receipt came from elsewhere",
                receipt.length - 1,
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
        each(entry)

    # 4. No receipt is for an entry that the ledger no longer has.
    if promised:
        raise VerificationError(
            f"a receipt names entry {min(promised)}, and the ledger has only {head.length} entries: "
            "it was rolled back",
            min(promised),
        )
    return Verified(head.ledger, head.length, head.last_hash, head.public_key, reader.has_evidence, len(held))
