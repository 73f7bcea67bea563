"""Each kind of table that an evaluation reads, checked and turned into evidence."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.criteria.protocol import Needs
from medagentrx.errors import InputError
from medagentrx.outcomes.cohort import MAX_LEVELS
from medagentrx.outcomes.task import Task, rows_of, simple
from medagentrx.plan.model import Plan
from medagentrx.protocol.evidence.erased import Erased
from medagentrx.protocol.evidence.pieces import Evidence, blanked, pack, pack_labels, salted, unpack
from medagentrx.protocol.evidence.references import Inputs, ManifestRef, ScoresRef, SetRef
from medagentrx.stats.arrays import Bools, Floats, Ints
from medagentrx.tables import doubts
from medagentrx.tables.alignment import Aligner, sorted_ids
from medagentrx.tables.columns import Column, Columns, Text
from medagentrx.tables.table import Table, plain
from medagentrx.tables.types import as_numbers, cells_of, measurements_of, misfits, type_of, type_of_text
from medagentrx.tables.values import (
    feature_of,
    ids_of,
    is_readable,
    refuse_durations,
    refuse_rows,
    text_of,
    weights_of,
    written,
)


def grouping(table: Table, column: str, plan: Plan) -> Text:
    """A key column of a set: patients, or the levels of a subgroup."""
    values = ids_of(table, column) if column in plan.identifiers else plan.schema.levels(table, column)
    subgroup = column in (plan.sites, *(plan.subgroups.by if plan.subgroups else ()))
    if (subgroup or column not in plan.identifiers) and pc.count_distinct(values).as_py() > MAX_LEVELS:
        raise table.complain(f"has over {MAX_LEVELS} levels of `{column}`. Group it into bands first.")
    return values


def feature_names(table: Table, plan: Plan) -> list[str]:
    """The columns that are no id, label, score or weight. One that stands twice is listed, to be refused."""
    others = {table.header(name) for name in ("row_id", *plan.identifiers)}
    names = (
        name for name in table.columns if table.header(name) not in others and not plan.holds_labels(name)
    )
    return [name for name in names if is_readable(table, name) or _is_ambiguous(table, name)]


def _is_ambiguous(table: Table, column: str) -> bool:
    return sum(plain(header) == plain(column) for header in table.headers) > 1


def _taken(column: Column, rows: Ints) -> Column:
    return column.take(rows)


def outcomes_of(table: Table, task: Task, planned: Collection[str] = ()) -> tuple[Text, Ints, Floats, bytes]:
    """The ids in order, each one's row, the outcomes, and the text of the fingerprint.

    A float32 is the decimal that a CSV file of it holds, unless the plan pins the set without that.
    """
    ids, order = sorted_ids(table)
    y = task.read_outcomes(table)
    packed = pack_labels(ids, rows_of(y, order), task)
    narrow = [name for name in task.outcome_columns if table.column(name).type == pa.float32()]
    if not narrow or hashlib.sha256(packed).hexdigest() in planned:
        return ids, order, y, packed
    for name in narrow:
        table.replace(name, written(table, name))
    return outcomes_of(table, task, planned)


def read_outcomes(table: Table, task: Task) -> Floats:
    """The outcomes of a table that no plan pins. A float32 is the decimal that a CSV file of it holds."""
    for name in (name for name in task.outcome_columns if table.column(name).type == pa.float32()):
        table.replace(name, written(table, name))
    return task.read_outcomes(table)


def fingerprint(table: Table, task: Task, planned: Collection[str] = ()) -> str:
    """The SHA-256 of a table's ids and outcomes, by which a plan names a set."""
    task = task if task.settled else task.named_by_outcomes(table)
    return hashlib.sha256(outcomes_of(table, task, planned)[-1]).hexdigest()


def is_personal(plan: Plan, kind: str, name: str) -> bool:
    """Whether an erasure destroys that column's values. A subgroup stays, since answers rest on it."""
    return kind == "feature" or (name in plan.identifiers and name not in plan.strata)


@dataclass(frozen=True)
class ColumnStore:
    """Stores the columns of one part. `pins` are the digests that the ledger has for them."""

    plan: Plan
    evidence: Evidence
    salt: bytes
    pins: Mapping[str, str]
    arranged: Callable[[Column], Column]
    """Puts a column of the table in the part's order."""

    def add(self, table: Table, kind: str, name: str) -> str:
        """Store a `text` or `feature` column. One that method 1 pinned is read as it was then."""
        plan, pinned = self.plan, self.pins.get(f"{kind} {name.casefold()}")

        def stored(column: Column) -> str:
            return self.evidence.add_column(self.arranged(column), self.salt * is_personal(plan, kind, name))

        def was_pinned_so() -> bool:
            return (
                pinned is not None
                and stored((text_of if kind == "text" else feature_of)(table, name)) == pinned
            )

        try:
            digest = stored(
                grouping(table, name, plan) if kind == "text" else plan.schema.feature(table, name)
            )
        except InputError:
            if pinned and name not in plan.identifiers and not plan.schema.declared(name) and was_pinned_so():
                return pinned
            raise
        return pinned if pinned and pinned != digest and was_pinned_so() else digest

    def add_weights(self, table: Table) -> str | None:
        """Store the sampling weights, if the plan has any. An erased row stands for just itself."""
        by = self.plan.weight_by
        return (
            self.evidence.add_column(np.nan_to_num(self.arranged(weights_of(table, by)), nan=1))
            if by
            else None
        )

    def read(
        self, ref: SetRef, table: Callable[[], Table], needs: Needs, *, others: bool, trusted: bool
    ) -> SetRef:
        """`ref` with the columns that `needs` names and, with `others`, all further features.

        If the pins are `trusted`, the table is opened only for a column that has none.
        """
        held = self.pins if trusted else {}

        def stored(kind: str, names: Iterable[str]) -> dict[str, str]:
            return {
                name: held.get(f"{kind} {name.casefold()}") or self.add(table(), kind, name) for name in names
            }

        weights = (held.get("sampling weights") or self.add_weights(table())) if self.plan.weight_by else None
        ref = replace(ref, keys=stored("text", needs.keys), weights=weights)
        every, rest = needs.all_features or needs.training_features, []
        if every or others:
            named = {table().header(name) for name in needs.features}
            rest = [name for name in feature_names(table(), self.plan) if table().header(name) not in named]
        if every:
            return replace(ref, features=stored("feature", [*needs.features, *rest]), every_feature=True)
        rest = [name for name in rest if is_readable(table(), name)]
        return replace(
            ref, features=stored("feature", needs.features), other_features=stored("feature", rest)
        )


def _stored(scores: Floats, rows: Ints, aligner: Aligner, evidence: Evidence) -> str:
    scores = rows_of(scores, rows)
    scores += 0.0  # -0.0 and 0.0 are one score, and must have one digest
    return evidence.add_column(aligner.whole(scores))


def read_scores(table: Table, aligner: Aligner, task: Task, evidence: Evidence) -> ScoresRef:
    """A model's scores for the rows of a set."""
    rows = aligner.rows_in(table)
    return ScoresRef(_stored(task.read_scores(table), rows, aligner, evidence), table.sha256)


def read_controls(
    table: Table, aligner: Aligner, task: Task, needs: Needs, evidence: Evidence
) -> dict[str, str]:
    """The refits' scores in the candidate's table, for the rows of a set, by name."""
    if missing := [name for name in needs.controls if name not in table]:
        raise table.complain(
            f"lacks {len(missing)} of the refits that the plan's validators read, first `{missing[0]}`. "
            "Make the table with `medagentrx.honest.run_controls`, under this plan."
        )
    rows = aligner.rows_in(table)
    return {
        name: _stored(simple(task).read_scores(table, name), rows, aligner, evidence)
        for name in needs.controls
    }


def _training_feature(table: Table, name: str, plan: Plan, locked: bytes | None, needed: bool) -> Column:
    """Read as the test set's column of that name is. `locked` is the evidence of that."""
    if needed and locked is not None:
        refuse_durations(table, name)
    if locked is None or plan.schema.declared(name):
        return plan.schema.feature(table, name)
    if not isinstance(theirs := unpack(locked), np.ndarray):
        return plan.schema.feature(table, name, type_of_text(theirs))
    if type_of(table, name) == "number":
        return plan.schema.feature(table, name, "number")
    words = misfits(text := measurements_of(table, name))
    fix = "The test set has numbers there, so the two cannot be compared. Write it as the test set does."
    if 2 * words.sum() <= table.rows:  # a word is a gap, but `(12.5)` or `5 mg` is a value
        refuse_rows(table, name, words & ~np.isnan(as_numbers(text)) & needed, "is not a plain number", fix)
        return plan.schema.feature(table, name, "number")
    refuse_rows(table, name, words & needed, "is not a number", fix)
    return plan.schema.feature(table, name)


def _stored_together(
    keys: Columns, features: Columns, gone: Bools, plan: Plan, evidence: Evidence
) -> tuple[dict[str, str], dict[str, str]]:
    """The columns of an agent's table, without the rows of erased patients.

    Their salt is a hash of them all. So a table is stored once, and no value can be guessed alone.
    """
    if gone.any():
        keys = {n: blanked(c, gone, "submitted" if n in plan.identifiers else None) for n, c in keys.items()}
        features = {name: blanked(column, gone) for name, column in features.items()}
    packed = [{name: pack(column) for name, column in part.items()} for part in (keys, features)]
    salt = hashlib.sha256(b"salt")
    for data in (data for part in packed for data in part.values()):
        salt.update(data)
    first, second = (
        {name: evidence.add(salted(data, salt.digest())) for name, data in part.items()} for part in packed
    )
    return first, second


def read_manifest(
    table: Table, plan: Plan, needs: Needs, test_set: SetRef, evidence: Evidence, erased: Erased
) -> ManifestRef:
    """The training rows' columns that the plan reads, with features under the test set's names for them."""
    locked = {**test_set.other_features, **test_set.features}
    shared = {table.header(name): name for name in locked if name in table}
    names = {
        shared.get(table.header(name), name): None
        for name in (feature_names(table, plan) if shared or needs.training_features else ())
        if needs.training_features or (table.header(name) in shared and is_readable(table, name))
    }
    if needs.training_features and not names:
        raise table.complain("has no feature columns, and the plan's validators read them. Add them.")

    def feature(name: str) -> Column:
        theirs = evidence(locked[name]) if name in locked else None
        return _training_feature(table, name, plan, theirs, needs.training_features)

    def key(name: str) -> Text:
        if name in plan.identifiers:
            return ids_of(table, name)
        refuse_durations(table, name)
        doubts.refuse_any(table, [*doubts.of_zones(table, name)])
        if plan.schema.declared(name) == "number":
            return (
                plan.schema.levels(table, name) if table.is_labelled(name) else measurements_of(table, name)
            )
        return written(table, name) if plan.schema.declared(name) == "code" else cells_of(table, name)

    keys, features = (
        {name: key(name) for name in needs.training_keys},
        {name: feature(name) for name in names},
    )
    gone = erased.rows_in(table, plan)
    return ManifestRef(
        table.rows,
        table.sha256,
        *_stored_together(keys, features, gone, plan, evidence),
        evidence.add_column(simple(plan.outcome).read_outcomes(table)) if needs.training_labels else None,
        evidence.add_column(simple(plan.outcome).read_scores(table)) if needs.training_scores else None,
    )


def read_validation(
    tables: Mapping[str, Table],
    plan: Plan,
    task: Task,
    needs: Needs,
    locked: Iterable[Aligner],
    evidence: Evidence,
    erased: Erased,
) -> Inputs:
    """The agent's own rows: those of its `candidate` table. Labels and subgroups may be in any table."""
    candidate, named = tables["candidate"], "`, `".join(task.outcome_columns)
    ids, order = sorted_ids(candidate)
    for part in locked:
        part.refuse_shared(ids, candidate.name)
    aligner = Aligner(ids, "validation candidate")
    rows = {role: order if role == "candidate" else aligner.rows_in(table) for role, table in tables.items()}

    def holding(column: str) -> list[tuple[Table, Ints]]:
        return [(table, rows[role]) for role, table in tables.items() if column in table]

    labels = [rows_of(task.read_outcomes(t), places) for t, places in holding(task.outcome_columns[0])]
    if not labels:
        raise InputError(
            f"Neither validation table has a column `{named}`. Add your own labels to one of them."
        )
    spread = np.ptp(np.nan_to_num(labels, nan=-1.0), axis=0).reshape(len(ids), -1)
    if differing := int(np.count_nonzero(spread.any(axis=1))):
        raise InputError(
            f"The validation tables disagree on `{named}` in {differing:,} rows. Keep it in one."
        )
    # The agent's rows may be no sample at all, and then need no weights.
    weights = [
        weights_of(t, by)[places] for by in filter(None, [plan.weight_by]) for t, places in holding(by)
    ]
    keys = {n: _taken(grouping(t, n, plan), places) for n in needs.keys for t, places in holding(n)[:1]}
    features = {
        n: _taken(plan.schema.feature(t, n), places) for n in needs.features for t, places in holding(n)[:1]
    }
    gone = np.any([erased.rows_in(table, plan)[rows[role]] for role, table in tables.items()], axis=0)
    ref = SetRef(
        evidence.add(pack_labels(blanked(ids, gone, "submitted") if gone.any() else ids, labels[0], task)),
        *_stored_together(keys, features, gone, plan, evidence),
        weights=evidence.add_column(weights[0]) if weights else None,
        endpoints=task.names,
    )
    scored = {
        role: ScoresRef(_stored(task.read_scores(table), rows[role], aligner, evidence), table.sha256)
        for role, table in tables.items()
    }
    return Inputs(ref, scored["previous"], scored.get("anchor"), scored["candidate"])
