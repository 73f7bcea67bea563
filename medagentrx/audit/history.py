"""A ledger or a bundle as typed records, for whatever shows or searches them."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from ledger_store import LedgerError
from ledger_store.entry import Entry
from ledger_store.reader import BundleReader, Reader, reading
from medagentrx.audit.data_changes import DataChange, data_changes
from medagentrx.criteria.label_free.verdict import Verdict, verdict_of
from medagentrx.plan.model import Plan
from medagentrx.protocol import changes
from medagentrx.protocol.evidence.references import Inputs
from medagentrx.protocol.holds import Declined, Hold
from medagentrx.protocol.monitor import readings as monitoring
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.records import (
    Addition,
    Adoption,
    Approval,
    Baseline,
    Change,
    Decline,
    Disclosure,
    KeyChange,
    Nomination,
    Preflight,
    Proposal,
    Reading,
    Record,
    Refusal,
    Report,
    Reservation,
    Restoration,
    Result,
    Rollback,
    Run,
    asker_of,
)
from medagentrx.protocol.state import LedgerState
from medagentrx.protocol.status import Status, status_of
from medagentrx.protocol.stored_format import method_of
from medagentrx.protocol.tallies import Update
from medagentrx.store import memory, tidying
from medagentrx.store.clock import from_the_future, today


@dataclass(frozen=True)
class Past:
    """What an entry's page must say of the entries up to it."""

    adoptions: tuple[Adoption, ...] = ()
    batches: tuple[Addition, ...] = ()
    """The added patients that it read."""
    changes: tuple[DataChange, ...] = ()
    """For a formal check, every change to the records."""
    declines: tuple[Declined, ...] = ()
    compared: Mapping[str, str] = field(default_factory=dict)
    """By their roles, the names of the releases that its candidate was compared with."""
    previous_model: str | None = None
    """The digest of the previous one's bytes, if the guard holds them."""


@dataclass(frozen=True)
class Event:
    """An entry, the plan in force at it, and what was used and left just after it."""

    entry: Entry
    record: Record
    plan: Plan
    status: Status
    release: Update | None = None
    """The release that this entry made, if it made one."""
    past: Past = Past()
    mends: bool = False
    """Whether it is an addition of patients who were there already, to mend their scores or their table."""
    holds: tuple[Hold, ...] = ()
    """The checks that this entry held, approved or made lapse, as they stood just after it."""

    @property
    def seq(self) -> int:
        """The entry's number in the ledger."""
        return self.entry.seq

    @property
    def recorded_at(self) -> str:
        """When the entry was written, by the writer's clock, in ISO 8601."""
        return str(self.entry.fields["recorded_at"])


def _compared(inputs: Inputs, state: LedgerState, made: Update | None, best: int) -> dict[str, int]:
    """Each role's release. `made` is the one that the entry made, and `best` was the best until then."""
    numbers = {}
    if inputs.previous:
        numbers["previous"] = (
            made.replaced if made else state.release_of(inputs.test_set.labels, inputs.previous)
        )
    if inputs.best:
        numbers["best"] = best if inputs.best.release is None else inputs.best.release
    return numbers


def event_of(entry: Entry, state: LedgerState) -> Event:
    """Add the next entry to `state`, and say how things then stand."""
    before, batches, best = len(state.updates), len(state.batches), state.best
    record = state.apply(entry)
    assert state.adoption is not None
    plan = plan_of(state.adoption, method_of(entry))
    release = state.updates[-1] if len(state.updates) > before else None
    read = record.inputs.fingerprints if isinstance(record, Result) else ()
    changed = data_changes(state) if read and entry.kind == "check" else ()
    added = tuple(state.batches[p] for p in read if p in state.batches)
    past = Past(state.adoptions, added, changed, state.declines)
    if isinstance(record, Result):
        numbers = _compared(record.inputs, state, release, best)
        named = {
            role: f"version {state.updates[n - 1].version}, release {n}" for role, n in numbers.items() if n
        }
        held = state.model_of(numbers["previous"]) if "previous" in numbers else None
        past = replace(past, compared=named, previous_model=held)
    mends = isinstance(record, Addition) and len(state.batches) == batches
    standing = status_of(state, plan, entry.fields["recorded_at"][:10])
    holds = tuple(hold for hold in state.holds.values() if hold.last_entry == entry.seq)
    return Event(entry, record, plan, standing, release=release, past=past, mends=mends, holds=holds)


def events(reader: Reader, state: LedgerState | None = None) -> Iterator[Event]:
    """In order. The chain is checked on the way, so they are the signed ones once this has run to its end."""
    state = state or LedgerState()
    for entry in reader.entries():
        yield event_of(entry, state)


def state_of(ledger: str | os.PathLike[str]) -> LedgerState:
    """What all the entries of a ledger or a bundle add up to, with any that a full disk left unsigned."""
    state = LedgerState()
    with reading(ledger) as reader:
        for entry, _ in reader.written():
            state.apply(entry)
    return state


def behind(ledger: str | os.PathLike[str], state: LedgerState) -> memory.Behind | None:
    """Whether a ledger lacks entries that this account has seen. A bundle is of its day, and never does."""
    with reading(ledger) as reader:
        return None if isinstance(reader, BundleReader) else memory.behind(state, Path(ledger))


class Line(NamedTuple):
    """An entry at a glance: who asked what, and what was told beside what was true."""

    entry: int
    time: str
    kind: str
    caller: str | None = None
    version: str | None = None
    told: str | None = None
    source: str | None = None
    true: str | None = None
    slack: float | None = None
    bits: float | None = None
    looks_left: int | None = None
    detail: str | None = None


def _detail(record: Adoption | Proposal | Addition | Change | Rollback | Reading) -> str:
    if isinstance(record, Adoption):
        return f"{record.plan_id}, revision {record.revision}" + f": {record.reason}" * bool(record.reason)
    if isinstance(record, Proposal):
        signed = ", ".join(each.by for each in record.revision.approvals) or "no one"
        return f"{_detail(record.revision)} (not in force; signed so far by {signed})"
    if isinstance(record, Addition):
        events = "" if record.events is None else f" with {record.events:,} events"
        use = "sealed for formal checks" if record.sealed else "open to looks"
        return f"{record.name or 'a table'}: {record.rows:,} rows{events}, {use}"
    if isinstance(record, Change):
        return f"{changes.summary(record)}: {record.reason}"
    if isinstance(record, Rollback):
        back = f"release {record.to}" if record.to else "the first model"
        return f"from release {record.withdrawn} to {back}: {record.reason}"
    return monitoring.summary(record)


def line_of(event: Event) -> Line:
    """An entry as one row of a listing: who asked, what they were told, and what was left."""
    record = event.record
    line = Line(event.seq, event.recorded_at[:19], event.entry.kind, looks_left=event.status.looks_remaining)
    if isinstance(record, Addition) and event.mends:
        detail = f"{record.name or 'a table'}: no new patients; mends the scores or the table of earlier ones"
        return line._replace(caller=asker_of(record), detail=detail)
    if isinstance(record, Adoption | Proposal | Addition | Change | Rollback | Reading):
        by = asker_of(record.revision if isinstance(record, Proposal) else record)
        bits = record.bits if isinstance(record, Reading | Change) else None
        return line._replace(caller=by, bits=bits, detail=_detail(record))
    if isinstance(record, Disclosure):
        what = "the true results of looks" if record.of == "looks" else "the monitor's charts"
        return line._replace(caller=record.caller, detail=f"opened {what}, on rows that a check will read")
    if isinstance(record, Approval):
        return line._replace(
            caller=asker_of(record), true="ACCEPTED" if record.releases else "PENDING", detail=record.reason
        )
    if isinstance(record, Decline):
        what = f"entry {record.check}" if record.check else f"revision {record.revision}"
        return line._replace(caller=asker_of(record), detail=f"of {what}: {record.reason}")
    if isinstance(record, KeyChange):
        how = "replaced with the recovery key" if record.recovered else "handed on by the old one"
        aside = f" Unsigned lines that were set aside: {record.set_aside}." * bool(record.set_aside)
        return line._replace(caller=record.by, detail=f"The signing key was {how}.{aside} {record.reason}")
    if isinstance(record, Restoration):
        detail = f"lost entries that count as spent: {len(record.lost):,}. {record.reason}"
        return line._replace(caller=record.by, detail=detail)
    if isinstance(record, Baseline):
        return line._replace(caller=record.caller, detail=f"scored {record.rows:,} rows of the asker's own")
    if isinstance(record, Nomination):
        number = "".join(f" {each.number}" for each in event.status.nominees[-1:])
        detail = f"nominee{number}: {record.model.version!r}. Its unchecked note: {record.note!r}"
        return line._replace(caller=asker_of(record), detail=detail)
    if isinstance(record, Report):
        detail = f"{record.finding.validator}: {record.finding.severity}, as the agent reports"
        return line._replace(caller=record.caller, version=record.model.version, detail=detail)
    if not isinstance(record, Refusal | Preflight | Run | Reservation | Result):
        return line
    line = line._replace(caller=asker_of(record.request), version=record.request.model.version)
    if isinstance(record, Run | Reservation):
        return line._replace(detail="spent, with no answer next")
    held = record.told.verdict in (Verdict.PENDING, Verdict.UNDECIDED)
    line = line._replace(told="wait" if held else "yes" if record.told.allowed else "no")
    if not isinstance(record, Result):
        return line._replace(true=record.told.verdict, detail=" ".join(record.told.failed_checks) or None)
    line = line._replace(
        source=record.answer.source, true=record.verdict, slack=record.slack, bits=record.bits
    )
    if record.stage and not record.failed_checks:
        stage = record.stage
        return line._replace(
            detail=f"stage {len(stage.events)}: {stage.events[-1]:,} of {stage.max_events:,}"
        )
    if lead := record.observed.lead:
        true = "BETTER" if lead.passed else "NOT_BETTER"
        return line._replace(true=true, slack=lead.slack, detail="asked: better than the best so far?")
    if foretold := record.observed.foretold:
        short = foretold.failed_checks
        detail = " ".join(("asked: would the check pass?", *short))
        return line._replace(true=verdict_of(short), slack=foretold.slack, detail=detail)
    return line._replace(detail=" ".join(record.failed_checks) or None)


def as_it_stands(line: Line, hold: Hold | None) -> Line:
    """The line of a held check, or of one of its approvals, with what has become of that check."""
    if hold is None:
        return line
    if line.entry == hold.entry:
        true = {"waiting": "PENDING", "released": "ACCEPTED"}.get(hold.state, hold.state.upper())
        return line._replace(true=true, detail=str(hold))
    reason = next(each.reason for each in hold.approvals if each.entry == line.entry)
    true_then = line.true if line.true == "ACCEPTED" else None
    return line._replace(true=true_then, detail=f"of entry {hold.entry}: {reason}")


def takes_place_of(last: Record | None, record: Record) -> bool:
    """Whether it is the next step of the same request, so that one line serves for both."""
    if isinstance(last, Run):
        return isinstance(record, Reservation) and record.request == last.request
    return isinstance(last, Reservation) and isinstance(record, Result) and record.look == last.look


def lines(history: Iterable[Event]) -> list[Line]:
    """A line for each entry, but for those that their request's next step follows at once."""
    found: list[Line] = []
    last: Record | None = None
    holds: dict[int, Hold] = {}
    for event in history:
        holds |= {entry: hold for hold in event.holds for entry in hold.entries}
        if takes_place_of(last, event.record):
            found.pop()
        found.append(line_of(event))
        last = event.record
    return [as_it_stands(line, holds.get(line.entry)) for line in found]


def status(ledger: str | os.PathLike[str], state: LedgerState | None = None) -> Status:
    """What is used and left today, under the plan in force. `state` saves reading the ledger again."""
    state = state or state_of(ledger)
    if state.adoption is None:
        raise LedgerError(f"{ledger} has no entries yet. Its first submission opens it.")
    with reading(ledger) as reader:
        fetch = reader.evidence if reader.has_evidence else None
        now = status_of(state, plan_of(state.adoption), today(state.time), fetch)
    faults = [from_the_future(*state.latest)]
    if (why := behind(ledger, state)) and not why.is_copy:
        faults.append(str(why))
    if tidying.marker(Path(ledger)).exists():
        faults.append("an erasure was cut off. `medagentrx ledger repair` finishes it, or takes it back")
    return replace(now, faults=tuple(filter(None, faults)))
