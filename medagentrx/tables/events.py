"""The column that says whether the event happened, in the codings that people use for it."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.stats.arrays import Floats
from medagentrx.tables.columns import Text
from medagentrx.tables.spelling import folded, spellings
from medagentrx.tables.table import Table, loose
from medagentrx.tables.types import read_as_text
from medagentrx.tables.values import NO_PATIENT, all_match, numbers_or_words, refuse_rows, written

CDISC_CENSORING = "cnsr"
"""CDISC's column: 0 is the event, and any positive number is a reason for censoring."""

_CENSORING = re.compile(
    r".*(cnsr|cens(or(ed|ing)?)?)(flag|ind(icator)?|status|os|pfs|[0-9]+)?|(is)?(alive|survived)"
)
_NO_EVENT = r"(?i)cens|^(still )?(alive|living|surviv)|^no(ne)?\b|event.?free"


def names_censoring(header: str) -> bool:
    """Whether a column is so named that its 1 may mean no event. Packages disagree on `cens` and `censor`."""
    return bool(_CENSORING.fullmatch(loose(header)))


def is_recoded(table: Table, column: str, event: str, *, renamed: bool) -> bool:
    """Under its usual name, a column of 0 and 1 is. One of `yes` and `no` is not, if `no` is the event.

    `renamed` says that the hospital's own coding goes by another name.
    """
    if loose(table.header(column)) != loose(column):
        return False
    if not np.isin(numbers_or_words(table, column), (0, 1)).all():
        return False
    held = pc.unique(read_as_text(table, column, "level", strict=False))
    if not renamed and held.to_pylist() == ["1"] and event.lstrip("-").isdecimal():
        return False  # a status of 1 and 2, with no 2 yet
    return not (event.isalpha() and event.lower() in folded(held).to_pylist())


def _is_event(text: Text, event: str) -> pa.BooleanArray:
    encoded = pc.dictionary_encode(text)
    return pc.equal(folded(encoded.dictionary), folded(pa.array([event], text.type))[0]).take(encoded.indices)


def recode_events(table: Table, column: str, event: str) -> None:
    """Read the column as 1 where it holds `event`, and 0 where it holds the one other value.

    `event` may be a value label, its code, or 1 or 0 for yes or no.
    """
    text = read_as_text(table, column, "level", strict=False)
    refuse_rows(table, column, text.is_null(), "is missing", f"Fill it in from the source.{NO_PATIENT}")
    if event.isdecimal() and not pc.any(_is_event(text, event)).as_py():
        if table.is_labelled(column):
            text = read_as_text(table, column, "number", strict=False)
        elif np.isin(answers := numbers_or_words(table, column), (0, 1)).all():
            text = pa.array(answers.astype(np.int8)).cast(text.type)
    found, events = [group[0] for group in spellings(text)], _is_event(text, event)
    listed = ", ".join(f"{each!r:.40}" for each in found[:6]) + ", ..." * (len(found) > 6)
    reasons = event == "0" and names_censoring(table.header(column)) and all_match(text, "^[0-9]+$")
    cdisc = reasons and loose(table.header(column)).endswith(CDISC_CENSORING)
    if len(found) > 1 and not pc.any(events).as_py() and not cdisc:
        raise table.complain(
            f"has no `{table.header(column)}` of {event!r:.40}, the event's label. It holds {listed}."
        )
    if len(found) > 2 and not reasons:
        stray = pc.and_not(pc.is_in(text, value_set=pa.array(found[2:], text.type)), events)
        fix = (
            f"It holds {listed}. Give every row without the event one and the same value. For competing "
            "events, write 0 for censored and 1, 2, ... for the causes, with no event label."
        )
        refuse_rows(
            table, column, stray if pc.any(stray).as_py() else pc.invert(events), "is a third label", fix
        )
    table.replace(column, events.cast(pa.int8()))


def causes_of(table: Table, column: str) -> Floats:
    """How follow-up ended: 0 if censored, or else the cause's code. NaN is blank, and -1 is no code."""
    header = table.header(column)
    if names_censoring(header) and not table.is_replaced(column):
        raise table.complain(
            f"has `{header}` for how follow-up ended, and under such a name 1 may mean censored. Say "
            "`--event-label 0` if 0 is the event, as in CDISC, or `--event-label 1` if 1 is (`event_label` "
            "in a plan)."
        )
    values, codes = numbers_or_words(table, column), table.codes(column)
    if codes is None or not (values == -1).any():
        return values
    values = np.asarray(codes.cast(pa.float64()).to_numpy(zero_copy_only=False))
    censored = np.asarray(pc.match_substring_regex(written(table, column), _NO_EVENT).fill_null(False))
    fix = "Only the code 0 means censored. Name the event's label with `--event-label`."
    refuse_rows(table, column, censored & (values != 0), "is labelled as no event, but is not coded 0", fix)
    return values


def is_ones_alone(table: Table, column: str) -> bool:
    """Whether a column is 1 throughout, as a status of 1 and 2 is when nobody has had the event."""
    return not table.is_replaced(column) and all_match(written(table, column), r"^1([.,]0+)?$")
