"""The keys of `init`'s plan that depend on the cohort's scale: caps, and the guard on calibration."""

import math
from dataclasses import dataclass

import numpy as np

from medagentrx.data.cohort import Cohort
from medagentrx.stats.arrays import Floats

_USUAL_CLIP = 0.01
_LEAST_CAP, _MOST_CAP = 3, 5
"""Times the root mean squared error. A wider cap raises the SE floor, and so the rows that a test needs."""
_SHARE_OF_SPREAD, _TIMES_THE_MARGIN = 0.1, 3


@dataclass(frozen=True)
class Safeguards:
    """Risks get a `clip_scores` and a Brier margin for each endpoint. Other predictions get a `max_error`."""

    clip_scores: float | None = None
    brier_margins: tuple[tuple[str | None, float], ...] = ()
    max_error: float | None = None


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")


def brier_share(margin: float) -> float:
    """The share of p (1 - p) that the Brier score may lose, beside that margin in AUROC."""
    return max(_SHARE_OF_SPREAD, _TIMES_THE_MARGIN * margin)


def max_error_for(errors: Floats, weights: Floats | None = None) -> float | None:
    """Just above the current model's largest error, so that it is measured whole, unless that is wild."""
    usual, largest = math.sqrt(np.average(errors**2, weights=weights)), 1.05 * float(np.abs(errors).max())
    return _rounded(min(max(largest, _LEAST_CAP * usual), _MOST_CAP * usual)) or None


def safeguards_for(cohort: Cohort, scores: Floats, margin: float) -> Safeguards:
    """`margin` is the plan's, in the task's usual metric.

    The Brier score is compared with the previous model's, so a model that is badly calibrated today can still
    be updated. Its margin is a share of p (1 - p), wide enough that AUROC decides between calibrated models.
    """
    if not math.isfinite(np.ptp(cohort.task.score_range)):
        return Safeguards(max_error=max_error_for(cohort.y - scores, cohort.weights))
    rates = [(each.name, each.whole.design.mean(each.y).value) for each in cohort.endpoints]
    share, rarest = brier_share(margin), min(min(p, 1 - p) for _, p in rates)
    margins = tuple((name if len(rates) > 1 else None, _rounded(share * p * (1 - p))) for name, p in rates)
    return Safeguards(min(_USUAL_CLIP, float(f"{rarest / 10:.1g}")), margins)
