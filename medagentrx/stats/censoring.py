"""Inverse probability of censoring weights, and their share in a statistic's error."""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtrc

from medagentrx.stats.arrays import Bools, Floats, Ints
from medagentrx.stats.estimate import NotEstimable

_FEWEST_IN_A_CELL = 30


class Censoring:
    """The reverse Kaplan-Meier curve G up to a horizon (Graf et al. 1999; Blanche et al. 2013).

    G(t) is the product, over the times u < t at which rows were lost, of 1 - lost(u) / at risk(u), with
    `sampling` as case weights. Events come before censorings at tied times, so a row that is censored at
    the horizon itself is known to have reached it. Censoring must not depend on the outcome.
    """

    def __init__(self, time: Floats, censored: Bools, horizon: float, sampling: Floats) -> None:
        lost = censored & (time < horizon)
        # In order of time, so that the search for each row's step stays in the processor's cache.
        ending = np.flatnonzero(time < horizon)
        ending = ending.take(np.argsort(time.take(ending)))
        rising = time.take(ending)
        times = np.unique(rising[lost.take(ending)])
        self._sampling, self._steps = sampling, len(times) + 1
        passed = np.full(len(time), len(times))
        passed[ending] = np.searchsorted(times, rising)
        # One index serves both kinds of row: those that were lost come second.
        self._slots = passed + self._steps * lost
        staying, leaving = np.bincount(self._slots, sampling, 2 * self._steps).reshape(2, -1)
        stayed = _beyond(np.asarray(staying + leaving, dtype=np.float64))
        at_risk = stayed + leaving[:-1]
        if len(times) and not stayed[-1] > 0:
            raise NotEstimable("follow-up ends before the horizon")
        inverse = np.concatenate(([1.0], np.cumprod(at_risk / stayed), np.zeros(self._steps)))
        self.inverse_chances: Floats = inverse[self._slots]
        """1 / G(min(time, horizon)) for each row, and 0 for one that was lost before the horizon."""
        self._on_leaving, self._on_staying = 1 / at_risk, 1 / at_risk - 1 / stayed
        # Only rows whose outcome came before the last loss fail to outlast a step, and they are few.
        self._early = np.flatnonzero(self._slots < len(times))
        self._early_slots = self._slots[self._early]

    def correction(self, as_if_known: Floats) -> Floats:
        """Each row's influence through G, given the influences that take G as known.

        With Q(u) the sum of those over the rows that outlast u, it is the row's sampling weight times the sum
        over u of Q(u) (at risk_i(u) / at risk(u) - stayed_i(u) / stayed(u)): the exact derivative.
        """
        steps = self._steps
        ended = np.bincount(self._early_slots, as_if_known.take(self._early), steps - 1)
        later = as_if_known.sum() - np.cumsum(ended)  # a lost row has no influence of its own
        by_slot = np.zeros(2 * steps - 1)
        np.cumsum(later * self._on_staying, out=by_slot[1:steps])
        np.add(by_slot[: steps - 1], later * self._on_leaving, out=by_slot[steps:])
        by_row: Floats = by_slot.take(self._slots)
        by_row *= self._sampling
        return by_row


class CensoringWithin:
    """A curve of its own for each cell of rows, so that patients stand in only for those like them."""

    def __init__(self, cells: Ints, time: Floats, censored: Bools, horizon: float, sampling: Floats) -> None:
        self._parts = [
            (rows, Censoring(time[rows], censored[rows], horizon, sampling[rows])) for rows in _members(cells)
        ]
        self.inverse_chances: Floats = np.empty(len(time))
        for rows, part in self._parts:
            self.inverse_chances[rows] = part.inverse_chances

    def correction(self, as_if_known: Floats) -> Floats:
        """As for `Censoring`. A row moves only the curve of its own cell."""
        by_row = np.empty(len(as_if_known))
        for rows, part in self._parts:
            by_row[rows] = part.correction(as_if_known[rows])
        return by_row


def _members(cells: Ints) -> list[Ints]:
    order = np.argsort(cells, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(cells[order])) + 1)


def cells_of(factors: Sequence[Ints], time: Floats, censored: Bools, horizon: float) -> Ints:
    """The rows divided by each factor in turn, into cells that can each bear a curve of their own.

    A cell needs 30 rows, and someone who reached the horizon if anyone was lost. A level that falls short
    joins the next in order of how fast they lose patients.
    """
    cells, lost, reached = np.zeros(len(time), dtype=np.intp), censored & (time < horizon), time >= horizon
    for codes in factors:
        finer, count = np.empty_like(cells), 0
        for rows in _members(cells):
            levels = np.unique(codes[rows], return_inverse=True)[1]
            counted = (np.ones(len(rows)), lost[rows], reached[rows], np.minimum(time[rows], horizon))
            tallies = np.stack([np.bincount(levels, each) for each in counted], axis=1)
            joined, so_far, whole = np.empty(len(tallies), dtype=np.intp), np.zeros(4), 0
            for level in np.argsort(-tallies[:, 1] / (tallies[:, 3] + 1e-300), kind="stable"):
                joined[level], so_far = whole, so_far + tallies[level]
                if so_far[0] >= _FEWEST_IN_A_CELL and (so_far[2] or not so_far[1]):
                    whole, so_far = whole + 1, np.zeros(4)
            finer[rows] = count + np.minimum(joined, max(whole - 1, 0))[levels]
            count += max(whole, 1)
        cells = finer
    return cells


def dependence(codes: Ints, cells: Ints, time: Floats, censored: Bools, horizon: float) -> float:
    """The p-value for censoring that differs between the levels `codes`, within `cells`.

    It is the stratified log-rank test in its sum of (O - E)^2 / E form (Peto and Pike 1973).
    """
    lost, expected = censored & (time < horizon), np.empty(len(time))
    for rows in _members(cells):
        step = np.unique(time[rows], return_inverse=True)[1]
        at_risk = np.cumsum(np.bincount(step)[::-1])[::-1]
        expected[rows] = np.cumsum(np.bincount(step, lost[rows]) / at_risk)[step]
    seen, due = np.bincount(codes, lost), np.bincount(codes, expected)
    if (counted := due > 0).sum() < 2:
        return 1.0
    return float(chdtrc(counted.sum() - 1, ((seen - due)[counted] ** 2 / due[counted]).sum()))


def _beyond(by_step: Floats) -> Floats:
    """For each step but the last, the sum over all later ones."""
    return np.cumsum(by_step[:0:-1])[::-1]
