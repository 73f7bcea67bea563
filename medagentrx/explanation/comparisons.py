"""One measurement against its limit, in words and figures."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, TypeVar

from scipy.special import expit, logit

from medagentrx.criteria.label_free.verdict import TITLES
from medagentrx.criteria.measurement import Measurement
from medagentrx.criteria.metrics import METRICS
from medagentrx.explanation.figures import apart, counted, decimals, listed, metric_name, number, written
from medagentrx.outcomes.task import Task

MODELS = {
    "previous": "the previous model",
    "anchor": "the first authorised model",
    "best": "the best model released so far",
}


@dataclass(frozen=True)
class Comparison:
    """A measurement, with the words for it."""

    measurement: Measurement
    endpoint: str | None = None
    """As the task words it, so that a horizon is no bare number."""
    repeats: tuple[Measurement, ...] = field(default=(), kw_only=True)
    """The same test against other earlier models, where it came out the very same."""

    @classmethod
    def of(cls, measurement: Measurement, task: Task) -> "Comparison":
        """The measurement as one of that task's."""
        return cls(measurement, measurement.endpoint and task.title(measurement.endpoint))

    @property
    def state(self) -> Literal["pass", "fail", "untested"]:
        """`pass`, `fail`, or `untested` for a measurement that does not bind."""
        return "untested" if not self.measurement.binding else "pass" if self.measurement.passed else "fail"

    @property
    def screened(self) -> bool:
        """Whether it passed a screen, which judges the estimate alone."""
        return self.measurement.is_screen and self.state == "pass"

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
    def other(self) -> str:
        """The model that the candidate is compared with, if any."""
        return MODELS.get(self.measurement.vs or "", self.measurement.vs or "")

    @property
    def others(self) -> str:
        """The same, with those of its repeats."""
        roles = dict.fromkeys(each.vs or "" for each in (self.measurement, *self.repeats))
        return listed([MODELS.get(role, role) for role in roles])

    @property
    def checks(self) -> str:
        """Its check id, with those of its repeats."""
        return ", ".join(dict.fromkeys(each.check for each in (self.measurement, *self.repeats)))

    @property
    def rule(self) -> str:
        """What the plan demanded, in words such as "better than the previous model"."""
        each = self.measurement
        if each.bounds and len(each.bounds) == 2:
            gate = each.test not in (None, "within", "equivalence")
            low, high = map(written, each.bounds)
            said = f"between {low} and {high}" + f", for the {str(each.test).replace('_', ' ')}" * gate
            return said + " (a screen of the estimate alone)" * each.is_screen
        if each.boundary is None:
            return ""
        if each.vs:
            margin = abs(each.boundary)
            if each.test == "superiority":
                return f"better than {self.others}" + (f" by {written(margin)}" if margin else "")
            if each.test == "same_ranking":
                return f"in the order of {self.others}, which a recalibration keeps"
            if each.test == "screen":
                return f"too few to test: its estimate at most {written(margin, 2)} worse than {self.others}"
            return f"at most {written(margin)} worse than {self.others}"
        side = {1: "above", -1: "below", 0: "up to"}[direction(each)]
        return f"{side} {written(each.boundary, 4)}"

    @property
    def pair(self) -> tuple[str, str] | None:
        """The candidate's value and the comparator's, with the digits that tell them apart."""
        each = self.measurement
        if each.comparator is None or each.estimate is None:
            return None
        return _pair(each.comparator + each.estimate, each.comparator)

    @property
    def cap(self) -> str:
        """What the test read in place of the plain figures, where its cap changed any row."""
        if (capped := self.measurement.capped) is None:
            return ""
        how = "errors capped at {}" if capped.key == "max_error" else "risks kept {} from 0 and 1"
        own = capped.estimate + (capped.comparator or 0.0)
        figures = (
            number(own, decimals([own], 3))
            if capped.comparator is None
            else " vs ".join(_pair(own, capped.comparator))
        )
        return (
            f"With {how.format(written(capped.cap))} (`{capped.key}`), which changes "
            f"{counted(capped.rows, 'row')}, it is {figures}."
        )

    @property
    def typical_errors(self) -> tuple[str, str] | None:
        """The roots of two mean squared errors, which are in the outcome's own units."""
        each = self.measurement
        if each.metric != "mse" or each.comparator is None or each.estimate is None:
            return None
        ours, theirs = (math.sqrt(max(v, 0)) for v in (each.comparator + each.estimate, each.comparator))
        return _pair(ours, theirs)

    @property
    def own_values(self) -> str:
        """The two models' values, where the estimate is their difference."""
        errors = f" (typical error {' vs '.join(self.typical_errors)})" if self.typical_errors else ""
        return " vs ".join(self.pair or ()) + errors

    @property
    def figures(self) -> tuple[str, str, str]:
        """Estimate, bound and limit, with enough digits to tell the bound from the limit."""
        each, bound = self.measurement, bound_of(self.measurement)
        values = each.estimate, bound, each.boundary
        least = max(decimals(values), decimals([each.boundary]) if each.vs and each.boundary else 0)
        digits = apart(each.estimate if bound is None else bound, each.boundary, least)
        estimate, end, boundary = (number(value, digits, each.vs is not None) for value in values)
        return estimate, end, boundary


Compared = TypeVar("Compared", bound=Comparison)


def each_once(rows: Iterable[Compared]) -> list[Compared]:
    """The tests, each with its repeats in it. One model is often both the previous one and the first."""
    found: dict[object, Compared] = {}
    for place, row in enumerate(rows):
        each = row.measurement
        same = replace(each, check="", vs=None) if each.vs else place
        first = found.get(same)
        found[same] = replace(first, repeats=(*first.repeats, each)) if first else row
    return [*found.values()]


def _pair(ours: float, theirs: float) -> tuple[str, str]:
    digits = apart(ours, theirs, decimals((ours, theirs), 3))
    return number(ours, digits), number(theirs, digits)


def direction(each: Measurement) -> int:
    """1 where higher values pass, -1 where lower ones do, and 0 where the record does not say."""
    if each.test in ("at_least", "at_most"):
        return 1 if each.test == "at_least" else -1
    if each.vs and each.metric in METRICS:
        return 1 if METRICS[each.metric].higher_is_better else -1
    if each.estimate is None or each.boundary is None or not each.distance or each.estimate == each.boundary:
        return 0
    return 1 if (each.estimate > each.boundary) == (each.distance > 0) else -1


def bound_of(each: Measurement) -> float | None:
    """The worst value that the test cannot rule out, in the metric's units. None for a point estimate.

    It is the estimate moved towards failure by the critical value times the SE that the test used. For
    sensitivity and specificity that SE is the score test's, taken at the limit, so the bound agrees with the
    test but is not Tango's or Wilson's confidence limit.
    """
    if each.estimate is None or each.boundary is None or each.distance is None or each.scale is None:
        return None
    if not each.critical:
        return None
    spare, beyond = each.distance - each.critical * each.scale, each.estimate - each.boundary
    if each.capped and each.distance > 0:  # the test is of the capped values
        return each.boundary + direction(each) * spare
    on_logits = each.metric == "auroc" and each.test in ("at_least", "at_most") and each.check in TITLES
    if on_logits and 0 < each.estimate < 1 and 0 < each.boundary < 1:
        return float(expit(logit(each.boundary) + direction(each) * spare))
    if each.distance and beyond and math.isfinite(moved := beyond / each.distance * spare):
        return each.boundary + moved  # a validator's distance may have its own units
    return each.boundary + direction(each) * spare if direction(each) else None
