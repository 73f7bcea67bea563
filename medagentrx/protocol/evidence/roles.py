"""Each kind of table that an evaluation reads, checked and turned into evidence."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.criteria.protocol import Needs
from medagentrx.errors import InputError
from medagentrx.outcomes.cohort import MAX_LEVELS
from medagentrx.outcomes.task import Task, rows_of, simple
from medagentrx.plan.model import Plan
from medagentrx.protocol.evidence.pieces import Evidence, pack_labels, unpack
from medagentrx.protocol.evidence.references import Inputs, ManifestRef, ScoresRef, SetRef
from medagentrx.stats.arrays import Floats, Ints
from medagentrx.tables import doubts
from medagentrx.tables.alignment import Aligner, sorted_ids
from medagentrx.tables.columns import Column, Text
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


def fingerprint(table: Table, task: Task, planned: Collection[str] = ()) -> str:
    """The SHA-256 of a table's ids and outcomes, by which a plan names a set."""
    task = task if task.settled else task.named_by_outcomes(table)
    return hashlib.sha256(outcomes_of(table, task, planned)[-1]).hexdigest()


def stored_column(
    table: Table, kind: str, name: str, rows: Ints, plan: Plan, pins: Mapping[str, str], evidence: Evidence
) -> str:
    """Store a set's `text` or `feature` column. One that method 1 pinned is read as it was then."""
    pinned = pins.get(f"{kind} {name.casefold()}")

    def was_pinned_so() -> bool:
        earlier = text_of if kind == "text" else feature_of
        return pinned is not None and evidence.add_column(_taken(earlier(table, name), rows)) == pinned

    try:
        column = grouping(table, name, plan) if kind == "text" else plan.schema.feature(table, name)
    except InputError:
        if pinned and name not in plan.identifiers and not plan.schema.declared(name) and was_pinned_so():
            return pinned
        raise
    digest = evidence.add_column(_taken(column, rows))
    return pinned if pinned and pinned != digest and was_pinned_so() else digest


def read_set(
    table: Table,
    plan: Plan,
    task: Task,
    needs: Needs,
    evidence: Evidence,
    pins: Callable[[str], Mapping[str, str]],
    *,
    other_features: bool = False,
    whole: bool = True,
) -> tuple[SetRef, Text]:
    """A custodian's set, and its ids in order. `task` is settled, and `pins` gives a set's pinned columns.

    A batch of added patients is not `whole`: it is only ever measured together with other rows.
    """
    ids, order, y, packed = outcomes_of(table, task, plan.fingerprints)
    if whole:
        task.require_usable(table, y)
    task.require_measurable(table, y, plan.metrics)
    weights = evidence.add_column(weights_of(table, plan.weight_by)[order]) if plan.weight_by else None
    ref = SetRef(evidence.add(packed), weights=weights, endpoints=task.names)

    def stored(kind: str, names: Iterable[str]) -> dict[str, str]:
        return {
            name: stored_column(table, kind, name, order, plan, pins=pins(ref.labels), evidence=evidence)
            for name in names
        }

    ref, every = replace(ref, keys=stored("text", needs.keys)), needs.all_features or needs.training_features
    named = {table.header(name) for name in needs.features}
    rest = (
        [n for n in feature_names(table, plan) if table.header(n) not in named]
        if every or other_features
        else []
    )
    if every:
        return replace(ref, features=stored("feature", [*needs.features, *rest]), every_feature=True), ids
    rest = [name for name in rest if is_readable(table, name)]
    return replace(
        ref, features=stored("feature", needs.features), other_features=stored("feature", rest)
    ), ids


def _stored(scores: Floats, rows: Ints, evidence: Evidence) -> str:
    scores = rows_of(scores, rows)
    scores += 0.0  # -0.0 and 0.0 are one score, and must have one digest
    return evidence.add_column(scores)


def read_scores(table: Table, rows: Ints, task: Task, evidence: Evidence) -> ScoresRef:
    """A model's scores for those rows of its table."""
    return ScoresRef(_stored(task.read_scores(table), rows, evidence), table.sha256)


def read_controls(table: Table, rows: Ints, task: Task, needs: Needs, evidence: Evidence) -> dict[str, str]:
    """The refits' scores for those rows of the candidate's table, by name."""
    if missing := [name for name in needs.controls if name not in table]:
        raise table.complain(
            f"lacks {len(missing)} of the refits that the plan's validators read, first `{missing[0]}`. "
            "Make the table with `medagentrx.honest.run_controls`, under this plan."
        )
    return {name: _stored(simple(task).read_scores(table, name), rows, evidence) for name in needs.controls}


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


def read_manifest(
    table: Table, plan: Plan, needs: Needs, test_set: SetRef, evidence: Evidence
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

    return ManifestRef(
        table.rows,
        table.sha256,
        {name: evidence.add_column(key(name)) for name in needs.training_keys},
        {name: evidence.add_column(feature(name)) for name in names},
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
    ref = SetRef(
        evidence.add(pack_labels(ids, labels[0], task)),
        {name: evidence.add_column(column) for name, column in keys.items()},
        {name: evidence.add_column(column) for name, column in features.items()},
        weights=evidence.add_column(weights[0]) if weights else None,
        endpoints=task.names,
    )
    scored = {role: read_scores(table, rows[role], task, evidence) for role, table in tables.items()}
    return Inputs(ref, scored["previous"], scored.get("anchor"), scored["candidate"])
