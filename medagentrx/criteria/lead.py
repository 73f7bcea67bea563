"""A candidate against the best so far: the caller's best in a look (the Ladder), or the best release."""

import math
from dataclasses import replace
from statistics import fmean

import numpy as np

from medagentrx.criteria.hypotheses import MetricCriterion, hypotheses_of
from medagentrx.criteria.measurement import Measurement
from medagentrx.outcomes.trial import Trial
from medagentrx.plan.model import MetricSpec, Plan
from medagentrx.stats.estimate import NotEstimable


def ranked_by(plan: Plan) -> MetricSpec:
    """The plan's first comparison with another model or, if it has none, the task's usual metric."""
    compared = (spec for spec in plan.criteria if isinstance(spec, MetricSpec) and spec.vs)
    return next(compared, MetricSpec((), plan.outcome.usual_metric, "superiority", ("previous",)))


def lead_of(plan: Plan, trial: Trial) -> Measurement:
    """The mean difference over the criterion's endpoints. Their mean SE only scales the noise."""
    hypothesis = hypotheses_of(ranked_by(plan), plan)[0]
    metric = hypothesis.metric
    unmeasured = Measurement(metric.name, boundary=0.0, test="better", vs="leader")
    try:
        with np.errstate(all="ignore"):
            found = [
                metric.kept_estimate(part.cohort.whole, part.candidate, part.comparator("leader"))
                for part in hypothesis.trials_in(trial)
            ]
    except NotEstimable:
        return unmeasured
    lead, se = fmean(each.value for each in found), fmean(each.se for each in found)
    if not math.isfinite(lead + se):
        return unmeasured
    distance = lead if metric.higher_is_better else -lead
    return Measurement(metric.name, lead, se, 0.0, distance, test="better", vs="leader")


def beats_best(plan: Plan, trial: Trial, level: float) -> bool:
    """Superiority by the first criterion that names `best`, on each of its endpoints and thresholds."""
    spec = replace(plan.against_best[0], test="superiority", vs=("best",), margin=0.0)
    return all(each.passed for each in MetricCriterion(spec, plan).measure(trial, level).measurements)
