"""The custodian's table, with its columns sorted into what is locked, what is shared and what is withheld."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.data.cohort import MAX_LEVELS
from medagentrx.stats.arrays import Floats
from medagentrx.stats.auroc import auroc
from medagentrx.stats.estimate import NotEstimable
from medagentrx.tables.alignment import sorted_ids
from medagentrx.tables.columns import MISSING_LEVEL, Column, levels_of, numbers_of
from medagentrx.tables.table import Table, plain
from medagentrx.tables.values import MISSING, feature_of, ids_of, is_readable, labels_of, scores_of, text_of

USUAL_NAMES = {
    "row_id": ("id", "rowid", "record_id", "encounter_id", "visit_id", "case_id", "patient_id", "pid"),
    "y_true": ("label", "y", "outcome", "target", "truth"),
    "y_score": ("score", "prediction", "pred", "y_pred", "probability", "prob", "proba", "y_prob", "risk"),
}
GIVES_AWAY = 0.95
_RARE = 10
_PATIENT = re.compile(r"(patient|pat|subject|subj|person)[ ._]?(id|no|nr|nbr|number|key)?|mrn|pid")


@dataclass(frozen=True)
class Columns:
    """The custodian's choices. `named` gives the table's own name for row_id, y_true and y_score."""

    named: Mapping[str, str | None] = field(default_factory=dict)
    subgroups: tuple[str, ...] = ()
    cluster_by: str | None = None
    forbid_overlap_on: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()


@dataclass(frozen=True)
class Prepared:
    """`table` is in id order: a file's own order can give labels away."""

    table: pa.Table
    features: tuple[str, ...]
    notes: tuple[str, ...]


def _find(table: Table, role: str, given: str | None, ask: Callable[[str, list[str]], str]) -> str:
    if given is None and role not in table:
        usual = [name for name in table.columns if plain(name) in USUAL_NAMES[role]]
        given = usual[0] if len(usual) == 1 else ask(role, table.columns)
    table.column(given or role)
    return given or role


def _strength(column: Column, y: Floats, binary: bool) -> float:
    """How well one column foretells the label: an AUROC either way up or, for regression, R squared."""
    if isinstance(column, np.ndarray):
        known = np.isfinite(column)
        values = np.where(known, column, column[known].min() - 1 if known.any() else 0.0)
    else:
        # Rare levels count as one. Alone each foretells its own rows; together they may be dates of death.
        codes = levels_of(column)[0]
        codes = np.where(np.bincount(codes)[codes] < _RARE, 0, codes + 1)
        values = np.bincount(codes, y)[codes] / np.bincount(codes)[codes]
    if not binary:
        return float(np.corrcoef(values, y)[0, 1] ** 2) if np.ptp(values) else 0.0
    area = auroc(y == 1, values).value
    return max(area, 1 - area)


def prepare(
    table: Table, columns: Columns, ask: Callable[[str, list[str]], str], *, binary: bool
) -> Prepared:
    names = {role: _find(table, role, columns.named.get(role), ask) for role in USUAL_NAMES}
    if len(set(map(plain, names.values()))) < len(names):
        raise table.complain("needs three different columns for the id, the label and the score. Name them.")
    ids, order = sorted_ids(table, names["row_id"])
    y = labels_of(table, names["y_true"], binary=binary)[order]
    try:
        skill = (
            auroc(y == 1, scores_of(table, names["y_score"], binary=True)[order]).value if binary else None
        )
    except NotEstimable as reason:
        raise table.complain(f"has {reason}. Lock a larger cohort.") from None
    if not np.ptp(y):
        raise table.complain(f"has one value of `{names['y_true']}` throughout. Name the outcome's column.")
    out: dict[str, Column] = {
        "row_id": ids,
        "y_true": y.astype(np.int8) if binary else y,
        "y_score": scores_of(table, names["y_score"], binary=binary)[order],
    }
    notes = [f"Ids are `{names['row_id']}`, labels `{names['y_true']}` and scores `{names['y_score']}`."]
    if skill is not None:
        notes.append(
            f"The current model's AUROC is {skill:.3f}." + " Are the scores upside down?" * (skill < 0.5)
        )
    numbered = numbers_of(ids)
    if (
        _strength(np.arange(len(y), dtype=np.float64) if numbered is None else numbered, y, binary)
        > GIVES_AWAY
    ):
        notes.append(
            "WARNING: the ids are in the order of the labels, and the agent gets them. Use random ids."
        )

    identifiers = dict.fromkeys(filter(None, (columns.cluster_by, *columns.forbid_overlap_on)))
    for name in (*identifiers, *columns.subgroups):
        if plain(name) in ("y_true", "y_score", plain(names["y_true"]), plain(names["y_score"])):
            raise table.complain(f"cannot be grouped by `{name}`, its label or score. Name another column.")
    out |= {name: ids_of(table, name).take(order) for name in identifiers if plain(name) != "row_id"}
    if columns.cluster_by is None:
        notes += _repeat_notes(table, columns.forbid_overlap_on)
    for name in (*columns.drop, *columns.keep):
        table.column(name)
    taken = set(map(plain, (*out, *names.values(), *columns.drop)))
    subgroups = {plain(name): name for name in columns.subgroups}
    features = []
    for name in table.columns:
        if plain(name) in taken or not is_readable(table, name):
            continue
        values = feature_of(table, name).take(order)
        if (strength := _strength(values, y, binary)) > GIVES_AWAY and plain(name) not in map(
            plain, columns.keep
        ):
            notes.append(
                f"Withheld `{name}`: alone it foretells the label ({strength:.2f}). `--keep` shares it."
            )
            continue
        features.append(subgroups.get(plain(name), name))
        out[features[-1]] = values if table.delimiter else table.column(name).take(order)
    for name in columns.subgroups:
        levels = text_of(table, name).take(order)
        notes += _subgroup_notes(table, name, levels)
        if name not in out or (isinstance(out[name], np.ndarray) and not _same_levels(out[name], levels)):
            out[name] = levels
    arrays = {
        name: pa.array(v, from_pandas=True) if isinstance(v, np.ndarray) else v for name, v in out.items()
    }
    return Prepared(pa.table(arrays), tuple(features), tuple(notes))


def _repeat_notes(table: Table, overlap: tuple[str, ...]) -> Iterator[str]:
    for name in table.columns:
        if (_PATIENT.fullmatch(plain(name)) or plain(name) in map(plain, overlap)) and is_readable(
            table, name
        ):
            values = text_of(table, name).drop_null()
            if repeats := len(values) - pc.count_distinct(values).as_py():
                yield (
                    f"WARNING: {repeats:,} rows repeat a value of `{name}`. If it names patients, start "
                    f"again with `--cluster-by {name}`. Else SEs are too small, and a patient can be split."
                )


def _same_levels(numbers: Column, text: Column) -> bool:
    """False where reading as numbers would rename or merge levels, as it would `01` and `1`."""
    return levels_of(numbers)[1] == levels_of(text)[1]


def _subgroup_notes(table: Table, name: str, levels: pa.Array) -> list[str]:
    if pc.count_distinct(levels).as_py() > MAX_LEVELS:
        raise table.complain(f"has over {MAX_LEVELS} levels of `{name}`. Group it into bands first.")
    if not levels.null_count:
        return []
    return [
        f"`{name}` is blank or one of {', '.join(MISSING[1:])} in {levels.null_count:,} rows. "
        f"They form a level of their own, `{MISSING_LEVEL}`, which is tested like any other."
    ]
