"""The parts of the rows that a request reads: the plan's sets, and batches of added patients."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from medagentrx.criteria.protocol import Needs
from medagentrx.errors import InputError, custodians_fault
from medagentrx.plan.model import Plan, SetName
from medagentrx.protocol.evidence.pieces import unpack, unpack_labels
from medagentrx.protocol.evidence.references import Inputs, ScoresRef, SetRef
from medagentrx.protocol.evidence.roles import read_set
from medagentrx.protocol.state import LedgerState
from medagentrx.store import names
from medagentrx.store.sets import LoadedSet, LockedSets
from medagentrx.tables.alignment import Aligner
from medagentrx.tables.reader import Encoded
from medagentrx.tables.table import Table
from medagentrx.tables.types import ColumnType, type_of_text


class Parts(LockedSets):
    """The sets of one plan, and the batches of its ledger."""

    def label(self, state: LedgerState, fingerprint: str) -> str:
        """What messages call a part."""
        if batch := state.batches.get(fingerprint):
            return f"patients added on {batch.date}" + f" ({batch.name})" * bool(batch.name and batch.sealed)
        return next(name for name, planned in self.plan.sets.items() if planned == fingerprint)

    def aligner(self, state: LedgerState, fingerprint: str) -> Aligner:
        """For a part that is pinned. No table is opened."""

        def read() -> Aligner:
            return Aligner(
                unpack_labels(self.evidence(fingerprint), self.task())[0], self.label(state, fingerprint)
            )

        return self.remember(("ids", fingerprint), read)

    def part(
        self, state: LedgerState, fingerprint: str, usual: SetName, needs: Needs, other_features: bool = False
    ) -> LoadedSet:
        """The part with that fingerprint or else the set `usual`. A batch is read as that set is."""
        if fingerprint not in state.batches:
            name = next((name for name, each in self.plan.sets.items() if each == fingerprint), usual)
            return self.loaded(state, name, needs, other_features)

        @custodians_fault()
        def read() -> LoadedSet:
            table = self.table_of(state, fingerprint)
            ref = self.read_batch(state, table, usual, needs, other_features)
            table.release()
            return LoadedSet(ref, self.aligner(state, fingerprint), self.task())

        return self.remember((fingerprint, needs, other_features), read)

    def table_of(self, state: LedgerState, fingerprint: str) -> Table:
        """The table of a batch, or of one of the plan's sets. Raises `InputError` if it is not there."""
        if (batch := state.batches.get(fingerprint)) is None:
            return self._table(next(name for name, each in self.plan.sets.items() if each == fingerprint))
        if not (path := names.added(self.ledger_path, fingerprint)).is_file():
            raise InputError(
                f"{path}, the table of the {self.label(state, fingerprint)}, is missing. Restore it from "
                "a backup, or give the same file to `medagentrx data add` again."
            )
        return self.open(Encoded(path, batch.encoding) if batch.encoding else path, "added table")

    def read_batch(
        self, state: LedgerState, table: Table, usual: SetName, needs: Needs, other_features: bool = False
    ) -> SetRef:
        """Each feature gets the type that it has in the set `usual`, so that the two can be pooled."""
        like = self.loaded(state, usual, needs.without(self.lacking(usual, needs)), other_features).ref
        plan = self._typed_like(like)
        named = Needs(keys=needs.keys, features=tuple(dict.fromkeys((*needs.features, *like.features))))
        rest = {"other_features": other_features and not like.every_feature, "whole": False}
        ref, _ = read_set(table, plan, self.task(), named, self.evidence, state.pinned, **rest)
        return replace(ref, every_feature=like.every_feature)

    def _typed_like(self, ref: SetRef) -> Plan:
        def type_of(digest: str) -> ColumnType:
            column = unpack(self.evidence(digest))
            return "number" if isinstance(column, np.ndarray) else type_of_text(column)

        schema = self.plan.schema
        found = {name: type_of(digest) for name, digest in ref.features.items() if not schema.declared(name)}
        return replace(self.plan, schema=replace(schema, types={**found, **schema.types}))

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
