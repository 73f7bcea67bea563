"""The ledger as the dashboard last read it.

A page costs one look at the head while the log stands still. When it moves, the whole chain is checked
again, but only new entries are decoded. Evidence is read for the run that is opened, and for no other.
"""

import threading
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path

from ledger_store import VerificationError
from ledger_store.files import Files
from ledger_store.head import Head
from ledger_store.reader import Reader, reading
from medagentrx.accounting.state import LedgerState
from medagentrx.accounting.status import Status
from medagentrx.accounting.stored_format import record_of
from medagentrx.audit.findings import Correlation, Findings
from medagentrx.audit.history import Event, event_of
from medagentrx.audit.holds import Hold
from medagentrx.plan.model import Plan
from medagentrx.report.evaluation import Evaluation
from medagentrx.report.timeline import Moment, Timeline

_RUNS_KEPT = 32


@dataclass(frozen=True)
class Place:
    """What an entry's page needs from the entries before it."""

    hash: str
    plan: Plan
    status: Status


@dataclass(frozen=True, eq=False)
class View:
    """A ledger whose chain ran to its signed head."""

    path: Path
    head: Head
    places: tuple[Place, ...]
    moments: tuple[Moment, ...]

    @cached_property
    def candidates(self) -> list[Correlation]:
        """Each candidate that has a finding or a failed check, with all of them."""
        return Findings(self.path).correlations(severity="info", mode="or")

    @cached_property
    def scores(self) -> dict[int, str]:
        """By entry, the digest of the candidate's scores, where they were read."""
        return {each.line.entry: each.scores for each in self.moments if each.scores}

    @cached_property
    def models(self) -> dict[int, str]:
        """By entry, the digest of the model, where one was handed in."""
        return {each.line.entry: each.model for each in self.moments if each.model}

    @cached_property
    def holds(self) -> dict[int, Hold]:
        """By entry, what has become of each check that was held."""
        return {each.line.entry: each.hold for each in self.moments if each.hold}


@dataclass
class _Fold:
    state: LedgerState = field(default_factory=LedgerState)
    timeline: Timeline = field(default_factory=Timeline)
    places: list[Place] = field(default_factory=list)


class Watch:
    """Keeps one view of the ledger for all visitors, and reads the ledger again when it changes."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._fold: _Fold | None = None
        self._view: View | None = None
        self._stamp: object = None
        self.run = lru_cache(_RUNS_KEPT)(self._read_run)

    def view(self) -> View | None:
        """None before the first entry. Raises `LedgerError` rather than show what is not signed."""
        with self._lock:
            if self._view is None and not Files(self._path).exist():
                return None
            with reading(self._path) as reader:
                snapshot = reader.snapshot()
                stamp = snapshot, self._path.stat().st_ctime_ns
                if stamp != self._stamp and (snapshot[0].length or self._view):
                    self._view, self._stamp = self._read(reader, snapshot), stamp
            return self._view

    def _read(self, reader: Reader, snapshot: tuple[Head, int]) -> View:
        # A fold that fails halfway holds unsigned entries, so it is put back only at the end.
        fold, self._fold = self._fold or _Fold(), None
        seen = self._view.head if self._view else None
        honoured = seen is None
        for entry in reader.entries(snapshot):
            honoured |= seen is not None and entry.hash == seen.last_hash
            if entry.seq == len(fold.places):
                event = event_of(entry, fold.state)
                fold.timeline.add(event)
                fold.places.append(Place(entry.hash, event.plan, event.status))
        if seen is not None and not honoured:
            raise VerificationError(
                f"entry {seen.length - 1} is not the one that this server read earlier: "
                "the ledger was rolled back or written anew",
                seen.length - 1,
            )
        self._fold = fold
        return View(self._path, snapshot[0], tuple(fold.places), tuple(fold.timeline.moments))

    def _read_run(self, seq: int) -> tuple[Event, Evaluation | None]:
        """Of an entry that a view holds. No later view can hold another in its place."""
        assert self._view is not None
        place = self._view.places[seq]
        with reading(self._path) as reader:
            entry = next(islice(reader.entries(), seq, None), None)
            if entry is None or entry.hash != place.hash:
                raise VerificationError(f"entry {seq} changed while it was being read", seq)
            event = Event(entry, record_of(entry), place.plan, place.status)
            return event, Evaluation.of(event, reader)
