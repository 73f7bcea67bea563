"""One rule for every command, route and page: a closed look's true result needs a recorded opening."""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ledger_store.files import Files
from ledger_store.reader import BundleReader, Reader, reading
from medagentrx.audit.history import Line, state_of
from medagentrx.errors import InputError
from medagentrx.protocol import disclosures, rows
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.records import Disclosure
from medagentrx.protocol.state import LedgerState
from medagentrx.store import memory
from medagentrx.store.clock import today
from medagentrx.store.ledger import Ledger, PathLike
from medagentrx.store.login import login

NONE: frozenset[str] = frozenset()
_TOLD = (
    "format",
    "seq",
    "kind",
    "recorded_at",
    "prev_hash",
    "method",
    "request",
    "inputs",
    "look",
    "bits",
    "told",
)


def notice(closed: int) -> str:
    """For whoever is shown less than the ledger holds."""
    return (
        f"The true results of {closed:,} look{'s' * (closed != 1)} are left out, since a formal check may "
        "read the same patients. Choosing its candidate by them voids the stated error rate. To see them, "
        "and have that recorded, add `--open` (`open` in Python and HTTP)."
    )


def closed_in(reader: Reader, state: LedgerState, opened: frozenset[str] = NONE) -> frozenset[int]:
    """The entries of the closed looks. A bundle has none: its export was the opening."""
    return frozenset() if isinstance(reader, BundleReader) else disclosures.closed_looks(state, opened)


def open_looks(ledger: PathLike, signing_key: PathLike | None = None) -> frozenset[str]:
    """Record that this account sees the closed looks, if there are any. Gives the sets that it has opened."""
    state, path = state_of(ledger), Path(ledger)
    with reading(ledger) as reader:
        if not closed_in(reader, state):
            return NONE
    if (signing_key or Files(path).signing_key.exists()) and not memory.lives_elsewhere(state, path):
        return record_opening(Ledger(path, signing_key), login())
    # An auditor's copy. An entry in it would leave the study itself behind.
    sets = disclosures.closed_sets(state)
    if all(state.account(each).sets & state.disclosed for each in sets):
        return sets
    raise InputError(
        f"Opening the true results of looks is recorded, and {ledger} is a copy or lacks its key. Run this "
        "in the study's own folder, with `--signing-key` if the key is kept elsewhere."
    )


def record_opening(ledger: Ledger, caller: str | None) -> frozenset[str]:
    """The same, on a ledger that can be written to."""
    with ledger.held() as state:
        if (sets := disclosures.closed_sets(state)) and state.adoption:
            ledger.mend()
            checked = rows.sets_checked(state, plan_of(state.adoption))
            ledger.append(Disclosure(checked, today(state.time), caller))
        return sets


def as_told(line: Line, detail: str | None = None) -> Line:
    """Built from what may be shown, so that a field which is added later stays closed."""
    return Line(
        *(line.entry, line.time, line.kind, line.caller, line.version, line.told),
        bits=line.bits,
        looks_left=line.looks_left,
        detail=detail,
    )


def entries(
    ledger: str | os.PathLike[str], wanted: Callable[[int], bool], opened: frozenset[str] = NONE
) -> Iterator[Mapping[str, Any]]:
    """Entries as they are stored, but a closed look has only what it was told, and `closed`."""
    state, chosen = LedgerState(), []
    with reading(ledger) as reader:
        for entry in reader.entries():
            state.apply(entry)
            chosen += [entry] * wanted(entry.seq)
        closed = closed_in(reader, state, opened)
    for entry in chosen:
        told = {key: entry.fields[key] for key in _TOLD if key in entry.fields} | {"closed": True}
        yield told if entry.seq in closed else entry.fields
