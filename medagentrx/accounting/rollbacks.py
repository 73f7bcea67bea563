"""Putting an earlier model back into service. It needs a name and a reason, and waits for nobody."""

from medagentrx.accounting.people import checked_name, checked_reason
from medagentrx.accounting.records import Rollback
from medagentrx.accounting.state import LedgerState
from medagentrx.errors import InputError


def earlier_releases(state: LedgerState) -> list[int]:
    """Those that the model in service descends from, nearest first. None of them was withdrawn."""
    found, release = [], state.serving
    while release:
        found.append(release.replaced)
        release = state.release(release.replaced)
    return found


def roll_back(
    state: LedgerState, to: int | None, by: str, reason: str, date: str, caller: str | None
) -> Rollback:
    """The entry. Without `to`, it is the model that the one in service replaced."""
    by, reason = checked_name(by), checked_reason(reason, "why the model is withdrawn")
    last = state.rollbacks[-1] if state.rollbacks else None
    if to is None and last and (last.to, last.by, last.reason) == (state.in_service, by, reason):  # a retry
        raise InputError(f"This rollback is recorded already, on {last.date}. To go further back, give `to`.")
    if not (earlier := earlier_releases(state)):
        raise InputError("The first model is in service, so there is none to go back to.")
    if to is not None and (type(to) is not int or to not in earlier):
        listed = ", ".join(f"{number} ({state.name_of(number)})" for number in earlier[:10])
        raise InputError(
            f"`to` must be a release that came before {state.serving}: {listed}. A model that was withdrawn "
            "comes back only through a formal check."
        )
    return Rollback(earlier[0] if to is None else to, state.in_service, by, reason, date, caller)
