"""The sets and batches of a study. A table is read once, and from then on its rows come from the store.

A part's ids, its outcomes and each column that a plan has used are evidence. Its other columns are in the
table that the study keeps. A table that is given again, or lies beside the plan, is only compared with those.
"""

import hashlib
import os
import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TypeAlias

import numpy as np

from medagentrx.criteria.protocol import Needs
from medagentrx.criteria.suite import Rules
from medagentrx.errors import InputError, custodians_fault
from medagentrx.outcomes.cohort import Memo
from medagentrx.outcomes.task import Task, rows_of
from medagentrx.plan.model import Plan, SetName
from medagentrx.protocol.changes import Outcomes, first_outcomes
from medagentrx.protocol.evidence.erased import Erased
from medagentrx.protocol.evidence.loader import records_in, rows_at
from medagentrx.protocol.evidence.pieces import SALT_BYTES, Evidence, salt_of, unpack
from medagentrx.protocol.evidence.references import SetRef, Version
from medagentrx.protocol.evidence.roles import ColumnStore, fingerprint, outcomes_of
from medagentrx.protocol.state import LedgerState
from medagentrx.protocol.tallies import Pins
from medagentrx.stats.arrays import Bools, Ints
from medagentrx.store import names
from medagentrx.store.cache import RowOrders
from medagentrx.store.files import pin_files, require_whole
from medagentrx.store.kept import KeptTable, file_behind, origin, read_kept
from medagentrx.store.ledger import Ledger
from medagentrx.store.model_as_table import if_a_model
from medagentrx.tables.alignment import Aligner
from medagentrx.tables.columns import Text, spread
from medagentrx.tables.reader import Encoded, Source
from medagentrx.tables.table import Table
from medagentrx.tables.types import ColumnType, type_of_text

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
    scheduler: str | None = None
    """The address of the Dask scheduler whose workers score files."""


@dataclass(frozen=True)
class LoadedSet:
    """A set as evidence, and the means to find its rows in other tables."""

    ref: SetRef
    aligner: Aligner
    task: Task
    """The plan's, with its endpoints named."""


_Asked: TypeAlias = tuple[Needs, bool, SetRef | None]
"""The columns that are needed, whether all other features are too, and the set that a batch is like."""


class Sets(Memo):
    """The parts of a study under one plan, each as evidence."""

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
        tables = vars(replace(sources, scheduler=None)).values()
        paths = (each for each in tables if isinstance(each, str | os.PathLike))
        self.hidden = (*paths, *plan.files.roots, *(ledger.private if ledger else ()))
        """What no model may see."""
        self.evidence, self.open = Evidence(stored), plan.schema.open
        self._orders = RowOrders(ledger) if ledger else None
        self._last_change = 0

    def follow(self, state: LedgerState) -> bool:
        """Forget all that was read before the records last changed. Returns whether they have."""
        if changed := state.last_change != self._last_change:
            self._last_change = state.last_change
            self._memo.clear()
            self.evidence.forget()
        return changed

    def erased(self, state: LedgerState) -> Erased:
        """The means to know an erased patient again."""
        return self._ledger.erased(state) if self._ledger else Erased()

    def save_notes(self) -> None:
        """Leave the next process what spares it some work. Only while the ledger is held."""
        if self._orders:
            self._orders.save()

    def forget_tables(self) -> None:
        """After bad input, so that a file which has been mended since is read again."""
        self._memo.pop("previous table", None)
        self._memo.pop("task", None)
        for role in ("previous", "anchor", "best"):
            self._memo.pop(("given", role), None)
        for key in [key for key in self._memo if isinstance(key, tuple) and key[0] == "lacking"]:
            del self._memo[key]

    @property
    def _no_previous(self) -> bool:
        """Whether no table of the previous model was given, and none lies beside the plan."""
        return self._sources.previous is None and not (self._sources.folder / names.PREVIOUS).exists()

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

    def is_previous(self, state: LedgerState, name: SetName) -> bool:
        """Whether the previous model's table is also this set's."""
        if name != "locked set" or self._sources.test_set is not None:
            return False
        pins = state.pins.get(self.plan.locked_test_set.sha256, Pins())
        if pins.changed_at or (self.plan.locked_test_set.sha256 in state.pins and self._no_previous):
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
    def lacking(self, state: LedgerState, name: SetName, needs: Needs) -> tuple[str, ...]:
        """The columns that are left to the candidate's table, as PyPI's `medagentrx` lays them out."""

        def find() -> tuple[str, ...]:
            wanted = dict.fromkeys((*needs.keys, *needs.features))
            return (
                tuple(n for n in wanted if n not in self._previous()) if self.is_previous(state, name) else ()
            )

        self.follow(state)
        return self.remember(("lacking", name, needs), find)

    def label(self, state: LedgerState, fingerprint: str) -> str:
        """What messages call a part."""
        if batch := state.batches.get(fingerprint):
            return f"patients added on {batch.date}" + f" ({batch.name})" * bool(batch.name and batch.sealed)
        named = (name for name, planned in self.plan.sets.items() if planned == fingerprint)
        return next(named, "set of an earlier plan")

    def _given(self, state: LedgerState, part: str) -> Table | None:
        """The table that is passed for a part, or that lies where it would be looked for, if any."""
        pins = state.pins.get(part, Pins())
        if batch := state.batches.get(part):
            if pins.version or not (path := names.added(self.ledger_path) / part).is_file():
                return None
            return self.open(Encoded(path, batch.encoding) if batch.encoding else path, "added table")
        if (name := next((name for name, each in self.plan.sets.items() if each == part), None)) is None:
            return None
        sources, (keyword, written) = self._sources, _PASSED_AS[name]
        if (given := getattr(sources, keyword)) is not None:
            return self.open(given, name)
        if self.is_previous(state, name):
            return self._previous()
        if written and (sources.folder / written).exists():
            return self.open(sources.folder / written, name)
        if part in state.pins:
            return None
        labels = "`, `".join(self.task().outcome_columns)
        also = f", or give `previous` a column `{labels}`" if name == "locked set" else ""
        raise InputError(f"The plan needs the {name}. Pass its table as `{keyword}`{also}.")

    def loaded(
        self, state: LedgerState, name: SetName, needs: Needs, other_features: bool = False
    ) -> LoadedSet:
        """One of the plan's sets, with the columns that `needs` names."""
        return self.part(state, self.plan.sets[name], needs, other_features)

    @custodians_fault()
    def part(self, state: LedgerState, part: str, needs: Needs, other_features: bool = False) -> LoadedSet:
        """The set or the batch with that fingerprint, with the columns that `needs` names."""
        self.follow(state)
        key, version = (part, needs, other_features), state.pins.get(part, Pins()).version
        # Another process may have pinned the part since, under a salt of its own.
        if key not in self._memo or version not in (self._memo[key][0], self._memo[key][1].ref.version):
            self._memo[key] = version, self._read(state, part, needs, other_features)
        loaded: LoadedSet = self._memo[key][1]
        return loaded

    def _read(self, state: LedgerState, part: str, needs: Needs, others: bool) -> LoadedSet:
        pins, table = state.pins.get(part, Pins()), self._given(state, part)
        kept = pins.version.table if pins.version else None
        if table is None or (kept and table.sha256 and origin(table) == file_behind(self.ledger_path, kept)):
            return self.held(state, part, needs, others)
        task = self.task()
        pin_files(table, self.plan.files, task, self.hidden, confined=False)
        require_whole(table, self.plan.files, task)
        ids, order, y, packed = outcomes_of(table, task, [*self.plan.fingerprints, part])
        name = hashlib.sha256(packed).hexdigest()
        if name == part and pins.changed_at:
            return self.held(state, part, needs, others)
        if part not in state.batches:
            task.require_usable(table, y)
        task.require_measurable(table, y, self.plan.metrics)
        like = self.like(state, needs, others) if part in state.batches else None
        ref = self.read_table(
            state, name, table, (ids, order, first_outcomes(task, rows_of(y, order))), needs, others, like
        )
        table.release()
        return self._aligned(state, ref, self.label(state, part), ids)

    def like(self, state: LedgerState, needs: Needs, others: bool = False) -> SetRef:
        """The set whose columns and types a batch must have, so that the two can be pooled."""
        checked = self.plan.release_test_set and self.plan.checked_set.sha256 not in state.batches
        name: SetName = "release set" if checked else "locked set"
        return self.loaded(state, name, needs.without(self.lacking(state, name, needs)), others).ref

    def typed_like(self, ref: SetRef | None) -> Plan:
        """The plan, with the types that a set's features have where it gives none itself."""

        def type_of(digest: str) -> ColumnType:
            column = unpack(self.evidence(digest))
            return "number" if isinstance(column, np.ndarray) else type_of_text(column)

        schema, features = self.plan.schema, ref.features if ref else {}
        found = {name: type_of(digest) for name, digest in features.items() if not schema.declared(name)}
        return (
            replace(self.plan, schema=replace(schema, types={**found, **schema.types}))
            if found
            else self.plan
        )

    def _with_columns(
        self, store: ColumnStore, ref: SetRef, table: Callable[[], Table], asked: "_Asked", *, trusted: bool
    ) -> SetRef:
        needs, others, like = asked
        if like is None:
            return store.read(ref, table, needs, others=others, trusted=trusted)
        needs = Needs(keys=needs.keys, features=tuple(dict.fromkeys((*needs.features, *like.features))))
        store = replace(store, plan=self.typed_like(like))
        found = store.read(ref, table, needs, others=others and not like.every_feature, trusted=trusted)
        return replace(found, every_feature=like.every_feature)

    def salt(self, state: LedgerState, part: str) -> bytes:
        """That of a part's ids and inputs. One that was pinned in format 1 has none until an erasure."""
        if (pins := state.pins.get(part)) is None:
            return self.remember(("salt", part), lambda: secrets.token_bytes(SALT_BYTES))
        return salt_of(self.evidence(pins.version.ids)) if pins.version else b""

    def read_table(
        self,
        state: LedgerState,
        part: str,
        table: Table,
        records: tuple[Text, Ints, Outcomes],
        needs: Needs,
        others: bool = False,
        like: SetRef | None = None,
    ) -> SetRef:
        """A table as that part. `records` are its ids in order, the row of each, and their outcomes."""
        (ids, order, outcomes), pins, salt = records, state.pins.get(part, Pins()), self.salt(state, part)
        store = ColumnStore(self.plan, self.evidence, salt, pins.columns, lambda column: column.take(order))
        ref = SetRef(part, endpoints=self.task().names)
        ref = self._with_columns(store, ref, lambda: table, (needs, others, like), trusted=False)
        version = pins.version or outcomes.stored(self.evidence, self.evidence.add_column(ids, salt), None)
        if version.table is None or any(pins.latest.get(key) != digest for key, digest in ref.pinned):
            kept = KeptTable.of(table, order, self.plan, table.respelt)
            with suppress(InputError):  # a damaged one is replaced
                kept = self.kept(version).beside(kept)
            version = replace(version, table=self.evidence.add(kept.packed(salt)))
        return replace(ref, version=version)

    def version_of(self, state: LedgerState, part: str) -> Version:
        """That of a pinned part. One of format 1 whose table is gone still has its ids and outcomes."""
        if version := state.pins[part].version:
            return version
        task = self.plan.outcome.named(state.pins[part].endpoints)
        ids, y = records_in(self.evidence, SetRef(part), task)
        return first_outcomes(task, y).stored(self.evidence, self.evidence.add_column(ids), None)

    def kept(self, version: Version) -> KeptTable:
        """The table of that version. Raises `InputError` if the study has none."""
        if version.table is None:
            raise InputError(
                "The study lacks the table of one of its sets or batches. Pass that table again."
            )
        digest, table = self._memo.get("last kept", (None, None))  # one act asks for it several times
        if digest != version.table:
            data = self.evidence.in_memory(version.table) or read_kept(self.ledger_path, version.table)
            _, table = self._memo["last kept"] = version.table, KeptTable.unpacked(data)
        assert isinstance(table, KeptTable)
        return table

    def table_of(self, state: LedgerState, part: str, version: Version | None = None) -> Table:
        """The kept table of a pinned part, under the study's names. It has no erased row."""
        kept = self.kept(version or self.version_of(state, part))
        return self.plan.schema.named(kept.as_table(f"The {self.label(state, part)}"))

    def present(self, version: Version | None) -> Bools | None:
        """The rows that are not erased, unless all are there."""
        return ~rows_at(self.evidence, version.erased, version.rows) if version and version.erased else None

    def column_store(
        self, state: LedgerState, part: str, version: Version, pins: Mapping[str, str]
    ) -> ColumnStore:
        """For the columns of a kept table."""
        present = self.present(version)
        salt = salt_of(self.evidence(version.ids))
        return ColumnStore(
            self.plan, self.evidence, salt, pins, lambda c: c if present is None else spread(c, present)
        )

    def held(
        self,
        state: LedgerState,
        part: str,
        needs: Needs,
        others: bool = False,
        version: Version | None = None,
    ) -> LoadedSet:
        """A pinned part from the store alone, as it is now or in that `version`."""
        now = self.version_of(state, part)
        version = version or now
        pins = state.pins[part].columns if version.table == now.table else {}
        ref = SetRef(part, endpoints=self.task().names, version=version)
        like = self.like(state, needs, others) if part in state.batches else None
        table = cache(lambda: self.table_of(state, part, version))
        store = self.column_store(state, part, version, pins)
        ref = self._with_columns(store, ref, table, (needs, others, like), trusted=True)
        return self._aligned(state, ref, self.label(state, part))

    def _aligned(self, state: LedgerState, ref: SetRef, name: str, ids: Text | None = None) -> LoadedSet:
        assert ref.version is not None
        version = ref.version

        def aligner() -> Aligner:
            found = Aligner(
                (lambda: unpack(self.evidence(version.ids))) if ids is None else ids,
                name,
                self.present(version),
            )
            if self._orders:
                self._orders.follow(ref.labels, version, found, pinned=ref.labels in state.pins)
            return found

        return LoadedSet(ref, self.remember(("aligner", ref.labels, version.ids), aligner), self.task())

    def aligner(self, state: LedgerState, part: str) -> Aligner:
        """For a part that is pinned. No table is opened."""
        ref = SetRef(part, version=self.version_of(state, part))
        return self._aligned(state, ref, self.label(state, part)).aligner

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
