"""The agent's acts: a look, a preflight, a report, and asking what it may still do."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, cast

from medagentrx.criteria.measurement import Finding
from medagentrx.errors import InputError
from medagentrx.plan.model import Modification
from medagentrx.plan.model_meta import MetaSource, plain_json, read_model_meta
from medagentrx.protocol import decisions
from medagentrx.protocol.answers.thresholdout import Mode
from medagentrx.protocol.codec import from_json
from medagentrx.protocol.jobs import LOOK, PREFLIGHT, Job
from medagentrx.protocol.records import Decision, Preflight, Refusal, Result
from medagentrx.store.ledger import Recorded
from medagentrx.study.acts.base import ASKERS, EVERY_ROLE, Act, QuickAct, Reply, Route, part
from medagentrx.study.handling import ANYONE, Caller, Handler, Overview
from medagentrx.study.own_rows import OwnRows
from medagentrx.study.submission import NO_METADATA, Submission, Validation, model_of, question_of
from medagentrx.tables.reader import Source

_METADATA = "model.yaml, or the same keys with the type application/json."
METADATA, OPTIONAL_METADATA = part("metadata", _METADATA, required=True), part("metadata", _METADATA)
REQUEST_ID = part("text", "Makes a retry free: the same id gets the recorded answer.")


@dataclass(frozen=True)
class Remaining:
    """How many more looks the caller may take."""

    looks_remaining: int


@dataclass(frozen=True)
class Receipt:
    """The ledger's signed head in one line, with which an auditor can later detect a rewrite."""

    receipt: str


def decision_of(recorded: Recorded) -> Decision:
    """What an entry told its caller, with the receipt for it."""
    assert isinstance(recorded.record, Refusal | Preflight | Result)
    return replace(recorded.record.told, receipt=recorded.receipt)


@dataclass(frozen=True, kw_only=True)
class CandidateRequest(Act[Reply]):
    """What a look, a preflight and a formal check have in common: a candidate, and what describes it."""

    continues: ClassVar[bool] = False
    """Whether the ledger knows the candidate already, from an earlier stage of its check."""

    candidate: Source | None = field(
        default=None,
        metadata=part("table", "row_id and y_score (or y_score_<endpoint>), as a table of any format."),
    )
    model: Any = field(
        default=None,
        metadata=part("model", "The model itself, in place of `candidate`. A folder goes as a tar archive."),
    )
    known_answers: Source | None = field(
        default=None,
        metadata=part(
            "table", "A few of the model's own rows, with the scores that its author gets for them."
        ),
    )
    model_meta: MetaSource | None = field(default=None, metadata=METADATA)
    manifest: Source | None = field(
        default=None, metadata=part("table", "The training records, where the plan's checks need them.")
    )

    @property
    def is_known(self) -> bool:
        """Whether the ledger has the candidate's metadata."""
        return self.continues

    def __post_init__(self) -> None:
        if self.model_meta is None and not self.is_known:
            raise InputError(NO_METADATA)

    def submission(self, caller: Caller) -> Submission:
        """The request as `Handler.handle` reads it."""
        return Submission(
            candidate=self.candidate,
            model=self.model,
            known_answers=self.known_answers,
            model_meta=self.model_meta,
            manifest=self.manifest,
            in_process=caller is ANYONE,
        )


@dataclass(frozen=True, kw_only=True)
class PreflightRequest(CandidateRequest[Decision]):
    """Run the label-free checks, and spend no look."""

    route = Route("preflight", "POST", "preflights", Decision, ASKERS)
    job: ClassVar[Job] = PREFLIGHT

    validation: Source | None = field(
        default=None,
        metadata=part(
            "table",
            "With `model`: your own labelled rows. The guard scores them with both models, in place of the "
            "next three.",
        ),
    )
    validation_candidate: Source | None = field(
        default=None, metadata=part("table", "The candidate on your own labelled rows.")
    )
    validation_previous: Source | None = field(
        default=None,
        metadata=part("table", "The current model on the same rows. One of the two holds y_true."),
    )
    validation_anchor: Source | None = field(
        default=None, metadata=part("table", "The anchor on them, once it differs from the current model.")
    )
    mode: str = field(
        default="thresholdout",
        metadata=part("text", "thresholdout (the default) or, for a supervisor, exact."),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.validation is not None and self.candidate is not None:
            raise InputError(
                "The guard scores your rows only with a `model`. With a table of scores, `validation` must "
                "be a `Validation(candidate=..., previous=...)`: `--validation-candidate` and "
                "`--validation-previous`."
            )

    def submission(self, caller: Caller) -> Submission:
        """With the validation data. Half a pair of those tables is an error."""
        ours, theirs, anchor = self.validation_candidate, self.validation_previous, self.validation_anchor
        if ours is None and theirs is None and anchor is None:
            return super().submission(caller)
        if self.validation is not None:
            raise InputError(
                "Give `validation`, or `validation_candidate` and `validation_previous`. Not both."
            )
        if ours is None or theirs is None:
            raise InputError("Validation data need both `validation_candidate` and `validation_previous`.")
        return replace(super().submission(caller), validation=Validation(ours, theirs, anchor))

    def run(self, study: Handler, caller: Caller) -> Decision:
        """Take the steps of `Handler.handle`, and tell only what the entry says was told."""
        noise, submission = study.noise(self.mode), self.submission(caller)
        if self.validation is not None and self.model_meta is not None:
            model = model_of(submission, meta := read_model_meta(self.model_meta))
            # The look then takes these as it takes any agent's word. They too may be made up.
            validation = OwnRows(study, caller, self.validation).as_validation(model, meta)
            submission = replace(submission, model=model, known_answers=None, validation=validation)
        return decision_of(study.handle(self.job, cast(Mode, self.mode), noise, submission, caller))


@dataclass(frozen=True, kw_only=True)
class LookRequest(PreflightRequest):
    """Spend a look. A yes, a no and a refusal by the plan all have status 200."""

    route = Route("submit", "POST", "looks", Decision, ASKERS)
    job = LOOK

    request_id: str | None = field(default=None, metadata=REQUEST_ID)
    ask: str = field(
        default="passes", metadata=part("text", "passes (the default), or better: than your best so far.")
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        question_of(self.ask)

    def submission(self, caller: Caller) -> Submission:
        """With the request's id and its question."""
        return replace(super().submission(caller), request_id=self.request_id, ask=self.ask)


def finding_of(values: object) -> Finding:
    """A finding from plain JSON, with the type of each field checked."""
    try:
        return from_json(Finding, values)
    except ValueError as error:
        raise InputError(f"The finding's {error}.") from None


@dataclass(frozen=True, kw_only=True)
class ReportRequest(Act[Receipt]):
    """Record a finding from the agent's side, such as the critic's, for free."""

    route = Route("report", "POST", "reports", Receipt, ASKERS)

    finding: Finding = field(
        metadata=part("finding", "JSON: validator, severity, summary, advice, figures.", required=True)
    )
    model_meta: MetaSource = field(metadata=METADATA)

    def __post_init__(self) -> None:
        if not isinstance(self.finding, Finding) or not self.finding.validator:
            raise InputError("`finding` must be a `medagentrx.criteria.Finding` that names its `validator`.")

    def run(self, study: Handler, caller: Caller) -> Receipt:
        """Pass the finding through JSON first, so that the ledger takes nothing that it cannot read back."""
        finding = finding_of(plain_json(vars(self.finding), "The finding"))
        record = decisions.report(read_model_meta(self.model_meta), finding, caller.name)
        with study.ledger.hold(study.plan):
            return Receipt(study.ledger.record(record).receipt)


class ModificationsRequest(QuickAct[tuple[Modification, ...]]):
    """The kinds of change that a look may ask about."""

    route = Route("allowed_modifications", "GET", "modifications", tuple[Modification, ...], EVERY_ROLE)

    def answer(self, overview: Overview, caller: Caller) -> tuple[Modification, ...]:
        """Those of the plan in force that need no supervisor."""
        return tuple(each for each in overview.plan.modifications if each.automatic)


class RemainingRequest(QuickAct[Remaining]):
    """The plan's looks or the token's quota, whichever has fewer left."""

    route = Route("looks_remaining", "GET", "looks", Remaining, EVERY_ROLE)

    def answer(self, overview: Overview, caller: Caller) -> Remaining:
        """A quota counts all of its caller's evaluations, under any token of that name."""
        if caller.quota is None:
            return Remaining(overview.looks_left)
        unused = max(caller.quota - overview.evaluations_by.get(caller.name, 0), 0)
        return Remaining(min(overview.looks_left, unused))
