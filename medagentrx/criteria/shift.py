"""How far a candidate moves the mean risk and the alerts, whether for better or for worse.

Alerts bring treatment, and treated patients do better than predicted. A model that is fitted to their
outcomes looks better by every test, and no longer alerts for them. No statistic tells that from a real
improvement, so a large shift is a reason to ask a person.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from medagentrx.outcomes.cohort import Scores, Stratum
from medagentrx.outcomes.trial import Trial
from medagentrx.plan.model import Plan
from medagentrx.stats.arrays import Bools, Floats, dot
from medagentrx.stats.design import Design
from medagentrx.stats.estimate import NotEstimable

_OF_SUBGROUPS, _OF_ALERTS = 2, 4
"""Their limits, as multiples of that of the mean risk on the scale of logarithms."""
_FEWEST_ROWS, _FEWEST_ALERTED, _SES = 100, 20, 3
_USUAL_ALERT_RATES = (0.1, 0.05)
_LEAST = 1e-12


@dataclass(frozen=True)
class MeanRisk:
    """Two models' mean risks on one endpoint, beside the share of patients who had the event."""

    endpoint: str | None
    candidate: float
    previous: float
    event_rate: float

    @property
    def error(self) -> float:
        """The candidate's, in log odds."""
        return float(np.subtract(*logit(np.clip([self.candidate, self.event_rate], _LEAST, 1 - _LEAST))))


@dataclass(frozen=True)
class Shift:
    """A change that is past its limit: in the mean risk or, with a `threshold`, in who is alerted."""

    vs: str
    endpoint: str | None
    subgroup: str | None
    threshold: float | None
    before: float
    """The comparator's mean risk, or the share of patients whom it alerts for."""
    after: float
    both: float | None = None
    """The share whom both alert for, where the threshold is the plan's own."""


def mean_risks(trial: Trial) -> Iterator[MeanRisk]:
    """For each endpoint that has one."""
    for each in trial.endpoints:
        rows = each.cohort.whole
        if rows.class_count == 2:
            ours, theirs = _mean(rows, each.candidate), _mean(rows, each.comparator("previous"))
            with suppress(NotEstimable):
                yield MeanRisk(each.cohort.name, ours, theirs, rows.design.mean(rows.y).value)


def shifts(plan: Plan, trial: Trial) -> Iterator[Shift]:
    """Those past `max_shift`. They read the scores and any sampling weights, and no outcome."""
    if not plan.max_shift or plan.max_shift == 1:
        return
    limit = -math.log1p(-plan.max_shift)
    for each in trial.endpoints:
        previous, named = each.comparator("previous"), {"anchor": each.anchor, "best": each.best}
        earlier = {name: scores for name, scores in named.items() if scores not in (None, previous)}
        for vs in ("previous", *earlier):
            ours, theirs = (_changes(plan, each, scores, vs) for scores in (each.candidate, previous))
            # Against an earlier model, only a further multiple of the limit is news to whoever approved.
            for (size, shift), (size_so_far, _) in zip(ours, theirs, strict=True):
                if size // limit > size_so_far // limit:
                    yield shift


def _mean(rows: Stratum, scores: Scores) -> float:
    sampling = _sampling(rows)
    return dot(sampling, rows.take(scores.values)) / float(sampling.sum())


def _sampling(rows: Stratum) -> Floats:
    weights = rows.partition.cohort.weights
    return np.ones(len(rows.y)) if weights is None else rows.take(weights)


def _apart(a: float, b: float) -> float:
    return abs(math.log(max(a, _LEAST) / max(b, _LEAST)))


def _changes(plan: Plan, trial: Trial, scores: Scores, vs: str) -> Iterator[tuple[float, Shift]]:
    """Each with its size, as a logarithm on the scale of the mean risk. Their order hangs on no candidate."""
    cohort, other = trial.cohort, trial.comparator(vs)
    groups = (rows for name in cohort.dividers(plan.strata) for rows in cohort.strata(name))
    for rows in (cohort.whole, *(each for each in groups if len(each.y) >= _FEWEST_ROWS)):
        before, after = _mean(rows, other), _mean(rows, scores)
        size = max(_apart(before, after), _apart(1 - before, 1 - after))
        if rows.name:
            moved = Design(_sampling(rows)).mean(rows.take(scores.values - other.values)).estimate()
            size = size / _OF_SUBGROUPS if abs(moved.value) > _SES * moved.se else 0.0
        yield size, Shift(vs, cohort.name, rows.name, None, before, after)

    sampling, patients = _sampling(cohort.whole), cohort.clusters if plan.clusters_are == "patients" else None
    weights = sampling if patients is None else np.bincount(patients, sampling) / np.bincount(patients)

    def alerted(of: Scores, threshold: float) -> Bools:
        called = of.values >= threshold
        return np.asarray(called if patients is None else np.bincount(patients, called) > 0)

    for threshold in plan.thresholds or _usual_thresholds(other.values, sampling):
        old, new = alerted(other, threshold), alerted(scores, threshold)
        before, after, both = (float(weights[each].sum() / weights.sum()) for each in (old, new, old & new))
        # At a threshold that nobody uses, it is no fault that two good models pick other patients.
        kept = both if plan.thresholds else min(before, after)
        size = _apart(kept, max(before, after)) * (max(old.sum(), new.sum()) >= _FEWEST_ALERTED)
        shift = Shift(
            vs,
            cohort.name,
            subgroup=None,
            threshold=threshold,
            before=before,
            after=after,
            both=both if plan.thresholds else None,
        )
        yield size / _OF_ALERTS, shift


def _usual_thresholds(scores: Floats, sampling: Floats) -> list[float]:
    """Where a ward might alert. Each lies halfway to the next score down, so that ties stay clear of it."""
    reached = np.quantile(scores, 1 - np.array(_USUAL_ALERT_RATES), weights=sampling, method="inverted_cdf")
    return [float(each + scores[scores < each].max(initial=0.0)) / 2 for each in np.unique(reached)]
