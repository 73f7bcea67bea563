"""Each measurement against its boundary, as a line of a forest plot.

The whisker ends at the bound that the test itself uses, never at a textbook 95% limit. With an adjusted
level, a score test or the SE floor those differ, and a picture must not clear a line that the test did not.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_low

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
_WIDEST = 2.5
"""No row widens its scale to more than so many times what the middle row of its kind needs."""


@dataclass(frozen=True)
class Drawing:
    """Places along a line on which failure lies left of `LINE`, and right of `upper` if there is one."""

    estimate: float
    bound: float
    no_change: float | None = None
    upper: float | None = None
    cut_left: bool = False
    cut_right: bool = False
    """Whether it runs off the scale at that end."""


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


def _unit_for(each: Measurement, reach: tuple[float, float, float | None]) -> float:
    """The least of the metric that a pixel must hold for the row to fit, and a near miss to look like one."""
    rooms = {True: WIDTH - LINE - 2 * _EDGE, False: LINE - 2 * _EDGE}
    return max(1e-300, (each.se or 0.0) / 40, *(abs(value) / rooms[value > 0] for value in reach if value))


def _inside(x: float) -> float:
    return min(max(x, _EDGE), WIDTH - _EDGE)


def rows_of(measurements: Sequence[Measurement], task: Task = BINARY) -> list[Row]:
    """Rows that test one metric in one way share a scale, so that subgroups can be compared by eye.

    One that reaches much further than the others, as a tiny group does, is cut short at the edge.
    """
    reaches = [_reach(each) for each in measurements]
    needs: defaultdict[object, list[float]] = defaultdict(list)

    def kind(each: Measurement) -> object:
        return each.check, each.metric, each.test

    for each, reach in zip(measurements, reaches, strict=True):
        if reach and each.estimate is not None:  # a row whose figures are withheld is not drawn
            needs[kind(each)].append(_unit_for(each, reach))

    def drawn(each: Measurement, estimate: float, bound: float, no_change: float | None) -> Drawing:
        shared = needs[kind(each)] or [_unit_for(each, (estimate, bound, no_change))]
        unit = min(max(shared), _WIDEST * median_low(shared))
        end = LINE + bound / unit
        end = max(end, LINE + _CLEARANCE) if each.passed else min(end, LINE - _CLEARANCE)
        dot = max(LINE + estimate / unit, end) if each.critical else end
        level = None if no_change is None else LINE + no_change / unit
        return Drawing(
            _inside(dot),
            _inside(end),
            level if level is not None and level == _inside(level) else None,
            cut_left=end < _EDGE,
            cut_right=dot > WIDTH - _EDGE,
        )

    return [
        Row(
            each,
            each.endpoint and task.title(each.endpoint),
            _between(each) or (drawn(each, *reach) if reach else None),
        )
        for each, reach in zip(measurements, reaches, strict=True)
    ]
