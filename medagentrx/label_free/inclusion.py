"""The plan's rule for training rows, in three-valued logic: a row is in only if the rule is true of it.

A comparison with a missing value is unknown, and so is its negation. `is_null` lets such rows in.
"""

from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.data.trial import Training
from medagentrx.errors import InputError
from medagentrx.label_free.verdict import Reason
from medagentrx.plan.model import Condition, Rule, Value
from medagentrx.tables.columns import Columns, Text, numbers_of

_ORDER = {"lt": pc.less, "le": pc.less_equal, "gt": pc.greater, "ge": pc.greater_equal}
_TRUTH = {True: ["true", "t", "yes"], False: ["false", "f", "no"]}
_NUMBER = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"


def exclusions(rule: Rule, training: Training) -> list[Reason]:
    broken = pc.invert(_truth(rule, training.keys).fill_null(False))
    count = pc.sum(broken).as_py()
    if not count:
        return []
    first = pc.index(broken, True).as_py() + 1
    return [
        Reason(
            "DATA-003",
            f"{count:,} of {training.size:,} training rows break the plan's `training_inclusion` rule, "
            f"first row {first} of the manifest. Retrain without them.",
        )
    ]


def _truth(rule: Rule, columns: Columns) -> pa.BooleanArray:
    if not isinstance(rule, Condition):
        parts = [_truth(part, columns) for part in rule.parts]
        if rule.op == "not":
            return pc.invert(parts[0])
        return reduce(pc.and_kleene if rule.op == "all" else pc.or_kleene, parts)
    column: Text = columns[rule.field]
    if rule.op in ("is_null", "not_null"):
        return column.is_null() if rule.op == "is_null" else column.is_valid()
    if rule.op in ("eq", "in", "ne", "not_in"):
        listed = reduce(
            pc.or_, (_equal(column, *pair) for pair in zip(rule.values, rule.spellings, strict=True))
        )
        return listed if rule.op in ("eq", "in") else pc.invert(listed)
    ordered, ends = column, rule.values
    if not isinstance(ends[0], str):
        if (numbers := numbers_of(column)) is None:
            raise InputError(
                f"The plan compares the manifest's `{rule.field}` with a number, but it holds text. "
                "Write it as plain numbers, and leave missing values blank."
            )
        ordered, ends = pa.array(numbers, from_pandas=True), tuple(float(end) for end in ends)
    if rule.op == "between":
        return pc.and_(pc.greater_equal(ordered, ends[0]), pc.less_equal(ordered, ends[1]))
    return _ORDER[rule.op](ordered, ends[0])


def _equal(column: Text, value: Value, spelling: str) -> pa.BooleanArray:
    """Row by row, so that `3.0` is 3 whatever text the other rows hold. True is also 1, and false 0."""
    if isinstance(value, str):
        return pc.equal(column, spelling)
    numbers = pc.cast(pc.if_else(pc.match_substring_regex(column, _NUMBER), column, "nan"), pa.float64())
    words = _TRUTH[value] if isinstance(value, bool) else [spelling.lower()]
    worded = pc.is_in(pc.utf8_lower(column), value_set=pa.array(words, column.type))
    return pc.or_(pc.equal(numbers, float(value)), worded)
