"""Whether any training record belongs to a patient, visit or site that the test set holds."""

from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.checks.verdict import Remark
from medagentrx.criteria.cohort import Rows
from medagentrx.criteria.columns import Text
from medagentrx.criteria.trial import Training

_SCIENTIFIC = r"^[0-9](\.[0-9]+)?e\+[0-9]{1,2}$"


def loosely(keys: Text) -> Text:
    """Keys without what tools add or lose: case, padding, leading zeros, commas, a final `.0`, exponents.

    Two patients who differ only so are taken for one. That can refuse a clean model, where the
    opposite choice could pass a leaked one.
    """
    keys = pc.utf8_lower(pc.utf8_trim_whitespace(keys))
    scientific = pc.match_substring_regex(keys, _SCIENTIFIC)
    if pc.any(scientific).as_py():
        plain = [f"{Decimal(key):f}" for key in keys.filter(scientific).to_pylist()]
        keys = pc.replace_with_mask(keys, scientific, pa.array(plain, keys.type))
    return pc.utf8_ltrim(pc.replace_substring_regex(keys, r"\.0+$|,00?$|,", ""), "0")


def shared_rows(column: str, keys: Text, rows: Rows) -> int:
    """How many of `keys` occur in that column of `rows`."""
    held = rows.remember(("loosely", column), lambda: pc.unique(loosely(rows.keys[column])))
    return int(pc.sum(pc.is_in(loosely(keys), value_set=held)).as_py() or 0)


def overlaps(columns: tuple[str, ...], training: Training, rows: Rows) -> list[Remark]:
    counts = {column: shared_rows(column, training.keys[column], rows) for column in columns}
    return [
        Remark(
            "DATA-002",
            f"{count:,} of {training.size:,} training rows share a value of `{column}` with the test set. "
            "Retrain without them; the custodian can say which they are.",
        )
        for column, count in counts.items()
        if count
    ]
