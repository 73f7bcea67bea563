"""Finding what censoring depends on, so that patients stand in only for those who are like them.

A site that joined late loses most of its patients before the horizon. Under one set of weights for all, the
other sites would speak for it, and harm there would be missed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from medagentrx.outcomes.candidates import bands_of
from medagentrx.outcomes.cohort import Cohort, Scores
from medagentrx.outcomes.trial import Trial
from medagentrx.plan.methods import Rule
from medagentrx.plan.model import Plan
from medagentrx.stats.arrays import Ints
from medagentrx.stats.censoring import cells_of, dependence

_LEVEL = 0.05
"""A factor that is kept by chance does no harm, and one that this test misses has little effect."""
_BANDS = 5


def allowing_for_censoring(plan: Plan, trial: Trial, *, by_candidate: bool = False) -> Trial:
    """The trial, weighted within the plan's strata and the previous scores wherever censoring goes with them.

    `by_candidate` also tries the candidate's scores, and how far they lie from the previous ones. That shows
    a group which the plan does not name. Looks do without, since nothing could be kept between them.
    """
    cohort, previous = trial.cohort, trial.previous
    done = cohort.censoring_by or cohort.followed_in
    if not Rule.CENSORING_WITHIN_STRATA.applies(plan.method):
        return trial
    if previous is None or done or not cohort.endpoints[0].follow_up:
        return trial
    weighted = previous.remember(("censoring", cohort), lambda: within_strata(cohort, plan.strata, previous))
    if by_candidate:
        ours, theirs = trial.candidate.endpoints[-1].values, previous.endpoints[-1].values
        factors = {
            "the candidate's score": bands_of(ours, _BANDS),
            "how far the two models differ": bands_of(
                np.abs(ours - theirs) / (ours + theirs + 1e-300), _BANDS
            ),
        }
        weighted = _within(weighted, factors)
    return replace(trial, cohort=weighted)


def within_strata(cohort: Cohort, columns: Sequence[str], scores: Scores) -> Cohort:
    """The cohort, weighted within those of the key `columns`, and of the scores' bands, that matter."""
    if not cohort.endpoints[0].follow_up:
        return cohort
    columns = cohort.dividers(columns)
    factors = {f"`{name}`": cohort.strata(name)[0].partition.codes for name in columns}
    factors["the previous model's score"] = bands_of(scores.endpoints[-1].values, _BANDS)
    weighted = _within(cohort, {name: codes for name, codes in factors.items() if codes is not None})
    return replace(weighted, followed_in=tuple(columns)) if columns else weighted


def _within(cohort: Cohort, factors: Mapping[str, Ints]) -> Cohort:
    """Each factor is tested within the cells of those that were kept before it."""
    followed, kept = cohort.endpoints[-1].follow_up, dict(cohort.censoring_by)
    assert followed is not None
    follow_up = followed.time, followed.censored, followed.horizon
    for name, codes in factors.items():
        if dependence(codes, cells_of([*kept.values()], *follow_up), *follow_up) < _LEVEL:
            kept[name] = codes
    return cohort if len(kept) == len(cohort.censoring_by) else replace(cohort, censoring_by=kept)
