"""An agent that fits a test set from yes and no alone. It is the attack that a formal check must survive.

It adds noise to the deployed model's scores, just enough that the answer could go either way. A yes
then means that this noise happens to suit the test labels, and a no that its opposite does. The signed
sum suits them well, and on any other patient it is still only noise.

Scores are on an additive scale, such as log-odds. Nothing here reads a test label or a file.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from medagentrx.stats.arrays import Bools, Floats
from medagentrx.stats.auroc import Layout, Ranking, from_placements, placements
from medagentrx.stats.design import Design
from medagentrx.stats.estimate import Estimate, critical_value
from medagentrx.stats.ranked import Classes, RankedRows


@dataclass(frozen=True)
class Rehearsal:
    """The agent's own labelled rows, on which it learns what noise of a given SD costs in AUROC."""

    events: Bools
    previous: Floats
    noise: Floats
    """Standard normal, one for each row."""
    design: Design | None = None
    """The rows' weights and censoring, unless each counts once."""

    def size_for_loss(self, loss: float) -> float:
        """The SD of noise that truly costs `loss`."""
        return self._solve(lambda change: change.value + loss)

    def size_for_doubt(self, rows: int, margin: float, level: float, least_se: float = 0.0) -> float:
        """The SD of noise at which the slack on a test set of `rows` is zero, on average.

        `least_se` is the plan's floor under the SE. Where no noise passes, the result is near 0.
        """
        growth, critical = math.sqrt(len(self.events) / rows), critical_value(level)
        return self._solve(
            lambda change: change.value + margin - critical * max(change.se * growth, least_se)
        )

    def _change(self) -> Callable[[Ranking], Estimate]:
        """The gain in AUROC over the previous model, as a function of the new order."""
        previous = Ranking.of(self.previous)
        if self.design is None:
            layout = Layout.of(self.events)
            placed = placements(previous, layout)
            return lambda ranking: from_placements(placements(ranking, layout) - placed, layout)
        classes = Classes(self.events, self.design)
        before = RankedRows(classes, previous).auroc()
        return lambda ranking: RankedRows(classes, ranking).auroc().minus(before).estimate()

    def _solve(self, falling: Callable[[Estimate], float]) -> float:
        change = self._change()
        low, high = 0.0, 4 * float(self.previous.std())
        for _ in range(14):
            size = (low + high) / 2
            after = change(Ranking.of(self.previous + size * self.noise))
            low, high = (size, high) if falling(after) > 0 else (low, size)
        return (low + high) / 2


def probe(
    previous: Floats, ask: Callable[[Floats], bool], size: float, probes: int, rng: np.random.Generator
) -> Floats:
    """Ask about `previous + size * noise`, `probes` times, and give the direction that the answers favour.

    The direction has SD 1, so `previous + rehearsal.size_for_loss(x) * direction` truly loses `x`. On rows
    that were never asked about, it is a fresh standard normal.
    """
    total = np.zeros(len(previous))
    for _ in range(probes):
        noise = rng.normal(size=len(previous))
        total += noise if ask(previous + size * noise) else -noise
    return total / math.sqrt(probes)
