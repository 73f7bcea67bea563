"""What is left to spend: looks, updates and alpha."""

from medagentrx.books.accounts import Books
from medagentrx.books.records import Request
from medagentrx.plan.model import Plan

LEAST_LEVEL = 1e-9
"""Below this the tests lean on tails that no sample supports."""

_MONTHS = {"month": 1, "quarter": 3, "year": 12}


def looks_used(books: Books, plan: Plan) -> int:
    """Looks and formal checks on the locked set, which share one budget."""
    return books.account(plan.locked_test_set.sha256).evaluations


def looks_left(books: Books, plan: Plan, caller: str | None = None, quota: int | None = None) -> int:
    spec = plan.locked_test_set
    account = books.account(spec.sha256)
    left = spec.max_evaluations - account.evaluations - max(spec.reserved_for_checks - account.checks, 0)
    return max(left if quota is None else min(left, quota - books.used_by[caller]), 0)


def checks_left(books: Books, plan: Plan) -> int:
    return max(plan.checked_set.max_evaluations - books.account(plan.checked_set.sha256).evaluations, 0)


def evaluations_left(books: Books, plan: Plan, request: Request) -> int:
    if request.job != "check":
        return looks_left(books, plan, request.caller, request.quota)
    left = checks_left(books, plan)
    return left if request.quota is None else min(left, request.quota - books.used_by[request.caller])


def preflights_left(books: Books, plan: Plan) -> int:
    return max(plan.guard.max_preflights - books.account(plan.locked_test_set.sha256).preflights, 0)


def updates_left(books: Books, plan: Plan) -> int:
    return max(plan.max_updates - len(books.updates), 0)


def updates_in_period(books: Books, period: str, date: str) -> int:
    """Accepted updates in the calendar month, quarter or year of `date`."""

    def number(day: str) -> int:
        return (12 * int(day[:4]) + int(day[5:7]) - 1) // _MONTHS[period]

    return sum(number(update.date) == number(date) for update in books.updates)


def alpha_left(books: Books, plan: Plan) -> float:
    """What Bonferroni has not spent, or the wealth of alpha-investing (Foster and Stine 2008)."""
    total, account = plan.alpha_total, books.account(plan.checked_set.sha256)
    if plan.alpha_spending == "bonferroni":
        left = total - account.alpha_spent
    else:
        left = total * (1 - total) + total * account.passes - account.wealth_lost
    return left if left > 1e-12 * total else 0.0


def next_alpha(books: Books, plan: Plan) -> float:
    """The share of the next formal check, before any adjustment for reuse."""
    left = alpha_left(books, plan)
    if plan.alpha_spending == "bonferroni":
        share = plan.alpha_total / plan.max_updates
        return share if left > share * (1 - 1e-9) else left
    return min(left / (1 + left) / max(updates_left(books, plan), 1), plan.alpha_total)


def surprise(books: Books, plan: Plan) -> float:
    """The bits that the sets of a formal check have told so far."""
    return books.bits(*sets_checked(plan))


def sets_checked(plan: Plan) -> tuple[str, ...]:
    return (plan.checked_set.sha256, *filter(None, [plan.secondary_holdout_sha256]))


def adjusted(alpha: float, bits: float) -> float:
    return float(alpha * 2.0**-bits)


def check_level(books: Books, plan: Plan, alpha: float) -> float:
    return adjusted(alpha, surprise(books, plan)) if plan.adjusted else alpha
