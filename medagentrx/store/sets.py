"""The custodian's tables. Each is read when it is first needed, and then kept for every later look."""

import os
import secrets
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from medagentrx.criteria.protocol import Needs
from medagentrx.criteria.suite import Rules
from medagentrx.errors import InputError, LedgerError, custodians_fault
from medagentrx.models import Model
from medagentrx.outcomes.cohort import Memo
from medagentrx.outcomes.task import Task
from medagentrx.plan.model import HeldModel, ModelSpec, SetName
from medagentrx.protocol.evidence.pieces import Evidence, unpack, unpack_labels
from medagentrx.protocol.evidence.references import Inputs, ScoresRef, SetRef
from medagentrx.protocol.evidence.roles import fingerprint, read_scores, read_set
from medagentrx.protocol.state import LedgerState
from medagentrx.store import names
from medagentrx.store.ledger import Ledger
from medagentrx.store.lineage import is_the_anchor, release_in
from medagentrx.store.model_as_table import if_a_model
from medagentrx.store.readings import Readings
from medagentrx.store.running import Patients, conditions_of, require_order_of_outputs, runner_for, trusted
from medagentrx.tables.alignment import Aligner
from medagentrx.tables.columns import Column, Text, joined
from medagentrx.tables.headers import is_named_as_an_id
from medagentrx.tables.reader import Source, Upload
from medagentrx.tables.table import Table

_PASSED_AS: dict[SetName, tuple[str, str | None]] = {
    "locked set": ("test_set", names.LOCKED),
    "release set": ("release_set", names.RELEASE),
    "secondary holdout": ("secondary_holdout", None),
}
"""Each set's argument, and the file that `init` writes for it."""
_NOT_PREVIOUS = (
    "`previous` takes a table of scores. The guard scores the model in service itself, if it is the plan's "
    "`model.current` or was released as a model: leave `previous` out."
)


class CannotScore(InputError):
    """A model in service was run, and failed on the rows of a set."""


@dataclass(frozen=True)
class Sources:
    """The custodian's tables. One that is left out is looked for in `folder`, as `init` names it."""

    previous: Source | None = None
    test_set: Source | None = None
    anchor: Source | None = None
    release_set: Source | None = None
    secondary_holdout: Source | None = None
    folder: Path = Path()
    best: Source | None = None


@dataclass(frozen=True)
class LoadedSet:
    """A set as evidence, and the means to find its rows in other tables."""

    ref: SetRef
    aligner: Aligner
    task: Task
    """The plan's, with its endpoints named."""


class LockedSets(Memo):
    """The sets of one plan, by name, with their comparators."""

    def __init__(
        self, rules: Rules, sources: Sources, stored: Callable[[str], bytes], ledger: Ledger | None = None
    ) -> None:
        plan = rules.plan
        if sources.release_set is not None and plan.release_test_set is None:
            raise InputError(
                "The plan has no `release_test_set`. Add its fingerprint, or leave `release_set` out."
            )
        if sources.secondary_holdout is not None and plan.secondary_holdout_sha256 is None:
            raise InputError(
                "The plan has no `secondary_holdout`. Add its fingerprint, or leave the table out."
            )
        self._rules, self._sources, self._ledger = rules, sources, ledger
        self.plan, self.ledger_path = plan, ledger.path if ledger else sources.folder / names.LEDGER
        paths = (each for each in vars(sources).values() if isinstance(each, str | os.PathLike))
        self.hidden = (*paths, *(ledger.private if ledger else ()))
        """What no model may see."""
        self.evidence, self.open = Evidence(stored), plan.schema.open
        self.readings = Readings(plan, ledger, self.evidence)

    def forget_tables(self) -> None:
        """After bad input, so that a file which has been mended since is read again."""
        self._memo.pop("previous table", None)
        self._memo.pop("task", None)
        for role in ("previous", "anchor", "best"):
            self._memo.pop(("given", role), None)
        for key in [key for key in self._memo if isinstance(key, tuple) and key[0] == "lacking"]:
            del self._memo[key]

    def _first_model(self, state: LedgerState) -> HeldModel | None:
        """As the ledger first ran it, whatever a revision has since done to the plan's `model`."""
        return state.first_model or (self.plan.model.current if self.plan.model else None)

    @property
    def _no_previous(self) -> bool:
        """Whether no table of the previous model was given, and none lies beside the plan."""
        return self._sources.previous is None and not (self._sources.folder / names.PREVIOUS).exists()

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
            return joined([unpack(self.evidence(digest)) for digest in digests])

        def arrange() -> Patients:
            secret = self._ledger.secret(state) if self._ledger else secrets.token_bytes(32)
            columns = {name: pooled(ref.features[name] for ref in parts) for name in inputs}
            clusters = [ref.keys.get(self.plan.cluster_by or "", "") for ref in parts]
            patients = pooled(clusters) if all(clusters) else None
            personal = {name for name in inputs if is_named_as_an_id(name)} - set(self.plan.strata)
            return Patients(columns, secret + labels.encode(), patients, personal)

        # A pool is not kept: each new batch makes another, and a server would hold them all.
        return self.remember(("patients", labels, inputs), arrange) if len(parts) == 1 else arrange()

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
            runner = runner_for(self.bytes_of(model), loaded.task, spec, self.hidden, outputs)
            answers: Source | None = self._sources.folder / names.CURRENT_ANSWERS
            if earlier and earlier.known_answers:
                answers = Upload(self.evidence(earlier.known_answers))
            elif release or not (self._sources.folder / names.CURRENT_ANSWERS).exists():
                answers = None
            name = f"The model of release {release}" if release else "The current model"
            try:
                with trusted(runner, name):
                    known = patients.known_answers(answers, runner, self.plan.schema)
                    scores, known = patients.vetted_scores(runner, known)
                    if is_new:
                        require_order_of_outputs(runner, scores, known)
            except InputError as error:
                raise CannotScore(
                    f"{error} Mend the set, or pass that model's scores as `previous`."
                ) from None
            ref = ScoresRef(self.evidence.add_column(scores), None, release, model.sha256, model.inputs)
            return replace(ref, conditions=conditions_of(runner, known, self.evidence))

        return self.remember(("run", model, release, loaded.ref.labels), run)

    def _previous(self) -> Table:
        given = self._sources.previous
        source = self._sources.folder / names.PREVIOUS if given is None else given
        with if_a_model(source, _NOT_PREVIOUS):
            return self.remember("previous table", lambda: self.open(source, "previous model's table"))

    def task(self) -> Task:
        """A plan need not list its classes or labels. The previous model's scores then name them."""
        task = self.plan.outcome
        if not task.settled:
            if self._no_previous and self.plan.model:
                raise InputError(
                    "With no table of previous scores, nothing names the task's classes or labels. "
                    "List them under the plan's `outcome`."
                )
            task = self.remember("task", lambda: task.named_by_scores(self._previous()))
            self._rules.require_endpoints(task)
        return task

    def is_previous(self, name: SetName) -> bool:
        """Whether the previous model's table is also this set's."""
        if name != "locked set" or self._sources.test_set is not None:
            return False
        spec = self.plan.model
        if self._sources.previous is None and spec and spec.current:
            return False
        if self._no_previous and (self._sources.folder / names.LOCKED).exists():
            return False
        if (task := self.task()).outcome_columns[0] not in self._previous():
            return False
        if not (self._sources.folder / names.LOCKED).exists():
            return True
        locked = self.plan.locked_test_set.sha256
        # The cohort that `init` split holds labels too, but is not the locked set.
        return fingerprint(self._previous(), task, [locked]) == locked

    @custodians_fault()
    def lacking(self, name: SetName, needs: Needs) -> tuple[str, ...]:
        """The columns that are left to the candidate's table, as PyPI's `medagentrx` lays them out."""

        def find() -> tuple[str, ...]:
            wanted = dict.fromkeys((*needs.keys, *needs.features))
            return tuple(n for n in wanted if n not in self._previous()) if self.is_previous(name) else ()

        return self.remember(("lacking", name, needs), find)

    def _table(self, name: SetName) -> Table:
        sources, (keyword, written) = self._sources, _PASSED_AS[name]
        if (given := getattr(sources, keyword)) is not None:
            return self.open(given, name)
        beside = sources.folder / written if written and (sources.folder / written).exists() else None
        if self.is_previous(name):
            return self._previous()
        if beside:
            return self.open(beside, name)
        labels = "`, `".join(self.task().outcome_columns)
        also = f", or give `previous` a column `{labels}`" if name == "locked set" else ""
        raise InputError(f"The plan needs the {name}. Pass its table as `{keyword}`{also}.")

    @custodians_fault()
    def loaded(
        self, state: LedgerState, name: SetName, needs: Needs, other_features: bool = False
    ) -> LoadedSet:
        """A set, with the columns that `needs` names."""
        plan = self.plan

        def read() -> LoadedSet:
            table, task, evidence = self._table(name), self.task(), self.evidence
            ids: Text | None = None

            def afresh() -> SetRef:
                nonlocal ids
                ref, ids = read_set(
                    table, plan, task, needs, evidence, state.pinned, other_features=other_features
                )
                table.release()
                return ref

            ref = self.readings.of_set(state, table, f"{name} {needs} {other_features}", task.names, afresh)
            aligner = Aligner(
                (lambda: unpack_labels(evidence(ref.labels), task)[0]) if ids is None else ids, name
            )
            self.readings.follow(state, aligner, ref.labels)
            return LoadedSet(ref, aligner, task)

        return self.remember((name, needs, other_features), read)

    @custodians_fault()
    def secondary(
        self, state: LedgerState, beside: LoadedSet, features: bool, inputs: tuple[str, ...] = ()
    ) -> LoadedSet:
        """One candidate table scores it and the set `beside` it, so their ids must differ."""
        cluster_by = self.plan.cluster_by
        loaded = self.loaded(
            state,
            "secondary holdout",
            Needs(keys=(cluster_by,) if cluster_by else (), features=inputs),
            features,
        )
        name = "The secondary holdout"
        self.remember(
            ("apart", beside.ref.labels), lambda: beside.aligner.refuse_shared(loaded.aligner.ids, name)
        )
        return loaded

    def _scores(
        self, state: LedgerState, name: str, table: Callable[[], Table], loaded: LoadedSet
    ) -> ScoresRef:
        def afresh(found: Table) -> ScoresRef:
            ref = read_scores(found, loaded.aligner.rows_in(found), loaded.task, self.evidence)
            found.release()
            return ref

        def read() -> ScoresRef:
            found = table()
            return self.readings.of_scores(state, found, name, loaded.ref, lambda: afresh(found))

        return self.remember((name, loaded.ref.labels), read)

    def agree(self, ours: ScoresRef, theirs: ScoresRef) -> bool:
        """Whether they differ by no more than a second run or a spreadsheet could make them."""
        if ours.scores == theirs.scores:
            return True
        a, b = (np.asarray(unpack(self.evidence(each.scores))) for each in (ours, theirs))
        return a.shape == b.shape and bool(np.allclose(a, b, rtol=1e-6, atol=1e-9))

    def _given(self, state: LedgerState, loaded: LoadedSet, release: int, role: str) -> ScoresRef | None:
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
            found = read_scores(table, loaded.aligner.rows_in(table), loaded.task, self.evidence)
            return replace(found, release=release)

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
        stored = ScoresRef(digest) if digest and not state.is_stale(loaded.ref, digest) else None
        if model := self.model_of(state, release):
            try:
                return stored or self.run(state, model, release, loaded)
            except CannotScore:
                if getattr(self._sources, role) is None:
                    raise
        given = self._given(state, loaded, release, role)
        return stored if stored and (given is None or self.agree(stored, given)) else given

    def _current(self, state: LedgerState, loaded: LoadedSet) -> ScoresRef:
        """The model in service, from the ledger where it has those scores, and else as it was given."""
        labels, releases = loaded.ref.labels, len(state.updates)
        if model := self.model_of(state, state.in_service):
            if (stored := state.current(labels)) and not state.is_stale(loaded.ref, stored):
                return ScoresRef(stored)
            try:
                return self.run(state, model, state.in_service, loaded)
            except CannotScore:  # or a model that fails on new patients could never be replaced
                if self._sources.previous is None:
                    raise
        stored = state.current(labels) if releases or state.batches else None
        if stored and self._sources.previous is None:
            return ScoresRef(stored)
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
            and not self._given(state, loaded, 0, "anchor")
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
