"""Caps on what one row can do to a loss or to a calibration curve.

A test of an unbounded loss does not hold its level, since the sample may lack the few wild predictions. So a
test reads capped values. What is reported is the plain figure, and harm that it shows always fails.
"""

import math
from dataclasses import replace

import numpy as np

from medagentrx.criteria.measurement import Capped, Measurement
from medagentrx.criteria.metrics.base import Metric
from medagentrx.outcomes.cohort import Cohort, Stratum
from medagentrx.outcomes.trial import Trial
from medagentrx.stats.arrays import Floats

_USUAL_CLIP = 0.01
_LEAST_CAP, _MOST_CAP = 3, 5
"""Times the root mean squared error. A wider cap raises the SE floor, and so the rows that a test needs."""
_NEAREST = float(np.finfo(np.float64).eps)
"""How near to 0 or 1 a risk counts in a plain figure, as in scikit-learn's `log_loss`."""


def usual_clip(cohort: Cohort) -> float:
    """0.01, or a tenth of the share of the rarest class if that is less."""
    rates = (each.whole.design.mean(each.y).value for each in cohort.endpoints)
    return min(_USUAL_CLIP, max(float(f"{min(min(p, 1 - p) for p in rates) / 10:.1g}"), 1e-10))


def usual_max_error(errors: Floats, weights: Floats | None = None) -> float | None:
    """Just above the current model's largest error, so that it is measured whole, unless that is wild."""
    usual, largest = math.sqrt(np.average(errors**2, weights=weights)), 1.05 * float(np.abs(errors).max())
    return float(f"{min(max(largest, _LEAST_CAP * usual), _MOST_CAP * usual):.2g}") or None


def cap_of(metric: Metric) -> float | None:
    """The one that it reads, if it has one."""
    return {"clip_scores": metric.clip, "max_error": metric.max_error, None: None}[metric.capped_by]


def with_usual_cap(metric: Metric, trial: Trial) -> Metric:
    """The metric with a cap, where the plan sets none. No candidate has a say in it."""
    cohort, previous = trial.cohort, trial.previous
    if metric.capped_by is None or cap_of(metric) is not None:
        return metric
    if metric.capped_by == "clip_scores":
        return replace(metric, clip=cohort.remember("usual clip", lambda: usual_clip(cohort)))
    if previous is None or math.isfinite(cohort.task.score_range[1]):  # the error of a risk is at most 1
        return metric
    cap = previous.remember(
        ("usual max_error", cohort), lambda: usual_max_error(cohort.y - previous.values, cohort.weights)
    )
    return replace(metric, max_error=cap)


def uncapped(metric: Metric) -> Metric:
    """The metric as a textbook has it."""
    return replace(metric, clip=_NEAREST if metric.capped_by == "clip_scores" else None, max_error=None)


def rows_capped(metric: Metric, trial: Trial, rows: Stratum, vs: str | None) -> int:
    """How many of those rows the cap changes, for the candidate or the comparator."""
    if cap_of(metric) is None:
        return 0
    parts = [(each, each.cohort.whole) for each in trial.endpoints] if metric.macro else [(trial, rows)]
    changed = [
        metric.capped_rows(own, scores)
        for part, own in parts
        for scores in (part.candidate, *([part.comparator(vs)] if vs else []))
    ]
    return int(np.count_nonzero(np.any(changed, axis=0)))


def with_plain_figures(tested: Measurement, plain: Measurement, metric: Metric, rows: int) -> Measurement:
    """The test of the capped values under the plain figures. It fails if those are past the limit."""
    assert tested.estimate is not None and tested.se is not None and metric.capped_by
    cap = cap_of(metric) or 0.0
    capped = Capped(metric.capped_by, cap, rows, tested.estimate, tested.se, tested.comparator)
    if plain.binding and (plain.distance is None or plain.distance <= 0):
        return replace(plain, capped=capped)
    if not plain.estimable:  # the comparator has no plain figure
        return replace(tested, capped=capped)
    shown = replace(tested, estimate=plain.estimate, se=plain.se, comparator=plain.comparator)
    return replace(shown, test_se=tested.scale, capped=capped)
