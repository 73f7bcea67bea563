"""How large a set would be enough, from simulated checks on a ladder of sizes."""

import math
from collections.abc import Callable

from scipy.special import ndtri

from medagentrx.outcomes.cohort import Cohort
from medagentrx.power.simulation import MODELS, LineKey, Simulation, Tally

_STEP = math.sqrt(2)
_FIRST_DRAWS = 4
_FEWEST_DRAWS, _ROWS_A_RUNG = 60, 2_000_000
_LEAST_TRIED, _MOST_EVENTS, _MOST_REGRESSION_ROWS, _MOST_ROWS = 25, 12_800, 51_200, 250_000


def event_rate(cohort: Cohort) -> float:
    """The share of rows that count towards a size: the rarest endpoint's events, or else all."""
    return (cohort.event_count or len(cohort)) / len(cohort)


def rungs_for(cohort: Cohort, size: int, rate: float) -> list[int]:
    """The numbers of rows to try, for a set of `size` rows with events at `rate`."""
    most = min(_MOST_EVENTS / rate, _MOST_ROWS) if cohort.event_count else _MOST_REGRESSION_ROWS
    least, most = _LEAST_TRIED / rate, max(most, 1.5 * size)
    steps = max(math.floor(math.log(most / least, _STEP) + 1e-9), 1)
    return [round(least * _STEP**step) for step in range(steps + 1)]


def rounded(size: float) -> int:
    """To the two figures that the simulation can support."""
    return round(float(f"{size:.2g}"))


class Sizes:
    """A few draws on every rung, and many on the two that an answer lies between.

    Every rung is tried, because power can fall as a set grows: a subgroup that was too small to test
    starts to count. `expect` hears how many rows are about to be simulated.
    """

    def __init__(
        self,
        simulation: Simulation,
        rungs: list[int],
        target: float,
        draws: int,
        expect: Callable[[int], object],
        models: tuple[int, ...] = MODELS,
    ) -> None:
        self._simulation, self._rungs, self._target = simulation, rungs, target
        self._draws, self._expect = draws, expect
        self._tallies = [{model: Tally() for model in models} for _ in rungs]
        expect(sum(rungs) * _FIRST_DRAWS * len(models))
        for rows, tallies in zip(rungs, self._tallies, strict=True):
            simulation.run(rows, _FIRST_DRAWS, tallies)

    def enough(self, model: int, level: float, part: LineKey) -> float | None:
        """The rows from which the chance stays at the target or above. None if the top rung falls short."""
        while True:
            powers = [tallies[model].power(level, part) for tallies in self._tallies]
            short = max((rung for rung, power in enumerate(powers) if power < self._target), default=-1)
            around = [rung for rung in (short, short + 1) if 0 <= rung < len(powers)]
            if not any(self._sharpen(rung, model, powers[rung]) for rung in around):
                break
        if len(around) == 1:
            return self._rungs[0] if short < 0 else None
        # For a normal test, the probit of the power is linear in the root of the size.
        low, high = (self._probit(rung, model, powers[rung]) for rung in around)
        share = min(max((float(ndtri(self._target)) - low) / max(high - low, 1e-9), 0.0), 1.0)
        return ((1 - share) * math.sqrt(self._rungs[short]) + share * math.sqrt(self._rungs[short + 1])) ** 2

    def _probit(self, rung: int, model: int, power: float) -> float:
        edge = 0.5 / self._tallies[rung][model].draws
        return float(ndtri(min(max(power, edge), 1 - edge)))

    def _sharpen(self, rung: int, model: int, power: float) -> bool:
        """Double a rung's draws, unless it has all it may have or is the top one and plainly short."""
        tally, rows = self._tallies[rung][model], self._rungs[rung]
        more = min(min(self._draws, max(_ROWS_A_RUNG // rows, _FEWEST_DRAWS)) - tally.draws, tally.draws)
        hopeless = rung == len(self._rungs) - 1 and self._target - power > 1.5 / math.sqrt(tally.draws)
        if more <= 0 or hopeless:
            return False
        self._expect(rows * more)
        self._simulation.run(rows, more, {model: tally})
        return True
