"""What is used and what is left, for the custodian and the supervisor."""

from dataclasses import dataclass
from math import log2

from medagentrx.books import budget
from medagentrx.books.accounts import Books
from medagentrx.plan.model import Plan

PROVISIONAL = (
    "A new set is not yet pinned. If it shares rows with an old one, it inherits what that one spent."
)


@dataclass(frozen=True)
class Status:
    plan_id: str
    revision: int
    sealed: bool
    adjusted: bool
    looks_used: int
    looks_remaining: int
    preflights_used: int
    preflights_remaining: int
    checks_used: int
    checks_remaining: int
    updates_used: int
    updates_remaining: int
    alpha_spending: str
    alpha_used: float
    alpha_remaining: float
    locked_set_bits: float
    """What the locked set has told."""
    surprise_bits: float
    """What the sets of a formal check have told. With a sealed set, looks add nothing to it."""
    bits_remaining: float | None
    """How many more an adjusted check can pay for before it is refused."""
    next_level: float
    provisional: bool = False
    """Whether a new set may yet inherit an old one's account, at its first use."""


def status_of(books: Books, plan: Plan) -> Status:
    locked, checked = books.account(plan.locked_test_set.sha256), books.account(plan.checked_set.sha256)
    level = budget.check_level(books, plan, budget.next_alpha(books, plan))
    pinned = set(books.pins)
    return Status(
        plan_id=plan.id,
        revision=plan.revision,
        sealed=plan.release_test_set is not None,
        adjusted=plan.adjusted,
        looks_used=budget.looks_used(books, plan),
        looks_remaining=budget.looks_left(books, plan),
        preflights_used=locked.preflights,
        preflights_remaining=budget.preflights_left(books, plan),
        checks_used=checked.checks,
        checks_remaining=budget.checks_left(books, plan),
        updates_used=len(books.updates),
        updates_remaining=budget.updates_left(books, plan),
        alpha_spending=plan.alpha_spending,
        alpha_used=checked.alpha_spent,
        alpha_remaining=budget.alpha_left(books, plan),
        locked_set_bits=books.bits(plan.locked_test_set.sha256),
        surprise_bits=budget.surprise(books, plan),
        bits_remaining=log2(max(level / budget.LEAST_LEVEL, 1.0)) if plan.adjusted else None,
        next_level=level,
        provisional=bool(plan.fingerprints - pinned and pinned - plan.fingerprints),
    )
