"""A batch is pooled with the study's rows, so it must be coded as they are."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.plan.model import Plan
from medagentrx.protocol.evidence.references import SetRef
from medagentrx.tables import doubts
from medagentrx.tables.columns import Text, numbers_of
from medagentrx.tables.spelling import folded, one_spelling, unpunctuated
from medagentrx.tables.table import Table
from medagentrx.tables.values import refuse_durations

_FEW_LEVELS = 10


def respelt(plan: Plan, table: Table, ref: SetRef, study: Table) -> dict[str, Text]:
    """The columns whose levels must change to be spelt as in the `study`. A model takes text as it is."""
    found = {}
    for name in (
        name for name in (*ref.features, *ref.keys) if plan.schema.declared(name) == "level" and name in study
    ):
        ours, theirs = plan.schema.levels(table, name), plan.schema.levels(study, name)
        spelt = pc.if_else(pc.is_in(ours, value_set=theirs), ours, one_spelling(ours, theirs, unpunctuated))
        if not spelt.equals(ours):
            found[name] = spelt
    return found


def require_alike(plan: Plan, table: Table, ref: SetRef, study: Table) -> None:
    """Raise `InputError` if a column that the plan reads seems to be coded otherwise than in the `study`."""
    found: list[str] = []
    for name in (*ref.features, *(key for key in ref.keys if key not in plan.identifiers)):
        refuse_durations(table, name)
        found += doubts.of_zones(table, name, study)
        if name in study:
            found += _of_values(plan, table, name, study, name in ref.features)
    doubts.refuse_any(table, found)


def _of_values(plan: Plan, table: Table, name: str, study: Table, is_feature: bool) -> Iterator[str]:
    read = plan.schema.feature if is_feature else plan.schema.levels
    ours, theirs = read(table, name), read(study, name)
    if isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray):
        yield from doubts.of_points(table, name)
        for code in doubts.missing_codes(ours, theirs):
            yield (
                f"`{name}` holds {code:g}, far from its other values, and the study's rows never do. If it "
                "means missing, leave those cells blank, or list it under `missing_codes` in a revised plan."
            )
    elif isinstance(theirs, pa.Array) and plan.schema.declared(name) in ("level", "number", None):
        levels = (pc.unique(pc.drop_null(each)) for each in (ours, theirs))
        yield from _of_levels(name, *levels, sites=name == plan.sites)


def _of_levels(name: str, ours: Text, theirs: Text, *, sites: bool) -> Iterator[str]:
    if not (len(ours) and len(theirs)):
        return
    places = pc.index_in(folded(ours), value_set=folded(theirs))
    if places.null_count == len(ours):
        # New patients may well come from other hospitals, or from one new quarter or ward.
        recoded = not sites and len(ours) > 1 and len(theirs) <= _FEW_LEVELS
        if recoded or (numbers_of(ours) is None) != (numbers_of(theirs) is None):
            new, old = (
                ", ".join(f"{v!r:.30}" for v in each.sort()[:4].to_pylist()) for each in (ours, theirs)
            )
            yield (
                f"`{name}` holds {new}, and the study's rows {old}. Write its levels as the study does or, "
                "if they are all new, give it the type `code` in a revised plan."
            )
