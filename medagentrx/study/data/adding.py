"""Reading a table of new patients as a batch."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from medagentrx.criteria.protocol import Needs
from medagentrx.criteria.suite import Rules
from medagentrx.errors import InputError
from medagentrx.models.known import logged_scores, tolerance
from medagentrx.outcomes.task import rows_of
from medagentrx.protocol import additions
from medagentrx.protocol.changes import first_outcomes
from medagentrx.protocol.evidence.loader import Loader, scores_in
from medagentrx.protocol.evidence.pieces import pack, pack_labels, unpack
from medagentrx.protocol.evidence.references import Inputs, ScoresRef
from medagentrx.protocol.evidence.roles import read_scores
from medagentrx.protocol.records import Addition, Doubt
from medagentrx.protocol.state import LedgerState
from medagentrx.stats.arrays import Ints
from medagentrx.store.clock import today
from medagentrx.store.files import require_whole
from medagentrx.store.scores import CannotScore, Store
from medagentrx.store.sets import LoadedSet
from medagentrx.study.data import copies
from medagentrx.study.data.incoming import Incoming, refuse_erased
from medagentrx.study.data.review import Review
from medagentrx.tables.alignment import Aligner, sorted_ids
from medagentrx.tables.reader import Source


@dataclass(frozen=True, kw_only=True)
class NewPatients(Incoming):
    """A table with the cohort's columns. `scores` has further ones: `anchor`, `best` or `before`."""

    sealed: bool = True
    scored_by: int | None = None
    """The release whose scores the table holds."""
    scores: Mapping[str, Source] = field(default_factory=dict)
    monitored: bool = True


class BatchReader:
    """One table of new patients. `sets` must be of no other use afterwards, since its rows may be refused."""

    def __init__(self, rules: Rules, sets: Store, state: LedgerState, given: NewPatients) -> None:
        self._rules, self._sets, self._state, self._given = rules, sets, state, given
        self._table = given.opened(sets, state, "added table")
        self._ids, self._order = sorted_ids(self._table)
        refuse_erased(sets, state, self._table)
        require_whole(self._table, sets.plan.files, sets.task())
        self.name, self.review = self._table.name, Review(sets, state)
        self.review.of_words(self._table, given.event_label)
        y, self._known = given.outcomes(sets, self._table)
        self._y = rows_of(y, self._order)
        self.waits: str | None = None
        """Why no test or chart reads the batch yet."""

    def _name(self) -> str:
        """Its fingerprint. Patients who come back after a retraction are a batch of another name."""
        ids, task = self._ids, self._sets.task()
        known = task.known(self._y)
        text = pack_labels(ids.filter(known), self._y[known], task) if known.any() else b""
        name = hashlib.sha256(text + (b"" if known.all() else pack(ids.filter(~known)))).hexdigest()
        while name in self._state.retracted:
            name = hashlib.sha256(f"{name} again".encode()).hexdigest()
        return name

    def _read(self, name: str) -> LoadedSet:
        """With the columns that the plan reads, and those of the models that the guard runs on it."""
        sets, state, serving = self._sets, self._state, self._state.serving
        earlier = sets.model_of(state, serving.replaced) if serving else None
        own = Needs(features=earlier.inputs if earlier else ())
        needs = sets.with_inputs(
            state, Needs.of_all([self._rules.look.needs, self._rules.check.needs, own]), True
        )
        if name in state.batches and state.pins[name].changed_at:  # only its scores can be mended this way
            return sets.part(state, name, needs)
        like = sets.like(state, needs)
        self.review.respell(self._table, read := (*needs.keys, *needs.features, *like.features))
        records = self._ids, self._order, first_outcomes(sets.task(), self._y)
        ref = sets.read_table(state, name, self._table, records, needs, like=like)
        if name not in state.batches:  # a batch that was once accepted is not questioned again
            self.review.of_columns(self._table, read)
            if self._known.rows:
                sets.task().require_like(
                    self._known, sets.task().read_outcomes(self._known), self.review.study_outcomes
                )
        return LoadedSet(ref, Aligner(self._ids, "added table"), sets.task())

    def addition(self) -> Addition:
        """Its entry, before it is compared with the other parts."""
        sets, state, given = self._sets, self._state, self._given
        loaded = self._read(self._name())
        ref, scores = loaded.ref, self._scores(loaded) if not self._is_doubted else {}
        if ref.labels not in state.batches:
            assert ref.version is not None
            served = scores.get(state.in_service) or next(iter(scores.values()), None)
            digest = served.scores if served else None
            self.waits = self.review.gap(ref, self._y, None, digest, complete=given.complete)
            outcomes = first_outcomes(loaded.task, self._y, complete=not self.waits)
            self.review.of_outcomes(ref, outcomes, digest)
            doubts = (sets.doubt_of_the_judge(state, n, each.scores) for n, each in scores.items())
            self.review.doubts += [Doubt(loaded.task.given_columns[0], why) for why in doubts if why]
            ref = replace(ref, version=outcomes.stored(sets.evidence, ref.version.ids, ref.version.table))
        named = {release: replace(found, release=release) for release, found in scores.items()}
        said = given.recorded(sets, state, self._table)
        first = state.batches.get(ref.labels)
        return Addition(
            inputs=Inputs(ref, named.pop(state.in_service, None)),
            sealed=given.sealed,
            date=today(state.time),
            rows=len(self._ids),
            events=None,
            arrival=first.arrival if first else sets.evidence.add_column(self._order.astype(np.float64)),
            others=tuple(named.values()),
            name=said.name,
            by=given.by,
            caller=given.caller,
            reason=said.reason,
            query=said.query,
            renames=dict(given.rename),
            accepted=tuple(self.review.doubts),
            monitored=given.monitored,
        )

    @property
    def _is_doubted(self) -> bool:
        """Whether a doubt about its inputs stands. A model that is run on those would only hide the cause."""
        return bool(self.review.doubts) and not self._given.accept

    def _scores(self, loaded: LoadedSet) -> dict[int, ScoresRef]:
        """By release: those that the guard works out itself, and those that came with the table."""
        sets, state, given, ref = self._sets, self._state, self._given, loaded.ref
        before = state.serving.replaced if state.serving else None
        known = dict.fromkeys((state.in_service, *([] if before is None else [before])))
        scores = {release: found for release in known if (found := self._by_the_guard(loaded, release))}
        if state.in_service in scores and ref.labels not in state.batches:
            self._require_logged_scores(loaded, self._order, scores)
        if (release := self._scored_by(ref.labels, state.in_service in scores)) is not None:
            own = sets.given_in(state, self._table, loaded)
            scores.setdefault(release, sets.as_stored(state, ref.labels, own))
        for role, source in given.scores.items():
            if (number := {"anchor": 0, "best": state.best, "before": before}[role]) is None:
                raise InputError("No model came before the one in service. Leave `before` out.")
            table = sets.open(source, f"{role} model's table", labels=False)
            found = sets.given_in(state, table, loaded)
            alike = (each for each in scores.values() if sets.agree(each, found))
            found = replace(found, scores=next(alike, sets.as_stored(state, ref.labels, found)).scores)
            if not sets.agree(scores.setdefault(number, found), found):
                raise InputError(
                    f"`{role}` is {state.name_of(number)}, whose scores are given already, and differ. Leave "
                    "it out."
                )
        return scores

    def _require_logged_scores(self, loaded: LoadedSet, order: Ints, found: Mapping[int, ScoresRef]) -> None:
        """Scores that the table logs are known answers. A period can span a release, so any release's do."""
        task, table, state = loaded.task, self._table, self._state
        if not all(name in table for name in task.score_columns):
            return
        logged = logged_scores(table, task)[order]
        differ = filled = ~np.isnan(logged).any(axis=1)
        for release in dict.fromkeys((*found, *range(len(state.updates), -1, -1))):
            if differ.any() and (ref := found.get(release) or self._by_the_guard(loaded, release)):
                ours = scores_in(self._sets.evidence, ref.scores, len(logged), task).reshape(logged.shape)
                differ = differ & (np.abs(ours - logged) > tolerance(logged[filled], task)).any(axis=1)
        if differ.any():
            name = table.header(task.score_columns[0])
            raise table.complain(
                f"logs scores in `{name}` that the guard does not get from the model in service, or from an "
                f"earlier one, in {differ.sum():,} of {filled.sum():,} rows, such as data row "
                f"{order[differ].min() + 1:,}. Its inputs may not be those that the model was given: look "
                "for a wrong join or another unit. If the scores are another model's, leave that column out."
            )

    def _scored_by(self, labels: str, held: bool) -> int | None:
        """Whose scores the table holds. After a change of model they may well be the old one's, or a mix."""
        state = self._state
        if (release := self._given.scored_by) is not None:
            if not (type(release) is int and 0 <= release <= len(state.updates)):
                raise InputError(
                    f"`scored_by` must be a release from 1 to {len(state.updates)}, or 0 for the first model."
                )
            return release
        settled = not state.updates or state.watch.waiting or state.watch.charted
        return state.in_service if settled and not held and labels not in state.batches else None

    def _by_the_guard(self, loaded: LoadedSet, release: int) -> ScoresRef | None:
        state = self._state
        model = self._sets.model_of(state, release)
        try:
            return self._sets.run(state, model, release, loaded) if model else None
        except CannotScore:  # or a model that fails on new patients could never be replaced
            if release == state.in_service and loaded.task.given_columns[0] not in self._table:
                raise
            return None

    def checked(self, addition: Addition) -> Addition:
        """The entry, once its patients are shown to be new. Every other part must be pinned."""
        sets, state, plan, ref = self._sets, self._state, self._rules.plan, addition.inputs.test_set
        if ref.labels in state.batches and not self._mends(addition):
            additions.require_unchanged(state, ref)
            raise InputError(
                f"These patients were added already, on {state.batches[ref.labels].date}. Nothing has "
                "changed "
                "in the ledger. To mend their scores, say whose they are with `--scored-by`. To change their "
                "records, use `medagentrx data update`."
            )
        loader = Loader(plan)
        addition = additions.checked(state, plan, addition, lambda each: loader.cohort(sets.evidence, each))
        if ref.labels in state.batches:
            return addition
        # The ids are new. Are the values?
        scores = [each.scores for each in addition.scored]
        with suppress(InputError):  # the table's own scores, even if nobody has said whose they are
            scores.append(read_scores(self._table, Aligner(self._ids, ""), sets.task(), sets.evidence).scores)
        patients = ref.keys.get(plan.cluster_by or "") if plan.clusters_are == "patients" else None
        fix = "If they are rows of one patient, the plan needs a `cluster_by` that says so."
        ours = copies.values_of(sets, state, ref, scores)
        copies.refuse_doubled(self._table, ours, unpack(sets.evidence(patients)) if patients else None, fix)
        mended = {
            part for part in state.retracted if part in addition.inherits_from or not state.has_told(part)
        }
        others = [part for part in state.pins if part not in mended]
        copies.require_new_files(sets, state, self._table, others)
        copies.require_new(sets, state, ref, scores, others, self._table.name)
        return addition

    def _mends(self, addition: Addition) -> bool:
        """Whether it brings scores that the ledger lacks, or a column that the study lacks."""
        ref, state = addition.inputs.test_set, self._state
        if any(
            state.scores_of(ref.labels, e.release or 0) != e.scores and not e.model for e in addition.scored
        ):
            return True
        try:
            self._sets.held(state, ref.labels, Needs(keys=(*ref.keys,), features=(*ref.features,)))
        except InputError:
            return True
        return False
