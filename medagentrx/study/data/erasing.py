"""Finding a patient in every file of a study, and making each of those files anew without them."""

import re
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ledger_store.entry import read_line
from ledger_store.memory import lines_of
from medagentrx.errors import InputError
from medagentrx.outcomes.cohort import MAX_LEVELS
from medagentrx.protocol.erasure import Holding, Inventory
from medagentrx.protocol.evidence.erased import id_columns
from medagentrx.protocol.evidence.loader import rows_at
from medagentrx.protocol.evidence.pieces import (
    SALT_BYTES,
    blanked,
    pack_labels,
    placeholders,
    unpack,
    unpack_labels,
)
from medagentrx.protocol.evidence.references import SetRef, Version
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.records import Adoption, PartChange
from medagentrx.protocol.state import LedgerState
from medagentrx.protocol.stored_format import record_of
from medagentrx.stats.arrays import Bools, Floats
from medagentrx.store import names, tidying
from medagentrx.store.files import file_columns
from medagentrx.store.scores import Store
from medagentrx.study.data.incoming import unnamed
from medagentrx.tables.columns import Column, Text, only
from medagentrx.tables.files import File
from medagentrx.tables.headers import numbers_patients
from medagentrx.tables.ids import Ids
from medagentrx.tables.packing import as_parquet
from medagentrx.tables.table import loose
from medagentrx.tables.types import read_as_text
from medagentrx.tables.values import written

_DISTINCTIVE = re.compile(r"(?=.*[0-9])(?=.*[^\W0-9]).{5,}|.{7,}")
"""An id that names one patient in whichever column it stands. `17` may be a row here and a patient there."""
_NO_ID = re.compile(r"(?i)0+|9{4,}|-[0-9]*|unk(nown)?|none|missing|anon(ymous)?|pending|temp")
"""What a hospital writes for a patient who has no number. Rows that share it are not one patient's."""


def _text(values: Collection[str]) -> Text:
    return pa.array(sorted(values), pa.large_string())


def _as_ids(column: Column) -> Text:
    if isinstance(column, np.ndarray):  # a hospital number may have been stored as a feature
        whole = np.isfinite(column) & (column == column.round()) & (np.abs(column) < 2**53)
        return pa.array(np.where(whole, column, 0).astype(np.int64), mask=~whole).cast(pa.large_string())
    return column


def _holds(column: Text, values: Collection[str]) -> Bools:
    return np.asarray(pc.is_in(column, value_set=_text(values)))


class Eraser:
    """One erasure. It reaches the parts that are pinned, and nothing is written here."""

    def __init__(self, sets: Store, state: LedgerState, ids: Collection[str], column: str | None) -> None:
        self._sets, self._state, self._plan, self._asked = sets, state, sets.plan, set(ids)
        self.inventory = self._inventory()
        # Those of earlier plans too, or a patient's other rows would stay there, as another cluster.
        self._columns = {part: self._id_columns(part, column) for part in state.pins}
        self.rows = self._patients_rows(column)
        """For each table that holds the patients, their rows."""
        self.ids = self._their_ids(column)
        """By column: the ids that were theirs, and are nobody else's."""
        self._find_elsewhere()

    def _inventory(self) -> Inventory:
        found, plan = Inventory(), self._plan
        for seq, line in enumerate(lines_of(self._sets.ledger_path, 0)):
            record = record_of(read_line(line, seq))
            plan = plan_of(record) if isinstance(record, Adoption) else plan
            found.take(record, plan)
        return found

    def _id_columns(self, part: str, named: str | None) -> dict[str, Text]:
        sets, state = self._sets, self._state
        version, aligner = sets.version_of(state, part), sets.aligner(state, part)
        found = {
            name: unpack(sets.evidence(d))
            for name, d in state.ref_of(part, self._plan.identifiers).keys.items()
        }
        found = {
            name: only(each, aligner.present) for name, each in found.items() if name not in self._plan.strata
        }
        if version.table:
            table = sets.table_of(state, part)
            other = (name for name in (*table.columns, *filter(None, [named])) if name in table)
            for name in (name for name in other if name == named or numbers_patients(name)):
                if table.header(name) not in map(table.header, ("row_id", *found)):
                    found[name] = read_as_text(table, name, "code", strict=False)
        return {loose(name): aligner.whole(each) for name, each in (found | {"row_id": aligner.ids}).items()}

    def _rows_with(self, wanted: Mapping[str, Collection[str]]) -> dict[str, Bools]:
        """The rows that have one of these ids, and then all the other rows of the same patients."""
        plan = self._plan
        patients = {loose(plan.cluster_by or "")} if plan.clusters_are == "patients" else set()

        def having(ids: Mapping[str, Collection[str]]) -> dict[str, Bools]:
            found = {
                part: np.any([_holds(columns[name], ids[name]) for name in ids if name in columns], axis=0)
                for part, columns in self._columns.items()
            }
            return {part: rows for part, rows in found.items() if rows.any()}

        theirs = self._values(rows := having(wanted))
        further = {
            name: {id for id in ids if name in patients or not _NO_ID.fullmatch(id)}
            for name, ids in theirs.items()
            if name in patients or numbers_patients(name)
        }
        return (
            having({name: {*wanted.get(name, ()), *further.get(name, ())} for name in (*wanted, *further)})
            if further
            else rows
        )

    def _values(self, rows: Mapping[str, Bools]) -> dict[str, set[str]]:
        found = defaultdict[str, set[str]](set)
        for part in rows:
            for name, column in self._columns[part].items():
                found[name].update(column.filter(rows[part]).drop_null().to_pylist())
        return found

    def _patients_rows(self, named: str | None) -> dict[str, Bools]:
        """In the study's own parts an id must be written exactly, since this cannot be undone."""
        own = {loose(name): loose(role) for role, name in self._plan.schema.also_named.items()}
        only_in = named and own.get(loose(named), loose(named))
        found = defaultdict[str, set[str]](set)
        for columns in self._columns.values():
            for name, column in columns.items():
                if only_in in (None, name) and not self._names_sites(name):
                    found[name].update(column.filter(_holds(column, self._asked)).to_pylist())
        self._unknown = self._asked - set().union(*found.values())
        for id in (id for id in sorted(self._asked) if sum(id in ids for ids in found.values()) > 1):
            places = {name: self._rows_with({name: [id]}) for name, ids in found.items() if id in ids}
            rows = {repr([(p, r.tobytes()) for p, r in each.items()]) for each in places.values()}
            if len(rows) > 1:
                raise InputError(
                    f"{id!r:.60} names other patients in different columns: {', '.join(places)}. Nothing was "
                    "erased. Say which is meant, with `--column`."
                )
        return self._rows_with({name: ids for name, ids in found.items() if ids})

    def _names_sites(self, name: str) -> bool:
        """A column that training rows may not share can name hospitals."""
        if name == "rowid" or numbers_patients(name) or name == loose(self._plan.cluster_by or ""):
            return False
        values = pa.chunked_array([columns[name] for columns in self._columns.values() if name in columns])
        return bool(pc.count_distinct(values).as_py() <= min(MAX_LEVELS, len(values) / 20))

    def _their_ids(self, named: str | None) -> dict[str, set[str]]:
        found = self._values(self.rows)
        for part, columns in self._columns.items():
            for name in (name for name in columns if name in found and name != "rowid"):
                others = _holds(columns[name], found[name]) & ~self.rows.get(part, np.False_)
                found[name] -= set(columns[name].filter(others).to_pylist())
        return found

    def _among_theirs(self, name: str, column: Column) -> Bools:
        """An agent's table may write an id in another way, or under another name."""
        anywhere = {id for ids in self.ids.values() for id in ids if _DISTINCTIVE.fullmatch(id)}
        wanted = anywhere | self._unknown | self.ids.get(loose(name), set())
        there = ~placeholders(ids := _as_ids(column)) & np.asarray(ids.is_valid())
        found = np.zeros(len(ids), dtype=np.bool_)
        if wanted and there.any():
            found[there] = Ids(ids.filter(there)).among(Ids(_text(wanted)))
        if found.any() and self._unknown:
            asked = _text(self._unknown)
            self.ids[loose(name)] |= set(asked.filter(Ids(asked).among(Ids(ids.filter(found)))).to_pylist())
        return found

    def _find_elsewhere(self) -> None:
        """In manifests and validation data."""
        evidence = self._sets.evidence
        for table, held in self.inventory.tables.items():
            if table in self._columns:
                continue
            named = {**{d: name for d, name in held.values.items() if numbers_patients(name)}, **held.ids}
            columns = [(name, unpack(evidence(digest))) for digest, name in named.items()]
            columns += [("row_id", self._labels(held)[0])] if held.labels else []
            if (rows := np.any([self._among_theirs(*each) for each in columns], axis=0)).any():
                self.rows[table] = rows
        if unknown := sorted(self._unknown - set().union(*self.ids.values())):
            erased = self._sets.erased(self._state)
            columns_of_ids = {name for columns in self._columns.values() for name in columns}
            again = np.any([erased.among(name, _text(unknown)) for name in columns_of_ids], axis=0)
            if never := [id for id, done in zip(unknown, again, strict=True) if not done]:
                raise InputError(
                    "The study holds no patient "
                    f"{never[0]!r:.60}{f', or {len(never) - 1:,} more of these' * (len(never) > 1)}. "
                    "Nothing was erased. Write each id as the study has it or, if it stands in another "
                    "column than the ids of rows and patients, name that with `--column`."
                )
            if not self.rows:
                raise InputError("These patients are erased already.")

    def _labels(self, held: Holding) -> tuple[Text, Floats]:
        return unpack_labels(self._sets.evidence(held.labels or ""), self._plan.outcome.named(held.endpoints))

    def replacements(self) -> tuple[dict[str, str], tuple[PartChange, ...]]:
        """What replaces each piece of evidence that holds the patients, and the parts' new versions."""
        sets, state, tables = self._sets, self._state, self.inventory.tables

        def now(digests: Collection[str]) -> set[str]:
            return {state.replaced.get(digest, digest) for digest in digests}

        # In format 1, a constant column can have the same bytes in two parts. It says nothing of anyone.
        others = now({d for part in state.pins if part not in self.rows for d in tables[part].digests})
        spared = now(self.inventory.lasting) | others
        replaces, parts, self._inputs = (
            dict[str, str](),
            [],
            defaultdict[tuple[str, int], dict[str, set[object]]](dict),
        )
        for table, rows in self.rows.items():
            held, salt = tables[table], secrets.token_bytes(SALT_BYTES)
            for digest, name in {
                state.replaced.get(d, d): n for d, n in (held.values | held.ids).items()
            }.items():
                column = unpack(sets.evidence(replaces.get(digest, digest)))
                for row, value in zip(
                    np.flatnonzero(rows),
                    pa.array(only(column, rows), from_pandas=True).to_pylist(),
                    strict=True,
                ):
                    self._inputs[table, int(row)].setdefault(loose(name), set()).add(value)
                if digest not in spared:
                    tag = table if digest in now(held.ids) else None
                    replaces[digest] = sets.evidence.add_column(blanked(column, rows, tag), salt)
            if held.labels:
                (ids, y), task = self._labels(held), self._plan.outcome.named(held.endpoints)
                replaces[state.replaced.get(table, table)] = sets.evidence.add(
                    pack_labels(blanked(ids, rows, table), y, task)
                )
            if (pins := state.pins.get(table)) and pins.version:
                version, old = (
                    each and self._without(each, rows, replaces, salt)
                    for each in (pins.version, pins.uncorrected)
                )
                parts.append(
                    PartChange(SetRef(table, endpoints=pins.endpoints, version=version), uncorrected=old)
                )
        for digest in now(self.inventory.known_answers):
            if (data := self._without_answers(sets.evidence(digest))) is not None:
                replaces[digest] = sets.evidence.add(data)
        return replaces, tuple(parts)

    def _without(self, version: Version, rows: Bools, replaces: Mapping[str, str], salt: bytes) -> Version:
        sets, erased = self._sets, rows_at(self._sets.evidence, version.erased, version.rows)
        table = version.table and sets.remember(  # the uncorrected version often has the same one
            ("without", version.table),
            lambda: sets.evidence.add(sets.kept(version).only(~rows[~erased]).packed(salt)),
        )
        return replace(
            version,
            ids=replaces.get(version.ids, version.ids),
            table=table,
            erased=sets.evidence.add_rows(erased | rows),
        )

    def _without_answers(self, data: bytes) -> bytes | None:
        """A model's known answers can be rows of the cohort. They have no ids, so their inputs must tell."""
        table, scores = pq.read_table(pa.BufferReader(data)), self._sets.task().score_columns
        inputs = [{loose(n): v for n, v in row.items() if n not in scores} for row in table.to_pylist()]
        theirs = [
            any(
                all(value in held.get(name, ()) for name, value in row.items())
                for held in self._inputs.values()
            )
            for row in inputs
        ]
        rest = table.filter(~np.array(theirs))
        if not any(theirs) or pc.count_distinct(rest[scores[0]]).as_py() < 2:  # then many patients have those
            return None
        pq.write_table(rest, sink := pa.BufferOutputStream())
        return bytes(sink.getvalue())

    def files(self, folder: Path) -> Iterator[tuple[str, bytes]]:
        """The new bytes of each file beside the plan that holds the patients. One with none is deleted."""
        sets = self._plan.sets
        copies = {names.LOCKED: sets["locked set"], names.RELEASE: sets.get("release set")}
        for name in (name for name in tidying.BESIDE_THE_PLAN if (folder / name).is_file()):
            if name == names.CURRENT_ANSWERS:
                data = self._without_answers((folder / name).read_bytes())
                yield from [] if data is None else [(name, data)]
                continue
            table = self._plan.schema.open(folder / name, "table", labels=False)
            ids = {
                loose(n): each for n, each in id_columns(table, self._plan).items() if loose(n) in self.ids
            }
            if (rows := np.any([_holds(each, self.ids[n]) for n, each in ids.items()], axis=0)).any():
                # Where the store holds a set, a copy that lacked a row would only be refused as another set.
                pins = self._state.pins.get(copies.get(name) or "")
                copy = pins and pins.version and pins.version.table
                yield name, b"" if copy else as_parquet(table.take(np.flatnonzero(~rows)), {})

    def their_files(self) -> list[str]:
        """The paths of the patients' images, signals and masks. Those are the hospital's own."""
        found, names = [], file_columns(self._plan.files, self._sets.task())
        for part in self.rows.keys() & self._state.pins.keys() if names else ():
            table, present = (
                self._sets.table_of(self._state, part),
                self._sets.aligner(self._state, part).present,
            )
            for name in (name for name in names if name in table):
                found += written(table, name).filter(only(self.rows[part], present)).drop_null().to_pylist()
        return sorted(File.of(cell).path for cell in found)

    def hashes(self) -> tuple[str, ...]:
        """Those by which a later table that holds the patients is known."""
        erased = self._sets.erased(self._state)
        return tuple(
            sorted(
                {each for name, ids in self.ids.items() if ids for each in erased.hashed(name, _text(ids))}
            )
        )

    def unnamed(self, text: str) -> str:
        """A reason, without any of the ids that were given or found."""
        return unnamed(text, [id for id in self._asked.union(*self.ids.values()) if len(id) > 2])

    def mentions(self) -> list[int]:
        """The entries in which someone typed one of the ids. Those are signed, and cannot be changed."""
        ids = [
            re.escape(id).encode() for ids in self.ids.values() for id in ids if _DISTINCTIVE.fullmatch(id)
        ]
        typed = re.compile(rb"(?i)(?<![a-z0-9.])(" + b"|".join(ids) + rb")(?![a-z0-9])")
        lines = lines_of(self._sets.ledger_path, 0) if ids else ()
        return [seq for seq, line in enumerate(lines) if typed.search(line)]
