"""Harrell's C, with each row's influence, in n log n."""

import numpy as np

from medagentrx.stats.arrays import Bools, Floats, Ints, dot
from medagentrx.stats.design import Design, Influence
from medagentrx.stats.estimate import NotEstimable


def harrell_c(time: Floats, events: Bools, scores: Floats, design: Design) -> Influence:
    """Of the pairs in which one row's event is known to come first, the share in which it scores higher.

    Tied scores count half. A row censored at an event's time outlived it, and two events at one time are no
    pair (Harrell et al. 1982). A pair weighs the product of its sampling weights.
    """
    weights = design.sampling
    units = design.effective_size(weights * events)
    # Tied events in order of rising score, so that no two of them look concordant.
    order = np.lexsort((scores, ~events, time))
    time, events, scores, weights = time[order], events[order], scores[order], weights[order]
    by_score = np.argsort(scores, kind="stable")
    ranks = np.empty(len(scores), dtype=np.int32)
    ranks[by_score] = np.arange(len(scores))

    pairs = _comparable(np.zeros(len(time)), time, events, weights)
    wins = _inversions(ranks, events, weights)
    wins[by_score] += _comparable(scores[by_score], time[by_score], events[by_score], weights[by_score]) / 2
    if not (total := dot(weights, pairs)):
        raise NotEstimable("no event comes before another row's time")
    value = dot(weights, wins) / total
    by_row = np.empty(len(order))
    by_row[order] = 2 * weights * (wins - value * pairs) / total  # each pair is in `total` twice
    return Influence(value, by_row, units)


def _bounds(changes: Bools) -> tuple[Ints, Ints]:
    """For each row, where its run starts and ends. `changes` says which neighbours differ."""
    edges = np.concatenate(([0], np.flatnonzero(changes) + 1, [len(changes) + 1]))
    return np.repeat(edges[:-1], np.diff(edges)), np.repeat(edges[1:], np.diff(edges))


def _comparable(groups: Floats, time: Floats, events: Bools, weights: Floats) -> Floats:
    """The weight of the rows in its group that each row pairs with. Rows are by group, time, events first."""
    new_group = groups[1:] != groups[:-1]
    start, end = _bounds(new_group)
    first, last = _bounds(new_group | (time[1:] != time[:-1]) | (events[1:] != events[:-1]))
    all_rows, event_rows = (np.concatenate(([0.0], np.cumsum(w))) for w in (weights, weights * events))
    return np.asarray(events * (all_rows[end] - all_rows[last]) + event_rows[first] - event_rows[start])


def _inversions(ranks: Ints, events: Bools, weights: Floats) -> Floats:
    """For each row, the weight of earlier events that rank higher and, for an event, of later rows below it.

    The ranks are halved by one bit at a time. Padded to a power of two, all parts have one length, so each
    bit is a few passes over one array.
    """
    size = 1 << (len(ranks) - 1).bit_length()
    padding = (0, size - len(ranks))
    placed = np.concatenate((ranks, np.arange(len(ranks), size, dtype=np.int32)))
    signed = np.pad(np.where(events, weights, -weights), padding)
    sums = np.zeros(size)
    while size > 1:
        high = (placed & (size // 2)).astype(bool)
        lower = (np.abs(signed) * ~high).reshape(-1, size).cumsum(axis=1)
        higher = (np.maximum(signed, 0.0) * high).reshape(-1, size).cumsum(axis=1)
        sums += np.where(high, (lower[:, -1:] - lower).ravel() * (signed > 0), higher.ravel())
        order = np.concatenate((np.flatnonzero(~high), np.flatnonzero(high)))
        placed, signed, sums, size = placed.take(order), signed.take(order), sums.take(order), size // 2
    by_rank = np.empty(len(sums))
    by_rank[placed] = sums
    return by_rank[ranks]
