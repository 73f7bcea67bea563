"""What is used and what is left, for the custodian and the supervisor."""

from dataclasses import dataclass
from math import log2

from medagentrx.accounting import budget
from medagentrx.accounting.admission import next_check_refusals
from medagentrx.accounting.state import LedgerState, Pins
from medagentrx.label_free.model_meta import digest_name
from medagentrx.plan.model import Plan

PROVISIONAL = (
    "A new set is not yet pinned. If it shares rows with an old one, it inherits what that one spent."
)


@dataclass(frozen=True)
class Status:
    """The budgets of the plan in force, and what stands in the way of the next request."""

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
    """How many more can run under this plan, if each fails. Bits told meanwhile can make it fewer."""
    updates_used: int
    updates_remaining: int | None
    """None where the plan has no `max_updates`."""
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
    next_check_refused: tuple[str, ...] = ()
    """What a formal check would be refused with today, whatever its candidate."""
    unfinished_checks: tuple[str, ...] = ()
    """The candidates, as `version@digest`, whose check was cut off. Each can still finish it, for free."""
    releases: tuple[str, ...] = ()
    """Each as `version@digest`, oldest first."""
    look_comparator_retired: bool = False
    """Whether the ledger lacks the scores of the model released last on the locked set."""
    check_comparator_retired: bool = False
    """The same for the set that formal checks read. The next one must then be given those scores."""
    columns_from_candidate: tuple[str, ...] = ()
    """Columns of the plan's sets that a candidate's table supplied, not the custodian's."""
    pending_checks: tuple[str, ...] = ()
    """The candidates, as `version@digest`, whose check has passed and waits for a person's approval."""


def status_of(state: LedgerState, plan: Plan, date: str) -> Status:
    """What is used and left, and what the next request would meet on `date`."""
    locked, checked = state.account(plan.locked_test_set.sha256), state.account(plan.checked_set.sha256)
    level = budget.next_level(state, plan)
    # A period's updates come back with the next one. What else refuses a check lasts as long as the plan.
    over = level < budget.LEAST_LEVEL or budget.updates_left(state, plan) == 0
    supplied = (state.pins.get(fingerprint, Pins()).from_candidate for fingerprint in plan.fingerprints)
    pinned, of_scores = set(state.pins), bool(state.updates) and not state.updates[-1].model
    return Status(
        plan_id=plan.id,
        revision=plan.revision,
        sealed=plan.release_test_set is not None,
        adjusted=plan.adjusted,
        looks_used=budget.looks_used(state, plan),
        looks_remaining=budget.looks_left(state, plan),
        preflights_used=locked.preflights,
        preflights_remaining=budget.preflights_left(state, plan),
        checks_used=checked.checks,
        checks_remaining=0 if over else budget.checks_funded(state, plan),
        updates_used=len(state.updates),
        updates_remaining=budget.updates_left(state, plan),
        alpha_spending=plan.alpha_spending,
        alpha_used=checked.alpha_spent,
        alpha_remaining=budget.alpha_left(state, plan),
        locked_set_bits=state.bits(plan.locked_test_set.sha256),
        surprise_bits=budget.surprise(state, plan),
        bits_remaining=log2(max(level / budget.LEAST_LEVEL, 1.0)) if plan.adjusted else None,
        next_level=level,
        provisional=bool(plan.fingerprints - pinned and pinned - plan.fingerprints),
        next_check_refused=tuple(map(str, next_check_refusals(state, plan, date))),
        unfinished_checks=tuple(
            digest_name(each.request.model.version, each.inputs.candidate.scores)
            for each in state.unfinished_checks(plan.digest)
            if each.inputs.candidate
        ),
        releases=tuple(map(str, state.updates)),
        look_comparator_retired=of_scores and not state.current(plan.locked_test_set.sha256),
        check_comparator_retired=of_scores and not state.current(plan.checked_set.sha256),
        columns_from_candidate=tuple(sorted(set().union(*supplied))),
        pending_checks=tuple(
            digest_name(each.result.request.model.version, each.result.inputs.candidate.scores)
            for each in state.held.values()
            if each.result.inputs.candidate
        ),
    )
