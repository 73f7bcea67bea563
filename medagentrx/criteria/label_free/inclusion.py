"""The plan's rule for training rows, in three-valued logic: a row is in only if the rule is true of it.

A comparison with a missing value is unknown, and so is its negation. `is_null` lets such rows in.
A value that is the rule's but for its spelling is unknown too, unless the column's type settles it.
"""

import re
from collections.abc import Callable
from functools import partial, reduce
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.criteria.label_free.verdict import Reason
from medagentrx.errors import InputError
from medagentrx.outcomes.trial import Training
from medagentrx.plan.methods import METHOD, Rule
from medagentrx.plan.model import Condition, InclusionRule, Value
from medagentrx.tables import dates
from medagentrx.tables.columns import Columns, Text, numbers_of
from medagentrx.tables.schema import Schema
from medagentrx.tables.spelling import folded, normalised, unpunctuated
from medagentrx.tables.table import may_hold
from medagentrx.tables.types import DATE_ORDERS, ColumnType, ambiguous_dates, misfits, type_of_text
from medagentrx.tables.values import all_match

Compare: TypeAlias = Callable[[Condition, Text], list[pa.BooleanArray]]
"""For a list, whether each row equals each of its values. For any other condition, just its truth."""

_ORDER = {"lt": pc.less, "le": pc.less_equal, "gt": pc.greater, "ge": pc.greater_equal}
_TRUTH = {True: ["true", "t", "yes"], False: ["false", "f", "no"]}
_NUMBER = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"
_MONTH = r"^[12][0-9]{3}-(0[1-9]|1[0-2])$"
_SHORT_YEAR = r"(?i)^[0-9]{1,2}(/[0-9]{1,2}/|-[0-9]{1,2}-|[-/ ]?[a-z]{3}[-/ ]?)[0-9]{2}([ :].*)?$"
_DIAGNOSIS = re.compile(r"[a-z][0-9]{2,3}\.?[0-9a-z]+|[0-9]{3}\.[0-9]{1,2}")
_ANSWERS = (["true", "yes", "y"], ["false", "no", "n"])
_SYNONYMS = (["m", "male", "man", "men"], ["f", "female", "woman", "women"], ["y", "yes"], ["n", "no"])
_DAY = 86_400
_SAMPLE = 1000


class _Unlike(InputError):
    """No value of the column could equal one of the condition's."""


def exclusions(rule: InclusionRule, training: Training, compare: Compare) -> list[Reason]:
    """DATA-003 if any row breaks the rule. Raises `InputError` for a column that it cannot be put to."""
    doubts: list[_Unlike] = []
    broken = pc.invert(_truth(rule, training.keys, compare, doubts).fill_null(False))
    count = pc.sum(broken).as_py()
    if not count:
        return []
    if doubts:
        raise InputError(str(doubts[0]))
    first = pc.index(broken, True).as_py() + 1
    return [
        Reason(
            "DATA-003",
            f"{count:,} of {training.size:,} training rows break the plan's `training_inclusion` rule, "
            f"first row {first} of the manifest. A value that is missing, or is the rule's in another "
            "spelling, breaks it too. Retrain without them.",
        )
    ]


def _truth(rule: InclusionRule, columns: Columns, compare: Compare, doubts: list[_Unlike]) -> pa.BooleanArray:
    """A condition that cannot be put to its column is unknown, as the rest of the rule may settle a row."""
    if not isinstance(rule, Condition):
        parts = [_truth(part, columns, compare, doubts) for part in rule.parts]
        if rule.op == "not":
            return pc.invert(parts[0])
        return reduce(pc.and_kleene if rule.op == "all" else pc.or_kleene, parts)
    column: Text = columns[rule.field]
    if rule.op in ("is_null", "not_null"):
        return column.is_null() if rule.op == "is_null" else column.is_valid()
    values, places = _compact(column)
    try:
        found = reduce(pc.or_kleene, compare(rule, values))
    except _Unlike as doubt:
        doubts.append(doubt)
        return pa.nulls(len(column), pa.bool_())
    found = pc.invert(found) if rule.op in ("ne", "not_in") else found
    return found if places is None else found.take(places)


def _compact(column: Text) -> tuple[Text, pa.Array | None]:
    """The distinct values and each row's place among them, unless so few repeat that it would not pay."""
    if not column.null_count and 2 * len(pc.unique(column[:_SAMPLE])) > min(len(column), _SAMPLE):
        return column, None
    encoded = pc.dictionary_encode(column)
    return encoded.dictionary, encoded.indices


def by_type(schema: Schema, method: int = METHOD) -> Compare:
    """Compares dates as dates, numbers as numbers and codes as they are written."""
    return partial(_compared, schema, method)


def _cannot(
    rule: Condition, wanted: str, found: str, fix: str, error: type[InputError] = InputError
) -> InputError:
    return error(
        f"The plan compares the manifest's `{rule.field}` with {wanted}, but it holds {found}. {fix}"
    )


def _compared(schema: Schema, method: int, rule: Condition, column: Text) -> list[pa.BooleanArray]:
    declared, spelled = schema.declared(rule.field), pa.array(rule.spellings, pa.large_string())
    if not len(column):
        return [column.is_null()]
    if _is_of_dates(rule, column, spelled, declared):
        return _of_dates(rule, column, spelled, declared)
    if not rule.lists:
        return [_ordered(rule, column, spelled, declared)]
    if declared != "code":
        _require_alike(rule, column, declared)
    pairs = zip(rule.values, rule.spellings, strict=True)
    found = [_equal(column, value, spelling, declared) for value, spelling in pairs]
    if declared == "code" or not Rule.SYNONYM_IS_UNKNOWN.applies(method):
        return found
    return [_unless_a_synonym(each, column, word) for each, word in zip(found, rule.spellings, strict=True)]


def _unless_a_synonym(equal: pa.BooleanArray, column: Text, spelling: str) -> pa.BooleanArray:
    """`Male` may well be the rule's `M`, as may `M.`, so it is not known to differ."""
    wanted = spelling.casefold()
    words = next((each for each in _SYNONYMS if wanted in each), [wanted] * wanted.isalpha())
    alike = pc.is_in(unpunctuated(column), value_set=pa.array(words, column.type))
    return pc.if_else(pc.and_not(alike, equal), None, equal)


def _is_of_dates(rule: Condition, column: Text, spelled: Text, declared: ColumnType | None) -> bool:
    if (declared or "").startswith("date"):
        return True
    if rule.lists:
        return declared is None and dates.look_like_dates(spelled)
    if not isinstance(rule.values[0], str) and numbers_of(column[:16]) is not None:
        return False
    if dates.look_like_dates(spelled) or dates.look_like_dates(column):
        return True
    # As text, a month or a date with a short year would be put in an order that means nothing.
    return declared != "code" and (all_match(spelled, _MONTH) or all_match(column, _SHORT_YEAR))


def _ordered(rule: Condition, column: Text, spelled: Text, declared: ColumnType | None) -> pa.BooleanArray:
    """A bound in quotes is text. Where numbers would fall otherwise, the column's type must say which."""
    if not isinstance(rule.values[0], str):
        return in_order(rule, column)
    ends = numbers_of(spelled)
    if ends is not None and declared == "number":
        return in_order(rule, column, tuple(ends.tolist()))
    as_text = in_order(rule, folded(column), tuple(folded(spelled).to_pylist()))
    if ends is None or declared or numbers_of(column) is None or type_of_text(column) == "code":
        return as_text
    if not as_text.equals(in_order(rule, column, tuple(ends.tolist()))):
        fix = "Unquote the rule's value, or give the column the type `code` in the plan's `columns`."
        raise _cannot(rule, "text", "numbers, which fall in another order", fix)
    return as_text


def _require_alike(rule: Condition, column: Text, declared: ColumnType | None) -> None:
    """Words never equal numbers, so `not_in` would pass every row."""
    fix = "Write it as the plan does or, if it is right, give it the type `code` in the plan's `columns`."
    if all(isinstance(value, bool) for value in rule.values):
        known = pa.array([*_TRUTH[True], *_TRUTH[False], "0", "1", "0.0", "1.0"], column.type)
        if not pc.any(pc.is_in(pc.utf8_lower(column), value_set=known)).as_py():
            raise _cannot(rule, "true or false", "neither", fix, _Unlike)
    elif not any(isinstance(value, str) for value in rule.values):
        if not pc.any(pc.match_substring_regex(column, _NUMBER)).as_py():
            raise _cannot(rule, "numbers", "no number", fix, _Unlike)
    elif not re.search("[0-9]", "".join(rule.spellings)) and numbers_of(column) is not None:
        raise _cannot(rule, "words", "only numbers", fix, _Unlike)
    if declared == "number" and not all_match(column, "^(true|false)$") and (stray := misfits(column)).any():
        raise _cannot(rule, "numbers", f"{column.filter(stray)[0].as_py()!r:.40}", fix)


def _of_dates(
    rule: Condition, column: Text, spelled: Text, declared: ColumnType | None
) -> list[pa.BooleanArray]:
    """A bound is as fine as it is written: every moment of a day equals that day.

    A row that gives only its year or month is unknown where its day would matter.
    """
    try:
        known, first, last = dates.as_spans(column, DATE_ORDERS.get(declared))
        read, starts, ends = dates.as_spans(spelled, DATE_ORDERS.get(declared))
    except dates.Ambiguous as error:
        subject = "The plan's rule" if error.args[0] in map(str.lower, rule.spellings) else "The manifest"
        raise ambiguous_dates(subject, rule.field, error.args[0]) from None
    if not known.all():
        example = f"{column[int(known.argmin())].as_py()!r:.40}"
        raise _cannot(rule, "a date", example, "Write it as year-month-day, with a year of four digits.")
    if not read.all():
        example = f"{rule.spellings[int(read.argmin())]!r:.40}"
        raise _cannot(rule, example, "dates", "Write the rule's value as year-month-day.")
    days = (starts == ends) & np.array([":" not in each for each in rule.spellings])
    ends = np.where(days, starts + _DAY - 1, ends)
    since = [pa.array(first >= start, mask=(first < start) & (last >= start)) for start in starts]
    until = [pa.array(last <= end, mask=(last > end) & (first <= end)) for end in ends]
    if rule.lists:
        return list(map(pc.and_kleene, since, until))
    if rule.op == "between":
        return [pc.and_kleene(since[0], until[1])]
    found = since[0] if rule.op in ("ge", "lt") else until[0]
    return [pc.invert(found) if rule.op in ("lt", "gt") else found]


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


def _spelt_alike(column: Text, spelling: str, declared: ColumnType | None) -> pa.BooleanArray:
    """Whether each value is the rule's after another tool, or another clerk, has written it."""
    values = folded(column)
    if may_hold(values, b"'"):
        values = pc.replace_substring_regex(values, "^b' ?(.*?) ?'$", r"\1")
    wanted = folded(pa.array([spelling], column.type))[0].as_py()
    forms = next((each for each in _ANSWERS if wanted in each and len(wanted) > 1), [wanted])
    if _DIAGNOSIS.fullmatch(wanted) and declared != "number":  # claims write I50.9 as I509
        if wanted[0].isalpha():
            values, forms = pc.replace_substring(values, ".", ""), [wanted.replace(".", "")]
        elif not pc.any(pc.match_substring(values, ".")).as_py():
            forms = [wanted.replace(".", "")]
    return pc.is_in(values, value_set=pa.array(forms, column.type))


def _equal(column: Text, value: Value, spelling: str, declared: ColumnType | None) -> pa.BooleanArray:
    alike = _spelt_alike(column, spelling, declared)
    if isinstance(value, bool) or (not isinstance(value, str) and declared != "code"):
        exact = equal_to_number(column, value, spelling)
        return pc.if_else(pc.and_not(alike, exact), None, exact)
    tidied = folded if declared == "level" else normalised
    exact = pc.equal(tidied(column), tidied(pa.array([spelling], column.type))[0])
    if re.match(_NUMBER, spelling) and type_of_text(column) != "code":
        # The column may have been through numbers, which drop a code's zeros and add a `.0`.
        same = equal_to_number(column, float(spelling), spelling)
        alike = pc.or_(alike, same)
        if declared == "number" or (declared != "code" and not re.match("0[0-9]", spelling)):
            exact = pc.or_(exact, same)
    return pc.if_else(pc.and_not(alike, exact), None, exact)
