"""The plan's rule for training rows, in three-valued logic: a row is in only if the rule is true of it.

A comparison with a missing value is unknown, and so is its negation. `is_null` lets such rows in.
A value that is the rule's but for its spelling is unknown too, unless the column's type settles it.
"""

import re
from collections.abc import Callable
from functools import partial, reduce
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.data.trial import Training
from medagentrx.errors import InputError
from medagentrx.label_free.verdict import Reason
from medagentrx.plan.model import Condition, Rule, Value
from medagentrx.tables import dates
from medagentrx.tables.columns import Columns, Text, numbers_of
from medagentrx.tables.schema import Schema
from medagentrx.tables.spelling import folded
from medagentrx.tables.types import DATE_ORDERS, ColumnType, ambiguous_dates, type_of_text

Compare: TypeAlias = Callable[[Condition, Text], list[pa.BooleanArray]]
"""For a list, whether each row equals each of its values. For any other condition, just its truth."""

_ORDER = {"lt": pc.less, "le": pc.less_equal, "gt": pc.greater, "ge": pc.greater_equal}
_TRUTH = {True: ["true", "t", "yes"], False: ["false", "f", "no"]}
_NUMBER = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"
_ISO_START = re.compile(r"[12][0-9]{3}(-[0-9]{2}){0,2}")


def exclusions(rule: Rule, training: Training, compare: Compare) -> list[Reason]:
    """DATA-003 if any row breaks the rule. Raises `InputError` for a column that it cannot be put to."""
    broken = pc.invert(_truth(rule, training.keys, compare).fill_null(False))
    count = pc.sum(broken).as_py()
    if not count:
        return []
    first = pc.index(broken, True).as_py() + 1
    return [
        Reason(
            "DATA-003",
            f"{count:,} of {training.size:,} training rows break the plan's `training_inclusion` rule, "
            f"first row {first} of the manifest. A value that is missing, or is the rule's in another "
            "spelling, breaks it too. Retrain without them.",
        )
    ]


def _truth(rule: Rule, columns: Columns, compare: Compare) -> pa.BooleanArray:
    if not isinstance(rule, Condition):
        parts = [_truth(part, columns, compare) for part in rule.parts]
        if rule.op == "not":
            return pc.invert(parts[0])
        return reduce(pc.and_kleene if rule.op == "all" else pc.or_kleene, parts)
    column: Text = columns[rule.field]
    if rule.op in ("is_null", "not_null"):
        return column.is_null() if rule.op == "is_null" else column.is_valid()
    encoded = pc.dictionary_encode(column)
    found = reduce(pc.or_kleene, compare(rule, encoded.dictionary)).take(encoded.indices)
    return pc.if_else(column.is_valid(), pc.invert(found) if rule.op in ("ne", "not_in") else found, None)


def by_type(schema: Schema) -> Compare:
    """Compares dates as dates, numbers as numbers and codes as they are written."""
    return partial(_compared, schema)


def _cannot(rule: Condition, wanted: str, found: str, fix: str) -> InputError:
    return InputError(
        f"The plan compares the manifest's `{rule.field}` with {wanted}, but it holds {found}. {fix}"
    )


def _compared(schema: Schema, rule: Condition, column: Text) -> list[pa.BooleanArray]:
    declared, spelled = schema.declared(rule.field), pa.array(rule.spellings, pa.large_string())
    if not len(column):
        return [column.is_null()]
    dated = dates.look_like_dates(spelled) or (not rule.lists and dates.look_like_dates(column))
    if (declared or "").startswith("date") or (dated and not (rule.lists and declared)):
        return _of_dates(rule, column, spelled, declared)
    if not rule.lists:
        numeric = declared != "code" and numbers_of(spelled) is not None and numbers_of(column) is not None
        ends = (
            tuple(map(float, rule.spellings)) if numeric and isinstance(rule.values[0], str) else rule.values
        )
        if declared == "code" or isinstance(ends[0], str):
            return [in_order(rule, folded(column), tuple(folded(spelled).to_pylist()))]
        return [in_order(rule, column, ends)]
    if declared is None:
        _require_alike(rule, column)
    pairs = zip(rule.values, rule.spellings, strict=True)
    return [_equal(column, value, spelling, declared) for value, spelling in pairs]


def _require_alike(rule: Condition, column: Text) -> None:
    """Words never equal numbers, so `not_in` would pass every row."""
    fix = "Write it as the plan does or, if that is as it should be, give it a type in the plan's `columns`."
    if all(isinstance(value, bool) for value in rule.values):
        known = pa.array([*_TRUTH[True], *_TRUTH[False], "0", "1", "0.0", "1.0"], column.type)
        if not pc.any(pc.is_in(pc.utf8_lower(column), value_set=known)).as_py():
            raise _cannot(rule, "true or false", "neither", fix)
    elif not any(isinstance(value, str) for value in rule.values):
        if not pc.any(pc.match_substring_regex(column, _NUMBER)).as_py():
            raise _cannot(rule, "numbers", "no number", fix)
    elif not re.search("[0-9]", "".join(rule.spellings)) and numbers_of(column) is not None:
        raise _cannot(rule, "words", "only numbers", fix)


def _of_dates(
    rule: Condition, column: Text, spelled: Text, declared: ColumnType | None
) -> list[pa.BooleanArray]:
    """A bound is as fine as it is written: every moment of a day equals that day."""
    try:
        found, ends = (dates.as_iso(each, DATE_ORDERS.get(declared)) for each in (column, spelled))
    except dates.Ambiguous as error:
        subject = "The plan's rule" if error.args[0] in rule.spellings else "The manifest"
        raise ambiguous_dates(subject, rule.field, error.args[0]) from None
    if found.null_count:
        example = f"{column.filter(found.is_null())[0].as_py()!r:.40}"
        raise _cannot(rule, "a date", example, "Write it as year-month-day, with a year of four digits.")
    bounds = []
    for spelling, end in zip(rule.spellings, ends.to_pylist(), strict=True):
        if end is None and not _ISO_START.fullmatch(spelling):
            raise _cannot(rule, f"{spelling!r:.40}", "dates", "Write the rule's value as year-month-day.")
        bounds.append(f"{end} 00:00:00"[:19] if end and ":" in spelling else end or spelling)
    moments = pc.binary_join_element_wise(found, *(pa.scalar(each, found.type) for each in ("00:00:00", " ")))
    cut = [pc.utf8_slice_codeunits(moments, 0, len(bound)) for bound in bounds]
    if rule.lists:
        return [pc.equal(*pair) for pair in zip(cut, bounds, strict=True)]
    if rule.op == "between":
        return [pc.and_(pc.greater_equal(cut[0], bounds[0]), pc.less_equal(cut[1], bounds[1]))]
    return [_ORDER[rule.op](cut[0], bounds[0])]


def in_order(rule: Condition, column: Text, ends: tuple[Value, ...] = ()) -> pa.BooleanArray:
    """The truth of an ordering. `ends` stand in for the rule's own values."""
    ordered, ends = column, ends or rule.values
    if not isinstance(ends[0], str):
        if (numbers := numbers_of(column)) is None:
            raise _cannot(
                rule, "a number", "text", "Write it as plain numbers, and leave missing values blank."
            )
        ordered, ends = pa.array(numbers, from_pandas=True), tuple(float(end) for end in ends)
    if rule.op == "between":
        return pc.and_(pc.greater_equal(ordered, ends[0]), pc.less_equal(ordered, ends[1]))
    return _ORDER[rule.op](ordered, ends[0])


def equal_to_number(column: Text, value: float, spelling: str) -> pa.BooleanArray:
    """Row by row, so that `3.0` is 3 whatever text the other rows hold. True is also 1, and false 0."""
    numbers = pc.cast(pc.if_else(pc.match_substring_regex(column, _NUMBER), column, "nan"), pa.float64())
    words = _TRUTH[value] if isinstance(value, bool) else [spelling.lower()]
    worded = pc.is_in(pc.utf8_lower(column), value_set=pa.array(words, column.type))
    return pc.or_(pc.equal(numbers, float(value)), worded)


def _equal(column: Text, value: Value, spelling: str, declared: ColumnType | None) -> pa.BooleanArray:
    if isinstance(value, bool) or (not isinstance(value, str) and declared != "code"):
        return equal_to_number(column, value, spelling)
    exact = pc.equal(column, spelling)
    alike = pc.equal(folded(column), folded(pa.array([spelling], column.type))[0])
    if declared == "level":
        exact = alike
    if re.match(_NUMBER, spelling) and type_of_text(column) != "code":
        # The column may have been through numbers, which drop a code's zeros and add a `.0`.
        alike = pc.or_(alike, equal_to_number(column, float(spelling), spelling))
        if declared == "number" or (declared != "code" and not re.match("0[0-9]", spelling)):
            exact = alike
    return pc.if_else(pc.and_not(alike, exact), None, exact)
