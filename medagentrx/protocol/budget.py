"""What is left to spend: looks, updates and alpha."""

import math
from functools import lru_cache

import numpy as np

from medagentrx.plan.methods import Rule
from medagentrx.plan.model import Plan
from medagentrx.protocol.records import Reservation
from medagentrx.protocol.rows import sets_checked
from medagentrx.protocol.state import LedgerState

LEAST_LEVEL = 1e-9
"""Below this the tests lean on tails that no sample supports."""

_YEAR = np.timedelta64(365, "D")
_MONTHS = {"month": 1, "quarter": 3, "year": 12}


def looks_used(state: LedgerState, plan: Plan) -> int:
    """Looks and formal checks on the locked set, which share one budget."""
    return state.account(plan.locked_test_set.sha256).evaluations


def looks_left(state: LedgerState, plan: Plan, caller: str | None = None, quota: int | None = None) -> int:
    """What the locked set's budget leaves, after the reserve for checks and within the caller's quota."""
    spec = plan.locked_test_set
    account = state.account(spec.sha256)
    left = spec.max_evaluations - account.evaluations - max(spec.reserved_for_checks - account.checks, 0)
    return max(left if quota is None else min(left, quota - state.used_by[caller]), 0)


def evaluations_for_checks(state: LedgerState, plan: Plan) -> int:
    """What `max_evaluations` leaves of the set that formal checks read. Alpha may allow fewer."""
    return max(plan.checked_set.max_evaluations - state.account(plan.checked_set.sha256).evaluations, 0)


def preflights_left(state: LedgerState, plan: Plan) -> int:
    """What `guard.max_preflights` leaves of the locked set."""
    return max(plan.guard.max_preflights - state.account(plan.locked_test_set.sha256).preflights, 0)


def updates_left(state: LedgerState, plan: Plan) -> int | None:
    """What `max_updates` leaves, if the plan has it. Releases count over the whole ledger."""
    return None if plan.max_updates is None else max(plan.max_updates - len(state.release_dates), 0)


def updates_in_period(state: LedgerState, period: str, date: str) -> int:
    """Accepted updates in the calendar month, quarter or year of `date`."""

    def number(day: str) -> int:
        return (12 * int(day[:4]) + int(day[5:7]) - 1) // _MONTHS[period]

    return sum(number(day) == number(date) for day in state.release_dates)


def checks_in_year(state: LedgerState, date: str) -> list[tuple[str, float]]:
    """The day and the alpha of each check with a stage in the 365 days up to `date`, oldest first.

    To count only their starts would let a check from the year before add its own chance of a false release.
    """
    since = str(np.datetime64(date[:10]) - _YEAR)
    return sorted(each for each in state.check_days.values() if each[0] > since)


def checks_left_in_year(state: LedgerState, plan: Plan, date: str) -> int:
    """What `checks_a_year` leaves on `date`. A revision does not give back the alpha of earlier checks."""
    recent = checks_in_year(state, date)
    funded = (1 - sum(alpha for _, alpha in recent) / plan.alpha_total) * plan.shares
    return max(min(plan.shares - len(recent), math.floor(funded + 1e-6)), 0)


def next_check_day(state: LedgerState, plan: Plan, date: str) -> str:
    """The first day, from `date` on, on which `checks_a_year` allows another."""
    freed = (str(np.datetime64(day) + _YEAR) for day, _ in checks_in_year(state, date))
    return next(day for day in (date, *freed) if checks_left_in_year(state, plan, day))


def alpha_left(state: LedgerState, plan: Plan) -> float:
    """What Bonferroni has not spent, or the wealth of alpha-investing (Foster and Stine 2008)."""
    total, account = plan.alpha_total, state.account(plan.checked_set.sha256)
    if plan.alpha_spending == "bonferroni":
        left = total - account.alpha_spent
    else:
        left = total * (1 - total) + total * account.passes - account.wealth_lost
    return left if left > 1e-12 * total else 0.0


def next_alpha(state: LedgerState, plan: Plan) -> float:
    """The share of the next formal check, before any adjustment for reuse."""
    if plan.checks_a_year:
        return plan.alpha_total / plan.checks_a_year
    left = alpha_left(state, plan)
    if plan.alpha_spending == "bonferroni":
        share = plan.alpha_total / plan.shares
        return share if left > share * (1 - 1e-9) else left
    return _invested(left, updates_left(state, plan) or 0, plan.alpha_total)


def _invested(wealth: float, updates: int, total: float) -> float:
    return min(wealth / (1 + wealth) / max(updates, 1), total)


def checks_funded(state: LedgerState, plan: Plan) -> int:
    """How many more formal checks the evaluations and the alpha pay for, if each of them fails."""
    left, most = alpha_left(state, plan), evaluations_for_checks(state, plan)
    if plan.alpha_spending == "bonferroni":
        return min(math.ceil(left * plan.shares / plan.alpha_total - 1e-6), most)
    return _failures_funded(left, updates_left(state, plan) or 0, plan.alpha_total, most)


@lru_cache(maxsize=8)
def _failures_funded(wealth: float, updates: int, total: float, most: int) -> int:
    for count in range(most):
        if (alpha := _invested(wealth, updates, total)) < LEAST_LEVEL:
            return count
        wealth -= alpha / (1 - alpha)
    return most


def surprise(state: LedgerState, plan: Plan) -> float:
    """The bits that the sets of a formal check have told so far."""
    return state.bits(*sets_checked(state, plan))


def adjusted(alpha: float, bits: float) -> float:
    """The level that pays for so many bits told: each one halves it."""
    return float(alpha * 2.0**-bits)


def next_level(state: LedgerState, plan: Plan) -> float:
    """The level that a formal check would run at, if it began now."""
    alpha = next_alpha(state, plan)
    return adjusted(alpha, surprise(state, plan)) if plan.adjusted else alpha


def bits_before(state: LedgerState, reservation: Reservation) -> float:
    """What its sets had told when its candidate was fixed. No later answer can have shaped that candidate."""
    if not Rule.BITS_COUNTED_AT_RESERVATION.applies(state.method):
        return state.bits(*(each.labels for each in reservation.inputs.sets))
    return state.unanswered[reservation.look].bits


def reserved_level(state: LedgerState, plan: Plan, reservation: Reservation) -> float:
    """The level of a formal check that has begun, however much later it is finished or continued."""
    if reservation.request.continues and (stage := state.unanswered[reservation.look].earlier_stage):
        return stage.overall
    alpha = reservation.alpha
    return adjusted(alpha, bits_before(state, reservation)) if plan.adjusted else alpha
