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


def _beyond(by_step: Floats) -> Floats:
    """For each step but the last, the sum over all later ones."""
    return np.cumsum(by_step[:0:-1])[::-1]
