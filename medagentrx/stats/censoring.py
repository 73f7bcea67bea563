"""Inverse probability of censoring weights, and their share in a statistic's error."""

import numpy as np

from medagentrx.stats.arrays import Bools, Floats
from medagentrx.stats.estimate import NotEstimable


class Censoring:
    """The reverse Kaplan-Meier curve G up to a horizon (Graf et al. 1999; Blanche et al. 2013).

    G(t) is the product, over the times u < t at which rows were lost, of 1 - lost(u) / at risk(u), with
    `sampling` as case weights. Events come before censorings at tied times, so a row that is censored at
    the horizon itself is known to have reached it. Censoring must be independent of outcome and scores.
    """

    def __init__(self, time: Floats, censored: Bools, horizon: float, sampling: Floats) -> None:
        lost = censored & (time < horizon)
        times = np.unique(time[lost])
        self._sampling, self._steps = sampling, len(times) + 1
        passed = np.searchsorted(times, time)
        # One index serves both kinds of row: those that were lost come second.
        self._slots = passed + self._steps * lost
        staying, leaving = self._sums(sampling)
        self._stayed = _beyond(staying + leaving)
        self._at_risk = self._stayed + leaving[:-1]
        if len(times) and not self._stayed[-1] > 0:
            raise NotEstimable("follow-up ends before the horizon")
        inverse = np.concatenate(([1.0], np.cumprod(self._at_risk / self._stayed), np.zeros(self._steps)))
        self.inverse_chances: Floats = inverse[self._slots]
        """1 / G(min(time, horizon)) for each row, and 0 for one that was lost before the horizon."""

    def _sums(self, values: Floats) -> Floats:
        """By the steps of G that a row outlasts: for the rows that stayed, and then for the lost ones."""
        return np.asarray(np.bincount(self._slots, values, 2 * self._steps), dtype=np.float64).reshape(2, -1)

    def correction(self, as_if_known: Floats) -> Floats:
        """Each row's influence through G, given the influences that take G as known.

        With Q(u) the sum of those over the rows that outlast u, it is the row's sampling weight times the sum
        over u of Q(u) (at risk_i(u) / at risk(u) - stayed_i(u) / stayed(u)): the exact derivative.
        """
        later = _beyond(self._sums(as_if_known)[0])
        on_leaving = later / self._at_risk
        on_staying = np.concatenate(([0.0], np.cumsum(on_leaving - later / self._stayed)))
        by_slot: Floats = np.concatenate((on_staying, on_staying[:-1] + on_leaving)).take(self._slots)
        by_slot *= self._sampling
        return by_slot


def _beyond(by_step: Floats) -> Floats:
    """For each step but the last, the sum over all later ones."""
    return np.cumsum(by_step[:0:-1])[::-1]
