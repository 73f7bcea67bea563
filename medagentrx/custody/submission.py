"""What a caller hands in, and the steps that turn it into the inputs of an evaluation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from medagentrx.accounting.jobs import Job
from medagentrx.accounting.records import Question, Request
from medagentrx.accounting.state import LedgerState
from medagentrx.criteria.protocol import Needs
from medagentrx.criteria.suite import Rules
from medagentrx.custody.scores import ModelScores, ScoreSource, ScoreTable
from medagentrx.custody.sets import LoadedSet, LockedSets
from medagentrx.custody.supervision import Supervision
from medagentrx.data.trial import Trial
from medagentrx.errors import InputError
from medagentrx.inputs import roles
from medagentrx.inputs.evidence import Evidence
from medagentrx.inputs.model_meta import MetaSource
from medagentrx.inputs.references import Inputs, ManifestRef, RefitRef, SetRef
from medagentrx.models import Model
from medagentrx.tables.reader import Source, Upload

NO_METADATA = "Pass `model_meta`: a model.yaml, or a mapping with `version` and `modification_id`."


@dataclass(frozen=True)
class Validation:
    """Scores on the agent's own labelled rows, with `y_true` and any subgroup columns in either table.

    `anchor` matters only once an update has been released, so that it differs from `previous`.
    """

    candidate: Source
    previous: Source
    anchor: Source | None = None


@dataclass(frozen=True)
class Submission:
    """All that a caller hands in. It has either a `candidate`, which is a table of scores, or a `model`."""

    candidate: Source | None
    model_meta: MetaSource | None
    manifest: Source | None = None
    validation: Validation | None = None
    request_id: str | None = None
    supervision: Supervision | None = None
    in_process: bool = False
    """Only then may the candidate's table supply columns of the set. A served agent could choose its own."""
    model: Any = None
    by: str | None = None
    ask: str = "passes"


def question_of(ask: object) -> Question:
    """What a look asks. Raises `InputError` for any other word."""
    if ask not in ("passes", "better"):
        raise InputError(f"`ask` is {ask!r:.40}. Choose `passes` or `better`.")
    return "better" if ask == "better" else "passes"


def model_of(submission: Submission) -> Model | None:
    """The model that was handed in, as bytes. Raises `InputError` unless there is just one candidate."""
    if (submission.candidate is None) == (submission.model is None):
        raise InputError("Give one of the two: `candidate`, a table of scores, or `model`, the model itself.")
    if submission.model is None:
        return None
    if submission.supervision:
        raise InputError("A `pipeline` is checked against a table of scores. Pass that as `candidate`.")
    given = submission.model
    return Model.from_bytes(given.data) if isinstance(given, Upload) else Model.of(given)


class SubmissionReader:
    """One submission being read. Each table is read once, however often the ledger is consulted."""

    def __init__(
        self, rules: Rules, sets: LockedSets, job: Job, submission: Submission, model: Model | None
    ) -> None:
        self.evidence = Evidence(sets.evidence)
        self._rules, self._sets, self._job, self._submission = rules, sets, job, submission
        self._table = ScoreTable(submission.candidate, rules.plan.schema, self.evidence)
        self._model = ModelScores(model, rules.plan, sets, self.evidence) if model else None
        self._candidate: ScoreSource = self._model or self._table
        self._needs = job.suite(rules).needs
        self._refitted: tuple[RefitRef, dict[str, str]] | None = None
        self._state = LedgerState()
        self._caller: str | None = None
        self.supervised = submission.supervision is not None
        if self.supervised:
            self._needs = replace(self._needs, controls=(), training_features=True, training_labels=True)

    @cached_property
    def _loaded(self) -> LoadedSet:
        name, needs = self._job.set_name(self._rules.plan), self._job.suite(self._rules).needs
        compared = self._submission.manifest is not None or self._rules.plan.max_gain is not None
        lacking = self._sets.lacking(name, needs) if self._submission.in_process and not self._model else ()
        read = self._sets.with_inputs(self._state, needs.without(lacking), self._model is not None)
        loaded = self._sets.loaded(self._state, name, read, self._job.releases and compared)
        return replace(loaded, ref=self._completed(loaded, needs, lacking)) if lacking else loaded

    def _completed(self, loaded: LoadedSet, needs: Needs, lacking: tuple[str, ...]) -> SetRef:
        """The set with the candidate's columns or, where it has none, those that an earlier one supplied."""
        table, plan, ref = self._table.table, self._rules.plan, loaded.ref
        pinned = self._state.pinned(ref.labels)

        def digests(kind: str, wanted: tuple[str, ...]) -> Iterator[tuple[str, str]]:
            for name in (name for name in wanted if name in lacking):
                if name in table:
                    rows = loaded.aligner.rows_in(table)
                    yield name, roles.stored_column(table, kind, name, rows, plan, pinned, self.evidence)
                elif digest := pinned.get(f"{kind} {name.casefold()}"):
                    yield name, digest
                else:
                    raise InputError(
                        f"The plan needs `{name}`, and the locked table has no column `{name}`. Add it to "
                        "the previous model's table, or pass a table that has it as `test_set`."
                    )

        keys, features = dict(digests("text", needs.keys)), dict(digests("feature", needs.features))
        return replace(
            ref, keys={**ref.keys, **keys}, features={**ref.features, **features}, from_candidate=lacking
        )

    def begin(self, state: LedgerState, request: Request) -> None:
        """Call before anything is read, with the state that the request is judged by."""
        self._state, self._caller = state, request.caller

    @cached_property
    def _secondary(self) -> LoadedSet | None:
        if not self._needs.secondary_holdout:
            return None
        spec = self._rules.plan.model if self._model else None
        return self._sets.secondary(self._state, self._loaded, self.supervised, spec.inputs if spec else ())

    def sets(self, state: LedgerState) -> Inputs:
        """The custodian's sets that the job reads."""
        return Inputs(self._loaded.ref, secondary=Inputs(self._secondary.ref) if self._secondary else None)

    def comparators(self, state: LedgerState) -> Inputs:
        """The sets, with the previous model and the anchor."""
        return replace(self._sets.baseline(state, self._loaded), secondary=self.sets(state).secondary)

    def everything(self, state: LedgerState) -> Inputs:
        """The sets and the comparators, with all that the caller handed in."""
        baseline = self.comparators(state)
        inputs = replace(self.own_part, previous=baseline.previous, anchor=baseline.anchor)
        if self._submission.ask == "better":
            inputs = replace(inputs, leader=state.leader(self._caller, inputs))
        own = inputs.validation
        if own and not own.anchor and inputs.anchor and inputs.previous:
            unchanged = inputs.anchor.scores == inputs.previous.scores
            inputs = replace(inputs, validation=replace(own, anchor=own.previous if unchanged else None))
        if self._model:
            inputs = replace(inputs, candidate=self._model.rehearsed(state, self._loaded))
        if self._refitted:
            inputs = replace(inputs, refit=self._refitted[0], controls=self._refitted[1])
        return inputs

    @cached_property
    def own_part(self) -> Inputs:
        """The caller's part of the inputs, without the comparators."""
        loaded, second = self._loaded, self._secondary
        scores = self._candidate.scores_on(loaded)
        secondary = Inputs(second.ref, candidate=self._candidate.scores_on(second)) if second else None
        return Inputs(
            loaded.ref,
            candidate=scores,
            controls=self._candidate.controls_on(loaded, self._needs),
            manifest=self._manifest(),
            secondary=secondary,
            validation=self._validation(),
        )

    def _manifest(self) -> ManifestRef | None:
        source, needs = self._submission.manifest, self._needs
        if source is None:
            if needs.manifest:
                columns = [*needs.training_keys, *["the features"] * needs.training_features]
                columns += ["y_true"] * needs.training_labels + [
                    "out-of-fold y_score"
                ] * needs.training_scores
                raise InputError(
                    f"Pass `manifest`: a row for each training record, with {', '.join(columns)}."
                )
            return None
        table = self._rules.plan.schema.open(
            source, "manifest", ("row_id", "y_true", *needs.training_keys), labels=needs.training_labels
        )
        return roles.read_manifest(table, self._rules.plan, needs, self._loaded.ref, self.evidence)

    def _validation(self) -> Inputs | None:
        given = self._submission.validation
        if given is None:
            return None
        if not isinstance(given, Validation):
            raise InputError("`validation` must be a `Validation(candidate=..., previous=...)`.")
        sources = {
            role: source for role, source in vars(given).items() if source is not None or role != "anchor"
        }
        tables = {
            role: self._rules.plan.schema.open(source, f"validation {role} table")
            for role, source in sources.items()
        }
        return roles.read_validation(
            tables, self._rules.plan, self._loaded.task, self._needs, self._loaded.aligner, self.evidence
        )

    def scored(self, state: LedgerState, inputs: Inputs) -> Inputs:
        """`inputs`, once a model has been run on the real rows. Its failure on either set is one on both."""
        assert self._model is not None
        ours = self._model.run(state, self._loaded)
        if ours.unscored or not (self._secondary and inputs.secondary):
            return replace(inputs, candidate=ours)
        if (theirs := self._model.run(state, self._secondary)).unscored:
            return replace(inputs, candidate=theirs)
        return replace(inputs, candidate=ours, secondary=replace(inputs.secondary, candidate=theirs))

    def close(self) -> None:
        """End any process that the submission started."""
        if self._model:
            self._model.close()

    def refit(self, supervision: Supervision, trial: Trial) -> None:
        """Fit the supervisor's pipeline, whose scores and controls then join the inputs."""
        self._refitted = supervision.run(self._rules, trial, self.evidence, self._sets.hidden)
