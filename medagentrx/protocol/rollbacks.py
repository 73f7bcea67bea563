"""Putting an earlier model back into service. It needs a name and a reason, and waits for nobody."""

from medagentrx.errors import InputError
from medagentrx.plan.methods import Rule
from medagentrx.protocol.people import checked_name, checked_reason
from medagentrx.protocol.records import Rollback
from medagentrx.protocol.state import LedgerState


def earlier_releases(state: LedgerState) -> list[int]:
    """Those that the model in service descends from, nearest first. None of them was withdrawn."""
    found, release = [], state.serving
    while release:
        found.append(release.replaced)
        release = state.release(release.replaced)
    return found


def way_back(state: LedgerState) -> list[int]:
    """The releases that a rollback may go to, nearest first. A withdrawn model's other releases are not."""
    earlier, gone = earlier_releases(state), (state.in_service, *(each.withdrawn for each in state.rollbacks))
    if not Rule.ROLLBACK_WITHDRAWS_THE_MODEL.applies(state.method):
        return earlier
    return [n for n in earlier if not any(n < other and state.are_one_model(n, other) for other in gone)]


def _require_named(state: LedgerState, release: int | None) -> None:
    """Two people may answer one alarm, and the second must not withdraw the model that came back."""
    last = state.rollbacks[-1] if state.rollbacks else None
    if release is None and last and last.to == state.in_service:
        further = f" To withdraw that too, add `--release {state.in_service}`." * bool(state.in_service)
        raise InputError(
            f"{last.by} has already rolled back {state.name_of(last.withdrawn)}, on {last.date}, so nothing "
            f"was done. In service now: {state.name_of(state.in_service)}.{further}"
        )
    if release is not None and (type(release) is not int or release != state.in_service):
        done = next((each for each in state.rollbacks if each.withdrawn == release), None)
        why = f"was already rolled back by {done.by}, on {done.date}" if done else "is not in service"
        now = f"release {state.in_service}, {state.serving}" if state.serving else "the first model"
        raise InputError(f"Release {release!r:.20} {why}, so nothing was done. In service now: {now}.")


def roll_back(
    state: LedgerState,
    to: int | None,
    by: str,
    reason: str,
    date: str,
    caller: str | None,
    release: int | None = None,
) -> Rollback:
    """The entry that withdraws `release`. Without `to`, the model that it replaced comes back."""
    by, reason = checked_name(by), checked_reason(reason, "why the model is withdrawn")
    _require_named(state, release)
    if not (earlier := way_back(state)):
        why = (
            "Every earlier release is this very model, or was withdrawn"
            if state.in_service
            else "The first model is in service"
        )
        raise InputError(f"{why}, so there is none to go back to.")
    if to is not None and (type(to) is not int or to not in earlier):
        listed = ", ".join(f"{number} ({state.name_of(number)})" for number in earlier[:10])
        raise InputError(
            f"`to` must be a release that came before {state.serving}: {listed}. A model that was withdrawn "
            "comes back only through a formal check."
        )
    return Rollback(earlier[0] if to is None else to, state.in_service, by, reason, date, caller)
