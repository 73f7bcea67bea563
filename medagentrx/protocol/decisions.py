"""The entry that a request leads to, and what its caller is told."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from medagentrx.criteria.gate import Grade
from medagentrx.criteria.label_free.screen import LabelFreeResult
from medagentrx.criteria.label_free.verdict import Reason, Verdict, ids_of, titled, verdict_of
from medagentrx.criteria.measurement import Assessment, Finding, Measurement, Severity
from medagentrx.criteria.shift import Shift
from medagentrx.criteria.suite import DRIFT, Measured, Rules
from medagentrx.outcomes.graded import GradedTask
from medagentrx.plan.methods import Rule
from medagentrx.plan.model import Plan
from medagentrx.plan.model_meta import ModelMeta, digest_name
from medagentrx.protocol import after_a_decline, budget, changes, stages
from medagentrx.protocol.answers import chance
from medagentrx.protocol.answers.ladder import is_ahead
from medagentrx.protocol.answers.noise import NoiseKey
from medagentrx.protocol.answers.thresholdout import Answer, reply
from medagentrx.protocol.changes import CORRECTED
from medagentrx.protocol.declared_change import of_check
from medagentrx.protocol.evidence.references import Inputs
from medagentrx.protocol.jobs import job_of
from medagentrx.protocol.monitor import readings as monitoring
from medagentrx.protocol.observation import level_of
from medagentrx.protocol.records import (
    Decision,
    Observed,
    Preflight,
    Refusal,
    Report,
    Request,
    Reservation,
    Result,
    Run,
)
from medagentrx.protocol.state import BETTER, DECIDED, ONE_BIT, PASSED, LedgerState
from medagentrx.stats.estimate import upper_tail

_YES = "Yes. This is one noisy bit, not a release: only a supervisor's formal check releases a model."
_NO = "No. This is one noisy bit, and it does not say which criterion fell short."
_AHEAD = "Yes, this is now your best by {}. That does not say that it meets the plan, and it is no release."
_BEHIND = "No, this is not better by {} than your best so far, which starts as the previous model."
_BLURRED = " This is one noisy bit: between two models that are about as good, it is a toss-up."
_FORETOLD = "These rows foretell that the formal check would {}."
_NOT_YET = "Too few events to tell. Add patients, and continue this check."
_BEST = "best"
_GAIN, _SHIFT, _CHANCE_OF_NO_HOLD = "PERF-008", "PERF-009", 0.9
_SHIFTS_TOLD = 4
HOLDS = (_GAIN, _SHIFT, "LIFE-008", CORRECTED, after_a_decline.DECLINED, "PLAN-006")
"""The ids of the warnings that hold a passed check for a person."""
_SUPERSEDED = Reason(
    "LIFE-004",
    "`previous` is not the model in service, so the candidate was not compared with that one. "
    "Pass the released model's scores as `previous`.",
)


def _told(
    state: LedgerState, plan: Plan, request: Request, allowed: bool, reason: str, failed: Iterable[str] | None
) -> Decision:
    """`failed` is None where the verdict is kept from the caller."""
    left = budget.looks_left(state, plan, request.caller, request.quota)
    verdict = None if failed is None else verdict_of(failed)
    return Decision(allowed, reason, left, budget.looks_used(state, plan), tuple(failed or ()), verdict)


def _told_why_not(state: LedgerState, plan: Plan, request: Request, failures: tuple[Reason, ...]) -> Decision:
    return _told(state, plan, request, False, " ".join(map(str, failures)), ids_of(failures))


def _blocked(findings: Iterable[Finding], failed: Iterable[str]) -> Grade | None:
    return Grade.BLOCKED_BY_VALIDATOR if {each.validator for each in findings} & set(failed) else None


def refuse(
    state: LedgerState,
    plan: Plan,
    request: Request,
    inputs: Inputs | None,
    why: tuple[Reason, ...],
    resumes: int | None = None,
) -> Refusal:
    """`plan` is the one in force, which under PLAN-001 is not the caller's."""
    return Refusal(request, inputs, why, _told_why_not(state, plan, request, why), resumes=resumes)


def preflight(
    state: LedgerState, plan: Plan, request: Request, inputs: Inputs, screened: LabelFreeResult
) -> Preflight:
    """The entry for the label-free checks alone."""
    if screened.failures:
        told = _told_why_not(state, plan, request, screened.failures)
        outcome = _blocked(screened.findings, told.failed_checks) or Grade.BLOCKED_BEFORE_RUNNING
        return Preflight(request, inputs, screened, told, outcome)
    reason = "The label-free checks pass. Nothing was measured and no look was spent."
    return Preflight(request, inputs, screened, _told(state, plan, request, True, reason, None))


def report(model: ModelMeta, finding: Finding, caller: str | None) -> Report:
    """The entry for a finding from the agent's side."""
    blocked = finding.severity == Severity.BLOCKER
    return Report(model, finding, Grade.BLOCKED_BEFORE_RUNNING if blocked else None, caller)


def run(state: LedgerState, request: Request, inputs: Inputs) -> Run | None:
    """The entry before a model meets real rows. None if it may not meet them again.

    A retry after a crash is free. An agent gets just one, or its model could signal by crashing the guard.
    """
    earlier = state.running.get(request.run_key)
    if earlier and earlier.attempts > 1 and not job_of(request).releases:
        return None
    return Run(request, inputs.payer)


def reserve(
    state: LedgerState, plan: Plan, request: Request, inputs: Inputs, screened: LabelFreeResult
) -> Reservation:
    """A check that has failed on label-free grounds tests no hypothesis, so it spends no alpha.

    Nor does a later stage: the first paid for all.
    """
    alpha = 0.0 if screened.failures or request.continues else job_of(request).alpha(state, plan)
    return Reservation(request, inputs, screened, state.last_look + 1, alpha)


def conclude(
    state: LedgerState,
    rules: Rules,
    reservation: Reservation,
    observed: Observed,
    key: NoiseKey,
    resumed_by: Request | None = None,
) -> Result:
    """The result of a reservation that has already been entered."""
    plan, request, inputs = rules.plan, reservation.request, reservation.inputs
    screened, level = reservation.screened, level_of(state, plan, reservation)
    measured = Measured((Assessment(observed.measurements),))
    undecided = stages.goes_on(observed)
    failed = () if undecided else ids_of(screened.failures) or measured.failed_checks
    passed = job_of(request).releases and not (failed or undecided)
    holds = (*_doubts(state, plan, inputs), *changes.holds(state, inputs, observed), *_holds(plan, observed))
    holds = (*after_a_decline.holds(state, inputs), *holds) if passed else ()
    verdict = Verdict.UNDECIDED if undecided else Verdict.PENDING if holds else verdict_of(failed)
    answer, draws = Answer(request.mode, verdict == Verdict.ACCEPTED, "exact"), None

    # What is told, as questions with their answers. Each is priced below.
    if screened.failures:
        told, replies = _told_why_not(state, plan, request, screened.failures), {}
    elif undecided:
        told = replace(_told(state, plan, request, False, _NOT_YET, ()), verdict=verdict)
        replies = {DECIDED: False}
    elif observed.lead:
        answer, draws = is_ahead(observed.lead.slack, request.noise, key, reservation.look)
        reason = (_AHEAD if answer.allowed else _BEHIND).format(observed.lead.metric)
        reason += _BLURRED * bool(request.noise)
        told, replies = _told(state, plan, request, answer.allowed, reason, None), {BETTER: answer.allowed}
    elif request.noise is None and (foretold := observed.foretold):
        short, answer = foretold.failed_checks, replace(answer, allowed=not foretold.failed_checks)
        reason = _FORETOLD.format(f"fail: {', '.join(map(titled, short))}" if short else "pass")
        told = _told(state, plan, request, answer.allowed, reason, short)
        replies = {check: check not in short for check in _questions(state, rules, reservation)}
    elif request.noise is None:
        reason = f"Failed: {', '.join(map(titled, failed))}." if failed else "Every criterion passed."
        told = replace(_told(state, plan, request, answer.allowed, reason, failed), verdict=verdict)
        replies = {check: check not in failed for check in _questions(state, rules, reservation)}
        if job_of(request).releases and len(replies) > 1 and Rule.PASS_IS_ONE_ANSWER.applies(state.method):
            # A pass is one answer however many criteria the plan has. Only a failure tells of each.
            replies = {PASSED: not failed, **(replies if failed else {})}
        replies |= {DECIDED: True} if observed.stage else {}
    else:
        slack = (observed.foretold or measured).slack
        answer, draws = reply(
            slack, observed.validation_slack, request.noise, key, reservation.look, state.gamma_look
        )
        told = _told(state, plan, request, answer.allowed, _YES if answer.allowed else _NO, None)
        replies = {ONE_BIT: answer.allowed}

    chances = {
        question: observed.chances.get(question) or chance.by_counts(*state.replies(inputs.payer, question))
        for question in replies
    }
    if PASSED in replies:  # a model that fails seldom fails every test, so each id starts with one pass
        for check in replies.keys() - {PASSED, DECIDED}:
            chances[check] = chance.by_counts(*(n + 1 for n in state.replies(inputs.payer, check)))
    if observed.beats_best is not None:
        replies[_BEST], chances[_BEST] = observed.beats_best, 0.5
    # Being held tells of the labels too. A shift reads none, but for the sampling weights.
    telling = {
        _GAIN: plan.max_gain,
        _SHIFT: plan.max_shift and plan.weight_by,
        CORRECTED: observed.uncorrected,
    }
    for hold, tells in telling.items():
        if tells and passed:
            replies[hold], chances[hold] = hold not in ids_of(holds), _CHANCE_OF_NO_HOLD
    surprise = budget.bits_before(state, reservation)
    blocked = _blocked((*screened.findings, *observed.findings), failed)
    return Result(
        request=request,
        inputs=inputs,
        screened=screened,
        look=reservation.look,
        alpha=reservation.alpha,
        level=stages.measured_at(observed.stage) if observed.stage else level,
        surprise_bits=surprise,
        refits="supervised" if inputs.refit else "submitted" if inputs.controls else None,
        observed=observed,
        slack=None if level is None else measured.slack,
        failed_checks=failed,
        warnings=(
            *holds,
            *_warnings(plan, observed, surprise),
            *_of_lineage(state, request, inputs),
            *_of_history(state, reservation),
        ),
        verdict=verdict,
        outcome=blocked or observed.gate or Grade.BLOCKED_BEFORE_RUNNING,
        answer=answer,
        draws=draws,
        chances=chances,
        bits=sum((chance.bits(chances[question], yes) for question, yes in replies.items()), 0.0),
        told=told,
        resumed_by=resumed_by,
        change=of_check(state, plan, request, inputs.candidate) if job_of(request).releases else None,
    )


def _questions(state: LedgerState, rules: Rules, reservation: Reservation) -> tuple[str, ...]:
    """The check ids that an exact answer tells of. One that can only repeat another tells nothing."""
    suite, inputs = job_of(reservation.request).suite(rules), reservation.inputs
    alike = all(p.anchor and p.previous and p.anchor.scores == p.previous.scores for p in inputs.parts)
    repeats = alike and suite.drift_repeats and Rule.REPEATED_DRIFT_TEST_IS_FREE.applies(state.method)
    return tuple(check for check in suite.checks if not (repeats and check == DRIFT))


def _doubts(state: LedgerState, plan: Plan, inputs: Inputs) -> Iterator[Reason]:
    """A pass does not answer what was seen in service, so only a person can set that aside."""
    if not Rule.DOUBTED_PASS_WAITS.applies(state.method):
        return
    withdrawn = {each.withdrawn: f"was withdrawn on {each.date}" for each in state.rollbacks}
    faulted = dict.fromkeys(state.watch.left_alarmed, "left service under an alarm") | withdrawn
    for number, why in faulted.items():
        if ((held := state.model_of(number)) and inputs.candidate and held == inputs.candidate.model) or any(
            part.candidate and part.candidate.scores == state.scores_of(part.test_set.labels, number)
            for part in inputs.parts
        ):
            yield Reason(
                "LIFE-008",
                f"This is {state.name_of(number)}, which {why}. Confirm that the cause is gone. Then run "
                "`medagentrx approve`.",
            )
            return
    if alarms := monitoring.standing(state, plan):
        yield Reason(
            "LIFE-008",
            f"The model in service is under the monitor's alarm of {alarms[0].date}, so being as good as "
            "that one is not enough. A release ends the alarm. Confirm that this model mends its cause. Then "
            "run `medagentrx approve`.",
        )
    elif (newest := len(state.updates)) in withdrawn:
        # Saved anew, that model has other bytes and passes just as well.
        yield Reason(
            "LIFE-008",
            f"The last release, {state.name_of(newest)}, passed these tests too, and {withdrawn[newest]}. "
            "Confirm that this model does not have its fault. Then run `medagentrx approve`.",
        )
    elif state.lost_fault:
        yield Reason(
            "LIFE-008",
            "The study went on from an old backup. Among the lost entries, a model passed these tests too, "
            "and was then withdrawn or raised an alarm. Confirm that this is not that model, and does not "
            "have its fault. Then run `medagentrx approve`.",
        )


def _holds(plan: Plan, observed: Observed) -> Iterator[Reason]:
    """Why a check that has passed must wait for a person."""
    if plan.max_gain and (observed.gain is None or observed.gain > plan.max_gain):
        size = "cannot be estimated" if observed.gain is None else f"is {observed.gain:.3f}"
        listed = ", ".join(f"`{name}` ({gain:+.3f})" for name, gain in observed.carriers.items())
        where = f"It goes with {listed}." if listed else "No single column of the set accounts for it."
        if isinstance(plan.outcome, GradedTask):
            where = "Confirm that it was not trained on these cases."
        yield Reason(
            _GAIN,
            f"The gain over the previous model {size}, and `max_gain` is {plan.max_gain:g}. {where} "
            "Confirm that "
            "the model reads nothing that is recorded after the moment of prediction. Then run `medagentrx "
            "approve`.",
        )
    if observed.shifts:
        more = len(observed.shifts[_SHIFTS_TOLD:])
        said = " ".join(_shift_said(plan, each) for each in observed.shifts[:_SHIFTS_TOLD])
        yield Reason(
            _SHIFT,
            f"{said}{f' There are {more:,} more such changes.' * bool(more)} That is past `max_shift` "
            f"({plan.max_shift:g}). It can look like an improvement and do harm: patients who are treated "
            "after an alert do better than predicted, and a model that learns this stops alerting for them. "
            "Confirm that the change is wanted. Then run `medagentrx approve`.",
        )
    if count := plan.approvals.release:
        yield Reason(
            "PLAN-006", f"A release needs `medagentrx approve` from {count} of the plan's approvers."
        )


def _shift_said(plan: Plan, shift: Shift) -> str:
    where = f" in {shift.subgroup}" * bool(shift.subgroup)
    where += f" ({plan.outcome.title(shift.endpoint)})" if shift.endpoint else ""
    since = {"anchor": " under the first model", "best": " under the best model so far"}.get(shift.vs, "")
    change = f"goes from {100 * shift.before:.3g}%{since} to {100 * shift.after:.3g}%"
    if shift.threshold is None:
        return f"The mean risk{where} {change}."
    both = "" if shift.both is None else f", and {100 * shift.both:.3g}% are so under both models"
    return f"The share of patients at or above a risk of {shift.threshold:.3g}{where} {change}{both}."


def _of_lineage(state: LedgerState, request: Request, inputs: Inputs) -> Iterator[Reason]:
    if state.superseded(inputs):
        yield _SUPERSEDED
    if not job_of(request).releases or inputs.candidate is None:
        return
    if not Rule.REUSED_VERSION_IS_WARNED_OF.applies(state.method):
        return
    version, scores = request.model.version, inputs.candidate.scores
    if namesakes := [str(u) for u in state.updates if u.version == version and u.scores != scores]:
        yield Reason(
            "DOC-002",
            f"Other scores were released under this version already: {', '.join(namesakes[-3:])}. These are "
            f"{digest_name(version, inputs.candidate.digest)}. Give each model a `version` of its own, in "
            "its metadata.",
        )


def _of_history(state: LedgerState, reservation: Reservation) -> Iterator[Reason]:
    request, waited = reservation.request, state.unanswered.get(reservation.look)
    if not job_of(request).releases:
        return
    if waited and waited.after and not request.continues:
        yield Reason(
            "LIFE-006",
            f"The check of {waited.after.result.request.model.version} was undecided, and this one ends it. "
            "Its alpha stays spent.",
        )
    if any(state.account(part).sets & state.disclosed for part in reservation.inputs.fingerprints):
        yield Reason(
            "LIFE-007",
            "The true results of looks on these rows were opened. If they helped to choose this candidate, "
            "the stated level does not hold. A sealed set avoids this.",
        )
    if state.watch.shown.intersection(reservation.inputs.fingerprints):
        yield Reason(
            "LIFE-007",
            "The monitor's charts of some of these rows were drawn. If their figures helped to shape this "
            "candidate, as in a recalibration, the stated level does not hold. An alarm alone is paid for.",
        )


def _for(measurement: Measurement) -> str:
    return f" for {measurement.endpoint}" if measurement.endpoint else ""


def _warnings(plan: Plan, observed: Observed, surprise: float) -> Iterator[Reason]:
    yield from observed.imbalances
    for each in observed.measurements:
        if not each.binding:
            yield Reason(
                each.check, f"{each.subgroup or each.metric}{_for(each)} was not tested: {each.note}."
            )
        elif each.test == "screen":
            yield Reason(
                each.check, f"{each.subgroup}{_for(each)} was only screened for gross harm: {each.note}."
            )
        elif (
            plan.min_power
            and not observed.stage
            and (each.check, each.test) == ("PERF-001", "non_inferiority")
        ):
            # The slack that a model just as good as its comparator would have, on average.
            power = upper_tail(-each.slack_at(-(each.boundary or 0.0)))
            if power < plan.min_power:
                yield Reason(
                    "PERF-006",
                    f"With this candidate's SE, a model as good as {each.vs} would pass the AUROC test"
                    f"{_for(each)} with chance {power:.0%}, where the plan asks for {plan.min_power:.0%}. "
                    "`medagentrx plan power` says how many events are enough.",
                )
    if (failed := observed.failed_if_adjusted) is not None:
        verdict = f"{verdict_of(failed)} {' '.join(failed)}".strip()
        yield Reason(
            "LIFE-003",
            f"This set has answered before, for {surprise:.1f} bits, so the stated level does not hold. "
            f"Adjusted for them the verdict is {verdict}. "
            "Use `reuse: adjusted` or a sealed release set.",
        )
