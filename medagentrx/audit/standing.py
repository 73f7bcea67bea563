"""The standing of each release, read from a ledger with no key but the public one."""

import os
from datetime import UTC, datetime, timedelta

from ledger_store import VerificationError
from ledger_store.handover import Keys
from ledger_store.reader import BundleReader, reading
from medagentrx.audit.history import behind
from medagentrx.protocol.attestation import STATUS_HOURS
from medagentrx.protocol.standing import standings
from medagentrx.protocol.state import LedgerState


def standings_in(ledger: str | os.PathLike[str], public_key: str) -> tuple[dict[str, dict[str, str]], Keys]:
    """With the ledger's keys. Raises `LedgerError` for a ledger that cannot speak for today."""
    state, signed, keys = LedgerState(), None, Keys()
    with reading(ledger) as reader:
        for entry, is_signed in reader.written():
            if not is_signed and signed is None:
                signed = standings(state)
            state.apply(entry)
            keys = state.keys if is_signed else keys
        is_bundle = isinstance(reader, BundleReader)
    if public_key not in keys.signers:
        raise VerificationError("it is signed by another key")
    if why := behind(ledger, state):
        raise VerificationError(str(why))
    found = standings(state)
    # Anyone could have appended an unsigned entry, so it may take a model out of service but put none in.
    if signed is not None and found != signed:
        found = signed | {name: each for name, each in found.items() if each["standing"] != "current"}
    if is_bundle and state.time < (datetime.now(UTC) - timedelta(hours=STATUS_HOURS)).isoformat():
        said = f"{ledger} is a bundle that ends on {state.time[:10]}, so it cannot speak for today."
        stale = {"standing": "unknown", "why": said}
        found = {name: stale if each["standing"] == "current" else each for name, each in found.items()}
    return found, keys
