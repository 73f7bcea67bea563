"""What kind of failure a measurement or a check is.

A test that fails has not shown the model good enough. Calling that harm is a claim of its own, so it needs
a loss that chance would rarely give in any of the check's tests.
"""

import math
from dataclasses import dataclass
from enum import StrEnum

from medagentrx.criteria.label_free.verdict import Verdict, verdict_of
from medagentrx.criteria.measurement import Measurement
from medagentrx.criteria.metrics import METRICS
from medagentrx.criteria.metrics.calibration import Miscalibration
from medagentrx.explanation.comparisons import direction
from medagentrx.explanation.sizes import CALIBRATED
from medagentrx.stats.estimate import upper_tail


class Kind(StrEnum):
    """What a result comes down to. Of the failures, the gravest is first."""

    OUTSIDE_PLAN = "outside_plan"
    LEAK = "leak"
    UNUSABLE = "unusable"
    HARM = "harm"
    MISCALIBRATION = "miscalibration"
    BELOW_STANDARD = "below_standard"
    DOUBT = "doubt"
    TOO_FEW = "too_few"
    NOT_BETTER = "not_better"
    UNPROVEN = "unproven"
    UNDECIDED = "undecided"
    PASSED = "passed"


OF_RANKS = frozenset(name for name, metric in METRICS.items() if metric.of_ranks)
"""The metrics that recalibrating a model cannot change."""
OF_MISCALIBRATION = frozenset(name for name, metric in METRICS.items() if issubclass(metric, Miscalibration))
"""Those that compare two models' calibration."""

_CLEAR, _SUSPECT = 0.025, 0.1
"""The chances that an equally good model is called harmful, and possibly worse, over all the tests."""
_BY_CHECK = {
    "DATA-002": Kind.LEAK,
    "honest_eval.label_proxy": Kind.LEAK,
    "honest_eval.row_overlap": Kind.LEAK,
    "honest_eval.shuffled_label": Kind.LEAK,
    "honest_eval.randomized_feature": Kind.LEAK,
    "multi_calibration": Kind.MISCALIBRATION,
    "MODEL-001": Kind.UNUSABLE,
    "DOC-001": Kind.UNUSABLE,
}


@dataclass(frozen=True)
class Graded:
    """A failure's kind, and a weight that orders failures of one kind. Larger is worse."""

    kind: Kind
    weight: float = 0.0


def kind_of_check(check: str) -> Kind:
    """For a label-free failure, a refusal or a validator's finding."""
    if verdict_of([check]) == Verdict.OUTSIDE_PLAN:
        return Kind.OUTSIDE_PLAN
    return _BY_CHECK.get(check, Kind.BELOW_STANDARD)


def grade(each: Measurement, tests: int, enough: bool, undecided: bool = False) -> Graded:
    """The kind of a measurement that failed, among so many. `enough` is said of its patients."""
    if each.estimate is None or each.distance is None or each.boundary is None or each.scale is None:
        return Graded(Kind.TOO_FEW if (each.note or "").startswith("too small") else Kind.UNPROVEN, -math.inf)
    # A wild prediction raises the plain SE as much as the loss, and is no chance.
    se, beyond = (each.capped.se if each.capped else each.se) or each.scale, each.distance <= 0

    def rare(gap: float, chance: float) -> bool:
        return gap > 0 and (not se or upper_tail(gap / se, each.df or math.inf) < chance / tests)

    def graded(kind: Kind, gap: float) -> Graded:
        return Graded(kind, gap / se if se else math.copysign(math.inf, gap))

    if each.vs:
        loss = -direction(each) * each.estimate
        if each.metric in OF_MISCALIBRATION and beyond and rare(loss, _CLEAR):
            return graded(Kind.MISCALIBRATION, loss)
        if each.test == "screen" or (beyond and rare(loss, _CLEAR)):  # a screen allows for chance itself
            return Graded(Kind.HARM, loss / abs(each.boundary)) if each.boundary else graded(Kind.HARM, loss)
        if each.test == "superiority":
            return graded(Kind.NOT_BETTER, loss)
        # A near copy's least loss is significant, though it is on course to pass.
        if undecided and loss < abs(each.boundary) / 2:
            return graded(Kind.TOO_FEW, loss)
        return graded(Kind.DOUBT if enough or rare(loss, _SUSPECT) else Kind.TOO_FEW, loss)
    if each.metric in CALIBRATED:
        error = abs(each.estimate - CALIBRATED[each.metric])
        if beyond and rare(error, _CLEAR / 2):
            return graded(Kind.MISCALIBRATION, error)
        return graded(Kind.UNPROVEN if enough else Kind.TOO_FEW, error)
    gap = abs(each.estimate - each.boundary)
    if not beyond:
        return graded(Kind.TOO_FEW, -gap)
    if rare(gap, _CLEAR):
        return graded(Kind.MISCALIBRATION if each.metric == "ece" else Kind.BELOW_STANDARD, gap)
    return graded(Kind.UNPROVEN, gap)
