"""The ledger as the dashboard last read it.

A page costs one look at the head and at the log's times while the log stands still. When it moves, the bytes
that were read before are hashed again, and only the new entries are decoded. Evidence is read for the run
that is opened, and where a file has been written to.
"""

import hashlib
import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import IO

from ledger_store import LedgerError, VerificationError
from ledger_store.chain import Position, Walk
from ledger_store.entry import Entry, read_line, sha256
from ledger_store.files import Files
from ledger_store.head import Head
from ledger_store.reader import Reader, reading
from medagentrx.audit.findings import Findings
from medagentrx.audit.history import Event, event_of
from medagentrx.audit.releases import Release, releases_in
from medagentrx.explanation.revisions import Loosened, loosened_by
from medagentrx.plan.model import Plan
from medagentrx.protocol import disclosures
from medagentrx.protocol.holds import Hold
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.records import Adoption, Record
from medagentrx.protocol.state import LedgerState
from medagentrx.protocol.status import Status, status_of
from medagentrx.protocol.stored_format import record_of
from medagentrx.report.charts import Plot
from medagentrx.report.evaluation import Evaluation
from medagentrx.report.timeline import Moment, Timeline, spending, told_and_true
from medagentrx.server.dashboard.desk import Desk
from medagentrx.server.dashboard.evidence_watch import EvidenceWatch
from medagentrx.server.dashboard.faults import Faults
from medagentrx.server.dashboard.monitored import Monitored
from medagentrx.store.clock import from_the_future, today

_log = logging.getLogger("medagentrx.serve")
_RUNS_KEPT = 32
_CHUNK = 1 << 20
_SECONDS_AHEAD = 30.0


@dataclass(frozen=True)
class Closed:
    """The looks at rows that a formal check would read. `protocol/disclosures.py` has the rule."""

    looks: Mapping[int, Moment]
    """By entry, as they were told."""
    sets: frozenset[str]
    """The fingerprints of what they read. An opening holds for these, and not for rows that come later."""

    @classmethod
    def among(cls, moments: Sequence[Moment], state: LedgerState) -> "Closed":
        """As things stand in `state`."""
        closed = disclosures.closed_looks(state)
        looks = {each.line.entry: each.as_told for each in moments if each.line.entry in closed}
        return cls(looks, disclosures.closed_sets(state))


@dataclass(frozen=True)
class EntryPlace:
    """What an entry's page needs from the entries before it."""

    hash: str
    offset: int
    length: int
    """Where its line lies in the log, in bytes."""
    event: Callable[[Entry, Record], Event]
    """Gives its event again. Entries and records are large, so they are not kept."""

    @classmethod
    def of(cls, event: Event, offset: int) -> "EntryPlace":
        """All of an event but its entry and its record."""
        rest = {name: value for name, value in vars(event).items() if name not in ("entry", "record")}
        return cls(event.entry.hash, offset, len(event.entry.line), partial(Event, **rest))


@dataclass(frozen=True, eq=False)
class View:
    """A ledger whose chain ran to its signed head."""

    head: Head
    places: tuple[EntryPlace, ...]
    moments: tuple[Moment, ...]
    status: Status
    """As of today, which may be later than the last entry."""
    closed: Closed
    plans: tuple[Event, ...]
    """Each adoption. The last is in force."""
    monitored: Monitored
    releases: tuple[Release, ...]
    findings: Findings
    desk: Desk
    signers: tuple[str, ...]
    """Each public key that has signed it, oldest first."""

    @property
    def loosened(self) -> tuple[Loosened, ...]:
        """Each revision that loosened the plan."""
        return loosened_by(self.plans[-1].past.adoptions)

    @cached_property
    def checks(self) -> list[Moment]:
        """The formal checks and their stages, oldest first."""
        return [each for each in self.moments if each.line.kind == "check"]

    @cached_property
    def spending(self) -> list[Plot]:
        """The plots of the budgets."""
        return spending(self.moments)

    @cached_property
    def told_and_true(self) -> Plot | None:
        """The plot of every true result. It is only for a visitor to whom no look is closed."""
        return told_and_true(self.moments)

    def release_by(self, entry: int) -> Release | None:
        """What the check of that entry released, as it stands today."""
        return next((each for each in self.releases if each.check_entry == entry), None)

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


class _EveryFinding(Findings):
    """One database serves all visitors, so it is a visitor's `VisitorView` that leaves closed looks out."""

    def _closed(self, reader: Reader, state: LedgerState) -> frozenset[int]:
        return frozenset()


@dataclass
class _Fold:
    state: LedgerState = field(default_factory=LedgerState)
    timeline: Timeline = field(default_factory=Timeline)
    places: list[EntryPlace] = field(default_factory=list)
    plans: list[Event] = field(default_factory=list)
    evidence: set[str] = field(default_factory=set)
    at: Position = field(default_factory=Position)
    digest: "hashlib._Hash" = field(default_factory=hashlib.sha256)
    """That of the log's bytes up to `at`."""

    def begins(self, log: IO[bytes]) -> bool:
        """Whether the log still begins with the very bytes that were read."""
        found, left = hashlib.sha256(), self.at.offset
        while left and (chunk := log.read(min(left, _CHUNK))):
            found.update(chunk)
            left -= len(chunk)
        # A last line that lacked its line end has been given one since, if anything follows it.
        return self.at.stored.endswith(b"\n") and found.digest() == self.digest.digest()

    def add(self, entry: Entry, after: Position) -> None:
        event = event_of(entry, self.state)
        self.timeline.add(event)
        self.places.append(EntryPlace.of(event, self.at.offset))
        self.at = after
        self.digest.update(after.stored)
        self.evidence.update(entry.evidence)
        if isinstance(event.record, Adoption):
            self.plans.append(event)


def _follows(head: Head, earlier: Head) -> bool:
    """Whether it could sign more of the same log. Only a whole walk vouches for another key."""
    same = (head.ledger, head.public_key) == (earlier.ledger, earlier.public_key)
    return same and head.length >= earlier.length


def _fault_in_adding(fold: _Fold, entry: Entry, after: Position) -> VerificationError | None:
    """It is held back until the chain has verified, since a broken chain explains it better."""
    try:
        fold.add(entry, after)
    except VerificationError as error:
        return error
    except Exception as error:  # a changed entry may hold anything
        _log.debug("Entry %d cannot be read.", entry.seq, exc_info=error)
        return VerificationError(
            f"entry {entry.seq} is signed, but holds what this release would not have written", entry.seq
        )
    return None


class Watch:
    """Keeps one view of the ledger for all visitors, and reads the ledger again when it changes."""

    def __init__(self, path: Path, faults: Faults) -> None:
        self._path, self._faults, self._lock = path, faults, threading.Lock()
        self._fold: _Fold | None = None
        self._view: View | None = None
        self._stamp: object = None
        self._broken: str | None = None
        self.run = lru_cache(_RUNS_KEPT)(self._read_run)
        self.evidence = EvidenceWatch(path, self._note_changed_evidence)

    def _note_changed_evidence(self, fault: str) -> None:
        self._faults.note(fault)
        self.run.cache_clear()

    def read_ahead(self) -> None:
        """Read the ledger before anyone visits. A very long one is finished while the server runs."""

        def read() -> None:
            with suppress(LedgerError):  # the first page meets it again, and shows it
                self.view()

        thread = threading.Thread(target=read, daemon=True)
        thread.start()
        thread.join(_SECONDS_AHEAD)

    @property
    def receipt(self) -> str | None:
        """For the last ledger that verified here. Any later one must still hold all of that."""
        return self._view.head.to_receipt() if self._view else None

    def view(self) -> View | None:
        """None before the first entry. Raises `LedgerError` rather than show what is not signed."""
        with self._lock:
            if not Files(self._path).exist():
                if self._view is None:
                    return None
                raise VerificationError("the ledger that this server read earlier is gone")
            with reading(self._path) as reader:
                snapshot = reader.snapshot()
                stamp = snapshot, self._path.stat().st_ctime_ns, today()
                if stamp != self._stamp and (snapshot[0].length or self._view):
                    try:
                        self._view, self._broken = self._read(reader, snapshot), None
                    except VerificationError as error:
                        self._broken = str(error)
                    self._stamp = stamp
                if self._broken:
                    raise VerificationError(self._broken)
            self.evidence.glance()
            return self._view

    def _read(self, reader: Reader, snapshot: tuple[Head, int]) -> View:
        # A fold that fails halfway holds unsigned entries, so it is put back only at the end.
        fold, self._fold = self._fold, None
        (head, size), seen, unreadable = snapshot, self._view.head if self._view else None, None
        with reader.open("", "the log") as log:
            if not (fold and seen and _follows(head, seen) and fold.begins(log)):
                fold = _Fold()
            honoured = seen is None or seen.last_hash == fold.at.last_hash
            for entry in (walk := Walk(log, size, head, fold.at)):
                honoured |= seen is not None and entry.hash == seen.last_hash
                if unreadable is None and entry.seq < head.length:
                    unreadable = _fault_in_adding(fold, entry, walk.position)
        if walk.fragment or walk.position.length > head.length:
            for _ in reader.entries(snapshot):  # which says what is wrong
                pass
            raise VerificationError("the log changed while it was being read")
        if seen is not None and not honoured:
            raise VerificationError(
                f"entry {seen.length - 1} is not the one that this server read earlier: "
                "the ledger was rolled back or written anew",
                seen.length - 1,
            )
        if unreadable:
            raise unreadable
        assert fold.state.adoption is not None
        self._fold, plan = fold, plan_of(fold.state.adoption)
        self.evidence.expect(fold.evidence - fold.state.replaced.keys(), fold.state.noise_commitment)
        return View(
            head=head,
            places=tuple(fold.places),
            moments=tuple(fold.timeline.moments),
            status=self._status(fold.state, plan, reader),
            closed=Closed.among(fold.timeline.moments, fold.state),
            plans=tuple(fold.plans),
            monitored=Monitored.of(fold.state, plan),
            releases=releases_in(fold.state),
            findings=_EveryFinding(self._path),
            desk=Desk.of(fold.state, plan),
            signers=fold.state.keys.signers,
        )

    def _status(self, state: LedgerState, plan: Plan, reader: Reader) -> Status:
        """Counting the next check's rows reads evidence. A fault there does not hide what is signed."""
        try:
            now = status_of(state, plan, today(state.time), reader.evidence)
        except VerificationError as error:
            self._faults.note(str(error))
            now = status_of(state, plan, today(state.time))
        return replace(now, faults=tuple(filter(None, [from_the_future(*state.latest)])))

    def _read_run(self, seq: int) -> tuple[Event, Evaluation | None]:
        """Of an entry that a view holds. No later view can hold another in its place."""
        assert self._view is not None
        place = self._view.places[seq]
        with reading(self._path) as reader:
            with reader.open("", "the log") as log:
                log.seek(place.offset)
                line = log.read(place.length)
            if sha256(line) != place.hash:
                raise VerificationError(f"entry {seq} changed while it was being read", seq)
            entry = read_line(line, seq)
            event = place.event(entry, record_of(entry))
            return event, Evaluation.of(event, reader)
