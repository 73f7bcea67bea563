"""Putting an earlier model back into service."""

from collections.abc import Collection
from dataclasses import dataclass, field

from medagentrx.display import Displayed
from medagentrx.protocol import endings, rollbacks
from medagentrx.protocol.people import checked_name, checked_reason
from medagentrx.store.clock import today
from medagentrx.study.acts.base import (
    BY,
    END_CHECKS,
    REASON,
    SUPERVISORS,
    Act,
    Route,
    part,
)
from medagentrx.study.handling import Caller, Handler


@dataclass(frozen=True, kw_only=True)
class RolledBack(Displayed):
    """The model that is in service now, and the one that was withdrawn."""

    release: int
    in_service: str
    withdrawn: str
    entry: int
    receipt: str = field(compare=False, repr=False)


@dataclass(frozen=True, kw_only=True)
class RollbackRequest(Act[RolledBack]):
    """Withdraw the model in service, for an earlier one."""

    route = Route("roll_back", "POST", "rollbacks", RolledBack, SUPERVISORS)

    by: str = field(metadata=BY)
    reason: str = field(metadata=REASON)
    release: int | None = field(
        default=None, metadata=part("number", "The release to withdraw. A second rollback in a row needs it.")
    )
    to: int | None = field(
        default=None, metadata=part("number", "The release to go back to; 0 is the first model.")
    )
    end_checks: Collection[int] = field(default=(), metadata=END_CHECKS)

    def __post_init__(self) -> None:
        checked_name(self.by)
        checked_reason(self.reason, "why the model is withdrawn")
        endings.require_named("", {}, self.end_checks)

    def run(self, study: Handler, caller: Caller) -> RolledBack:
        """Record the rollback, unless it would end an open check that was not named."""
        with study.held() as state:
            done = rollbacks.roll_back(
                state, self.to, self.by, self.reason, today(state.time), caller.name, release=self.release
            )
            endings.require_named("This rollback", endings.open_checks(state), self.end_checks)
            recorded = study.ledger.record(done)
            return RolledBack(
                release=done.to,
                in_service=state.name_of(done.to),
                withdrawn=state.name_of(done.withdrawn),
                entry=recorded.seq,
                receipt=recorded.receipt,
            )
