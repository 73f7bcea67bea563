"""Locked rows among the training rows, found by their features whatever their ids."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.criteria.measurement import Finding, Severity
from medagentrx.criteria.protocol import LabelFreeValidator, Needs
from medagentrx.errors import InputError
from medagentrx.outcomes.tasks import task_kinds
from medagentrx.outcomes.trial import Screening
from medagentrx.plan.methods import Rule
from medagentrx.stats.arrays import Floats, Ints
from medagentrx.stats.duplicates import MISSING, matches
from medagentrx.tables import dates
from medagentrx.tables.columns import Column, Columns, Text, levels_of, numbers_of
from medagentrx.tables.spelling import BLANK_TO_PANDAS, folded
from medagentrx.tables.types import as_numbers

_EXCESS_P = 0.001


class RowOverlap(LabelFreeValidator):
    """Flags training rows whose features repeat a locked row's. It reads no label, so any task will do.

    It compares features, never ids or labels. The manifest's columns are read by the test set's types, and
    doubt counts as a match. Numbers are compared in single precision, and missing equals missing. Case,
    leading zeros, `b'...'`, the way a date is written, `T` for true and a blank for `None` make no
    difference. Words where the test set has numbers are refused. A column of text or whole numbers in which
    the tables share no value, such as `split`, is left out. Rows that were scaled, rounded or imputed are not
    found.

    - BLOCKER: one match is so rare that, by the tables' own frequencies, chance would give its like in about
      1% of clean splits or fewer. Or there are more matches than a random split gives (p < 0.001).
    - MEDIUM: chance could give the matches, but no row repeats within either table.
    - INFO: there is no match, or the features are so coarse that rows coincide.

    Settings:

    - `features` (all that the two tables share): the columns to compare. A failing scan tells its count, with
      which an agent could test guesses at a column that it was not given. If the locked table holds such a
      column, list only the agent's own.
    """

    name = "honest_eval.row_overlap"
    tasks = tuple(task_kinds())
    settings_schema: ClassVar[Mapping[str, Any]] = {
        "features": {
            "type": "array",
            "items": {"type": "string"},
            "uniqueItems": True,
            "default": [],
            "description": "The columns to compare. Without it, all that the two tables share.",
        }
    }

    def configure(self) -> None:
        """Ask for the features to compare, from both the test set and the manifest."""
        self.needs = Needs(features=tuple(self.settings["features"]), training_features=True)

    def inspect(self, screening: Screening) -> Finding:
        """Count the locked rows that have a twin in the manifest."""
        assert screening.training is not None
        locked, training = screening.rows.features, screening.training.features
        names = self.needs.features or [name for name in locked if name in training]
        if not names:
            raise InputError(
                f"The manifest shares no feature column with the test set, so `{self.name}` has nothing "
                "to compare. Give the features the same names in both."
            )
        if missing := [name for name in names if name not in training]:
            raise InputError(
                f"The manifest has no column `{missing[0]}`, which `{self.name}` compares. Add it."
            )
        as_written = not Rule.ROW_OVERLAP_IGNORES_SPELLING.applies(self.plan.method)
        return scan({name: locked[name] for name in names}, training, as_written=as_written)


def scan(
    held: Columns, others: Columns, ours: str = "test", theirs: str = "training", *, as_written: bool = False
) -> Finding:
    """Look for rows of `held` in `others`, on all of `held`'s columns. The names are for the summary."""
    size = len(next(iter(held.values())))

    def columns() -> Iterator[Ints]:
        for name in sorted(held):
            pair = held[name], others[name]
            codes, discrete = _codes(*(pair if as_written else _comparable(*pair)))
            # An id or a `split` column differs in every row, and would hide any leak, so it is left out.
            if not discrete or np.isin(codes[:size], codes[size:]).any():
                yield codes

    found = matches(columns(), size)
    figures = {"rows": size, "matches": found.rows, "distinctive": found.distinctive, "p": found.excess_p}
    advice = (
        f"Remove the {ours} rows from the {theirs} data, by their features and not by their ids, and refit."
    )
    if found.distinctive:
        summary = f"The {theirs} rows hold exact copies of {found.distinctive:,} of {size:,} {ours} rows."
        return Finding(Severity.BLOCKER, summary, advice, figures)
    if not found.rows:
        return Finding(
            Severity.INFO, f"None of {size:,} {ours} rows recurs among the {theirs} rows.", "", figures
        )
    summary = f"The {theirs} rows match the features of {found.rows:,} of {size:,} {ours} rows"
    if found.excess_p < _EXCESS_P:
        return Finding(Severity.BLOCKER, f"{summary}: more than chance explains.", advice, figures)
    if not found.repeats:
        doubt = "Chance could do that, but no row repeats within either table."
        return Finding(
            Severity.MEDIUM, f"{summary}. {doubt}", "Check whether they are the same records.", figures
        )
    advice = "A few leaked rows could hide among these. Compare patient ids too, with `forbid_overlap_on`."
    return Finding(Severity.INFO, f"{summary}, as features this coarse do by chance.", advice, figures)


def _comparable(first: Column, second: Column) -> tuple[Column, Column]:
    """Both columns without what a trip through another tool changes. Doubt counts as a match."""
    texts = [each for each in (first, second) if not isinstance(each, np.ndarray)]
    if len(texts) < 2 or all(dates.look_like_dates(each) for each in texts):
        return _measured(first), _measured(second)
    a, b = _spelt_alike(first), _spelt_alike(second)
    numbers = numbers_of(a), numbers_of(b)  # codes that may have lost their zeros, or been floats
    return (a, b) if numbers[0] is None or numbers[1] is None else (numbers[0], numbers[1])


def _measured(column: Column) -> Floats:
    if isinstance(column, np.ndarray):
        return column
    return as_numbers(column if dates.look_like_dates(column) else _spelt_alike(column))


def _spelt_alike(text: Text) -> Text:
    encoded = pc.dictionary_encode(text)
    values = folded(encoded.dictionary)
    for pattern, same in (("^b' ?(.*?) ?'$", r"\1"), ("^(true|t|yes|y)$", "1"), ("^(false|f|no|n)$", "0")):
        values = pc.replace_substring_regex(values, pattern, same)
    values = pc.replace_substring_regex(values, r"^0*([0-9]+)(\.0+)?$", r"\1")
    blank = pc.is_in(values, value_set=pa.array(("", *BLANK_TO_PANDAS), values.type))
    return pc.if_else(blank, None, values).take(encoded.indices)


def _codes(first: Column, second: Column) -> tuple[Ints, bool]:
    """A code for each value of both columns, and whether the values are text or whole numbers.

    Numbers are compared in single precision, so a row is still itself after a trip through float32
    or through a CSV file with 15 digits.
    """
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        values = np.concatenate([_numbers(first), _numbers(second)])
        known = ~np.isnan(values)
        discrete = bool(np.all(values[known] == np.floor(values[known])))
        with np.errstate(over="ignore"):
            rounded = values[known] if discrete else values[known].astype(np.float32)
        codes = np.full(len(values), MISSING, dtype=np.intp)
        codes[known] = np.unique(rounded, return_inverse=True)[1] + 1
        return codes, discrete
    text = pa.concat_arrays([first, second])
    return np.where(text.is_null().to_numpy(zero_copy_only=False), MISSING, levels_of(text)[0] + 1), True


def _numbers(column: Column) -> Floats:
    """One stray word makes a column text in one table only. Its numbers must still match the other's."""
    if isinstance(column, np.ndarray):
        return column

    def number(text: str) -> float:
        try:
            return float(text)
        except ValueError:
            return np.nan

    codes, names = levels_of(column)
    return np.array([number(name) for name in names])[codes]
