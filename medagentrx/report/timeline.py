"""A ledger over time: what was told beside what was true, and what that cost."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from ledger_store import VerificationError
from medagentrx.audit.closed import as_told
from medagentrx.audit.history import Event, Line, as_it_stands, line_of, takes_place_of
from medagentrx.criteria.label_free.verdict import Verdict
from medagentrx.explanation.result import in_short
from medagentrx.explanation.terms import titled
from medagentrx.protocol.evidence.references import ScoresRef
from medagentrx.protocol.holds import Hold
from medagentrx.protocol.records import Preflight, Record, Refusal, Reservation, Result
from medagentrx.protocol.status import Status
from medagentrx.report import charts
from medagentrx.report.charts import Axis, Plot, Point, Series
from medagentrx.report.wording import is_number

_SLACK_SHOWN = 10.0
_STEPS_DRAWN = 300


@dataclass(frozen=True)
class Moment:
    """One row of the timeline, with the budget as it stood afterwards."""

    line: Line
    status: Status
    scores: str | None = None
    """The digest of the candidate's scores, if they were read."""
    model: str | None = None
    """The digest of the model, if one was handed in."""
    hold: Hold | None = None
    """For a check that was held, and for its approvals."""
    kind_of_result: str | None = None
    """Why it failed, in a few words. For an undecided check, its stage."""
    first_entry: int | None = None
    """The first of the request whose last step this is."""
    mends: bool = False
    """Whether it is an addition that brought no new patients."""
    failed_checks: tuple[str, ...] = ()
    told_detail: str | None = None
    """For a look: what it asked or, in exact mode, which checks it heard had failed."""

    @cached_property
    def as_told(self) -> "Moment":
        """All that is shown of a look while it is closed."""
        line = as_told(self.line, self.told_detail)
        return Moment(line, self.status, self.scores, self.model, first_entry=self.first_entry)

    @property
    def digest(self) -> str | None:
        """The one by which people know the candidate."""
        return self.model or self.scores

    @property
    def detail(self) -> str | None:
        """For a list: the kind of result with each check that it failed, or else the line's own detail."""
        if self.kind_of_result and self.failed_checks:
            return f"{self.kind_of_result}: {', '.join(map(titled, self.failed_checks))}"
        return self.kind_of_result or self.line.detail

    @property
    def misled(self) -> bool:
        """Whether noise or validation data gave an answer that an exact look would not have."""
        line = self.line
        if line.kind != "look" or line.true is None:
            return False
        return (line.told == "yes") != (line.true in ("ACCEPTED", "BETTER"))


def candidate_of(record: Record) -> ScoresRef | None:
    """The candidate, if the request got as far as reading it."""
    inputs = record.inputs if isinstance(record, Refusal | Preflight | Reservation | Result) else None
    return inputs.candidate if inputs else None


def scores_of(record: Record) -> str | None:
    """The digest of the candidate's scores, if it has any. It tells models apart where a version may not."""
    candidate = candidate_of(record)
    return candidate.scores if candidate and not candidate.unscored else None


def model_of(record: Record) -> str | None:
    """The digest of the model, if one was handed in or, for a recalibration, put together."""
    if isinstance(record, Refusal | Preflight | Reservation | Result):
        candidate = candidate_of(record)
        return record.request.model_sha256 or (candidate.model if candidate else None)
    return None


def _why_not(event: Event) -> tuple[str | None, tuple[str, ...]]:
    record = event.record
    if not isinstance(record, Result | Refusal | Preflight):
        return None, ()
    failed = (
        (record.observed.foretold or record) if isinstance(record, Result) else record.told
    ).failed_checks
    if record.told.verdict == Verdict.UNDECIDED:
        return in_short(record, event.plan), ()
    if not failed or record.request.ask == "better":
        return None, ()
    try:
        return in_short(record, event.plan), failed
    except (ArithmeticError, ValueError) as error:
        raise _no_guard_would(event) from error


def _told_detail(record: Record) -> str | None:
    if not isinstance(record, Result):
        return None
    failed = ", ".join(map(titled, record.told.failed_checks)) or None
    return "asked: better than the best so far?" if record.request.ask == "better" else failed


def _no_guard_would(event: Event) -> VerificationError:
    return VerificationError(f"entry {event.seq} holds a figure that no guard would write", event.seq)


@dataclass
class Timeline:
    """The lines of `ledger show`, each with the status after it. It keeps no measurements, so it is small."""

    moments: list[Moment] = field(default_factory=list)
    _last: Record | None = None

    def add(self, event: Event) -> None:
        """Take in the next entry. A result takes the place of its reservation. A held check moves on."""
        last, record, line = self._last, event.record, line_of(event)
        figures = (line.slack, line.bits, *vars(event.status).values())
        if any(type(each) in (int, float) and not is_number(each) for each in figures):
            raise _no_guard_would(event)
        (why_not, failed), first = _why_not(event), None
        if takes_place_of(last, record):
            begun = self.moments.pop()
            first = begun.first_entry or begun.line.entry
        self.moments.append(
            Moment(
                line,
                event.status,
                scores_of(record),
                model_of(record),
                kind_of_result=why_not,
                first_entry=first,
                mends=event.mends,
                failed_checks=failed,
                told_detail=_told_detail(record),
            )
        )
        for hold in event.holds:
            for entry in hold.entries:
                place = bisect_left(self.moments, entry, key=lambda each: each.line.entry)
                moment = self.moments[place]
                self.moments[place] = replace(moment, line=as_it_stands(moment.line, hold), hold=hold)
        self._last = record


def _entries(moments: Sequence[Moment]) -> Axis:
    return Axis.from_zero("Ledger entry", [moments[-1].line.entry], whole=True)


def told_and_true(moments: Sequence[Moment]) -> Plot | None:
    """Each look's and check's true slack by entry, marked with the answer that was given."""

    def answer(moment: Moment) -> str | None:
        if moment.line.true == "UNDECIDED":
            return "more"
        return "yes" if moment.hold and moment.hold.state == "released" else moment.line.told

    def points(kind: str, told: str) -> list[Point]:
        return [
            (each.line.entry, min(max(each.line.slack, -_SLACK_SHOWN), _SLACK_SHOWN))
            for each in moments
            if each.line.slack is not None and (each.line.kind, answer(each)) == (kind, told)
        ]

    series = [
        Series("Accepted check", charts.RELEASED, marks=points("check", "yes")),
        Series("Passed check, not released", charts.HELD, marks=points("check", "wait")),
        Series("Undecided check", charts.UNDECIDED, marks=points("check", "more")),
        Series("Failed check", charts.NOT_RELEASED, marks=points("check", "no")),
        Series("Look, told yes", charts.YES, marks=points("look", "yes")),
        Series("Look, told no", charts.NO, marks=points("look", "no")),
    ]
    slacks = [slack for each in series for _, slack in each.marks]
    if not slacks:
        return None
    x = _entries(moments)
    return Plot(
        "What was told, and what was true",
        x,
        Axis.around("Room to spare", [-1, 1, *slacks], 0.1),
        [*series, Series("", charts.RULE, [[(x.low, 0), (x.high, 0)]])],
        "Above the line the true answer was yes, and below it no. Room to spare is that of the weakest test, "
        "in standard errors: within about 2 of the line, other patients could have turned it."
        + f" The scale stops at \N{PLUS-MINUS SIGN}{_SLACK_SHOWN:g}."
        * (max(map(abs, slacks)) == _SLACK_SHOWN),
        width=charts.WIDE,
        plot_height=170,
    )


def spending(moments: Sequence[Moment]) -> list[Plot]:
    """Step plots of the budget over the entries. An empty ledger gets none."""
    if not moments:
        return []
    x = _entries(moments)
    # A plot is under 300 pixels wide, so more steps than that would only take time.
    moments = [*moments[:: max(len(moments) // _STEPS_DRAWN, 1)], moments[-1]]

    def steps(read: Callable[[Status], float]) -> list[Point]:
        line: list[Point] = [(0, read(moments[0].status))]
        for each in moments:
            if (value := read(each.status)) != line[-1][1]:
                line += [(each.line.entry, line[-1][1]), (each.line.entry, value)]
        return [*line, (x.high, line[-1][1])]

    def chart(title: str, unit: str, *series: Series, whole: bool = False) -> Plot:
        y = Axis.from_zero(unit, (value for each in series for _, value in each.lines[0]), whole)
        return Plot(title, x, Axis(unit, -0.03 * y.high, y.high, whole), series, plot_height=130)

    sealed = any(each.status.sealed for each in moments)
    bits = [Series("Locked set" * sealed, charts.MAIN, [steps(lambda status: status.locked_set_bits)])]
    bits += [Series("Sealed set", charts.SECOND, [steps(lambda status: status.surprise_bits)])] * sealed
    looks, alpha = steps(lambda status: status.looks_remaining), steps(lambda status: status.alpha_remaining)
    return [
        chart("Looks left", "Looks", Series("", charts.MAIN, [looks]), whole=True),
        chart("Alpha left", "Alpha", Series("", charts.MAIN, [alpha])),
        chart("Bits told", "Bits", *bits),
    ]
