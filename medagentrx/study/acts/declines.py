"""Turning down a check or a looser plan that waits."""

from dataclasses import dataclass, field
from pathlib import Path

from ledger_store.head import read_signing_key
from medagentrx.display import Displayed
from medagentrx.errors import InputError
from medagentrx.protocol import declines
from medagentrx.protocol.people import checked_name, checked_reason, statement
from medagentrx.store.clock import today
from medagentrx.store.ledger import PathLike
from medagentrx.study.acts.base import BY, DECIDERS, REASON, Act, Route, part
from medagentrx.study.handling import Caller, Handler
from medagentrx.study.plan_file import put_in_place


@dataclass(frozen=True, kw_only=True)
class TurnedDown(Displayed):
    """What was declined, such as `version 2`, and the entry that says so."""

    declined: str
    entry: int
    receipt: str = field(compare=False, repr=False)
    messages: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class DeclineRequest(Act[TurnedDown]):
    """Decline a check that is PENDING. It ends, and its alpha stays spent."""

    route = Route("decline", "POST", "declines", TurnedDown, DECIDERS)

    by: str = field(metadata=BY)
    reason: str = field(metadata=REASON)
    entry: int | None = field(
        default=None, metadata=part("number", "The entry of the check that you decline. It must be given.")
    )
    signature: str | None = field(
        default=None, metadata=part("text", "In hex, where the plan names its approvers.")
    )

    def __post_init__(self) -> None:
        checked_name(self.by)
        checked_reason(self.reason, declines.WHY)

    def run(self, study: Handler, caller: Caller) -> TurnedDown:
        """Record the decline. No limit by the calendar applies, since it releases nothing."""
        with study.held() as state:
            said = self.by, self.reason, today(state.time), self.signature, caller.name
            recorded = study.ledger.record(
                declines.decline(state, study.in_force(state), self.entry, None, *said)
            )
            return TurnedDown(declined=state.declines[-1].what, entry=recorded.seq, receipt=recorded.receipt)


@dataclass(frozen=True, kw_only=True)
class RevisionDeclineRequest(Act[TurnedDown]):
    """Decline the looser plan that waits, with a key's file or with a passkey's `signature`."""

    by: str
    reason: str
    revision: int | None
    key: PathLike | None = None
    signature: str | None = None

    def run(self, study: Handler, caller: Caller) -> TurnedDown:
        """Record the decline, and put the plan in force back in its file."""
        if self.revision is None:
            raise InputError("Name the revision that you decline, as `revision`.")
        own, by = None if self.key is None else read_signing_key(Path(self.key)), checked_name(self.by)
        with study.held() as state:
            text = statement(declines.subject_of(state, None, self.revision), by, self.reason, "decline")
            said = by, self.reason, today(state.time), own.sign(text).hex() if own else self.signature
            record = declines.decline(state, study.in_force(state), None, self.revision, *said, caller.name)
            assert state.proposal and state.adoption
            messages = tuple(put_in_place(study.plan_file, state.proposal.revision, state.adoption))
            recorded = study.ledger.record(record)
            return TurnedDown(
                declined=state.declines[-1].what,
                entry=recorded.seq,
                receipt=recorded.receipt,
                messages=messages,
            )
