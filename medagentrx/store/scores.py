"""The scores of each release on each part: from the ledger, worked out by the guard, or as passed."""

import secrets
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from medagentrx.criteria.protocol import Needs
from medagentrx.errors import InputError, LedgerError, custodians_fault
from medagentrx.graders.asking import judge_at, require_same_judge
from medagentrx.graders.base import Grader
from medagentrx.models import Model, Runner, canary
from medagentrx.models.failures import Interrupted
from medagentrx.models.files import FileChanged, require_unchanged
from medagentrx.models.known import KnownAnswers
from medagentrx.models.outputs import gives_text
from medagentrx.models.replies import SECRET, Replies
from medagentrx.models.text_runner import TextRunner
from medagentrx.models.work import ChunkCache, Work
from medagentrx.outcomes.graded import GradedTask
from medagentrx.outcomes.texts import TextTask
from medagentrx.plan.model import HeldModel, ModelSpec
from medagentrx.protocol.evidence.loader import outputs_behind, scores_in
from medagentrx.protocol.evidence.pieces import pack, salt_of, unpack
from medagentrx.protocol.evidence.references import Inputs, ScoresRef, SetRef
from medagentrx.protocol.evidence.roles import read_scores
from medagentrx.protocol.state import LedgerState
from medagentrx.protocol.tallies import Pins
from medagentrx.stats.arrays import Bools, Floats
from medagentrx.stats.proportions import chance_of_so_many
from medagentrx.store import names
from medagentrx.store.files import file_columns
from medagentrx.store.grading import as_outputs, grader_in, grades_of, grades_of_texts
from medagentrx.store.lineage import is_the_anchor, release_in
from medagentrx.store.running import Patients, conditions_of, require_order_of_outputs, runner_for, trusted
from medagentrx.store.sets import LoadedSet, Sets
from medagentrx.store.unlocking import in_a_request, key_of, once_answered, unlocked
from medagentrx.tables.columns import Column, Text, joined, only, spread
from medagentrx.tables.headers import is_named_as_an_id
from medagentrx.tables.reader import Source, Upload
from medagentrx.tables.table import Table
from medagentrx.tables.values import written

_SELDOM = 0.001
_LOWERS = (
    "That would lower the bar for a new model. See the endpoint's log and its context size, and try again."
)


class CannotScore(InputError):
    """A model in service was run, and failed on the rows of a set."""


class Store(Sets):
    """A study's parts, with the models that a candidate is compared with."""

    def _first_model(self, state: LedgerState) -> HeldModel | None:
        """As the ledger first ran it, whatever a revision has since done to the plan's `model`."""
        return state.first_model or (self.plan.model.current if self.plan.model else None)

    def model_of(self, state: LedgerState, release: int) -> HeldModel | None:
        """That release or, for 0, the plan's model, if the guard holds it."""
        if (update := state.release(release)) is None:
            return self._first_model(state)
        return HeldModel(update.model, update.inputs) if update.model else None

    def with_inputs(self, state: LedgerState, needs: Needs, for_candidate: bool) -> Needs:
        """`needs`, with the columns that the comparators' models read and, if asked, those of a candidate."""
        plan = self.plan
        releases = [state.in_service, *[0] * plan.uses_anchor, *[state.best] * bool(plan.against_best)]
        readers = (plan.model if for_candidate else None, *(self.model_of(state, each) for each in releases))
        return Needs.of_all([needs, *(Needs(features=each.inputs) for each in readers if each)])

    def patients(self, state: LedgerState, parts: Sequence[SetRef], inputs: tuple[str, ...]) -> Patients:
        """Those columns of the parts, one part after another, ready for a model."""
        labels = "".join(ref.labels for ref in parts)

        def pooled(digests: Iterable[str]) -> Column:
            present = (self.present(ref.version) for ref in parts)
            return joined(
                [only(unpack(self.evidence(d)), rows) for d, rows in zip(digests, present, strict=True)]
            )

        def arrange() -> Patients:
            secret = self._ledger.secret(state) if self._ledger else secrets.token_bytes(32)
            columns = {name: pooled(ref.features[name] for ref in parts) for name in inputs}
            clusters = [ref.keys.get(self.plan.cluster_by or "", "") for ref in parts]
            patients = pooled(clusters) if all(clusters) else None
            personal = {name for name in inputs if is_named_as_an_id(name)} - set(self.plan.strata)
            ids = self._ids_of(parts) if gives_text(self.task()) else ()
            return Patients(columns, secret + labels.encode(), patients, personal, self.plan.files, ids)

        # A pool is not kept: each new batch makes another, and a server would hold them all.
        key = ("patients", labels, *((name, parts[0].features[name]) for name in inputs))
        return self.remember(key, arrange) if len(parts) == 1 else arrange()

    def _ids_of(self, parts: Sequence[SetRef]) -> list[str]:
        found = (only(unpack(self.evidence(v.ids)), self.present(v)) for ref in parts if (v := ref.version))
        return [each for ids in found for each in ids.tolist()]

    def work(self, state: LedgerState) -> Work:
        """Where files are scored. What a run has done is kept until the request has its answer."""
        if gives_text(self.task()):
            return Work(
                endpoint=self.plan.endpoint, replies=self.replies(state), reading=self._reading(state)
            )
        if not (self.plan.files.columns and self._ledger and state.adoption):
            return Work(self._sources.scheduler)
        # Like the notes on rows' order, under a secret that does not lie in the ledger's folder.
        cache = ChunkCache(names.cache(self.ledger_path), self._ledger.sign(b"medagentrx chunk secret"))
        return Work(self._sources.scheduler, cache if once_answered(cache.clear) else None)

    def replies(self, state: LedgerState) -> Replies:
        """What the endpoint has answered for this study. They are kept once the ledger has been held."""
        if not (self._ledger and state.adoption and self._ledger.can_sign):
            return Replies()
        return Replies(names.replies(self.ledger_path), self._ledger.sign(SECRET))

    def _reading(self, state: LedgerState) -> canary.Reading | None:
        """The canary is read once for a request. A forecast, a status or a server's start calls nothing."""
        if not ((spec := self.plan.endpoint) and gives_text(self.task()) and in_a_request()):
            return None
        return unlocked(("canary", spec), partial(canary.read, spec, self.replies(state)))

    def _still_stand(self, state: LedgerState, loaded: LoadedSet, scores: str, release: int) -> bool:
        """Whether a held model would be run as it was. A retired one keeps the outputs that it gave."""
        labels = loaded.ref.labels
        if state.is_stale(loaded.ref, scores):
            return False
        watched = release == state.in_service and scores in state.pins[labels].canaries
        return not (watched and (now := self._reading(state)) and state.has_moved(labels, scores, now.canary))

    def drawn(self, state: LedgerState, loaded: LoadedSet, candidate: ScoresRef) -> ScoresRef | None:
        """The outputs that the ledger has from that candidate, graded by today's references."""
        outputs = state.pins.get(loaded.ref.labels, Pins()).drawn.get(candidate.draw)
        if not (outputs and gives_text(loaded.task)):
            return None
        given = only(unpack(self.evidence(outputs)), self.present(loaded.ref.version))
        return self.graded(state, loaded, given)

    def require_unchanged(self, state: LedgerState, parts: Iterable[SetRef]) -> None:
        """Raise `FileChanged` unless each file of those parts, and each reference, is as it was pinned."""
        spec, stamps = self.plan.files, names.cache(self.ledger_path)
        if isinstance(task := self.task(), TextTask):
            self.grader(state, task)
            if task.judge and self.plan.endpoint:
                unlocked("judge", partial(require_same_judge, self.plan.endpoint, task))
        for ref in parts if spec.columns else ():
            table = self.table_of(state, ref.labels, ref.version)
            for name in file_columns(spec, self.task()):
                cells = written(table, name).to_pylist()
                unlocked(key_of("unchanged", cells), partial(require_unchanged, cells, spec, stamps))

    @custodians_fault()
    def grader(self, state: LedgerState, task: TextTask) -> Grader:
        """The one that the plan pins."""
        spec = self.plan.endpoint if task.judge else None
        return grader_in(
            self._sources.folder, task, judge_at(spec, self.replies(state), task) if spec else None
        )

    def bytes_of(self, model: HeldModel) -> Model:
        """From the ledger's evidence or, before its first use, from beside the plan."""
        with suppress(LedgerError, OSError):
            return Model.from_bytes(self.evidence(model.sha256))
        path = self._sources.folder / names.CURRENT_MODEL
        if (found := Model.of(path)).digest != model.sha256:
            raise InputError(f"{path} is not the model with the SHA-256 {model.sha256}. Put that one there.")
        self.evidence.add(found.content)
        return found

    def run(self, state: LedgerState, model: HeldModel, release: int, loaded: LoadedSet) -> ScoresRef:
        """A comparator's scores by the guard's own hand, so that nothing is pinned on someone's word."""

        def run() -> ScoresRef:
            spec, patients = (
                self.plan.model or ModelSpec(()),
                self.patients(state, [loaded.ref], model.inputs),
            )
            # A model keeps the order of outputs and the known answers with which it was first run.
            earlier, is_new = state.conditions_of(release), not (release or state.first_model)
            outputs = earlier.outputs if earlier else spec.outputs if is_new else ()
            runner = runner_for(
                self.bytes_of(model),
                loaded.task,
                spec,
                self.hidden,
                outputs,
                patients.files,
                self.work(state),
            )
            answers: Source | None = self._sources.folder / names.CURRENT_ANSWERS
            if earlier and earlier.known_answers:
                answers = Upload(self.evidence(earlier.known_answers))
            elif release or not (self._sources.folder / names.CURRENT_ANSWERS).exists():
                answers = None
            name = f"The model of release {release}" if release else "The current model"

            def vetted() -> tuple[Floats, KnownAnswers | None, Runner]:
                with trusted(runner, name):
                    known = patients.known_answers(answers, runner, self.plan.schema)
                    scores, known = patients.vetted_scores(runner, known)
                    if is_new:
                        require_order_of_outputs(runner, scores, known)
                return scores, known, runner

            try:
                scores, known, ran = patients.run(runner, vetted, model, release, outputs)
            except (FileChanged, Interrupted):
                raise
            except InputError as error:
                raise CannotScore(
                    f"{error} Mend the set, or pass that model's scores as `previous`."
                ) from None
            if isinstance(ran, TextRunner) and not state.scores_of(loaded.ref.labels, release):
                self._require_usual_outputs(state, release, name, scores)
            if isinstance(loaded.task, GradedTask):
                ref = self.graded(state, loaded, scores)
            else:
                ref = ScoresRef(self.evidence.add_column(loaded.aligner.whole(scores)))
            conditions = conditions_of(ran, model.inputs, known, self.evidence)
            return replace(
                ref, release=release, model=model.sha256, inputs=model.inputs, conditions=conditions
            )

        given = tuple(loaded.ref.features[name] for name in model.inputs)
        now = self._reading(state)
        return self.remember(("run", model, release, loaded.ref.labels, given, now and now.canary), run)

    def _more_gaps(
        self, state: LedgerState, release: int, gaps: Bools, gaps_in: Callable[[str], Bools]
    ) -> str | None:
        """The counts in words, if that release has plainly more `gaps` on new cases than in the ledger.

        A server with too short a context refuses cases, and its canary stays as it was. Those gaps would be
        pinned, and would lower the bar for every candidate that meets the mended server.
        """
        known = [pins for pins in state.pins.values() if release in pins.releases]
        if not (known and gaps.any()):
            return None
        then = np.concatenate([only(gaps_in(p.releases[release]), self.present(p.version)) for p in known])
        if chance_of_so_many(gaps.sum(), len(gaps), then.sum(), len(then)) >= _SELDOM:
            return None
        self.replies(state).forget_empty()
        return f"{gaps.sum():,} of {len(gaps):,} new cases, against {then.sum():,} of {len(then):,} before"

    def _require_usual_outputs(self, state: LedgerState, release: int, name: str, outputs: Floats) -> None:
        def empty(grades: str) -> Bools:
            return np.array([not each for each in outputs_behind(self.evidence, grades).tolist()])

        if counts := self._more_gaps(state, release, np.asarray(outputs == ""), empty):
            raise CannotScore(
                f"{name} gave no output for {counts}. {_LOWERS} If it fails so in service too, give its "
                "outputs from there: as `y_pred` in a table that you add, or else as `previous`."
            )

    def doubt_of_the_judge(self, state: LedgerState, release: int, grades: str) -> str | None:
        """Why that release's grades on new cases may be too low."""
        if not (isinstance(task := self.task(), TextTask) and task.judge):
            return None

        def unusable(digest: str) -> Bools:
            usable = task.grades_in(scores_in(self.evidence, digest, None, task), "unusable_rate", 0)
            return np.asarray(usable == 0)

        counts = self._more_gaps(state, release, unusable(grades), unusable)
        return counts and f"The judge gave {state.name_of(release)} no grade for {counts}. {_LOWERS}"

    def graded(self, state: LedgerState, loaded: LoadedSet, outputs: object) -> ScoresRef:
        """The grades of a model's outputs, of which there is one for each row that is not erased."""
        digest = self.evidence.add(self.packed_outputs(loaded, as_outputs(outputs)))
        return ScoresRef(self._grades(state, loaded.ref, digest), outputs=digest)

    def packed_outputs(self, loaded: LoadedSet, outputs: Text) -> bytes:
        """As evidence holds them: behind the part's salt, since an erasure must destroy them."""
        assert loaded.ref.version is not None
        return pack(loaded.aligner.whole(outputs), salt_of(self.evidence(loaded.ref.version.ids)))

    def given_in(self, state: LedgerState, table: Table, loaded: LoadedSet) -> ScoresRef:
        """A comparator's scores, from its table. Outputs that were graded once keep their grades."""
        if not isinstance(task := loaded.task, TextTask):
            return read_scores(table, loaded.aligner, task, self.evidence)
        outputs = task.read_comparator(table.take(loaded.aligner.rows_in(table)))
        pins = state.pins.get(loaded.ref.labels, Pins())
        for known in (*pins.lineage, *([pins.anchor.scores] if pins.anchor else ())):
            if outputs_behind(self.evidence, known, loaded.aligner.present).equals(outputs):
                return ScoresRef(known, table.sha256)
        return replace(self.graded(state, loaded, outputs), file=table.sha256)

    def _grades(self, state: LedgerState, ref: SetRef, outputs: str, before: str | None = None) -> str:
        task, present = self.task(), self.present(ref.version)
        assert isinstance(task, GradedTask)
        table, given = self.table_of(state, ref.labels, ref.version), unpack(self.evidence(outputs))
        if isinstance(task, TextTask):
            try:
                grades = grades_of_texts(table, only(given, present), self.grader(state, task))
            except InputError as error:  # the grader's fault is not the model's, so a look can be taken up
                raise Interrupted(str(error)) from None
        else:
            grades = grades_of(table, only(given, present), task, self.plan.files, self.hidden)
        if present is not None:  # an erased row has neither an output nor a reference, so its grades stay
            grades = spread(grades, present)
            grades[~present] = scores_in(self.evidence, before, None, task)[~present] if before else np.nan
        # With this salt, grades name the outputs that they are of, and two models' are never taken for one.
        return self.evidence.add_column(grades, bytes.fromhex(outputs))

    def regraded(self, state: LedgerState, ref: SetRef, scores: str) -> str:
        """The grades of the same outputs, against the references of that version of the part."""
        outputs = salt_of(self.evidence(scores)).hex()
        return self.remember(
            ("regraded", ref.version, scores), lambda: self._grades(state, ref, outputs, scores)
        )

    def _scores(
        self, state: LedgerState, name: str, table: Callable[[], Table], loaded: LoadedSet
    ) -> ScoresRef:
        def read() -> ScoresRef:
            found, pins = table(), state.pins.get(loaded.ref.labels, Pins())
            for pinned in (pins.first_previous, pins.anchor):
                if pinned and found.sha256 and pinned.file == found.sha256:  # it has been read before
                    return replace(pinned, release=None)
            ref = self.given_in(state, found, loaded)
            found.release()
            if loaded.aligner.present is None:
                return ref
            stored = (*pins.lineage, *([pins.anchor.scores] if pins.anchor else ()))
            return replace(ref, scores=next((s for s in stored if self.agree(ScoresRef(s), ref)), ref.scores))

        return self.remember((name, loaded.ref.labels), read)

    def agree(self, ours: ScoresRef, theirs: ScoresRef) -> bool:
        """Whether they differ by no more than a second run or a spreadsheet could make them."""
        if ours.scores == theirs.scores:
            return True
        if isinstance(self.plan.outcome, TextTask):  # equal grades of other outputs would tell of references
            return False
        a, b = (np.asarray(unpack(self.evidence(each.scores))) for each in (ours, theirs))
        # A row has no score once it is erased.
        return a.shape == b.shape and bool((np.isclose(a, b, rtol=1e-6, atol=1e-9) | np.isnan(a - b)).all())

    def _passed(self, state: LedgerState, loaded: LoadedSet, release: int, role: str) -> ScoresRef | None:
        """From the table passed as `role`, unless it lacks these rows or is known as another release's."""
        if (source := getattr(self._sources, role)) is None:
            return None

        def read() -> ScoresRef | None:
            table = self.remember(
                ("given", role), lambda: self.open(source, f"{role} model's table", labels=False)
            )
            if not loaded.aligner.count_in(table):
                return None
            if release_in(table, state, loaded.ref.labels, self.evidence, loaded.task) not in (None, release):
                return None
            return replace(self.given_in(state, table, loaded), release=release)

        found = self.remember(("given", role, release, loaded.ref.labels), read)
        return found and self.as_stored(state, loaded.ref.labels, found)

    def as_stored(self, state: LedgerState, fingerprint: str, scores: ScoresRef) -> ScoresRef:
        """Under the digest that the ledger has for them, if it has them but for rounding."""
        stored = state.pins[fingerprint].lineage if fingerprint in state.pins else {}
        return replace(
            scores, scores=next((s for s in stored if self.agree(ScoresRef(s), scores)), scores.scores)
        )

    def scores_of(self, state: LedgerState, loaded: LoadedSet, release: int, role: str) -> ScoresRef | None:
        """A release's scores on a part: by the guard's own hand, else as passed, else from the ledger."""
        digest = state.scores_of(loaded.ref.labels, release)
        stored = ScoresRef(digest) if digest and self._still_stand(state, loaded, digest, release) else None
        if model := self.model_of(state, release):
            try:
                return stored or self.run(state, model, release, loaded)
            except CannotScore:
                if getattr(self._sources, role) is None:
                    raise
        given = self._passed(state, loaded, release, role)
        return stored if stored and (given is None or self.agree(stored, given)) else given

    def _current(self, state: LedgerState, loaded: LoadedSet) -> ScoresRef:
        """The model in service, from the ledger where it has those scores, and else as it was given."""
        labels, releases = loaded.ref.labels, len(state.updates)
        if model := self.model_of(state, state.in_service):
            if (stored := state.current(labels)) and self._still_stand(
                state, loaded, stored, state.in_service
            ):
                return ScoresRef(stored)
            try:
                return self.run(state, model, state.in_service, loaded)
            except CannotScore:  # or a model that fails on new patients could never be replaced
                if self._sources.previous is None:
                    raise
        stored = state.current(labels) if releases or state.batches else None
        if stored and self._sources.previous is None:
            return ScoresRef(stored)
        if (
            self._no_previous
            and (first := state.pins.get(labels, Pins()).first_previous)
            and not state.first_model
        ):
            return replace(first, release=0) if releases else first
        if stored and state.batches and not loaded.aligner.count_in(self._previous()):
            return ScoresRef(stored)  # the table is for added rows
        if self._no_previous and state.first_model and (pins := state.pins.get(labels)) and pins.lineage:
            return ScoresRef(max(pins.lineage, key=pins.lineage.__getitem__))  # the latest, though retired
        given = self._scores(state, "previous", self._previous, loaded)
        if stored:
            return ScoresRef(stored) if state.superseded(Inputs(loaded.ref, given)) else given
        if not releases:
            return given

        def recognise() -> int | None:
            return release_in(self._previous(), state, labels, self.evidence, loaded.task)

        return replace(given, release=self.remember(("release", labels, releases), recognise))

    @custodians_fault()
    def baseline(self, state: LedgerState, loaded: LoadedSet) -> Inputs:
        """A set with its comparators. An anchor that is left out is the pinned one, so it cannot creep."""
        previous, given = self._current(state, loaded), self._sources.anchor
        pins = state.pins.get(loaded.ref.labels)
        if (
            given is not None
            and state.batches
            and pins
            and pins.anchor
            and not self._passed(state, loaded, 0, "anchor")
        ):
            given = None  # the table is for added rows
        if given is not None:
            anchor = self._scores(state, "anchor", lambda: self.open(given, "anchor", labels=False), loaded)
            if previous.release is None and is_the_anchor(state, loaded.ref.labels, previous, anchor):
                previous = replace(previous, release=0)
            return Inputs(loaded.ref, previous, anchor)
        if not self.plan.uses_anchor:
            return Inputs(loaded.ref, previous)
        pinned = pins and (pins.anchor or pins.first_previous)
        if not pinned and state.updates and (first := self._first_model(state)):
            return Inputs(loaded.ref, previous, self.run(state, first, 0, loaded))
        if not pinned and state.updates:
            raise InputError(
                "An update was released before this set's first use. Pass `anchor`, scored on it."
            )
        return Inputs(loaded.ref, previous, pinned or previous)

    def compared(self, state: LedgerState, parts: Sequence[LoadedSet], checking: bool) -> Inputs:
        """The parts with their comparators. A look leaves out the added ones that lack any."""
        found: list[Inputs] = []
        for loaded in parts:
            if loaded.ref.labels not in state.batches and (checking or not found):
                found.append(self.baseline(state, loaded))
            elif checking:
                found.append(self._beside(state, loaded, state.in_service))
            else:
                assert found[0].previous is not None
                with suppress(InputError):
                    release = state.release_of(found[0].test_set.labels, found[0].previous)
                    found.append(self._beside(state, loaded, release))
        if self.plan.against_best:
            found = self._with_best(state, found, {each.ref.labels: each for each in parts}, checking)
        return replace(found[0], added=tuple(found[1:]))

    @custodians_fault()
    def _beside(self, state: LedgerState, loaded: LoadedSet, release: int) -> Inputs:
        previous = self._required(state, loaded, release, "previous")
        if not self.plan.uses_anchor:
            return Inputs(loaded.ref, previous)
        pinned = state.pins[loaded.ref.labels].anchor
        first = pinned or (self._required(state, loaded, 0, "anchor") if release else previous)
        return Inputs(loaded.ref, previous, first)

    @custodians_fault()
    def _with_best(
        self, state: LedgerState, parts: list[Inputs], loaded: dict[str, LoadedSet], checking: bool
    ) -> list[Inputs]:
        def best(part: Inputs) -> ScoresRef:
            labels, previous = part.test_set.labels, part.previous
            if previous and state.release_of(labels, previous) == state.best:
                return ScoresRef(previous.scores, release=state.best)
            return replace(self._required(state, loaded[labels], state.best, "best"), release=state.best)

        try:
            return [replace(part, best=best(part)) for part in parts]
        except InputError:
            if checking and not state.superseded(replace(parts[0], added=tuple(parts[1:]))):
                raise
            # A look is only advice, and such a check is refused. `previous` stands in, as no release.
            return [replace(p, best=p.previous and ScoresRef(p.previous.scores)) for p in parts]

    def _required(self, state: LedgerState, loaded: LoadedSet, release: int, role: str) -> ScoresRef:
        if found := self.scores_of(state, loaded, release, role):
            return found
        raise InputError(
            f"The ledger has no scores of {state.name_of(release)} for the "
            f"{self.label(state, loaded.ref.labels)}, and the plan compares with that model. Score those "
            f"rows with it, and pass the table as `{role}`."
        )
