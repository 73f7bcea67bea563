"""What `init` says of a new study's power. It runs the simulation of `plan power`, with fewer draws."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from medagentrx.accounting import budget
from medagentrx.audit.history import state_of
from medagentrx.criteria.suite import Rules
from medagentrx.custody import names
from medagentrx.custody.sets import Sources
from medagentrx.custody.setup.safeguards import brier_share
from medagentrx.errors import PlanError
from medagentrx.plan.loader import load_plan
from medagentrx.plan.model import MetricSpec, Plan, SetName, ValidatorSpec
from medagentrx.power.inputs import (
    USUAL_CORRELATION,
    candidates_for,
    forecastable,
    locked_trial,
)
from medagentrx.power.simulation import BETTER, EQUAL, TOGETHER, Simulation, Tally
from medagentrx.power.sizes import Sizes, event_rate, rounded, rungs_for

_TARGET, _DRAWS, _FEWEST_DRAWS, _ROWS_SIMULATED = 0.8, 200, 10, 2_000_000
_MONTE_CARLO_ERROR = 0.05
_WIDER = (1.25, 1.5, 2, 2.5, 3, 4, 5, 7.5, 10)


def advice_on_power(folder: Path) -> str:
    """The chance that an equally good model passes and, if that is low, the size or margin that would do."""
    rules, ledger = Rules.of(load_plan(folder / names.PLAN)), folder / names.LEDGER
    plan, state, sources = rules.plan, state_of(ledger), Sources(folder=folder)
    # `init` has just read every label, and the few rows that it may have left for looks would say little.
    name: SetName = "release set" if plan.release_test_set else "locked set"
    locked = locked_trial(rules, forecastable(rules), sources, ledger, state, name)
    rng = np.random.default_rng(0)
    candidates = candidates_for(forecastable(rules), locked, USUAL_CORRELATION, None, rng)
    rows = len(locked.cohort) if plan.release_test_set else None
    level, size = budget.next_level(state, plan), rows or len(locked.cohort)
    draws = min(max(_ROWS_SIMULATED // size, _FEWEST_DRAWS), _DRAWS)

    first = plan.criteria[0]
    model = BETTER if isinstance(first, MetricSpec) and first.test == "superiority" else EQUAL
    good = f"that gains {candidates.gain:.2g}" if model == BETTER else "as good as the current one"

    def simulation(under: Plan) -> Simulation:
        return Simulation(forecastable(Rules.of(under)), locked, candidates, [level], rng, lambda rows: None)

    def chance(under: Plan) -> float:
        simulation(under).run(rows, draws, {model: (tally := Tally())})
        return tally.power(level, TOGETHER)

    said = f"A model {good} would pass about {(now := chance(plan)):.0%} of formal checks"
    said += "." if rows else ", and fewer once looks have been spent."
    if round(now, 2) >= _TARGET:  # as printed, or it would warn that 80% falls short of 80%
        return f"{said} `medagentrx plan power` says more."
    rate = event_rate(locked.cohort)
    rungs = rungs_for(locked.cohort, size, rate)
    enough = Sizes(simulation(plan), rungs, _TARGET, draws, lambda rows: None, (model,))
    needed, unit = enough.enough(model, level, TOGETHER), "events" if locked.cohort.event_count else "rows"
    unit += " of its rarest endpoint" * (len(locked.cohort.endpoints) > 1)
    amount = f"about {rounded(needed * rate):,}" if needed else f"over {rounded(rungs[-1] * rate):,}"
    said = (
        f"WARNING: {said} Their set has about {size * rate:,.0f} {unit}. For {_TARGET:.0%} it needs {amount}"
    )
    if model == BETTER:
        return f"{said}."
    for factor in _WIDER:
        wider, margin = _widened(plan, factor)
        try:
            if chance(wider) >= _TARGET + _MONTE_CARLO_ERROR:
                return f"{said}, or `--margin {margin:g}` if that loss is clinically acceptable."
        except PlanError:  # so wide that any model meets it
            break
    return f"{said}. No margin up to {_WIDER[-1]} times this one would do."


def _widened(plan: Plan, factor: float) -> tuple[Plan, float]:
    """The plan that `init` writes for a margin about `factor` times as wide, and that margin."""
    first, *others = plan.criteria
    assert isinstance(first, MetricSpec)
    margin = float(f"{first.margin * factor:.2g}")
    subgroups, wider = plan.subgroups, brier_share(margin) / brier_share(first.margin)

    def widened(spec: MetricSpec | ValidatorSpec) -> MetricSpec | ValidatorSpec:
        return replace(spec, margin=spec.margin * wider) if isinstance(spec, MetricSpec) else spec

    return replace(
        plan,
        criteria=(replace(first, margin=margin), *map(widened, others)),
        drift=plan.drift and replace(plan.drift, margin=margin),
        subgroups=subgroups and replace(subgroups, max_drop=subgroups.max_drop * margin / first.margin),
    ), margin
