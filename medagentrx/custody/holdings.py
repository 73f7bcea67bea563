"""The custodian's tables. Each is read when it is first needed, and then kept for every later look."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, TypeAlias

from medagentrx.books.accounts import Books
from medagentrx.criteria.cohort import Memo
from medagentrx.criteria.protocol import Needs
from medagentrx.criteria.suite import Rules
from medagentrx.custody import names
from medagentrx.custody.lineage import is_the_anchor, release_in
from medagentrx.errors import InputError
from medagentrx.inputs.alignment import Aligner
from medagentrx.inputs.evidence import Evidence
from medagentrx.inputs.reader import Source, read_table
from medagentrx.inputs.references import Inputs, ScoresRef, SetRef
from medagentrx.inputs.roles import fingerprint, read_scores, read_set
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
        for key in [key for key in self._memo if isinstance(key, tuple) and key[0] == "lacking"]:
            del self._memo[key]

    def _previous(self) -> Table:
        given = self._sources.previous
        source = self._sources.folder / names.PREVIOUS if given is None else given
        return self.remember("previous table", lambda: read_table(source, "previous model's table"))

    def is_previous(self, role: Role) -> bool:
        """Whether the previous model's table is also this set's."""
        if role != "locked set" or self._sources.test_set is not None or "y_true" not in self._previous():
            return False
        if not (self._sources.folder / names.LOCKED).exists():
            return True
        # The cohort that `init` split holds labels too, but is not the locked set.
        plan = self._rules.plan
        return fingerprint(self._previous(), binary=plan.task == "binary") == plan.locked_test_set.sha256

    def lacking(self, role: Role, needs: Needs) -> tuple[str, ...]:
        """The columns that are left to the candidate's table, as PyPI's `medagentrx` lays them out."""

        def find() -> tuple[str, ...]:
            wanted = dict.fromkeys((*needs.keys, *needs.features))
            return tuple(n for n in wanted if n not in self._previous()) if self.is_previous(role) else ()

        return self.remember(("lacking", role, needs), find)

    def _table(self, role: Role) -> Table:
        sources = self._sources
        given, keyword, written = {
            "locked set": (sources.test_set, "test_set", names.LOCKED),
            "release set": (sources.release_set, "release_set", names.RELEASE),
            "secondary holdout": (sources.secondary_holdout, "secondary_holdout", None),
        }[role]
        if given is not None:
            return read_table(given, role)
        beside = sources.folder / written if written and (sources.folder / written).exists() else None
        if self.is_previous(role):
            return self._previous()
        if beside:
            return read_table(beside, role)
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

    def _current(self, books: Books, held: Held) -> ScoresRef:
        """The model released last, from the ledger where it has those scores, and else as it was given."""
        labels, releases = held.ref.labels, len(books.updates)
        stored = books.current(labels) if releases else None
        if stored and self._sources.previous is None:
            return ScoresRef(stored)
        given = self._scores("previous", self._previous, held)
        if stored:
            return ScoresRef(stored) if books.superseded(Inputs(held.ref, given)) else given
        if not releases:
            return given

        def recognise() -> int | None:
            return release_in(self._previous(), books, labels, self.evidence, self._rules.plan)

        return replace(given, release=self.remember(("release", labels, releases), recognise))

    def baseline(self, books: Books, held: Held) -> Inputs:
        """A set with its comparators. An anchor that is left out is the pinned one, so it cannot creep."""
        previous, given = self._current(books, held), self._sources.anchor
        if given is not None:
            anchor = self._scores("anchor", lambda: read_table(given, "anchor"), held)
            if previous.release is None and is_the_anchor(books, held.ref.labels, previous, anchor):
                previous = replace(previous, release=0)
            return Inputs(held.ref, previous, anchor)
        if not self._rules.plan.uses_anchor:
            return Inputs(held.ref, previous)
        pins = books.pins.get(held.ref.labels)
        if pins is None and books.updates:
            raise InputError(
                "An update was released before this set's first use. Pass `anchor`, scored on it."
            )
        return Inputs(held.ref, previous, (pins and (pins.anchor or pins.first_previous)) or previous)
