"""A formal check: the only thing that releases a model. `docs/guarantee.md` says what an acceptance means."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ledger_store.head import read_signing_key
from medagentrx.criteria.label_free.model_meta import digest_name
from medagentrx.criteria.label_free.verdict import Verdict, ids_of
from medagentrx.criteria.measurement import Finding, Measurement
from medagentrx.criteria.suite import Rules
from medagentrx.errors import InputError
from medagentrx.evidence.model_meta import MetaSource
from medagentrx.explanation.result import Explanation, explain
from medagentrx.explanation.revisions import loosened_by
from medagentrx.explanation.sizes import size_read
from medagentrx.models.sandbox import Hidden
from medagentrx.outcomes.cohort import Rows
from medagentrx.outcomes.trial import Training
from medagentrx.protocol import approvals, endings
from medagentrx.protocol.jobs import FORMAL_CHECK
from medagentrx.protocol.later_stages import Ahead, chances_after
from medagentrx.protocol.people import checked_name, statement
from medagentrx.protocol.records import Refusal, Request, Result, Stage
from medagentrx.stats.arrays import Floats
from medagentrx.store import names
from medagentrx.store.certification import certificate_of
from medagentrx.store.clock import today
from medagentrx.store.ledger import PathLike, Recorded
from medagentrx.store.login import login
from medagentrx.store.sets import Sources
from medagentrx.store.supervision import Supervision
from medagentrx.study.continuing import continued
from medagentrx.study.handling import ANYONE, Caller, Handler
from medagentrx.study.submission import Submission
from medagentrx.tables.reader import Source

__all__ = ["Ahead", "CheckResult", "Stage", "Verdict", "approve", "check"]


@dataclass(frozen=True)
class CheckResult:
    """For the supervisor alone: the guarantee assumes that its figures never reach the agent."""

    verdict: Verdict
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
    """`version@digest`. The digest is that of the scores, or of a model that gave none."""
    model_sha256: str | None = None
    """That of the model's bytes, where a model was checked and not scores."""
    certificate: str | None = field(default=None, repr=False)
    """For a model that is released: the text of its certificate.json."""
    gain: float | None = None
    """Over the previous model, where the plan has a `max_gain`."""
    explanation: Explanation | None = field(default=None, repr=False)
    """The result in plain words. None only from a server of an earlier release."""
    stage: Stage | None = None
    """Under `accrual`: the events read, and the level of this stage."""
    ahead: Ahead | None = None
    """If it is UNDECIDED: the chance that an equally good model passes by each later size."""

    def __bool__(self) -> bool:
        """So that `if check(...)` cannot mistake a failure for a release."""
        return self.verdict == Verdict.ACCEPTED


def run_check(
    study: Handler,
    submission: Submission,
    caller: Caller = ANYONE,
    continues: bool = False,
    end_checks: Collection[int] = (),
) -> CheckResult:
    """A formal check on an open study, for `check` and for the server."""
    if study.plan.supervised_refits and submission.supervision is None:
        raise InputError(
            "The plan demands supervised refits. In Python, pass the pipeline: `check(..., pipeline=...)`."
        )
    by, askers = None if submission.by is None else checked_name(submission.by), tuple[Request, ...]()
    if continues:
        submission = continued(study.ledger, submission, caller.name)
        with study.ledger.peek() as state:
            askers = state.undecided.askers if state.undecided else ()
    approvals.require_approvable(study.plan, by, caller.name, askers)
    submission = replace(submission, by=by or (None if caller.name else login()))
    recorded = study.handle(FORMAL_CHECK, "exact", None, submission, caller, end_checks)
    record = recorded.record
    if isinstance(record, Refusal):
        failed, messages = ids_of(record.failures), tuple(map(str, record.failures))
        return CheckResult(
            Verdict.OUTSIDE_PLAN,
            failed,
            (),
            None,
            study.status().surprise_bits,
            (),
            (),
            messages,
            recorded.seq,
            recorded.receipt,
            model_sha256=record.request.model_sha256,
            explanation=explain(record, study.plan),
        )
    assert isinstance(record, Result)
    return _result_of(study, record, recorded.seq, recorded)


def _result_of(study: Handler, record: Result, entry: int, latest: Recorded) -> CheckResult:
    """A check as it stands now, which for one that was held may be after its approval."""
    assert record.inputs.candidate
    update = latest.release
    certificate = certificate_of(study.ledger, update) if update else None
    return CheckResult(
        Verdict.ACCEPTED if update else record.verdict,
        record.failed_checks,
        ids_of(record.warnings),
        record.level,
        record.surprise_bits,
        record.observed.measurements,
        record.findings,
        (
            *approvals.messages_of(record, update.approvers if update else ()),
            *_notices(study, record, latest),
        ),
        entry,
        latest.receipt,
        digest_name(record.request.model.version, record.inputs.candidate.scores),
        record.inputs.candidate.model,
        certificate,
        record.observed.gain,
        explain(
            record,
            study.plan,
            lambda: size_read(record.inputs, study.plan, study.ledger.stored),
            "released" if update else "waiting",
        ),
        record.stage,
        chances_after(record, study.plan),
    )


def _notices(study: Handler, result: Result, latest: Recorded) -> Iterator[str]:
    yield from map(str, loosened_by(latest.adoptions))
    yield from study.plan.notices
    if supplied := result.inputs.test_set.from_candidate:
        yield f"These columns came from a candidate's table, not the custodian's: {', '.join(supplied)}."


def _supervision(pipeline: Any, seed: int, n_jobs: int) -> Supervision:
    def refit(
        rules: Rules, training: Training, rows: Rows, hidden: Hidden
    ) -> tuple[Floats, Mapping[str, Floats]]:
        from medagentrx.honest import supervised  # needs the `honest` extra

        return supervised.refit(pipeline, rules, training, rows, seed=seed, n_jobs=n_jobs, hidden=hidden)

    if not hasattr(seed, "__index__"):
        raise InputError(f"`seed` is {seed!r:.40}. Give the whole number that `run_controls` was given.")
    return Supervision(refit, int(seed))


def check(
    plan: PathLike = names.PLAN,
    ledger: PathLike | None = None,
    previous: Source | None = None,
    *,
    candidate: Source | None = None,
    model: Any = None,
    known_answers: Source | None = None,
    model_meta: MetaSource | None = None,
    manifest: Source | None = None,
    test_set: Source | None = None,
    anchor: Source | None = None,
    release_set: Source | None = None,
    secondary_holdout: Source | None = None,
    signing_key: PathLike | None = None,
    request_id: str | None = None,
    pipeline: Any = None,
    seed: int = 0,
    n_jobs: int = 1,
    by: str | None = None,
    best: Source | None = None,
    continues: bool = False,
    end_checks: Collection[int] = (),
) -> CheckResult:
    """Test a candidate against every criterion, spend its share of alpha, and record the verdict.

    Give `candidate`, a table of scores, or `model`: a path, or a fitted scikit-learn estimator.
    `known_answers` is a table of a few of its author's rows, with the scores that the author gets for them.
    `by` is your name. Under a plan with a release set only that set is read, and a table must score its rows.
    With `pipeline`, the model and its controls are fitted again here from the manifest, with `seed`,
    and must give the candidate's scores. `continues` runs the next stage of the check that is UNDECIDED, on
    the patients added since. It needs only a `candidate`, and not even that if the guard holds the model.
    If a new check would end an open one, it stops first, unless `end_checks` holds that one's entry.
    """
    supervision = None if pipeline is None else _supervision(pipeline, seed, n_jobs)
    sources = Sources(previous, test_set, anchor, release_set, secondary_holdout, best=best)
    study = Handler.at(plan, ledger, sources, signing_key)
    submission = Submission(candidate, model_meta, manifest, None, request_id, supervision, True, model, by)
    submission = replace(submission, known_answers=known_answers)
    return run_check(study, submission, continues=continues, end_checks=end_checks)


def approve(
    plan: PathLike = names.PLAN,
    ledger: PathLike | None = None,
    *,
    by: str,
    reason: str,
    key: PathLike | None = None,
    entry: int | None = None,
    signing_key: PathLike | None = None,
    end_checks: Collection[int] = (),
) -> CheckResult:
    """Approve the PENDING check of that `entry`, which must be given, and give its result as it then stands.

    `key` is the approver's own, where the plan names approvers. A release ends every other open check, so
    `end_checks` must hold their entries. A repeat by the same person gives the certificate again.
    """
    study, by = Handler.at(plan, ledger, Sources(), signing_key), checked_name(by)
    own = None if key is None else read_signing_key(Path(key))
    if not study.ledger.exists():
        raise InputError(f"There is no ledger at {study.ledger.path}. Name the one that holds the check.")
    return run_approval(
        study, entry, by, reason, lambda said: own.sign(said).hex() if own else None, end_checks
    )


def run_approval(
    study: Handler,
    entry: int | None,
    by: str,
    reason: str,
    sign: Callable[[bytes], str | None],
    end_checks: Collection[int] = (),
) -> CheckResult:
    """An approval on an open study, for `approve` and for the server. `sign` signs a text."""
    with study.held() as state:  # an approval that a crash cut off is signed now, and counts
        if held := approvals.released_by(state, entry, by):
            assert state.serving is not None
            recorded = study.ledger.reread(state.serving.entry)
        else:
            held, date = approvals.waiting(state, entry), today(state.time)
            study.require_calendar(state)
            signature = sign(statement(approvals.subject_of(state, held.result), by, reason))
            approval = approvals.approve(
                state, study.in_force(state), held.result.look, by, reason, date, signature
            )
            if approval.releases:
                others = {seq: what for seq, what in endings.open_checks(state).items() if seq != entry}
                endings.require_named("This release", others, end_checks)
            recorded = study.ledger.record(approval)
    return _result_of(study, held.result, held.entry, recorded)
