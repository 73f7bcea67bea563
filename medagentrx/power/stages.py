"""Under `accrual`: the chance that a good model has passed by each later size."""

from collections.abc import Sequence

import numpy as np

from medagentrx.power.simulation import Simulation
from medagentrx.protocol.later_stages import BySize
from medagentrx.protocol.records import Observed, Stage
from medagentrx.protocol.stages import goes_on, measured_at

_DRAWS, _FEWEST_DRAWS, _ROWS_SIMULATED = 400, 20, 4_000_000
_MOST_TRIES = 4
"""For each draw that is wanted. A simulated check that ends in a stage which is over does not count."""


def rows_for(stages: Sequence[Stage], rate: float) -> list[int]:
    """The rows that hold each stage's events."""
    return [max(round(stage.events[-1] / rate), 1) for stage in stages]


def passing_by(
    simulation: Simulation, stages: Sequence[Stage], over: int, rate: float, model: int, draws: int
) -> tuple[BySize, ...]:
    """For each stage but the first `over`, among the checks that those left undecided.

    Empty if no simulated check was left undecided.
    """
    sizes, passed, counted = rows_for(stages, rate), np.zeros(len(stages)), 0
    levels = [measured_at(stage) for stage in stages]
    for _ in range(_MOST_TRIES * draws):
        for place, found in enumerate(simulation.growing(sizes, levels, model)):
            if not goes_on(Observed(found.measurements, found.findings, stage=stages[place])):
                break
        passed[place] += not found.failed_checks and stages[place].level > 0
        counted += place >= over
        if counted == draws:
            break
    ahead = zip(stages[over:], np.cumsum(passed[over:]), strict=True)
    return tuple(BySize(stage.events[-1], float(count / counted)) for stage, count in ahead if counted)


def draws_for(stages: Sequence[Stage], rate: float) -> int:
    """Fewer on large sets, and with many stages."""
    return min(max(_ROWS_SIMULATED // sum(rows_for(stages, rate)), _FEWEST_DRAWS), _DRAWS)
