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
from medagentrx.protocol.admission import set_refusals
from medagentrx.protocol.evidence.loader import Loader
from medagentrx.protocol.evidence.pieces import Evidence, unpack
from medagentrx.protocol.evidence.references import Inputs
from medagentrx.protocol.evidence.roles import read_outcomes
from medagentrx.protocol.pinning import pin_of
from medagentrx.protocol.records import Pin
from medagentrx.protocol.state import LedgerState
from medagentrx.stats.arrays import Floats
from medagentrx.store.scores import Store
from medagentrx.study.data import copies
from medagentrx.tables.columns import spread
from medagentrx.tables.events import recode_events
from medagentrx.tables.reader import Source, Upload, read_table
from medagentrx.tables.table import Table, loose

_LONGEST_NAME = 200
_WORD_LIKE_AN_ID = re.compile(r"(?=[\w-]*[0-9])\w[\w-]{3,}\w")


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
        return schema.named(table.renamed(names) if (names := earlier | dict(self.rename)) else table)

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

    def recorded(self, sets: Store, state: LedgerState, more: Collection[str] = ()) -> "Incoming":
        """As the ledger may keep it, which is for ever. `more` are ids that the study does not hold yet."""
        name = self.name and "".join(filter(str.isprintable, self.name))[:_LONGEST_NAME]
        name, query, reason = without_ids(sets, state, [name, self.query, self.reason], more)
        return replace(self, name=name, query=query, reason=reason)


def unknown_outcomes(task: Task, rows: int) -> Floats:
    """Those of so many rows, none of which has one."""
    width = len(task.outcome_columns)
    return np.full((rows, width) if width > 1 else rows, np.nan, order="F")


def without_ids(
    sets: Store, state: LedgerState, texts: list[str | None], more: Collection[str] = ()
) -> list[str | None]:
    """The texts with `(id)` for each word that is a patient's id, since no entry can ever be erased."""
    if not len(words := _words_of(texts)):
        return texts
    columns = [pa.array(more, pa.large_string())]
    for part, pins in state.pins.items():
        digests = (
            *[pins.version.ids if pins.version else ""],
            *state.ref_of(part, sets.plan.identifiers).keys.values(),
        )
        columns += [unpack(sets.evidence(digest)) for digest in digests if digest]
    for name in ("row_id", *sets.plan.identifiers, "mrn") if state.refused else ():
        columns.append(words.filter(sets.erased(state).among(name, words)))
    return masked(texts, columns)


def _words_of(texts: list[str | None]) -> pa.Array:
    return pa.array({w for text in texts for w in _WORD_LIKE_AN_ID.findall(text or "")}, pa.large_string())


def masked(texts: list[str | None], columns: list[pa.Array]) -> list[str | None]:
    """The texts with `(id)` for each word that is in one of these columns of ids."""
    words = _words_of(texts)
    ids = {id for each in columns for id in each.filter(pc.is_in(each, value_set=words)).to_pylist()}
    return [
        text and _WORD_LIKE_AN_ID.sub(lambda word: "(id)" if word[0] in ids else word[0], text)
        for text in texts
    ]


@custodians_fault()
def first_pin(
    sets: Store, state: LedgerState, loader: Loader, inputs: Inputs, evidence: Evidence
) -> Pin | None:
    """As `pin_of`. A new set must not hold an erased patient, or rows that were read under other ids."""
    pin = pin_of(state, sets.plan, inputs, lambda ref: loader.cohort(evidence, ref), evidence)
    if (
        pin
        and (ref := inputs.test_set).labels not in state.pins
        and state.pins.keys() - sets.plan.fingerprints
    ):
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
