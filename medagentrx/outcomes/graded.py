"""Tasks in which a model gives an *output* for each case, and a *grader* compares that with a *reference*."""

from abc import abstractmethod

from medagentrx.outcomes.task import Task
from medagentrx.stats.arrays import Floats
from medagentrx.tables.columns import Text
from medagentrx.tables.table import Table


class GradedTask(Task):
    """A model's *scores* are its grades, each from 0 to 1, with a column for each of `score_columns`.

    So, unlike other scores, they depend on the labels: nothing that is worked out from them is free. The
    *outcomes* are numbers that describe each reference, and that change whenever it does.
    """

    @abstractmethod
    def read_references(self, table: Table) -> Text:
        """What the grader compares each row's output with."""

    def read_scores(self, table: Table) -> Floats:
        """Always raises, since only the guard grades."""
        raise table.complain("cannot give grades: the guard works those out. Submit the model itself.")
