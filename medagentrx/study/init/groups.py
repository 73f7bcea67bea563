"""The columns for sex, race or ethnicity, and site, which are tested as subgroups unless that is declined."""

import re
from collections.abc import Iterable

import pyarrow.compute as pc

from medagentrx.outcomes.cohort import MAX_LEVELS
from medagentrx.tables.table import Table, loose
from medagentrx.tables.values import is_readable, written

FEW_SITES = 15
"""With fewer, the spread between sites is so uncertain that a good model seldom passes a test across them."""

_OF = "(patient|pat|pt|subject|fac|cat|is|self(reported)?|birth|legal|admin(istrative)?|biological)*"
_CODED = "(atbirth|id|code|cd|n|no|nr|num|number|name|key|group|cat(egory)?|conceptid|sourcevalue|[0-9]+)?"
_SEX = re.compile(f"{_OF}(sex|gender|(sex|gender)?(male|female|man|woman)|(sex|gender)[mf]){_CODED}")
_RACES = "(white|black|asian|hispanic|latino|caucasian|africanamerican|other|nonwhite)"
_RACE = re.compile(
    f"{_OF}((race|racial|ethnic(ity)?|eth)+(origin|{_RACES})?|black|white|asian|hispanic|nonwhite){_CODED}"
)
_SITE = re.compile(
    "(fac|cat|care|study|trial|treating|treatment|admitting|recruit(ing|ment)|medical|clinical)?"
    f"(site|hospital|hosp|cent(er|re)|facility|inst(itution)?|clinic|campus|trust|practice){_CODED}"
)
_MOST_KINDS = 50
"""Of sex or race. A column with more values is something else, such as a count of white cells."""


def is_sex(column: str) -> bool:
    """Whether a column is named as the patient's sex is."""
    return bool(_SEX.fullmatch(loose(column)))


def is_site(column: str) -> bool:
    """Whether a column is named as the hospital is."""
    return bool(_SITE.fullmatch(loose(column)))


def is_hospital_number(table: Table, column: str) -> bool:
    """Whether a column may hold what Britain calls so, a patient's own number, and not a site's."""
    named = re.fullmatch("(hospital|hosp)(no|nr|num|number)", loose(column))
    return bool(named) and is_readable(table, column) and count_levels(table, column) > _MOST_KINDS


def count_levels(table: Table, column: str) -> int:
    """Its distinct values, of which a gap is one."""
    return int(pc.count_distinct(written(table, column), mode="all").as_py())


def usual_subgroups(table: Table, among: Iterable[str]) -> tuple[str, ...]:
    """Those of the columns `among` that divide the patients by sex, race or ethnicity, or site."""

    def most_levels(column: str) -> int:
        if is_hospital_number(table, column):
            return 0
        personal = is_sex(column) or _RACE.fullmatch(loose(column))
        return _MOST_KINDS if personal else MAX_LEVELS if is_site(column) else 0

    named = (column for column in among if most_levels(column) and is_readable(table, column))
    return tuple(column for column in named if 1 < count_levels(table, column) <= most_levels(column))
