"""Each patient's bet on a chart, and its information, which is worked out from no label."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from medagentrx.plan.monitoring import ABOVE, BELOW, Monitoring
from medagentrx.protocol.monitor import cusum
from medagentrx.stats.arrays import Floats, Ints, dot

MOST = 0.9
"""No bet is larger, either way. A bet of -1 would have no logarithm."""

WARM_UP = 30
"""The patients from whom a regression's chart first learns the size of errors. It does not bet on them."""
FIRST_GRADES = 200
"""No model foretells its own grade. So what is expected is that of so many first patients, less two SEs."""

_ON_RISKS = 0.4
"""Near the likelihood ratio's stake for odds that are 1.5 times too high or too low."""
_ON_ERRORS = 0.125
"""The best stake for a mean error of this share of the root mean squared error."""
_ON_SQUARED_ERRORS = 0.1
_LOST_GRADE = 0.05
"""The fall in a mean grade for which the stakes are near Kelly's."""
_LARGEST_ERROR = 1e60
_WILD, _SHARE_WILD = 100, 0.02
"""A square counts towards a chart's scale as at most so many times the mean. That is ten SDs."""


@dataclass(frozen=True, eq=False)
class Bets:
    """In order of arrival. `errors` and `differences` add to the sums that scale later bets."""

    values: Floats
    information: Floats
    errors: float = 0.0
    differences: float = 0.0


def on_risks(kind: str, y: Floats, risks: Floats, before: Floats, settings: Monitoring) -> Bets:
    """A stake is the same for every patient, so a model need only be right on average, not for each."""
    bet: Callable[[Floats | float], Floats]
    if kind in (ABOVE, BELOW):
        sign = 1 if kind == ABOVE else -1
        edge = np.minimum(risks * (1 + settings.tolerance) ** sign, 1)

        def bet(outcome: Floats | float) -> Floats:
            return np.asarray(sign * _ON_RISKS * (outcome - edge))
    else:
        edge = (risks + before) / 2  # the true risk at which the two models are equally good

        def bet(outcome: Floats | float) -> Floats:
            return MOST * np.maximum((outcome - risks) ** 2 - (outcome - before) ** 2 - settings.margin, -1)

    return Bets(bet(y), edge * cusum.information(bet(1.0)) + (1 - edge) * cusum.information(bet(0.0)))


def on_values(
    kind: str,
    y: Floats,
    predictions: Floats,
    before: Floats,
    settings: Monitoring,
    *,
    cap: float | None,
    so_far: tuple[int, float, float],
    tame: bool = True,
) -> Bets:
    """For regression. `so_far` is the chart's patients, `errors` and `differences` before these.

    Without `tame`, as in older entries, one wild value shrinks every later bet to nothing.
    """
    patients, errors_so_far, differences_so_far = so_far
    cap = min(cap or math.inf, _LARGEST_ERROR)
    with np.errstate(over="ignore"):
        error, error_before = (np.clip(y - each, -cap, cap) for each in (predictions, before))
    earlier = patients + np.arange(len(y))

    def per(total: float, values: Floats) -> tuple[Floats, float]:
        """One over the earlier patients' mean square, or 0 while that says nothing; and the sum's rise."""
        squares, start = _tamed(values**2, total, patients) if tame else (values**2, total)
        sums = np.cumsum(np.concatenate(([start], squares[:-1])))
        known = (earlier >= WARM_UP) & (sums > 1e-100)
        return np.divide(earlier, sums, out=np.zeros(len(y)), where=known), start - total + float(
            squares.sum()
        )

    if kind in (ABOVE, BELOW):
        inverse, errors = per(errors_so_far, error)
        standard = (1 if kind == ABOVE else -1) * error * np.sqrt(inverse)
        bets, stake, differences = _ON_ERRORS * (standard - settings.tolerance), _ON_ERRORS, 0.0
    else:
        difference = error**2 - error_before**2
        (inverse, errors), (of_differences, differences) = (
            per(errors_so_far, error_before),
            per(differences_so_far, difference),
        )
        # The first stake is the best against a model that gains noise. The second bounds the information.
        stakes = np.minimum(MOST / 4 * inverse, _ON_SQUARED_ERRORS * np.sqrt(of_differences))
        bets, stake = stakes * (difference - settings.margin), _ON_SQUARED_ERRORS
    return Bets(np.clip(bets, -MOST, MOST), np.full(len(y), stake**2 / 2), errors, differences)


def on_grades(
    kind: str, grades: Floats, before: Floats, settings: Monitoring, so_far: tuple[int, float, float]
) -> Bets:
    """`so_far` is the chart's patients, and the sums of their values and of the squares, before these.

    Grades depend on labels, so the information is the most that any bet can have.
    """
    patients, *sums = so_far
    values, earlier = grades if kind == BELOW else before - grades, patients + np.arange(len(grades))
    # A mean that went on learning would follow a fall, and hide it.
    most = FIRST_GRADES if kind == BELOW else math.inf
    learnt, count = values * (earlier < most), np.clip(earlier, 1, most)
    total, squares = (start + np.cumsum(v) - v for start, v in zip(sums, (learnt, learnt**2), strict=True))
    variance = (squares - total**2 / count + 1) / (count + 4)  # with four imagined patients, spread widest
    stakes = np.minimum(_LOST_GRADE / variance, MOST)
    if kind == BELOW:
        expected = total / count / (1 + settings.tolerance) - 2 * np.sqrt(variance / count)
        found = stakes * (expected - values) * (earlier >= most)
    else:
        found = stakes * (values - settings.margin)
    information = cusum.information(np.full(len(grades), -MOST))
    return Bets(np.maximum(found, -MOST), information, float(learnt.sum()), dot(learnt, learnt))


def _tamed(squares: Floats, total: float, patients: int) -> tuple[Floats, float]:
    """The squares and their sum so far, neither of which may be wild beside this batch's usual square."""
    usual = np.sort(squares)[: max(len(squares) - math.ceil(_SHARE_WILD * len(squares)), 1)].mean()
    if patients < WARM_UP or len(squares) >= WARM_UP:
        # Where most are 0, as for two models that seldom differ, the rest are all that there is to go by.
        most = _WILD * float(usual) or math.inf
        return np.minimum(squares, most), min(total, most * patients) if patients else total
    return np.minimum(squares, _WILD * total / patients or math.inf), total


def under_design(bets: Floats, weights: Floats, clusters: Ints | None) -> Floats:
    """Weighted bets, with each cluster's placed as one at its first row.

    They shrink by the design effect, so that they carry no more information than independent rows would.
    Clipping them would bias the chart, so all shrink further if one is too large.
    """
    placed = weights * bets
    if clusters is not None:
        _, first, member = np.unique(clusters, return_index=True, return_inverse=True)
        placed = np.asarray(np.bincount(first[member], placed, len(bets)), dtype=np.float64)
    if not (squares := dot(placed, placed)):
        return placed
    return placed * min(1.0, dot(weights, bets**2) / squares, MOST / float(np.abs(placed).max()))
