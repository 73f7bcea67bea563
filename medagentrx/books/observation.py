"""The one step that reads test labels."""

from medagentrx.answers import forecast
from medagentrx.answers.thresholdout import validation_slack
from medagentrx.books import budget
from medagentrx.books.accounts import ONE_BIT, Books
from medagentrx.books.records import Observed, Request, Reservation
from medagentrx.checks.balance import imbalances
from medagentrx.criteria.gate import gate_reached
from medagentrx.criteria.suite import Measured, Rules, Suite
from medagentrx.criteria.trial import Trial
from medagentrx.plan.model import Plan


def suite_for(rules: Rules, request: Request) -> Suite:
    return rules.check if request.job == "check" else rules.look


def level_of(books: Books, plan: Plan, reservation: Reservation) -> float | None:
    if reservation.screened.failures:
        return None
    if reservation.request.job == "check":
        return budget.reserved_level(books, plan, reservation)
    return plan.look_level


def observe(
    books: Books, rules: Rules, reservation: Reservation, trial: Trial, validation: Trial | None = None
) -> Observed:
    plan, request = rules.plan, reservation.request
    suite, level = suite_for(rules, request), level_of(books, plan, reservation)
    if level is None:
        return Observed()
    # The forecast comes first, and from the agent's data alone: the bound on reuse rests on that.
    rehearsed = None if validation is None else suite.measure(validation, level)
    growth = len(trial.cohort) / len(validation.cohort) if validation else 1.0
    forecasts = _forecasts(request, rehearsed, growth) if rehearsed else {}
    measured = suite.measure(trial, level)
    checking = request.job == "check"
    return Observed(
        measured.measurements,
        measured.findings,
        validation_slack(measured, rehearsed) if rehearsed and request.noise else None,
        forecasts,
        tuple(imbalances(trial.training, trial.cohort.rows)) if checking and trial.training else (),
        _if_adjusted(books, suite, trial, level) if checking else None,
        gate_reached(trial),
    )


def _forecasts(request: Request, rehearsed: Measured, growth: float) -> dict[str, float]:
    usable = [each for each in rehearsed.measurements if each.binding and each.estimable]
    if request.noise:
        return {ONE_BIT: forecast.of_thresholdout(usable, growth, request.noise)} if usable else {}
    checks = sorted({each.check for each in usable})
    return {
        check: forecast.of_passing([each for each in usable if each.check == check], growth)
        for check in checks
    }


def _if_adjusted(books: Books, suite: Suite, trial: Trial, level: float) -> tuple[str, ...] | None:
    """What an unadjusted check on a used set would have failed, had it paid for the earlier answers."""
    if suite.plan.adjusted or not books.has_answered(*budget.sets_checked(suite.plan)):
        return None
    level = budget.adjusted(level, budget.surprise(books, suite.plan))
    return ("LIFE-002",) if level < budget.LEAST_LEVEL else suite.measure(trial, level).failed_checks
