"""The fixed bars on AUROC and ECE, and the grade that every evaluation is filed under."""

from dataclasses import replace
from enum import StrEnum

from medagentrx.criteria.hypotheses import Hypothesis
from medagentrx.criteria.measurement import Assessment
from medagentrx.criteria.metrics.calibration import Ece
from medagentrx.criteria.metrics.ranks import Auroc
from medagentrx.criteria.protocol import Criterion
from medagentrx.outcomes.task import Task
from medagentrx.outcomes.trial import Trial
from medagentrx.plan.model import MetricSpec
from medagentrx.stats.estimate import NotEstimable

GATES = {"strict": (0.85, 0.05), "relaxed": (0.70, 0.10)}


class Grade(StrEnum):
    """How far a candidate got: stopped early, or on which side of the plan's fixed bars."""

    BLOCKED_BEFORE_RUNNING = "blocked_before_running"
    BLOCKED_BY_VALIDATOR = "blocked_by_validator"
    PASSED_STRICT = "passed_strict"
    PASSED_RELAXED = "passed_relaxed"
    BELOW_GATE = "below_gate"
    NO_GATE = "no_gate"


class Gate(Criterion):
    """Fixed bars on AUROC and ECE, which do not depend on the previous model."""

    check = "PERF-007"

    def __init__(self, name: str) -> None:
        auroc, ece = GATES[name]
        self._name = name
        self._parts = (
            Hypothesis(Auroc(), MetricSpec((), "auroc", "within", bounds=(auroc, 1.0))),
            Hypothesis(Ece(), MetricSpec((), "ece", "within", bounds=(0.0, ece))),
        )

    def measure(self, trial: Trial, level: float) -> Assessment:
        """Each bar against each endpoint, over all rows."""
        found = (
            part.measure(each, each.cohort.whole, level) for each in trial.endpoints for part in self._parts
        )
        return Assessment(tuple(replace(each, test=f"{self._name}_gate") for each in found))


def has_gate(task: Task) -> bool:
    """Whether a task has the metrics that the gates bound."""
    return {Auroc.name, Ece.name} <= set(task.metrics)


def gate_reached(trial: Trial) -> Grade:
    """The highest gate that the point estimates clear on every endpoint, whether or not the plan has one."""
    if not has_gate(trial.cohort.task):
        return Grade.NO_GATE
    parts = [(each.cohort.whole, each.candidate) for each in trial.endpoints]
    try:
        auroc = min(Auroc().kept_value(*part) for part in parts)
    except NotEstimable:
        return Grade.BELOW_GATE
    if auroc < min(least for least, _ in GATES.values()):
        return Grade.BELOW_GATE
    ece = max(Ece().binned(*part).ece for part in parts)
    for name, (least_auroc, most_ece) in GATES.items():
        if auroc >= least_auroc and ece <= most_ece:
            return Grade(f"passed_{name}")
    return Grade.BELOW_GATE
