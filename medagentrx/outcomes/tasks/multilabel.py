"""Several findings at once, any of which may not have been assessed."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from medagentrx.outcomes.named import NAMES_SCHEMA, NamedTask, suffixes
from medagentrx.outcomes.task import Endpoint, columns_of, stacked
from medagentrx.stats.arrays import Bools, Floats
from medagentrx.tables.table import Table
from medagentrx.tables.values import yes_or_no


class Multilabel(NamedTask):
    """`y_true_<label>` is 1, 0 or blank, and `y_score_<label>` the chance of a 1. Each is an endpoint."""

    name, key, each, fewest = "multilabel", "labels", "label", 1
    imagined_as = "labels"
    assumptions = ("Patients whose label is blank were taken to be like those whose label is known.",)
    outcome_schema: ClassVar[Mapping[str, Any]] = {"labels": NAMES_SCHEMA}

    def named_by_outcomes(self, table: Table) -> Self:
        """Named by what follows `y_true_` in the table's columns."""
        return self._named_by(table, suffixes(table, "y_true_"), "Give each label a column `y_true_<label>`.")

    @property
    def outcome_columns(self) -> tuple[str, ...]:
        """One for each label."""
        return tuple(f"y_true_{name}" for name in self.names)

    @property
    def usual_names(self) -> Mapping[str, tuple[str, ...]]:
        """None: each column must bear its label's name."""
        return {}

    def read_outcomes(self, table: Table) -> Floats:
        """A column of 1, 0 and NaN for each label."""
        return stacked([yes_or_no(table, column, blanks=True) for column in self.outcome_columns])

    def unknown_rows(self, table: Table) -> Bools:
        """None: a blank is left out of its own label's tests, and the row serves for the others."""
        return np.zeros(table.rows, dtype=np.bool_)

    def known(self, y: Floats) -> Bools:
        """All of them, for the same reason."""
        return np.ones(len(y), dtype=np.bool_)

    def require_measurable(self, table: Table, y: Floats, metrics: Collection[str]) -> None:
        """Refuse a set with a label that the plan would leave untested."""
        if unscored := [name for name in suffixes(table, "y_true_") if self.place_of(name) is None]:
            raise table.complain(
                f"has a column `y_true_{unscored[0]}`, which is not one of the plan's labels and so would go "
                f"untested. Add `y_score_{unscored[0]}` and the label, or remove the column."
            )

    def outcome_arrays(self, y: Floats) -> list[pa.Array]:
        """Small integers, with null for a blank."""
        return [pa.array(column, from_pandas=True).cast(pa.int8()) for column in columns_of(y)]

    def fingerprint_fields(self, y: Floats) -> list[pa.Array]:
        """1, 0 or `nan` for each label."""
        return [each.cast(pa.string()).fill_null("nan") for each in self.outcome_arrays(y)]

    def endpoints(self, y: Floats) -> Sequence[Endpoint]:
        """Each label, on the rows where it is not blank."""
        return [
            Endpoint(name, np.nan_to_num(column), ~np.isnan(column) if np.isnan(column).any() else None)
            for name, column in zip(self.names, columns_of(y), strict=True)
        ]

    def as_one_number(self, y: Floats) -> Floats:
        """How many findings each row has."""
        return np.asarray(np.nansum(y.reshape(len(y), -1), axis=1))

    def describe(self, y: Floats) -> str:
        """The labels, with their counts of yes and of blank."""
        counts = (
            f"{name} ({np.nansum(column):,.0f} yes, {np.isnan(column).sum():,} blank)"
            for name, column in zip(self.names, columns_of(y), strict=True)
        )
        return f"The labels are {', '.join(counts)}. A blank is left out, not taken as a no."

    def invent(self, scores: Floats, rng: np.random.Generator) -> Floats:
        """Each label drawn with its chance, and one in twenty left blank."""
        return np.where(rng.random(scores.shape) < 0.05, np.nan, rng.random(scores.shape) < scores)
