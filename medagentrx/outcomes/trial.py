"""What a criterion is given: a `Trial` if it reads test labels, a `Screening` if it must not."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from medagentrx.outcomes.cohort import Cohort, Memo, Rows, Scores
from medagentrx.outcomes.graded import GradedTask
from medagentrx.stats.arrays import Floats
from medagentrx.tables.columns import Columns


@dataclass(frozen=True, eq=False)
class Training(Memo):
    """The manifest: one row for each training record. Features bear the test set's names for them."""

    size: int
    keys: Columns = field(default_factory=dict)
    features: Columns = field(default_factory=dict)
    y: Floats | None = None
    scores: Floats | None = None


@dataclass(frozen=True, eq=False)
class Trial:
    """A candidate and its comparators on one cohort."""

    cohort: Cohort
    candidate: Scores
    previous: Scores | None = None
    anchor: Scores | None = None
    controls: Mapping[str, Floats] = field(default_factory=dict)
    """Further score columns of the candidate's table, such as refits on shuffled labels."""
    training: Training | None = None
    secondary: "Trial | None" = None
    """The candidate on the secondary holdout."""
    stands_for: int | None = None
    """How many rows the set has that these speak for, as validation data do for the locked set."""
    best: Scores | None = None
    """The best model released so far."""
    leader: Scores | None = None
    """The caller's best candidate so far, where a look asks whether this one is better."""
    ranks_as: tuple[str, ...] = ()
    """The comparators of which the candidate is known to be an increasing map, on any patients at all."""
    uncorrected: "Trial | None" = None
    """The same trial on the records as they were before any correction, retraction or erasure."""
    people: Floats | None = None
    """The candidate's grade less the previous model's, as people gave them. NaN outside their sample."""
    foretells: bool = False
    """Whether `stands_for` counts the sealed rows of a formal check."""

    @property
    def endpoints(self) -> list["Trial"]:
        """The trial of each yes/no question or, for one label and one score a row, just this one."""
        if self.cohort.endpoints[0] is self.cohort:
            return [self]
        previous, anchor, best, leader = self.previous, self.anchor, self.best, self.leader
        return [
            Trial(
                cohort,
                self.candidate.endpoints[place],
                previous and previous.endpoints[place],
                anchor and anchor.endpoints[place],
                stands_for=self.stands_for,
                best=best and best.endpoints[place],
                leader=leader and leader.endpoints[place],
                ranks_as=self.ranks_as,
                foretells=self.foretells,
            )
            for place, cohort in enumerate(self.cohort.endpoints)
        ]

    def comparator(self, name: str) -> Scores:
        """The scores of `previous`, `anchor`, `best` or `leader`."""
        scores: Scores | None = getattr(self, name)
        assert scores is not None
        return scores


@dataclass(frozen=True, eq=False)
class Screening:
    """A trial without the test labels. What is computed from it can be told to the agent exactly."""

    rows: Rows
    candidate: Floats
    training: Training | None = None

    @classmethod
    def of(cls, trial: Trial) -> "Screening":
        """That trial, less its labels. Grades depend on those, so they are blank."""
        scores = trial.candidate.values
        if isinstance(trial.cohort.task, GradedTask):
            scores = np.full_like(scores, np.nan)
        return cls(trial.cohort.rows, scores, trial.training)
