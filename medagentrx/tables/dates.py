"""Dates as text, in the ways that hospitals write them, turned into text that sorts."""

import re
from typing import Literal, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.stats.arrays import Bools, Floats, Ints
from medagentrx.tables.columns import Text
from medagentrx.tables.table import may_hold

Order: TypeAlias = Literal["dmy", "mdy"]

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_YEAR, _NAME = r"(?P<y>[12][0-9]{3})", rf"(?P<m>{'|'.join(_MONTHS)})[a-z]*"
_DAY, _MONTH = r"(?P<d>[0-9]{1,2})", r"(?P<m>[0-9]{1,2})"
_TIME = (
    r"(?:[ t:] ?(?P<h>[0-9]{1,2}):(?P<n>[0-5][0-9])(?::(?P<s>[0-5][0-9])(?:[.,][0-9]+)?)? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|[-+][0-9]{2}:?(?:[0-9]{2})?)?)?"
)
_ZONE = r":[0-5][0-9](?:[.,][0-9]+)? ?(?:[ap]m)? ?(?:z|utc|(?P<sign>[-+])(?P<h>[0-9]{2}):?(?P<m>[0-9]{2})?)$"
_PLAIN = (
    rf"(?P<y>[0-9]{{4}})[-/.]{_MONTH}[-/.]{_DAY}",
    rf"{_YEAR}(?P<m>[0-9]{{2}})(?P<d>[0-9]{{2}})",
    rf"{_DAY}[-/. ]*{_NAME}[-/., ]*{_YEAR}",
    rf"{_NAME}[-/. ]+{_DAY}[-/., ]+{_YEAR}",
)
_BY_ORDER = {"dmy": rf"{_DAY}[-/.]{_MONTH}[-/.]{_YEAR}", "mdy": rf"{_MONTH}[-/.]{_DAY}[-/.]{_YEAR}"}
_DATED = [re.compile(layout + _TIME) for layout in (_PLAIN[0], *_PLAIN[2:], *_BY_ORDER.values())]
_DAY_LENGTH, _MOMENT_LENGTH = len("2024-12-31"), len("2024-12-31 23:59:59")


class Ambiguous(ValueError):
    """The day and the month cannot be told apart. Its argument is an example."""


def _moments(values: Text, layout: str) -> tuple[Bools, Ints]:
    """Which values are dates in that layout, and their seconds since 1970."""
    parts = pc.extract_regex(values, f"^{layout}{_TIME}$")
    if parts.null_count == len(values):
        return np.zeros(len(values), dtype=np.bool_), np.zeros(len(values), dtype=np.int64)

    def number(name: str) -> Ints:
        text = pc.struct_field(parts, name).fill_null("")
        named = pc.add(pc.index_in(text, value_set=pa.array(_MONTHS, text.type)), 1).cast(text.type)
        return np.asarray(pc.utf8_lpad(pc.coalesce(named, text), 1, "0").cast(pa.int64()))

    year, month, day, hour, minute, second = map(number, "ymdhns")
    half = pc.struct_field(parts, "half").fill_null("")
    hour = np.where(pc.equal(half, ""), hour, hour % 12 + 12 * np.asarray(pc.equal(half, "pm")))
    first = (12 * (year - 1970) + month - 1).astype("datetime64[M]")
    date = first.astype("datetime64[D]") + (day - 1)
    valid = (year > 0) & (month >= 1) & (month <= 12) & (date.astype("datetime64[M]") == first) & (hour < 24)
    return valid, 86_400 * date.astype(np.int64) + 3600 * hour + 60 * minute + second


def _in_order(values: Text, order: Order | None) -> tuple[Bools, Ints]:
    """The column settles the order, where only one makes dates of all that either can."""
    if order:
        return _moments(values, _BY_ORDER[order])
    a, b = (_moments(values, layout) for layout in _BY_ORDER.values())
    if (differing := a[0] & b[0] & (a[1] != b[1])).any() and (a[0] > b[0]).any() == (b[0] > a[0]).any():
        raise Ambiguous(values[int(differing.argmax())].as_py())
    return a if a[0].sum() >= b[0].sum() else b


def _as_arrow_writes(text: Text) -> Ints | None:
    """The seconds of a column that is all `2024-12-31 23:59:59` or its day: many times as fast to read."""
    if text.null_count or may_hold(text, b"mM"):
        return None
    try:
        for part in (text[:16], text):  # a cast that fails is slow
            found = pc.utf8_slice_codeunits(part, 0, _MOMENT_LENGTH).cast(pa.timestamp("s"))
    except pa.ArrowInvalid:
        return None
    return np.asarray(found.cast(pa.int64()))


def as_seconds(text: Text, order: Order | None = None) -> tuple[Bools, Ints]:
    """Which values are dates, and their seconds since 1970.

    A time is taken as it is written, whatever its zone. A year needs four digits. Raises `Ambiguous`.
    """
    if (seconds := _as_arrow_writes(text)) is not None:
        return np.ones(len(text), dtype=np.bool_), seconds
    values = pc.utf8_lower(text)
    known, seconds = _moments(values, _PLAIN[0])
    if not known.all():
        for valid, found in (*(_moments(values, layout) for layout in _PLAIN[1:]), _in_order(values, order)):
            known, seconds = known | valid, np.where(valid, found, seconds)
    return known, seconds


def offsets_in(text: Text) -> Floats:
    """The seconds by which each time says that it is ahead of UTC. NaN where it names no zone."""
    parts = pc.extract_regex(pc.utf8_lower(text), _ZONE)
    hours, minutes = (
        pc.utf8_lpad(pc.struct_field(parts, name), 1, "0").cast(pa.float64()).to_numpy(zero_copy_only=False)
        for name in "hm"
    )
    behind = np.asarray(pc.equal(pc.struct_field(parts, "sign"), "-").fill_null(False))
    return np.asarray(np.where(behind, -60, 60) * (60 * hours + minutes))


def in_utc(text: Text) -> Text:
    """Each time that names its zone as that moment in UTC. Other values stay as they are."""
    if np.isnan(offsets := offsets_in(text)).all():
        return text
    known, seconds = as_seconds(text, likelier_order(text))
    moments = pa.array(seconds - np.nan_to_num(offsets).astype(np.int64), pa.timestamp("s"))
    return pc.if_else(known & ~np.isnan(offsets), moments.cast(text.type), text)


def as_spans(text: Text, order: Order | None = None) -> tuple[Bools, Ints, Ints]:
    """The same with a first and a last second, which differ for a bare year or month such as `2024-12`."""
    known, first = as_seconds(text, order)
    if known.all():
        return known, first, first
    last = first.copy()
    for unit, layout in (("Y", _YEAR), ("M", rf"{_YEAR}-(0[1-9]|1[0-2])")):
        rows = np.asarray(pc.match_substring_regex(text, f"^{layout}$").fill_null(False))
        starts = np.array(text.filter(rows).to_pylist(), dtype=f"datetime64[{unit}]")
        first[rows], last[rows] = (
            each.astype("datetime64[s]").astype(np.int64) for each in (starts, starts + 1)
        )
        known, last = known | rows, last - rows
    return known, first, last


def as_iso(text: Text, order: Order | None = None) -> Text:
    """`2024-12-31`, with ` 23:59:59` unless that is midnight, and null for what is no date."""
    encoded = pc.dictionary_encode(text)
    known, seconds = as_seconds(encoded.dictionary, order)
    written = pa.array(seconds, pa.timestamp("s"), mask=~known).cast(pa.large_string())
    days = pc.utf8_slice_codeunits(written, 0, _DAY_LENGTH)
    return pc.if_else(seconds % 86_400 == 0, days, written).take(encoded.indices)


def look_like_dates(text: Text) -> bool:
    """Whether most of the first values do. Plain digits do not: they may as well be a number or an id."""
    first = text.drop_null()[:50].to_pylist()
    return 2 * sum(any(each.fullmatch(value.lower()) for each in _DATED) for value in first) > len(first)


def likelier_order(text: Text) -> Order:
    """The order in which more of the values are dates. For uses that can bear a wrong guess."""
    counts = [_moments(pc.utf8_lower(text), layout)[0].sum() for layout in _BY_ORDER.values()]
    return "dmy" if counts[0] >= counts[1] else "mdy"
