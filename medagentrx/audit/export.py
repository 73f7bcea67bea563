"""One file for the auditor."""

import os
from pathlib import Path

from ledger_store import LedgerError
from ledger_store.bundle import write_bundle
from ledger_store.reader import BUNDLE_LOG, reading
from medagentrx.audit.closed import open_looks
from medagentrx.store import names

__all__ = ["export"]

FULL = """\
This bundle holds test labels, row-level data, any models and the noise key. Keep it from agents and their
builders.
`medagentrx ledger replay BUNDLE` shows that every entry is as its key signed it, and that each answer
followed from these data under the recorded plan.
"""
REDACTED = """\
This bundle holds no labels, no row-level data, no model and no noise key. It does hold each look's
measurements and the sets' fingerprints, so keep it from agents while the sets are in use.
`medagentrx ledger verify BUNDLE` shows that every entry is as its key signed it: who asked what, and
what they were told. It cannot show that the answers followed from the data.
"""
EITHER = """\
Only a receipt or a public key that you got at the time (`--receipt`, `--public-key`) shows that the
custodian did not write the whole ledger anew.
"""
OPENED = """\
A formal check may read the patients that looks read, so the ledger records that their results were opened.
"""


def export(
    ledger: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    redacted: bool = False,
    signing_key: str | os.PathLike[str] | None = None,
) -> str:
    """Write a zip file that never holds the signing key, and return what it can prove.

    It holds the true results of closed looks, so the ledger first records their opening.
    """
    if os.path.lexists(out) or not os.access(Path(out).parent, os.W_OK):  # before anything is recorded
        raise LedgerError(f"Cannot create {out}: it exists, or its folder is closed. Choose another name.")
    opened = open_looks(ledger, signing_key)
    proves = (REDACTED if redacted else FULL) + EITHER + OPENED * bool(opened)
    extras = {"README.txt": proves.encode()}
    with reading(ledger) as reader:
        if not redacted:
            if not reader.has_evidence:
                raise LedgerError(f"{ledger} holds no evidence. Export the ledger itself.")
            suffix = f".{names.NOISE_KEY}"
            extras[BUNDLE_LOG + suffix] = reader.small_file(suffix, "the noise key")
        write_bundle(reader, Path(out), evidence=not redacted, extras=extras)
    return proves
