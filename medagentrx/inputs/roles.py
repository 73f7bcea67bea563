"""Each kind of table that an evaluation reads, checked and turned into evidence."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from medagentrx.criteria.protocol import Needs
from medagentrx.data.cohort import MAX_LEVELS
from medagentrx.data.task import Task, rows_of, simple
from medagentrx.errors import InputError
from medagentrx.inputs.evidence import Evidence, pack_labels
from medagentrx.inputs.references import Inputs, ManifestRef, ScoresRef, SetRef
from medagentrx.plan.model import Plan
from medagentrx.stats.arrays import Floats, Ints
from medagentrx.tables.alignment import Aligner, sorted_ids
from medagentrx.tables.columns import Column, Text
from medagentrx.tables.table import Table, plain
from medagentrx.tables.values import feature_of, ids_of, is_readable, text_of, weights_of


def _identifiers(plan: Plan) -> tuple[str, ...]:
    return (*plan.forbid_overlap_on, *filter(None, [plan.cluster_by]))


def _key(table: Table, column: str, plan: Plan) -> Text:
    return ids_of(table, column) if column in _identifiers(plan) else text_of(table, column)


def grouping(table: Table, column: str, plan: Plan) -> Text:
    """A key column of a set: patients, or the levels of a subgroup."""
    values = _key(table, column, plan)
    subgroup = plan.subgroups is not None and column in plan.subgroups.by
    if (subgroup or column not in _identifiers(plan)) and pc.count_distinct(values).as_py() > MAX_LEVELS:
        raise table.complain(f"has over {MAX_LEVELS} levels of `{column}`. Group it into bands first.")
    return values


def feature_names(table: Table, plan: Plan) -> list[str]:
    """The columns that are no id, label, score or weight."""
    others = {"row_id", *map(plain, _identifiers(plan))}
    names = (name for name in table.columns if plain(name) not in others and not plan.holds_labels(name))
    return [name for name in names if is_readable(table, name)]


def _taken(column: Column, rows: Ints) -> Column:
    return column.take(rows)


def fingerprint(table: Table, task: Task) -> str:
    """The SHA-256 of a table's ids and outcomes, by which a plan names a set."""
    (ids, order), task = sorted_ids(table), task if task.settled else task.named_by_outcomes(table)
    return hashlib.sha256(pack_labels(ids, rows_of(task.read_outcomes(table), order), task)).hexdigest()


def read_set(
    table: Table, plan: Plan, task: Task, needs: Needs, evidence: Evidence, *, other_features: bool = False
) -> tuple[SetRef, Text]:
    """A custodian's set, and its ids in order. `task` is the plan's, settled."""
    ids, order = sorted_ids(table)
    task.require_usable(table, y := task.read_outcomes(table), plan.metrics)
    weights = evidence.add_column(weights_of(table, plan.weight_by)[order]) if plan.weight_by else None
    ref = SetRef(
        evidence.add(pack_labels(ids, rows_of(y, order), task)), weights=weights, endpoints=task.names
    )
    keys = {name: evidence.add_column(_taken(grouping(table, name, plan), order)) for name in needs.keys}
    every = needs.all_features or needs.training_features
    named = {plain(name): name for name in needs.features}
    rest = [n for n in feature_names(table, plan) if plain(n) not in named] if every or other_features else []

    def features(names: Iterable[str]) -> dict[str, str]:
        return {name: evidence.add_column(_taken(feature_of(table, name), order)) for name in names}

    if every:
        return replace(ref, keys=keys, features=features([*needs.features, *rest]), every_feature=True), ids
    return replace(ref, keys=keys, features=features(needs.features), other_features=features(rest)), ids


def _stored(scores: Floats, rows: Ints, evidence: Evidence) -> str:
    scores = rows_of(scores, rows)
    scores += 0.0  # -0.0 and 0.0 are one score, and must have one digest
    return evidence.add_column(scores)


def read_scores(table: Table, rows: Ints, task: Task, evidence: Evidence) -> ScoresRef:
    """A model's scores for those rows of its table."""
    return ScoresRef(_stored(task.read_scores(table), rows, evidence), table.sha256)


def read_controls(table: Table, rows: Ints, task: Task, needs: Needs, evidence: Evidence) -> dict[str, str]:
    if missing := [name for name in needs.controls if name not in table]:
        raise table.complain(
            f"lacks {len(missing)} of the refits that the plan's validators read, first `{missing[0]}`. "
            "Make the table with `medagentrx.honest.run_controls`, under this plan."
        )
    return {name: _stored(simple(task).read_scores(table, name), rows, evidence) for name in needs.controls}


def read_manifest(
    table: Table, plan: Plan, needs: Needs, test_set: SetRef, evidence: Evidence
) -> ManifestRef:
    shared = {plain(name): name for name in (*test_set.features, *test_set.other_features)}
    names = [
        shared.get(plain(name), name)
        for name in (feature_names(table, plan) if shared or needs.training_features else ())
        if needs.training_features or plain(name) in shared
    ]
    if needs.training_features and not names:
        raise table.complain("has no feature columns, and the plan's validators read them. Add them.")
    return ManifestRef(
        table.rows,
        table.sha256,
        {name: evidence.add_column(_key(table, name, plan)) for name in needs.training_keys},
        {name: evidence.add_column(feature_of(table, name)) for name in names},
        evidence.add_column(simple(plan.outcome).read_outcomes(table)) if needs.training_labels else None,
        evidence.add_column(simple(plan.outcome).read_scores(table)) if needs.training_scores else None,
    )


def read_validation(
    tables: Mapping[str, Table], plan: Plan, task: Task, needs: Needs, locked: Aligner, evidence: Evidence
) -> Inputs:
    """The agent's own rows: those of its `candidate` table. Labels and subgroups may be in any table."""
    candidate, named = tables["candidate"], "`, `".join(task.outcome_columns)
    ids, order = sorted_ids(candidate)
    locked.refuse_shared(ids, candidate.name)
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
    features = {n: _taken(feature_of(t, n), places) for n in needs.features for t, places in holding(n)[:1]}
    ref = SetRef(
        evidence.add(pack_labels(ids, labels[0], task)),
        {name: evidence.add_column(column) for name, column in keys.items()},
        {name: evidence.add_column(column) for name, column in features.items()},
        weights=evidence.add_column(weights[0]) if weights else None,
        endpoints=task.names,
    )
    scored = {role: read_scores(table, rows[role], task, evidence) for role, table in tables.items()}
    return Inputs(ref, scored["previous"], scored.get("anchor"), scored["candidate"])
