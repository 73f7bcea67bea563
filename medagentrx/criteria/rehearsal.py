"""The chance of passing a formal check, from rows that are not the check's own.

Two things are uncertain: how good the candidate truly is, and which patients the check will meet. So each
draw first weighs the rows at random (the Bayesian bootstrap), and then takes a set of the check's size by
those weights. The plan's own criteria judge that set, with all their rules for small subgroups.
"""

from collections import Counter
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from medagentrx.criteria.censoring import allowing_for_censoring
from medagentrx.criteria.measurement import Measurement
from medagentrx.criteria.suite import Measured, Suite
from medagentrx.outcomes.cohort import Cohort, Rows, Scores
from medagentrx.outcomes.task import rows_of
from medagentrx.outcomes.trial import Trial
from medagentrx.stats.arrays import Ints

LARGEST = 100_000
"""The rows of one draw. A larger check is taken as one of this size, which understates a good chance."""
_ROWS_IN_ALL, _FEWEST_DRAWS, _MOST_DRAWS = 2_000_000, 50, 200
THIN_LEVEL = 50
"""Rows of a subgroup's rarest class. Fewer leave its truth so open that good models would seem to fail."""
_Test: TypeAlias = tuple[object, ...]


def _test_of(each: Measurement) -> _Test:
    return each.check, each.rate, each.specificity, each.average, *each.identity


@dataclass(frozen=True)
class Chances:
    """In how many simulated checks anything failed, and each test did."""

    draws: int
    failures: int
    by_test: Counter[_Test]
    left_out: frozenset[_Test]
    """The tests of thin subgroups, which count in neither."""

    @property
    def together(self) -> float:
        """That every test passes."""
        return 1 - self.failures / self.draws

    def of(self, measurement: Measurement) -> float | None:
        """That this test does not fail. None if it was left out."""
        test = _test_of(measurement)
        return None if test in self.left_out else 1 - self.by_test[test] / self.draws


def as_a_check(suite: Suite, trial: Trial, level: float) -> Measured:
    """The criteria that these rows suffice for, measured as a formal check on them would."""
    trial = replace(trial, stands_for=len(trial.cohort))
    with np.errstate(all="ignore"):
        return suite.measure(allowing_for_censoring(suite.plan, trial, by_candidate=True), level)


def chances(
    suite: Suite, trial: Trial, level: float, size: int, rng: np.random.Generator, draws: int | None = None
) -> Chances:
    """For a check on `size` new rows of the population that the trial's rows came from."""
    size, cohort = min(size, LARGEST), trial.cohort
    draws = draws or min(max(_ROWS_IN_ALL // size, _FEWEST_DRAWS), _MOST_DRAWS)
    units = np.arange(len(cohort)) if cohort.clusters is None else cohort.clusters
    members, sizes = np.argsort(units, kind="stable"), np.bincount(units)
    starts, wanted = np.cumsum(sizes) - sizes, max(round(size / sizes.mean()), 2)
    failures, by_test, left_out = 0, Counter[_Test](), _thin(suite, trial, level)
    for _ in range(draws):
        # Whole clusters at a time. One that is drawn twice stands for two.
        chosen = np.arange(len(sizes)).repeat(rng.multinomial(wanted, rng.dirichlet(np.ones(len(sizes)))))
        chosen = rng.permutation(chosen)
        chosen = chosen[: np.searchsorted(np.cumsum(sizes[chosen]), 4 * size) + 1]  # if one cluster is huge
        clusters = np.arange(len(chosen)).repeat(sizes[chosen])
        firsts = np.cumsum(sizes[chosen]) - sizes[chosen]
        rows = members[starts[chosen][clusters] + np.arange(len(clusters)) - firsts[clusters]]
        measured = as_a_check(suite, _resampled(trial, rows, clusters), level)
        failed = {_test_of(each) for each in measured.measurements if each.binding and not each.passed}
        failures += bool(failed - left_out)
        by_test.update(failed - left_out)
    return Chances(draws, failures, by_test, left_out)


def _thin(suite: Suite, trial: Trial, level: float) -> frozenset[_Test]:
    """The tests of subgroups that these rows say too little about. One that they already fail is kept."""
    columns = trial.cohort.dividers(suite.plan.strata)
    strata = (rows for each in trial.cohort.endpoints for name in columns for rows in each.strata(name))
    small = {rows.name for rows in strata if min(rows.class_sizes) < THIN_LEVEL}
    found = (each for each in as_a_check(suite, trial, level).measurements if each.subgroup in small)
    return frozenset(_test_of(each) for each in found if each.passed or not each.binding)


def _resampled(trial: Trial, rows: Ints, clusters: Ints) -> Trial:
    old, numbers = trial.cohort, pa.array(np.arange(len(rows))).cast(pa.large_string())
    keys, features = (
        {n: c.take(rows) for n, c in part.items()} for part in (old.rows.keys, old.rows.features)
    )
    # Under a name of its own, since the plan may also divide the rows by the column that it clusters on.
    cluster_by = None if old.clusters is None else f"{old.cluster_by}\0"
    keys |= {cluster_by: numbers.take(clusters)} if cluster_by else {}
    weights = None if old.weights is None else old.weights[rows]
    cohort = Cohort(Rows(numbers, keys, features), rows_of(old.y, rows), old.task, cluster_by, weights)
    # Comparators that are one model stay one object, and so are tested once.
    models = (trial.candidate, trial.previous, trial.anchor, trial.best)
    taken = {id(each): Scores(rows_of(each.values, rows)) for each in models if each}
    previous, anchor, best = (taken.get(id(each)) for each in models[1:])
    return Trial(cohort, taken[id(trial.candidate)], previous, anchor, best=best, ranks_as=trial.ranks_as)
