"""Stopping current scores that are worse than chance. Against those, any candidate would pass."""

from collections.abc import Mapping

import numpy as np

from medagentrx.errors import InputError
from medagentrx.outcomes.cohort import Cohort
from medagentrx.stats.arrays import Floats

_MOST_ERROR = 1.1
"""Times that of the cohort's own mean, which no model could have known exactly."""
_SES = 3


def require_better_than_chance(cohort: Cohort, scores: Floats, areas: Mapping[str, float]) -> None:
    """`areas` are the AUROCs, each under its endpoint as a sentence names it. Regression has none."""
    task = cohort.task
    if not areas:
        _require_better_than_the_mean(cohort, scores)
    elif (area := areas[where := min(areas, key=areas.__getitem__)]) < 0.5:
        raise InputError(
            f"The current model is worse than chance: its AUROC is {area:.3f}{where}, so any candidate would "
            "pass. Its scores must be risks of the event. Check that they are not chances of "
            f"{'surviving' if task.times else 'the other class'}, that each column is under the right name "
            "(`--outputs`, for a model), and that the event is the right label. If it truly does no better, "
            "give one constant score in its place."
        )
    elif len(task.names) > 1 and not task.times:
        _require_own_columns(cohort, scores)


def _require_better_than_the_mean(cohort: Cohort, scores: Floats) -> None:
    y, weights = cohort.y, cohort.weights
    errors = [
        float(np.average((y - each) ** 2, weights=weights))
        for each in (scores, np.average(y, weights=weights))
    ]
    backwards = np.ptp(scores) and np.cov(y, scores, aweights=weights)[0, 1] < 0
    if backwards or errors[0] > _MOST_ERROR * errors[1]:
        raise InputError(
            f"The current model is worse than chance: its mean squared error is {errors[0]:.4g}, where one "
            f"number for all has {errors[1]:.4g}, so any candidate would pass. Check that its predictions "
            "have the outcome's sign, unit and scale. If it truly does no better, give the mean instead."
        )


def _require_own_columns(cohort: Cohort, scores: Floats) -> None:
    """Two related outcomes whose scores have changed places can each still have an AUROC over 0.5."""
    from scipy.optimize import linear_sum_assignment
    from scipy.stats import rankdata

    ranks, areas, spreads = rankdata(scores, axis=0) / len(scores), [], []
    for endpoint in cohort.task.endpoints(cohort.y):
        yes = endpoint.y == 1
        no = ~yes if endpoint.known is None else endpoint.known & ~yes
        # The AUROC of each column for this endpoint, less 0.5, and its SE if the column were noise.
        areas.append(ranks[yes].mean(axis=0) - ranks[no].mean(axis=0))
        spreads.append(np.sqrt((1 / yes.sum() + 1 / no.sum()) / 12))
    places, best = linear_sum_assignment(found := np.array(areas), maximize=True)
    moved = np.flatnonzero(best != places)
    gain = found[moved, best[moved]].sum() - found[moved, moved].sum()
    if moved.size and gain > _SES * np.linalg.norm(np.take(spreads, moved)):
        names = cohort.task.names
        pairs = ", ".join(f"{names[place]} by the score for {names[best[place]]}" for place in moved[:6])
        raise InputError(
            f"The current model's scores seem to have changed places. These are far better foretold by "
            f"another's score than by their own: {pairs}. Put each under its own name or, for a model, give "
            "their order with `--outputs`."
        )
