"""The level and the power of the tests of grades, and the monitor's alarms.

    python -m benchmarks.graded [--draws 4000]

Each bad model loses exactly the margin in truth, so no row of the first table should be over 2.5%, but for
the simulation's own error. Every check goes through the criteria of a plan, as a real one does.
"""

import argparse
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import yaml

from medagentrx.criteria.suite import Rules
from medagentrx.outcomes.cohort import Cohort, Rows, Scores
from medagentrx.outcomes.trial import Trial
from medagentrx.plan.loader import parse_plan
from medagentrx.plan.model import Plan
from medagentrx.protocol.monitor.charts import Batch, advance
from medagentrx.protocol.records import Observed
from medagentrx.protocol.stages import goes_on, measured_at, stage_of
from medagentrx.stats.arrays import Floats
from medagentrx.stats.estimate import critical_value

MARGIN, LEVEL, USUAL = 0.02, 0.025, 0.85
DICE = {"metric": "dice", "test": "non_inferiority", "vs": ["previous"], "margin": MARGIN}
Pair = Callable[[np.random.Generator, int], tuple[Floats, Floats]]
"""Draws the candidate's Dice and the previous model's, for so many cases."""


def plan_of(
    criteria: Any = (DICE,), outcome: Any = None, data: Mapping[str, Any] | None = None, **performance: Any
) -> Plan:
    """A segmentation plan with those criteria."""
    values = {
        "pccp_version": "1.0",
        "plan": {"id": "P", "revision": 1},
        "task": "segmentation",
        "outcome": outcome or {"small_under": [100]},
        "max_updates": 1,
        "modifications": [{"id": "M1", "type": "retrain_same_architecture", "automatic": True}],
        "data_management": {"locked_test_set": {"sha256": "a" * 64, "max_evaluations": 5}, **(data or {})},
        "performance": {"alpha_total": LEVEL, "criteria": list(criteria), **performance},
    }
    return parse_plan(yaml.safe_dump(values).encode(), "plan")


def trial_of(plan: Plan, ours: Floats, theirs: Floats, sizes: Any = 500.0, **keys: Any) -> Trial:
    """From each model's Dice, with a column for each structure. Surface Dice is taken to be the same."""
    count, task = len(ours), plan.outcome
    dice = [np.reshape(each, (count, -1)) for each in (ours, theirs)]
    y = np.column_stack((np.broadcast_to(np.transpose([sizes]), dice[0].shape), np.arange(count)))
    ids, *columns = (pa.array(each).cast(pa.large_string()) for each in (np.arange(count), *keys.values()))
    cohort = Cohort(Rows(ids, dict(zip(keys, columns, strict=True))), y, task, plan.cluster_by)
    scores = [Scores(task.grades_of(np.stack((each, each), axis=-1), y)) for each in dice]  # type: ignore[attr-defined]
    return Trial(cohort, scores[0], scores[1], scores[1])


def failing(loss: float, noise: float, gain: float = 0.0) -> Pair:
    """A model that gains a little on most cases, and fails outright on enough to lose `loss` in the mean."""

    def draw(rng: np.random.Generator, n: int) -> tuple[Floats, Floats]:
        ours, theirs = USUAL + noise * 1.5**0.5 * rng.uniform(-1, 1, (2, n))
        return (ours + gain) * (rng.random(n) >= (loss + gain) / (USUAL + gain)), theirs

    return draw


def shifted(loss: float, noise: float) -> Pair:
    """A model that loses as much on every case, but for noise with that SD."""
    return lambda rng, n: tuple(0.7 + noise * 1.5**0.5 * rng.uniform(-1, 1, (2, n)) - [[loss], [0]])


def all_or_nothing(loss: float, won: float) -> Pair:
    """Grades of 0 and 1. The candidate alone is right on the share `won`."""

    def draw(rng: np.random.Generator, n: int) -> tuple[Floats, Floats]:
        u = rng.random(n)
        return 1.0 * (u >= won + loss), 1.0 * (u < 1 - won)

    return draw


BAD = {
    "rare outright failures": failing(MARGIN, 0.03),
    "the same, hidden by a gain": failing(MARGIN, 0.03, 0.03),
    "a small loss everywhere": shifted(MARGIN, 0.1),
    "0 or 1, only losses": all_or_nothing(MARGIN, 0),
    "0 or 1, 5% won": all_or_nothing(MARGIN, 0.05),
}
EQUAL = {f"SD {sd}": shifted(0, sd) for sd in (0.03, 0.09, 0.15)} | {
    "0 or 1, 5% won": all_or_nothing(0, 0.05)
}


def single(pair: Pair, n: int, draws: int, rng: np.random.Generator, cases: int = 1) -> tuple[float, float]:
    """The shares that Gaffke's test and a t test pass. Each patient has from 1 to `cases` like cases."""
    plan = plan_of(data={"cluster_by": "patient"} if cases > 1 else {})
    suite, passed = Rules.of(plan).check, np.zeros(2)
    for _ in range(draws):
        rows = np.arange(n).repeat(rng.integers(1, cases + 1, n))
        trial = trial_of(plan, *(each[rows] for each in pair(rng, n)), patient=rows)
        (found,) = suite.measure(trial, LEVEL).measurements
        assert found.distance is not None and found.se is not None
        passed += found.passed, found.distance > critical_value(LEVEL, n - 1) * found.se
    return passed[0] / draws, passed[1] / draws


def staged(pair: Pair, sizes: tuple[int, ...], draws: int, rng: np.random.Generator) -> float:
    """The share that passes at any of those sizes."""
    plan, passed = (
        plan_of(
            data={"release_test_set": {"sha256": "b" * 64, "max_evaluations": 5}},
            accrual={"max_events": sizes[-1]},
        ),
        0,
    )
    assert plan.accrual is not None
    suite = Rules.of(plan).check
    stages = [stage_of(plan.accrual, LEVEL, sizes[:place], n) for place, n in enumerate(sizes)]
    for _ in range(draws):
        ours, theirs = pair(rng, sizes[-1])
        for n, stage in zip(sizes, stages, strict=True):
            found = suite.measure(trial_of(plan, ours[:n], theirs[:n]), measured_at(stage))
            if not goes_on(Observed(found.measurements, stage=stage)):
                break
        passed += not found.failed_checks
    return passed / draws


def in_a_subgroup(n: int, draws: int, rng: np.random.Generator) -> float:
    """The share that passes, if it fails on enough of `n` small lesions to lose their whole margin."""
    plan = plan_of(subgroups={"by": ["reference_size"], "metric": "dice", "max_drop": 3 * MARGIN})
    subgroups, pair = Rules.of(plan).check.criteria[-1], failing(3 * MARGIN, 0.03)
    trials = (trial_of(plan, *pair(rng, n), sizes=50.0) for _ in range(draws))
    return sum(subgroups.measure(each, LEVEL).measurements[0].passed for each in trials) / draws


def alarms(before: Pair, after: Pair, n: int, draws: int, rng: np.random.Generator) -> dict[str, list[int]]:
    """For each chart, the patients at which it alarmed. The first 300 are as `before`."""
    plan, found = plan_of(), dict[str, list[int]]()
    for _ in range(draws):
        trial = trial_of(plan, *np.hstack((before(rng, 300), after(rng, n - 300))))
        for chart in (
            e.chart for e in advance((), Batch(trial.cohort, trial.candidate, trial.previous), plan)
        ):
            found.setdefault(chart.kind, []).extend(filter(None, [chart.alarm_at]))
    return found


def main() -> None:
    """Print the tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=4000)
    draws, rng = parser.parse_args().draws, np.random.default_rng(0)
    for title, pairs, sizes, count in (
        ("Bad models passed (t test)", BAD, (50, 200, 400, 2000), draws),
        ("Equal models passed (t test)", EQUAL, (200, 300, 400, 800), draws // 8),
    ):
        print(f"\n{title}, on {sizes} patients, in {count} draws")
        for name, pair in pairs.items():
            shares = ("{:.1%} ({:.1%})".format(*single(pair, n, count, rng)) for n in sizes)
            print(f"| {name} | {' | '.join(shares)} |", flush=True)
    rare = BAD["rare outright failures"]
    print(f"\nBad, 200 patients with 1 to 5 cases: {single(rare, 200, draws, rng, cases=5)[0]:.1%}")
    print(f"Bad, in a subgroup of 100: {in_a_subgroup(100, draws, rng):.1%}")
    for name in ("rare outright failures", "a small loss everywhere"):
        print(f"Bad, in three stages to 900, {name}: {staged(BAD[name], (300, 600, 900), draws, rng):.1%}")
    print(f"\nAlarms in 5,000 patients, in {draws // 8} draws: the share, and the median patient")
    dice, binary = EQUAL["SD 0.15"], EQUAL["0 or 1, 5% won"]
    for name, before, after in (
        ("no change", dice, dice),
        ("no change, 0 or 1", binary, binary),
        ("Dice falls by 0.05", dice, shifted(0.05, 0.15)),
        ("Dice falls by 0.15", dice, shifted(0.15, 0.15)),
        ("0 or 1 falls by 0.15", binary, all_or_nothing(0.15, 0.05)),
    ):
        for kind, at in alarms(before, after, 5000, draws // 8, rng).items():
            print(f"| {name} | {kind} | {len(at) / (draws // 8):.1%} | {np.median(at or [0]):.0f} |")


if __name__ == "__main__":
    main()
