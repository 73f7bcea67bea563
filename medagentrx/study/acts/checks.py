"""A formal check, its later stages and its approval. Nothing else releases a model."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from medagentrx.criteria.label_free.verdict import Verdict, ids_of
from medagentrx.criteria.measurement import Finding, Measurement
from medagentrx.display import Displayed, html_table
from medagentrx.errors import InputError
from medagentrx.explanation.comparisons import Comparison, each_once
from medagentrx.explanation.result import Explanation, explain
from medagentrx.explanation.revisions import loosened_by
from medagentrx.explanation.sizes import size_read
from medagentrx.models import Model
from medagentrx.plan.model_meta import MetaSource, digest_name, read_model_meta
from medagentrx.protocol import approvals, endings
from medagentrx.protocol.codec import to_json
from medagentrx.protocol.jobs import FORMAL_CHECK
from medagentrx.protocol.later_stages import Ahead, chances_after
from medagentrx.protocol.people import checked_name, checked_reason
from medagentrx.protocol.records import Refusal, Request, Result, Stage
from medagentrx.store.certification import certificate_of
from medagentrx.store.clock import today
from medagentrx.store.ledger import Ledger, Recorded
from medagentrx.store.supervision import Supervision
from medagentrx.study.acts.base import (
    BY,
    DECIDERS,
    END_CHECKS,
    READERS,
    REASON,
    SUPERVISORS,
    Act,
    QuickAct,
    Route,
    part,
)
from medagentrx.study.acts.looks import OPTIONAL_METADATA, REQUEST_ID, CandidateRequest
from medagentrx.study.acts.nominations import fields_of_nominee
from medagentrx.study.handling import Caller, Handler, Overview, Waiting
from medagentrx.study.submission import Submission
from medagentrx.tables.reader import Source, Upload


@dataclass(frozen=True, kw_only=True)
class CheckResult(Displayed):
    """For the supervisor alone: the guarantee assumes that its figures never reach the agent."""

    verdict: Verdict
    explanation: Explanation = field(repr=False)
    """The result in plain words."""
    failed_checks: tuple[str, ...]
    warnings: tuple[str, ...]
    level: float | None
    """The one-sided level of every test, after any adjustment. None if nothing was measured."""
    surprise_bits: float
    """What the set had told before this check."""
    criteria: tuple[Measurement, ...]
    findings: tuple[Finding, ...]
    messages: tuple[str, ...]
    """The cause and the remedy of each refusal, label-free failure and warning."""
    entry: int
    """Its place in the ledger."""
    receipt: str = field(compare=False, repr=False)
    candidate: str | None = None
    """`version@digest`. The digest is the model's own or, where scores were checked, that of the scores."""
    model_sha256: str | None = None
    """That of the model's bytes, where a model was checked and not scores."""
    certificate: str | None = field(default=None, repr=False)
    """For a model that is released: the text of its certificate.json."""
    gain: float | None = None
    """Over the previous model, where the plan has a `max_gain`."""
    stage: Stage | None = None
    """Under `accrual`: the events read, and the level of this stage."""
    ahead: Ahead | None = None
    """If it is UNDECIDED: the chance that an equally good model passes by each later size."""

    def __bool__(self) -> bool:
        """So that `if check(...)` cannot mistake a failure for a release."""
        return self.verdict == Verdict.ACCEPTED

    def _displayed(self) -> Iterator[tuple[str, object]]:
        said = self.explanation
        rows = {
            self.verdict.value: (said.headline, said.summary),
            "findings": tuple(f"{point.title}: {point.text}" for point in said.points),
            "what next": said.next_step,
            "not tested": said.untested,
            "messages": self.messages,
            "candidate": self.candidate,
            "level": self.level,
            "entry": self.entry,
        }
        return ((label, value) for label, value in rows.items() if value)

    def _repr_html_(self) -> str:
        tests = comparison_table(self.criteria, self.explanation.endpoints, self.verdict)
        return super()._repr_html_() + (html_table(tests, TEST_COLUMNS) if tests else "")


TEST_COLUMNS = ("", "check", "test", "estimate", "worst case", "limit", "must be")


def comparison_table(
    criteria: Sequence[Measurement], endpoints: Mapping[str, str], verdict: Verdict
) -> list[tuple[str, ...]]:
    """A row for each test, with the cells that `TEST_COLUMNS` names."""
    states = {"pass": "pass", "fail": "FAIL", "untested": "not run"}
    if verdict == Verdict.UNDECIDED:
        states |= {"pass": "met so far", "fail": "not yet"}
    compared = (Comparison(each, endpoints.get(each.endpoint or "", each.endpoint)) for each in criteria)
    return [
        (
            "screened" if row.screened else states[row.state],
            row.checks,
            row.name,
            *row.figures,
            row.rule,
        )
        for row in each_once(compared)
    ]


@dataclass(frozen=True, kw_only=True)
class _FormalRequest(CandidateRequest[CheckResult]):
    request_id: str | None = field(default=None, metadata=REQUEST_ID)
    by: str | None = field(default=None, metadata=part("text", "The name of the person who asks."))
    grades: Source | None = field(
        default=None,
        metadata=part("table", "People's grades of a random sample: row_id, candidate and previous."),
    )
    supervision: Supervision | None = None
    """A pipeline to refit. It is code, so it never comes from a server's caller."""
    end_checks: Collection[int] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        endings.require_named("", {}, self.end_checks)
        if self.by is not None:
            checked_name(self.by)

    def run(self, study: Handler, caller: Caller) -> CheckResult:
        """Take the steps of `Handler.handle`, and explain the entry."""
        if study.plan.supervised_refits and self.supervision is None:
            raise InputError(
                "The plan demands supervised refits. In Python, pass the pipeline: "
                "`medagentrx.release.check(..., pipeline=...)`."
            )
        submission = replace(
            self.submission(caller),
            request_id=self.request_id,
            supervision=self.supervision,
            grades=self.grades,
            by=caller.named(self.by),
        )
        askers = tuple[Request, ...]()
        if self.continues:
            submission = _continued(study.ledger, submission, caller.name)
            with study.ledger.peek() as state:
                askers = state.undecided.askers if state.undecided else ()
        # Before alpha is spent, make sure that somebody other than the askers could approve the result.
        by = None if self.by is None else submission.by
        approvals.require_approvable(study.plan, by, caller.name, askers)
        recorded = study.handle(FORMAL_CHECK, "exact", None, submission, caller, self.end_checks)
        if isinstance(recorded.record, Refusal):
            return _refused(study, recorded.record, recorded)
        assert isinstance(recorded.record, Result)
        return _result_of(study, recorded.record, recorded.seq, recorded)


@dataclass(frozen=True, kw_only=True)
class CheckRequest(_FormalRequest):
    """Run the formal check that releases a model. It spends alpha, pass or fail."""

    route = Route("check", "POST", "checks", CheckResult, SUPERVISORS)

    end_checks: Collection[int] = field(default=(), metadata=END_CHECKS)
    model_meta: MetaSource | None = field(default=None, metadata=OPTIONAL_METADATA)
    nominee: int | None = field(
        default=None,
        metadata=part("number", "A nominee's number, in place of the candidate and its metadata."),
    )

    @property
    def is_known(self) -> bool:
        """The ledger holds a nominee."""
        return self.nominee is not None

    def run(self, study: Handler, caller: Caller) -> CheckResult:
        """A nominee takes every step that it would if the supervisor had sent it."""
        if self.nominee is None:
            return super().run(study, caller)
        if any(e is not None for e in (self.candidate, self.model, self.known_answers, self.model_meta)):
            raise InputError("A nominee is checked as it was handed over. Pass no model, scores or metadata.")
        held = fields_of_nominee(study, self.nominee, self.manifest)
        return replace(self, nominee=None, **held).run(study, caller)


@dataclass(frozen=True, kw_only=True)
class StageRequest(_FormalRequest):
    """Run the next stage of the undecided check. Send `candidate`, unless the guard holds the model."""

    route = Route("continue_check", "POST", "checks/continue", CheckResult, SUPERVISORS)
    continues = True

    model_meta: MetaSource | None = field(default=None, metadata=OPTIONAL_METADATA)


def request_type(continues: bool, nominee: int | None) -> Callable[..., Act[CheckResult]]:
    """What builds the request for a new check, or for the next stage of the undecided one."""
    if continues and nominee is not None:
        raise InputError("The undecided check knows its candidate. To continue it, leave `nominee` out.")
    return StageRequest if continues else partial(CheckRequest, nominee=nominee)


class WaitingRequest(QuickAct[tuple[Waiting, ...]]):
    """The passed checks that wait for a person."""

    route = Route("waiting", "GET", "approvals", tuple[Waiting, ...], READERS)

    def answer(self, overview: Overview, caller: Caller) -> tuple[Waiting, ...]:
        """Each with what its approver signs."""
        return overview.waiting


@dataclass(frozen=True, kw_only=True)
class ApprovalRequest(Act[CheckResult]):
    """Approve a check that is PENDING. The approver signs on their own machine."""

    route = Route("approve", "POST", "approvals", CheckResult, DECIDERS)

    by: str = field(metadata=BY)
    reason: str = field(metadata=REASON)
    entry: int | None = field(
        default=None, metadata=part("number", "The entry of the check that you approve. It must be given.")
    )
    signature: str | None = field(
        default=None, metadata=part("text", "In hex, where the plan names its approvers.")
    )
    end_checks: Collection[int] = field(default=(), metadata=END_CHECKS)

    def __post_init__(self) -> None:
        checked_name(self.by)
        checked_reason(self.reason, "why this model may be released")
        endings.require_named("", {}, self.end_checks)

    def run(self, study: Handler, caller: Caller) -> CheckResult:
        """Record the approval. A repeat by the same person gives the result again, and writes nothing."""
        if not study.ledger.exists():
            raise InputError(f"There is no ledger at {study.ledger.path}. Name the one that holds the check.")
        by = checked_name(self.by)
        with study.held() as state:  # an approval that a crash cut off is signed now, and counts
            if held := approvals.released_by(state, self.entry, by):
                assert state.serving is not None
                recorded = study.ledger.reread(state.serving.entry)
            else:
                held, plan = approvals.waiting(state, self.entry), study.in_force(state)
                # Where no key vouches for a name, the token is all that tells the approver from the asker.
                asked = filter(None, (held.result.request, held.result.resumed_by, *held.askers))
                if caller.name and not plan.approvals.approvers and caller.name in (e.caller for e in asked):
                    raise InputError(
                        "This token asked for the check, so cannot approve it. Use the approver's own."
                    )
                study.require_calendar(state)
                approval = approvals.approve(
                    state,
                    plan,
                    held.result.look,
                    by,
                    self.reason,
                    date=today(state.time),
                    signature=self.signature,
                    caller=caller.name,
                )
                if approval.releases:
                    others = {n: what for n, what in endings.open_checks(state).items() if n != self.entry}
                    endings.require_named("This release", others, self.end_checks)
                recorded = study.ledger.record(approval)
        return _result_of(study, held.result, held.entry, recorded)


def _refused(study: Handler, record: Refusal, recorded: Recorded) -> CheckResult:
    return CheckResult(
        verdict=Verdict.OUTSIDE_PLAN,
        explanation=explain(record, study.plan),
        failed_checks=ids_of(record.failures),
        warnings=(),
        level=None,
        surprise_bits=study.status().surprise_bits,
        criteria=(),
        findings=(),
        messages=tuple(map(str, record.failures)),
        entry=recorded.seq,
        receipt=recorded.receipt,
        model_sha256=record.request.model_sha256,
    )


def _result_of(study: Handler, record: Result, entry: int, latest: Recorded) -> CheckResult:
    """A check as it stands now, which for one that was held may be after its approval."""
    assert record.inputs.candidate
    update = latest.release
    return CheckResult(
        verdict=Verdict.ACCEPTED if update else record.verdict,
        certificate=certificate_of(study.ledger, update) if update else None,
        explanation=explain(
            record,
            study.plan,
            lambda: size_read(record.inputs, study.plan, study.ledger.stored),
            "released" if update else "waiting",
        ),
        failed_checks=record.failed_checks,
        warnings=ids_of(record.warnings),
        level=record.level,
        surprise_bits=record.surprise_bits,
        criteria=record.observed.measurements,
        findings=record.findings,
        messages=(
            *approvals.messages_of(record, update.approvers if update else ()),
            *_notices(study, record, latest),
        ),
        entry=entry,
        receipt=latest.receipt,
        candidate=digest_name(record.request.model.version, record.inputs.candidate.digest),
        model_sha256=record.inputs.candidate.model,
        gain=record.observed.gain,
        stage=record.stage,
        ahead=chances_after(record, study.plan),
    )


def _notices(study: Handler, result: Result, latest: Recorded) -> Iterator[str]:
    yield from map(str, study.ledger.last_state.recoveries)
    yield from map(str, loosened_by(latest.adoptions))
    yield from study.plan.notices
    yield from map(str, latest.declines)
    if supplied := result.inputs.test_set.from_candidate:
        yield f"These columns came from a candidate's table, not the custodian's: {', '.join(supplied)}."


def _continued(ledger: Ledger, given: Submission, caller: str | None) -> Submission:
    """Fill a submission in with what the ledger knows of the undecided check's candidate.

    A retry of a stage that has been answered is filled in from that stage.
    """
    with ledger.peek() as state:
        place = state.answered.get((caller, "check", "exact", given.request_id))
        if place is None and state.undecided:
            last: object = state.undecided.result
        else:
            place = place or state.last_check
            last = ledger.recall(*place).record if place else None
    if not isinstance(last, Result) or last.stage is None:
        raise InputError(
            "No check is undecided, so there is none to continue. Start one without `--continue`."
        )
    meta, digest = last.request.model, last.request.model_sha256
    other = f"The check to continue is of {meta.version}. Another candidate is a new check."
    if given.model_meta is not None and read_model_meta(given.model_meta) != meta:
        raise InputError(f"{other} Or leave `model_meta` out.")
    if digest is None:
        if given.candidate is None and not meta.recalibration:
            raise InputError(
                f"The guard does not hold {meta.version}. Pass its scores, on the old rows and the new, as "
                "`candidate`."
            )
        return replace(given, model_meta=to_json(meta), continued=last.inputs)
    if given.candidate is not None or (given.model is not None and Model.of(given.model).digest != digest):
        raise InputError(f"{other} The guard holds that model, so pass none.")
    conditions = last.inputs.candidate and last.inputs.candidate.conditions
    if given.known_answers is None and conditions and conditions.known_answers:
        given = replace(given, known_answers=Upload(ledger.stored(conditions.known_answers)))
    return replace(
        given, model=Upload(ledger.stored(digest)), model_meta=to_json(meta), continued=last.inputs
    )
