"""What `init` says of a new study's power. It runs the simulation of `plan power`, with fewer draws."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.special import ndtri

from medagentrx.audit.history import state_of
from medagentrx.criteria.suite import Rules
from medagentrx.errors import PlanError
from medagentrx.plan.loader import load_plan
from medagentrx.plan.model import MetricSpec, Plan, ValidatorSpec
from medagentrx.power.inputs import USUAL_CORRELATION, basis_of, candidates_for, forecastable
from medagentrx.power.looks import look_rates
from medagentrx.power.simulation import BETTER, TOGETHER, Simulation, Tally, good_model
from medagentrx.power.sizes import Sizes, event_rate, rounded, rungs_for
from medagentrx.power.stages import passing_by, rows_for
from medagentrx.power.upcoming import Upcoming
from medagentrx.protocol.later_stages import stages_ahead
from medagentrx.store import names
from medagentrx.store.sets import Sources
from medagentrx.study.init.safeguards import widening

_TARGET, _DRAWS, _FEWEST_DRAWS, _ROWS_SIMULATED = 0.8, 200, 10, 2_000_000
_MONTE_CARLO_ERROR = 0.05
_WIDER = (1.25, 1.5, 2, 2.5, 3, 4, 5, 7.5, 10)
_ACCRUED_TARGET, _PRICE_OF_STAGES = 0.9, 1.1
"""A check that can stop early may aim higher. Its stages cost about a tenth more events at the end."""
_SAFE_GROWTH = 5
"""A check that has its power on up to so many times the locked rows leaves the looks enough."""
_FEWEST_LOCKED = 15
"""Events, or else rows. On fewer, a look's SEs are themselves too noisy for the simulation to vouch for."""
_MORE = "`medagentrx plan power` says more."


def advice_on_power(folder: Path) -> str:
    """The chance that an equally good model passes and, if that is low, the size or margin that would do."""
    return _Advice(folder).text()


def _draws(rows: int) -> int:
    return min(max(_ROWS_SIMULATED // rows, _FEWEST_DRAWS), _DRAWS)


def _is_enough(chance: float) -> bool:
    return round(chance, 2) >= _TARGET  # as printed, or it would warn that 80% falls short of 80%


class _Advice:
    def __init__(self, folder: Path) -> None:
        rules, ledger = Rules.of(load_plan(folder / names.PLAN)), folder / names.LEDGER
        plan, suite = rules.plan, forecastable(rules)
        check = Upcoming(plan, state_of(ledger), Sources(folder=folder), ledger)
        self._basis, own = basis_of(rules, suite, check)
        cohort, self._rng = self._basis.cohort, np.random.default_rng(0)
        self._plan, self._level, self._model = plan, check.level(), good_model(plan)
        self._candidates = candidates_for(suite, self._basis, USUAL_CORRELATION, None, self._rng)
        self._rate = event_rate(cohort)
        self._size, self._events = check.size(cohort.task, self._rate)
        locked = check.state.pins[plan.locked_test_set.sha256].version
        self._locked_rows = locked.used if locked else self._size
        self._rows = None if own else self._size
        self._unit = "events" if cohort.event_count else "rows"
        self._unit += " of its rarest endpoint" * (len(cohort.endpoints) > 1)

    def text(self) -> str:
        gains = f"that gains {self._candidates.gain:.2g}"
        said = f"A model {gains if self._model == BETTER else 'as good as the current one'} would pass about "
        accrual = self._plan.accrual
        if accrual and self._events < accrual.max_events:
            stages = stages_ahead(accrual, self._level, (), self._events)
            draws = _draws(sum(rows_for(stages, self._rate)))
            now, *_, last = passing_by(
                self._simulation(self._plan), stages, 0, self._rate, self._model, draws
            )
            said += (
                f"{now.chance:.0%} of formal checks on today's {self._events:,} {self._unit}, and "
                f"{last.chance:.0%} by {last.events:,}. Bring new patients with `medagentrx data add`: until "
                "then, a check that cannot tell ends UNDECIDED."
            )
            if _is_enough(last.chance):
                return f"{said} {_MORE}{self._on_looks(round(last.events / self._rate))}"
            needed = self._needed()
            remedy = f"with {self._accrual_for(needed, last.events)}" if needed else "with a wider `--margin`"
            return f"WARNING: {said} For {_ACCRUED_TARGET:.0%}, start again {remedy}."
        said += f"{(chance := self._chance(self._plan)):.0%} of formal checks"
        said += "." if self._plan.release_test_set else ", and fewer once looks have been spent."
        if accrual:
            said += (
                f" `--accrue-to {accrual.max_events}` has no effect on when the first check ends: the sealed "
                f"set holds {self._events:,} {self._unit} already, so that check is decided at once."
            )
        if (self._plan.max_updates or 1) > 1 and not self._plan.fresh_rows:
            said += " That is for the first check: later ones pay for what it has told."
        if _is_enough(chance):
            return f"{said} {_MORE}{self._on_looks(self._size)}"
        return f"WARNING: {said} {self._remedies()}"

    def _on_looks(self, checked: int) -> str:
        """A warning, if the locked set is too small to foretell a check of so many rows."""
        if not self._plan.release_test_set or checked <= _SAFE_GROWTH * self._locked_rows:
            return ""
        trials = self._simulation(self._plan).trials(self._locked_rows, _draws(checked) // 2, self._model)
        rates = look_rates(forecastable(Rules.of(self._plan)), trials, checked)
        if rates.are_enough and self._locked_rows * self._rate >= _FEWEST_LOCKED:
            return ""
        bad = f", and one that loses twice the margin {rates.bad:.0%}" * (self._model != BETTER)
        return (
            f"\nWARNING: The {self._locked_rows:,} locked rows are too few for a look to foretell the check "
            f"well. Such a model would hear yes about {rates.good:.0%} of the time{bad}. "
            "Start again with a lower `--seal` or a larger cohort, or have the agent choose on its own rows."
        )

    def _remedies(self) -> str:
        needed = self._needed()
        amount = (
            f"about {rounded(needed):,}" if needed else f"over {rounded(self._rungs()[-1] * self._rate):,}"
        )
        said = f"Their set has about {self._events:,} {self._unit}. For {_TARGET:.0%} it needs {amount}"
        if self._model == BETTER:
            said += "."
        elif margin := self._margin():
            said += f", or `--margin {margin:g}` if that loss is clinically acceptable."
        else:
            said += f". No margin up to {_WIDER[-1]} times this one would do."
        if needed and not self._plan.accrual:
            option = self._accrual_for(needed, self._events)
            said += f" If more patients will come, start again with {option}: a check can then wait for them."
        return said

    def _simulation(self, plan: Plan) -> Simulation:
        suite = forecastable(Rules.of(plan))
        return Simulation(suite, self._basis, self._candidates, [self._level], self._rng, lambda rows: None)

    def _chance(self, plan: Plan) -> float:
        self._simulation(plan).run(self._rows, _draws(self._size), {self._model: (tally := Tally())})
        return tally.power(self._level, TOGETHER)

    def _rungs(self) -> list[int]:
        return rungs_for(self._basis.cohort, self._size, self._rate)

    def _needed(self) -> float | None:
        """The events at which one test reaches the target."""
        simulation, draws = self._simulation(self._plan), _draws(self._size)
        sizes = Sizes(simulation, self._rungs(), _TARGET, draws, lambda rows: None, (self._model,))
        rows = sizes.enough(self._model, self._level, TOGETHER)
        return rows and rows * self._rate

    def _accrual_for(self, needed: float, short: int) -> str:
        """Scaled as a normal test's size is, and well above a size that is known to fall `short`."""
        z = -ndtri(self._level)
        events = needed * _PRICE_OF_STAGES * ((z + ndtri(_ACCRUED_TARGET)) / (z + ndtri(_TARGET))) ** 2
        return f"`--accrue-to {rounded(math.ceil(max(events, 1.25 * short)))}`"

    def _margin(self) -> float | None:
        for factor in _WIDER:
            wider, margin = _widened(self._plan, factor)
            try:
                if self._chance(wider) >= _TARGET + _MONTE_CARLO_ERROR:
                    return margin
            except PlanError:  # so wide that any model meets it
                break
        return None


def _widened(plan: Plan, factor: float) -> tuple[Plan, float]:
    """The plan that `init` writes for a margin about `factor` times as wide, and that margin."""
    first, *others = plan.criteria
    assert isinstance(first, MetricSpec)
    was, margin = first.margin, float(f"{first.margin * factor:.2g}")
    subgroups = plan.subgroups

    def widened(spec: MetricSpec | ValidatorSpec) -> MetricSpec | ValidatorSpec:
        assert isinstance(spec, MetricSpec)
        return replace(spec, margin=spec.margin * widening(spec.metric, margin) / widening(spec.metric, was))

    return replace(
        plan,
        criteria=(replace(first, margin=margin), *map(widened, others)),
        subgroups=subgroups and replace(subgroups, max_drop=subgroups.max_drop * margin / first.margin),
    ), margin
