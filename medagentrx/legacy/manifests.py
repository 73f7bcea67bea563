"""How method 1 compared a manifest with the test set and with an inclusion rule."""

import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.criteria.label_free.inclusion import equal_to_number, exclusions, in_order
from medagentrx.criteria.label_free.verdict import Reason
from medagentrx.outcomes.cohort import Rows
from medagentrx.outcomes.trial import Training
from medagentrx.plan.model import Condition, Plan
from medagentrx.tables.columns import Text
from medagentrx.tables.values import without_exponents


def _loosely(keys: Text) -> Text:
    keys = without_exponents(pc.utf8_lower(pc.utf8_trim_whitespace(keys)))
    return pc.utf8_ltrim(pc.replace_substring_regex(keys, r"\.0+$|,00?$|,", ""), "0")


def failures(plan: Plan, training: Training, rows: Rows) -> list[Reason]:
    """The checks that the training rows failed, in place of today's `manifest_failures`."""
    found = _overlaps(plan.forbid_overlap_on, training, rows)
    if plan.training_inclusion:
        found += exclusions(plan.training_inclusion, training, _compared)
    return found


def _overlaps(columns: tuple[str, ...], training: Training, rows: Rows) -> list[Reason]:
    """Ids matched but for case, padding, leading zeros, commas, a final `.0` and exponents."""
    shared = (pc.is_in(_loosely(training.keys[n]), value_set=_loosely(rows.keys[n])) for n in columns)
    return [
        Reason("DATA-002", "Training rows are in the test set.") for each in shared if pc.any(each).as_py()
    ]


def _compared(rule: Condition, column: Text) -> list[pa.BooleanArray]:
    """Text, dates too, was compared character by character."""
    if not rule.lists:
        return [in_order(rule, column)]
    pairs = zip(rule.values, rule.spellings, strict=True)
    return [pc.equal(column, s) if isinstance(v, str) else equal_to_number(column, v, s) for v, s in pairs]
