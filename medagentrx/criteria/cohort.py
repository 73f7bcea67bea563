"""The parts of a hand-made `Trial`, as `check_validator(trials=...)` takes them."""

from medagentrx.outcomes import cohort
from medagentrx.outcomes.cohort import Rows, Scores
from medagentrx.outcomes.tasks.binary import BINARY
from medagentrx.outcomes.tasks.regression import REGRESSION
from medagentrx.outcomes.trial import Training
from medagentrx.stats.arrays import Floats

__all__ = ["Cohort", "Rows", "Scores", "Training"]


class Cohort(cohort.Cohort):
    """Rows with one label each: 1 or 0 or, unless `binary`, any number."""

    def __init__(self, rows: Rows, y: Floats, binary: bool = True, cluster_by: str | None = None) -> None:
        super().__init__(rows, y, BINARY if binary else REGRESSION, cluster_by)
