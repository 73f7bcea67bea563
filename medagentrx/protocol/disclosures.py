"""Which looks are closed.

A formal check pays for what the agent was told. Whoever picks its candidate by the true results of looks on
the same rows has used what nobody paid for. So those are shown only to someone whose opening is recorded.
"""

from medagentrx.protocol import rows
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.state import LedgerState


def closed_sets(state: LedgerState) -> frozenset[str]:
    """Those that looks have read, and that a formal check may read."""
    if state.adoption is None:
        return frozenset()
    plan, read = plan_of(state.adoption), frozenset[str]().union(*state.looks_at)
    # Until a new set is pinned, nothing shows that it shares no rows with those that looks have read.
    if plan.locked_test_set.sha256 not in state.pins:
        return read
    # A looser plan may not read a set that was checked before, but the next revision could again.
    parts = (*rows.sets_checked(state, plan), *[plan.checked_set.sha256] * (not plan.fresh_rows))
    return read & set().union(*(state.account(each).sets for each in parts))


def closed_looks(state: LedgerState, opened: frozenset[str] = frozenset()) -> frozenset[int]:
    """Their entries, for someone who has `opened` those sets. An opening does not hold for later rows."""
    closed = closed_sets(state) - opened
    return frozenset(entry for sets, entries in state.looks_at.items() if sets & closed for entry in entries)
