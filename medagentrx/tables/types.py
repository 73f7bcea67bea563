"""A column's type: how it is told from the locked table, and how any table's column is read as that type."""

from typing import Literal, TypeAlias, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.errors import InputError
from medagentrx.stats.arrays import Bools, Floats
from medagentrx.tables import dates
from medagentrx.tables.columns import Column, Text, numbers_of
from medagentrx.tables.spelling import normalised
from medagentrx.tables.table import Table, is_plain_decimal, may_hold
from medagentrx.tables.values import (
    all_match,
    all_true_or_false,
    feature_of,
    plainly,
    refuse_rows,
    with_decimal_points,
    written,
)

ColumnType: TypeAlias = Literal["number", "code", "level", "date", "date_dmy", "date_mdy"]
TYPES: tuple[ColumnType, ...] = get_args(ColumnType)
DATE_ORDERS: dict[ColumnType | None, dates.Order] = {"date_dmy": "dmy", "date_mdy": "mdy"}

_MEASURED = (
    r"(?i)^(?:[<>≤≥]=?\s*)?(?P<n>[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf(?:inity)?))$"
)
_NO_NUMBER = r"(?i)^(?:-+|\?|\.[a-z_]|none|null|nan|na|n/a|missing)$"
"""Missing among numbers, as Stata's `.a` is. Among words, `-` and `None` may be levels."""
_LOSES_DIGITS = r"^(0[0-9]+(\.[0-9]+)?|[0-9]{16,})$"
_COMMAS = r"^([<>≤≥]=?\s*)?[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?$|^[^0-9,]*$"
_LISTS = r"^[1-9][0-9]{0,2},[0-9]{3}$|^[^,]*$"
"""Among words, `250,401` may as well be two codes as a number."""
_DRESS = (
    ("\u2212", "-"),
    (r"\p{Sc} ?", ""),
    (r"([0-9])[ ']([0-9]{3})", r"\1\2"),
    (r"^\(([0-9.,]+)\)$|^([0-9.,]+)-$", r"-\1\2"),
    (r"^([-+]?[0-9.,]*[0-9])(?: .*|[^0-9.,]+)$", r"\1"),
)
_MOST_CODES = 200
_FEWEST_MEASURED = 20


def _matching(text: Text, pattern: str) -> Bools:
    return np.asarray(pc.match_substring_regex(text, pattern).fill_null(False))


def _plain_numbers(text: Text) -> Floats | None:
    """The usual case, in which a cast gives what `_MEASURED` would, at a tenth of the cost."""
    return numbers_of(text) if is_plain_decimal(text) else None


def numbers_in(text: Text) -> Floats:
    """Each cell's number, or NaN. A result past an assay's limit, such as `<0.01`, counts as that limit."""
    if (numbers := _plain_numbers(text)) is not None:
        return numbers
    found = pc.struct_field(pc.extract_regex(text, _MEASURED), "n")
    return np.asarray(found.cast(pa.float64()).to_numpy(zero_copy_only=False))


def misfits(text: Text) -> Bools:
    """The cells that are neither a number nor a way to say that there is none."""
    if _plain_numbers(text) is not None:
        return np.zeros(len(text), dtype=np.bool_)
    return np.asarray(
        np.asarray(text.is_valid()) & ~_matching(text, _MEASURED) & ~_matching(text, _NO_NUMBER)
    )


def type_of_text(text: Text) -> ColumnType:
    """`code` is text in which every digit counts; `level` is any other text that is no number or date."""
    values = pc.unique(text.drop_null())
    numbers, stray = numbers_in(values), misfits(values)
    known = ~np.isnan(numbers)
    if not known.any():
        if len(values) and dates.look_like_dates(values):
            return "date"
        return "level" if len(values) else "number"
    if _matching(values, _LOSES_DIGITS).any() or (stray.any() and _matching(values, "[0-9]")[stray].any()):
        return "code"
    if len(values) <= _MOST_CODES:
        # 250 beside 250.0 are two diagnoses, but 1 beside 1.0 come from two exports of one column.
        seen, counts = np.unique(numbers[_matching(values, r"^[0-9]+(\.[0-9]+)?$")], return_counts=True)
        if (seen[counts > 1] >= 100).any():
            return "code"
    if not stray.any() and is_plain_decimal(values):
        return "number"
    limited = _matching(values, "^[<>≤≥]")
    if (stray | limited).any() and (known & ~limited).sum() < _FEWEST_MEASURED:  # such as `<65` and `>=65`
        return "level"
    return "level" if stray.any() and 5 * misfits(text).sum() > len(text) - text.null_count else "number"


def _is_numeric(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind))


def cells_of(table: Table, column: str) -> Text:
    """The cells as they are written, but for a decimal comma and the case of true and false."""
    return _cells(table, column, written(table, column))


def _cells(table: Table, column: str, text: Text) -> Text:
    if all_true_or_false(text):
        return pc.utf8_lower(text)
    listed = table.delimiter != ";" and may_hold(text, b",") and all_match(text, _LISTS)
    if listed and not all_match(text, "[0-9]"):
        return text
    # A word or a `<` among the numbers must not keep their commas from being read.
    return with_decimal_points(table, column, text, _COMMAS)


def measurements_of(table: Table, column: str) -> Text:
    """The same for a column that may hold numbers, which then lose their thousands marks too."""
    text = written(table, column)
    if (plain := plainly(text)).equals(text):
        return _cells(table, column, text)
    return with_decimal_points(table, column, plain, _COMMAS)


def type_of(table: Table, column: str) -> ColumnType:
    """The type that a table's own values suggest, whatever its format."""
    raw = table.column(column)
    if pa.types.is_integer(raw.type) and (pc.max(raw).as_py() or 0) >= 10**15:
        return "code"
    if _is_numeric(raw.type):
        return "number"
    text = measurements_of(table, column)
    return "number" if pc.unique(text.drop_null())[:3].to_pylist() in _TRUTHS else type_of_text(text)


_TRUTHS = (["true"], ["false"], ["true", "false"], ["false", "true"])


def _codes(table: Table, column: str) -> pa.Array | None:
    """What a column with value labels holds as a `number`, unless the labels are numbers themselves."""
    return table.codes(column) if table.is_labelled(column) and type_of(table, column) != "number" else None


def _numbers(table: Table, column: str, strict: bool) -> Floats:
    if (codes := _codes(table, column)) is not None:
        return np.asarray(codes.cast(pa.float64()).to_numpy(zero_copy_only=False))
    if isinstance(values := feature_of(table, column), np.ndarray):
        return values
    text = measurements_of(table, column)
    text = pc.replace_substring_regex(pc.replace_substring_regex(text, "^true$", "1"), "^false$", "0")
    if strict:
        fix = (
            "Write a plain number or leave it blank. If the column holds codes, the plan's `columns` "
            "can say so."
        )
        refuse_rows(table, column, misfits(text), "is not a number", fix)
    return numbers_in(text)


def ambiguous_dates(subject: str, column: str, example: object) -> InputError:
    """The error for dates that could be read two ways."""
    return InputError(
        f"{subject} holds {example!r:.40} in `{column}`, and day and month cannot be told apart. Write the "
        f"dates as year-month-day, or give `{column}` the type `date_dmy` or `date_mdy`."
    )


def _dates(table: Table, column: str, kind: ColumnType, strict: bool) -> Text:
    text = written(table, column)
    try:
        found = dates.as_iso(text, DATE_ORDERS.get(kind))
    except dates.Ambiguous as error:
        if strict:
            raise ambiguous_dates(table.name, column, error.args[0]) from None
        return text
    if strict:
        fix = (
            "Write it as year-month-day, with a year of four digits, or leave it blank. In a spreadsheet, "
            "give the cells a date format."
        )
        refuse_rows(table, column, pc.and_(text.is_valid(), found.is_null()), "is not a date", fix)
    return pc.coalesce(found, text)


def read_as(table: Table, column: str, kind: ColumnType, *, strict: bool) -> Column:
    """A feature. A cell that does not fit is an error if `strict`. Else, among numbers, it is missing."""
    if kind == "number":
        return _numbers(table, column, strict)
    return read_as_text(table, column, kind, strict=strict)


def read_as_text(table: Table, column: str, kind: ColumnType, *, strict: bool) -> Text:
    """A column whose values name groups. Codes stay as written; otherwise `1.0` is `1`."""
    if kind == "code":
        return written(table, column)
    if kind.startswith("date"):
        return _dates(table, column, kind, strict)
    codes = _codes(table, column) if kind == "number" else None
    encoded = pc.dictionary_encode(
        cells_of(table, column) if codes is None else codes.cast(pa.large_string())
    )
    return pc.replace_substring_regex(encoded.dictionary, r"^(-?[0-9]+)\.0+$", r"\1").take(encoded.indices)


def _undressed(text: Text) -> Text:
    """Numbers without the signs, units and separators that a report gives them."""
    text = normalised(text)
    for pattern, bare in _DRESS:
        text = pc.replace_substring_regex(text, pattern, bare)
    if _matching(text, r"\.[0-9]{3},").any():
        text = pc.replace_substring(text, ".", "")
    elif all_match(text, r"^[^,]*(,[0-9]{3})*(\.[0-9]*)?$") and not _matching(text, "^-?0,").any():
        text = pc.replace_substring(text, ",", "")
    return pc.replace_substring(text, ",", ".")


def as_numbers(text: Text) -> Floats:
    """Whatever text holds of numbers or, if it holds dates, of days. The rest is NaN.

    It guesses, as at `$1,200` or `5 mg`, so it serves only checks in which a doubt counts against a model.
    """
    encoded = pc.dictionary_encode(text)
    if dates.look_like_dates(text):
        known, seconds = dates.as_seconds(encoded.dictionary, dates.likelier_order(encoded.dictionary))
        values = np.where(known, seconds / 86_400, np.nan)
    else:
        values = numbers_in(_undressed(encoded.dictionary))
    return np.asarray(pa.array(values).take(encoded.indices).to_numpy(zero_copy_only=False))
