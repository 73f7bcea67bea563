"""Tasks in which a model gives an *output* for each case, and a *grader* compares that with a *reference*."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa

from medagentrx.outcomes.task import USUAL_LABELS, Task, as_written, columns_of
from medagentrx.stats.arrays import Floats
from medagentrx.tables.columns import Text
from medagentrx.tables.table import Table


class GradedTask(Task):
    """A model's *scores* are its grades, from 0 for the worst to 1, for each of `metrics` and of `names`.

    So, unlike other scores, they depend on the labels: nothing that is worked out from them is free. The
    *outcomes* are numbers that describe each reference, and that change whenever it does.

    To add such a task, name its metrics in `criteria/metrics/grades.py`, and write the abstract methods. A
    metric of which less is better, such as `failure_rate`, is 1 less its grade.
    """

    imagined_as, plots, separate_risks = "grades", (), False
    assumptions: ClassVar[tuple[str, ...]] = (
        "Grades were tested by Gaffke's bound, which holds on any number of independent patients. Each "
        "patient counts once, by the mean of their cases.",
    )
    safeguards: ClassVar[Mapping[str, float]] = {}
    """The metrics that `init` tests beside `usual_metric`, with their margins as multiples of its own."""
    groupings: ClassVar[Mapping[str, str]] = {}
    """The ways in which references divide the cases, and what each means. `subgroups.by` can name them."""
    references_are_files: ClassVar[bool] = False
    usual_spread: ClassVar[float] = 0.1
    """The SD of the difference between two equal models' grades, for `init`'s first guess at a split."""

    @abstractmethod
    def read_references(self, table: Table) -> Text:
        """What the grader compares each row's output with."""

    @abstractmethod
    def as_one_number(self, y: Floats) -> Floats:
        """Something of each reference that stays the same when it is written another way."""

    def fitted_to(self, table: Table) -> Self:
        """The task, with the settings that `init` reads off the references where it was not told them."""
        return self

    def require_skill(self, y: Floats, scores: Floats) -> None:
        """Raise `InputError` if the current model is so poor that any candidate would pass."""

    def levels(self, grouping: str, y: Floats, place: int) -> Text:
        """Each case's level in one of `groupings`, for the endpoint at that place."""
        raise KeyError(grouping)

    @property
    def score_columns(self) -> tuple[str, ...]:
        """Each metric's grade, for one endpoint after another."""
        endings = [f"_{name}" for name in self.names] or [""]
        return tuple(f"y_score_{metric}{ending}" for ending in endings for metric in self.metrics)

    def grades_in(self, scores: Floats, metric: str, place: int) -> Floats:
        """That metric's grades for the endpoint at that place."""
        return scores.reshape(len(scores), -1)[:, place * len(self.metrics) + self.metrics.index(metric)]

    @property
    def usual_names(self) -> Mapping[str, tuple[str, ...]]:
        """Only the references: no table holds grades."""
        return {"y_true": USUAL_LABELS}

    def owns(self, column: str) -> bool:
        """Also any column that is named as a grade is."""
        return super().owns(column) or column.casefold().startswith("y_score_")

    def read_scores(self, table: Table) -> Floats:
        """Always raises, since only the guard grades."""
        raise table.complain("cannot give grades: the guard works those out. Submit the model itself.")

    def outcome_arrays(self, y: Floats) -> list[pa.Array]:
        """Always raises, since the numbers do not give the references back. Use `read_references`."""
        raise TypeError("A graded task's table holds references, and not outcomes.")

    def fingerprint_fields(self, y: Floats) -> list[pa.Array]:
        """The numbers, as text that reads back exactly."""
        return [as_written(column) for column in columns_of(y)]

    def distort(self, scores: Floats, slope: float, shift: float, noise: Floats) -> Floats:
        """On the grades' own scale."""
        return np.asarray(np.clip(slope * scores + shift + noise, 0, 1))


class MaskTask(GradedTask):
    """A graded task whose outputs and references are masks."""

    references_are_files = True
    values: tuple[int, ...] | None
    """Of the structures in `names`, in ascending order. None for one structure, of any value but 0."""
    tolerance: float

    @abstractmethod
    def grades_of(self, measured: Floats, y: Floats) -> Floats:
        """The scores, from each case's and structure's Dice and surface Dice."""
