"""Non-inferiority to the previous model in each level of each subgroup column."""

import math
from dataclasses import replace

from medagentrx.criteria.hypotheses import hypotheses_of
from medagentrx.criteria.measurement import Assessment, Measurement, on_or_inside
from medagentrx.criteria.protocol import Criterion, Needs
from medagentrx.data.cohort import Stratum
from medagentrx.data.trial import Trial
from medagentrx.plan.model import MetricSpec, Plan, SubgroupSpec
from medagentrx.stats.estimate import critical_value, upper_tail

_FALSE_ALARMS = 0.04
"""The chance that screens fail a model which is equal in every small level, for each endpoint."""


class Subgroups(Criterion):
    """Stops a candidate that keeps up overall but loses too much in one group of patients."""

    check = "PERF-005"

    def __init__(self, spec: SubgroupSpec, plan: Plan) -> None:
        self._spec = spec
        self.needs = Needs(keys=spec.by)
        place = ("performance", "subgroups")
        (self._hypothesis,) = hypotheses_of(
            MetricSpec(place, spec.metric, "non_inferiority", ("previous",), spec.max_drop), plan
        )

    def measure(self, trial: Trial, level: float) -> Assessment:
        """One measurement for each endpoint and each level of each subgroup column."""
        parts = self._hypothesis.trials_in(trial)
        return Assessment(tuple(each for part in parts for each in self._levels(part, level)))

    def _levels(self, trial: Trial, level: float) -> list[Measurement]:
        strata = [rows for by in self._spec.by for rows in trial.cohort.strata(by)]
        found = [self._level(trial, rows, level) for rows in strata]
        if self._spec.multiplicity != "none":
            # Bonferroni's or Holm's levels. Holm stops stepping down at its first failure.
            tested = sorted((i for i, each in enumerate(found) if each.estimable), key=lambda i: _p(found[i]))
            divisor, stepping = len(tested), self._spec.multiplicity == "holm"
            for i in tested:
                found[i] = self._level(trial, strata[i], level / divisor)
                stepping = stepping and found[i].passed
                divisor -= stepping
        return self._screened(trial, strata, found) if self._spec.on_insufficient == "screen" else found

    def _screened(self, trial: Trial, strata: list[Stratum], found: list[Measurement]) -> list[Measurement]:
        """A level too small to test fails if its estimate is past `max_drop`, and not by mere chance.

        Without that second condition, an equal model would fail at one of many small sites.
        """
        small = {
            place: self._hypothesis.measure(trial, strata[place], _FALSE_ALARMS)
            for place, each in enumerate(found)
            if not each.binding
        }
        small = {place: each for place, each in small.items() if each.estimable}
        for place, each in small.items():
            assert each.se is not None and each.distance is not None and each.boundary is not None
            chance = critical_value(_FALSE_ALARMS / len(small), each.df or math.inf) * each.se
            further = max(chance - self._spec.max_drop, 0.0)
            found[place] = replace(
                each,
                boundary=each.boundary + math.copysign(further, each.boundary),
                distance=on_or_inside(each.distance + further),
                critical=0.0,
                test="screen",
                note=found[place].note,
            )
        return found

    def _level(self, trial: Trial, rows: Stratum, level: float) -> Measurement:
        # Validation data speak for the locked set, so a level is judged by the size it would have there.
        growth = (trial.stands_for or len(trial.cohort)) / len(trial.cohort)
        if min(rows.class_sizes) * growth >= self._spec.min_events:
            return self._hypothesis.measure(trial, rows, level)
        sizes = "{} events and {} non-events" if rows.class_count == 2 else "{} rows"
        found = sizes.format(*rows.class_sizes)
        return replace(
            self._hypothesis.unmeasured(rows),
            binding=self._spec.on_insufficient == "fail",
            note=f"too small: {found}, where the plan asks for {self._spec.min_events}",
        )


def _p(measurement: Measurement) -> float:
    return upper_tail(measurement.slack + measurement.critical, measurement.df or math.inf)
