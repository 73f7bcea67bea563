"""The one step that reads test labels."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from medagentrx.criteria.censoring import allowing_for_censoring
from medagentrx.criteria.foretelling import foretell
from medagentrx.criteria.gain import carriers, gain_of
from medagentrx.criteria.gate import gate_reached
from medagentrx.criteria.label_free.balance import imbalances
from medagentrx.criteria.lead import beats_best, lead_of
from medagentrx.criteria.measurement import Measurement
from medagentrx.criteria.shift import mean_risks, shifts
from medagentrx.criteria.suite import Measured, Rules, Suite
from medagentrx.outcomes.cohort import Cohort
from medagentrx.outcomes.trial import Trial
from medagentrx.plan.methods import Rule
from medagentrx.plan.model import Plan
from medagentrx.protocol import budget, rows, stages
from medagentrx.protocol.answers import chance
from medagentrx.protocol.answers.thresholdout import validation_slack
from medagentrx.protocol.jobs import job_of
from medagentrx.protocol.records import Foretold, Observed, Request, Reservation, Stage
from medagentrx.protocol.state import BETTER, ONE_BIT, LedgerState


def level_of(state: LedgerState, plan: Plan, reservation: Reservation) -> float | None:
    """The one-sided level of its tests. None if a label-free check failed, so that nothing is measured."""
    return (
        None if reservation.screened.failures else job_of(reservation.request).level(state, plan, reservation)
    )


def observe(
    state: LedgerState, rules: Rules, reservation: Reservation, trial: Trial, validation: Trial | None = None
) -> Observed:
    """Every figure of a look or a formal check."""
    plan, request = rules.plan, reservation.request
    suite, level = job_of(request).suite(rules), level_of(state, plan, reservation)
    if level is None:
        return Observed()
    trial = replace(trial, ranks_as=_ranks_as(state, reservation))
    if job_of(request).releases:
        return _of_check(
            state, suite, reservation, allowing_for_censoring(plan, trial, by_candidate=True), level
        )
    if request.ask == BETTER:
        measured, trial = suite.measure(trial, level), allowing_for_censoring(plan, trial)
        return Observed(
            measured.measurements, measured.findings, gate=gate_reached(trial), lead=lead_of(plan, trial)
        )
    if foretells(state, plan, reservation.inputs.fingerprints, len(trial.cohort)):
        return _of_foretelling(state, suite, request, trial, validation, level)
    # The chance of a yes comes first, and from the agent's data alone: the bound on reuse rests on that.
    rehearsed = validation and suite.measure(replace(validation, ranks_as=trial.ranks_as), level)
    growth = len(trial.cohort) / len(validation.cohort) if validation else 1.0
    chances = _chances(request, rehearsed, growth) if rehearsed else {}
    measured = suite.measure(trial, level)
    return Observed(
        measured.measurements,
        measured.findings,
        validation_slack(measured, rehearsed) if rehearsed and request.noise else None,
        chances,
        gate=gate_reached(allowing_for_censoring(plan, trial)),
    )


def foretells(state: LedgerState, plan: Plan, parts: Collection[str], size: int) -> bool:
    """Whether a look at those parts, of so many rows in all, speaks for a larger check. No label decides."""
    if not (plan.release_test_set and Rule.LOOK_FORETELLS_THE_CHECK.applies(state.method)):
        return False
    if any(state.account(part).sets.intersection(parts) for part in rows.sets_checked(state, plan)):
        return False
    return plan.accrual is not None or (rows.checked_rows(state, plan) or 0) > size


def rows_foretold(state: LedgerState, plan: Plan, cohort: Cohort) -> int:
    """Those of the check, at its last stage. Of sealed rows only the count is read, and never an event."""
    size = max(rows.checked_rows(state, plan) or 0, len(cohort))
    if plan.accrual is None:
        return size
    return max(size, plan.accrual.max_events * len(cohort) // max(stages.information(cohort), 1))


def _of_foretelling(
    state: LedgerState, suite: Suite, request: Request, trial: Trial, validation: Trial | None, level: float
) -> Observed:
    """It gives no `chances`, so the answer is priced by counts. No check reads these rows, or pays for it."""
    rehearsed = None
    if validation and request.noise:
        # This is outside a server's padded time, so its size must not be one that the labels have shaped.
        known = max(rows.checked_rows(state, suite.plan) or 0, len(trial.cohort))
        own = replace(validation, ranks_as=trial.ranks_as, stands_for=known, foretells=True)
        rehearsed = suite.measure(own, level)
    measured = suite.measure(trial, level)
    size = rows_foretold(state, suite.plan, trial.cohort)
    foretold = foretell(suite, trial, level, size, measured)
    return Observed(
        measured.measurements,
        measured.findings,
        validation_slack(foretold, rehearsed) if rehearsed else None,
        gate=gate_reached(allowing_for_censoring(suite.plan, trial)),
        foretold=Foretold(size, foretold.slack, foretold.failed_checks),
    )


def _of_check(
    state: LedgerState, suite: Suite, reservation: Reservation, trial: Trial, level: float
) -> Observed:
    plan, stage = suite.plan, _stage(state, suite.plan, reservation, trial, level)
    level = stages.measured_at(stage) if stage else level
    measured = suite.measure(trial, level)
    gain, carried_by = _gain(trial, plan.max_gain) if plan.max_gain else (None, {})
    return Observed(
        measured.measurements,
        measured.findings,
        imbalances=tuple(imbalances(trial.training, trial.cohort.rows)) if trial.training else (),
        failed_if_adjusted=_if_adjusted(state, suite, reservation, trial, level),
        gate=gate_reached(trial),
        gain=gain,
        carriers=carried_by,
        stage=stage,
        beats_best=beats_best(plan, trial, level)
        if plan.against_best and not measured.failed_checks
        else None,
        mean_risks=tuple(mean_risks(trial)) if Rule.MEAN_RISKS_ARE_RECORDED.applies(plan.method) else (),
        shifts=tuple(shifts(plan, trial)),
        censoring_by=tuple(trial.cohort.censoring_by),
        uncorrected=_uncorrected(suite, trial, level),
    )


def _uncorrected(suite: Suite, trial: Trial, level: float) -> tuple[Measurement, ...]:
    if trial.uncorrected is None:
        return ()
    former = replace(trial.uncorrected, ranks_as=trial.ranks_as)
    return suite.measure(allowing_for_censoring(suite.plan, former, by_candidate=True), level).measurements


def _ranks_as(state: LedgerState, reservation: Reservation) -> tuple[str, ...]:
    """The comparators whose ranking a submitted recalibration keeps."""
    inputs = reservation.inputs
    if reservation.request.model.recalibration is None:
        return ()
    others = {} if state.superseded(inputs) else {"best": state.best}
    # An anchor that was passed as a table may be older than the first model of the ledger.
    if others and all(
        p.anchor and p.anchor.scores == state.scores_of(p.test_set.labels, 0) for p in inputs.parts
    ):
        others["anchor"] = 0
    ranking = state.ranking_of(state.in_service)
    return ("previous", *(name for name, release in others.items() if state.ranking_of(release) == ranking))


def _stage(
    state: LedgerState, plan: Plan, reservation: Reservation, trial: Trial, level: float
) -> Stage | None:
    if plan.accrual is None:
        return None
    waited, events = state.unanswered[reservation.look], stages.information(trial.cohort)
    if not (waited.after and (earlier := waited.earlier_stage)):
        return stages.stage_of(plan.accrual, level, (), events)
    revised = earlier.revised or state.changed_since(waited.after.entry, waited.after.result.inputs)
    return stages.stage_of(plan.accrual, level, earlier.events, events, revised=revised)


def _gain(trial: Trial, most: float) -> tuple[float | None, dict[str, float]]:
    with np.errstate(all="ignore"):
        gain = gain_of(trial)
        return gain, carriers(trial) if gain is not None and gain > most else {}


def _chances(request: Request, rehearsed: Measured, growth: float) -> dict[str, float]:
    usable = [each for each in rehearsed.measurements if each.binding and each.estimable]
    if request.noise:
        return {ONE_BIT: chance.of_thresholdout(usable, growth, request.noise)} if usable else {}
    checks = sorted({each.check for each in usable})
    return {
        check: chance.of_passing([each for each in usable if each.check == check], growth) for check in checks
    }


def _if_adjusted(
    state: LedgerState, suite: Suite, reservation: Reservation, trial: Trial, level: float
) -> tuple[str, ...] | None:
    """What an unadjusted check on a used set would have failed, had it paid for the earlier answers.

    Only methods 1 to 3 have such checks.
    """
    read = [each.labels for each in reservation.inputs.sets]
    if suite.plan.adjusted or reservation.request.continues or not state.has_answered(*read):
        return None
    level = budget.adjusted(level, state.bits(*read))
    return ("LIFE-002",) if level < budget.LEAST_LEVEL else suite.measure(trial, level).failed_checks
