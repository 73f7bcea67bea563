"""Columns that can be read in two ways, of which one would give a wrong result without a word."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.stats.arrays import Bools, Floats
from medagentrx.tables import dates
from medagentrx.tables.columns import Text
from medagentrx.tables.table import Table, may_hold
from medagentrx.tables.types import as_numbers, misfits
from medagentrx.tables.values import written

_NEGATIVE_CODES = (
    -1,
    -7,
    -8,
    -9,
    -77,
    -88,
    -97,
    -98,
    -99,
    -99.9,
    -777,
    -888,
    -998,
    -999,
    -999.9,
    -8888,
    -9999,
    -99999,
)
_CODES = (*_NEGATIVE_CODES, 99, 888, 998, 999, 999.9, 8888, 9998, 9999, 99999, 999999)
"""What registries and surveys write for a value that is not known."""
_FEWEST_MEASURED = 20
_MOST_WORDS = 0.1
"""The share of a column's values that may hold no number, for it to look like a measurement."""
_DATED = re.compile(
    r"(?i:(^|[^a-z])(date|datum|datetime|dob|dt)([^a-z]|$))|[a-z]Date|(?i:(?<!up)(?<!candi)date$)"
)
_SERIALS, _SERIALS_IF_NAMED = (32_874, 51_136), (3_653, 73_051)
"""Excel's numbers for the years 1990 to 2039, and 1910 to 2099."""
_SUMMER_TIME = 3600


def example(text: Text, rows: Bools | pa.BooleanArray) -> str:
    """How many rows, and the first of them."""
    first, count = pc.index(rows := pa.array(rows), True).as_py(), pc.sum(rows).as_py()
    return f"{count:,} row{'s' * (count > 1)}, first data row {first + 1:,} ({text[first].as_py()!r:.40})"


def missing_codes(values: Floats, among: Floats | None = None, also: float = -99) -> list[float]:
    """The usual codes for a gap that the values hold, and that stand apart from the other values.

    With `among`, they are judged beside that column too, and one that it holds is a value. `also` is a
    further code to look for.
    """
    known = np.empty(0) if among is None else among
    held = [
        code
        for code in dict.fromkeys((*_CODES, also))
        if (values == code).any() and not (known == code).any()
    ]
    if not held:
        return []
    rest = np.unique(np.concatenate([values, known]))
    if len(rest := rest[np.isfinite(rest) & ~np.isin(rest, held)]) < 2:
        return []
    low, high = rest[0], rest[-1]

    def stands_apart(code: float) -> bool:
        if code == -1:  # also a level, or the low end of a scale that passes through 0
            return bool(low >= 2 and len(rest) >= _FEWEST_MEASURED)
        return bool(code < 0 <= low or max(low - code, code - high) > high - low)

    return [code for code in held if stands_apart(code)]


def may_be_serial_dates(name: str, values: Floats) -> bool:
    """Whether numbers may be dates that have lost their format, and so are days since 1900."""
    known = np.unique(values[~np.isnan(values)])
    named = bool(_DATED.search(name))
    least, most = _SERIALS_IF_NAMED if named else _SERIALS
    return len(known) >= (1 if named else _FEWEST_MEASURED) and bool(least <= known[0] and known[-1] < most)


def dressed_numbers(text: Text) -> Bools | None:
    """The cells that keep a measurement from being read as one, such as `5 mg` and `(12.5)`."""
    values = pc.unique(text.drop_null())
    if len(values) < _FEWEST_MEASURED or np.isnan(as_numbers(values)).mean() > _MOST_WORDS:
        return None
    return stray if (stray := misfits(text)).any() else None


def of_points(table: Table, column: str) -> Iterator[str]:
    """`1.068` beside `950` is over a thousand in much of Europe."""
    if table.column(column).type != pa.large_string() or not may_hold(text := written(table, column), b"."):
        return
    pointed = np.asarray(pc.match_substring(text, ".").fill_null(False))
    grouped = np.asarray(pc.match_substring_regex(text, r"^[1-9][0-9]{0,2}\.[0-9]{3}$").fill_null(False))
    if (pointed == grouped).all():
        numbers = as_numbers(text)
        whole = numbers[~pointed & ~np.isnan(numbers)]
        if len(whole) and np.median(numbers[pointed]) * 10 < np.median(whole) < 1000:
            yield (
                f"`{table.header(column)}` has a point that may mark thousands in {example(text, pointed)}. "
                "Save it with no thousands separator."
            )


def of_zones(table: Table, column: str, like: Table | None = None) -> Iterator[str]:
    """Times are read by the clock as it is written, so all need one zone, with or without summer time."""

    def offsets(each: Table) -> Floats:
        return dates.offsets_in(pc.unique(written(each, column)))

    if not may_hold(written(table, column), b":") or np.isnan(ours := offsets(table)).all():
        return
    found = np.concatenate([ours, offsets(like)]) if like and column in like else ours
    if (most := np.nanmax(found)) - (least := np.nanmin(found)) > _SUMMER_TIME:
        where = "" if found is ours else ", with the study's own"
        yield (
            f"`{table.header(column)}` mixes time zones{where}, from UTC{least / 3600:+g} to "
            f"UTC{most / 3600:+g}, so one moment could fall on two days. Write all its times in one zone, or "
            "as each hospital's local time with no zone."
        )


def refuse_any(table: Table, doubts: list[str]) -> None:
    """Raise with all of them at once, so that a table is mended in one go."""
    if doubts:
        raise table.complain("could be misread.\n" + "\n".join(dict.fromkeys(doubts)))
