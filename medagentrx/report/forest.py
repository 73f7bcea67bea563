"""Each measurement against its boundary, in words and as a line of a forest plot.

The whisker ends at the bound that the test itself uses, never at a textbook 95% limit. With an adjusted
level, a score test or the SE floor those differ, and a picture must not clear a line that the test did not.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from scipy.special import expit, logit

from medagentrx.criteria.measurement import Measurement
from medagentrx.criteria.metrics import METRICS
from medagentrx.data.task import Task
from medagentrx.data.tasks.binary import BINARY
from medagentrx.label_free.verdict import TITLES
from medagentrx.report.wording import metric_name, number

WIDTH, LINE = 300.0, 100.0
_EDGE = 9.0
_CLEARANCE = 2.0
"""Pixels. A narrow pass or failure is still drawn on its own side of the line."""
_MODELS = {"previous": "the previous model", "anchor": "the first authorised model"}


@dataclass(frozen=True)
class Drawing:
    """Places along a line on which failure lies left of `LINE`, and right of `upper` if there is one."""

    estimate: float
    bound: float
    no_change: float | None = None
    upper: float | None = None


@dataclass(frozen=True)
class Row:
    """One measurement in the forest plot, with its words and, if it can be drawn, its drawing."""

    measurement: Measurement
    drawing: Drawing | None
    endpoint: str | None = None
    """As the task words it, so that a horizon is no bare number."""

    @property
    def state(self) -> Literal["pass", "fail", "untested"]:
        """`pass`, `fail`, or `untested` for a measurement that does not bind."""
        return "untested" if not self.measurement.binding else "pass" if self.measurement.passed else "fail"

    @property
    def name(self) -> str:
        """The metric in words, with its cut-off, endpoint and subgroup."""
        each = self.measurement
        at = "" if each.threshold is None else f" at {each.threshold:g}"
        at += f" at an alert rate of {100 * each.rate:g}%" if each.rate else ""
        at += f" at a specificity of {100 * each.specificity:g}%" if each.specificity else ""
        at += f" ({self.endpoint})" if self.endpoint else " (mean of the endpoints)" if each.average else ""
        return metric_name(each.metric) + at + (f" in {each.subgroup}" if each.subgroup else "")

    @property
    def rule(self) -> str:
        """What the plan demanded, in words such as "better than the previous model"."""
        each = self.measurement
        if each.bounds and len(each.bounds) == 2:
            low, high = (f"{end:g}".replace("-", "\N{MINUS SIGN}") for end in each.bounds)
            gate = (
                f", for the {str(each.test).replace('_', ' ')}"
                if each.test not in (None, "within", "equivalence")
                else ""
            )
            return f"between {low} and {high}{gate}"
        if each.boundary is None:
            return ""
        if each.vs:
            other, margin = _MODELS.get(each.vs, each.vs), abs(each.boundary)
            if each.test == "superiority":
                return f"better than {other}" + (f" by {margin:g}" if margin else "")
            if each.test == "screen":
                return f"too few to test: its estimate at most {margin:.2g} worse than {other}"
            return f"at most {margin:g} worse than {other}"
        side = {1: "above", -1: "below", 0: "up to"}[_direction(each)]
        return f"{side} {each.boundary:.4g}".replace("-", "\N{MINUS SIGN}")

    @property
    def own_values(self) -> str:
        """The two models' values, where the estimate is their difference."""
        each = self.measurement
        if each.comparator is None or each.estimate is None:
            return ""
        return f"{number(each.comparator + each.estimate)} vs {number(each.comparator)}"

    @property
    def figures(self) -> tuple[str, str, str]:
        """Estimate, bound and boundary, with enough digits to tell the bound from the boundary."""
        each, bound = self.measurement, bound_of(self.measurement)
        deciding = each.estimate if bound is None else bound
        digits = next((n for n in range(3, 7) if number(deciding, n) != number(each.boundary, n)), 3)
        signed = each.vs is not None
        estimate, end, boundary = (number(x, digits, signed) for x in (each.estimate, bound, each.boundary))
        return estimate, end, boundary

    @property
    def why(self) -> str:
        """For a failure: whether the model is on the wrong side, or was only not shown to be on the right."""
        each, (estimate, bound, boundary) = self.measurement, self.figures
        if not each.estimable or each.estimate is None or each.boundary is None:
            return f"It could not be judged ({each.note or 'no estimate'})."
        what = f"{estimate} against {_MODELS.get(each.vs, each.vs)}" if each.vs else estimate
        side = {1: "below", -1: "above", 0: "at"}[_direction(each)]
        if each.distance is not None and each.distance > 0:
            return f"Too uncertain: {what}, but it could be {bound}, {side} the limit of {boundary}."
        return f"{what}, {'at' if each.estimate == each.boundary else side} the limit of {boundary}."

    @property
    def section(self) -> str:
        """The heading that the row goes under."""
        check = self.measurement.check
        return "Subgroups" if check == "PERF-005" else "All patients" if check in TITLES else "Validators"


def _direction(each: Measurement) -> int:
    """1 where higher values pass, -1 where lower ones do, and 0 where the record does not say."""
    if each.test in ("at_least", "at_most"):
        return 1 if each.test == "at_least" else -1
    if each.vs and each.metric in METRICS:
        return 1 if METRICS[each.metric].higher_is_better else -1
    if each.estimate is None or each.boundary is None or not each.distance or each.estimate == each.boundary:
        return 0
    return 1 if (each.estimate > each.boundary) == (each.distance > 0) else -1


def bound_of(each: Measurement) -> float | None:
    """The worst value that the test cannot rule out, in the metric's units. None for a point estimate."""
    if each.estimate is None or each.boundary is None or each.distance is None or each.scale is None:
        return None
    if not each.critical:
        return None
    spare, beyond = each.distance - each.critical * each.scale, each.estimate - each.boundary
    on_logits = each.metric == "auroc" and each.test in ("at_least", "at_most") and each.check in TITLES
    if on_logits and 0 < each.estimate < 1 and 0 < each.boundary < 1:
        return float(expit(logit(each.boundary) + _direction(each) * spare))
    if each.distance and beyond and math.isfinite(moved := beyond / each.distance * spare):
        return each.boundary + moved  # a validator's distance may have its own units
    return each.boundary + _direction(each) * spare if _direction(each) else None


def _reach(each: Measurement) -> tuple[float, float, float | None] | None:
    """How far the estimate, the bound and "no change" lie on the passing side of the boundary."""
    if each.distance is None or each.scale is None:
        return None
    spare, bound = each.distance - each.critical * each.scale, bound_of(each)
    if each.estimate is None or each.boundary is None or (bound is None and each.critical):
        return each.distance, spare, None
    estimate = math.copysign(each.estimate - each.boundary, each.distance)
    end = estimate if bound is None else math.copysign(bound - each.boundary, spare)
    return estimate, end, -each.boundary * _direction(each) if each.vs else None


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
            _between(each) or (drawn(each, *reach) if reach else None),
            each.endpoint and task.title(each.endpoint),
        )
        for each, reach in zip(measurements, reaches, strict=True)
    ]
