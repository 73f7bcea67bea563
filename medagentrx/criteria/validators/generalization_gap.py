"""The improvement that was reported, less the one that fresh rows show."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import pyarrow.compute as pc

from medagentrx.criteria.measurement import Assessment, Finding, Severity
from medagentrx.criteria.protocol import Needs, Validator
from medagentrx.criteria.validators.grading import graded, up_to
from medagentrx.outcomes.trial import Screening, Training, Trial
from medagentrx.plan.model import Plan
from medagentrx.stats.arrays import Ints
from medagentrx.stats.estimate import Estimate, critical_value
from medagentrx.stats.skill import improvement

FLOOR = 0.1
_CHANCE_LEVEL = 0.05
_WIDEST = 0.5


def report_needs(plan: Plan) -> Needs:
    """A report is the manifest's labels and out-of-fold scores, never a figure that it states."""
    keys = (plan.cluster_by,) if plan.cluster_by else ()
    return Needs(training_keys=keys, training_labels=True, training_scores=True)


def report_clusters(training: Training, plan: Plan) -> Ints | None:
    """Each training row's cluster as a number, or None if the plan has no `cluster_by`."""
    if plan.cluster_by is None:
        return None
    return np.asarray(pc.dictionary_encode(training.keys[plan.cluster_by]).indices, dtype=np.intp)


class GeneralizationGap(Validator):
    """Flags a candidate whose out-of-fold improvement on the mean predictor shrinks on the test rows.

    Improvement is `1 - MSE / the mean predictor's MSE`. The reported one is worked out from the manifest's
    `y_true` and out-of-fold `y_score`. With `cluster_by`, the manifest needs that column too, and the SE
    allows for it.

    Settings:

    - `floor` (0.1): a gap over this is MEDIUM. It is a BLOCKER once it also exceeds 1.645 SEs, or 0.5
      whatever the SE. `fail_at: MEDIUM` applies the bare floor, which blocks many honest models on small
      samples.
    """

    name = "honest_eval.generalization_gap"
    tasks = ("binary", "regression")
    settings_schema: ClassVar[Mapping[str, Any]] = {
        "floor": {
            "type": "number",
            "exclusiveMinimum": 0,
            "exclusiveMaximum": 1,
            "default": FLOOR,
            "description": "The largest gap that passes, as a share of the mean predictor's squared error.",
        }
    }

    def configure(self) -> None:
        """Ask for the manifest's labels and out-of-fold scores."""
        self.needs = report_needs(self.plan)

    def prepare(self, screening: Screening) -> None:
        """Work out the reported improvement."""
        self._reported(screening.training)

    def _reported(self, training: Training | None) -> Estimate:
        assert training is not None and training.y is not None and training.scores is not None
        y, scores = training.y, training.scores
        return training.remember(
            self, lambda: improvement(y, scores, float(y.mean()), report_clusters(training, self.plan))
        )

    def measure(self, trial: Trial, level: float) -> Assessment:
        """The manifest's improvement less the test set's, against `floor`."""
        reported, cohort = self._reported(trial.training), trial.cohort
        fresh = improvement(cohort.y, trial.candidate.values, float(cohort.y.mean()), cohort.clusters)
        return judge_gap(reported, fresh, self.settings["floor"], self.fail_at)


def judge_gap(reported: Estimate, fresh: Estimate, floor: float, fail_at: Severity) -> Assessment:
    """A gap over the floor blocks, unless sampling error alone could give it: then it is MEDIUM.

    On a hundred rows an honest model's gap has an SE of about 0.1, so the bare floor would block many.
    The allowance has a cap, because one wild error raises the SE as much as it raises the gap.
    """
    gap, se = reported.value - fresh.value, math.hypot(reported.se, fresh.se)
    widened = max(floor, min(critical_value(_CHANCE_LEVEL) * se, _WIDEST))
    limits = {Severity.MEDIUM: floor, Severity.BLOCKER: widened}
    cuts = {grade: up_to("generalization_gap", gap, se, limit) for grade, limit in limits.items()}
    severity, measurement = graded(cuts, fail_at)
    summary = f"The reported improvement is {reported.value:+.3f}, and that on fresh rows {fresh.value:+.3f}."
    advice = ""
    if severity == Severity.BLOCKER:
        summary += f" The gap of {gap:.3f} is over the limit of {widened:.3f}."
        advice = (
            "The reported scores are too good. Look for rows or near copies on both sides of a split, "
            "steps fitted before the split, or a choice among many models; or the populations differ."
        )
    elif severity == Severity.MEDIUM:
        summary += f" The gap of {gap:.3f} is over the floor of {floor:g}."
        advice = "Evaluate on more rows."
    if widened > floor:
        summary += f" Sampling error widens the limit from {floor:g} to {widened:.3f}."
    figures = {"reported": reported.value, "fresh": fresh.value, "gap": gap, "se": se, "limit": widened}
    return Assessment((measurement,), Finding(severity, summary, advice, figures))
