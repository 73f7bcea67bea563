"""Each kind of table that an evaluation reads, checked and turned into evidence."""

import hashlib
from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow.compute as pc

from medagentrx.criteria.protocol import Needs
from medagentrx.data.cohort import MAX_LEVELS
from medagentrx.errors import InputError
from medagentrx.inputs.evidence import Evidence, pack_labels
from medagentrx.inputs.references import Inputs, ManifestRef, ScoresRef, SetRef
from medagentrx.plan.model import Plan
from medagentrx.stats.arrays import Ints
from medagentrx.tables.alignment import Aligner, sorted_ids
from medagentrx.tables.columns import Column, Text
from medagentrx.tables.table import Table, plain
from medagentrx.tables.values import feature_of, ids_of, is_readable, labels_of, scores_of, text_of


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
    others = {"row_id", "y_true", "y_score", *map(plain, _identifiers(plan))}
    return [name for name in table.columns if plain(name) not in others and is_readable(table, name)]


def _taken(column: Column, rows: Ints) -> Column:
    return column.take(rows)


def fingerprint(table: Table, *, binary: bool) -> str:
    ids, order = sorted_ids(table)
    return hashlib.sha256(pack_labels(ids, labels_of(table, binary=binary)[order], binary=binary)).hexdigest()


def read_set(
    table: Table, plan: Plan, needs: Needs, evidence: Evidence, *, other_features: bool = False
) -> tuple[SetRef, Text]:
    """A custodian's set, and its ids in order."""
    binary = plan.task == "binary"
    ids, order = sorted_ids(table)
    labels = evidence.add(pack_labels(ids, labels_of(table, binary=binary)[order], binary=binary))
    keys = {name: evidence.add_column(_taken(grouping(table, name, plan), order)) for name in needs.keys}
    every = needs.all_features or needs.training_features
    named = {plain(name): name for name in needs.features}
    rest = [n for n in feature_names(table, plan) if plain(n) not in named] if every or other_features else []

    def features(names: Iterable[str]) -> dict[str, str]:
        return {name: evidence.add_column(_taken(feature_of(table, name), order)) for name in names}

    if every:
        return SetRef(labels, keys, features([*needs.features, *rest]), every_feature=True), ids
    return SetRef(labels, keys, features(needs.features), features(rest)), ids


def read_scores(
    table: Table, rows: Ints, plan: Plan, evidence: Evidence, column: str = "y_score"
) -> ScoresRef:
    scores = scores_of(table, column, binary=plan.task == "binary").take(rows)
    scores += 0.0  # -0.0 and 0.0 are one score, and must have one digest
    return ScoresRef(evidence.add_column(scores), table.sha256)


def read_controls(table: Table, rows: Ints, plan: Plan, needs: Needs, evidence: Evidence) -> dict[str, str]:
    if missing := [name for name in needs.controls if name not in table]:
        raise table.complain(
            f"lacks {len(missing)} of the refits that the plan's validators read, first `{missing[0]}`. "
            "Make the table with `medagentrx.honest.run_controls`, under this plan."
        )
    return {name: read_scores(table, rows, plan, evidence, name).scores for name in needs.controls}


def read_manifest(
    table: Table, plan: Plan, needs: Needs, test_set: SetRef, evidence: Evidence
) -> ManifestRef:
    binary = plan.task == "binary"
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
        evidence.add_column(labels_of(table, binary=binary)) if needs.training_labels else None,
        evidence.add_column(scores_of(table, binary=binary)) if needs.training_scores else None,
    )


def read_validation(
    tables: Mapping[str, Table], plan: Plan, needs: Needs, locked: Aligner, evidence: Evidence
) -> Inputs:
    """The agent's own rows: those of its `candidate` table. Labels and subgroups may be in any table."""
    binary, candidate = plan.task == "binary", tables["candidate"]
    ids, order = sorted_ids(candidate)
    locked.refuse_shared(ids, candidate.name)
    aligner = Aligner(ids, "validation candidate")
    rows = {role: order if role == "candidate" else aligner.rows_in(table) for role, table in tables.items()}

    def holding(column: str) -> list[tuple[Table, Ints]]:
        return [(table, rows[role]) for role, table in tables.items() if column in table]

    labels = [labels_of(table, binary=binary)[places] for table, places in holding("y_true")]
    if not labels:
        raise InputError(
            "Neither validation table has a column `y_true`. Add your own labels to one of them."
        )
    if differing := int(np.count_nonzero(np.ptp(labels, axis=0))):
        raise InputError(f"The validation tables disagree on `y_true` in {differing:,} rows. Keep it in one.")
    keys = {n: _taken(grouping(t, n, plan), places) for n in needs.keys for t, places in holding(n)[:1]}
    features = {n: _taken(feature_of(t, n), places) for n in needs.features for t, places in holding(n)[:1]}
    ref = SetRef(
        evidence.add(pack_labels(ids, labels[0], binary=binary)),
        {name: evidence.add_column(column) for name, column in keys.items()},
        {name: evidence.add_column(column) for name, column in features.items()},
    )
    scored = {role: read_scores(table, rows[role], plan, evidence) for role, table in tables.items()}
    return Inputs(ref, scored["previous"], scored.get("anchor"), scored["candidate"])
