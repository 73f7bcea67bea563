"""Reading a table of outcomes and inputs for patients whom the study holds already."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import get_close_matches

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.criteria.protocol import Needs
from medagentrx.criteria.suite import Rules
from medagentrx.errors import InputError
from medagentrx.outcomes.graded import GradedTask
from medagentrx.outcomes.task import columns_of, stacked
from medagentrx.outcomes.texts import TextTask
from medagentrx.protocol import changes
from medagentrx.protocol.changes import Outcomes
from medagentrx.protocol.evidence.references import SetRef, Version
from medagentrx.protocol.evidence.roles import feature_names
from medagentrx.protocol.records import Change, Doubt, PartChange
from medagentrx.protocol.state import LedgerState
from medagentrx.stats.arrays import Bools, Floats, Ints
from medagentrx.store.clock import today
from medagentrx.store.files import file_columns, require_whole
from medagentrx.store.scores import Store
from medagentrx.study.data.incoming import Incoming, earlier_sets
from medagentrx.study.data.review import Review
from medagentrx.tables.alignment import sorted_ids
from medagentrx.tables.columns import Column
from medagentrx.tables.files import File
from medagentrx.tables.table import Table, loose
from medagentrx.tables.types import type_of_text
from medagentrx.tables.values import blank_rows, ids_of, refuse_rows, weights_of, written

_MOST_CORRECTED, _FEW = 0.2, 30
"""Past this share of a part's outcomes, and this many, corrections are more likely another coding or unit."""
_ONLY_ADDS = "Outcomes or inputs that have arrived since."


@dataclass(frozen=True, eq=False)
class _Match:
    """The rows of a part that the table has."""

    part: str
    version: Version
    rows: Ints
    """Their places in the table."""
    kept: Ints
    """Their places in the part's kept table, which has no erased row."""
    places: Ints
    """Their places in the part."""


def _is_blank(column: Column) -> Bools:
    return np.isnan(column) if isinstance(column, np.ndarray) else np.asarray(column.is_null())


def _differ(old: Column, new: Column) -> Bools:
    """A blank in the table is no news, so it leaves the study's value as it is."""
    if isinstance(new, np.ndarray):
        return np.asarray(~np.isnan(new) & ~np.isclose(old, new, rtol=1e-6, atol=0))
    return np.asarray(pc.and_(new.is_valid(), pc.not_equal(old, new).fill_null(True)))


def _digests(cells: Column) -> Column:
    return pa.array(
        [cell and File.of(cell).sha256 for cell in pa.array(cells).to_pylist()], pa.large_string()
    )


def _grades_on(state: LedgerState, part: str) -> set[str]:
    """Those of each release, and of each candidate whose check may yet be worked out again."""
    pins, results = state.pins[part], (*state.passed.values(), *(each.result for each in state.held.values()))
    read = (each for result in results for each in result.inputs.parts if each.test_set.labels == part)
    refs = [
        pins.anchor,
        *(ref for each in read for ref in (each.candidate, each.previous, each.anchor, each.best)),
    ]
    return {*pins.lineage, *(ref.regraded(pins.regraded).scores for ref in refs if ref)}


class UpdateReader:
    """One table of updates. Every set and batch must be pinned."""

    def __init__(self, rules: Rules, sets: Store, state: LedgerState, given: Incoming) -> None:
        self._sets, self._state, self._given, self._plan = sets, state, given, rules.plan
        needs = sets.with_inputs(state, Needs.of_all([rules.look.needs, rules.check.needs]), True)
        self._read = (*needs.keys, *needs.features)
        self._references = sets.task().outcome_columns * isinstance(sets.task(), GradedTask)
        self.review, self.messages = Review(sets, state), list[str]()
        table = given.opened(sets, state, "table of updates")
        sorted_ids(table)  # which refuses a repeat
        if (gone := sets.erased(state).rows_in(table, self._plan)).any():
            self.messages.append(f"{gone.sum():,} of its rows are an erased patient's, and were passed over.")
            table = table.take(np.flatnonzero(~gone))
        self.name, self._table, self._matches = table.name, table, self._located(table)

    def _located(self, table: Table) -> list[_Match]:
        state, ids, found = self._state, ids_of(table), []
        unknown = np.ones(table.rows, dtype=np.bool_)
        current = [p for p in (*self._plan.sets.values(), *state.batches) if p not in state.retracted]
        # The model in service may rest on a set that a renewal has put aside.
        earlier = [*earlier_sets(state, self._plan)]
        for part in dict.fromkeys((*current, *earlier)):
            if part in earlier[:1]:  # a later set may have reused the ids of these
                ids = pc.if_else(unknown, ids, None)
            aligner = self._sets.aligner(state, part)
            at = pc.index_in(aligner.ids, value_set=ids)
            if at.null_count < len(at):
                rows, kept = np.asarray(at.drop_null(), dtype=np.intp), np.flatnonzero(at.is_valid())
                places = kept if aligner.present is None else np.flatnonzero(aligner.present)[kept]
                twice = np.zeros(table.rows, dtype=np.bool_)
                twice[rows] = ~unknown[rows]
                refuse_rows(table, "row_id", twice, "is in two of the study's sets", "It names no one row.")
                unknown[rows] = False
                found.append(_Match(part, self._sets.version_of(state, part), rows, kept, places))
        fix = (
            "Write the ids as the study has them. New patients, and those of a retracted batch, come in by "
            "`medagentrx data add`."
        )
        refuse_rows(table, "row_id", unknown, "is not in the study", fix)
        return found

    def _outcomes(self, before: dict[str, Outcomes]) -> Floats | None:
        """Those that the table reports, with NaN for none. An outcome's column that it lacks is kept."""
        table, task = self._table, self._sets.task()
        if not (given := [name for name in task.outcome_columns if name in table]):
            usual = (name for role in task.outcome_columns for name in task.usual_names.get(role, ()))
            for name in (
                name for name in usual if name in table and loose(name) not in map(loose, self._read)
            ):
                raise table.complain(
                    f"has `{table.header(name)}`, and no `{task.outcome_columns[-1]}`. If it is that "
                    "outcome, "
                    f"say `--rename {table.header(name)}={task.outcome_columns[-1]}`. If not, leave it out."
                )
            return None
        self.review.of_words(table, self._given.event_label)
        silent = np.all([blank_rows(table, name) for name in given], axis=0)
        for place, name in enumerate(task.outcome_columns):
            if name not in given:
                held = np.full(table.rows, np.nan)
                for each in self._matches:
                    held[each.rows] = columns_of(before[each.part].reported)[place][each.places]
                table.replace(name, pa.array(held, mask=np.isnan(held) | silent))
        recoded = task.outcome_columns[-1] not in given and self._plan.schema.event_label
        return replace(self._given, event_label="1" if recoded else self._given.event_label).outcomes(
            self._sets, table
        )[0]

    def change(self) -> Change:
        """The entry, before `changes.completed` has worked out what follows from it."""
        sets, state, given, table = self._sets, self._state, self._given, self._table
        before = {each.part: Outcomes.of(sets.evidence, each.version) for each in self._matches}
        y = self._outcomes(before)
        own = (*self._plan.identifiers, *filter(None, [self._plan.weight_by]))
        names = [
            *feature_names(table, self._plan),
            *(n for n in own if n in table and table.header(n) != table.header("row_id")),
        ]
        self.review.respell(table, names)
        names += [name for name in self._references if name in table]
        parts = [*filter(None, (self._of_part(each, before[each.part], y, names) for each in self._matches))]
        if changed := {name for part in parts for name in part.columns}:
            filled = np.any([~blank_rows(table, name) for name in changed], axis=0)
            self.review.of_columns(table.take(np.flatnonzero(filled)), self._read, changed)
        if any(name in table for name in sets.task().given_columns):
            self.messages.append(
                "Its scores were passed over. `medagentrx data add --scored-by` mends those."
            )
        if not parts and not given.dry_run:
            raise table.complain(
                " ".join(("says nothing that the study does not hold already.", *self.messages))
            )
        if any(part.alters for part in parts) and not (given.reason or given.dry_run):
            raise table.complain(
                "contradicts what the study holds: "
                f"{changes.summary(Change('update', None, '', '', (*parts,)))}. "
                "A time that shrinks or an outcome that turns is a correction, so give a `--reason` for it."
            )
        said = given.recorded(sets, state)
        return Change(
            "update",
            given.by,
            said.reason or _ONLY_ADDS,
            today(state.time),
            tuple(parts),
            caller=given.caller,
            name=said.name,
            query=said.query,
            renames=dict(given.rename),
            accepted=tuple(self.review.doubts),
        )

    def _of_part(
        self, match: _Match, before: Outcomes, y: Floats | None, names: list[str]
    ) -> PartChange | None:
        sets, state, task = self._sets, self._state, self._sets.task()
        asked, reported = self._of_inputs(match, names), before.reported
        if y is not None:
            reported = stacked([column.copy() for column in columns_of(reported)])
            reported[match.places] = np.where(np.isnan(y[match.rows]), reported[match.places], y[match.rows])
        is_news = not np.array_equal(reported, before.reported, equal_nan=True)
        waiting = match.version.reported or not match.version.used
        if not (is_news or asked.columns or (waiting and self._given.complete)):
            return None

        label, pins = sets.label(state, match.part), state.pins[match.part]
        ref = replace(state.ref_of(match.part, self._read), weights=pins.latest.get("sampling weights"))
        scores = state.current(match.part) or next(iter(pins.lineage), None)
        adds = not np.array_equal(reported, before.tested, equal_nan=True) or not match.version.used
        gap = self.review.gap(ref, reported, before, scores, complete=self._given.complete) if adds else None
        assert asked.records.version is not None
        version = replace(asked.records.version, reported=sets.evidence.add_column(reported))
        asked = replace(asked, records=replace(asked.records, version=version), complete=adds and not gap)
        found = changes.next_version(state, task, sets.evidence, asked)

        assert found.records.version is not None
        if gap and (found.records.version.reported or not found.records.version.used):
            self.messages.append(
                f"What is new of the {label} waits, in no test or chart: {gap.rstrip('.')}. Bring the rest "
                "with another update or, if no more will come, say `--complete`."
            )
        if found.records.version.used > match.version.used:
            self.review.of_outcomes(ref, Outcomes.of(sets.evidence, found.records.version), scores)
        if found.corrected > max(_MOST_CORRECTED * match.version.rows, _FEW):
            why = (
                f"It contradicts {found.corrected:,} of the {match.version.rows:,} outcomes of the {label}. "
                "Check how the outcome is coded, and its unit."
            )
            self.review.doubts.append(Doubt(task.outcome_columns[0], why))
        return found

    def _of_inputs(self, match: _Match, names: list[str]) -> PartChange:
        """The part with its other columns updated, and each that is pinned stored anew."""
        sets, state, part, version = self._sets, self._state, match.part, match.version
        ref = SetRef(part, endpoints=sets.task().names, version=version)
        if not names:
            return PartChange(ref, uncorrected=state.pins[part].uncorrected)
        salt, table = sets.salt(state, part), sets.table_of(state, part, version)
        merged = {
            name: found for name in names if (found := self._merged(table, name, match, overwrite=True))
        }
        if not merged:
            return PartChange(ref, uncorrected=state.pins[part].uncorrected)
        for name in (name for name in merged if name in self._plan.identifiers and name in table):
            raise self._table.complain(
                f"gives another `{name}` for a row. That column says who the patient is, so it cannot "
                "change. Leave it out, and retract or erase the rows that are wrong."
            )
        for name in (name for name in merged if name not in table):
            self.messages.append(f"`{name}` is a new column of the {sets.label(state, part)}.")
            others = [each for each in table.columns if each not in self._table]
            for near in get_close_matches(name, others, 1, 0.85):
                why = f"The study has no `{name}`. If it is `{near}`, say `--rename {name}={near}`."
                self.review.doubts += {Doubt(name, why)} - {*self.review.doubts}

        def kept(version: Version, table: Table, columns: dict[str, tuple[pa.Array, Bools]]) -> Version:
            changed = {table.header(name): values for name, (values, _) in columns.items()}
            return replace(
                version, table=sets.evidence.add(sets.kept(version).with_columns(changed).packed(salt))
            )

        new, old = kept(version, table, merged), state.pins[part].uncorrected or version
        overwritten = np.any([rows for _, rows in merged.values()], axis=0)
        if old.table == version.table and not overwritten.any():
            old = new
        else:  # the uncorrected table takes only what fills a blank
            then = sets.table_of(state, part, old)
            old = kept(
                old,
                then,
                {n: found for n in merged if (found := self._merged(then, n, match, overwrite=False))},
            )
        ref = replace(ref, version=new, **dict(self._pinned_anew(part, new, [*merged])))  # type: ignore[arg-type]
        require_whole(sets.table_of(state, part, new), self._plan.files, sets.task())
        task = sets.task()  # a candidate is graded on the new records, so its comparators must be too
        graded_by = (
            *self._references,
            *(sets.grader(state, task).inputs if isinstance(task, TextTask) else ()),
        )
        grades = _grades_on(state, part) if {*map(loose, merged)} & {*map(loose, graded_by)} else ()
        regraded = {each: sets.regraded(state, ref, each) for each in sorted(grades)}
        return PartChange(
            ref,
            regraded=regraded,
            overwritten=int(overwritten.sum()),
            columns=(*map(table.header, merged),),
            uncorrected=old,
        )

    def _merged(
        self, kept: Table, name: str, match: _Match, *, overwrite: bool
    ) -> tuple[pa.Array, Bools] | None:
        """A kept column with the table's values, and the rows that had another. None if nothing changes."""
        schema, table, needed = self._plan.schema, self._table, loose(name) in map(loose, self._read)
        try:
            if name in self._plan.identifiers:
                new, old = ids_of(table, name), ids_of(kept, name) if name in kept else None
            elif name in self._references:
                new, old = written(table, name), written(kept, name)
            else:
                old = schema.feature(kept, name) if name in kept else None
                old = None if old is None or _is_blank(old).all() else old
                like = None if old is None else "number" if isinstance(old, np.ndarray) else type_of_text(old)
                new = schema.feature(
                    table, name, "level" if like == "number" and isinstance(old, pa.Array) else like
                )
        except InputError:
            if needed:
                raise
            return None
        if name == self._plan.weight_by:
            weights_of(table.take(np.flatnonzero(~_is_blank(new))), name)
        if old is None:
            old = np.full(kept.rows, np.nan) if isinstance(new, np.ndarray) else pa.nulls(kept.rows, new.type)
        ours, theirs = old.take(match.kept), new.take(match.rows)
        differs, blank = _differ(ours, theirs), _is_blank(ours)
        if not (chosen := differs & (blank | overwrite)).any():
            return None
        mask = np.zeros(kept.rows, dtype=np.bool_)
        mask[match.kept[chosen]] = True
        old, theirs = (pa.array(each, from_pandas=True) for each in (old, theirs))
        if name in file_columns(
            self._plan.files, self._sets.task()
        ):  # one that has only moved is no correction
            differs = differs & _differ(*(_digests(each) for each in (ours, theirs)))
        return pc.replace_with_mask(old, pa.array(mask), theirs.filter(chosen)), differs & ~blank

    def _pinned_anew(self, part: str, version: Version, names: list[str]) -> Iterator[tuple[str, object]]:
        """The fields of a `SetRef` for those of the columns that a plan has used."""
        sets, state, latest = self._sets, self._state, self._state.pins[part].latest
        table, store = sets.table_of(state, part, version), sets.column_store(state, part, version, {})
        headers = {table.header(name) for name in names}
        for field, kind in (("keys", "text"), ("features", "feature")):
            pinned = (key.partition(" ")[2] for key in latest if key.startswith(f"{kind} "))
            yield (
                field,
                {name: store.add(table, kind, name) for name in pinned if table.header(name) in headers},
            )
        if self._plan.weight_by in names:
            yield "weights", store.add_weights(table)
