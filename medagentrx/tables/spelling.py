"""Text that differs only in how it was typed or saved."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.tables.columns import Text
from medagentrx.tables.table import may_hold

BLANK_TO_PANDAS = ("none", "null", "na", "n/a", "nan", "-nan", "nat", "#na", "#n/a", "<na>", ".", "\\n")
"""Folded. A table that has been through pandas, R or a database may have a blank for any of these."""
_RARE = 10


def normalised(text: Text) -> Text:
    """Without what no reader sees: odd spaces, invisible marks, or a difference of Unicode form."""
    if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        text = pc.replace_substring_regex(pc.utf8_normalize(text, "NFKD"), r"\p{Cf}", "")
    if may_hold(text, b" \t\n\r\f"):
        text = pc.replace_substring_regex(text, r"\s+", " ")
    return pc.utf8_trim_whitespace(text)


def folded(text: Text) -> Text:
    """The same without case."""
    return pc.utf8_lower(normalised(text))


def unpunctuated(text: Text) -> Text:
    """The same without a stop or a comma at its end."""
    return pc.utf8_rtrim(folded(text), ".,;")


def spellings(text: Text, key: Callable[[Text], Text] = folded) -> list[list[str]]:
    """For each level, the ways in which it is written: the commonest first."""
    counted = pc.value_counts(text.drop_null())
    values, groups = counted.field("values"), dict[str, list[str]]()
    found = zip(
        -np.asarray(counted.field("counts")), values.to_pylist(), key(values).to_pylist(), strict=True
    )
    for _, value, level in sorted(found):
        groups.setdefault(level, []).append(value)
    return list(groups.values())


def has_one_spelling(distinct: Text) -> bool:
    """Whether no two of these values are one level, so that `one_spelling` would change none."""
    return len(pc.unique(folded(distinct))) == len(distinct)


def one_spelling(text: Text, like: Text | None = None, key: Callable[[Text], Text] = folded) -> Text:
    """Each level in its commonest spelling or, if `like` has that level, as it is written there.

    Values with the same `key` are one level.
    """
    usual = [group[0] for part in (like, text) if part is not None for group in spellings(part, key)]
    encoded, names = pc.dictionary_encode(text), pa.array(usual, pa.large_string())
    return names.take(pc.index_in(key(encoded.dictionary), value_set=key(names))).take(encoded.indices)


def without_slips(text: Text) -> Text:
    """Each level in its commonest spelling, where that differs invisibly or the other is a rare slip.

    `C` and `c` may be two blood groups, so case counts once many rows have each.
    """
    encoded = pc.dictionary_encode(text)
    counts = np.bincount(encoded.indices.drop_null(), minlength=len(encoded.dictionary))
    rare = pa.array(counts < _RARE).take(encoded.indices)
    return pc.if_else(rare, one_spelling(text, key=unpunctuated), one_spelling(text, key=normalised))
