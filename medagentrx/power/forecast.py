"""From a plan and its locked set to a forecast."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from numbers import Integral, Real
from pathlib import Path

import numpy as np

from ledger_store.files import Files
from medagentrx.audit.history import state_of
from medagentrx.criteria.suite import Rules
from medagentrx.errors import InputError
from medagentrx.outcomes.graded import GradedTask
from medagentrx.plan.loader import load_plan
from medagentrx.plan.model import Plan
from medagentrx.power.inputs import (
    USUAL_CORRELATION,
    basis_of,
    candidates_for,
    forecastable,
    population_for,
    smallest_class,
)
from medagentrx.power.results import Chance, Forecast, ForecastLine, Outlook
from medagentrx.power.simulation import BETTER, EQUAL, MODELS, LineKey, Simulation, Tally
from medagentrx.power.sizes import Sizes, event_rate, rounded, rungs_for
from medagentrx.power.stages import draws_for, passing_by, rows_for
from medagentrx.power.upcoming import Upcoming
from medagentrx.protocol import budget
from medagentrx.protocol.later_stages import stages_ahead
from medagentrx.protocol.stages import information, measured_at, stage_of
from medagentrx.protocol.state import LedgerState
from medagentrx.store import names
from medagentrx.store.ledger import PathLike
from medagentrx.store.sets import Sources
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
        self.report(self.done, max(self.done, self.total))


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
    """Simulate the next formal check. It spends nothing and writes nothing.

    `correlation` is that of an equally good model with the previous one, among patients with the same
    outcome. `gain` is the better model's, in AUROC or as the share of MSE removed. `bits` are further ones
    that a check may have to pay for. `rows` asks about a fresh set of that size.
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
    check = Upcoming(
        planned, state, Sources(previous, test_set, anchor, release_set, folder=folder), path, rows
    )
    basis, is_checked = basis_of(rules, suite, check)
    cohort, rng, work = basis.cohort, np.random.default_rng(seed), _Work(progress)
    rate, own = event_rate(cohort), is_checked and rows is None
    size, events = (len(cohort), information(cohort)) if own else check.size(cohort.task, rate)
    draws, rungs = draws or min(max(10**7 // max(size, 1), 100), 1000), rungs_for(cohort, size, rate)
    population = population_for(suite, basis)
    candidates = candidates_for(suite, population, correlation, gain, rng)

    levels = {more: check.level(more) for more in (further[:1] if check.earlier else further)}
    running = [each for each in dict.fromkeys(levels.values()) if each >= budget.LEAST_LEVEL]
    found = {each: Outlook(0.0, each, check.waiting, (), None) for each in running if not check.refused}
    simulation = Simulation(suite, population, candidates, running, rng, work.advance) if found else None
    if simulation and not check.waiting:
        # The next test alone. On its very rows it will meet their luck too.
        now = {each: _own_level(check, each, events) for each in running}
        lucky = own and population is not basis
        imagined = candidates_for(suite, basis, correlation, gain, rng) if lucky else candidates
        tallies, at = {model: Tally() for model in MODELS}, list(dict.fromkeys(now.values()))
        work.expect(size * draws * len(MODELS))
        sizes = Sizes(simulation, rungs, target, draws // 4, work.expect)
        present = Simulation(suite, basis if own else population, imagined, at, rng, work.advance)
        present.run(None if own else size, draws, tallies)
        for each in running:
            *lines, together = (_line(tallies, sizes, rate, now[each], each, p) for p in simulation.parts)
            found[each] = Outlook(0.0, now[each], None, tuple(lines), together)
    if simulation and planned.accrual:
        for each in running:
            stages = stages_ahead(planned.accrual, each, check.earlier, events)
            wanted = min(draws, draws_for(stages, rate))
            work.expect(rows_for(stages, rate)[-1] * wanted * len(MODELS))
            equal, better = (
                passing_by(simulation, stages, len({*check.earlier} - {0}), rate, m, wanted) for m in MODELS
            )
            found[each] = replace(found[each], equal_by_size=equal, better_by_size=better)

    left_out = [each.check for each in rules.check.criteria if each not in suite.criteria]
    sealed = planned.release_test_set is not None
    return Forecast(
        rows=size,
        events=events if cohort.event_count else None,
        sealed=sealed,
        resampled=not own,
        surprise_bits=budget.surprise(state, planned),
        correlation=correlation,
        gain=candidates.gain,
        target=target,
        draws=draws,
        least_tried=rounded(rungs[0] * rate),
        most_tried=rounded(rungs[-1] * rate),
        outlooks=tuple(
            replace(found[level], further_bits=more)
            if level in found
            else Outlook(more, level, check.refused or _TOO_MANY_BITS, (), None)
            for more, level in levels.items()
        ),
        not_forecast=tuple(dict.fromkeys((*left_out, *(each.name for each in rules.check.label_free)))),
        read_sealed=sealed and is_checked,
        basis=smallest_class(cohort),
        continues=bool(check.earlier),
        grade=cohort.task.usual_metric if isinstance(cohort.task, GradedTask) else None,
    )


def _own_level(check: Upcoming, overall: float, events: int) -> float:
    """Under `accrual`, a test has only its stage's share of the check's level."""
    accrual = check.plan.accrual
    return measured_at(stage_of(accrual, overall, check.earlier, events)) if accrual else overall


def _require(name: str, value: float | None, low: float, high: float, wanted: str, kind: type = Real) -> None:
    if value is not None and not (isinstance(value, kind) and low <= value <= high):
        raise InputError(f"`{name}` is {value!r:.40}. Give a number {wanted}.")


def _further_bits(plan: Plan, bits: Iterable[float] | None) -> list[float]:
    if bits is None:
        return [0.0, _USUAL_BITS] if plan.release_test_set is None else [0.0]
    asked = list(bits) if isinstance(bits, Iterable) else [bits]
    for each in asked:
        _require("bits", each, 0, 1000, "from 0 to 1,000")
    return sorted({0.0, *map(float, asked)})


def _line(
    tallies: dict[int, Tally], sizes: Sizes, rate: float, level: float, overall: float, part: LineKey
) -> ForecastLine:
    def chance(model: int) -> Chance:
        rows = sizes.enough(model, overall, part)
        return Chance(tallies[model].power(level, part), None if rows is None else rounded(rows * rate))

    tested = tallies[EQUAL].tested[part] / tallies[EQUAL].draws
    return ForecastLine(*part[1:-1], chance(EQUAL), chance(BETTER), 1 - tested, part.endpoint)
