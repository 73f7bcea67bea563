"""How well one column foretells the labels."""

import numpy as np
from scipy.stats import rankdata

from medagentrx.data.cohort import Cohort
from medagentrx.data.task import simple
from medagentrx.stats.arrays import Floats
from medagentrx.stats.influence import CORRELATION
from medagentrx.tables.columns import Column, levels_of
from medagentrx.tables.spelling import one_spelling
from medagentrx.tables.types import as_numbers

GIVES_AWAY = 0.95
_RARE = 10


def _as_scores(column: Column, y: Floats) -> Floats:
    if isinstance(column, np.ndarray):
        known = np.isfinite(column)
        return np.where(known, column, column[known].min() - 1 if known.any() else 0.0)
    # Rare levels count as one. Alone each foretells its own rows; together they may be dates of death.
    codes = levels_of(column)[0]
    codes = np.where(np.bincount(codes)[codes] < _RARE, 0, codes + 1)
    return np.asarray(np.bincount(codes, y)[codes] / np.bincount(codes)[codes])


def strength(column: Column, cohort: Cohort) -> float:
    """How well one column foretells any endpoint: an AUROC either way up or, for regression, R squared.

    Follow-up times and weights are labels too, so it also counts how closely the column keeps their order.
    Text is read as levels and as numbers, so that no choice of type can hide a leak.
    """
    readings = (column,) if isinstance(column, np.ndarray) else (one_spelling(column), as_numbers(column))
    return max(_strength(each, cohort) for each in readings)


def _strength(column: Column, cohort: Cohort) -> float:
    found = []
    for endpoint in cohort.endpoints:
        known = np.arange(len(cohort)) if endpoint.known is None else np.flatnonzero(endpoint.known)
        y = endpoint.y[known]
        found.append(simple(endpoint.task).skill.strength(y, _as_scores(column.take(known), y)))
    followed = cohort.endpoints[0].follow_up
    for secret in (cohort.weights, *((followed.time, followed.censored) if followed else ())):
        if secret is not None and np.ptp(ranks := rankdata(secret)):
            found.append(CORRELATION.strength(ranks, rankdata(_as_scores(column, ranks))))
    return max(found)
