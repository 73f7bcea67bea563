"""Revising the plan. These acts have no route, since they read the plan's file in the custodian's folder."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from ledger_store.head import read_signing_key
from medagentrx.display import Displayed
from medagentrx.errors import InputError
from medagentrx.protocol import endings, revisions
from medagentrx.protocol.people import checked_name, statement
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.records import Adoption, Endorsement, Proposal
from medagentrx.protocol.state import LedgerState
from medagentrx.store.clock import today
from medagentrx.store.ledger import PathLike
from medagentrx.study.acts.base import (
    Act,
)
from medagentrx.study.handling import Caller, Handler


@dataclass(frozen=True, kw_only=True)
class Revision(Displayed):
    """A revision of the plan. It is true once it is in force, and false while it waits for signatures."""

    revision: int
    in_force: bool
    loosened: tuple[str, ...]
    entry: int
    receipt: str = field(compare=False, repr=False)

    def __bool__(self) -> bool:
        return self.in_force


@dataclass(frozen=True, kw_only=True)
class AdoptionRequest(Act[Revision]):
    """Put the plan in force or, if it needs signatures, propose it."""

    by: str | None = None
    reason: str | None = None
    end_checks: Collection[int] = ()

    def run(self, study: Handler, caller: Caller) -> Revision:
        """Record the revision, unless it would end an open check that was not named."""
        with study.held() as state:
            if state.proposal and state.proposal.revision.plan_digest == study.plan.digest:
                raise InputError("This revision is waiting already, for `medagentrx approve`.")
            # A proposer may not sign. A login need not be their name in the plan, so it cannot stand in.
            by = self.by if revisions.signatures_needed(state, study.plan) else caller.named(self.by)
            revision = revisions.revise(state, study.plan, by, self.reason, caller.name)
            return _recorded(study, state, revision, self.end_checks)


@dataclass(frozen=True, kw_only=True)
class EndorsementRequest(Act[Revision]):
    """Sign the looser plan that waits."""

    by: str
    reason: str
    key: PathLike
    revision: int | None = None
    end_checks: Collection[int] = ()

    def run(self, study: Handler, caller: Caller) -> Revision:
        """Sign only if both the number and the file are those of the revision that waits."""
        own, by = read_signing_key(Path(self.key)), checked_name(self.by)
        with study.held() as state:
            if state.proposal is None:
                raise InputError("No revision of the plan is waiting for approval.")
            if self.revision != (waits := state.proposal.revision.revision):
                raise InputError(
                    f"Revision {waits} is the one that waits, so nothing was signed. If it is the one that "
                    f"you read, name it: `--revision {waits}` (`revision` in Python)."
                )
            if state.proposal.revision.plan_digest != study.plan.digest:
                raise InputError(
                    "This plan's file is not the revision that waits. Name that file, or propose this one "
                    "with `medagentrx plan adopt`."
                )
            signature = own.sign(statement(revisions.subject_of(state, state.proposal), by, self.reason))
            endorsement = Endorsement(by, self.reason, today(state.time), signature.hex())
            return _recorded(study, state, revisions.endorse(state, endorsement), self.end_checks)


def _recorded(
    study: Handler, state: LedgerState, record: Adoption | Proposal, end_checks: Collection[int]
) -> Revision:
    new = record.revision if isinstance(record, Proposal) else record
    if new is record:
        endings.require_named("This revision", endings.open_checks(state), end_checks)
    looser = tuple(map(str, revisions.loosened(state, plan_of(new))))
    recorded = study.ledger.record(record)
    return Revision(
        revision=new.revision,
        in_force=new is record,
        loosened=looser,
        entry=recorded.seq,
        receipt=recorded.receipt,
    )
