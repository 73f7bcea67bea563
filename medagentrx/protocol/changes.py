"""Records that change: the next version of a part, what that means for earlier checks, and for later ones.

Longer follow-up and filled blanks only add information. Anything else could be chosen to suit a model, so
once a part has been read it also keeps an *uncorrected* version, which takes the additions and nothing more.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ledger_store.entry import forwarded
from medagentrx.criteria.censoring import allowing_for_censoring
from medagentrx.criteria.label_free.verdict import Reason, titled
from medagentrx.criteria.measurement import Assessment
from medagentrx.criteria.suite import Measured, Rules
from medagentrx.errors import InputError
from medagentrx.outcomes.cohort import Cohort, Rows
from medagentrx.outcomes.task import Task
from medagentrx.plan.model import Plan
from medagentrx.protocol import rows
from medagentrx.protocol.answers import chance
from medagentrx.protocol.evidence.loader import Fetch, Loader, outcomes_in, rows_at
from medagentrx.protocol.evidence.pieces import Evidence
from medagentrx.protocol.evidence.references import Inputs, SetRef, Version
from medagentrx.protocol.people import checked_name, checked_reason
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.records import Change, Doubt, Observed, PartChange, Result, Retest, asker_of
from medagentrx.protocol.state import LedgerState
from medagentrx.stats.arrays import Bools, Floats
from medagentrx.tables.columns import only

CORRECTED = "LIFE-009"

_CHANCE_OF_A_DOUBT, _CHANCE_OF_A_REVERSAL = 0.001, 0.02
_CHANGES_TOLD = 5


@dataclass(frozen=True, eq=False)
class Outcomes:
    """A `Version`'s outcomes as arrays, with a row for each of the part's."""

    tested: Floats
    reported: Floats
    used: Bools
    erased: Bools

    @classmethod
    def of(cls, fetch: Fetch, version: Version) -> "Outcomes":
        """Read them from the evidence."""
        tested = outcomes_in(fetch, version.outcomes, version.rows)
        reported = outcomes_in(fetch, version.reported, version.rows) if version.reported else tested
        unused, erased = (rows_at(fetch, each, version.rows) for each in (version.unused, version.erased))
        return cls(tested, reported, ~unused, erased)

    def stored(self, evidence: Evidence, ids: str, table: str | None) -> Version:
        """Add them to the evidence."""
        waits = self.reported is not self.tested and not _same(self.tested, self.reported).all()
        return Version(
            ids=ids,
            outcomes=evidence.add_column(self.tested),
            rows=len(self.used),
            used=int(self.used.sum()),
            table=table,
            unused=evidence.add_rows(~self.used),
            erased=evidence.add_rows(self.erased),
            reported=evidence.add_column(self.reported) if waits else None,
        )


def first_outcomes(task: Task, y: Floats, *, complete: bool = True) -> Outcomes:
    """Those of a new part. Tests read none of its rows until its period is `complete`."""
    return Outcomes(y, y, task.known(y) & complete, np.zeros(len(y), dtype=np.bool_))


def _same(a: Floats, b: Floats) -> Bools:
    return np.asarray(((a == b) | (np.isnan(a) & np.isnan(b))).reshape(len(a), -1).all(axis=1))


def _where(rows: Bools, chosen: Floats, others: Floats) -> Floats:
    return np.where(rows if chosen.ndim == 1 else rows[:, None], chosen, others)


def review_bits(accepted: tuple[Doubt, ...]) -> float:
    """The price of having looked over outcomes that then come into use: whether they were doubted."""
    return chance.bits(_CHANCE_OF_A_DOUBT, any(each.of_outcomes for each in accepted))


def events_in(task: Task, outcomes: Outcomes) -> int | None:
    """The events among the rows that tests read."""
    y = only(outcomes.tested, outcomes.used)
    return Cohort(Rows(np.empty(len(y))), y, task).event_count if len(y) else None


def next_version(state: LedgerState, task: Task, evidence: Evidence, asked: PartChange) -> PartChange:
    """`asked` in full. Of its version only these count: the ids, the table, all that has been reported, and
    which rows are erased. Of its `uncorrected` only the table counts.
    """
    part, wanted = asked.records.labels, asked.records.version
    pins = state.pins[part]
    assert pins.version is not None and wanted is not None
    before = Outcomes.of(evidence, pins.version)
    reported = outcomes_in(evidence, wanted.reported or wanted.outcomes, pins.version.rows)
    erased = before.erased | rows_at(evidence, wanted.erased, pins.version.rows)
    differs, plain = ~_same(before.reported, reported), task.extends(before.reported, reported)
    if part in state.retracted and differs.any():
        raise InputError("A retracted batch cannot be updated. Add the mended table.")

    # What only adds waits until its period is complete. A correction is read at once.
    corrects = ~task.extends(before.tested, reported)
    tested = reported if asked.complete else _where(corrects, reported, before.tested)
    used = (task.known(tested) if asked.complete else before.used & task.known(tested)) & ~erased
    after = Outcomes(tested, reported, used, erased)

    uncorrected = None
    alters = asked.overwritten or (before.used & (corrects | erased)).any()
    # After a failure, true outcomes can be chosen too: by bringing only those that suit the candidate.
    unfinished = pins.failed and bool(task.open_rows(tested).any())
    partial = unfinished and bool((used & ~corrects & ~(before.used & _same(before.tested, tested))).any())
    if pins.uncorrected or partial or (alters and state.was_read(part)):
        old = Outcomes.of(evidence, pins.uncorrected) if pins.uncorrected else before
        adds = (~old.used | task.extends(old.tested, tested)) & (not unfinished)
        y, read = _where(adds, tested, old.tested), old.used | (used & adds)
        table = (asked.uncorrected or wanted).table
        uncorrected = Outcomes(y, y, read, erased).stored(evidence, wanted.ids, table)

    was_known = task.known(before.reported)
    return replace(
        asked,
        records=replace(asked.records, version=after.stored(evidence, wanted.ids, wanted.table)),
        uncorrected=uncorrected,
        partial=partial,
        filled=int((differs & ~was_known).sum()),
        extended=int((differs & was_known & plain).sum()),
        corrected=int((~plain).sum()),
        erased=int((erased & ~before.erased).sum()),
        events=events_in(task, after),
        moves_charts=part in state.batches
        and (bool(asked.records.keys or asked.records.weights) or _moves_charts(task, before, after)),
    )


def _moves_charts(task: Task, before: Outcomes, after: Outcomes) -> bool:
    """Follow-up past the last horizon does not. Nor does an erasure: what was charted stays charted."""
    if (after.used & ~before.used).any():
        return True
    if not len(moved := np.flatnonzero(after.used & ~_same(before.tested, after.tested))):
        return False
    pairs = [*zip(*(task.endpoints(each.tested[moved]) for each in (before, after)), strict=True)]
    return not pairs or any(
        (old.y != new.y).any()
        or not all(e.known is None or e.known.all() for e in (old, new))
        or not old.follow_up
        for old, new in pairs
    )


def completed(state: LedgerState, plan: Plan, evidence: Evidence, asked: Change) -> Change:
    """The entry for a change. Raises `InputError` if the study cannot take it."""
    if asked.by is not None:
        checked_name(asked.by)
    checked_reason(asked.reason, "why the records change")
    if asked.retracted and (asked.retracted not in state.batches or asked.retracted in state.retracted):
        raise InputError("Only a batch that was added, and is not retracted yet, can be retracted.")
    if bool(asked.retracted) != (asked.action == "retraction") or (
        asked.replaces and asked.action != "erasure"
    ):
        raise InputError(f"That is no {asked.action}.")
    parts = tuple(
        next_version(state, plan.outcome.named(each.records.endpoints), evidence, each)
        for each in asked.parts
    )
    if any(part.erased and asked.action != "erasure" for part in parts):
        raise InputError("Only an erasure removes rows.")
    for part in (each.records for each in parts if each.erased):
        _require_rows_left(state, plan, evidence, part)
    change = replace(asked, parts=parts)

    retests = tuple(_retests(state, evidence, change))
    # The more changes have left a check standing, the less it tells that one more does.
    reversal = _CHANCE_OF_A_REVERSAL / (1 + sum(len(each.retests) for each in state.changes.values()))
    told = [
        chance.bits(0.5 if each.look in state.undermined else reversal, bool(each.failed_checks))
        for each in retests
    ]
    used = {part: (state.pins[part].version or Version("", "", 0, 0)).used for part in change.fingerprints}
    reviewed = any(p.records.version and p.records.version.used > used[p.records.labels] for p in parts)
    doubted = any(each.of_outcomes for each in asked.accepted)
    return replace(
        change, retests=retests, bits=sum(told, review_bits(asked.accepted) * (reviewed or doubted))
    )


def _require_rows_left(state: LedgerState, plan: Plan, fetch: Fetch, part: SetRef) -> None:
    """A part with no row would drop out of later checks unnoticed, and with it all that it has told."""
    old, new = state.pins[part.labels].version, part.version
    assert old is not None and new is not None
    emptied = not new.used if old.used else rows_at(fetch, new.erased, new.rows).all()
    if not emptied or part.labels in state.retracted:
        return
    if part.labels in state.batches:
        number = [*state.batches].index(part.labels) + 1
        raise InputError(
            f"That would leave batch {number} with no row for tests to read. Nothing was erased. Run "
            f"`medagentrx data retract {number}` first, and then erase them."
        )
    for name in (name for name, each in plan.sets.items() if each == part.labels):
        raise InputError(
            f"That would leave the {name} with no row. Nothing was erased. Name another set in a revised "
            "plan first or, to destroy the whole study, delete its folder."
        )


def _retests(state: LedgerState, fetch: Fetch, change: Change) -> Iterator[Retest]:
    """The model in service, and each check that waits, if the change reaches what it read."""
    serving = [state.passed[state.serving.look]] if state.serving else []
    moved = {change.retracted} | {
        each.records.labels
        for each in change.parts
        if each.records.keys or each.records.weights or _reads_otherwise(state, each)
    }
    for result in (*serving, *(each.result for each in state.held.values())):
        if moved & {each.labels for each in result.inputs.sets}:
            yield Retest(result.look, _failed_now(state, fetch, change, result))


def _reads_otherwise(state: LedgerState, part: PartChange) -> bool:
    old, new = state.pins[part.records.labels].version, part.records.version
    return not (old and new and (old.outcomes, old.unused) == (new.outcomes, new.unused))


def _failed_now(state: LedgerState, fetch: Fetch, change: Change, result: Result) -> tuple[str, ...]:
    changed = {each.records.labels: each.records for each in change.parts}
    regraded = {each.records.labels: each.regraded for each in change.parts}

    def now(part: Inputs) -> Inputs:
        ref = state.as_it_is(part.test_set)
        if new := changed.get(ref.labels):
            keys = {name.casefold(): digest for name, digest in new.keys.items()}
            ref = replace(
                ref,
                keys={name: keys.get(name.casefold(), digest) for name, digest in ref.keys.items()},
                weights=ref.weights and (new.weights or ref.weights),
                version=new.version,
            )
        grades = forwarded(state.pins[ref.labels].regraded, regraded.get(ref.labels, {}))
        part = part.with_scores(lambda each: each.regraded(grades))
        return replace(part, test_set=replace(ref, other_features={}), added=(), uncorrected=None)

    gone = {change.retracted, *state.retracted}
    parts = [now(part) for part in result.inputs.parts if part.test_set.labels not in gone]
    if not any(part.test_set.version is None or part.test_set.version.used for part in parts):
        return (CORRECTED,)
    read = result.inputs
    inputs = replace(
        parts[0],
        added=(*parts[1:],),
        manifest=read.manifest,
        secondary=read.secondary and now(read.secondary),
    )
    adoption = next(each for each in state.adoptions if each.plan_digest == result.request.plan)
    # By the rules of its own day, so that only the change can turn the result.
    method = next((each.method for each in state.updates if each.look == result.look), state.method)
    plan = plan_of(adoption, method)
    trial = Loader(plan).trial(fetch, inputs)
    trial = replace(
        trial, ranks_as=("previous", "anchor", "best") if result.request.model.recalibration else ()
    )
    assert result.level is not None
    trial = allowing_for_censoring(plan, trial, by_candidate=True)
    return Rules.of(plan).check.measure(trial, result.level).failed_checks


def corrections_of(state: LedgerState, inputs: Inputs) -> dict[int, Change]:
    """The changes that did more than add to the records of a check, or to an earlier edition of them."""
    parts = {*(each.labels for each in inputs.sets), *(part for part, _ in rows.uncorrected(state, inputs))}
    return {
        entry: change
        for entry, change in state.changes.items()
        if change.retracted in parts
        or any(p.may_be_chosen and p.records.labels in parts for p in change.parts)
    }


def summary(change: Change) -> str:
    """What a change did, in a few words."""
    words = {
        "filled": ("outcome", "filled in"),
        "extended": ("row", "followed for longer"),
        "corrected": ("outcome", "corrected"),
        "overwritten": ("row", "with inputs corrected"),
        "erased": ("row", "erased"),
    }
    said = [
        f"{count:,} {noun}{'s' * (count != 1)} {what}"
        for name, (noun, what) in words.items()
        if (count := sum(getattr(part, name) for part in change.parts))
    ]
    columns = dict.fromkeys(name for part in change.parts for name in part.columns)
    said += [f"new values of {', '.join(columns):.200}"] * bool(columns)
    return "a batch retracted" if change.retracted else ", ".join(said) or "no row of a test set changed"


def holds(state: LedgerState, inputs: Inputs, observed: Observed) -> Iterator[Reason]:
    """Why a check that passes on these records must wait for a person."""
    failed = Measured((Assessment(observed.uncorrected),)).failed_checks
    if rows.uncorrected(state, inputs) and (failed or not observed.uncorrected):
        listed = [
            f"{asker_of(each)} in entry {entry} ({summary(each)}: {each.reason:.200})"
            for entry, each in corrections_of(state, inputs).items()
        ]
        who = f"by {'; '.join(listed[-_CHANGES_TOLD:])}" if listed else "in a revision of the plan"
        then = f"fails {', '.join(map(titled, failed))}" if failed else "could not be worked out"
        yield Reason(
            CORRECTED,
            f"Records were changed after they had been read, {who}. On the records as they were, this check "
            f"{then}. Confirm that the changes were made without regard to any model. Then run `medagentrx "
            "approve`.",
        )
    if doubted := doubted_outcomes(state, inputs):
        yield Reason(
            CORRECTED,
            "It reads outcomes that were accepted in spite of a doubt: "
            f"{next(iter(doubted.values())).message} "
            "Confirm that they are right. Then run `medagentrx approve`.",
        )


def doubted_outcomes(state: LedgerState, inputs: Inputs) -> dict[str, Doubt]:
    """The parts that are read whose outcomes were accepted in spite of a doubt."""
    sources = [(batch.inputs.fingerprints, batch.accepted) for batch in state.batches.values()]
    sources += [(change.fingerprints, change.accepted) for change in state.changes.values()]
    return {
        part: doubt
        for parts, accepted in sources
        for doubt in accepted
        for part in parts
        if doubt.of_outcomes and part in inputs.fingerprints
    }
