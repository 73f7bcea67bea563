"""A column as text, ids, numbers, scores or labels: the same values whatever format carried them."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.errors import InputError
from medagentrx.stats.arrays import Bools, Floats
from medagentrx.tables.columns import Column, Text, numbers_of
from medagentrx.tables.table import Table, is_plain_decimal, may_hold

MISSING = ("", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>")
MORE_MISSING = (".", "\\N", "NaT", "#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?")
"""Those of SAS, databases and Excel. `text_of` and `feature_of` keep them, as sets were pinned so."""

NO_PATIENT = " A line of totals or of units does not belong in the table."
"""The one kind of row that a message may speak against. To leave out a patient would bias the test."""

_WORDS = {"true": 1.0, "t": 1.0, "yes": 1.0, "y": 1.0, "false": 0.0, "f": 0.0, "no": 0.0, "n": 0.0}
_NUMBER = r"^[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?$"
_WHOLE = r"^-?([0-9]+(\.0+|,00?)?|[0-9](\.[0-9]+)?e\+[0-9]{1,2})$"
_POWER = r"^-?[0-9](\.[0-9]+)?e\+[0-9]{1,2}$"
_THOUSANDS = r"^[-+]?[1-9][0-9]{0,2},[0-9]{3}$"
_GROUPED = (
    (",", r"\."),
    (r"\.", ","),
    ("[ '\u2019]", "[.,]"),
)
"""A mark between thousands, and the decimal mark that goes with it."""
_NEARLY = 0.01
_ROUNDED = r"^[0-9]([.,][0-9]+)?E\+[0-9]+$"


def all_match(text: Text, pattern: str) -> bool:
    """Whether every value matches. The first few settle it for most columns."""
    parts = (text[:16], text)
    return all(pc.all(pc.match_substring_regex(part, pattern), min_count=0).as_py() for part in parts)


def all_true_or_false(text: Text) -> bool:
    """Whether every value is one of those two words, in any case."""
    return text.null_count == len(text) or (may_hold(text, b"eE") and all_match(text, "^(?i:true|false)$"))


def refuse_rows(table: Table, column: str, bad: pa.BooleanArray, what: str, fix: str) -> None:
    """Raise, with the count and the first example, if any row is `bad`."""
    bad = pa.array(bad) if isinstance(bad, np.ndarray) else bad
    if count := pc.sum(bad).as_py():
        first = pc.index(bad, True).as_py()
        value = table.column(column)[first].as_py()
        shown = "blank" if value in (None, "") else f"{value!r:.60}"
        rows = "1 row" if count == 1 else f"{count:,} rows"
        raise table.complain(
            f"has {rows} whose `{table.header(column)}` {what}, first data row {table.row_number(first):,} "
            f"({shown}). {fix}"
        )


def _raw(table: Table, column: str) -> pa.Array:
    raw = table.column(column)
    if pa.types.is_nested(raw.type):
        raise table.complain(
            f"holds several values in each of the {table.rows:,} rows of `{column}` ({raw.type}). "
            "Keep one; of `predict_proba`, keep column 1."
        )
    return raw


def _trimmed(table: Table, column: str) -> Text:
    raw = _raw(table, column)
    if pa.types.is_floating(raw.type):
        numbers = _floats(raw)
        whole = np.isnan(numbers) | ((numbers == np.floor(numbers)) & (np.abs(numbers) < 2**63))
        raw = pa.array(numbers, from_pandas=True)
        raw = raw.cast(pa.int64(), safe=False) if whole.all() else raw
    try:
        text = raw.cast(pa.large_string())
    except pa.ArrowException:
        raise table.complain(f"holds `{column}` as {raw.type}. Save it as text or numbers.") from None
    if raw.type != pa.large_string() or (is_plain_decimal(text) and pc.min(pc.binary_length(text)).as_py()):
        return text  # nothing to trim, and no blank
    if may_hold(text, b"\0"):
        refuse_rows(table, column, pc.match_substring(text, "\0"), "holds a NUL", "Save it as UTF-8 text.")
    return _blanked(pc.utf8_trim_whitespace(text), MISSING)


def _blanked(text: Text, words: tuple[str, ...]) -> Text:
    missing = pc.is_in(text, value_set=pa.array(words, text.type))
    return pc.if_else(missing, None, text) if pc.any(missing).as_py() else text


def written(table: Table, column: str) -> Text:
    """The cells as a CSV file would have them: trimmed, with null for what is missing."""
    raw = _raw(table, column)
    text = _trimmed(table, column)
    if raw.type == pa.float32() and may_hold(text, b"."):
        return pc.if_else(text.is_valid(), raw.cast(pa.large_string()), text)
    if raw.type != pa.large_string() or not may_hold(text, b".\\T#"):
        return text
    return _blanked(text, MORE_MISSING)


def blank_rows(table: Table, column: str) -> Bools:
    """The rows in which a column says nothing."""
    raw = _raw(table, column)
    return np.asarray(
        (written(table, column) if raw.type == pa.large_string() else raw).is_null(nan_is_null=True)
    )


def with_decimal_points(table: Table, column: str, text: Text, numbers: str = _NUMBER) -> Text:
    """If all cells match `numbers`, their commas as points. Raises where one may mark thousands."""
    if not (may_hold(text, b",") and all_match(text, numbers)):
        return text
    commas = text.filter(pc.match_substring(text, ","))
    if len(commas) and table.delimiter != ";" and all_match(commas, _THOUSANDS):
        raise table.complain(
            f"holds {commas[0].as_py()} in `{column}`, where the comma may mark decimals or thousands. "
            "Save it with decimal points and no thousands separator."
        )
    return pc.replace_substring(text, ",", ".")


def plainly(text: Text) -> Text:
    """Numbers without typographic signs, and without thousands marks if some value shows what those are.

    `1,068.3` shows it, and `1,068` does not. Other text stays as it is.
    """
    plain_text = text
    if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        plain_text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "\u2212", "-")
        plain_text = pc.if_else(pc.match_substring_regex(text, r"\p{No}"), text, plain_text)  # 10⁹ is not 109
    for mark, point in _GROUPED if may_hold(plain_text, b", '\x99") else ():
        start, group, end = "^[<>≤≥=+-]*[1-9][0-9]{0,2}", f"({mark}[0-9]{{3}})", f"({point}[0-9]+)"
        grouped = pc.match_substring_regex(plain_text, f"{start}{group}+{end}?$")
        proof = f"{start}{group}({group}+{end}?|{end}{'?' * (point == '[.,]')})$"
        others = plain_text.filter(pc.invert(grouped))
        if pc.any(pc.match_substring_regex(plain_text, proof)).as_py() and not (
            pc.any(pc.match_substring_regex(others, f"[0-9]{mark}[0-9]")).as_py()
        ):
            bare = pc.if_else(grouped, pc.replace_substring_regex(plain_text, mark, ""), plain_text)
            return pc.replace_substring_regex(bare, "([0-9]),([0-9])", r"\1.\2")
    return plain_text


def refuse_durations(table: Table, column: str) -> None:
    """A duration is stored in whatever unit its writer chose, from seconds to nanoseconds."""
    if pa.types.is_duration(table.column(column).type):
        name = table.header(column)
        raise table.complain(
            f"holds `{name}` as a duration, which does not say what unit the model or the horizon uses. Save "
            f"it as a number in that unit, as `table[{name!r}] / pandas.Timedelta(days=1)` does for days."
        )


def text_of(table: Table, column: str) -> Text:
    """Trimmed, with null for what is missing. `1.0` is `1` and `TRUE` is `true`, as Parquet would have it."""
    text = with_decimal_points(table, column, _trimmed(table, column))
    if may_hold(text, b".") and all_match(text, _NUMBER):
        return pc.replace_substring_regex(text, r"\.0+$", "")
    return pc.utf8_lower(text) if all_true_or_false(text) else text


def ids_of(table: Table, column: str = "row_id") -> Text:
    """Values that name a row or a patient. None may be missing, or rounded by the way it was saved."""
    raw, as_text = _raw(table, column), "Export the ids from their source again, as text."
    if pa.types.is_floating(raw.type):
        exact = 2.0 ** {16: 11, 32: 24, 64: 53}[raw.type.bit_width]
        refuse_rows(table, column, np.abs(_floats(raw)) >= exact, "is too long for a float", as_text)
    text = _trimmed(table, column) if pa.types.is_floating(raw.type) else written(table, column)
    if text.null_count:
        refuse_rows(table, column, text.is_null(), "is missing", f"Fill it in from the source.{NO_PATIENT}")
    if may_hold(text, b"\t\n\r"):
        breaks = pc.match_substring_regex(text, r"[\t\n\r]")
        refuse_rows(table, column, breaks, "holds a tab or a line break", "Write the id without it.")
    if may_hold(text, b"+"):
        rounded = pc.match_substring_regex(text, _ROUNDED)
        refuse_rows(table, column, rounded, "was rounded by a spreadsheet", as_text)
    if may_hold(text, b".,+") and all_match(text, _WHOLE):
        return pc.replace_substring_regex(without_exponents(text), r"[.,]0+$", "")
    return text


def without_exponents(ids: Text) -> Text:
    """Ids with each power of ten written out, since R writes 100000 as 1e+05."""
    powers = pc.match_substring_regex(ids, _POWER)
    if not pc.any(powers).as_py():
        return ids
    written_out = [f"{Decimal(value):f}" for value in ids.filter(powers).to_pylist()]
    return pc.replace_with_mask(ids, powers, pa.array(written_out, ids.type))


def _floats(raw: pa.Array) -> Floats:
    if pa.types.is_decimal(raw.type):  # through text, which rounds as a CSV of the same digits would
        raw = raw.cast(pa.string())
    return np.asarray(raw.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def feature_of(table: Table, column: str) -> Column:
    """Numbers, with NaN for what is missing, if every value is one. Otherwise text."""
    kind = _raw(table, column).type
    if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        return _floats(table.column(column))
    text = with_decimal_points(table, column, _trimmed(table, column))
    if all_true_or_false(text):
        return _floats(pc.equal(pc.utf8_lower(text), "true"))
    numbers = numbers_of(text)
    return text if numbers is None else numbers


def _finite(table: Table, column: str, values: Column, fix: str) -> Floats:
    if not isinstance(values, np.ndarray):
        refuse_rows(
            table, column, pc.invert(pc.match_substring_regex(values, _NUMBER)), "is not a number", fix
        )
        raise table.complain(f"mixes ways of writing numbers in `{column}`. {fix}")
    if not np.isfinite(values).all():
        refuse_rows(table, column, ~np.isfinite(values), "is missing or not finite", fix)
    return values


def finite_numbers(table: Table, column: str, fix: str = "Give every row a plain number.") -> Floats:
    """A column in which every row has a number."""
    refuse_durations(table, column)
    if pa.types.is_large_string(_raw(table, column).type):
        text = with_decimal_points(table, column, plainly(_trimmed(table, column)))
        if (numbers := numbers_of(text)) is not None:
            return _finite(table, column, numbers, fix)
        if not all_true_or_false(text):
            return _finite(table, column, text, fix)
    return _finite(table, column, feature_of(table, column), fix)


def probabilities_of(table: Table, column: str = "y_score") -> Floats:
    """A column of numbers from 0 to 1."""
    scores = finite_numbers(table, column)
    if scores.min() < 0 or scores.max() > 1:
        fix = "Pass probabilities between 0 and 1, not logits or percentages."
        if scores.min() > -_NEARLY and scores.max() < 1 + _NEARLY:
            fix = (
                "If that is rounding, clip the scores to between 0 and 1, as `numpy.clip(scores, 0, 1)` does."
            )
        refuse_rows(table, column, (scores < 0) | (scores > 1), "is not a probability", fix)
    return scores


def weights_of(table: Table, column: str) -> Floats:
    """Sampling weights: how many patients each row stands for."""
    fix = "Give each row one over its chance of being sampled."
    weights = finite_numbers(table, column, fix)
    refuse_rows(table, column, weights <= 0, "is zero or negative", fix)
    refuse_rows(table, column, (weights < 1e-12) | (weights > 1e12), "is beyond any sampling weight", fix)
    return weights


def numbers_or_words(table: Table, column: str) -> Floats:
    """Numbers, with yes and true as 1 and no and false as 0. NaN is blank, and -1 any other text."""
    values = feature_of(table, column)
    if isinstance(values, np.ndarray):
        return values
    lower = pc.utf8_lower(values)
    words = pa.array(list(_WORDS.values())).take(
        pc.index_in(lower, value_set=pa.array(list(_WORDS), lower.type))
    )
    plain_numbers = pc.if_else(pc.match_substring_regex(lower, r"^[0-9]+(\.0+)?$"), lower, "-1")
    return _floats(pc.coalesce(words, plain_numbers.cast(pa.float64())))


def yes_or_no(table: Table, column: str, *, blanks: bool = False) -> Floats:
    """A column of labels, as 1 and 0. With `blanks`, one that is missing is NaN."""
    values = numbers_or_words(table, column)
    wrong = (values != 0) & (values != 1)
    fix = "Write 1 or 0, true or false, or yes or no"
    if blanks:
        wrong, fix = wrong & ~np.isnan(values), f"{fix}. Leave a label blank where it is not known."
    else:
        fix += (
            ", or name the event with `--event-label` (`event_label` in a plan). For other outcomes, "
            f"the tasks are `regression`, `multiclass` and `survival`.{NO_PATIENT}"
        )
    refuse_rows(table, column, wrong, "is not a label", fix)
    return values + 0.0


def is_readable(table: Table, column: str) -> bool:
    """Whether a column holds one plain value a row, as a feature must."""
    try:
        _raw(table, column)[:1].cast(pa.large_string())
    except (InputError, pa.ArrowException):
        return False
    return True
