"""An act that would end an open check for good stops first, unless its caller has named that check."""

from collections.abc import Collection, Mapping

from medagentrx.errors import InputError
from medagentrx.plan.model import Plan
from medagentrx.protocol.records import Change, Reservation
from medagentrx.protocol.state import LedgerState, ends_stages


class WouldEnd(InputError):
    """Nothing was recorded. The act would end the checks in these `entries`."""

    def __init__(self, act: str, checks: Mapping[int, str]) -> None:
        listed = "; ".join(f"entry {entry}, {what}" for entry, what in checks.items())
        self.entries, one = tuple(checks), len(checks) == 1
        self.loss = (
            f"{act} would end {'a check' if one else 'checks'} for good: {listed}. Spent alpha stays spent."
        )
        flags = " ".join(f"--end-check {entry}" for entry in checks)
        super().__init__(
            f"{self.loss} Nothing was done. Finish {'it' if one else 'them'} first, under the plan in force, "
            f"or add `{flags}` (`end_checks` in Python and HTTP)."
        )


def _undecided(state: LedgerState) -> dict[int, str]:
    found = state.undecided
    return {found.entry: f"the undecided check of {found.result.request.model.version}"} if found else {}


def _waiting(state: LedgerState) -> dict[int, str]:
    return {
        each.entry: f"the check of {each.result.request.model.version}, which waits for approval"
        for each in state.held.values()
    }


def _cut_off(state: LedgerState) -> dict[int, str]:
    found: list[Reservation] = state.unfinished_checks(state.adoption.plan_digest) if state.adoption else []
    return {
        state.unanswered[each.look].entry: f"the check of {each.request.model.version}, which was cut off"
        for each in found
        if not (each.screened.failures or each.request.continues)
    }


def open_checks(state: LedgerState) -> dict[int, str]:
    """By entry, all that a revision, a rollback or a release ends."""
    return _waiting(state) | _undecided(state) | _cut_off(state)


def ended_by_new_check(state: LedgerState, plan: Plan) -> dict[int, str]:
    """It ends an undecided one at once. It ends those that wait if it passes, and needs no approval."""
    return _undecided(state) | ({} if plan.approvals.release else _waiting(state))


def ended_by_change(state: LedgerState, change: Change) -> dict[int, str]:
    """It ends a check that was cut off on these records, and an undecided one that could not go on."""
    parts, undecided = set(change.fingerprints), state.undecided
    touched = {
        e.entry for e in state.unanswered.values() if parts & {s.labels for s in e.reservation.inputs.sets}
    }
    ended = _undecided(state) if undecided and ends_stages(change, undecided.result.inputs) else {}
    return ended | {entry: what for entry, what in _cut_off(state).items() if entry in touched}


def require_named(act: str, ended: Mapping[int, str], named: Collection[int]) -> None:
    """Raise `WouldEnd` unless the caller has named each of them."""
    if not isinstance(named, Collection) or any(type(each) is not int for each in named):
        raise InputError(f"`end_checks` is {named!r:.40}. Give a list of entries, such as [7].")
    if ended.keys() - set(named):
        raise WouldEnd(act, ended)
