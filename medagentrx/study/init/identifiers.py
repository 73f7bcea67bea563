"""Columns that name a person. No model needs one, and the agent is outside the hospital."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.outcomes.cohort import Cohort
from medagentrx.study.init.choices import Columns
from medagentrx.study.init.leaks import GIVES_AWAY, strength
from medagentrx.tables import dates, doubts
from medagentrx.tables.columns import Column, Text, numbers_of
from medagentrx.tables.headers import PERSONAL
from medagentrx.tables.table import Table, loose

_FEWEST_VALUES = 20
_LEAST_NUMBER = 10_000


def singles_out(values: Column, patients: Text | None) -> bool:
    """Whether nearly each patient has a value of their own, in text or in long whole numbers."""
    numbers = isinstance(values, np.ndarray)
    column = pa.array(values, from_pandas=True)
    filled = column.is_valid()
    people = (
        pc.count(column).as_py() if patients is None else pc.count_distinct(patients.filter(filled)).as_py()
    )
    if len(distinct := pc.unique(column.filter(filled))) < _FEWEST_VALUES:
        return False
    if numbers:  # a measurement may be as fine, but it has decimals or a wide spread
        whole = np.asarray(distinct)
        one_length = whole.min() >= _LEAST_NUMBER and whole.max() < 10 * whole.min()
        return bool(
            one_length and (whole == whole.round()).all() and abs(len(whole) - people) <= 0.01 * people
        )
    measured = (
        numbers_of(distinct) is None
        and doubts.dressed_numbers(distinct) is not None
        and not _one_shape(distinct)
    )
    return 2 * len(distinct) > people and not (measured or dates.look_like_dates(distinct))


def _one_shape(text: Text) -> bool:
    """`1234567A` is a number and a unit to a program, but all such ids have one length."""
    return bool(pc.count_distinct(pc.utf8_length(text)).as_py() == 1)


def require_harmless_ids(table: Table, cohort: Cohort, columns: Columns) -> None:
    """For a study whose agent gets the row ids. Raises `InputError` if they tell it more than which row."""
    name = table.header("row_id")
    if any(table.header(each) == name for each in columns.keep):
        return
    if PERSONAL.fullmatch(loose(name)):
        raise table.complain(
            f"has `{name}` for its row ids, which the agent gets, and that names a person. Use another "
            f"column, or `--number-rows`. If the agent may know it, say `--keep {name}`."
        )
    numbered = numbers_of(cohort.rows.ids)
    if (
        strength(np.arange(len(cohort), dtype=np.float64) if numbered is None else numbered, cohort)
        > GIVES_AWAY
    ):
        raise table.complain(
            "has its ids in the order of the labels, and the agent gets them. Give it random ids, or shuffle "
            "its rows and use `--number-rows`."
        )
