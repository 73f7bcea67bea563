"""Whether any training record belongs to a patient, visit or site that the test set holds."""

import pyarrow.compute as pc

from medagentrx.data.cohort import Rows
from medagentrx.data.trial import Training
from medagentrx.label_free.verdict import Reason
from medagentrx.tables.columns import Text
from medagentrx.tables.values import without_exponents


def loosely(keys: Text) -> Text:
    """Keys without what tools add or lose: case, padding, leading zeros, commas, a final `.0`, exponents.

    Two patients who differ only so are taken for one. That can refuse a clean model, where the
    opposite choice could pass a leaked one.
    """
    keys = without_exponents(pc.utf8_lower(pc.utf8_trim_whitespace(keys)))
    return pc.utf8_ltrim(pc.replace_substring_regex(keys, r"\.0+$|,00?$|,", ""), "0")


def shared_rows(column: str, keys: Text, rows: Rows) -> int:
    """How many of `keys` occur in that column of `rows`."""
    held = rows.remember(("loosely", column), lambda: pc.unique(loosely(rows.keys[column])))
    return int(pc.sum(pc.is_in(loosely(keys), value_set=held)).as_py() or 0)


def overlaps(columns: tuple[str, ...], training: Training, rows: Rows) -> list[Reason]:
    counts = {column: shared_rows(column, training.keys[column], rows) for column in columns}
    return [
        Reason(
            "DATA-002",
            f"{count:,} of {training.size:,} training rows share a value of `{column}` with the test set. "
            "Retrain without them; the custodian can say which they are.",
        )
        for column, count in counts.items()
        if count
    ]
