"""A table of new or changed records, read under the study's names."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.criteria.protocol import Needs
from medagentrx.errors import InputError, custodians_fault
from medagentrx.outcomes.task import Task
from medagentrx.plan.loader import event_column
from medagentrx.plan.model import Plan
from medagentrx.protocol.admission import set_refusals
from medagentrx.protocol.evidence.erased import id_columns
from medagentrx.protocol.evidence.loader import Loader
from medagentrx.protocol.evidence.pieces import Evidence, unpack
from medagentrx.protocol.evidence.references import Inputs
from medagentrx.protocol.evidence.roles import read_outcomes
from medagentrx.protocol.pinning import pin_of
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.records import Pin
from medagentrx.protocol.state import LedgerState
from medagentrx.stats.arrays import Floats
from medagentrx.store.files import pin_files
from medagentrx.store.scores import Store
from medagentrx.study.data import copies
from medagentrx.tables.columns import Text, spread
from medagentrx.tables.events import recode_events
from medagentrx.tables.reader import Source, Upload, read_table
from medagentrx.tables.table import Table, loose

_LONGEST_NAME = 200
_WORD, _LIKE_AN_ID = re.compile(r"[^\W_]+"), re.compile(r"(?=\S*[0-9])\S{5,}")
_MOST_WORDS_IN_AN_ID = 6


@dataclass(frozen=True, kw_only=True)
class Incoming:
    """A table, and what its sender says about it."""

    table: Source
    name: str | None = None
    query: str | None = None
    by: str | None = None
    caller: str | None = None
    reason: str | None = None
    rename: Mapping[str, str] = field(default_factory=dict)
    event_label: str | None = None
    """What means the event in this table, if it is not coded as the study is."""
    accept: bool = False
    complete: bool = False
    dry_run: bool = False

    def opened(self, sets: Store, state: LedgerState, role: str) -> Table:
        """The table, with the columns renamed that this one or an earlier one named otherwise."""
        schema = sets.plan.schema
        # A path names itself in messages.
        role += f" ({self.name})" if self.name and isinstance(self.table, Upload) else ""
        table = read_table(self.table, role, ("row_id", *schema.also_named.values(), *self.rename))
        for old, new in self.rename.items():
            table.column(old)
            if new in table and loose(new) != loose(old):
                raise table.complain(f"has both `{old}` and `{new}`. Leave one of them out.")
        earlier = {old: new for old, new in state.renames.items() if old in table and new not in table}
        table = schema.named(table.renamed(names) if (names := earlier | dict(self.rename)) else table)
        # What came over a network, and so as bytes, must not make a server read just any file.
        pin_files(table, sets.plan.files, sets.task(), sets.hidden, confined=isinstance(self.table, Upload))
        return table

    def outcomes(self, sets: Store, table: Table) -> tuple[Floats, Table]:
        """Each row's, with NaN where it is blank, and the table of the rows that have one."""
        task, plan = sets.task(), sets.plan
        unknown = task.unknown_rows(table)
        known = table.take(np.flatnonzero(~unknown)) if unknown.any() else table
        if not known.rows:
            return unknown_outcomes(task, table.rows), known
        if self.event_label is None:
            plan.schema.with_events(known)
        elif column := event_column(task):
            recode_events(known, column, str(self.event_label))
        else:
            raise InputError(f"An event's label has no meaning when the task is {plan.task}. Leave it out.")
        y = read_outcomes(known, task)
        task.require_measurable(known, y, plan.metrics)
        return np.asarray(spread(y, ~unknown)), known

    def recorded(self, sets: Store, state: LedgerState, new: Table | None = None) -> "Incoming":
        """As the ledger may keep it, which is for ever. `new` has ids that the study does not hold yet."""
        name = self.name and "".join(filter(str.isprintable, self.name))[:_LONGEST_NAME]
        name, query, reason = without_ids(sets, state, [name, self.query, self.reason], new)
        return replace(self, name=name, query=query, reason=reason)


def unknown_outcomes(task: Task, rows: int) -> Floats:
    """Those of so many rows, none of which has one."""
    width = len(task.outcome_columns)
    return np.full((rows, width) if width > 1 else rows, np.nan, order="F")


def without_ids(
    sets: Store, state: LedgerState, texts: list[str | None], new: Table | None = None
) -> list[str | None]:
    """The texts with `(id)` for each word that is a patient's id, since no entry can ever be erased."""
    if not len(words := _words_of(texts)):
        return texts
    held = [*(id_columns(new, sets.plan).items() if new is not None else ()), *_ids_held(sets, state)]
    erased = (sets.erased(state).among(name, words) for name in dict(held) if state.refused)
    return masked(texts, [*(column for _, column in held), *map(words.filter, erased)])


def _words_of(texts: list[str | None]) -> Text:
    return pa.array({word.lower() for text in texts for word in _like_ids(text or "")}, pa.large_string())


def masked(texts: list[str | None], columns: list[Text]) -> list[str | None]:
    """The texts with `(id)` for each word that is in one of these columns of ids."""
    words, lower = _words_of(texts), map(pc.utf8_lower, columns)
    ids = {id for each in lower for id in each.filter(pc.is_in(each, value_set=words)).to_pylist()}
    return [text and unnamed(text, ids) for text in texts]


def unnamed(text: str, ids: Collection[str]) -> str:
    """The text with `(id)` for each of these, in either case, unless it is part of a longer word."""
    found = "|".join(map(re.escape, sorted(ids, key=len, reverse=True)))
    return re.sub(rf"(?i)(?<![^\W_])({found})(?![^\W_])", "(id)", text) if ids else text


def _like_ids(text: str) -> Iterator[str]:
    """An id can hold punctuation, and be joined to other words by more, as in `fix_MRN-17.2.csv`."""
    words = [*_WORD.finditer(text)]
    for place, first in enumerate(words):
        spans = (text[first.start() : last.end()] for last in words[place : place + _MOST_WORDS_IN_AN_ID])
        yield from filter(_LIKE_AN_ID.fullmatch, spans)


def _ids_held(sets: Store, state: LedgerState) -> Iterator[tuple[str, Text]]:
    """Each column of ids in each part, whether the plan reads it or not."""
    for part in state.pins:
        try:
            yield from id_columns(sets.table_of(state, part), sets.plan).items()
        except InputError:  # without its table, the evidence still has these
            yield "row_id", sets.aligner(state, part).ids
            for name, digest in state.ref_of(part, sets.plan.identifiers).keys.items():
                yield name, unpack(sets.evidence(digest))


def earlier_sets(state: LedgerState, plan: Plan) -> dict[str, str]:
    """The names of those that only an earlier plan had, and of which the study holds no later edition."""
    found, order = {}, [*state.pins]
    for earlier in map(plan_of, state.adoptions):
        for name, part in earlier.sets.items():
            if part in state.pins and part not in (*state.batches, *plan.fingerprints):
                editions = state.account(part).sets.intersection(order[order.index(part) + 1 :])
                if not editions and earlier.outcome == plan.outcome:
                    found[part] = f"{name} of revision {earlier.revision}"
    return found


@custodians_fault()
def first_pin(
    sets: Store, state: LedgerState, loader: Loader, inputs: Inputs, evidence: Evidence
) -> Pin | None:
    """As `pin_of`. A new set must not hold an erased patient, or rows that were read under other ids."""
    pin = pin_of(state, sets.plan, inputs, lambda ref: loader.cohort(evidence, ref), evidence)
    if not pin or (ref := inputs.test_set).labels in state.pins:
        return pin
    if sets.plan.file_columns:
        others = [part for part in state.pins if part not in pin.inherits_from]
        copies.require_new_files(sets, state, sets.table_of(state, ref.labels, ref.version), others)
    if state.pins.keys() - sets.plan.fingerprints:
        refuse_erased(sets, state, sets.table_of(state, ref.labels, ref.version), sorted_by_id=True)
        read = (part for part in state.pins if part not in (*pin.inherits_from, *sets.plan.fingerprints))
        scores = [inputs.previous.scores] if inputs.previous else []
        copies.require_new(
            sets, state, ref, scores, [p for p in read if p in state.batches or state.was_read(p)]
        )
    return pin


def refuse_erased(sets: Store, state: LedgerState, table: Table, *, sorted_by_id: bool = False) -> None:
    """Raise `InputError` if the table holds a patient who was erased."""
    if (gone := sets.erased(state).rows_in(table, sets.plan)).any():
        first = "" if sorted_by_id else f", first data row {table.row_number(int(gone.argmax())):,}"
        raise table.complain(
            f"holds a patient who was erased from this study, in {gone.sum():,} of its rows{first}. Leave "
            "that patient out."
        )


def missing_pins(sets: Store, state: LedgerState, *, erasing: bool = False) -> Iterator[Pin]:
    """The entries that put every set and batch in the store, with its patients' ids.

    Each must be entered before the next is asked for. A fault in a set must not stop anyone from `erasing`.
    """
    loader = Loader(sets.plan)
    for part in dict.fromkeys((*sets.plan.sets.values(), *state.batches)):
        try:
            pin = _missing_pin(sets, state, loader, part)
        except InputError:
            if not erasing:
                raise
            held = Inputs(sets.held(state, part, Needs()).ref) if part in state.pins else None
            pin = first_pin(sets, state, loader, held, sets.evidence) if held else None
        yield from filter(None, [pin])


def _missing_pin(sets: Store, state: LedgerState, loader: Loader, part: str) -> Pin | None:
    plan, pins = sets.plan, state.pins.get(part)
    name = None if part in state.batches else next(n for n, each in plan.sets.items() if each == part)
    keys = plan.identifiers if name != "secondary holdout" else (*filter(None, [plan.cluster_by]),)
    if pins and pins.version and (name is None or {*map(str.casefold, keys)} <= pins.keys.keys()):
        return None
    with custodians_fault():
        needs = Needs(keys=keys).without(sets.lacking(state, name, Needs(keys=keys))) if name else Needs()
        inputs = Inputs((loaded := sets.part(state, part, needs)).ref)
        if why := tuple(set_refusals(state, loaded.ref, part, name or "added table")):
            raise InputError(" ".join(map(str, why)))
    if pins is None and state.pins.keys() - plan.fingerprints:
        with suppress(InputError):  # its scores can show that it holds other patients under old ids
            inputs = sets.baseline(state, loaded)
    return first_pin(sets, state, loader, inputs, sets.evidence)
