"""Each measurement against its boundary, as a line of a forest plot.

The whisker ends at the bound that the test itself uses, never at a textbook 95% limit. With an adjusted
level, a score test or the SE floor those differ, and a picture must not clear a line that the test did not.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from medagentrx.criteria.label_free.verdict import TITLES
from medagentrx.criteria.measurement import Measurement
from medagentrx.criteria.metrics import METRICS
from medagentrx.explanation.comparisons import Comparison, bound_of, direction
from medagentrx.outcomes.task import Task
from medagentrx.outcomes.tasks.binary import BINARY

WIDTH, LINE = 300.0, 100.0
_EDGE = 9.0
_CLEARANCE = 2.0
"""In the units of `WIDTH`. A narrow pass or failure is still drawn on its own side of the line."""


@dataclass(frozen=True)
class Drawing:
    """Places along a line on which failure lies left of `LINE`, and right of `upper` if there is one."""

    estimate: float
    bound: float
    no_change: float | None = None
    upper: float | None = None


@dataclass(frozen=True)
class Row(Comparison):
    """One measurement in the forest plot, with its drawing if it can be drawn."""

    drawing: Drawing | None = None

    @property
    def section(self) -> str:
        """The heading that the row goes under."""
        check = self.measurement.check
        return "Subgroups" if check == "PERF-005" else "All patients" if check in TITLES else "Validators"


def _reach(each: Measurement) -> tuple[float, float, float | None] | None:
    """How far the estimate, the bound and "no change" lie on the passing side of the boundary."""
    if each.distance is None or each.scale is None:
        return None
    spare, bound = each.distance - each.critical * each.scale, bound_of(each)
    if each.estimate is None or each.boundary is None or (bound is None and each.critical):
        return each.distance, spare, None
    estimate = math.copysign(each.estimate - each.boundary, each.distance)
    end = estimate if bound is None else math.copysign(bound - each.boundary, spare)
    return estimate, end, -each.boundary * direction(each) if each.vs else None


def _between(each: Measurement) -> Drawing | None:
    """A range that can be left at either end."""
    if not (each.bounds and len(each.bounds) == 2 and each.estimate is not None and each.estimable):
        return None
    (low, high), (least, most) = each.bounds, getattr(METRICS.get(each.metric), "span", (-math.inf, math.inf))
    if not least < low < high < most:
        return None
    upper = WIDTH - LINE / 2
    x = min(max(LINE + (each.estimate - low) / (high - low) * (upper - LINE), _EDGE), WIDTH - _EDGE)
    if each.passed:
        x = min(max(x, LINE + _CLEARANCE), upper - _CLEARANCE)
    else:
        x = min(x, LINE - _CLEARANCE) if each.estimate < high else max(x, upper + _CLEARANCE)
    return Drawing(x, x, upper=upper)


def rows_of(measurements: Sequence[Measurement], task: Task = BINARY) -> list[Row]:
    """Rows that test one metric in one way share a scale, so that subgroups can be compared by eye."""
    reaches = [_reach(each) for each in measurements]
    units: defaultdict[object, float] = defaultdict(lambda: 1e-300)  # of the metric, in a pixel

    def kind(each: Measurement) -> object:
        return each.check, each.metric, each.test

    for each, reach in zip(measurements, reaches, strict=True):
        for value in filter(None, reach or ()):
            room = WIDTH - LINE - 2 * _EDGE if value > 0 else LINE - 2 * _EDGE
            units[kind(each)] = max(units[kind(each)], abs(value) / room)

    def drawn(each: Measurement, estimate: float, bound: float, no_change: float | None) -> Drawing:
        unit = max(units[kind(each)], (each.se or 0.0) / 40)  # so that a near miss looks like one
        end = LINE + bound / unit
        end = max(end, LINE + _CLEARANCE) if each.passed else min(end, LINE - _CLEARANCE)
        dot = max(LINE + estimate / unit, end) if each.critical else end
        return Drawing(dot, end, None if no_change is None else LINE + no_change / unit)

    return [
        Row(
            each,
            each.endpoint and task.title(each.endpoint),
            _between(each) or (drawn(each, *reach) if reach else None),
        )
        for each, reach in zip(measurements, reaches, strict=True)
    ]
