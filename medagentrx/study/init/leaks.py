"""How well one column foretells the labels."""

import re

import numpy as np
import pyarrow as pa
from scipy.special import bdtrc
from scipy.stats import rankdata

from medagentrx.outcomes.cohort import Cohort
from medagentrx.outcomes.graded import GradedTask
from medagentrx.outcomes.task import simple
from medagentrx.stats.arrays import Bools, Floats, Ints
from medagentrx.stats.influence import CORRELATION
from medagentrx.tables.columns import Column, levels_of
from medagentrx.tables.spelling import one_spelling
from medagentrx.tables.table import loose
from medagentrx.tables.types import as_numbers

GIVES_AWAY = 0.95
_RARE = 10
_DEATH = "(death|died|decease[ds]?|dth)"
_OF_DEATH = re.compile(
    f"((primary|underlying)?(cause|place|date|time|manner|mode|ageat)(of)?{_DEATH}|"
    f"{_DEATH}(cause|caus|place|date|datetime|time|dtc?|reason)|dod|autopsy)(code|[0-9]+)?"
)
_FEW_FILLED, _MANY_FILLED = 0.05, 1e-6
"""How unlikely by chance. A column with few values is no loss, so little evidence will do to withhold it."""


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
    if isinstance(cohort.task, GradedTask):
        y = cohort.task.as_one_number(cohort.y)
        return CORRELATION.strength(y, _as_scores(column, y))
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


def is_about_a_death(header: str) -> bool:
    """Whether a column is named as one is that only those who died have."""
    return bool(_OF_DEATH.fullmatch(loose(header)))


def filled_for(column: Column, cohort: Cohort, patients: Ints | None) -> str | None:
    """`with` or `without`, if only the patients with an outcome, or only those without it, have a value.

    Such a column gives those patients' labels away, though it may be too sparse to have a high AUROC.
    """
    filled = np.asarray(pa.array(column, from_pandas=True).is_valid())
    codes = levels_of(column)[0]
    unusual = filled & (codes != np.bincount(codes).argmax())  # `None` or 0 may stand in for a blank
    for events, known in _events(cohort):
        units = [np.flatnonzero(known)] + ([] if patients is None else [patients[known]])
        for unit in (np.unique(each, return_inverse=True)[1] for each in units):
            has, other, event = (np.bincount(unit, each[known]) > 0 for each in (filled, unusual, events))
            if (
                _chance(has, event, 1) < _FEW_FILLED
                or min(_chance(has, event, 0.95), _chance(other, event, 1)) < _MANY_FILLED
            ):
                return "with"
            if _chance(has, ~event, 1) < _MANY_FILLED:
                return "without"
    return None


def _events(cohort: Cohort) -> list[tuple[Bools, Bools]]:
    """Each yes or no that the labels hold, and the rows for which it is known."""
    everyone, found = np.ones(len(cohort), dtype=np.bool_), []
    for endpoint in cohort.endpoints:
        if (events := endpoint.task.events(endpoint.y)) is not None:
            found.append((events, everyone if endpoint.known is None else endpoint.known))
    followed = cohort.endpoints[0].follow_up
    return [*found, (followed.events, everyone), (~followed.censored, everyone)] if followed else found


def _chance(marked: Bools, events: Bools, least: float) -> float:
    """That so many of the marked have the event, or 1 if that is under the `least` share of them."""
    count, hits = int(marked.sum()), int(events[marked].sum())
    # Where nearly all have the event, so may nearly all of the marked.
    if not count or hits < least * count or count - hits > 0.1 * count * (1 - events.mean()):
        return 1.0
    return float(bdtrc(hits - 1, count, events.mean()))


def gives_follow_up(later: Floats, earlier: Floats, cohort: Cohort) -> bool:
    """Whether the days between two dates keep the order of the follow-up times."""
    followed, days = cohort.endpoints[0].follow_up, later - earlier
    if followed is None or (known := np.isfinite(days)).sum() < _RARE or not np.ptp(days[known]):
        return False
    ranks = rankdata(days[known]), rankdata(followed.time[known])
    return bool(np.ptp(ranks[1]) and np.corrcoef(*ranks)[0, 1] > GIVES_AWAY)
