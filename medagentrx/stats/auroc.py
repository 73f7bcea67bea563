"""AUROC and its paired SE from placements (DeLong et al. 1988; Obuchowski 1997 for clusters).

A row's placement is the number of rows of the other class that score below it, ties counting half.
Scores are sorted once. Every subgroup counts its placements from the ranks that this gives.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from medagentrx.stats.arrays import Bools, Floats, Ints, blocks, cubes, dot
from medagentrx.stats.estimate import Estimate, NotEstimable, cluster_counts, reach_of
from medagentrx.stats.sorting import sort_scores


@dataclass(frozen=True)
class Ranking:
    """`order` lists rows by rising score. `runs` numbers each run of equal scores; None without ties."""

    order: Ints
    runs: Ints | None

    @classmethod
    def of(cls, scores: Floats) -> "Ranking":
        """Sort the scores, and find their ties."""
        order, tied = sort_scores(scores)
        if not len(tied):
            return cls(order, None)
        steps = np.ones(len(scores), dtype=np.int32)
        steps[0] = steps[tied + 1] = 0
        return cls(order, np.cumsum(steps, out=steps))

    @cached_property
    def ranks(self) -> tuple[Ints, ...]:
        """Each row's place in `order` or, if there are ties, the places where its run begins and ends."""
        places = np.empty(len(self.order), dtype=np.uint32)
        places[self.order] = np.arange(len(places), dtype=np.uint32)
        if self.runs is None:
            return (places,)
        starts = np.flatnonzero(self.runs[1:] != self.runs[:-1]) + 1
        edges = np.concatenate(([0], starts, [len(places)])).astype(np.uint32)
        runs = self.runs.take(places).astype(np.intp)
        return edges.take(runs), edges[1:].take(runs)

    def split(self, codes: Ints, places: Ints, levels: int) -> list["Ranking"]:
        """Each level's own ranking, with no further sort of scores. `places` numbers the rows in a level."""
        codes, places = codes.take(self.order), places.take(self.order)
        members = (np.flatnonzero(codes == level) for level in range(levels))
        return [
            Ranking(places.take(own).astype(np.intp), None if self.runs is None else self.runs.take(own))
            for own in members
        ]


@dataclass(frozen=True)
class Layout:
    """A fixed slot for each row, by level and then events first. It depends on no scores.

    Level `k` has its events in slots `edges[2k]` up to `edges[2k + 1]`, and its non-events from
    there up to `edges[2k + 2]`. Placements are stored by slot, so two models' line up.
    """

    rows: Ints
    """The row in each slot."""
    edges: tuple[int, ...]
    cells: Ints
    """For each row: twice its level, plus one for a non-event."""

    @classmethod
    def of(cls, events: Bools, codes: Ints | None = None, levels: int = 1) -> "Layout":
        """`codes` gives each row's level, from 0 up to `levels`. Without it there is one level."""
        cells = (~events).astype(np.min_scalar_type(2 * levels))
        if codes is not None:
            cells += 2 * codes.astype(cells.dtype)
        members = [np.flatnonzero(cells == cell).astype(np.int32) for cell in range(2 * levels)]
        return cls(np.concatenate(members), (0, *accumulate(map(len, members))), cells)

    def arrange(self, values: Ints) -> Ints:
        """Values that are given by row, by slot."""
        return values.take(self.rows)

    def classes(self, level: int) -> tuple[slice, slice]:
        """The slots of a level's events, and those of its non-events."""
        start, middle, end = self.edges[2 * level : 2 * level + 3]
        return slice(start, middle), slice(middle, end)


def placements(ranking: Ranking, layout: Layout) -> Ints:
    """Twice each row's placement within its level, by slot. Whole numbers keep differences exact."""
    doubled, rising = np.empty(len(layout.rows), dtype=np.int32), layout.cells.take(ranking.order)
    for cell, (start, end) in enumerate(pairwise(layout.edges)):
        others = _RankSet(rising == cell ^ 1)  # the same level's other class
        for block in blocks(end - start):
            # The rows below, plus those not above.
            counts = [others.below(each.take(layout.rows[start:end][block])) for each in ranking.ranks]
            np.add(counts[0], counts[-1], out=doubled[start:end][block])
    return doubled


class _RankSet:
    """Ranks as one bit each, with a running count every 32. That is small enough to stay in the cache."""

    def __init__(self, is_member: Bools) -> None:
        self._words = np.zeros(len(is_member) // 32 + 1, dtype="<u4")
        bits = np.packbits(is_member, bitorder="little")
        self._words.view(np.uint8)[: len(bits)] = bits
        self._up_to = np.bitwise_count(self._words).cumsum(dtype=np.int32)

    def below(self, ranks: Ints) -> Ints:
        """How many members lie below each of `ranks`."""
        word = (ranks >> 5).astype(np.intp)
        not_below = self._words.take(word)
        counts: Ints = self._up_to.take(word)
        not_below >>= ranks & 31
        counts -= np.bitwise_count(not_below)
        return counts


def _spread(values: Ints, mean: float) -> tuple[float, float, float, float]:
    """The sums of squares and of cubes about the mean, and how far values lie below and above it."""
    second = third = 0.0
    for block in blocks(len(values)):
        deviations = values[block].astype(np.float64)
        deviations -= mean
        squares = deviations * deviations
        second, third = second + float(squares.sum()), third + dot(squares, deviations)
    return second, third, mean - int(values.min()), int(values.max()) - mean


def from_placements(
    doubled: Ints, layout: Layout, level: int = 0, clusters: Ints | None = None, minus: Ints | None = None
) -> Estimate:
    """The AUROC of one level or, given another model's placements as `minus`, the paired difference.

    `clusters` is arranged by slot. With one row a cluster, Obuchowski's variance is DeLong's.
    """
    events, others = layout.classes(level)
    m, n = events.stop - events.start, others.stop - others.start
    if min(m, n) < 2:
        raise NotEstimable(f"{m} events and {n} non-events: AUROC's error needs two of each")
    pairs = 2.0 * m * n
    won, lost = (doubled[each] if minus is None else doubled[each] - minus[each] for each in (events, others))
    wins, losses = int(won.sum(dtype=np.int64)), int(lost.sum(dtype=np.int64))
    # A non-event's placement counts events below it, which lower the AUROC: hence the other sign.
    if clusters is None:
        (a2, a3, a_down, a_up), (b2, b3, b_up, b_down) = _spread(won, wins / m), _spread(lost, losses / n)
        se, third = math.sqrt(a2 * m / (m - 1) + b2 * n / (n - 1)) / pairs, (a3 - b3) / pairs**3
        reach = max(a_down, b_down) / pairs, max(a_up, b_up) / pairs
        return Estimate(wins / pairs, se, min(m, n) - 1, min(m, n), third, reach=reach)
    a, b = won - wins / m, losses / n - lost
    (i10, worth10), (i01, worth01) = cluster_counts(clusters[events]), cluster_counts(clusters[others])
    if min(i10, i01) < 2:
        raise NotEstimable("events or non-events come from a single cluster")
    both = clusters[events.start : others.stop]
    total, width = cluster_counts(both)[0], int(both.max()) + 1
    a = np.asarray(np.bincount(clusters[events], a, width), dtype=np.float64)
    b = np.asarray(np.bincount(clusters[others], b, width), dtype=np.float64)
    variance = dot(a, a) * i10 / (i10 - 1) + dot(b, b) * i01 / (i01 - 1) + 2 * dot(a, b) * total / (total - 1)
    se, pulls, units = math.sqrt(max(variance, 0.0)) / pairs, a + b, min(worth10, worth01)
    third = cubes(pulls) / pairs**3
    return Estimate(wins / pairs, se, min(i10, i01) - 1, units, third, reach=reach_of(pulls, pairs))


def auroc(events: Bools, scores: Floats) -> Estimate:
    """The AUROC of one score vector, never flipped."""
    layout = Layout.of(events)
    return from_placements(placements(Ranking.of(scores), layout), layout)
