"""One look, check, preflight or refusal, as the report, the model card and the dashboard all tell it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ledger_store.reader import Reader
from medagentrx.audit.history import Event
from medagentrx.criteria.censoring import allowing_for_censoring
from medagentrx.criteria.label_free.verdict import Reason, Verdict
from medagentrx.criteria.measurement import Severity
from medagentrx.explanation import terms
from medagentrx.explanation.answers import how_answered
from medagentrx.explanation.commands import to_decide, without_command
from medagentrx.explanation.comparisons import each_once
from medagentrx.explanation.earlier import earlier_models
from medagentrx.explanation.figures import counted
from medagentrx.explanation.kinds import Kind
from medagentrx.explanation.result import BEST, Explanation, explain
from medagentrx.explanation.revisions import Loosened, loosened_by
from medagentrx.explanation.sizes import Size, outcomes_and_scores
from medagentrx.explanation.trust import assurance
from medagentrx.outcomes.cohort import Cohort
from medagentrx.plan.model import Modification
from medagentrx.plan.model_meta import short_digest
from medagentrx.protocol.decisions import HOLDS
from medagentrx.protocol.holds import Declined, Hold
from medagentrx.protocol.records import Preflight, Refusal, Result
from medagentrx.protocol.standing import standing_of, undermined
from medagentrx.protocol.state import LedgerState
from medagentrx.report.charts import Plot
from medagentrx.report.curves import curves_of
from medagentrx.report.findings import Shown, shown
from medagentrx.report.forest import Row, rows_of
from medagentrx.report.gain import Gain, gain_shown
from medagentrx.report.timeline import candidate_of, model_of, scores_of

_SECTIONS = ("All patients", "Subgroups", "Validators")


@dataclass(frozen=True)
class RowsRead:
    """What the evidence shows of the rows that were read."""

    rows: int
    events: int | None
    charts: Sequence[Plot]
    size: Size
    outcomes: str | None = None
    """The task's own count of them, such as events, competing events and censored rows."""
    counts: tuple[tuple[str, int], ...] = ()
    """The same as numbers, for each named endpoint."""

    def __str__(self) -> str:
        return counted(self.rows, "row") + (
            "" if self.events is None else f", {counted(self.events, 'event')}"
        )


def _counts(cohort: Cohort) -> Iterator[tuple[str, int]]:
    for each in cohort.endpoints:
        if each.name is None or each.whole.class_count != 2:
            continue
        title = cohort.task.title(each.name)
        yield f"Events ({title})", int(each.y.sum())
        if followed := each.follow_up:
            competing = ~(followed.events | followed.censored) & (followed.time <= followed.horizon)
            if competing.any():
                yield f"Competing events ({title})", int(competing.sum())
            yield f"Censored ({title})", int((followed.censored & (followed.time < followed.horizon)).sum())


@dataclass(frozen=True)
class Evaluation:
    """An entry that gave a verdict, with the wording and the data needed to show it."""

    event: Event
    record: Result | Refusal | Preflight
    sample: RowsRead | None
    """None if nothing was measured, or if the bundle holds no evidence."""
    hold: Hold | None = None
    """What became of it, if it was held. Only later entries can say."""
    since: str | None = None
    """Why its model must not go into service today, if it was released and must not."""
    undermined: str | None = None
    """Why it would fail on today's records, if it released a model and those have changed."""
    declines: tuple[Declined, ...] = ()
    """All that people have turned down, as far as the ledger has been read."""
    recovered_since: tuple[str, ...] = ()
    """The uses of the recovery key after its entry."""

    def as_of(self, state: LedgerState) -> "Evaluation":
        """With what has become of its release by the end of the ledger."""
        look = self.result.look if self.result and self.is_check else None
        number = next((n for n, each in enumerate(state.updates, 1) if each.look == look), None)
        standing, why = standing_of(state, number) if number else ("current", "")
        doubt = undermined(state, number) if number else None
        later = tuple(str(each) for each in state.recoveries if each.entry > self.event.seq)
        return replace(
            self,
            since=None if standing == "current" else why,
            undermined=doubt,
            declines=state.declines,
            recovered_since=later,
        )

    @property
    def recoveries(self) -> tuple[str, ...]:
        """Each use of the recovery key, in a sentence."""
        return *self.event.status.recoveries, *self.recovered_since

    @classmethod
    def of(cls, event: Event, reader: Reader) -> "Evaluation | None":
        """The evaluation in an entry, with its scores if there is evidence. None for other kinds of entry."""
        record, sample = event.record, None
        if not isinstance(record, Result | Refusal | Preflight):
            return None
        if (
            isinstance(record, Result)
            and record.level is not None
            and scores_of(record)
            and reader.has_evidence
        ):
            trial = outcomes_and_scores(record.inputs, event.plan, reader.evidence)
            trial = allowing_for_censoring(event.plan, trial, by_candidate=record.request.job == "check")
            cohort = trial.cohort
            events = cohort.event_count if len(cohort.endpoints) == 1 else None
            curves, outcomes = curves_of(trial, event.plan), cohort.task.describe(cohort.y)
            sample = RowsRead(len(cohort), events, curves, Size.of(trial), outcomes, tuple(_counts(cohort)))
        return cls(event, record, sample, declines=event.past.declines)

    @property
    def result(self) -> Result | None:
        """The record if it is a result, and None for a refusal or a preflight."""
        return self.record if isinstance(self.record, Result) else None

    @property
    def scores(self) -> str | None:
        """The digest of the candidate's scores. None if they were never read, or if a model gave none."""
        return scores_of(self.record)

    @property
    def model(self) -> str | None:
        """The SHA-256 of the model, if one was handed in or, for a recalibration, put together."""
        return model_of(self.record)

    @property
    def known_by(self) -> str | None:
        """The one short digest that tells the candidate from others, with what it is the digest of."""
        digest = self.model or self.scores
        return digest and f"{'model' if self.model else 'scores'} {short_digest(digest)}"

    @property
    def earlier_models(self) -> list[str]:
        """Which model the previous one is, and any other that was compared with."""
        if not (self.result and self.rows):
            return []
        return list(earlier_models(self.result, self.event.plan, self.event.past.compared))

    @property
    def model_inputs(self) -> tuple[str, ...]:
        """The columns that the plan gave that model, in order."""
        candidate = candidate_of(self.record)
        return candidate.inputs if candidate else ()

    @cached_property
    def gain(self) -> Gain | None:
        """The gain against `max_gain`, where the plan has one."""
        return gain_shown(self.result, self.event.plan) if self.result else None

    @property
    def is_check(self) -> bool:
        """Whether a formal check was asked for, even if it was refused."""
        return self.record.request.job == "check"

    @property
    def verdict(self) -> Verdict | None:
        """None for a preflight that found nothing. A held check is ACCEPTED once its approvals release it."""
        if self.hold and self.hold.state == "released":
            return Verdict.ACCEPTED
        return self.result.verdict if self.result else self.record.told.verdict

    @property
    def released(self) -> bool:
        """Whether this is an accepted formal check. A yes to a look is no release."""
        return self.is_check and self.verdict == Verdict.ACCEPTED

    @property
    def held(self) -> bool:
        """Whether it passed and has released nothing: it is waiting, or it has lapsed."""
        return self.verdict == Verdict.PENDING

    @property
    def undecided(self) -> bool:
        """Whether it is a stage after which its check may go on."""
        return self.verdict == Verdict.UNDECIDED

    @property
    def loosened(self) -> tuple[Loosened, ...]:
        """Each revision up to this entry that loosened the plan."""
        return loosened_by(self.event.past.adoptions)

    @property
    def lapsed(self) -> bool:
        """Whether it was held, and can no longer be approved."""
        return self.hold is not None and self.hold.state in ("lapsed", "declined")

    @property
    def holds(self) -> tuple[Reason, ...]:
        """Why it was held, with what to confirm."""
        noted = self.result.warnings if self.result else ()
        return tuple(Reason(e.check, without_command(e.message)) for e in noted if e.check in HOLDS)

    @property
    def modification(self) -> Modification | None:
        """The plan's entry for the change that the submission declared, if it has one."""
        return self.event.plan.modification(self.record.request.model.modification_id)

    @property
    def failures(self) -> tuple[Reason, ...]:
        """Those that need no test labels."""
        return self.record.failures if isinstance(self.record, Refusal) else self.record.screened.failures

    @property
    def warnings(self) -> tuple[Reason, ...]:
        """What the result noted without failing on it, or holding it."""
        noted, replaces = self.result.warnings if self.result else (), self.explanation.replaces
        return tuple(each for each in noted if each.check not in HOLDS and not replaces(each.check))

    @cached_property
    def rows(self) -> list[Row]:
        """Every measurement, as a line of the forest plot."""
        return rows_of(self.result.observed.measurements if self.result else (), self.event.plan.outcome)

    @cached_property
    def tests(self) -> list[Row]:
        """The same as a reader is shown them, with a repeated test once."""
        return each_once(self.rows)

    @property
    def runs_off_the_scale(self) -> bool:
        """Whether the plot of the tests has an arrow."""
        drawn = (row.drawing for row in self.tests if row.measurement.estimate is not None)
        return any(each and (each.cut_left or each.cut_right) for each in drawn)

    @cached_property
    def both_ways(self) -> list[tuple[Row, Row | None]]:
        """If records were corrected or removed: each test as they were, and the same test as they are."""

        def named(row: Row) -> tuple[object, ...]:
            return row.name, row.measurement.check, row.measurement.vs, row.measurement.test

        now = {named(row): row for row in self.rows}
        then = rows_of(self.result.observed.uncorrected if self.result else (), self.event.plan.outcome)
        return [(row, now.get(named(row))) for row in then]

    @property
    def sections(self) -> list[tuple[str, list[Row]]]:
        """The rows under their headings, leaving out a heading that has none."""
        parts = ((name, [row for row in self.tests if row.section == name]) for name in _SECTIONS)
        return [(name, rows) for name, rows in parts if rows]

    @cached_property
    def findings(self) -> list[Shown]:
        """The gravest first."""
        record = self.record
        found = () if isinstance(record, Refusal) else (self.result or record.screened).findings
        return [shown(each) for each in sorted(found, key=lambda each: -list(Severity).index(each.severity))]

    @cached_property
    def explanation(self) -> Explanation:
        """The kind of the result, the worst finding first, the next step, and what was not tested."""
        size, fate = self.sample.size if self.sample else None, self.hold.state if self.hold else "waiting"
        said = explain(self.record, self.event.plan, lambda: size, fate)
        if self.since is None:
            return said
        headline = f"{said.headline}, but no longer vouched for"
        return replace(said, headline=headline, next_step=f"Do not put this model into service. {self.since}")

    @property
    def how_to_decide(self) -> str | None:
        """For a check that waits, on a page that has no form for that."""
        return to_decide("check", self.event.seq, self.event.plan) if self.held and not self.lapsed else None

    @property
    def headline(self) -> str:
        """The outcome in a few words. For a look, what was told and what was true."""
        return self.explanation.headline

    @property
    def tone(self) -> str:
        """The banner's colour. A want of patients is no finding against a model, so it has none."""
        if self.released:
            return "fail" if self.since else "pass"
        if self.hold and self.hold.decline:
            return "fail"
        if self.lapsed or not self.is_check or self.explanation.kind in (Kind.TOO_FEW, Kind.UNDECIDED):
            return ""
        return "warn" if self.held else "fail"

    @property
    def summary(self) -> str:
        """The explanation's summary and, for a held check, what the ledger has said of it since."""
        said = self.explanation.summary
        if self.held and not self.lapsed:
            left = self.hold.needed - len(self.hold.approvals) if self.hold else 1
            more = "more " * bool(self.hold and self.hold.approvals)
            return f"{said} The model is not released until it has {counted(left, f'{more}approval')}."
        if self.hold:
            said += f" It was held for approval, and then {self.hold}."
        if self.released and self.result and self.result.observed.beats_best is not None:
            said += f" {BEST[self.result.observed.beats_best]}"
        return said

    @property
    def answer(self) -> list[str]:
        """For a look: where its answer came from, and what it gave away."""
        return list(how_answered(self.result)) if self.result and not self.is_check else []

    @property
    def meanings(self) -> list[str]:
        """What each metric that was tested means."""
        metrics = dict.fromkeys(row.measurement.metric for row in self.rows)
        return [terms.OF_METRICS[name] for name in metrics if name in terms.OF_METRICS]

    @property
    def assurance(self) -> list[str]:
        """What the level of a formal check means here, and what it leaves out."""
        if self.result is None or self.result.level is None or not self.is_check:
            return []
        return list(assurance(self.result, self.event.plan))
