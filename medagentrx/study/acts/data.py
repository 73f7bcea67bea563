"""Adding patients, updating their records, retracting a batch, erasing a patient, and listing the data."""

import copy
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from ledger_store.files import Files
from medagentrx.criteria.review import Summary
from medagentrx.display import Displayed
from medagentrx.errors import InputError
from medagentrx.plan.model import Plan
from medagentrx.protocol import changes, endings, rows
from medagentrx.protocol.evidence.loader import Fetch
from medagentrx.protocol.monitor import readings as monitoring
from medagentrx.protocol.people import checked_reason
from medagentrx.protocol.records import Change, asker_of
from medagentrx.protocol.standing import undermined
from medagentrx.protocol.state import LedgerState
from medagentrx.protocol.status import status_of
from medagentrx.protocol.tallies import Pins
from medagentrx.store import tidying
from medagentrx.store.clock import today
from medagentrx.store.scores import Store
from medagentrx.store.unlocking import unlocking
from medagentrx.study.acts.base import (
    END_CHECKS,
    OPTIONAL_BY,
    READERS,
    REASON,
    SUPERVISORS,
    Act,
    Reply,
    Route,
    part,
)
from medagentrx.study.agent_folder import refresh
from medagentrx.study.data.adding import BatchReader, NewPatients
from medagentrx.study.data.erasing import Eraser
from medagentrx.study.data.incoming import Incoming, earlier_sets, missing_pins, without_ids
from medagentrx.study.data.updating import UpdateReader
from medagentrx.study.handling import Caller, Handler
from medagentrx.tables.database import Query
from medagentrx.tables.reader import Encoded, Source

_MOST_IDS = 10_000
_WHAT_STAYS = (
    "What stays, with no id: each row's outcome, scores, subgroups and weight, from which earlier answers "
    "were worked out, and a keyed hash of each id, so that the patient is refused in later tables."
)
_OUT_OF_REACH = (
    "The guard cannot reach your own tables and databases, backups, exported bundles, copies of `agent/`, or "
    "what a model has learnt. Erase the patient there yourself."
)


@dataclass(frozen=True, kw_only=True)
class Added(Displayed):
    """A batch of new patients, as it was recorded. The count of events is for supervisors alone."""

    rows: int
    events: int | None
    sealed: bool
    scored_by: tuple[str, ...]
    """The releases whose scores the ledger now has for these rows."""
    messages: tuple[str, ...]
    entry: int | None
    """None for a dry run."""
    receipt: str = field(compare=False, repr=False)
    mended: bool = False
    """Whether these patients were there already, so that only their scores or their table changed."""
    waits: bool = False
    """Whether no test or chart reads them until their outcomes are complete."""
    review: tuple[Summary, ...] = field(default=(), repr=False)
    """Each column beside the study's."""
    doubts: tuple[str, ...] = ()
    """What was accepted as really so or, in a dry run, would stop the table."""


@dataclass(frozen=True, kw_only=True)
class Changed(Displayed):
    """An update, a retraction or an erasure, as it was recorded."""

    summary: str
    filled: int = 0
    """Rows that had no outcome, and now have one."""
    extended: int = 0
    """Rows that were followed for longer."""
    corrected: int = 0
    """Rows whose outcome contradicts the one that the study had."""
    erased: int = 0
    messages: tuple[str, ...]
    entry: int | None
    """None for a dry run."""
    receipt: str = field(compare=False, repr=False)
    review: tuple[Summary, ...] = field(default=(), repr=False)
    doubts: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ListedPart(Displayed):
    """One of the plan's sets, or a batch of added patients."""

    number: int | None
    """That of a batch, from 1."""
    name: str
    added: str | None
    use: str
    """`looks`, `checks`, both, `waits for outcomes`, `retracted`, or `none` once its checks are over."""
    rows: int | None
    """Those that tests read. None for a set that the study has not read yet."""
    waiting: int
    """Those that have no outcome yet, or wait for the rest of their period."""
    erased: int
    changes: tuple[str, ...]
    fingerprint: str = field(repr=False)


@contextmanager
def _pinned(
    study: Handler, *, dry_run: bool = False, erasing: bool = False
) -> Iterator[tuple[Store, LedgerState]]:
    """The state, held, once every set and batch is in the store. A dry run pins them in a copy."""
    with study.under_its_plan(writes=not dry_run) as (sets, state):
        state = copy.deepcopy(state) if dry_run else state
        for pin in missing_pins(sets, state, erasing=erasing):
            state.enter(pin) if dry_run else study.ledger.append(pin, sets.evidence)
        yield sets, state


@dataclass(frozen=True, kw_only=True)
class _TableRequest(Act[Reply]):
    table: Source = field(metadata=part("table", "A row for each patient's record.", required=True))
    name: str | None = field(default=None, metadata=part("text", "What people will know the table by."))
    query: str | None = field(default=None, metadata=part("json", "The text of the query that gave it."))
    by: str | None = field(default=None, metadata=OPTIONAL_BY)
    reason: str | None = field(default=None, metadata=part("text", "Why. It goes in the ledger."))
    rename: Mapping[str, str] | None = field(
        default=None, metadata=part("json", "An object: for a column of the table, the study's name.")
    )
    event_label: str | None = field(
        default=None, metadata=part("text", "The event, in a table that is not coded as the study is.")
    )
    accept: bool = field(default=False, metadata=part("flag", "What the review doubts is really so."))
    complete: bool = field(default=False, metadata=part("flag", "No more outcomes will come for these rows."))
    dry_run: bool = field(default=False, metadata=part("flag", "Look the table over, and record nothing."))

    def __post_init__(self) -> None:
        pairs = self.rename.items() if isinstance(self.rename, Mapping) else [(self.rename or "-", "-")]
        if not all(
            isinstance(each, str) and 0 < len(each.strip()) <= 200 for pair in pairs for each in pair
        ) or not isinstance(self.rename or {}, Mapping):
            raise InputError("Write `--rename THEIRS=OURS` or, in Python, `rename={'theirs': 'ours'}`.")
        if not isinstance(self.query or "", str):
            raise InputError("`query` must be the text of a query.")
        if self.reason is not None or self.accept:
            checked_reason(
                self.reason, "why the table is really so" if self.accept else "why the records change"
            )

    def said(self, caller: Caller) -> dict[str, Any]:
        """The fields of an `Incoming`."""
        own = {each.name: getattr(self, each.name) for each in fields(_TableRequest)}
        return own | {"by": caller.named(self.by), "caller": caller.name, "rename": self.rename or {}}


@dataclass(frozen=True, kw_only=True)
class AdditionRequest(_TableRequest[Added]):
    """Add new patients, with the cohort's columns, in order of arrival."""

    route = Route("add_data", "POST", "data", Added, SUPERVISORS)

    to: str = field(
        default="release",
        metadata=part("text", "release (the default) seals them; locked lets them answer looks."),
    )
    scored_by: int | None = field(
        default=None,
        metadata=part("number", "The release that gave their scores, if not the one in service."),
    )
    anchor: Source | None = field(default=None, metadata=part("table", "The first model's scores on them."))
    best: Source | None = field(default=None, metadata=part("table", "Those of the best release so far."))
    before: Source | None = field(
        default=None, metadata=part("table", "Those of the model that the one in service replaced.")
    )

    monitored: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.to not in ("release", "locked"):
            raise InputError(f"`to` is {self.to!r:.40}. Choose `release`, which seals the rows, or `locked`.")

    @unlocking
    def run(self, study: Handler, caller: Caller) -> Added:
        """Record the batch, and say what the next check will still need."""
        scores = {"anchor": self.anchor, "best": self.best, "before": self.before}
        given = NewPatients(
            **self.said(caller),
            sealed=self.to == "release",
            scored_by=self.scored_by,
            scores={role: table for role, table in scores.items() if table is not None},
            monitored=self.monitored,
        )
        if not (self.dry_run or study.ledger.exists()):  # so that bad input starts no ledger
            with study.under_its_plan(writes=False) as (sets, state):
                BatchReader(study.rules, sets, state, given).addition()
        with _pinned(study, dry_run=self.dry_run) as (sets, state):
            reader = BatchReader(study.rules, sets, state, given)
            addition, review = reader.checked(reader.addition()), reader.review
            labels = addition.inputs.test_set.labels
            if self.dry_run:
                state.enter(addition)
            else:
                review.accepted(reader.name, self.accept, self.reason)
            recorded = None if self.dry_run else study.ledger.record(addition, sets.evidence)
            waits = (
                f"The batch waits, in no test or chart: {reader.waits}. Bring its outcomes with `medagentrx "
                "data update` or, if no more will come, say `--complete` there."
            )
            return Added(
                rows=addition.rows,
                events=addition.events,
                sealed=addition.sealed,
                scored_by=tuple(map(state.name_of, state.pins[labels].releases)),
                messages=(
                    *[waits] * bool(reader.waits),
                    *(_still_needed(study, state, labels) if recorded else ()),
                ),
                entry=recorded.seq if recorded else None,
                receipt=recorded.receipt if recorded else "",
                mended=labels in state.mended,
                waits=bool(reader.waits),
                review=tuple(review.summaries),
                doubts=tuple(each.message for each in review.doubts),
            )


@dataclass(frozen=True, kw_only=True)
class UpdateRequest(_TableRequest[Changed]):
    """Update records: send `row_id`, and the outcomes or inputs that are new or were wrong."""

    route = Route("update_data", "POST", "data/updates", Changed, SUPERVISORS)

    end_checks: Collection[int] = field(default=(), metadata=END_CHECKS)

    @unlocking
    def run(self, study: Handler, caller: Caller) -> Changed:
        """Record the next version of each set and batch that the table has news of."""
        with _pinned(study, dry_run=self.dry_run) as (sets, state):
            reader = UpdateReader(study.rules, sets, state, Incoming(**self.said(caller)))
            asked, review = reader.change(), reader.review
            if self.dry_run:
                done = _changed(asked, reader.messages, None, "")
            else:
                review.accepted(reader.name, self.accept, self.reason)
                done = _recorded(
                    study,
                    sets,
                    state,
                    _completed(study, sets, state, asked, self.end_checks),
                    reader.messages,
                )
            return replace(
                done, review=tuple(review.summaries), doubts=tuple(each.message for each in review.doubts)
            )


@dataclass(frozen=True, kw_only=True)
class _RemovalRequest(Act[Changed]):
    by: str | None = field(default=None, metadata=OPTIONAL_BY)
    reason: str = field(metadata=REASON)
    end_checks: Collection[int] = field(default=(), metadata=END_CHECKS)

    def __post_init__(self) -> None:
        checked_reason(self.reason, "why the records are taken out")


@dataclass(frozen=True, kw_only=True)
class RetractionRequest(_RemovalRequest):
    """Take a batch out of every later test and chart. Its patients can then be added again."""

    route = Route("retract_data", "POST", "data/retractions", Changed, SUPERVISORS)

    batch: str = field(
        metadata=part("text", "Its name or its number, as the list of data has them.", required=True)
    )

    def run(self, study: Handler, caller: Caller) -> Changed:
        """Record the retraction. What the batch has told stays paid for."""
        with _pinned(study) as (sets, state):
            batch = _batch_named(state, self.batch)
            (reason,) = without_ids(sets, state, [self.reason])
            asked = Change(
                "retraction",
                caller.named(self.by),
                reason or "",
                today(state.time),
                retracted=batch,
                caller=caller.name,
            )
            free = "Nothing had read the batch, so this is free. You can now add the mended table."
            paid = "What the batch has told stays paid for. You can now add the mended table."
            change = _completed(study, sets, state, asked, self.end_checks)
            return _recorded(study, sets, state, change, [paid if state.has_told(batch) else free])


def _batch_named(state: LedgerState, name: str) -> str:
    numbered = {str(number): batch for number, batch in enumerate(state.batches, 1)}
    named = [n for n, batch in numbered.items() if name == n or Path(name).name == state.batches[batch].name]
    standing = [number for number in named if numbered[number] not in state.retracted]
    if len(standing) == 1:
        return numbered[standing[0]]
    if standing:
        raise InputError(
            f"Batches {', '.join(standing)} all go by {name!r:.60}. Give the number of the one that is meant."
        )
    if named:
        raise InputError(f"Batch {named[-1]} is retracted already.")
    raise InputError(
        f"There is no batch {name!r:.60}. `medagentrx data list` gives their names and numbers. The sets "
        "that the study began with cannot be retracted."
    )


@dataclass(frozen=True, kw_only=True)
class ErasureRequest(_RemovalRequest):
    """Destroy the ids and the inputs of some patients, in every file of the study."""

    route = Route("erase_data", "POST", "data/erasures", Changed, SUPERVISORS)

    ids: Sequence[str] = field(
        metadata=part("json", "A list of the patients' ids, or of any of their rows'.", required=True)
    )
    column: str | None = field(
        default=None, metadata=part("text", "The column of the ids, if that is in doubt.")
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        listed = isinstance(self.ids, list | tuple) and all(
            isinstance(id, str) and id.strip() for id in self.ids
        )
        if not (listed and 0 < len(self.ids) <= _MOST_IDS):
            raise InputError(f"Give from 1 to {_MOST_IDS:,} ids of patients, as text.")

    def run(self, study: Handler, caller: Caller) -> Changed:
        """Write every file anew, record the erasure, and only then destroy the old files."""
        ledger, folder = study.ledger.path, study.sources.folder
        with _pinned(study, erasing=True) as (sets, state):
            eraser = Eraser(sets, state, [id.strip() for id in self.ids], self.column)
            replaces, parts = eraser.replacements()
            asked = Change(
                "erasure",
                caller.named(self.by),
                eraser.unnamed(without_ids(sets, state, [self.reason])[0] or ""),
                today(state.time),
                parts,
                caller=caller.name,
                replaces=replaces,
                refused=eraser.hashes(),
            )
            change, files = _completed(study, sets, state, asked, self.end_checks), dict(eraser.files(folder))
            messages = [_WHAT_STAYS, _OUT_OF_REACH]
            if deleted := [name for name, data in files.items() if not data]:
                messages.append(f"Deleted {' and '.join(deleted)}. The study holds those rows itself.")
            if paths := eraser.their_files():
                messages.append(
                    "The study only pinned their files, and has forgotten them. Delete these yourself: "
                    f"{', '.join(paths)}."
                )
            if others := len(eraser.rows.keys() - state.pins.keys()):
                messages.append(
                    f"The study also held them in {others:,} of the tables of training or validation rows "
                    "that were submitted, and those are erased too."
                )
            if typed := eraser.mentions():
                messages.append(
                    f"Someone typed an id into entry {', '.join(map(str, typed[:10]))}. That stays."
                )
            # A crash can have left evidence that no entry names.
            tidying.remove_from(Files(ledger).evidence, eraser.inventory.named)
            tidying.prepare(ledger, state.at[0] + 1, folder, files)
            return _recorded(study, sets, state, change, messages)


def _completed(
    study: Handler, sets: Store, state: LedgerState, asked: Change, end_checks: Collection[int]
) -> Change:
    endings.require_named(f"This {asked.action}", endings.ended_by_change(state, asked), end_checks)
    return changes.completed(state, study.plan, sets.evidence, asked)


def _recorded(
    study: Handler, sets: Store, state: LedgerState, change: Change, messages: Sequence[str]
) -> Changed:
    """Append the entry, and say what has followed from it."""
    plan, waiting = study.plan, dict(state.held)
    alarms, charted = monitoring.standing(state, plan), state.watch.charted
    recorded, said = study.ledger.record(change, sets.evidence), [*messages]
    study.ledger.settle(state)
    if len(monitoring.standing(state, plan)) < len(alarms):
        # The alarm may have been about other batches too, and must not be silent until someone asks.
        if reading := monitoring.read(
            state, plan, study.ledger.stored, (change.date, change.by, change.caller)
        ):
            study.ledger.append(reading)
        said.append(
            "An alarm still stands." if monitoring.standing(state, plan) else "The monitor's alarm has ended."
        )
    elif state.watch.waiting and state.watch.charted != charted:
        said.append(
            "Run `medagentrx monitor`, which charts the patients again from the first batch that changed."
        )
    for held in (held for look, held in waiting.items() if look not in state.held):
        said.append(f"The check in entry {held.entry} would now fail, so it no longer waits for approval.")
    if any(each.uncorrected for each in change.parts if each.may_be_chosen) or (
        change.retracted and state.was_read(change.retracted)
    ):
        said.append(
            "These records had been read, so a later check on them is also worked out without this change. "
            "If it passes only with it, it waits for a person."
        )
    if any(each.columns or each.erased for each in change.parts):
        said += refresh(study.sources.folder, sets, state)
    said += filter(None, [undermined(state, state.in_service)])
    return _changed(change, said, recorded.seq, recorded.receipt)


def _changed(change: Change, messages: Sequence[str], entry: int | None, receipt: str) -> Changed:
    return Changed(
        summary=changes.summary(change),
        filled=sum(each.filled for each in change.parts),
        extended=sum(each.extended for each in change.parts),
        corrected=sum(each.corrected for each in change.parts),
        erased=sum(each.erased for each in change.parts),
        messages=tuple(messages),
        entry=entry,
        receipt=receipt,
    )


class ListingRequest(Act[tuple[ListedPart, ...]]):
    """The study's sets and batches, with what has changed in each."""

    route = Route("list_data", "GET", "data", tuple[ListedPart, ...], READERS)

    def run(self, study: Handler, caller: Caller) -> tuple[ListedPart, ...]:
        """From the ledger alone."""
        with study.ledger.peek() as state:
            return listed_parts(state, study.in_force(state), study.ledger.stored)


def listed_parts(state: LedgerState, plan: Plan, fetch: Fetch) -> tuple[ListedPart, ...]:
    """The plan's sets, those of earlier plans, and then the batches in order of arrival."""
    uses = {
        "looks": rows.for_looks(state, plan),
        "checks": (*rows.for_next_stage(state, plan), plan.secondary_holdout_sha256),
    }
    own = {part: name for name, part in plan.sets.items() if part not in state.batches}
    sets = {**own, **earlier_sets(state, plan)}
    numbers = {part: number for number, part in enumerate(state.batches, 1)}

    def listed(part: str) -> ListedPart:
        batch, version = state.batches.get(part), state.pins.get(part, Pins()).version
        touching = {
            entry: replace(each, parts=tuple(p for p in each.parts if p.records.labels == part))
            for entry, each in state.changes.items()
            if part in each.fingerprints
        }
        erased = sum(p.erased for each in touching.values() for p in each.parts)
        use = " and ".join(use for use, parts in uses.items() if part in parts) or "none"
        return ListedPart(
            number=numbers.get(part),
            name=(batch.name or "a table") if batch else sets[part],
            added=batch.date if batch else None,
            use="retracted"
            if part in state.retracted
            else use
            if state.in_use(part)
            else "waits for outcomes",
            rows=version.used if version else fetch(part).count(b"\n") if part in state.pins else None,
            waiting=version.rows - version.used - erased if version else 0,
            erased=erased,
            changes=tuple(
                f"entry {entry}, {each.date}, {asker_of(each)}: {changes.summary(each)}"
                for entry, each in touching.items()
            ),
            fingerprint=part,
        )

    return tuple(map(listed, (*sets, *state.batches)))


def described(table: Source) -> dict[str, Any]:
    """The `table`, `name` and `query` of a request, for the table that a caller gives."""
    source = table.source if isinstance(table, Encoded) else table
    name = Path(source).name if isinstance(source, str | os.PathLike) else None
    return {"table": table, "name": name, "query": table.sql if isinstance(table, Query) else None}


def _still_needed(study: Handler, state: LedgerState, labels: str) -> Iterator[str]:
    plan, now = study.plan, status_of(state, study.plan, today())
    compared = {"previous": state.in_service} | ({"anchor": 0} if plan.uses_anchor else {})
    for role, release in (compared | ({"best": state.best} if plan.against_best else {})).items():
        if state.scores_of(labels, release) or study.holds_model(state, release):
            continue
        if role == "previous":
            yield (
                f"The next check needs the scores of {state.name_of(release)}, now in service, on all of "
                f"these rows. If the table holds just those, add it again with `--scored-by {release}`. If "
                "not, score the rows and pass that as `previous`."
            )
        elif release != state.in_service:
            hint = f" If the table holds those, add it again with `--scored-by {release}`."
            unclaimed = not state.pins[labels].releases
            yield f"The next check needs the scores of {state.name_of(release)} on them, as `{role}`." + (
                hint * unclaimed
            )
    if not (now.checks_remaining or now.checks_a_year or now.undecided_check):
        yield "This plan allows no further check. To check on these patients, run `medagentrx plan renew`."
