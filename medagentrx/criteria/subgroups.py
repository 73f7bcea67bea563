"""Non-inferiority in each level of each subgroup column."""

import math
from dataclasses import dataclass, replace

from medagentrx.criteria.hypotheses import Hypothesis, hypotheses_of
from medagentrx.criteria.measurement import Assessment, Measurement, on_or_inside
from medagentrx.criteria.protocol import Criterion, Needs
from medagentrx.outcomes.cohort import Stratum
from medagentrx.outcomes.trial import Trial
from medagentrx.plan.methods import Rule
from medagentrx.plan.model import MetricSpec, Plan, SubgroupSpec
from medagentrx.stats.estimate import NotEstimable, critical_value, upper_tail

_FALSE_ALARMS = 0.04
"""The chance that screens fail a model which is equal in every small level, for each endpoint."""
_FEWEST_SCREENED = 5
"""Of each class. With fewer, a level's SE is itself little more than noise."""
_SHARE_FOR_THE_FLOOR = 0.62
"""Of `max_drop`. A floor that takes more leaves an equal model too little room for chance."""


class Subgroups(Criterion):
    """Stops a candidate that keeps up overall but loses too much in one group of patients."""

    check = "PERF-005"

    def __init__(self, spec: SubgroupSpec, plan: Plan) -> None:
        self.needs = Needs(keys=spec.by)
        tested = MetricSpec(
            ("performance", "subgroups"), spec.metric, "non_inferiority", spec.vs, spec.max_drop
        )
        self._tests = [_Levels(spec, each) for each in hypotheses_of(tested, plan)]

    def measure(self, trial: Trial, level: float) -> Assessment:
        """One measurement for each comparator, each endpoint and each level of each subgroup column."""
        return Assessment(
            tuple(
                each
                for test in self._tests
                if not test.hypothesis.repeats(trial)
                for part in test.hypothesis.trials_in(trial)
                for each in test.measure(part, level)
            )
        )


@dataclass(frozen=True)
class _Levels:
    """The test of every level against one comparator."""

    spec: SubgroupSpec
    hypothesis: Hypothesis

    def measure(self, trial: Trial, level: float) -> list[Measurement]:
        strata = [rows for by in (*self.spec.derived, *self.spec.by) for rows in trial.cohort.strata(by)]
        found = [self._level(trial, rows, level) for rows in strata]
        if self.spec.multiplicity != "none":
            # Bonferroni's or Holm's levels. Holm stops stepping down at its first failure.
            tested = sorted((i for i, each in enumerate(found) if each.estimable), key=lambda i: _p(found[i]))
            divisor, stepping = len(tested), self.spec.multiplicity == "holm"
            for i in tested:
                found[i] = self._level(trial, strata[i], level / divisor)
                stepping = stepping and found[i].passed
                divisor -= stepping
        return self._screened(trial, strata, found) if self.spec.on_insufficient == "screen" else found

    def _screened(self, trial: Trial, strata: list[Stratum], found: list[Measurement]) -> list[Measurement]:
        """A level too small to test fails if its estimate is past `max_drop`, and not by mere chance.

        Without that second condition, an equal model would fail at one of many small sites.
        """
        metric = self.hypothesis.metric
        fewest = _FEWEST_SCREENED if Rule.TINY_SUBGROUP_IS_NOT_SCREENED.applies(metric.method) else 0
        small = {
            place: replace(self.hypothesis, screens=True).measure(trial, strata[place], _FALSE_ALARMS)
            for place, each in enumerate(found)
            if not each.binding and min(strata[place].class_sizes) >= fewest
        }
        small = {place: each for place, each in small.items() if each.estimable}
        for place, each in small.items():
            if each.test == "same_ranking":
                found[place] = each
                continue
            # The plain SE grows with each wild prediction, and would excuse it.
            se = each.capped.se if each.capped else each.se or 0.0
            chance = critical_value(_FALSE_ALARMS / len(small), each.df or math.inf) * se
            found[place] = self._screen(each, max(chance - self.spec.max_drop, 0.0), found[place])
        return found

    def _screen(self, each: Measurement, further: float, not_run: Measurement) -> Measurement:
        """With its limit `further` out. One that no candidate could reach is no screen."""
        assert each.boundary is not None and each.estimate is not None and each.distance is not None
        metric, limit = self.hypothesis.metric, each.boundary + math.copysign(further, each.boundary)
        reachable = metric.span[0] < (each.comparator or 0.0) + limit < metric.span[1]
        if not reachable and Rule.SCREEN_NEEDS_A_REACHABLE_LIMIT.applies(metric.method):
            return not_run
        distance = each.boundary - each.estimate if each.capped else each.distance  # only losses have caps
        own_se = each.capped.se if each.capped else None
        return replace(
            each,
            boundary=limit,
            distance=on_or_inside(distance + further),
            critical=0.0,
            # The floor plays no part in a screen. As its scale, it would let a look's noise drown a pass.
            test_se=own_se if Rule.SCREEN_IGNORES_THE_FLOOR.applies(metric.method) else each.test_se,
            test="screen",
            note=not_run.note,
        )

    def _level(self, trial: Trial, rows: Stratum, level: float) -> Measurement:
        # Validation data speak for the locked set, so a level is judged by the size it would have there.
        growth = (trial.stands_for or len(trial.cohort)) / len(trial.cohort)
        needed, count = self._needed(rows, level), float(min(rows.class_sizes))
        if trial.foretells and self.spec.on_insufficient == "fail":
            count += 2 * math.sqrt(count) + 2  # the check may well have more than its share of them
        if count * growth >= needed:
            if trial.foretells and min(rows.class_sizes) < _FEWEST_SCREENED:
                return replace(self.hypothesis.unmeasured(rows), binding=False, note="too few to foretell")
            return self.hypothesis.measure(trial, rows, level)
        sizes = "{} events and {} non-events" if rows.class_count == 2 else "{} rows"
        found = sizes.format(*rows.class_sizes)
        return replace(
            self.hypothesis.unmeasured(rows),
            binding=self.spec.on_insufficient == "fail",
            note=f"too small: {found}, where the plan asks for {needed}",
        )

    def _needed(self, rows: Stratum, level: float) -> int:
        """`min_events` or, under `screen_low_power`, as many more as it takes for a good model to pass."""
        least, count = self.spec.min_events, min(rows.class_sizes)
        if not (self.spec.screen_low_power and self.spec.max_drop and count >= 2):
            return least
        worst = self.hypothesis.metric.worst_loss(rows.partition.cohort.task) or 0.0
        units = max(least, -worst * math.log(level) / (_SHARE_FOR_THE_FLOOR * self.spec.max_drop))
        own = rows.unclustered if self.hypothesis.sites else rows  # across sites, the floor counts patients
        if own.clusters is None and not own.weighted:
            return math.ceil(units)
        try:
            worth = min(own.classes.sizes) if own.class_count == 2 else own.design.units
        except NotEstimable:
            worth = 1.0
        return math.ceil(units * max(count / worth, 1.0))


def _p(measurement: Measurement) -> float:
    return upper_tail(measurement.slack + measurement.critical, measurement.df or math.inf)
