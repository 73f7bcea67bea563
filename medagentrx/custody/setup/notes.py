"""What `init` points out about a cohort, for the custodian to confirm."""

import re
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow.compute as pc

from medagentrx.criteria.metrics.ranks import Auroc
from medagentrx.custody.setup.leaks import GIVES_AWAY, strength
from medagentrx.data.cohort import MAX_LEVELS, Cohort, Scores
from medagentrx.stats.arrays import Floats
from medagentrx.stats.estimate import NotEstimable
from medagentrx.tables.columns import MISSING_LEVEL, Text, numbers_of
from medagentrx.tables.ids import loosely
from medagentrx.tables.spelling import one_spelling, spellings
from medagentrx.tables.table import Table, loose
from medagentrx.tables.types import TYPES, ColumnType
from medagentrx.tables.values import MISSING, is_readable, written

_PATIENT = re.compile(
    r"u?(patient|pat|pt|subject|subj|person|participant|member|record|study)(id|no|nr|nbr|num|number|key)|"
    r"patient|subject|person|participant|mrn|pid|eid|nhsnumber"
)
_ANY_ID = re.compile(r"(^|[\s._-])(id|ID|Id)$|[a-z](Id|ID)$")
_MOST_VISITS = 20
"""On average. A column of ids with more rows to each names sites or wards."""


def on_outcomes(table: Table, cohort: Cohort, scores: Floats) -> Iterator[str]:
    """How the labels and the scores were understood. Raises `InputError` where they cannot be tested."""
    yield from filter(None, [cohort.task.describe(cohort.y)])
    areas = {}
    for endpoint, own in zip(cohort.endpoints, Scores(scores).endpoints, strict=True):
        where = f" ({endpoint.name})" if endpoint.name else ""
        try:
            if Auroc.name in cohort.task.metrics:
                areas[where] = Auroc().kept_value(endpoint.whole, own)
        except NotEstimable as reason:
            raise table.complain(f"is too small{where}: {reason}. Lock a larger cohort.") from None
        if not np.ptp(endpoint.y):
            raise table.complain(
                f"has one value of `{table.header('y_true')}` throughout. Name the outcome's column."
            )
    if areas:
        listed = ", ".join(f"{area:.3f}{where}" for where, area in areas.items())
        yield f"The current model's AUROC is {listed}." + " Are the scores upside down?" * (
            min(areas.values()) < 0.5
        )
    if cohort.weights is not None:
        yield f"The rows stand for {cohort.weights.sum():,.0f} patients. The agent gets no weight."
    numbered = numbers_of(cohort.rows.ids)
    if (
        strength(np.arange(len(cohort), dtype=np.float64) if numbered is None else numbered, cohort)
        > GIVES_AWAY
    ):
        yield "WARNING: the ids are in the order of the labels, and the agent gets them. Use random ids."


def on_repeats(table: Table, overlap: tuple[str, ...]) -> Iterator[str]:
    """A warning for each column that seems to name patients, some of whom have several rows."""
    for name in table.columns:
        named = _PATIENT.fullmatch(loose(name)) or loose(name) in map(loose, overlap)
        if name != "row_id" and (named or _ANY_ID.search(name)) and is_readable(table, name):
            values = written(table, name).drop_null()
            distinct = pc.count_distinct(values).as_py()
            if (repeats := len(values) - distinct) and (named or _MOST_VISITS * distinct > len(values)):
                yield (
                    f"WARNING: {repeats:,} rows repeat a value of `{name}`. If it names patients, start "
                    f"again with `--cluster-by {name}`. Else SEs are too small, and a patient can be split."
                )


def on_clusters(cohort: Cohort, name: str, *, sites: bool) -> Iterator[str]:
    """Sites are never guessed: to take a patient's visits for a site's patients would be unsound."""
    assert cohort.clusters is not None
    count = int(cohort.clusters.max()) + 1
    if sites:
        yield (
            f"`{name}` names {count:,} sites, and each row is taken to be another patient. A release speaks "
            "for sites like these: harm at one that the set lacks would not be seen."
        )
    elif len(cohort) > _MOST_VISITS * count:
        yield (
            f"`{name}` is taken to name {count:,} patients, with {len(cohort) / count:,.0f} rows each. If it "
            f"names sites, and each row is another patient, start again with `--sites {name}`."
        )


def refuse_twin_patients(table: Table, name: str, patients: Text) -> None:
    """Raise if one patient may be written in two ways, as they would then be split between the sets."""
    distinct = pc.unique(patients)
    keys = loosely(distinct)
    first = np.asarray(pc.index_in(keys, value_set=keys))
    if (twins := np.flatnonzero(first != np.arange(len(first)))).size:
        a, b = (distinct[int(place)].as_py() for place in (first[twins[0]], twins[0]))
        raise table.complain(
            f"has {a!r:.40} and {b!r:.40} in `{name}`, which differ only as tools rewrite ids. Write each "
            "patient one way or, if they are two, give one another id."
        )


def _listed(groups: list[list[str]]) -> str:
    return "; ".join(" and ".join(f"{each!a:.30}" for each in group[:3]) for group in groups[:3])


def on_levels(table: Table, name: str, levels: Text, kind: ColumnType | None) -> Iterator[str]:
    """How a subgroup's levels were understood. Raises `InputError` if there are too many."""
    groups = spellings(levels)
    if len(groups) > MAX_LEVELS:
        raise table.complain(f"has over {MAX_LEVELS} levels of `{name}`. Group it into bands first.")
    if (twins := [group for group in groups if len(group) > 1]) and kind != "code":
        yield (
            f"`{name}` has levels that differ only in spelling: {_listed(twins)}. Each such set is "
            f"one level. `--type {name}=code` keeps them apart."
        )
    distinct, alike = (
        pc.unique((levels if kind == "code" else one_spelling(levels)).drop_null()),
        dict[str, list[str]](),
    )
    for level, key in zip(distinct.to_pylist(), loosely(distinct).to_pylist(), strict=True):
        alike.setdefault(key or level, []).append(level)
    if near := [group for group in alike.values() if len(group) > 1]:
        yield f"WARNING: `{name}` has levels that look alike, and are tested apart: {_listed(near)}."
    if levels.null_count:
        yield (
            f"`{name}` is blank or one of {', '.join(MISSING[1:])} in {levels.null_count:,} rows. "
            f"They form a level of their own, `{MISSING_LEVEL}`, which is tested like any other."
        )


def on_types(types: Mapping[str, ColumnType]) -> Iterator[str]:
    """The columns of each type."""
    for kind in TYPES:
        if names := [name for name, each in types.items() if each == kind]:
            yield f"Read as {kind}: {', '.join(names[:30])}{', ...' * (len(names) > 30)}."
    if types:
        yield "To correct a type, start again with `--type COLUMN=TYPE`, or revise the plan's `columns`."
