"""A formal check: the only thing that releases a model. `docs/guarantee.md` says what an acceptance means."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from medagentrx.accounting.jobs import FORMAL_CHECK
from medagentrx.accounting.records import Refusal, Result
from medagentrx.criteria.measurement import Finding, Measurement
from medagentrx.criteria.suite import Rules
from medagentrx.custody import names
from medagentrx.custody.ledger import PathLike
from medagentrx.custody.sets import Sources
from medagentrx.custody.study import ANYONE, Caller, Study
from medagentrx.custody.submission import Submission
from medagentrx.custody.supervision import Supervision
from medagentrx.data.cohort import Rows
from medagentrx.data.trial import Training
from medagentrx.errors import InputError
from medagentrx.inputs.model_meta import MetaSource
from medagentrx.label_free.model_meta import digest_name
from medagentrx.label_free.verdict import Verdict, ids_of
from medagentrx.stats.arrays import Floats
from medagentrx.tables.reader import Source

__all__ = ["CheckResult", "Verdict", "check"]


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
    """`version@digest`. The digest is that of the scores, so it tells two models of one version apart."""

    def __bool__(self) -> bool:
        """So that `if check(...)` cannot mistake a failure for a release."""
        return self.verdict == Verdict.ACCEPTED


def run_check(study: Study, submission: Submission, caller: Caller = ANYONE) -> CheckResult:
    if study.plan.supervised_refits and submission.supervision is None:
        raise InputError(
            "The plan demands supervised refits. In Python, pass the pipeline: `check(..., pipeline=...)`."
        )
    recorded = study.handle(FORMAL_CHECK, "exact", None, submission, caller)
    record, place = recorded.record, (recorded.seq, recorded.receipt)
    if isinstance(record, Refusal):
        failed, messages = ids_of(record.failures), tuple(map(str, record.failures))
        return CheckResult(
            Verdict.OUTSIDE_PLAN, failed, (), None, study.status().surprise_bits, (), (), messages, *place
        )
    assert isinstance(record, Result) and record.inputs.candidate
    return CheckResult(
        record.verdict,
        record.failed_checks,
        ids_of(record.warnings),
        record.level,
        record.surprise_bits,
        record.observed.measurements,
        record.findings,
        (*map(str, (*record.screened.failures, *record.warnings)), *_notices(study, record)),
        *place,
        digest_name(record.request.model.version, record.inputs.candidate.scores),
    )


def _notices(study: Study, result: Result) -> Iterator[str]:
    yield from study.plan.notices
    if supplied := result.inputs.test_set.from_candidate:
        yield f"These columns came from a candidate's table, not the custodian's: {', '.join(supplied)}."


def _supervision(pipeline: Any, seed: int, n_jobs: int) -> Supervision:
    def refit(rules: Rules, training: Training, rows: Rows) -> tuple[Floats, Mapping[str, Floats]]:
        from medagentrx.honest import supervised  # needs the `honest` extra

        return supervised.refit(pipeline, rules, training, rows, seed=seed, n_jobs=n_jobs)

    if not hasattr(seed, "__index__"):
        raise InputError(f"`seed` is {seed!r:.40}. Give the whole number that `run_controls` was given.")
    return Supervision(refit, int(seed))


def check(
    plan: PathLike = names.PLAN,
    ledger: PathLike | None = None,
    previous: Source | None = None,
    *,
    candidate: Source,
    model_meta: MetaSource,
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
) -> CheckResult:
    """Test a candidate against every criterion, spend its share of alpha, and record the verdict.

    Under a plan with a release set only that set is read, and the candidate must score its rows.
    With `pipeline`, the model and its controls are fitted again here from the manifest, with `seed`,
    and must give the candidate's scores.
    """
    supervision = None if pipeline is None else _supervision(pipeline, seed, n_jobs)
    sources = Sources(previous, test_set, anchor, release_set, secondary_holdout)
    study = Study.at(plan, ledger, sources, signing_key)
    submission = Submission(candidate, model_meta, manifest, None, request_id, supervision, in_process=True)
    return run_check(study, submission)
