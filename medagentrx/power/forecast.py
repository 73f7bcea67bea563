"""From a plan and its locked set to a forecast."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path

import numpy as np

from ledger_store.files import Files
from medagentrx.accounting import budget
from medagentrx.accounting.admission import next_check_refusals
from medagentrx.accounting.state import LedgerState
from medagentrx.audit.history import state_of
from medagentrx.criteria.suite import Rules
from medagentrx.custody import names
from medagentrx.custody.clock import today
from medagentrx.custody.ledger import PathLike
from medagentrx.custody.sets import Sources
from medagentrx.errors import InputError
from medagentrx.plan.loader import load_plan
from medagentrx.plan.model import Plan
from medagentrx.power.inputs import (
    USUAL_CORRELATION,
    candidates_for,
    forecastable,
    locked_trial,
    population_for,
    release_rows,
)
from medagentrx.power.results import Chance, Forecast, Line, Outlook
from medagentrx.power.simulation import BETTER, EQUAL, MODELS, Part, Simulation, Tally
from medagentrx.power.sizes import Sizes, event_rate, rounded, rungs_for
from medagentrx.tables.reader import Source

_USUAL_BITS = 5.0
"""About what an honest agent's search costs."""
_TOO_MANY_BITS = f"LIFE-002: the level is below {budget.LEAST_LEVEL:g}."


@dataclass
class _Work:
    """Counted in rows. The total grows as the search for a size finds out where to look."""

    report: Callable[[int, int], object]
    done: int = 0
    total: int = 0

    def expect(self, rows: int) -> None:
        self.total += rows

    def advance(self, rows: int) -> None:
        self.done += rows
        self.report(self.done, self.total)


def forecast(
    plan: PathLike = names.PLAN,
    ledger: PathLike | None = None,
    previous: Source | None = None,
    *,
    test_set: Source | None = None,
    anchor: Source | None = None,
    release_set: Source | None = None,
    rows: int | None = None,
    correlation: float = USUAL_CORRELATION,
    gain: float | None = None,
    bits: Iterable[float] | None = None,
    target: float | None = None,
    draws: int | None = None,
    seed: int = 0,
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> Forecast:
    """Simulate the next formal check. It spends nothing, writes nothing and uses no release label.

    `correlation` is that of an equally good model with the previous one, among patients with the same
    outcome. `gain` is the better model's, in AUROC or as the share of MSE removed. `bits` are further ones
    that an adjusted check may have to pay for. `rows` asks about a fresh set of that size.
    """
    rules, folder = Rules.of(load_plan(plan)), Path(plan).absolute().parent
    planned, suite = rules.plan, forecastable(rules)
    _require("correlation", correlation, 0, 1, "from 0 to 1")
    _require("gain", gain, 1e-6, 1 - 1e-6, "between 0 and 1, such as 0.02")
    _require("target", target, 0.05, 0.99, "from 0.05 to 0.99")
    _require("rows", rows, 10, 10**7, "of rows from 10 to 10,000,000", Integral)
    _require("draws", draws, 20, 10**6, "of draws from 20 to 1,000,000", Integral)
    _require("seed", seed, 0, math.inf, "that is whole and not negative", Integral)
    further, target = _further_bits(planned, bits), target or min(planned.min_power or 0.8, 0.99)
    if not suite.criteria:
        raise InputError(
            "Every criterion needs refits, training data or another cohort: none can be forecast."
        )

    path = folder / names.LEDGER if ledger is None else Path(ledger).resolve()
    state = state_of(path) if ledger is not None or Files(path).exist() else LedgerState()
    sources = Sources(previous, test_set, anchor, release_set, folder=folder)
    locked, sealed = locked_trial(rules, suite, sources, path, state), planned.release_test_set is not None
    cohort, rng, work = locked.cohort, np.random.default_rng(seed), _Work(progress)
    rows = rows or (release_rows(planned, cohort.task, sources, path, state) if sealed else None)
    size, rate = rows or len(cohort), event_rate(cohort)
    draws, rungs = draws or min(max(10**7 // size, 100), 1000), rungs_for(cohort, size, rate)

    population = population_for(suite, locked)
    candidates = candidates_for(suite, population, correlation, gain, rng)
    levels = {more: budget.adjusted(budget.next_level(state, planned), more) for more in further}
    refused = " ".join(map(str, next_check_refusals(state, planned, today())))
    running = [
        level for level in dict.fromkeys(levels.values()) if level >= budget.LEAST_LEVEL and not refused
    ]
    lines: dict[float, list[Line]] = {}
    if running:
        simulation = Simulation(suite, population, candidates, running, rng, work.advance)
        tallies = {model: Tally() for model in MODELS}
        work.expect(size * draws * len(MODELS))
        sizes = Sizes(simulation, rungs, target, draws // 4, work.expect)
        if rows is None and population is not locked:  # the check will meet these very rows, luck and all
            own = candidates_for(suite, locked, correlation, gain, rng)
            Simulation(suite, locked, own, running, rng, work.advance).run(None, draws, tallies)
        else:
            simulation.run(rows, draws, tallies)
        lines = {
            level: [_line(tallies, sizes, rate, level, part) for part in simulation.parts]
            for level in running
        }

    left_out = [each.check for each in rules.check.criteria if each not in suite.criteria]
    return Forecast(
        rows=size,
        events=round(size * rate) if cohort.event_count else None,
        sealed=sealed,
        resampled=rows is not None,
        surprise_bits=budget.surprise(state, planned),
        correlation=correlation,
        gain=candidates.gain,
        target=target,
        draws=draws,
        least_tried=rounded(rungs[0] * rate),
        most_tried=rounded(rungs[-1] * rate),
        outlooks=tuple(
            Outlook(more, level, None, tuple(lines[level][:-1]), lines[level][-1])
            if level in lines
            else Outlook(more, level, refused or _TOO_MANY_BITS, (), None)
            for more, level in levels.items()
        ),
        not_forecast=tuple(dict.fromkeys((*left_out, *(each.name for each in rules.check.label_free)))),
    )


def _require(name: str, value: float | None, low: float, high: float, wanted: str, kind: type = Real) -> None:
    if value is not None and not (isinstance(value, kind) and low <= value <= high):
        raise InputError(f"`{name}` is {value!r:.40}. Give a number {wanted}.")


def _further_bits(plan: Plan, bits: Iterable[float] | None) -> list[float]:
    if bits is None:
        return [0.0, _USUAL_BITS] if plan.adjusted and plan.release_test_set is None else [0.0]
    asked = list(bits) if isinstance(bits, Iterable) else [bits]
    for each in asked:
        _require("bits", each, 0, 1000, "from 0 to 1,000")
    if any(asked) and not plan.adjusted:
        raise InputError(
            "This plan's checks do not pay for bits. Leave `bits` out, or set `reuse: adjusted`."
        )
    return sorted({0.0, *map(float, asked)})


def _line(tallies: dict[int, Tally], sizes: Sizes, rate: float, level: float, part: Part) -> Line:
    def chance(model: int) -> Chance:
        rows = sizes.enough(model, level, part)
        return Chance(tallies[model].power(level, part), None if rows is None else rounded(rows * rate))

    tested = tallies[EQUAL].tested[part] / tallies[EQUAL].draws
    return Line(*part[1:-1], chance(EQUAL), chance(BETTER), 1 - tested, part.endpoint)
