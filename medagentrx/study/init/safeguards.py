"""The criteria that protect patients beside the first, with margins that fit the cohort.

The agent reads the plan. So a margin may depend on how many patients have the event, and on the current
scores, but not on how the two go together.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit, ndtri

from medagentrx.criteria import caps
from medagentrx.criteria.metrics import METRICS
from medagentrx.criteria.metrics.grades import MeanOfGrades
from medagentrx.outcomes.cohort import Cohort, Scores
from medagentrx.outcomes.graded import GradedTask
from medagentrx.outcomes.task import Task
from medagentrx.stats.arrays import Floats

Written: TypeAlias = dict[str, Any]
"""A criterion, as a plan holds it."""

USUAL_MARGIN, USUAL_MAX_SHIFT = 0.02, 0.15
_MARGINS = {
    "mean_risk_error": 0.2,
    "slope_error": 0.3,
    "net_benefit": 0.07,  # times the event rate, and so what 7 points of sensitivity are worth
    "patient_sensitivity_at_threshold": 0.1,
    "patient_specificity_at_threshold": 0.05,
}
_LEAST_AUROC, _MOST_AUROC = 0.55, 0.9
_GRADES_NEED = 1.04
"""The margin times the root of a level's size at which an equal model mostly passes, even where the grades
are all 0 or 1 and two models differ on a tenth of the cases."""


def rounded(value: float) -> float:
    """To the two figures that a plan gives a margin."""
    return float(f"{value:.2g}")


def widening(metric: str, margin: float) -> float:
    """How a metric's margin grows with `margin`, that of AUROC. A wide one is chosen for want of patients."""
    times = margin / USUAL_MARGIN
    if issubclass(METRICS[metric], MeanOfGrades):
        return times
    return {"mean_risk_error": 1, "slope_error": max(times * 2 / 3, 1), "brier": times}.get(
        metric, max(times, 1)
    )


def of_subgroups(margin: float, task: Task) -> Written:
    """The settings of their test. A level is smaller than the whole, so it needs a wider margin."""
    max_drop, fewest = float(f"{3 * margin:g}"), 100
    if isinstance(task, GradedTask):
        max_drop = min(max_drop, 0.9)
        fewest = max(round(rounded((_GRADES_NEED / max_drop) ** 2)), fewest)
    return {
        "max_drop": max_drop,
        "min_events": fewest,
        "on_insufficient": "screen",
        "screen_low_power": True,
    }


def caps_for(cohort: Cohort, scores: Floats) -> dict[str, float]:
    """The key and the value of the cap that the task takes."""
    if isinstance(cohort.task, GradedTask):
        return {}
    if math.isfinite(cohort.task.score_range[1]):
        return {"clip_scores": caps.usual_clip(cohort)}
    cap = caps.usual_max_error(cohort.y - scores, cohort.weights)
    return {"max_error": cap} if cap else {}


def _criterion(metric: str, vs: Sequence[str], margin: float, **more: Any) -> Written:
    more = {key: value for key, value in more.items() if value}
    return {"metric": metric, "test": "non_inferiority", "vs": list(vs), "margin": rounded(margin), **more}


def _usual(metric: str, margin: float) -> float:
    return min(_MARGINS[metric] * widening(metric, margin), math.inf if metric == "slope_error" else 0.9)


def _endpoints(cohort: Cohort) -> Iterator[tuple[Cohort, float, list[str | None] | None]]:
    """Each with its event rate, and what a criterion that is only for it says as `endpoints`."""
    for each in cohort.endpoints:
        yield each, each.whole.design.mean(each.y).value, [each.name] if cohort.endpoints[1:] else None


def of_calibration(vs: Sequence[str], margin: float) -> list[Written]:
    """Both compare two models, so one that is badly calibrated today can still be updated."""
    return [_criterion(metric, vs, _usual(metric, margin)) for metric in ("mean_risk_error", "slope_error")]


def of_grades(task: GradedTask, vs: Sequence[str], margin: float) -> list[Written]:
    """Those that the task names. They vary more between equal models than its usual metric does."""
    return [_criterion(metric, vs, min(times * margin, 0.9)) for metric, times in task.safeguards.items()]


def of_alerts(cohort: Cohort, vs: Sequence[str], margin: float, thresholds: Sequence[float]) -> list[Written]:
    """What the ward will feel at those thresholds, row by row."""
    loss, at = _usual("net_benefit", margin), list(thresholds)
    return [
        _criterion("net_benefit", vs, loss * rate, at_thresholds=at, endpoints=named)
        for _, rate, named in _endpoints(cohort)
    ]


def of_patients(vs: Sequence[str], margin: float, thresholds: Sequence[float]) -> list[Written]:
    """The same patient by patient, where each has several rows."""
    metrics = ("patient_sensitivity_at_threshold", "patient_specificity_at_threshold")
    return [_criterion(each, vs, _usual(each, margin), at_thresholds=list(thresholds)) for each in metrics]


def of_brier(cohort: Cohort, scores: Floats, vs: Sequence[str], margin: float) -> list[Written]:
    """For each endpoint, twice the skill that a calibrated model loses with `margin` of AUROC.

    So AUROC decides between calibrated models. Where events are very rare the SE floor could never rule out
    so small a loss, and the margin is the least that it can rule out whenever AUROC's can.
    """
    found = []
    for (endpoint, rate, named), own in zip(_endpoints(cohort), Scores(scores).endpoints, strict=True):
        rows = endpoint.whole
        area = _auroc_if_calibrated(own.values, rows.design.sampling, rate)
        lost = _skill(rate, area) - _skill(rate, max(area - margin, 0.5))
        rarer = rows.design.effective_size(rows.design.weights * (rows.events == (rate < 0.5)))
        least = margin * float(f"{rarer / rows.design.units:.1g}")
        found.append(_criterion("brier", vs, min(max(2 * lost, least), 0.9), endpoints=named))
    return found


def _skill(rate: float, area: float) -> float:
    """By how much a calibrated, binormal model of that AUROC beats the Brier score of the event rate."""
    apart = math.sqrt(2) * float(ndtri(area))
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    among_events = expit(logit(rate) + apart * (nodes + apart / 2))
    return rate * (float(weights @ among_events / weights.sum()) - rate)


def _auroc_if_calibrated(scores: Floats, weights: Floats, rate: float) -> float:
    """A calibrated model's skill is the variance of its risks. They are first moved to the event rate."""
    log_odds = logit(np.clip(scores, 1e-9, 1 - 1e-9))
    shift = brentq(lambda by: np.average(expit(log_odds + by), weights=weights) - rate, -60, 60, xtol=1e-3)
    skill = float(np.average((expit(log_odds + shift) - rate) ** 2, weights=weights))
    areas = np.linspace(_LEAST_AUROC, _MOST_AUROC, 36)
    return float(np.interp(skill, [_skill(rate, each) for each in areas], areas))
