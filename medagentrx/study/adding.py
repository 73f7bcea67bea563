"""Reading a table of new patients, and recording it."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from ledger_store.files import replace_durably, sync_folder
from medagentrx.criteria.protocol import Needs
from medagentrx.criteria.suite import Rules
from medagentrx.errors import InputError, LedgerError, custodians_fault
from medagentrx.models.known import logged_scores, tolerance
from medagentrx.outcomes.cohort import Cohort
from medagentrx.outcomes.task import rows_of
from medagentrx.plan.loader import event_column
from medagentrx.protocol import additions
from medagentrx.protocol.admission import set_refusals
from medagentrx.protocol.evidence.loader import Loader, scores_in
from medagentrx.protocol.evidence.pieces import unpack, unpack_labels
from medagentrx.protocol.evidence.references import Inputs, ScoresRef, SetRef
from medagentrx.protocol.evidence.roles import read_scores
from medagentrx.protocol.jobs import FORMAL_CHECK
from medagentrx.protocol.pinning import pin_of
from medagentrx.protocol.records import Addition
from medagentrx.protocol.state import LedgerState
from medagentrx.protocol.tallies import Pins
from medagentrx.stats.arrays import Floats, Ints
from medagentrx.store import names
from medagentrx.store.clock import today
from medagentrx.store.ledger import Ledger, Recorded
from medagentrx.store.parts import Parts
from medagentrx.store.sets import CannotScore, LoadedSet
from medagentrx.study import copies
from medagentrx.study.baseline import require_not_backwards
from medagentrx.study.batches import require_alike, respelt
from medagentrx.tables.alignment import Aligner, sorted_ids
from medagentrx.tables.events import recode_events
from medagentrx.tables.packing import as_parquet, packed
from medagentrx.tables.reader import Encoded, Source, Upload
from medagentrx.tables.table import Table


@dataclass(frozen=True)
class NewPatients:
    """A table with the cohort's columns. `scores` has further ones: `anchor`, `best` or `before`."""

    table: Source
    sealed: bool = True
    scored_by: int | None = None
    """The release whose scores the table holds."""
    scores: Mapping[str, Source] = field(default_factory=dict)
    name: str | None = None
    by: str | None = None
    event_label: str | None = None
    """What means the event in this table, if it is not coded as the study is."""


class BatchReader:
    """One table of new patients. `sets` must be of no other use afterwards, since its rows may be refused."""

    def __init__(self, rules: Rules, sets: Parts, given: NewPatients) -> None:
        self._rules, self._sets, self._given = rules, sets, given
        source = given.table
        self._encoding = source.encoding if isinstance(source, Encoded) else None
        if isinstance(source, Encoded) and not (isinstance(source.source, Path) and source.source.is_dir()):
            source = source.source
        else:
            self._encoding = None
        # It is read from the very bytes that are kept, so a later reading cannot differ.
        self._bytes = packed(source, "added table")
        if given.event_label is not None:
            self._recode(str(given.event_label))
        self._table = self._opened()

    def _opened(self, *, labels: bool = True) -> Table:
        kept = Encoded(Upload(self._bytes), self._encoding) if self._encoding else Upload(self._bytes)
        name = self._given.name
        return self._sets.open(kept, f"added table ({name})" if name else "added table", labels=labels)

    def _recode(self, event_label: str) -> None:
        """True and false, under the usual name, are taken as they are by every later reading."""
        plan, table = self._rules.plan, self._opened(labels=False)
        if (column := event_column(plan.outcome)) is None:
            raise InputError(f"An event's label has no meaning when the task is {plan.task}. Leave it out.")
        recode_events(table, column, event_label)
        self._rewrite(table, {column: table.column(column).cast(pa.bool_())})

    def _rewrite(self, table: Table, columns: Mapping[str, pa.Array]) -> None:
        """Keep the table with these columns in place of its own."""
        schema, numbers = self._rules.plan.schema, {}
        for name in (name for name in table.columns if schema.declared(name) == "number"):
            with suppress(InputError):  # Parquet has no value labels, and no delimiter to explain a comma
                numbers[name] = pa.array(schema.feature(table, name), from_pandas=True)
        instead = {table.header(name): (name, values) for name, values in {**numbers, **columns}.items()}
        self._bytes, self._encoding = as_parquet(table, instead), None

    def _read(self, state: LedgerState, needs: Needs) -> SetRef:
        """A batch that was once accepted must go on being read, so only a new one is questioned."""
        sets, plan, task = self._sets, self._rules.plan, self._sets.task()
        ref = sets.read_batch(state, self._table, FORMAL_CHECK.set_name(plan), needs)
        known = ref.labels in state.batches
        if known and not any(set_refusals(state, ref, ref.labels, "added table")):
            return ref
        study = sets.table_of(state, plan.checked_set.sha256)
        if columns := respelt(plan, self._table, ref, study):
            self._rewrite(self._table, columns)
            self._table = self._opened()
            ref = sets.read_batch(state, self._table, FORMAL_CHECK.set_name(plan), needs)
        if not known:
            task.require_like(self._table, task.read_outcomes(self._table), task.read_outcomes(study))
            require_alike(plan, self._table, ref, study)
        return ref

    def addition(self, state: LedgerState, caller: str | None) -> Addition:
        """Its entry, before it is compared with the other sets."""
        sets, given = self._sets, self._given
        serving = state.serving
        before = serving.replaced if serving else None
        earlier = None if before is None else sets.model_of(state, before)
        needs = [
            self._rules.look.needs,
            self._rules.check.needs,
            Needs(features=earlier.inputs if earlier else ()),
        ]
        read = sets.with_inputs(state, Needs.of_all(needs), True)
        ref = self._read(state, read)
        ids, order = sorted_ids(self._table)
        loaded = LoadedSet(ref, Aligner(ids, "added table"), sets.task())

        known = dict.fromkeys((state.in_service, *([] if before is None else [before])))
        scores = {
            release: found for release in known if (found := self._by_the_guard(state, loaded, release))
        }
        if state.in_service in scores:
            self._require_logged_scores(state, loaded, order, scores)
        if (release := self._scored_by(state, ref.labels, state.in_service in scores)) is not None:
            own = read_scores(self._table, order, loaded.task, sets.evidence)
            scores.setdefault(release, sets.as_stored(state, ref.labels, own))
        for role, source in given.scores.items():
            if (number := {"anchor": 0, "best": state.best, "before": before}[role]) is None:
                raise InputError("No model came before the one in service. Leave `before` out.")
            table = sets.open(source, f"{role} model's table", labels=False)
            found = read_scores(table, loaded.aligner.rows_in(table), loaded.task, sets.evidence)
            alike = (each for each in scores.values() if sets.agree(each, found))
            found = replace(found, scores=next(alike, sets.as_stored(state, ref.labels, found)).scores)
            if not sets.agree(scores.setdefault(number, found), found):
                raise InputError(
                    f"`{role}` is {state.name_of(number)}, whose scores are given already, and differ. Leave "
                    "it out."
                )
        named = {release: replace(found, release=release) for release, found in scores.items()}
        return Addition(
            inputs=Inputs(ref, named.pop(state.in_service, None)),
            sealed=given.sealed,
            date=today(state.time),
            rows=len(ids),
            events=None,
            arrival=sets.evidence.add_column(order.astype(np.float64)),
            others=tuple(named.values()),
            name=given.name and "".join(filter(str.isprintable, given.name))[:200],
            by=given.by,
            caller=caller,
            encoding=self._encoding,
        )

    def _require_logged_scores(
        self, state: LedgerState, loaded: LoadedSet, order: Ints, found: Mapping[int, ScoresRef]
    ) -> None:
        """Scores that the table logs are known answers. A period can span a release, so any release's do."""
        task, table = loaded.task, self._table
        if not all(name in table for name in task.score_columns):
            return
        logged = logged_scores(table, task)[order]
        differ = filled = ~np.isnan(logged).any(axis=1)
        for release in dict.fromkeys((*found, *range(len(state.updates), -1, -1))):
            if differ.any() and (ref := found.get(release) or self._by_the_guard(state, loaded, release)):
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

    def _outcomes(self, labels: str) -> Floats:
        return unpack_labels(self._sets.evidence(labels), self._sets.task())[1]

    def _require_no_copies(self, state: LedgerState, addition: Addition) -> None:
        """The ids are new. Are the values?"""
        sets, plan, task, ref = self._sets, self._rules.plan, self._sets.task(), addition.inputs.test_set

        def scores(digests: Iterable[str]) -> list[Floats]:
            return [scores_in(sets.evidence, digest, None, task) for digest in set(digests)]

        own = scores(each.scores for each in addition.scored)
        with suppress(InputError):  # the table's own scores, even if nobody has said whose they are
            own.append(rows_of(task.read_scores(self._table), sorted_ids(self._table)[1]))
        ours = copies.Values(self._outcomes(ref.labels), own, copies.features_of(self._table, plan))
        patients = ref.keys.get(plan.cluster_by or "") if plan.clusters_are == "patients" else None
        fix = "If they are rows of one patient, the plan needs a `cluster_by` that says so."
        copies.refuse_doubled(self._table, ours, unpack(sets.evidence(patients)) if patients else None, fix)
        for labels, pins in state.pins.items():
            features, known = {}, labels in state.batches or labels in plan.fingerprints
            with suppress(InputError):  # without its table, a part still has its outcomes and scores
                features = copies.features_of(sets.table_of(state, labels), plan) if known else {}
            y = self._outcomes(labels)
            features = {name: column for name, column in features.items() if len(column) == len(y)}
            if count := copies.copied(ours, copies.Values(y, scores(pins.releases.values()), features)):
                where = sets.label(state, labels) if known else "set of an earlier plan"
                raise self._table.complain(
                    f"repeats rows of the {where} under other ids: {count:,} of its {len(ours.y):,} have the "
                    "same values, which chance cannot explain. Add only patients who are new."
                )

    def _scored_by(self, state: LedgerState, labels: str, held: bool) -> int | None:
        """Whose scores the table holds. After a change of model they may well be the old one's, or a mix."""
        if (release := self._given.scored_by) is not None:
            if not (type(release) is int and 0 <= release <= len(state.updates)):
                raise InputError(
                    f"`scored_by` must be a release from 1 to {len(state.updates)}, or 0 for the first model."
                )
            return release
        settled = not state.updates or state.watch.waiting or state.watch.charted
        return state.in_service if settled and not held and labels not in state.batches else None

    def _by_the_guard(self, state: LedgerState, loaded: LoadedSet, release: int) -> ScoresRef | None:
        model = self._sets.model_of(state, release)
        try:
            return self._sets.run(state, model, release, loaded) if model else None
        except CannotScore:  # or a model that fails on new patients could never be replaced
            if release == state.in_service and loaded.task.score_columns[0] not in self._table:
                raise
            return None

    def record(self, state: LedgerState, ledger: Ledger, caller: str | None) -> Recorded:
        """Keep the table, and then append its entry. Only while the ledger is held."""
        plan, evidence, loader = self._rules.plan, self._sets.evidence, Loader(self._rules.plan)

        def cohort_of(ref: SetRef) -> Cohort:
            return loader.cohort(evidence, ref)

        addition = self.addition(state, caller)
        for inputs in self._unpinned(state):
            if pin := pin_of(state, plan, inputs, cohort_of):
                ledger.append(pin, evidence)
        labels = addition.inputs.test_set.labels
        path = names.added(ledger.path, labels)
        if labels in state.batches and not self._mends(state, addition):
            additions.require_unchanged(state, addition.inputs.test_set)
            raise InputError(
                f"These patients were added already, on {state.batches[labels].date}. Nothing has changed "
                "in the ledger. To mend their scores, say whose they are with `--scored-by`."
            )
        addition = additions.checked(state, plan, addition, cohort_of)
        if labels not in state.batches:
            self._require_no_copies(state, addition)
        # A batch cannot be taken out again, and backwards scores on it would stop every later check.
        for each in (each for each in addition.scored if not each.model or each.release == state.in_service):
            cohort = cohort_of(addition.inputs.test_set)
            scores = scores_in(evidence, each.scores, len(cohort), cohort.task)
            require_not_backwards(cohort, scores, f"{state.name_of(each.release or 0)} on these patients")
        self._keep(path)
        return ledger.record(addition, evidence)

    def _mends(self, state: LedgerState, addition: Addition) -> bool:
        """Whether it brings scores that the ledger lacks, or the table that was kept no longer serves."""
        ref = addition.inputs.test_set
        if any(
            state.scores_of(ref.labels, each.release or 0) != each.scores and not each.model
            for each in addition.scored
        ):
            return True
        try:
            needs = Needs(keys=(*ref.keys,), features=(*ref.features,))
            self._sets.part(state, ref.labels, FORMAL_CHECK.set_name(self._rules.plan), needs)
        except InputError:
            return True
        return False

    @custodians_fault()
    def _unpinned(self, state: LedgerState) -> list[Inputs]:
        """The plan's sets whose patients the ledger does not know yet."""
        plan, found = self._rules.plan, []
        for name, labels in plan.sets.items():
            keys = plan.identifiers if name != "secondary holdout" else (*filter(None, [plan.cluster_by]),)
            if (
                labels in state.pins
                and {*map(str.casefold, keys)} <= state.pins.get(labels, Pins()).keys.keys()
            ):
                continue
            needs = Needs(keys=keys)
            ref = self._sets.loaded(state, name, needs.without(self._sets.lacking(name, needs))).ref
            if why := tuple(set_refusals(state, ref, labels, name)):
                raise InputError(" ".join(map(str, why)))
            found.append(Inputs(ref))
        return found

    def _keep(self, path: Path) -> None:
        try:
            path.parent.mkdir(mode=0o700, exist_ok=True)
            sync_folder(path.parent.parent)
            replace_durably(path, self._bytes)
        except OSError as error:
            raise LedgerError(f"Cannot write {path} ({error.strerror}). Nothing was added.") from error
