"""The releases of a ledger: which model, when, who asked, who signed, and under which plan."""

import os
from dataclasses import dataclass, replace
from typing import Any, Literal

from ledger_store.reader import reading
from medagentrx.audit.history import Event, asker_of, events
from medagentrx.audit.holds import Approved, Holds
from medagentrx.protocol.records import Result, Rollback


@dataclass(frozen=True)
class Withdrawal:
    """The rollback that took a release out of service."""

    entry: int
    recorded_at: str
    by: str | None
    reason: str


@dataclass(frozen=True)
class Release:
    """One released model, as far as the ledger has been read."""

    number: int
    """From 1, in order of release."""
    version: str
    scores_sha256: str
    model_sha256: str | None
    """None where scores were checked, and not a model."""
    released_at: str
    entry: int
    """That of the check or, if it was held, of the approval that released it."""
    check_entry: int
    asked_by: str | None
    approvals: tuple[Approved, ...]
    plan_id: str
    revision: int
    plan_digest: str
    state: Literal["current", "replaced", "rolled back"] = "current"
    withdrawal: Withdrawal | None = None
    best: bool = False
    """Whether it is the best so far, under a plan that compares with that."""


class Releases:
    """A fold over the entries."""

    def __init__(self) -> None:
        self.all: tuple[Release, ...] = ()
        self._askers: dict[int, str | None] = {}

    def add(self, event: Event, holds: Holds) -> None:
        """Take in the next entry, after `holds` has."""
        if isinstance(event.record, Result) and event.record.request.job == "check":
            self._askers[event.seq] = asker_of(event.record.request)
        if isinstance(record := event.record, Rollback):
            why = Withdrawal(event.seq, event.recorded_at, asker_of(record), record.reason)
            self._change(record.withdrawn, state="rolled back", withdrawal=why)
            self._change(record.to, state="current", withdrawal=None)
        if (update := event.release) is None:
            return
        hold = holds.by_entry.get(event.seq)
        checked = hold.entry if hold else event.seq
        release = Release(
            len(self.all) + 1,
            update.version,
            update.scores,
            update.model,
            event.recorded_at,
            event.seq,
            checked,
            self._askers.get(checked),
            hold.approvals if hold else (),
            update.plan_id,
            update.revision,
            update.plan,
        )
        self._change(update.replaced, state="replaced")
        self.all += (release,)
        self.all = tuple(replace(each, best=each.number == event.status.best) for each in self.all)

    def _change(self, number: int, **changes: Any) -> None:
        self.all = tuple(replace(each, **changes) if each.number == number else each for each in self.all)


def releases_of(ledger: str | os.PathLike[str]) -> tuple[Release, ...]:
    """Those of a ledger or a bundle, oldest first."""
    holds, releases = Holds(), Releases()
    with reading(ledger) as reader:
        for event in events(reader):
            holds.add(event.seq, event.recorded_at, event.record, event.plan)
            releases.add(event, holds)
    return releases.all
