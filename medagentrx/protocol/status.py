"""What is used and what is left, for the custodian and the supervisor."""

from dataclasses import dataclass
from math import log2

from medagentrx.plan.model import Plan
from medagentrx.plan.model_meta import digest_name
from medagentrx.protocol import budget, rows
from medagentrx.protocol.admission import next_check_refusals
from medagentrx.protocol.agents import Nominee
from medagentrx.protocol.evidence.loader import Fetch, Loader
from medagentrx.protocol.monitor import readings as monitoring
from medagentrx.protocol.rollbacks import way_back
from medagentrx.protocol.standing import undermined
from medagentrx.protocol.state import LedgerState
from medagentrx.protocol.tallies import Pins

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
    in_service: int = 0
    """The number of the release, from 1. The first model is 0."""
    rolls_back_to: int | None = None
    """The one that it replaced."""
    best: int | None = None
    """The same for the best so far, where the plan compares with it."""
    checks_a_year: int | None = None
    """With it, `checks_remaining` and the alpha are those of the 365 days up to today."""
    added_rows: int = 0
    check_parts: tuple[str, ...] = ()
    """What the next check, or the next stage of the undecided one, would read."""
    check_rows: int | None = None
    """Their number, where patients have been added or the plan has `accrual`."""
    check_events: int | None = None
    max_events: int | None = None
    undecided_check: str | None = None
    """The candidate, as `version@digest`, whose check may go on."""
    undecided_events: int | None = None
    """Those that it has read."""
    can_continue: bool = False
    proposed_revision: int | None = None
    """A looser plan that waits for signatures."""
    alarms: tuple[str, ...] = ()
    """The monitor's, about the model in service."""
    unmonitored_rows: int = 0
    waiting_batches: tuple[str, ...] = ()
    """Those that no test or chart reads until their outcomes are complete."""
    undermined: str | None = None
    """Why the model in service would no longer pass its check, if records have so changed."""
    recoveries: tuple[str, ...] = ()
    """Each use of the recovery key, in a sentence."""
    faults: tuple[str, ...] = ()
    """What is wrong with the ledger itself, such as an entry from the future."""
    nominees: tuple[Nominee, ...] = ()
    """The models that were handed over, and have had no formal check."""


def status_of(state: LedgerState, plan: Plan, date: str, fetch: Fetch | None = None) -> Status:
    """What is used and left, and what the next request would meet on `date`. `fetch` counts rows."""
    locked, checked = state.account(plan.locked_test_set.sha256), state.account(plan.checked_set.sha256)
    level = budget.next_level(state, plan)
    # A period's updates come back with the next one. What else refuses a check lasts as long as the plan.
    over = level < budget.LEAST_LEVEL or budget.updates_left(state, plan) == 0
    supplied = (state.pins.get(fingerprint, Pins()).from_candidate for fingerprint in plan.fingerprints)
    pinned, of_scores = (
        state.pins.keys() - state.batches,
        state.serving is not None and not state.serving.model,
    )
    parts, undecided = rows.for_next_stage(state, plan), state.undecided.result if state.undecided else None
    counted = (
        _counted(state, plan, parts, fetch) if fetch and (state.batches or plan.accrual) else (None, None)
    )
    funded, used, left = (
        budget.checks_funded(state, plan),
        checked.alpha_spent,
        budget.alpha_left(state, plan),
    )
    if plan.checks_a_year:
        funded = min(
            budget.checks_left_in_year(state, plan, date), budget.evaluations_for_checks(state, plan)
        )
        used = sum((alpha for _, alpha in budget.checks_in_year(state, date)), 0.0)
        left = max(round(plan.alpha_total - used, 12), 0.0)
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
        checks_remaining=0 if over else funded,
        updates_used=len(state.release_dates),
        updates_remaining=budget.updates_left(state, plan),
        alpha_spending=plan.alpha_spending,
        alpha_used=used,
        alpha_remaining=left,
        locked_set_bits=state.bits(plan.locked_test_set.sha256),
        surprise_bits=budget.surprise(state, plan),
        bits_remaining=log2(max(level / budget.LEAST_LEVEL, 1.0)) if plan.adjusted else None,
        next_level=level,
        provisional=bool(plan.fingerprints - state.pins.keys() and pinned - plan.fingerprints),
        next_check_refused=tuple(map(str, next_check_refusals(state, plan, date))),
        unfinished_checks=tuple(
            digest_name(each.request.model.version, each.inputs.candidate.digest)
            for each in state.unfinished_checks(plan.digest)
            if each.inputs.candidate
        )
        + tuple(
            digest_name(request.model.version, request.model_sha256 or "")
            for each in state.running.values()
            if (request := each.run.request).job == "check"
        ),
        releases=tuple(map(str, state.updates)),
        look_comparator_retired=of_scores and not state.current(plan.locked_test_set.sha256),
        check_comparator_retired=of_scores and not all(map(state.current, parts)),
        columns_from_candidate=tuple(sorted(set().union(*supplied))),
        pending_checks=tuple(
            digest_name(each.result.request.model.version, each.result.inputs.candidate.digest)
            for each in state.held.values()
            if each.result.inputs.candidate
        ),
        in_service=state.in_service,
        rolls_back_to=next(iter(way_back(state)), None),
        best=state.best if plan.against_best else None,
        checks_a_year=plan.checks_a_year,
        added_rows=sum(batch.rows for name, batch in state.batches.items() if state.in_use(name)),
        waiting_batches=tuple(
            _named(state, plan, name)
            for name in state.batches
            if not (state.in_use(name) or name in state.retracted)
        ),
        undermined=undermined(state, state.in_service),
        check_parts=tuple(_named(state, plan, part) for part in parts),
        check_rows=counted[0],
        check_events=counted[1],
        max_events=plan.accrual.max_events if plan.accrual else None,
        undecided_check=digest_name(undecided.request.model.version, undecided.inputs.candidate.digest)
        if undecided and undecided.inputs.candidate
        else None,
        undecided_events=undecided.stage.events[-1] if undecided and undecided.stage else None,
        can_continue=rows.has_news(state, plan),
        proposed_revision=state.proposal.revision.revision if state.proposal else None,
        alarms=tuple(map(str, monitoring.standing(state, plan))),
        recoveries=tuple(map(str, state.recoveries)),
        unmonitored_rows=state.unmonitored_rows,
        nominees=state.agents.waiting,
    )


def _named(state: LedgerState, plan: Plan, part: str) -> str:
    if batch := state.batches.get(part):
        return f"{batch.name or 'patients'}, added {batch.date}"
    return "the release set" if plan.release_test_set else "the locked set"


def _counted(
    state: LedgerState, plan: Plan, parts: tuple[str, ...], fetch: Fetch
) -> tuple[int | None, int | None]:
    if not parts:
        return 0, None
    if not state.pins.keys() >= set(parts):
        return None, None
    first, *rest = map(state.ref_of, parts)
    cohort = Loader(plan).cohort(fetch, first, added=rest)
    return len(cohort), cohort.event_count
