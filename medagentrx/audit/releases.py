"""The releases of a ledger: which model, when, who asked, who signed, and under which plan."""

import os
from dataclasses import dataclass
from typing import Literal

from ledger_store.reader import reading
from medagentrx.protocol.holds import Approved
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.standing import undermined
from medagentrx.protocol.state import LedgerState
from medagentrx.protocol.tallies import Withdrawal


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
    undermined: str | None = None
    """Why it would no longer pass its check, if the records have so changed."""


def releases_in(state: LedgerState) -> tuple[Release, ...]:
    """Every release so far, oldest first, with what has become of it."""
    if not state.updates or state.adoption is None:
        return ()
    best = state.best if plan_of(state.adoption).against_best else None
    return tuple(_release(state, number, best) for number in range(1, len(state.updates) + 1))


def _release(state: LedgerState, number: int, best: int | None) -> Release:
    update, withdrawal = state.updates[number - 1], state.withdrawals.get(number)
    hold = state.holds.get(update.look)
    return Release(
        number=number,
        version=update.version,
        scores_sha256=update.scores,
        model_sha256=update.model,
        released_at=update.recorded_at,
        entry=update.entry,
        check_entry=hold.entry if hold else update.entry,
        asked_by=update.asked_by,
        approvals=hold.approvals if hold else (),
        plan_id=update.plan_id,
        revision=update.revision,
        plan_digest=update.plan,
        state="rolled back" if withdrawal else "current" if number == state.in_service else "replaced",
        withdrawal=withdrawal,
        best=number == best,
        undermined=undermined(state, number),
    )


def releases_of(ledger: str | os.PathLike[str]) -> tuple[Release, ...]:
    """Those of a ledger or a bundle, oldest first."""
    state = LedgerState()
    with reading(ledger) as reader:
        for entry in reader.entries():
            state.apply(entry)
    return releases_in(state)
