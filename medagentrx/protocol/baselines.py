"""When the guard may run the model in service on rows that an agent brings."""

from functools import lru_cache

from medagentrx.errors import InputError
from medagentrx.outcomes.graded import GradedTask
from medagentrx.outcomes.texts import TextTask
from medagentrx.plan.model import Plan
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.records import Adoption, Baseline
from medagentrx.protocol.state import LedgerState

_ASK = "Ask the custodian for its scores on your rows"


def why_not(plan: Plan, *, took_scores: bool = False) -> str | None:
    """Why it scores none. `took_scores` says whether an earlier plan did so, on the same locked rows."""
    if not (plan.model and plan.model.current):
        return f"The guard does not hold the model in service. {_ASK}."
    # Whoever may submit a table has the locked rows' inputs. No comparison of rows could keep those out,
    # since new ids and a little noise would hide them.
    if took_scores or not plan.model.required:
        return (
            "This study takes, or once took, tables of scores. So agents have the locked rows' inputs, and "
            f"the guard runs the model in service on no rows of theirs. {_ASK}."
        )
    if isinstance(plan.outcome, GradedTask) and not isinstance(plan.outcome, TextTask):
        return "The guard gives out no masks of the model in service. Ask the custodian for that model."
    if not plan.guard.max_baseline_rows:
        return (
            "The plan does not let the guard run the model in service on your rows. "
            f"{_ASK}, or for a revision that sets `guard.max_baseline_rows`."
        )
    return None


def why_no_rehearsal(plan: Plan) -> str | None:
    """Why an agent's own rows cannot be put to the plan's tests, whatever it brings."""
    instead = "Grade your own rows yourself, by the criteria in the README, and `submit` your best."
    if isinstance(task := plan.outcome, TextTask):
        # Free grades would let a search find what fools a judge, and spend the endpoint's money.
        kept = "This study's grader is the custodian's own, and the guard lends it to no search."
        return f"{kept} {instead}" if task.sha256 else None
    return f"The guard grades no masks of your own rows. {instead}" if isinstance(task, GradedTask) else None


def why_not_now(state: LedgerState, plan: Plan) -> str | None:
    """The same, for a study with this history."""
    family = state.account(plan.locked_test_set.sha256).sets
    return why_not(plan) or why_not(plan, took_scores=any(_shared_set(e) in family for e in state.adoptions))


@lru_cache(maxsize=1024)
def _shared_set(adoption: Adoption) -> str | None:
    """The locked set, if that plan took scores for it."""
    plan = plan_of(adoption)
    return None if plan.model and plan.model.required else plan.locked_test_set.sha256


def rows_left(state: LedgerState, plan: Plan) -> int:
    """What the plan leaves for all agents together, while this model is in service."""
    if why_not_now(state, plan):
        return 0
    return max(plan.guard.max_baseline_rows - state.agents.rows_scored[state.in_service], 0)


def paid(state: LedgerState, plan: Plan, rows: int, date: str, caller: str | None) -> Baseline:
    """The entry that comes before a run on so many rows. Raises `InputError` if the plan forbids it."""
    if why := why_not_now(state, plan):
        raise InputError(why)
    left = rows_left(state, plan)
    if not 0 < rows <= left:
        raise InputError(
            f"This would score {rows:,} rows, and the plan leaves {left:,}. Send fewer, use the scores that "
            "you have had already, or ask the custodian to raise `guard.max_baseline_rows`."
        )
    return Baseline(rows, state.in_service, date, caller)
