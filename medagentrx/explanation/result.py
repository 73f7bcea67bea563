"""A result explained: its kind, the worst finding first, the next step, and what was not tested."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

from medagentrx.criteria.label_free.verdict import TITLES, Verdict, ids_of
from medagentrx.criteria.measurement import Severity
from medagentrx.criteria.shift import MeanRisk
from medagentrx.explanation.commands import to_continue
from medagentrx.explanation.comparisons import Comparison, each_once
from medagentrx.explanation.figures import counted, listed, percent, spaced, written
from medagentrx.explanation.kinds import OF_RANKS, Kind, grade, kind_of_check
from medagentrx.explanation.points import Point, sentence
from medagentrx.explanation.sizes import TARGET, Size, identity, need_of, with_enough_patients
from medagentrx.explanation.untested import untested
from medagentrx.plan.model import Plan
from medagentrx.protocol.after_a_decline import DECLINED
from medagentrx.protocol.changes import CORRECTED
from medagentrx.protocol.later_stages import chances_after
from medagentrx.protocol.records import Preflight, Refusal, Result, Stage

Fate: TypeAlias = Literal["waiting", "released", "lapsed", "declined"]
"""What has become of a check that passed and was held for a person."""

IN_SHORT = {
    Kind.OUTSIDE_PLAN: "it is outside the plan",
    Kind.LEAK: "there are signs of a leak",
    Kind.UNUSABLE: "the submission is unfit to test",
    Kind.HARM: "it does harm",
    Kind.MISCALIBRATION: "its risks are miscalibrated",
    Kind.BELOW_STANDARD: "it falls short of the plan's standard",
    Kind.DOUBT: "it may be worse",
    Kind.TOO_FEW: "too few patients to tell",
    Kind.NOT_BETTER: "it was not shown to be better",
    Kind.UNPROVEN: "it was not shown to meet the plan",
    Kind.UNDECIDED: "too few patients so far",
    Kind.PASSED: "it passed every test",
}
AHEAD = {True: "it beat the asker's best so far", False: "it did not beat the asker's best so far"}
FORETOLD = {True: "its check was foretold to pass", False: "its check was foretold to fail"}
BEST = {
    True: "It was shown better than the best model so far, and takes that place.",
    False: "It was not shown better than the best model so far, so later models must still match that one.",
}
_KEEP = "Keep the current model."
_NEXT = {
    Kind.OUTSIDE_PLAN: "Do as listed, or ask the custodian. This says nothing about how good the model is.",
    Kind.LEAK: f"{_KEEP} A leak means that the model saw something that it will not have in practice, so its "
    "figures flatter it. Have its makers find the source, remove it and train again.",
    Kind.UNUSABLE: "Have the model's makers mend what is listed, and submit it again.",
    Kind.HARM: f"{_KEEP} Have this one's makers find out why it does worse, and train again. "
    "Testing the same model on more patients is unlikely to help.",
    Kind.MISCALIBRATION: f"{_KEEP} Have its makers recalibrate this one, on other patients, and check that.",
    Kind.BELOW_STANDARD: f"{_KEEP} Send this one back to its makers with what is listed.",
    Kind.DOUBT: f"{_KEEP} Harm is not proven, but the signs point that way. Have this one's makers look "
    "into what is listed before another check is spent on it.",
    Kind.TOO_FEW: f"{_KEEP} This is no finding against the new one. Check again on more patients. "
    "`medagentrx status` says whether the plan has a check left.",
    Kind.NOT_BETTER: f"{_KEEP} The plan releases only a model that is clearly better: that takes a larger "
    "gain, or more patients to show a small one.",
    Kind.UNPROVEN: f"{_KEEP} Look into what is listed before another check is spent on this one.",
}
_NO_SIGN = (Kind.TOO_FEW, Kind.NOT_BETTER, Kind.UNPROVEN, Kind.PASSED)
"""The kinds that hold nothing against a model."""
_FAR_OFF = 0.2
"""In log odds."""
_NAMED = 3
"""How many tests that lacked patients are told one by one."""


@dataclass(frozen=True)
class Explanation:
    """A result in plain words. Backticks mark names and commands."""

    kind: Kind
    headline: str
    summary: str
    points: tuple[Point, ...]
    """The worst first."""
    next_step: str
    untested: tuple[str, ...] = ()
    endpoints: Mapping[str, str] = field(default_factory=dict)
    """What to call each endpoint, such as "by time 5" for the horizon `5`."""

    def replaces(self, check: str) -> bool:
        """Whether a warning of that id would only bury graver ones.

        Small groups are under `untested`. Low power is in the summary, or beside the point after harm.
        """
        return check == "PERF-005" or (check == "PERF-006" and self.kind in (Kind.TOO_FEW, Kind.HARM))


def explain(
    record: Result | Refusal | Preflight,
    plan: Plan,
    size: Callable[[], Size | None] = lambda: None,
    fate: Fate = "waiting",
) -> Explanation:
    """`size` is called only if the size of the set is part of the answer."""
    result = record if isinstance(record, Result) else None
    rows, points = _rows(record, plan), points_of(record, plan)
    kind = Kind.UNDECIDED if _is_undecided(record) else points[0].kind if points else Kind.PASSED
    headline = _headline(record, kind, _in_short(points, rows), fate)
    summary = " ".join(_summary(record, rows, plan))
    next_step = _next_step(record, plan, points, rows, fate)
    if result is None or result.level is None:
        return Explanation(kind, headline, summary, points, next_step)
    if result.stage:
        told = stage_said(result.stage, plan, kind == Kind.UNDECIDED, bool(result.failed_checks))
        summary = " ".join((summary, *told, *chances_said(result, plan)))
    if kind == Kind.TOO_FEW:
        summary = " ".join((summary, *_enough(result, result.level, plan, size())))
    gaps = tuple(untested(rows, plan, result.inputs.test_set.endpoints))
    titles = {name: plan.outcome.title(name) for name in result.inputs.test_set.endpoints}
    return Explanation(kind, headline, summary, _folded(points), next_step, gaps, titles)


def _is_undecided(record: Result | Refusal | Preflight) -> bool:
    return isinstance(record, Result) and record.verdict == Verdict.UNDECIDED


def points_of(record: Result | Refusal | Preflight, plan: Plan) -> tuple[Point, ...]:
    """Everything that failed or has yet to pass, the worst first."""
    failures = record.failures if isinstance(record, Refusal) else record.screened.failures
    found = [
        ((False, 0.0), Point(kind_of_check(each.check), _title(each.check), each.message, each.check))
        for each in failures
    ]
    order, mendable = list(Kind), True
    if isinstance(record, Result) and record.level is not None and record.verdict != Verdict.ACCEPTED:
        binding = [each for each in record.observed.measurements if each.binding]
        ended_early = bool(record.stage and not record.stage.is_last and record.failed_checks)
        placed = _spares_a_group(_rows(record, plan))
        ranks_well = all(each.passed for each in binding if each.metric in OF_RANKS)
        told: set[object] = set()
        said = {each.validator: each for each in record.observed.findings}
        for each, enough in zip(binding, with_enough_patients(binding, record.level, plan), strict=True):
            if each.passed or (each.vs and identity(each) in told):
                continue
            told.add(identity(each))
            if finding := said.get(each.check):  # a validator says it best in its own words
                kind = kind_of_check(each.check) if each.estimable else Kind.UNPROVEN
                text = f"{finding.summary} {finding.advice}".strip()
                found.append(((False, 0.0), Point(kind, each.check, text, each.check)))
                continue
            row = Comparison.of(each, plan.outcome)
            no_excuse = enough or (ended_early and (each.distance or 0) < 0)
            graded = grade(each, len(binding), no_excuse, _is_undecided(record))
            past = each.distance is not None and each.distance <= 0
            first = (placed and each.subgroup is not None) if graded.kind == Kind.HARM else past
            if (
                graded.kind == Kind.HARM
                and each.metric not in OF_RANKS
                and ranks_well
                and _off_in_the_mean(record)
            ):
                graded = replace(
                    graded, kind=Kind.MISCALIBRATION
                )  # the cause, in a plan that has no test of it
            point = Point(graded.kind, row.name, sentence(row, graded.kind), each.check)
            found.append(((first, graded.weight), point))
            mendable &= not (graded.kind == Kind.HARM and each.metric in OF_RANKS)
    if mendable:  # wrong risks raise every error, so with the ranking intact they are the cause to name
        order.remove(Kind.MISCALIBRATION)
        order.insert(order.index(Kind.HARM), Kind.MISCALIBRATION)
    found.sort(key=lambda each: (order.index(each[1].kind), not each[0][0], -each[0][1]))
    return tuple(dict.fromkeys(point for _, point in found))


def _title(check: str) -> str:
    return spaced(TITLES[check]) if check in TITLES else check


def _folded(points: Sequence[Point]) -> tuple[Point, ...]:
    """Many small groups would otherwise bury whatever else was found."""
    lacking = [each for each in points if each.kind == Kind.TOO_FEW]
    named = _NAMED if lacking and points[0] is lacking[0] else 0
    if len(rest := lacking[named:]) < _NAMED:
        return tuple(points)
    names = list(dict.fromkeys(each.title for each in rest))
    title = f"Too few patients to tell in {counted(len(rest), 'other test')}"
    together = replace(rest[0], title=title, text=f"{listed(names, 4)}.")
    return tuple(together if each is rest[0] else each for each in points if each not in rest[1:])


def in_short(record: Result | Refusal | Preflight, plan: Plan) -> str:
    """The kind of a result in a few words, for a list."""
    if isinstance(record, Result) and record.observed.lead:
        return AHEAD[record.observed.lead.passed]
    if isinstance(record, Result) and record.observed.foretold:
        return FORETOLD[not record.observed.foretold.failed_checks]
    if isinstance(record, Result) and record.stage and _is_undecided(record):
        return progress(record.stage, plan)
    return _in_short(points_of(record, plan), _rows(record, plan))


def _rows(record: Result | Refusal | Preflight, plan: Plan) -> list[Comparison]:
    measurements = record.observed.measurements if isinstance(record, Result) else ()
    return each_once(Comparison.of(each, plan.outcome) for each in measurements)


def _in_short(points: Sequence[Point], rows: Sequence[Comparison]) -> str:
    if not points or points[0].kind != Kind.HARM:
        return IN_SHORT[points[0].kind if points else Kind.PASSED]
    names = {each.title for each in points if each.kind == Kind.HARM}
    harmed = [row for row in rows if row.name in names and row.state == "fail"]
    by_name = {row.name: row.measurement.subgroup for row in harmed}
    groups = list(dict.fromkeys(filter(None, (by_name.get(each.title) for each in points))))
    if overall := [row for row in harmed if not row.measurement.subgroup]:
        where = f", above all in {listed(groups, 3)}" if groups and _spares_a_group(rows) else ""
        return f"it is worse than {overall[0].other}{where}"
    return (
        f"it harms one group of patients, {groups[0]}" if len(groups) == 1 else "it harms groups of patients"
    )


def _spares_a_group(rows: Sequence[Comparison]) -> bool:
    """Whether some group passed, so that the harm has a place."""
    return any(row.measurement.check == "PERF-005" and row.state == "pass" for row in rows)


def _headline(record: Result | Refusal | Preflight, kind: Kind, short: str, fate: Fate) -> str:
    job = record.request.job
    if job != "check":
        if not isinstance(record, Result):
            return "Preflight clear" if record.told.allowed else f"{spaced(job)} refused: {short}"
        if lead := record.observed.lead:
            short = AHEAD[lead.passed]
        if foretold := record.observed.foretold:
            short = FORETOLD[not foretold.failed_checks]
        return f"Look: told {'yes' if record.told.allowed else 'no'}. In truth, {short}"
    if kind == Kind.UNDECIDED:
        lacking = short in (IN_SHORT[each] for each in _NO_SIGN)
        return f"Undecided: {IN_SHORT[kind]}" if lacking else f"Undecided, but so far {short}"
    if kind != Kind.PASSED:
        return f"Not released: {short}"
    if not (isinstance(record, Result) and record.verdict == Verdict.PENDING):
        return "Accepted"
    if fate == "waiting" and DECLINED in ids_of(record.warnings):
        return "Waiting for approval. An earlier check was declined"
    if fate == "waiting" and CORRECTED in ids_of(record.warnings):
        return "Waiting for approval. It rests on records that were changed or doubted"
    if fate == "waiting" and "PERF-008" in ids_of(record.warnings):
        return "Waiting for approval: so large a gain may be a leak"
    if fate == "waiting" and "LIFE-008" in ids_of(record.warnings):
        return "Waiting for approval. A fault was seen in service"
    if fate == "waiting" and "PERF-009" in ids_of(record.warnings):
        return "Waiting for approval. It changes who is alerted"
    return {
        "waiting": "Waiting for approval",
        "released": "Accepted after approval",
        "lapsed": "Lapsed without approval",
        "declined": "Declined by an approver",
    }[fate]


def _summary(record: Result | Refusal | Preflight, rows: Sequence[Comparison], plan: Plan) -> Iterator[str]:
    tested, failed = (sum(row.state in states for row in rows) for states in (("pass", "fail"), ("fail",)))
    if not rows:
        yield "The model's performance was not measured."
    elif _is_undecided(record):
        yield (
            f"{failed:,} of {counted(tested, 'test')} cannot be passed yet."
            if failed
            else "No test has failed."
        )
    elif tested == 1:
        yield f"It {'did not pass' if failed else 'passed'} the change plan's one test."
    elif failed:
        yield f"It did not pass {failed:,} of {counted(tested, 'test')}, and all must pass."
    else:
        yield f"It passed all {tested:,} tests of the change plan."
    screens = [row.measurement.test for row in rows if row.screened]
    if small := screens.count("screen"):
        yield f"{small:,} of the tests only screened a small group for gross harm."
    if len(screens) > small:
        yield f"{len(screens) - small:,} of the tests only screened an estimate, with no error guarantee."
    if len(rows) > tested:
        yield f"{len(rows) - tested:,} more could not be run."
    candidate = record.inputs and record.inputs.candidate
    if candidate and candidate.unscored:
        yield {
            "failed": "The model gave no usable scores for the test set.",
            "unsteady": "The model's scores changed when rows were scored again, so none were kept.",
        }.get(candidate.unscored, "The model was not run on the test set, so it has no scores.")
    if isinstance(record, Result):
        yield from _of_mean_risks(record.observed.mean_risks, plan)
    if isinstance(record, Result) and not record.failed_checks:
        concerns = [each.validator for each in record.findings if each.severity.reaches(Severity.MEDIUM)]
        if concerns:
            yield f"Short of failing it, these raised a concern: {', '.join(concerns)}."


def _of_mean_risks(found: Sequence[MeanRisk], plan: Plan) -> Iterator[str]:
    """On the endpoint where the candidate's lies furthest from the event rate."""
    if found:
        worst = max(found, key=lambda each: abs(each.error))
        where = f" ({plan.outcome.title(worst.endpoint)})" if worst.endpoint else ""
        ours, theirs, rate = (
            written(100 * each, 3) for each in (worst.candidate, worst.previous, worst.event_rate)
        )
        yield (
            f"Its mean risk{where} is {ours}%, where {rate}% had the event. "
            f"The previous model's is {theirs}%."
        )


def _off_in_the_mean(record: Result) -> bool:
    """Whether the candidate's mean risk is much further from the event rate than the previous model's."""
    pairs = ((each, replace(each, candidate=each.previous)) for each in record.observed.mean_risks)
    return any(abs(ours.error) - abs(theirs.error) > _FAR_OFF for ours, theirs in pairs)


def _enough(result: Result, level: float, plan: Plan, size: Size | None) -> Iterator[str]:
    unit = "rows" if plan.cluster_by else "patients"
    rarest = " of the rarest outcome" * (len(result.inputs.test_set.endpoints) > 1)

    def amount(growth: float, figures: int) -> str:
        if size is None:
            return f"{written(growth, 2)} times as many {unit}"
        events = f" with {written(size.events * growth, figures)} events{rarest}" if size.events else ""
        return f"{written(size.rows * growth, figures)} {unit}{events}"

    here = f"On these {amount(1, 12)}" if size else "On this set"
    if (need := need_of(result.observed.measurements, level, plan)) is None:
        yield f"{here}, the estimates are too uncertain. `medagentrx plan power` says how many would do."
        return
    yield f"{here}, the chance that an equally good model passes every test is {percent(need.chance)}."
    about = "at least" if need.at_least else "about"
    yield f"For that to reach {TARGET:.0%} would take {about} {amount(need.growth, 2)}."


def _next_step(
    record: Result | Refusal | Preflight,
    plan: Plan,
    points: Sequence[Point],
    rows: Sequence[Comparison],
    fate: Fate,
) -> str:
    if record.request.job != "check":
        return "Only a formal check releases a model."
    if _is_undecided(record):
        doubt = " Look into what is listed meanwhile." if points and points[0].kind not in _NO_SIGN else ""
        return (
            f"{_KEEP}{doubt} Add new patients with `medagentrx data add TABLE`, and then run "
            f"{to_continue(record.request, plan)}. That spends no more alpha."
        )
    if points:
        ranking = [row for row in rows if row.measurement.metric in OF_RANKS and row.measurement.vs]
        if points[0].kind == Kind.HARM and ranking and all(row.state != "fail" for row in ranking):
            return f"{_NEXT[Kind.HARM]} It passed the tests of ranking, so recalibrating it may mend it."
        return _NEXT[points[0].kind]
    held = isinstance(record, Result) and record.verdict == Verdict.PENDING
    if held and fate == "declined":
        return f"{_KEEP} Send this one back to its makers, with the reason for which it was declined."
    if held and fate == "lapsed":
        return "This check can release nothing now. To release the model, check it again."
    if held and fate == "waiting":
        return "Nothing is released yet. Read why it is held, and what was not tested, before you approve it."
    return "The plan lets this model go into service. Weigh what was not tested before it does."


def _unit(plan: Plan) -> str:
    return "events" if "auroc" in plan.outcome.metrics else "rows"


def progress(stage: Stage, plan: Plan) -> str:
    """As in "stage 2, at 240 of 600 events"."""
    number, reached, most = len(stage.events), stage.events[-1], stage.max_events
    if reached > most:
        return f"stage {number}, at {reached:,} {_unit(plan)}, past the {most:,} that were planned"
    return f"stage {number}, at {reached:,} of {most:,} {_unit(plan)}"


def stage_said(stage: Stage, plan: Plan, undecided: bool, failed: bool) -> Iterator[str]:
    """How far the check has come and, if it has ended, why there."""
    yield f"This is {progress(stage, plan)}."
    if undecided:
        yield (
            "An early stage asks for stronger proof than a late one."
            if stage.level
            else "It is too early to pass."
        )
    elif failed:
        yield (
            "It was the last."
            if stage.is_last
            else "The check ends early, as a test is on the wrong side of its limit."
        )


def chances_said(result: Result, plan: Plan) -> Iterator[str]:
    """The forecast for an undecided check: each later size, with the chance of having passed by then."""
    if (ahead := chances_after(result, plan)) and ahead.sizes:
        sizes = [(percent(each.chance), each.events) for each in ahead.sizes]
        sure = next((n for n, (chance, _) in enumerate(sizes, 1) if chance == percent(1)), None)
        said = ", ".join(f"{chance} by {events:,} {_unit(plan)}" for chance, events in sizes[:sure])
        model = f"a model that is better by {ahead.gain:.2g}" if ahead.gain else "an equally good model"
        yield f"The chance that {model} passes from here is {said}. These chances are rough."
