"""What a caller hands in, and the steps that turn it into the inputs of an evaluation."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from medagentrx.criteria.protocol import Needs
from medagentrx.criteria.suite import Rules
from medagentrx.errors import InputError, LedgerError
from medagentrx.models import Model
from medagentrx.models.own_files import with_files
from medagentrx.outcomes.graded import GradedTask
from medagentrx.outcomes.texts import TextTask
from medagentrx.outcomes.trial import Trial
from medagentrx.plan.model_meta import MetaSource, ModelMeta
from medagentrx.protocol import rows
from medagentrx.protocol.evidence import roles
from medagentrx.protocol.evidence.loader import outputs_behind
from medagentrx.protocol.evidence.pieces import Evidence, pack, unpack
from medagentrx.protocol.evidence.references import Inputs, ManifestRef, RefitRef, ScoresRef, SetRef, Version
from medagentrx.protocol.jobs import Job
from medagentrx.protocol.records import Question, Request
from medagentrx.protocol.state import LedgerState
from medagentrx.store.scores import Store
from medagentrx.store.sets import LoadedSet
from medagentrx.store.supervision import Supervision
from medagentrx.study.people import read_grades
from medagentrx.study.scores import MappedScores, ModelScores, OutputTable, ScoreSource, ScoreTable
from medagentrx.tables.reader import Source

NO_METADATA = "Pass `model_meta`: a model.yaml, or a mapping with `version` and `modification_id`."


@dataclass(frozen=True)
class Validation:
    """Scores on the agent's own labelled rows, with `y_true` and any subgroup columns in either table.

    `anchor` matters only once an update has been released, so that it differs from `previous`.
    """

    candidate: Source
    previous: Source
    anchor: Source | None = None


@dataclass(frozen=True, kw_only=True)
class Submission:
    """All that a caller hands in. The candidate is a table of scores, a `model`, or a recalibration."""

    candidate: Source | None
    model_meta: MetaSource | None
    manifest: Source | ManifestRef | None = None
    """A nominee's is in the ledger already."""
    validation: Validation | None = None
    request_id: str | None = None
    supervision: Supervision | None = None
    in_process: bool = False
    """Only then may the candidate's table supply columns of the set. A served agent could choose its own."""
    model: Any = None
    by: str | None = None
    ask: str = "passes"
    continued: Inputs | None = None
    """What the last stage read, where this asks for the next."""
    known_answers: Source | None = None
    """A few rows of the `model`'s inputs, with the scores that its author gets for them."""
    grades: Source | None = None
    """For a formal check: the grades that people gave both models' outputs, on a sample of its cases."""


def question_of(ask: object) -> Question:
    """What a look asks. Raises `InputError` for any other word."""
    if ask not in ("passes", "better"):
        raise InputError(f"`ask` is {ask!r:.40}. Choose `passes` or `better`.")
    return "better" if ask == "better" else "passes"


def model_of(submission: Submission, meta: ModelMeta) -> Model | None:
    """The model that was handed in, as bytes. Raises `InputError` unless there is just one candidate."""
    if submission.known_answers is not None and submission.model is None:
        raise InputError("`known_answers` are those of a `model`. Pass that too, or leave them out.")
    if meta.recalibration is not None:
        if submission.candidate is not None or submission.model is not None or submission.supervision:
            raise InputError(
                "The metadata's `recalibration` is the whole candidate, and the guard applies it. Pass no "
                "`candidate`, `model` or `pipeline` with it, or take it out of the metadata."
            )
        return None
    if (submission.candidate is None) == (submission.model is None):
        raise InputError("Give one of the two: `candidate`, a table of scores, or `model`, the model itself.")
    if submission.model is None:
        return None
    if submission.supervision:
        raise InputError("A `pipeline` is checked against a table of scores. Pass that as `candidate`.")
    return Model.of(submission.model, submission.known_answers)


class SubmissionReader:
    """One submission being read. Each table is read once, however often the ledger is consulted."""

    def __init__(
        self,
        rules: Rules,
        sets: Store,
        job: Job,
        submission: Submission,
        model: Model | None,
        meta: ModelMeta,
    ) -> None:
        self.evidence = Evidence(sets.evidence)
        self._rules, self._sets, self._job, self._submission = rules, sets, job, submission
        self._table = ScoreTable(submission.candidate, rules.plan.schema, self.evidence)
        self._model = ModelScores(model, rules.plan, sets, self.evidence) if model else None
        self._map = MappedScores(meta.recalibration, sets, self.evidence) if meta.recalibration else None
        self._is_table, task = not (self._model or self._map), rules.plan.outcome
        self._outputs = (
            OutputTable(self._table, task, sets, self.evidence)
            if self._is_table and isinstance(task, TextTask)
            else None
        )
        self._candidate: ScoreSource = self._model or self._map or self._outputs or self._table
        self.runs = self._model or self._outputs
        """What has no scores until it is paid for: a model, or outputs that are yet to be graded."""
        self._needs = job.suite(rules).needs
        self._refitted: tuple[RefitRef, dict[str, dict[str, str]]] | None = None
        self._state = LedgerState()
        self._request: Request
        self._chosen: tuple[str, ...] | None = None
        self._loaded_parts: dict[str, LoadedSet] = {}
        self._own_parts: dict[str, Inputs] = {}
        self.paid = False
        """Whether this request has written the entry that pays for its model's run."""
        self.supervised = submission.supervision is not None
        if self.supervised:
            self._needs = replace(self._needs, controls=(), training_features=True, training_labels=True)

    def _needed(self, fingerprint: str) -> tuple[Needs, bool, tuple[str, ...]]:
        """A part's columns to read, whether all its other features too, and those left to the candidate."""
        plan, given, needs = self._rules.plan, self._submission, self._job.suite(self._rules).needs
        compared = (given.continued.manifest if given.continued else given.manifest) is not None
        name = self._job.set_name(plan)
        own = fingerprint == plan.sets[name] and given.in_process and self._is_table
        lacking = self._sets.lacking(self._state, name, needs) if own else ()
        read = self._sets.with_inputs(self._state, needs.without(lacking), self._model is not None)
        return read, self._job.releases and (compared or plan.max_gain is not None), lacking

    def _part(self, fingerprint: str) -> LoadedSet:
        if fingerprint not in self._loaded_parts:
            needs, others, lacking = self._needed(fingerprint)
            loaded = self._sets.part(self._state, fingerprint, needs, others)
            self._loaded_parts[fingerprint] = (
                replace(loaded, ref=self._completed(loaded, lacking)) if lacking else loaded
            )
        return self._loaded_parts[fingerprint]

    @property
    def _parts(self) -> tuple[str, ...]:
        if self._chosen is None:
            self._chosen = self._job.parts(self._state, self._rules.plan, self._request)
            if not self._job.releases and len(self._chosen) > 1:
                self._chosen = self._answerable(self._chosen)
        return self._chosen

    def _answerable(self, parts: Sequence[str]) -> tuple[str, ...]:
        """A look reads the added rows that have scores. So a loop goes on, unchanged, as patients arrive."""
        loaded = [self._part(parts[0])]
        for part in parts[1:]:
            if not self._is_table or self._sets.aligner(self._state, part).count_in(self._table.table):
                with suppress(InputError):
                    loaded.append(self._part(part))
        return (parts[0], *self._sets.compared(self._state, loaded, False).fingerprints[1:])

    def _completed(self, loaded: LoadedSet, lacking: tuple[str, ...]) -> SetRef:
        """The set with the candidate's columns or, where it has none, those that an earlier one supplied."""
        table, plan, ref = self._table.table, self._rules.plan, loaded.ref
        pinned, needs = self._state.pinned(ref.labels), self._job.suite(self._rules).needs
        salt = self._sets.salt(self._state, ref.labels)
        store = roles.ColumnStore(
            plan, self.evidence, salt, pinned, lambda c: c.take(loaded.aligner.rows_in(table))
        )

        def digests(kind: str, wanted: tuple[str, ...]) -> Iterator[tuple[str, str]]:
            for name in (name for name in wanted if name in lacking):
                if name in table:
                    yield name, store.add(table, kind, name)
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
        self._state, self._request, self._chosen, self._loaded_parts = state, request, None, {}
        if self._sets.follow(state):
            self._own_parts, self._refitted = {}, None

    def reads(self, earlier: Inputs) -> bool:
        """Whether a new request would read the rows that an earlier one read."""
        return not self._state.batches or self._parts == earlier.fingerprints

    def resume(self, earlier: Inputs) -> None:
        """Read the rows that a cut-off request read, whatever has been added since."""
        self._chosen = earlier.fingerprints

    def _secondary(self, beside: LoadedSet) -> LoadedSet | None:
        if not self._needs.secondary_holdout:
            return None
        spec = self._rules.plan.model if self._model else None
        return self._sets.secondary(self._state, beside, self.supervised, spec.inputs if spec else ())

    def _account(self, first: str) -> str | None:
        planned = self._rules.plan.sets[self._job.set_name(self._rules.plan)]
        return planned if first != planned and first in self._state.batches else None

    def _retracted(self) -> tuple[str, ...]:
        return rows.retracted_from(self._state, self._rules.plan) if self._job.releases else ()

    def sets(self, state: LedgerState) -> Inputs:
        """The custodian's sets that the job reads."""
        first, *rest = map(self._part, self._parts)
        second = self._secondary(first)
        return Inputs(
            first.ref,
            secondary=Inputs(second.ref) if second else None,
            added=tuple(Inputs(each.ref) for each in rest),
            account=self._account(self._parts[0]),
            retracted=self._retracted(),
        )

    def comparators(self, state: LedgerState) -> Inputs:
        """The sets, with the models that the candidate is compared with."""
        compared, sets = (
            self._sets.compared(state, [*map(self._part, self._parts)], self._job.releases),
            self.sets(state),
        )
        return replace(compared, secondary=sets.secondary, account=sets.account, retracted=sets.retracted)

    def everything(self, state: LedgerState) -> Inputs:
        """The sets and the comparators, with all that the caller handed in."""
        baseline = {part.test_set.labels: part for part in self.comparators(state).parts}

        def completed(part: Inputs) -> Inputs:
            theirs = baseline.get(part.test_set.labels, part)
            controls = self._refitted[1].get(part.test_set.labels, {}) if self._refitted else part.controls
            return replace(
                part, previous=theirs.previous, anchor=theirs.anchor, best=theirs.best, controls=controls
            )

        inputs = replace(self.own_part(self._parts).each_part(completed), retracted=self._retracted())
        if self._submission.ask == "better":
            inputs = state.with_leader(self._request.caller, inputs)
        if own := inputs.validation:
            anchor = own.anchor or (own.previous if _is_previous(inputs, "anchor") else None)
            best = own.previous if _is_previous(inputs, "best") else own.anchor if state.best == 0 else None
            inputs = replace(
                inputs, validation=replace(own, anchor=anchor, best=best if inputs.best else None)
            )
        if self._model:
            inputs = replace(inputs, candidate=self._model.rehearsed(state, self._part(self._parts[0])))
        elif self._map:
            inputs = self._map.completed(state, inputs, self._job.releases)
        elif self._job.releases and (self._rules.plan.checks_a_year or state.batches) and not self._outputs:
            inputs = replace(inputs, elsewhere=dict(self._elsewhere(state)))
        self._table.release()
        return replace(inputs, refit=self._refitted[0]) if self._refitted else inputs

    def _elsewhere(self, state: LedgerState) -> Iterator[tuple[str, str]]:
        table, locked = self._table.table, self._rules.plan.locked_test_set.sha256
        for part in dict.fromkeys((locked, self._rules.plan.checked_set.sha256, *state.batches)):
            if part in state.pins and part not in self._parts and part not in state.retracted:
                aligner = self._sets.aligner(state, part)
                if aligner.count_in(table) == len(aligner.ids):
                    yield part, roles.read_scores(table, aligner, self._sets.task(), self.evidence).scores

    def own_part(self, parts: tuple[str, ...]) -> Inputs:
        """The caller's part of the inputs on those rows, without the comparators."""
        loaded = [*map(self._part, parts)]
        second = self._secondary(loaded[0])
        if (key := repr([each.ref for each in (*loaded, second) if each])) not in self._own_parts:
            given, plan = self._submission.grades, self._rules.plan
            people = [] if given is None else read_grades(given, plan, loaded, self.evidence)
            first, *rest = (
                Inputs(
                    each.ref,
                    people=people[place] if people else None,
                    candidate=self._scores_on(each),
                    controls=self._candidate.controls_on(each, self._needs),
                )
                for place, each in enumerate(loaded)
            )
            self._own_parts[key] = replace(
                first,
                manifest=self._manifest(first.test_set),
                secondary=Inputs(second.ref, candidate=self._scores_on(second)) if second else None,
                validation=self._validation(loaded),
                added=tuple(rest),
                account=self._account(parts[0]),
            )
        return self._own_parts[key]

    def _earlier_scores(self, loaded: LoadedSet) -> ScoresRef | None:
        """The candidate's on those rows, if an earlier stage read them."""
        earlier = self._submission.continued
        parts = (*earlier.parts, *filter(None, [earlier.secondary])) if earlier else ()
        return next((part.candidate for part in parts if part.test_set.labels == loaded.ref.labels), None)

    def _scores_on(self, loaded: LoadedSet) -> ScoresRef:
        scores, earlier = self._candidate.scores_on(loaded), self._earlier_scores(loaded)
        if self._outputs:
            then = outputs_behind(self.evidence, earlier.scores, loaded.aligner.present) if earlier else None
            if then is not None and not then.equals(self._outputs.outputs_on(loaded)):
                raise InputError(
                    "Some outputs for rows that the check has read are not those that it was given. To "
                    "continue, keep them unchanged. A different candidate is a new check."
                )
            return scores
        if self._is_table and earlier is None:
            return replace(scores, scores=self._as_known(loaded, scores.scores))
        if earlier is None or not self._is_table:
            return scores
        if changed := self._differing(scores.scores, earlier.scores):
            raise InputError(
                f"{changed:,} scores of rows that the check has read are not those that it was given. To "
                "continue, keep them unchanged. A different candidate is a new check."
            )
        return replace(scores, scores=earlier.scores)

    def _as_known(self, loaded: LoadedSet, scores: str) -> str:
        """A release or a declined model that comes back must still be known, though rows were erased."""
        part, state = loaded.ref.labels, self._state
        declined = [each.record.scores.get(part) for each in state.declines if self._job.releases]
        released = () if loaded.aligner.present is None else state.pins[part].lineage
        for known in filter(None, (*declined, *released)):
            with suppress(LedgerError):  # an old backup lacks the scores of a check that it lost
                if not self._differing(scores, known):
                    return known
        return scores

    def _differing(self, ours: str, theirs: str) -> int:
        """How many scores differ by more than rounding. An erased row has none."""
        a, b = (np.asarray(unpack(self.evidence(each))) for each in (ours, theirs))
        return int(np.count_nonzero(~(np.isclose(a, b, rtol=1e-6, atol=1e-9) | np.isnan(a - b))))

    def unsalted(self, digest: str) -> str:
        """A name for a column's values alone, by which two tables that an agent sent can be compared."""
        return hashlib.sha256(pack(unpack(self.evidence(digest)))).hexdigest()

    def _manifest(self, test_set: SetRef) -> ManifestRef | None:
        source, needs, earlier = self._submission.manifest, self._needs, self._submission.continued
        if isinstance(source, ManifestRef):
            return source
        if earlier and source is None:
            return earlier.manifest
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
        if self._rules.plan.file_columns:
            source = with_files(source, "manifest", "signature")
        table = self._rules.plan.schema.open(
            source, "manifest", ("row_id", "y_true", *needs.training_keys), labels=needs.training_labels
        )
        found = roles.read_manifest(
            table, self._rules.plan, needs, test_set, self.evidence, self._sets.erased(self._state)
        )
        if earlier and (
            earlier.manifest is None
            or found.rows != earlier.manifest.rows
            or [*map(self.unsalted, found.keys.values())]
            != [*map(self.unsalted, earlier.manifest.keys.values())]
        ):
            raise InputError("This is not the manifest that the check began with. Leave it out.")
        return earlier.manifest if earlier else found

    def _validation(self, loaded: Sequence[LoadedSet]) -> Inputs | None:
        given = self._submission.validation
        if given is None:
            return None
        sources = {
            role: source for role, source in vars(given).items() if source is not None or role != "anchor"
        }
        tables = {
            role: self._rules.plan.schema.open(source, f"validation {role} table")
            for role, source in sources.items()
        }
        aligners = [each.aligner for each in loaded]
        return roles.read_validation(
            tables,
            self._rules.plan,
            loaded[0].task,
            self._needs,
            aligners,
            self.evidence,
            self._sets.erased(self._state),
        )

    def scored(self, state: LedgerState, inputs: Inputs) -> Inputs:
        """`inputs`, once a model has been run on the real rows. Its failure on any part is one on all."""
        assert self.runs is not None
        loaded = [*map(self._part, self._parts)]
        second = [*filter(None, [self._secondary(loaded[0])])]
        found = {each.ref.labels: self._earlier_scores(each) for each in (*loaded, *second)}
        # The secondary holdout is another set, so it gets a run of its own.
        for parts in (loaded, second):
            if waiting := [each for each in parts if found[each.ref.labels] is None]:
                scores = self.runs.run(state, waiting)
                if scores[0].unscored:
                    return replace(inputs, candidate=scores[0])
                found.update(zip((each.ref.labels for each in waiting), scores, strict=True))

        def with_scores(part: Inputs) -> Inputs:
            return replace(part, candidate=found[part.test_set.labels])

        return replace(
            inputs.each_part(with_scores), secondary=inputs.secondary and with_scores(inputs.secondary)
        )

    def with_uncorrected(self, state: LedgerState, inputs: Inputs) -> Inputs:
        """A check's scored `inputs`, with the records as they were before anything that was read had changed.

        They are left out if some model cannot be scored on them, and the check then waits for a person.
        """
        now = {part.test_set.labels: part for part in (*inputs.parts, *filter(None, [inputs.secondary]))}
        try:
            parts = [
                self._uncorrected(name, version, now.get(name))
                for name, version in rows.uncorrected(state, inputs)
            ]
        except InputError:
            return inputs
        if not parts:
            return inputs
        second = parts.pop() if inputs.secondary else None
        former = replace(parts[0], added=(*parts[1:],), manifest=inputs.manifest, secondary=second)
        return replace(inputs, uncorrected=former)

    def _uncorrected(self, name: str, version: Version | None, now: Inputs | None) -> Inputs:
        state, current = self._state, now and now.test_set.version
        if now and current and (version is None or version.table == current.table):  # only outcomes differ
            ref = replace(now.test_set, version=version or current, other_features={})
            return Inputs(ref, now.previous, now.anchor, now.candidate, now.controls, best=now.best)
        if self.supervised:
            raise InputError("The refits are not of these rows.")
        loaded = self._sets.held(state, name, self._needed(name)[0], version=version)
        part = self._sets.compared(state, [loaded], True)
        if isinstance(loaded.task, GradedTask):  # the ledger has their grades against today's references
            part = part.with_scores(
                lambda e: replace(e, scores=self._sets.regraded(state, loaded.ref, e.scores))
            )
        if self.runs:
            (candidate,) = self.runs.run(state, [loaded])
        elif self._map and part.previous:
            candidate = ScoresRef(self._map.mapped(part.previous.scores))
        else:
            candidate = self._table.scores_on(loaded)
        if candidate.unscored:
            raise InputError("The model fails on these rows.")
        return replace(part, candidate=candidate, controls=self._candidate.controls_on(loaded, self._needs))

    def close(self) -> None:
        """End any process that the submission started."""
        if self._model:
            self._model.close()

    def refit(self, supervision: Supervision, trial: Trial) -> None:
        """Fit the supervisor's pipeline, whose scores and controls then join the inputs."""
        refit, controls = supervision.run(self._rules, trial, self.evidence, self._sets.hidden)
        self._refitted = refit, dict(zip(self._parts, controls, strict=True))


def _is_previous(inputs: Inputs, role: str) -> bool:
    pairs = ((getattr(part, role), part.previous) for part in inputs.parts)
    return all(ours and theirs and ours.scores == theirs.scores for ours, theirs in pairs)
