"""The same rows under new ids. Counted twice, they would make every SE too small."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.criteria.validators.row_overlap import scan
from medagentrx.errors import InputError
from medagentrx.outcomes.task import columns_of
from medagentrx.outcomes.texts import TextTask, normal
from medagentrx.protocol.evidence.loader import records_in, scores_in
from medagentrx.protocol.evidence.references import SetRef
from medagentrx.protocol.evidence.roles import feature_names
from medagentrx.protocol.state import LedgerState
from medagentrx.stats.arrays import Floats, Ints
from medagentrx.store.files import refuse_copies, refuse_shared
from medagentrx.store.scores import Store
from medagentrx.tables.columns import Column, Columns, levels_of, only
from medagentrx.tables.table import Table, loose
from medagentrx.tables.values import ids_of, written

_BY_CHANCE, _IF_RARE = 1e-7, 1e-4
"""Honest patients are never to be refused, so matches count only if chance is as unlikely as this to give so
many. The second serves where each match is rare in itself."""
_FEWEST_PATTERNS = 20
_LONGEST_ID = 64


@dataclass(frozen=True)
class Values:
    """All that is known of a part's rows, but for their ids. `scores` are those of any models."""

    y: Floats
    scores: Sequence[Floats]
    features: Columns
    texts: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The inputs of a task of texts, whose grades are too coarse to tell rows apart."""


def values_of(sets: Store, state: LedgerState, ref: SetRef, scores: Iterable[str]) -> Values:
    """Those of a part's rows that are not erased, without a column that merely numbers or names them."""
    plan, task, features = sets.plan, sets.task(), {}
    present, texts = sets.present(ref.version), {}
    with suppress(InputError):  # without its table, a part still has its outcomes and scores
        table = sets.table_of(state, ref.labels, ref.version)
        for name in feature_names(table, plan):
            with suppress(InputError):
                column = plan.schema.feature(table, name)
                discrete = not isinstance(column, np.ndarray) or (column == column.round()).all()
                if not (discrete and pc.count_distinct(column).as_py() == len(column)):
                    features[f"feature {loose(name)}"] = column
        if isinstance(task, TextTask):
            for name in plan.model.inputs if plan.model else feature_names(table, plan):
                texts[loose(name)] = [normal(text or "") for text in written(table, name).to_pylist()]
    found = [only(scores_in(sets.evidence, digest, None, task), present) for digest in set(scores)]
    return Values(only(records_in(sets.evidence, ref, task)[1], present), found, features, texts)


def require_new(
    sets: Store,
    state: LedgerState,
    ref: SetRef,
    scores: Iterable[str],
    others: Iterable[str],
    subject: str = "",
) -> None:
    """The ids of `ref` are new. Raise `InputError` if its values are those of one of the `others`."""
    ours = cache(lambda: values_of(sets, state, ref, scores))
    for part in others:
        theirs = values_of(sets, state, state.ref_of(part), state.pins[part].releases.values())
        if len(theirs.y) and (count := copied(ours(), theirs)):
            raise InputError(
                f"{subject or f'The {sets.label(state, ref.labels)}'} repeats rows of the "
                f"{sets.label(state, part)} under other ids: {count:,} of its {len(ours().y):,} have the "
                "same "
                f"values, which chance cannot explain. {'Add' if subject else 'Lock'} only patients who are "
                "new."
            )


def require_new_files(sets: Store, state: LedgerState, table: Table, others: Iterable[str]) -> None:
    """Raise `InputError` if the table has an image or a signal twice, or one that any of the `others` has."""
    plan = sets.plan
    if plan.file_columns:
        by = plan.cluster_by if plan.clusters_are == "patients" else None
        refuse_copies(table, plan.files, ids_of(table, by) if by else None)
        for part in others:
            refuse_shared(table, sets.table_of(state, part), sets.label(state, part), plan.files)


def _named(kind: str, values: Floats) -> dict[str, Column]:
    return {f"{kind} {place}": column for place, column in enumerate(columns_of(values))}


def _are_ids(texts: Sequence[str]) -> bool:
    return len(set(texts)) == len(texts) and not any(" " in text or len(text) > _LONGEST_ID for text in texts)


def _as_one_text(values: Values, inputs: Sequence[str]) -> Columns:
    """Apart, old questions about new notes would match, since `scan` passes over a column that is all new."""
    rows = zip(*(values.texts[name] for name in inputs), strict=True)
    return {"case": pa.array(map("\n".join, rows), pa.large_string())}


def _views(ours: Values, theirs: Values) -> Iterator[tuple[Columns, Columns, float]]:
    """A copy may have been scored again or followed for longer, so each part of a row is tried alone too."""
    a, b = ({n: each.features[n] for n in ours.features if n in theirs.features} for each in (ours, theirs))
    y, z = _named("outcome", ours.y), _named("outcome", theirs.y)
    yield a | y, b | z, _IF_RARE
    if a:
        yield a, b, _BY_CHANCE
    if inputs := [n for n in ours.texts if n in theirs.texts and not _are_ids(theirs.texts[n])]:
        yield _as_one_text(ours, inputs), _as_one_text(theirs, inputs), _IF_RARE
    for s, t in ((_named("score", s), _named("score", t)) for s in ours.scores for t in theirs.scores):
        yield y | s, z | t, _BY_CHANCE
        if a:
            yield a | y | s, b | z | t, _BY_CHANCE


def _patterns(columns: Sequence[Column]) -> Ints:
    """A code for each distinct row."""
    found = np.zeros(len(columns[0]), dtype=np.int64)
    for column in columns:
        codes = (
            np.unique(column, return_inverse=True)[1]
            if isinstance(column, np.ndarray)
            else levels_of(column)[0]
        )
        found = np.unique(found * (int(codes.max()) + 1) + codes, return_inverse=True)[1]
    return found


def _are_one_table(ours: Columns, theirs: Columns) -> bool:
    """Coarse rows coincide by chance, but not in exactly the same numbers."""
    pairs = [(ours[name], theirs[name]) for name in ours]
    if any(len(a) != len(b) or type(a) is not type(b) for a, b in pairs):
        return False
    both = [
        np.concatenate(pair) if isinstance(pair[0], np.ndarray) else pa.concat_arrays(pair) for pair in pairs
    ]
    first, second = np.sort(_patterns(both).reshape(2, -1))
    return bool(first[-1] >= _FEWEST_PATTERNS and np.array_equal(first, second))


def copied(ours: Values, theirs: Values) -> int:
    """How many of our rows have the values of one of theirs, or 0 if chance explains them."""
    for a, b, level in _views(ours, theirs):
        found = scan(a, b).figures
        if found["p"] < (level if found["distinctive"] else _BY_CHANCE) or _are_one_table(a, b):
            return int(found["matches"])
    return 0


def doubled(values: Values, patients: Column | None) -> int:
    """How many rows repeat another patient's in the same table, or 0 if chance explains them.

    If n₁, n₂ and n₃ distinct rows occur once, twice and three times, independent patients give about
    n₂² ≤ 1.5 n₁ n₃, by the Cauchy-Schwarz inequality on a mixture of Poisson counts. We allow ten
    times that.
    """
    columns = [
        *values.features.values(),
        *(c for each in (values.y, *values.scores) for c in columns_of(each)),
    ]
    rows = _patterns(columns)
    if patients is not None:
        rows = rows[np.unique(_patterns([rows, patients]), return_index=True)[1]]
    once, twice, thrice = np.bincount(np.bincount(rows), minlength=4)[1:4].tolist()
    return twice if twice >= _FEWEST_PATTERNS and twice**2 > 15 * (once + 1) * (thrice + 2) else 0


def refuse_doubled(table: Table, values: Values, patients: Column | None, otherwise: str) -> None:
    """Raise `InputError` if `doubled` finds any."""
    if count := doubled(replace(values, features={}), patients) or doubled(values, patients):
        raise table.complain(
            f"holds {count:,} rows twice, with the same values under other ids. Export each record "
            f"once. {otherwise}"
        )
