"""The audit report: a whole ledger, and whether it replays."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ledger_store import LedgerError, VerificationError, Verified, verify
from ledger_store.files import replace_durably
from ledger_store.reader import reading
from medagentrx.audit.closed import NONE, closed_in, notice, open_looks
from medagentrx.audit.data_changes import data_changes
from medagentrx.audit.history import Event, events
from medagentrx.audit.releases import Release, releases_in
from medagentrx.audit.replay import Replayed, replay
from medagentrx.errors import InputError
from medagentrx.explanation.revisions import loosened_by
from medagentrx.protocol.records import Adoption
from medagentrx.protocol.state import LedgerState
from medagentrx.report.rendering import render
from medagentrx.report.timeline import Moment, Timeline, spending, told_and_true

_OTHER_FORMATS = re.compile(r"\.(pdf|docx?|odt|rtf|txt|md|csv|xlsx?|jsonl?|ya?ml|png|jpe?g|svg|zip)")
_OPENING = 600
"""The bytes within which a page has its title."""


@dataclass(frozen=True)
class Confirmation:
    """How far a ledger could be confirmed: replayed in full, only verified, or neither."""

    state: Literal["replayed", "verified", "failed"]
    """`verified`: the entries are as signed, but their answers could not be worked out again here."""
    verified: Verified | None = None
    replayed: Replayed | None = None
    reason: str | None = None
    """Why it is not `replayed`."""
    entry: int | None = None
    """The first entry in doubt."""


def audit(
    ledger: str | os.PathLike[str],
    public_key: str | None = None,
    receipts: Sequence[str] = (),
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> Confirmation:
    """The most that this copy can prove. A ledger that fails is a result; one that cannot be read raises."""
    try:
        try:
            replayed = replay(ledger, public_key=public_key, receipts=receipts, progress=progress)
        except VerificationError:
            raise
        except (
            LedgerError
        ) as error:  # a redacted bundle, a newer method, or a validator that is not installed
            verified = verify(ledger, public_key=public_key, receipts=receipts)
            return Confirmation("verified", verified, reason=str(error))
    except VerificationError as error:
        return Confirmation("failed", reason=str(error), entry=error.seq)
    return Confirmation("replayed", replayed.verified, replayed)


def _by_caller(moments: Iterable[Moment]) -> dict[str | None, Counter[str]]:
    counts: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
    for each in moments:
        if each.line.version is not None:
            counts[each.line.caller].update([each.line.kind, f"{each.line.kind} {each.line.told}"])
            counts[each.line.caller]["misled"] += each.misled
            counts[each.line.caller]["released"] += (each.line.kind, each.line.true) == ("check", "ACCEPTED")
    return dict(counts)


def _is_an_audit_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        opening = file.read(_OPENING)
    return not opening or (opening.startswith(b"<!doctype html>") and b"<title>Audit of " in opening)


def _refuse_to_overwrite(out: Path) -> None:
    """One slip of the shell's completion would otherwise replace the ledger, or a check's report."""
    if out.exists() and not _is_an_audit_report(out):
        raise InputError(
            f"{out} exists and is not an audit report. Name another file, such as audit-report.html."
        )
    if _OTHER_FORMATS.fullmatch(out.suffix.lower()):
        raise InputError(
            f"The audit report is a web page, and {out.name} names another format. "
            "Name another file, ending in .html. For a PDF, open the page in a browser and print it."
        )


def write_audit_report(
    ledger: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    public_key: str | None = None,
    receipts: Iterable[str] = (),
    progress: Callable[[int, int], object] = lambda done, total: None,
    open: bool = False,
    signing_key: str | os.PathLike[str] | None = None,
) -> Confirmation:
    """Replay a ledger or a bundle and write the page, whether or not the replay holds.

    With `open`, it shows the true results of closed looks, and the ledger records that.
    """
    path = Path(out)
    try:
        _refuse_to_overwrite(path)
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path} ({error.strerror}). Name another file.") from error

    # The entries are read first, so that the replay covers them all even if a guard is appending.
    opened = open_looks(ledger, signing_key) if open else NONE
    timeline, unread, state, closed = Timeline(), None, LedgerState(), frozenset[int]()
    plans: list[Event] = []
    releases: tuple[Release, ...] = ()
    try:
        with reading(ledger) as reader:
            try:
                for event in events(reader, state):
                    timeline.add(event)
                    plans += [event] * isinstance(event.record, Adoption)
            finally:
                closed = closed_in(reader, state, opened)
                releases = releases_in(state)
    except Exception as error:  # a received ledger may hold anything, and the replay will say what
        unread = str(error)[:500] or type(error).__name__
    found = audit(ledger, public_key, list(receipts), progress)
    moments = [each.as_told if each.line.entry in closed else each for each in timeline.moments]
    page = render(
        "audit.html",
        name=Path(ledger).name,
        audit=found,
        key_given=public_key is not None,
        unread=unread,
        plans=plans,
        looser=loosened_by(plans[-1].past.adoptions) if plans else (),
        releases=releases,
        declines=state.declines,
        changes=() if unread else data_changes(state),
        moments=moments,
        closed=closed and notice(len(closed)),
        callers=_by_caller(moments),
        told=told_and_true(moments),
        spending=spending(moments),
    )
    try:
        replace_durably(path, page.encode())
    except OSError as error:
        raise InputError(f"Cannot write {path} ({error.strerror}). Name another file.") from error
    return found
