"""Which rows a request reads. A part is a set or a batch of added patients, by its fingerprint."""

from functools import lru_cache

from medagentrx.plan.loosening import Loosening, loosenings
from medagentrx.plan.methods import Rule
from medagentrx.plan.model import Plan
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.records import Adoption
from medagentrx.protocol.state import LedgerState


def _meant_for_checks(state: LedgerState, plan: Plan) -> list[str]:
    added = (name for name, batch in state.batches.items() if batch.sealed or not plan.release_test_set)
    return [*dict.fromkeys((plan.checked_set.sha256, *added))]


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


def for_new_check(state: LedgerState, plan: Plan) -> tuple[str, ...]:
    """To begin one ends any that is undecided, so the rows of that are not fresh either."""

    def is_open(part: str) -> bool:
        return not (state.checked_under(part) if plan.fresh_rows else loosened_since_read(state, plan, part))

    return tuple(filter(is_open, _meant_for_checks(state, plan)))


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
    locked = (name for name, batch in state.batches.items() if not batch.sealed)
    return tuple(dict.fromkeys((plan.locked_test_set.sha256, *locked, *(done if plan.fresh_rows else ()))))


def sets_checked(state: LedgerState, plan: Plan) -> tuple[str, ...]:
    """All that the next formal check would read, if it were a new one."""
    return (*for_new_check(state, plan), *filter(None, [plan.secondary_holdout_sha256]))
