"""Working every answer out again, from a ledger and its evidence alone."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from functools import cache, partial

from ledger_store import LedgerError, VerificationError, Verified
from ledger_store.entry import Entry
from ledger_store.reader import Reader, reading
from ledger_store.verification import verify_entries
from medagentrx.audit.comparison import differences, shared
from medagentrx.audit.custody import Stamps, key_differences, stamped
from medagentrx.audit.history import behind
from medagentrx.audit.recompute import Difference, Recomputer, on_the_line
from medagentrx.audit.rerun import Rerun
from medagentrx.errors import PlanError
from medagentrx.plan.methods import METHOD, Rule, is_earlier, is_known
from medagentrx.protocol.erasure import Inventory
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.records import (
    Addition,
    Adoption,
    Approval,
    Change,
    Pin,
    Record,
    Recovery,
    Reservation,
    Restoration,
    Result,
    evidence_of,
)
from medagentrx.protocol.state import LedgerState
from medagentrx.protocol.stored_format import kind_of, record_of, stored
from medagentrx.store.clock import from_the_future
from medagentrx.store.ledger import read_noise_key

__all__ = ["ReplayError", "Replayed", "replay"]


class ReplayError(VerificationError):
    """Entry `seq` is signed, but its `field` does not follow from the data and the entries before it."""

    def __init__(self, message: str, seq: int, field: str) -> None:
        super().__init__(message, seq)
        self.field = field


@dataclass(frozen=True)
class Replayed:
    """What a replay that found no difference went through."""

    verified: Verified
    looks: int
    checks: int
    unanswered: int
    """Evaluations that were spent and, after a crash, never answered."""
    borderline: tuple[int, ...]
    """Entries with a slack within the tolerance of zero, where the recorded side stands."""
    corrections: tuple[str, ...]
    """Entries that an earlier method gave and that today's would not. That is no tampering."""
    models_rerun: int = 0
    """How many times a model was run on a set, and gave the stored scores."""
    restorations: tuple[int, ...] = ()
    """The entries at which the study went on from an old backup. What they count as lost is on trust."""
    on_trust: tuple[int, ...] = ()
    """Entries with a finding that is taken as recorded, since it rested on ids or inputs now erased."""
    stamps: Stamps | None = None
    """None if no plan has had an entry stamped."""


class _Replay:
    def __init__(self, reader: Reader, rerun_models: bool) -> None:
        self._reader = reader
        self.rerun = Rerun(reader.evidence, [reader.path.absolute().parent]) if rerun_models else None
        self.books = LedgerState()
        self._public_key, self._mistimed = "", False
        self._recomputer: Callable[[int], Recomputer] | None = None
        self.fault: Exception | None = None
        self.kinds: dict[str, int] = dict.fromkeys(("reservation", "look", "check"), 0)
        self.borderline: list[int] = []
        self.corrections: list[str] = []
        self.restorations: list[int] = []
        self.on_trust: list[int] = []
        self.stamps: Stamps | None = None
        self._replaced, self._inventory = reader.replaced(), Inventory()

    def step(self, entry: Entry) -> None:
        """A fault is held back until the chain has verified, since a broken chain explains it better."""
        if self.fault is not None:
            return
        try:
            self._step(entry)
        except VerificationError as error:
            located = error.seq is not None
            self.fault = error if located else VerificationError(f"entry {entry.seq}: {error}", entry.seq)
        except LedgerError as error:
            self.fault = error
        except Exception as error:  # a signed entry may still hold anything
            message = f"entry {entry.seq} cannot be worked out again ({type(error).__name__}: {error!s:.300})"
            self.fault = ReplayError(message, entry.seq, "")

    def _step(self, entry: Entry) -> None:
        record, method = record_of(entry), entry.fields.get("method", 0)
        if not isinstance(record, Recovery) and not is_known(method):
            raise LedgerError(
                f"Entry {entry.seq} was computed by method {method!r:.20}, and this release knows up to "
                f"{METHOD}. Replay it with a newer release."
            )
        if not isinstance(record, Recovery):
            self.books.method = method
        self.books.require_method(entry)
        self._time(entry)
        try:
            self.stamps = stamped(self.books, entry, record, self.stamps)
        except ValueError as error:
            raise ReplayError(f"the time stamp of entry {entry.seq} {error}", entry.seq, "stamp") from None
        self.restorations += [entry.seq] * isinstance(record, Restoration)
        if isinstance(record, Adoption):
            self._adopt(entry, record)
        for field, expected, found in self._differences(entry, record):
            said = f"entry {entry.seq}: `{field}` is {found!r:.120}, where the replay gives {expected!r:.120}"
            raise ReplayError(said, entry.seq, field)
        self.on_trust += [entry.seq] * bool(self._recomputer and self._recomputer(self.books.method).on_trust)
        if self._recomputer and is_earlier(self.books.method, than=METHOD):
            self.books.method = METHOD
            for objection in self._recomputer(METHOD).objections(record):
                self.corrections.append(f"entry {entry.seq} was decided by an earlier method. {objection}")
        if self.rerun and self.books.adoption and isinstance(record, Addition | Pin | Reservation):
            others = record.others if isinstance(record, Addition) else ()
            for fault in self.rerun.faults(plan_of(self.books.adoption), record.inputs, others):
                raise ReplayError(f"entry {entry.seq}: {fault}", entry.seq, "inputs")
        self.books.apply(entry)
        if self._replaced and self.books.adoption:
            self._inventory.take(record, plan_of(self.books.adoption))
        self.kinds[entry.kind] = self.kinds.get(entry.kind, 0) + 1
        if isinstance(record, Result) and on_the_line(record):
            self.borderline.append(entry.seq)

    def _time(self, entry: Entry) -> None:
        """Older methods trusted the clock, so their misdated entries stand. The first is listed."""
        time, before = entry.fields["recorded_at"], self.books.time
        why = from_the_future(time, entry.seq)
        if time < before:
            why = f"entry {entry.seq} is dated {time[:19]}, before the entry that it follows ({before[:19]})"
        if why and Rule.ENTRIES_ARE_IN_TIME_ORDER.applies(
            max(self.books.highest_method, entry.fields.get("method", 0))
        ):
            raise ReplayError(why, entry.seq, "recorded_at")
        if why and not self._mistimed:
            self._mistimed = True
            self.corrections.append(f"{why}.")

    def _adopt(self, entry: Entry, adoption: Adoption) -> None:
        self._public_key = self._public_key or entry.fields["public_key"]
        try:
            key = read_noise_key(self._reader, self.books.noise_commitment or adoption.noise_commitment)
        except VerificationError:
            if self._reader.has_evidence:
                raise
            raise LedgerError(
                f"{self._reader.path} is a redacted bundle: it can be verified, but not replayed. "
                "Ask for one that was exported without `--redacted`."
            ) from None
        try:
            made = partial(Recomputer, adoption, self.books, self._reader.evidence, key, self._public_key)
            self._recomputer = cache(partial(made, replaced=self._replaced))
            self._recomputer(self.books.method)
        except PlanError as error:
            raise LedgerError(f"The plan of entry {entry.seq} cannot be used here. {error}") from error

    def _differences(self, entry: Entry, record: Record) -> Iterator[Difference]:
        if self._recomputer is None:
            yield "kind", "open", entry.kind
            return
        yield from differences(kind_of(record), entry.kind, path="kind")
        yield from key_differences(self.books, entry, record)
        yield from self._recomputer(self.books.method).differences(record)
        # Figures such as `slack` are stored for readers, and decoding passes over them.
        decoded = shared(stored(record), entry.fields)
        yield from differences(decoded, shared(entry.fields, decoded))
        if isinstance(record, Addition | Change | Reservation | Result):
            named = {self.books.replaced.get(digest, digest) for digest in evidence_of(record)}
            yield from differences(sorted(named), entry.evidence, path="evidence")
        for digest in entry.replaces.keys() - (
            self._inventory.erasable if entry.kind == "erasure" else set()
        ):
            yield "replaces", "nothing but ids and inputs, in an erasure", digest
        if isinstance(record, Reservation | Approval) and self.books.adoption:
            plan, reserves = plan_of(self.books.adoption), isinstance(record, Reservation)
            dated = Rule.DATES_MATCH_THE_CLOCK.applies(self.books.method) or (reserves and plan.checks_a_year)
            day = record.request.date if isinstance(record, Reservation) else record.date
            # Limits by the calendar go by this date. A long run of a model may pass a midnight or two.
            written = entry.fields["recorded_at"][:10]
            if dated and abs(date.fromisoformat(written) - date.fromisoformat(day)).days > 2:
                yield "request.date" if reserves else "date", written, day


def replay(
    ledger: str | os.PathLike[str],
    *,
    public_key: str | None = None,
    receipts: Iterable[str] = (),
    progress: Callable[[int, int], object] = lambda done, total: None,
    rerun_models: bool = False,
) -> Replayed:
    """Verify a ledger or bundle and recompute each entry. The first fault raises `VerificationError`.

    No model is run unless `rerun_models` says so: each must then give the scores that are stored.
    """
    with reading(ledger) as reader:
        run, total = _Replay(reader, rerun_models), reader.snapshot()[0].length

        def each(entry: Entry) -> None:
            run.step(entry)
            progress(entry.seq + 1, total)

        verified = verify_entries(reader, public_key, receipts, each)
    if run.fault is not None:
        raise run.fault
    if (why := behind(ledger, run.books)) and not why.is_copy:
        raise VerificationError(str(why), why.newest.seq)
    looks, checks = run.kinds["look"], run.kinds["check"]
    unanswered = run.kinds["reservation"] - looks - checks
    return Replayed(
        verified,
        looks=looks,
        checks=checks,
        unanswered=unanswered,
        borderline=tuple(run.borderline),
        corrections=tuple(run.corrections),
        models_rerun=len(run.rerun.done) if run.rerun else 0,
        restorations=tuple(run.restorations),
        on_trust=tuple(run.on_trust),
        stamps=run.stamps,
    )
