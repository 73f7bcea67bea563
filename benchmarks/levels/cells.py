"""A cell is one criterion whose boundary is the truth, so that each of its passes is a false one."""

import json
import zlib
from dataclasses import dataclass

import numpy as np

from benchmarks.levels import truth
from benchmarks.levels.worlds import WORLDS, Population
from medagentrx.criteria.metrics import METRICS
from medagentrx.criteria.protocol import Criterion
from medagentrx.criteria.suite import Rules
from medagentrx.legacy.plans import read_under
from medagentrx.plan.loader import parse_plan
from medagentrx.plan.methods import METHOD

LEVEL = 0.025


@dataclass
class Cell:
    """`test` is `paired`, `at_least` or `at_most`. `passes` and `estimable` count trials."""

    world: str
    metric: str
    option: str
    candidate: str
    test: str
    floor: bool
    trials: int = 0
    passes: int = 0
    estimable: int = 0

    @property
    def rate(self):
        return self.passes / self.trials


def rules_for(patients, criterion, floor, **keys):
    """The rules of a plan with that one criterion. Only method 3 can do without a floor or a cap."""
    clusters = patients.clusters_are and {"cluster_by": "cluster", "clusters_are": patients.clusters_are}
    plan = {
        "pccp_version": "1.0",
        "plan": {"id": "BENCH", "revision": 1},
        "max_updates": 1,
        "task": patients.task,
        **({"outcome": patients.outcome} if patients.outcome else {}),
        "modifications": [{"id": "M1", "type": "retrain_same_architecture", "automatic": True}],
        "data_management": {
            "locked_test_set": {"sha256": "a" * 64, "max_evaluations": 1},
            **(clusters or {}),
        },
        "performance": {
            "alpha_total": LEVEL,
            "operating_threshold": truth.THRESHOLD,
            "se_floor": floor,
            "criteria": [criterion],
            **keys,
        },
    }
    method = METHOD if floor == "adaptive" else 3
    return Rules.of(read_under(method, parse_plan(json.dumps(plan).encode(), "the benchmark's plan")))


def tests_on_the_margin(metric, candidate, before, after):
    """By name. A candidate that happens to be truly better is asked to be superior by just that much."""
    kind, found = METRICS[metric], {}
    if "non_inferiority" in kind.tests:
        loss = (before - after) * (1 if kind.higher_is_better else -1)
        test = "non_inferiority" if loss > 0 else "superiority"
        found["paired"] = {"test": test, "vs": ["previous"], "margin": abs(loss)}
        sides = ["at_least" if kind.higher_is_better else "at_most"]
    else:
        sides = ["at_least", "at_most"]
    return found | {side: {"test": side, "value": after} for side in sides if candidate == "noisier"}


def run(world, trials, metrics=(), size=400_000, seed=0):
    """The cells of one world. All share its test sets, which depend only on `seed` and the world's name."""
    rng = np.random.default_rng([seed, zlib.crc32(world.encode())])
    population = Population(WORLDS[world], rng, size)
    cells: list[tuple[Cell, Criterion]] = []
    for metric, option, true_value in population.patients.questions():
        if metrics and metric not in metrics:
            continue
        before = float(true_value(population.previous))
        for candidate, scores in population.candidates.items():
            for name, test in tests_on_the_margin(
                metric, candidate, before, float(true_value(scores))
            ).items():
                criterion = {"metric": metric, **truth.SETTINGS.get(metric, {}), **option, **test}
                for floor in (False, True):
                    rules = rules_for(population.patients, criterion, floor)
                    cell = Cell(world, metric, option.get("average", ""), candidate, name, floor, trials)
                    cells.append((cell, *rules.check.criteria))
    found = None
    for _ in range(trials if cells else 0):
        drawn = population.draw(rules.plan.outcome, rng)
        for cell, criterion in cells:
            # The floor only raises an SE, so what has just failed without it need not be measured again.
            if not cell.floor or found.passed:
                (found,) = criterion.measure(drawn[cell.candidate], LEVEL).measurements
            cell.passes += found.passed
            cell.estimable += found.estimable
    return [cell for cell, _ in cells]
