"""Which rows a request reads. A part is a set or a batch of added patients, by its fingerprint."""

from collections.abc import Iterator
from functools import lru_cache

from medagentrx.plan.loosening import Loosening, loosenings
from medagentrx.plan.methods import Rule
from medagentrx.plan.model import Plan
from medagentrx.protocol.evidence.references import Inputs, Version
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.records import Adoption
from medagentrx.protocol.state import LedgerState
from medagentrx.protocol.tallies import Pins


def _sealed(state: LedgerState, plan: Plan) -> Iterator[str]:
    return (name for name, batch in state.batches.items() if batch.sealed or not plan.release_test_set)


def _meant_for_checks(state: LedgerState, plan: Plan) -> list[str]:
    return [*filter(state.in_use, dict.fromkeys((plan.checked_set.sha256, *_sealed(state, plan))))]


@lru_cache(maxsize=64)
def _easier(before: Adoption, now: Adoption, method: int) -> tuple[Loosening, ...]:
    found = loosenings(plan_of(before, method), plan_of(now, method))
    return tuple(each for each in found if each.acceptance)


def loosened_since_read(state: LedgerState, plan: Plan, part: str) -> tuple[Loosening, ...]:
    """How `plan` is easier to pass than one under which a check read that part. It then may not judge it."""
    if not Rule.LOOSER_PLAN_NEEDS_UNREAD_ROWS.applies(state.method):
        return ()
    found: list[Loosening] = []
    for earlier in state.checked_under(part):
        if earlier.plan_digest == plan.digest:
            continue
        if state.adoption and state.adoption.plan_digest == plan.digest:
            found += _easier(earlier, state.adoption, state.method)
        else:  # a draft, in a forecast
            found += (each for each in loosenings(plan_of(earlier), plan) if each.acceptance)
    return tuple(dict.fromkeys(found))


def closed_by(state: LedgerState, plan: Plan) -> tuple[Loosening, ...]:
    """The loosenings that keep checks from rows which they could otherwise read."""
    parts = () if plan.fresh_rows else _meant_for_checks(state, plan)
    return tuple(dict.fromkeys(each for part in parts for each in loosened_since_read(state, plan, part)))


def _is_open(state: LedgerState, plan: Plan, part: str) -> bool:
    return not (state.checked_under(part) if plan.fresh_rows else loosened_since_read(state, plan, part))


def for_new_check(state: LedgerState, plan: Plan) -> tuple[str, ...]:
    """To begin one ends any that is undecided, so the rows of that are not fresh either."""
    return tuple(part for part in _meant_for_checks(state, plan) if _is_open(state, plan, part))


def retracted_from(state: LedgerState, plan: Plan) -> tuple[str, ...]:
    """The retracted batches that a new check would have read, and that have told something."""
    since = state.last_tested if plan.fresh_rows else 0  # fresh rows are for one check only
    gone = (part for part in _sealed(state, plan) if state.retracted.get(part, 0) > since)
    return tuple(part for part in gone if state.has_told(part) and _is_open(state, plan, part))


def uncorrected(state: LedgerState, inputs: Inputs) -> tuple[tuple[str, Version | None], ...]:
    """The parts and versions that a check would read, had nothing been corrected or removed once it was read.

    It is empty if those are the very ones that `inputs` name. The last is any secondary holdout.
    """
    now = [each.labels for each in inputs.sets]
    retracted = [part for part in inputs.retracted if state.was_read(part)]
    parts = (*inputs.fingerprints, *retracted, *now[len(inputs.parts) :])
    then = [*dict.fromkeys(each for part in parts for each in state.pins.get(part, Pins()).former or [part])]
    held = [state.pins.get(part, Pins()) for part in then]
    if then == now and not any(pins.uncorrected for pins in held):
        return ()
    return tuple((part, pins.uncorrected or pins.version) for part, pins in zip(then, held, strict=True))


def has_news(state: LedgerState, plan: Plan) -> bool:
    """Whether the undecided check has new patients to read, or new outcomes of those that it has read."""
    if (last := state.undecided) is None:
        return False
    read = last.result.inputs
    return for_next_stage(state, plan) != read.fingerprints or state.changed_since(last.entry, read)


def for_next_stage(state: LedgerState, plan: Plan) -> tuple[str, ...]:
    """Those that the undecided check has read, and then all that have come since."""
    read = state.undecided.result.inputs.fingerprints if state.undecided else ()
    return tuple(dict.fromkeys((*read, *for_new_check(state, plan))))


def for_looks(state: LedgerState, plan: Plan) -> tuple[str, ...]:
    """The locked set, then the added rows that may answer looks. A table need not score those."""
    running = [each.inputs for each in state.unfinished_checks(plan.digest)]
    running += [state.undecided.result.inputs] if state.undecided else []
    waiting = {part for inputs in running for part in inputs.fingerprints}
    done = (p for p in _meant_for_checks(state, plan) if state.checked_under(p) and p not in waiting)
    locked = (name for name, batch in state.batches.items() if not batch.sealed and state.in_use(name))
    return tuple(dict.fromkeys((plan.locked_test_set.sha256, *locked, *(done if plan.fresh_rows else ()))))


def checked_rows(state: LedgerState, plan: Plan) -> int | None:
    """How many rows a new check would read now. None if the ledger has yet to count one of its parts."""
    total = 0
    for part in for_new_check(state, plan):
        if part in state.batches:
            total += state.batches[part].rows
        elif version := state.pins.get(part, Pins()).version:
            total += version.used
        else:
            return None
    return total


def sets_checked(state: LedgerState, plan: Plan) -> tuple[str, ...]:
    """All that the next formal check would read or pay for, if it were a new one."""
    second = filter(None, [plan.secondary_holdout_sha256])
    return (*for_new_check(state, plan), *retracted_from(state, plan), *second)
