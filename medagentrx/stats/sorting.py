"""Sorting with each row's number inside its key, which NumPy does several times as fast as `argsort`."""

import numpy as np

from medagentrx.stats.arrays import Floats, Ints

_FEW = 1 << 11
"""Below so many rows, `argsort` is as fast."""


def sort_scores(scores: Floats) -> tuple[Ints, Ints]:
    """The rows by rising score, and the places in that order whose score equals the next one's."""
    if len(scores) < _FEW or np.isnan(least := scores.min()):
        order = np.argsort(scores)
        rising = scores.take(order)
        return order, np.flatnonzero(rising[1:] == rising[:-1])
    keys = np.add(scores, 0.0, dtype=np.float64).view(np.int64)  # a copy, in which -0.0 is 0.0
    if least < 0:  # the bits of a negative float rise as it falls
        keys ^= (keys >> 63) & np.iinfo(np.int64).max
    return sort_by_keys(keys, scores)


def sort_by_keys(keys: Ints, values: Floats | Ints) -> tuple[Ints, Ints]:
    """As `sort_scores`, given int64 `keys` that rise with the values and are equal where those are.

    `keys` is overwritten. Its low bits make way for the rows' numbers, so only neighbours that agree in all
    the others need their values compared.
    """
    low = (1 << len(keys).bit_length()) - 1
    keys &= ~low
    keys |= (order := np.arange(len(keys)))
    keys.sort()
    np.bitwise_and(keys, low, out=order)
    keys |= low
    doubted = np.zeros(len(keys) + 1, dtype=np.bool_)
    np.equal(keys[1:], keys[:-1], out=doubted[1:-1])
    places = np.flatnonzero(doubted[1:] | doubted[:-1])
    found = values.take(rows := order.take(places))
    if (found[1:] < found[:-1]).any():  # the groups are in order already, so one sort serves all
        mended = np.argsort(found)
        order[places], found = rows.take(mended), found.take(mended)
    return order, places.take(np.flatnonzero(found[1:] == found[:-1]))
