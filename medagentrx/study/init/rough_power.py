"""The power forecast in closed form, for choosing a split before there is a plan to simulate.

It takes the current model to be a usual one, and reads only how many rows each class has. The agent sees how
large the locked set is, so that size must say nothing of how the sealed labels go with the scores.
"""

import math
from dataclasses import dataclass

from scipy.special import ndtr

from medagentrx.criteria.hypotheses import traceless_loss
from medagentrx.outcomes.cohort import Cohort
from medagentrx.outcomes.graded import GradedTask
from medagentrx.stats.design import Design
from medagentrx.stats.estimate import critical_value
from medagentrx.stats.gaffke import usual_gap

_AUROC_SPREAD = 0.105
"""The SD of the change in a row's placement, between normal scores of AUROC 0.8 that correlate 0.9."""
_MSE_SPREAD = 0.62
"""The same for the squared error, over the MSE, between two such models that explain half the variance."""
_RAISED = 1.14
"""About what the adaptive floor makes of the SE of such a pair."""


@dataclass(frozen=True)
class RoughPower:
    """`room` is how far a good model is from the boundary, and `worst` the most that a row can lose.

    `mse` is the current model's, for regression, where the plan's margin and cap already tell it.
    """

    cohort: Cohort
    level: float
    room: float
    worst: float
    mse: float | None = None

    def chance(self, share: float, *, rows_apart: bool = False) -> float:
        """That a good model passes on that share of the patients.

        A cluster counts as one row, which is the worst case, unless `rows_apart`, which is the best.
        """
        cohort, chance = self.cohort, 1.0
        patients = len(cohort) if cohort.clusters is None else int(cohort.clusters.max()) + 1
        if isinstance(cohort.task, GradedTask):  # each patient counts once, and each endpoint must pass
            size, spread = max(share * patients, 1), cohort.task.usual_spread
            room = self.room - usual_gap(size, spread, self.level)
            return float(ndtr(room * math.sqrt(size) / spread)) ** (len(cohort.task.names) or 1)
        critical = critical_value(self.level, max(share * patients - 1, 1))
        spread = _AUROC_SPREAD if self.mse is None else _MSE_SPREAD * self.mse
        for endpoint in cohort.endpoints:
            design, events = endpoint.whole.design, endpoint.task.events(endpoint.y)
            design = Design(design.weights, None, None) if rows_apart else design
            classes = [True] if events is None else [events, ~events]
            sizes = [share * design.effective_size(design.weights * members) for members in classes]
            if not min(sizes):
                return 0.0
            se = spread * math.sqrt(sum(1 / size for size in sizes))
            needed = max(critical * _RAISED * se, traceless_loss(self.worst, min(sizes), self.level))
            chance *= float(ndtr((self.room - needed) / se)) if se else 1.0
        return chance
