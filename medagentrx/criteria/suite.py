"""A plan's criteria, built once and measured together."""

import json
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from medagentrx.criteria.censoring import allowing_for_censoring
from medagentrx.criteria.gate import Gate, has_gate
from medagentrx.criteria.hypotheses import MetricCriterion
from medagentrx.criteria.measurement import MAX_SLACK, Assessment, Finding, Measurement, Severity
from medagentrx.criteria.metrics import METRICS
from medagentrx.criteria.protocol import Criterion, LabelFreeValidator, Needs, Validator
from medagentrx.criteria.registry import validator_of
from medagentrx.criteria.subgroups import Subgroups
from medagentrx.outcomes.task import SimpleTask, Task
from medagentrx.outcomes.trial import Screening, Trial
from medagentrx.plan.document import nearest
from medagentrx.plan.model import MetricSpec, Plan, fields_of

DRIFT = "LIFE-001"

_FILTERS = threading.RLock()
"""Warning filters belong to the process, so only one thread at a time may swap them."""


@dataclass(frozen=True)
class Measured:
    """One assessment for each criterion of a suite, in order. None where it was not put to the trial."""

    assessments: tuple[Assessment | None, ...]

    @cached_property
    def measurements(self) -> tuple[Measurement, ...]:
        """Every criterion's measurements, in the suite's order."""
        return tuple(each for found in self.assessments if found for each in found.measurements)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """What the validators said in words, in the suite's order."""
        return tuple(found.finding for found in self.assessments if found and found.finding)

    @property
    def slack(self) -> float:
        """The least slack of any binding measurement, so it is above 0 only if all of them pass."""
        return min((each.slack for each in self.measurements if each.binding), default=MAX_SLACK)

    @property
    def failed_checks(self) -> tuple[str, ...]:
        """The codes, such as PERF-001, under which a binding measurement failed."""
        return tuple(sorted({each.check for each in self.measurements if each.binding and not each.passed}))


@dataclass(frozen=True)
class Suite:
    """The criteria of one job: a look, or a formal check."""

    plan: Plan
    criteria: tuple[Criterion, ...]
    label_free: tuple[LabelFreeValidator, ...]

    @cached_property
    def needs(self) -> Needs:
        """Every column and table that the plan's checks and criteria read."""
        plan = self.plan
        own = Needs(
            keys=(*plan.forbid_overlap_on, *filter(None, (plan.cluster_by, plan.sites))),
            training_keys=(*plan.forbid_overlap_on, *fields_of(plan.training_inclusion)),
        )
        return Needs.of_all([own, *(c.needs for c in self.criteria), *(v.needs for v in self.label_free)])

    @property
    def checks(self) -> tuple[str, ...]:
        """The ids that can fail on test labels. The plan alone decides them."""
        return tuple(sorted({criterion.check for criterion in self.criteria}))

    @cached_property
    def drift_repeats(self) -> bool:
        """Whether another check id tests just what drift does, while the anchor is the previous model."""
        drift = self.plan.drift
        if drift is None or sum(each.check == METRICS[drift.metric].check for each in self.criteria) != 1:
            return False
        specs = (
            each for each in self.plan.criteria if isinstance(each, MetricSpec) and "best" not in each.vs
        )
        return any(replace(each, place=drift.place, vs=drift.vs) == drift for each in specs)

    def prepare(self, trial: Trial) -> None:
        """Let each criterion do its label-free work now. A fault is left for `measure` to meet and record."""
        for criterion in self.criteria:
            with _silence(), suppress(Exception):
                criterion.prepare(Screening.of(trial))

    def measure(self, trial: Trial, level: float) -> Measured:
        """Every criterion, with no early exit. Nothing that depends on labels escapes but the result."""
        with _silence():
            trial = allowing_for_censoring(self.plan, trial)
            return Measured(
                tuple(
                    _assess(each, trial, level) if _applies(each, trial) else None for each in self.criteria
                )
            )


@dataclass(frozen=True)
class Rules:
    """A plan whose criteria have all been found and their settings checked."""

    plan: Plan
    look: Suite
    check: Suite

    @classmethod
    def of(cls, plan: Plan) -> "Rules":
        """Build the plan's criteria, adding its subgroups, drift limit and gate."""
        built: list[Criterion | LabelFreeValidator] = [
            MetricCriterion(spec, plan) if isinstance(spec, MetricSpec) else validator_of(spec, plan)
            for spec in plan.criteria
        ]
        if plan.subgroups:
            built.append(Subgroups(plan.subgroups, plan))
        if plan.drift:
            built.append(MetricCriterion(plan.drift, plan, check=DRIFT))
        if plan.gate:
            built.append(Gate(plan.gate))

        def suite(chosen: list[Criterion | LabelFreeValidator]) -> Suite:
            reading = tuple(each for each in chosen if isinstance(each, Criterion))
            return Suite(
                plan, reading, tuple(each for each in chosen if isinstance(each, LabelFreeValidator))
            )

        rules = cls(plan, suite([each for each in built if each.in_looks]), suite(built))
        rules._refuse_idle_keys()
        return rules

    def require_endpoints(self, task: Task) -> None:
        """Raise `PlanError` if a criterion names an endpoint that the settled `task` lacks."""
        for spec in self.plan.criteria:
            for name in spec.endpoints if isinstance(spec, MetricSpec) else ():
                if task.place_of(name) is None:
                    raise self.plan.document.complain(
                        (*spec.place, "endpoints"),
                        f"names `{name}`, which is none. {nearest(name, task.names)}",
                    )

    def _refuse_idle_keys(self) -> None:
        plan, needs = self.plan, self.check.needs
        complain, holdout = plan.document.complain, ("data_management", "secondary_holdout")
        if plan.outcome.settled:
            self.require_endpoints(plan.outcome)
        if plan.gate and not has_gate(plan.outcome):
            raise complain(
                ("performance", "gate"), "needs a binary task or other yes/no endpoints. Remove it."
            )
        if plan.supervised_refits and not isinstance(plan.outcome, SimpleTask):
            raise complain(
                ("performance", "supervised_refits"), f"cannot serve the task {plan.task}. Remove it."
            )
        if needs.secondary_holdout and not plan.secondary_holdout_sha256:
            raise complain(holdout, "is missing, and a validator needs it. Add it, with its fingerprint.")
        if plan.secondary_holdout_sha256 and not needs.secondary_holdout:
            raise complain(holdout, "is read by no criterion. Add a validator that uses it, or remove it.")
        if not self.look.criteria:
            raise complain(
                ("performance", "criteria"), "has none that a look measures on test labels. Add one."
            )
        if held := next(filter(plan.holds_labels, (*needs.keys, *needs.features)), None):
            raise complain(
                ("performance", "criteria"),
                f"cannot use `y_true` or `y_score` as a column, nor times or weights. Remove `{held}`.",
            )


@contextmanager
def _silence() -> Iterator[None]:
    """A warning that some labels raise and others do not would be a second bit."""
    with _FILTERS, np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        yield


def _applies(criterion: Criterion, trial: Trial) -> bool:
    """Validation data come without refits, a manifest or a second cohort, and may lack columns."""
    needs, rows = criterion.needs, trial.cohort.rows
    return trial.stands_for is None or (
        not (needs.manifest or needs.controls or needs.secondary_holdout or needs.all_features)
        and rows.keys.keys() >= set(needs.keys)
        and rows.features.keys() >= set(needs.features)
    )


def _assess(criterion: Criterion, trial: Trial, level: float) -> Assessment:
    try:
        return _vetted(criterion, criterion.measure(trial, level))
    except Exception as error:
        note = f"not estimable: {type(error).__name__}: {error}"[:300]
        advice = "Mend the cause. A validator that cannot run fails the candidate."
        finding = Finding(Severity.BLOCKER, note, advice, validator=criterion.check)
        failed = Measurement(criterion.check, check=criterion.check, note=note)
        return Assessment((failed,), finding if isinstance(criterion, Validator) else None)


def _vetted(criterion: Criterion, assessment: Assessment) -> Assessment:
    """Label the results, and raise unless they can be recorded and agree with each other."""
    measurements = tuple(replace(each, check=criterion.check) for each in assessment.measurements)
    finding = assessment.finding and replace(assessment.finding, validator=criterion.check)
    json.dumps([[each.to_json() for each in measurements], finding and vars(finding)], allow_nan=False)
    if not measurements or any((each.scale or 0) < 0 for each in measurements):
        raise ValueError("it gave no measurement, or a negative SE")
    if isinstance(criterion, Validator):
        passed = all(each.passed for each in measurements if each.binding)
        if finding is None or Severity(finding.severity).reaches(criterion.fail_at) == passed:
            raise ValueError("its finding is missing or disagrees with its slack")
    return Assessment(measurements, finding)
