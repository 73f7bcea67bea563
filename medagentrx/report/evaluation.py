"""One look, check, preflight or refusal, as the report, the model card and the dashboard all tell it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ledger_store.reader import Reader
from medagentrx.accounting.decisions import HOLDS
from medagentrx.accounting.records import Preflight, Refusal, Result
from medagentrx.audit.history import Event
from medagentrx.audit.holds import Hold
from medagentrx.criteria.measurement import Severity
from medagentrx.inputs.loader import Loader
from medagentrx.inputs.references import Inputs
from medagentrx.label_free.verdict import Reason, Verdict
from medagentrx.plan.model import Modification
from medagentrx.report.charts import Chart
from medagentrx.report.curves import curves_of
from medagentrx.report.findings import Shown, shown
from medagentrx.report.forest import Row, rows_of
from medagentrx.report.gain import Gain, gain_shown
from medagentrx.report.timeline import candidate_of, scores_of
from medagentrx.report.wording import counted, spaced

_SECTIONS = ("All patients", "Subgroups", "Validators")
_UNSCORED = {
    "not run": "The model was not run on the test set, so it has no scores.",
    "unsteady on made-up rows": "The model was not run on the test set, so it has no scores.",
    "failed": "The model gave no usable scores for the test set.",
    "unsteady": "The model's scores changed when rows were scored again, so none were kept.",
}


@dataclass(frozen=True)
class Sample:
    """What the evidence shows of the rows that were read."""

    rows: int
    events: int | None
    charts: Sequence[Chart]
    outcomes: str | None = None
    """The task's own count of them, such as events, competing events and censored rows."""

    def __str__(self) -> str:
        return counted(self.rows, "row") + (
            "" if self.events is None else f", {counted(self.events, 'event')}"
        )


@dataclass(frozen=True)
class Evaluation:
    """An entry that gave a verdict, with the wording and the data needed to show it."""

    event: Event
    record: Result | Refusal | Preflight
    sample: Sample | None
    """None if nothing was measured, or if the bundle holds no evidence."""
    hold: Hold | None = None
    """What became of it, if it was held. Only later entries can say."""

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
            read = record.inputs  # features and refits can be large, and no curve needs them
            bare = replace(read.test_set, keys={}, features={}, other_features={})
            drawn = Inputs(bare, read.previous, read.anchor, read.candidate)
            trial = Loader(event.plan).trial(reader.evidence, drawn)
            cohort = trial.cohort
            events = cohort.event_count if len(cohort.endpoints) == 1 else None
            sample = Sample(len(cohort), events, curves_of(trial, event.plan), cohort.task.describe(cohort.y))
        return cls(event, record, sample)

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
        """The SHA-256 of the model, if one was handed in."""
        return self.record.request.model_sha256

    @property
    def model_inputs(self) -> tuple[str, ...]:
        """The columns that the plan gave that model, in order."""
        candidate = candidate_of(self.record)
        return candidate.inputs if candidate else ()

    @property
    def unscored(self) -> str | None:
        """Why a model has no scores, as a sentence."""
        candidate = candidate_of(self.record)
        return _UNSCORED[candidate.unscored] if candidate and candidate.unscored else None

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
    def lapsed(self) -> bool:
        """Whether it was held, and can no longer be approved."""
        return self.hold is not None and self.hold.state == "lapsed"

    @property
    def holds(self) -> tuple[Reason, ...]:
        """Why it was held, with what to do about that."""
        return tuple(each for each in (self.result.warnings if self.result else ()) if each.check in HOLDS)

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
        return tuple(each for each in (self.result.warnings if self.result else ()) if each not in self.holds)

    @cached_property
    def rows(self) -> list[Row]:
        """Every measurement, as a line of the forest plot."""
        return rows_of(self.result.observed.measurements if self.result else (), self.event.plan.outcome)

    @property
    def sections(self) -> list[tuple[str, list[Row]]]:
        """The rows under their headings, leaving out a heading that has none."""
        parts = ((name, [row for row in self.rows if row.section == name]) for name in _SECTIONS)
        return [(name, rows) for name, rows in parts if rows]

    @property
    def failed_rows(self) -> list[Row]:
        """The binding measurements that did not pass."""
        return [row for row in self.rows if row.state == "fail"]

    @cached_property
    def reasons(self) -> list[tuple[str, str]]:
        """What failed on the test labels, and why. A validator says that best in its own words."""
        said = {each.finding.validator: each.finding.summary for each in self.findings}
        reasons = (
            (row.measurement.check, said[row.measurement.check])
            if row.measurement.check in said
            else (row.name, row.why)
            for row in self.failed_rows
        )
        return list(dict.fromkeys(reasons))

    @cached_property
    def findings(self) -> list[Shown]:
        """The gravest first."""
        record = self.record
        found = () if isinstance(record, Refusal) else (self.result or record.screened).findings
        return [shown(each) for each in sorted(found, key=lambda each: -list(Severity).index(each.severity))]

    @property
    def concerns(self) -> list[str]:
        """The validators whose finding is MEDIUM or worse."""
        return [e.finding.validator for e in self.findings if e.finding.severity.reaches(Severity.MEDIUM)]

    @property
    def headline(self) -> str:
        """The outcome in a few words. For a look, what was told and what was true."""
        if self.held:
            return "Lapsed without approval" if self.lapsed else "Waiting for approval"
        if self.hold:
            return "Accepted after approval"
        if self.is_check:
            return spaced(str(self.verdict).lower()).replace("Outside plan", "Outside the plan")
        if self.result is None:
            return (
                "Preflight clear"
                if self.record.told.allowed
                else f"{spaced(self.record.request.job)} refused"
            )
        truth = "passed" if self.verdict == Verdict.ACCEPTED else "failed"
        return f"Look: told {'yes' if self.record.told.allowed else 'no'}, truly {truth}"

    @property
    def summary(self) -> str:
        """How many of the plan's tests passed, in a sentence or two."""
        tested = sum(row.state != "untested" for row in self.rows)
        if not self.rows:
            said = "The model's performance was not measured." + (
                f" {self.unscored}" if self.unscored else ""
            )
        elif tested == 1:
            said = f"It {'failed' if self.failed_rows else 'passed'} the change plan's one test."
        elif self.failed_rows:
            said = f"It failed {len(self.failed_rows):,} of {counted(tested, 'test')}, and all must pass."
        else:
            said = f"It passed all {tested:,} tests of the change plan."
        if untested := len(self.rows) - tested:
            said += f" {untested:,} more could not be run."
        if self.verdict in (Verdict.ACCEPTED, Verdict.PENDING) and self.concerns:
            said += f" Short of failing it, these raised a concern: {', '.join(self.concerns)}."
        if not self.is_check:
            return f"{said} Only a formal check releases a model."
        if self.hold and self.lapsed:
            return f"{said} It was held for approval, and {self.hold}. This check can release nothing now."
        if self.held:
            left = self.hold.needed - len(self.hold.approvals) if self.hold else 1
            more = "more " * bool(self.hold and self.hold.approvals)
            return f"{said} The model is not released until it has {counted(left, f'{more}approval')}."
        if self.hold:
            return f"{said} It was held, and then {self.hold}."
        return said if self.released else f"{said} This check does not release the model."

    @property
    def assurance(self) -> list[str]:
        """What the level of a formal check means here, and what it leaves out."""
        result, plan = self.result, self.event.plan
        if result is None or result.level is None or not self.is_check:
            return []
        where = (
            "a sealed release set, which looks never read" if plan.release_test_set else "the locked test set"
        )
        said = [f"The check read {where}, and tested at a one-sided level of {result.level:.3g}."]
        if any(each.check == "LIFE-003" for each in result.warnings):
            said.append(
                f"Earlier answers from this set told {result.surprise_bits:.1f} bits, and the level was not "
                "adjusted for them. The chance of a false release may be far above it."
            )
        elif plan.adjusted and result.surprise_bits:
            said.append(
                f"That is its share of alpha, {result.alpha:.3g}, lowered to pay for the "
                f"{result.surprise_bits:.1f} bits that earlier answers from this set told."
            )
        if plan.alpha_spending != "bonferroni":
            said.append(
                "Alpha-investing controls a false discovery rate, not the chance of any false release."
            )
        if any(row.measurement.estimable and not row.measurement.critical for row in self.rows):
            said.append("A test that has no bound judges the estimate alone, and carries no error guarantee.")
        if plan.weight_by:
            said.append(f"Each row counted for as many patients as `{plan.weight_by}` says.")
        said.extend(plan.outcome.assumptions)
        if plan.cluster_by:
            said.append(f"Rows that share `{plan.cluster_by}` were not counted as independent.")
        if plan.forbid_overlap_on:
            columns = " or ".join(f"`{name}`" for name in plan.forbid_overlap_on)
            said.append(f"No training row that was declared shares {columns} with the test set.")
        if plan.training_inclusion:
            said.append("Every training row that was declared meets the plan's inclusion rule.")
        if self.model:
            said.append(
                "The guard ran the model itself, on the plan's inputs alone. No test can tell whether one of "
                "those was recorded after the moment of prediction."
            )
            return said
        said.append(
            "The supervisor ran the pipeline again, and it gave the submitted scores."
            if result.refits == "supervised"
            else "The check judged submitted scores. It speaks for a model only if that model made them."
        )
        return said
