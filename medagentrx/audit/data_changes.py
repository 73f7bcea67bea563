"""Each change to a study's records, as the reports, the dashboard and the dossier list it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from medagentrx.protocol.changes import summary
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.records import Addition, Change, asker_of
from medagentrx.protocol.state import LedgerState


@dataclass(frozen=True)
class DataChange:
    """An update, a retraction or an erasure, or a batch that came with a renamed column or a doubt."""

    date: str
    entry: int
    by: str
    what: str
    where: str
    reason: str | None
    corrects: bool
    """Whether it could have been chosen to suit a candidate."""
    notes: tuple[str, ...]
    """The columns that it renamed, and the doubts that were accepted."""


def data_changes(state: LedgerState) -> tuple[DataChange, ...]:
    """All of them so far, in order."""
    unusual = {state.added_at[part]: e for part, e in state.batches.items() if e.accepted or e.renames}
    records: dict[int, Addition | Change] = {**unusual, **state.changes}
    if not records:
        return ()
    names = {part: f"the {name}" for each in state.adoptions for name, part in plan_of(each).sets.items()}
    for number, (part, batch) in enumerate(state.batches.items(), 1):
        names[part] = f"batch {number}" + f" ({batch.name})" * bool(batch.name)
    return tuple(_listed(entry, records[entry], names) for entry in sorted(records))


def _listed(entry: int, record: Addition | Change, names: Mapping[str, str]) -> DataChange:
    parts: Iterable[str]
    if isinstance(record, Change):
        what, parts = summary(record), record.fingerprints
        corrects = bool(record.retracted) or any(each.may_be_chosen for each in record.parts)
    else:
        what, parts, corrects = "patients added", record.inputs.fingerprints, False
    notes = (
        *(f"Its column `{old}` is the study's `{new}`." for old, new in record.renames.items()),
        *(f"Accepted in spite of a doubt: {each.message}" for each in record.accepted),
    )
    where = ", ".join(names.get(part, "a set of an earlier plan") for part in parts)
    by = asker_of(record) or "not named"
    return DataChange(record.date, entry, by, what, where, record.reason, corrects, notes)
