"""Noticing that patients have several rows. Taken as independent, those make every SE too small."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.stats import rankdata

from medagentrx.stats.arrays import Floats, Ints
from medagentrx.study.init.groups import is_hospital_number, is_sex, is_site
from medagentrx.tables.columns import Column, levels_of
from medagentrx.tables.headers import names_one_person
from medagentrx.tables.table import Table, loose
from medagentrx.tables.values import feature_of, is_readable, written

_PATIENT = re.compile(
    r"u?(patient|pat|pt|subject|subj|person|participant|member)(id|no|nr|nbr|num|number|key|code)|"
    r"patient|subject|person|participant|mrn|pid|eid|nhsnumber|uniquepid"
)
_STAY = re.compile(
    r"(icu|unit|patientunit|hospital)?(stay|admission|hadm|encounter|enc|visit(occurrence)?|episode|record|study)"
    r"(id|key)|csn"
)
_ANY_ID = re.compile(r"(^|[\s._-])(id|ID|Id)$|[a-z](Id|ID)$")
_AGE = re.compile(r"(num|patient|anchor)?age(y(ea)?rs?|atadmission)?")
_FEWEST_VALUES, _LEAST_REPEATED = 30, 0.05
"""A column with fewer values that recur is a category. Fewer repeats than that share hardly move an SE."""
_LEAST_LIKENESS, _SES = 0.1, 3.5


def named_patients(table: Table, among: Iterable[str], overlap: Sequence[str] = ()) -> str | None:
    """The column that is named as patients or their stays are, and that repeats. Of several, the coarsest."""
    found = []
    for name in among:
        patient = bool(_PATIENT.fullmatch(loose(name)))
        # Hospitals too may be kept apart from the training rows.
        kept_apart = loose(name) in map(loose, overlap) and not is_site(name)
        if (patient or kept_apart or _STAY.fullmatch(loose(name))) and is_readable(table, name):
            values = written(table, name).drop_null()
            distinct = pc.count_distinct(values).as_py()
            if distinct < len(values) and distinct >= (2 if patient else _FEWEST_VALUES):
                found.append((not patient, distinct, name))
    return min(found)[-1] if found else None


def may_name_patients(
    table: Table, among: Sequence[str], rows: Ints, measures: Sequence[Floats]
) -> tuple[str, str] | None:
    """A column whose repeats look like one patient's, whatever its name, and why they do.

    `measures` are the scores and the outcomes of the table's `rows`.
    """
    ranks = [rankdata(each) / len(each) for each in measures if np.ptp(each)]
    personal = [_codes(feature_of(table, name).take(rows)) for name in _personal(table)]
    found = []
    for name, column in _columns(table, among):
        codes = _codes(column.take(rows))
        counts = np.bincount(codes[codes >= 0])
        repeats = int((counts - 1)[counts > 1].sum())
        if (counts > 1).sum() < _FEWEST_VALUES or repeats < _LEAST_REPEATED * len(rows):
            continue
        if any(_varies_within(codes, each) for each in personal):  # one diagnosis, say, in people of any age
            continue
        said = f"{repeats:,} rows repeat one of its {np.count_nonzero(counts):,} values"
        if (likeness := max((_likeness(codes, each) for each in ranks), default=0.0)) > _LEAST_LIKENESS:
            why = f"{said}, and rows that share one have much the same scores or outcomes"
            found.append((bool(_ANY_ID.search(name)), _is_whole(column), round(likeness, 1), name, why))
        elif _ANY_ID.search(name) or is_hospital_number(table, name) or names_one_person(name):
            found.append((True, True, 0.0, name, f"it is named as an id is, and {said}"))
    return max(found)[-2:] if found else None


def _personal(table: Table) -> Iterator[str]:
    named = (name for name in table.columns if is_sex(name) or _AGE.fullmatch(loose(name)))
    return (name for name in named if is_readable(table, name))


def _columns(table: Table, among: Sequence[str]) -> Iterator[tuple[str, Column]]:
    """Those columns, and what comes before the last mark in a row id such as `P17-03`."""
    others = (name for name in among if not is_site(name) or is_hospital_number(table, name))
    yield from ((name, feature_of(table, name)) for name in others if is_readable(table, name))
    ids = written(table, "row_id")
    if (
        stems := pc.struct_field(pc.extract_regex(ids, r"^(?P<stem>.+)[^0-9A-Za-z][0-9A-Za-z]+$"), "stem")
    ).null_count == 0:
        yield "row_id", stems


def _is_whole(column: Column) -> bool:
    """A patient's weight recurs with them too, but would be a poor name for them."""
    return not isinstance(column, np.ndarray) or bool((np.nan_to_num(column) % 1 == 0).all())


def _codes(column: Column) -> Ints:
    """Each value's place among them in ascending order, and -1 for a gap."""
    missing = np.asarray(pa.array(column, from_pandas=True).is_null())
    codes = (
        np.unique(column, return_inverse=True)[1] if isinstance(column, np.ndarray) else levels_of(column)[0]
    )
    return np.where(missing, -1, codes)


def _varies_within(codes: Ints, trait: Ints) -> bool:
    """Whether two rows with one code differ in sex or age at least half as much as any two rows do."""
    order = np.flatnonzero((codes >= 0) & (trait >= 0))
    order = order[np.argsort(codes[order], kind="stable")]
    values, same = trait[order].astype(np.float64), np.diff(codes[order]) == 0
    return bool(same.any() and np.mean(np.diff(values)[same] ** 2) > values.var() > 0)


def _likeness(codes: Ints, values: Floats) -> float:
    """The intraclass correlation beyond any smooth trend, or 0 if chance could give it.

    Patients of one age are alike too, but no more so than those a year apart. So each group's mean is
    compared only with that of the next value.
    """
    known = codes >= 0
    codes, values, spread = codes[known], values[known], float(values.var())
    counts = np.bincount(codes)
    recurs = counts > 1
    means = np.bincount(codes, values) / np.maximum(counts, 1)
    noise = np.bincount(codes, (values - means[codes]) ** 2)[recurs] / (counts * (counts - 1))[recurs]
    between = (np.diff(means[recurs]) ** 2 - noise[1:] - noise[:-1]) / 2
    is_real = between.mean() > _SES * between.std() / math.sqrt(len(between))
    return float(between.mean()) / spread if is_real else 0.0
