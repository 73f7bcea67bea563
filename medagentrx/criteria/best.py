"""Whether a candidate is shown to be better than the best model released so far."""

from dataclasses import replace

from medagentrx.criteria.hypotheses import MetricCriterion
from medagentrx.outcomes.trial import Trial
from medagentrx.plan.model import Plan


def beats_best(plan: Plan, trial: Trial, level: float) -> bool:
    """Superiority by the first criterion that names `best`, on each of its endpoints and thresholds."""
    spec = replace(plan.against_best[0], test="superiority", vs=("best",), margin=0.0)
    return all(each.passed for each in MetricCriterion(spec, plan).measure(trial, level).measurements)
