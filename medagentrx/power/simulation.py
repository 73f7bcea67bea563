"""Formal checks of imagined candidates, measured by the suite that a real one uses."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.criteria.protocol import Validator
from medagentrx.criteria.suite import Measured, Suite
from medagentrx.outcomes.candidates import Candidates, Resample
from medagentrx.outcomes.cohort import Cohort, Rows, Scores
from medagentrx.outcomes.task import rows_of
from medagentrx.outcomes.trial import Trial
from medagentrx.plan.model import MetricSpec, Plan
from medagentrx.stats.arrays import Ints
from medagentrx.tables.columns import Columns

EQUAL, BETTER = MODELS = (0, 1)


def good_model(plan: Plan) -> int:
    """The imagined model that the plan is meant to pass."""
    superior = any(isinstance(spec, MetricSpec) and spec.test == "superiority" for spec in plan.criteria)
    return BETTER if superior else EQUAL


class LineKey(NamedTuple):
    """What a line of the forecast is about. `place` is the criterion's, in its suite."""

    place: int
    check: str | None = None
    metric: str | None = None
    test: str | None = None
    vs: str | None = None
    subgroup: str | None = None
    threshold: float | None = None
    endpoint: str | None = None


TOGETHER = LineKey(-1)


@dataclass
class Tally:
    """One model on sets of one size. A subgroup that is absent or untested neither passes nor fails."""

    draws: int = 0
    passed: Counter[tuple[float, LineKey]] = field(default_factory=Counter)
    tested: Counter[LineKey] = field(default_factory=Counter)

    def power(self, level: float, part: LineKey) -> float:
        """The share of simulated checks at this level in which `part` passed."""
        return self.passed[level, part] / self.draws


def _taken(columns: Columns, rows: Ints) -> Columns:
    return {name: column.take(rows) for name, column in columns.items()}


class Simulation:
    """`locked` has the previous model as its candidate. `advance` hears of each set's rows as it is done."""

    def __init__(
        self,
        suite: Suite,
        locked: Trial,
        candidates: Candidates,
        levels: Sequence[float],
        rng: np.random.Generator,
        advance: Callable[[int], object],
    ) -> None:
        self._suite, self._locked, self._candidates = suite, locked, candidates
        self.levels, self._rng, self._advance = levels, rng, advance
        needs, clusters = suite.needs, locked.cohort.clusters
        self._features = [n for n in locked.cohort.rows.features if needs.all_features or n in needs.features]
        if clusters is not None:
            self._members, self._sizes = np.argsort(clusters, kind="stable"), np.bincount(clusters)
        self._ids = pa.array([], pa.large_string())
        outcomes = self._outcomes(suite.measure(locked, levels[0]))
        self.parts = list(dict.fromkeys(part for part, _, _ in outcomes))

    def run(self, rows: int | None, draws: int, tallies: dict[int, Tally]) -> None:
        """Add `draws` checks to each model's tally, on new sets of `rows` or, if None, on the locked set."""
        locked = self._locked
        for _ in range(draws):
            if rows is None:
                sample, base = Resample(np.arange(len(locked.cohort)), locked.cohort.clusters), locked
            else:
                sample = self._sample(rows)
                base = self._trial_on(sample)
            for model, tally in tallies.items():
                draw = self._candidates.equal if model == EQUAL else self._candidates.better
                scores = Scores(draw(sample, self._rng))
                self._check(Trial(base.cohort, scores, base.previous, base.anchor, best=base.best), tally)
            self._advance((rows or len(locked.cohort)) * len(tallies))

    def trials(self, rows: int, draws: int, model: int) -> Iterator[Trial]:
        """That model on so many new sets of `rows`."""
        draw = self._candidates.equal if model == EQUAL else self._candidates.better
        for _ in range(draws):
            sample = self._sample(rows)
            yield replace(self._trial_on(sample), candidate=Scores(draw(sample, self._rng)))

    def growing(self, sizes: Sequence[int], levels: Sequence[float], model: int) -> Iterator[Measured]:
        """One candidate on a new set, as that reaches each size in rows."""
        whole = self._sample(sizes[-1])
        scores = (self._candidates.equal if model == EQUAL else self._candidates.better)(whole, self._rng)
        self._advance(sizes[-1])
        for size, level in zip(sizes, levels, strict=True):
            count = max(len(whole.rows) * size // sizes[-1], 1)  # whole clusters give only about that size
            clusters = None if whole.clusters is None else whole.clusters[:count]
            trial = self._trial_on(Resample(whole.rows[:count], clusters))
            candidate = Scores(rows_of(scores, np.arange(count)))
            yield self._suite.measure(replace(trial, candidate=candidate), level)

    def _check(self, trial: Trial, tally: Tally) -> None:
        tally.draws += 1
        for level in self.levels:
            outcomes = list(self._outcomes(self._suite.measure(trial, level)))
            tested = {part for part, binding, _ in outcomes if binding}
            failed = {part for part, binding, passed in outcomes if binding and not passed}
            tally.passed.update((level, part) for part in tested - failed)
        tally.tested.update(tested)

    def _outcomes(self, measured: Measured) -> Iterator[tuple[LineKey, bool, bool]]:
        for place, (criterion, found) in enumerate(
            zip(self._suite.criteria, measured.assessments, strict=True)
        ):
            for each in found.measurements if found else ():
                # What a validator measures may vary with the data, so it has one line in all.
                about = each.metric, each.test, each.vs, each.subgroup, each.threshold, each.endpoint
                part = LineKey(place, each.check, *(() if isinstance(criterion, Validator) else about))
                yield part, each.binding, each.passed
        yield TOGETHER, True, not measured.failed_checks

    def _sample(self, rows: int) -> Resample:
        """With replacement, and whole clusters at a time. One that is drawn twice counts as two."""
        size = len(self._locked.cohort)
        if self._locked.cohort.clusters is None:
            return Resample(self._rng.integers(size, size=rows), None)
        count = len(self._sizes)
        chosen = self._rng.integers(count, size=max(round(rows * count / size), 1))
        sizes = self._sizes[chosen]
        clusters = np.arange(len(chosen)).repeat(sizes)
        offsets = np.cumsum(self._sizes)[chosen] - np.cumsum(sizes)
        return Resample(self._members[np.arange(len(clusters)) + offsets[clusters]], clusters)

    def _trial_on(self, sample: Resample) -> Trial:
        locked, rows = self._locked, sample.rows
        if len(self._ids) < len(rows):
            self._ids = pa.array(np.arange(2 * len(rows))).cast(pa.large_string())
        old, keys = locked.cohort, dict(_taken(locked.cohort.rows.keys, rows))
        cluster_by = None
        if sample.clusters is not None:
            # Under a name of its own: the plan may also divide the set by the column that it clusters on.
            cluster_by = f"{old.cluster_by}\0"
            keys[cluster_by] = self._ids.take(sample.clusters)
            if self._suite.plan.clusters_are == "sites" and old.cluster_by and old.clusters is not None:
                # A site that is drawn again stands for another, and so is a subgroup of its own.
                _, starts, source = np.unique(old.clusters[rows], return_index=True, return_inverse=True)
                again = pa.array(sample.clusters != sample.clusters[starts][source])
                mark = pa.scalar("\0", pa.large_string())
                others = pc.binary_join_element_wise(keys[old.cluster_by], keys[cluster_by], mark)
                keys[old.cluster_by] = pc.if_else(again, others, keys[old.cluster_by])
        # A model's inputs are features too. No criterion reads those, and thousands of them take gigabytes.
        read = {name: old.rows.features[name] for name in self._features}
        table = Rows(self._ids[: len(rows)], keys, _taken(read, rows))
        previous = Scores(rows_of(locked.candidate.values, rows))
        anchor, best = (
            previous if each is None or each is locked.previous else Scores(rows_of(each.values, rows))
            for each in (locked.anchor, locked.best)
        )
        weights = None if old.weights is None else old.weights[rows]
        cohort = Cohort(table, rows_of(old.y, rows), old.task, cluster_by, weights)
        return Trial(cohort, previous, previous, anchor, best=best)
