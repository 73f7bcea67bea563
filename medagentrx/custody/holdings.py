"""The custodian's tables. Each is read when it is first needed, and then kept for every later look."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

from medagentrx.books.accounts import Books
from medagentrx.criteria.cohort import Memo
from medagentrx.criteria.protocol import Needs
from medagentrx.criteria.suite import Rules
from medagentrx.custody import names
from medagentrx.errors import InputError
from medagentrx.inputs.alignment import Aligner
from medagentrx.inputs.evidence import Evidence
from medagentrx.inputs.reader import Source, read_table
from medagentrx.inputs.references import Inputs, ScoresRef, SetRef
from medagentrx.inputs.roles import read_scores, read_set
from medagentrx.inputs.table import Table

Role: TypeAlias = Literal["locked set", "release set", "secondary holdout"]


@dataclass(frozen=True)
class Sources:
    """The custodian's tables. One that is left out is looked for in `folder`, as `init` names it."""

    previous: Source | None = None
    test_set: Source | None = None
    anchor: Source | None = None
    release_set: Source | None = None
    secondary_holdout: Source | None = None
    folder: Path = Path()


@dataclass(frozen=True)
class Held:
    ref: SetRef
    aligner: Aligner


class Holdings(Memo):
    def __init__(self, rules: Rules, sources: Sources, stored: Callable[[str], bytes]) -> None:
        plan = rules.plan
        if sources.release_set is not None and plan.release_test_set is None:
            raise InputError(
                "The plan has no `release_test_set`. Add its fingerprint, or leave `release_set` out."
            )
        if sources.secondary_holdout is not None and plan.secondary_holdout_sha256 is None:
            raise InputError(
                "The plan has no `secondary_holdout`. Add its fingerprint, or leave the table out."
            )
        self._rules, self._sources = rules, sources
        self.evidence = Evidence(stored)

    def forget_tables(self) -> None:
        """After bad input, so that a file which has been mended since is read again."""
        self._memo.pop("previous table", None)

    def _previous(self) -> Table:
        given = self._sources.previous
        source = self._sources.folder / names.PREVIOUS if given is None else given
        return self.remember("previous table", lambda: read_table(source, "previous model's table"))

    def _table(self, role: Role) -> Table:
        sources = self._sources
        given, keyword, written = {
            "locked set": (sources.test_set, "test_set", names.LOCKED),
            "release set": (sources.release_set, "release_set", names.RELEASE),
            "secondary holdout": (sources.secondary_holdout, "secondary_holdout", None),
        }[role]
        if given is not None:
            return read_table(given, role)
        if role == "locked set" and "y_true" in self._previous():
            return self._previous()
        if written and (sources.folder / written).exists():
            return read_table(sources.folder / written, role)
        also = ", or give `previous` a column `y_true`" if role == "locked set" else ""
        raise InputError(f"The plan needs the {role}. Pass its table as `{keyword}`{also}.")

    def held(self, role: Role, needs: Needs, other_features: bool = False) -> Held:
        plan = self._rules.plan

        def read() -> Held:
            table = self._table(role)
            ref, ids = read_set(table, plan, needs, self.evidence, other_features=other_features)
            table.release()
            return Held(ref, Aligner(ids, role))

        return self.remember((role, needs, other_features), read)

    def secondary(self, beside: Held, features: bool) -> Held:
        """One candidate table scores it and the set `beside` it, so their ids must differ."""
        cluster_by = self._rules.plan.cluster_by
        held = self.held("secondary holdout", Needs(keys=(cluster_by,) if cluster_by else ()), features)
        name = "The secondary holdout"
        self.remember(
            ("apart", beside.ref.labels), lambda: beside.aligner.refuse_shared(held.aligner.ids, name)
        )
        return held

    def _scores(self, name: str, table: Callable[[], Table], held: Held) -> ScoresRef:
        def read() -> ScoresRef:
            found = table()
            ref = read_scores(found, held.aligner.rows_in(found), self._rules.plan, self.evidence)
            found.release()
            return ref

        return self.remember((name, held.ref.labels), read)

    def baseline(self, books: Books, held: Held) -> Inputs:
        """A set with its comparators. An anchor that is left out is the pinned one, so it cannot creep."""
        previous, given = self._scores("previous", self._previous, held), self._sources.anchor
        if given is not None:
            return Inputs(
                held.ref, previous, self._scores("anchor", lambda: read_table(given, "anchor"), held)
            )
        if not self._rules.plan.uses_anchor:
            return Inputs(held.ref, previous)
        pins = books.pins.get(held.ref.labels)
        if pins is None and books.updates:
            raise InputError(
                "An update was released before this set's first use. Pass `anchor`, scored on it."
            )
        return Inputs(held.ref, previous, (pins and (pins.anchor or pins.first_previous)) or previous)
