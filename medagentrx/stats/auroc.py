"""AUROC and its paired SE from placements (DeLong et al. 1988; Obuchowski 1997 for clusters).

A row's placement is the number of rows of the other class that score below it, ties counting half.
Scores are sorted once. Every subgroup reads its own order off that sort.
"""

import math
from dataclasses import dataclass

import numpy as np

from medagentrx.stats.arrays import Bools, Floats, Ints, cubes, dot
from medagentrx.stats.estimate import Estimate, NotEstimable, cluster_counts, reach_of


@dataclass(frozen=True)
class Ranking:
    """`order` lists rows by rising score. `runs` numbers each run of equal scores; None without ties."""

    order: Ints
    runs: Ints | None

    @classmethod
    def of(cls, scores: Floats) -> "Ranking":
        """Sort the scores, and find their ties."""
        order = np.argsort(scores)
        rising = scores[order]
        steps = rising[1:] != rising[:-1]
        if steps.all():
            return cls(order, None)
        runs = np.zeros(len(scores), dtype=np.int32)
        np.cumsum(steps, out=runs[1:])
        return cls(order, runs)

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

    slots: Ints
    edges: tuple[int, ...]

    @classmethod
    def of(cls, events: Bools, codes: Ints | None = None, levels: int = 1) -> "Layout":
        """`codes` gives each row's level, from 0 up to `levels`. Without it there is one level."""
        cells = (~events).astype(np.int16)
        if codes is not None:
            cells += 2 * codes.astype(np.int16)
        slots = np.empty(len(events), dtype=np.int32)
        slots[np.argsort(cells, kind="stable")] = np.arange(len(events), dtype=np.int32)
        return cls(slots, (0, *np.cumsum(np.bincount(cells, minlength=2 * levels)).tolist()))

    def arrange(self, values: Ints) -> Ints:
        """Values that are given by row, by slot."""
        arranged = np.empty_like(values)
        arranged[self.slots] = values
        return arranged

    def classes(self, level: int) -> tuple[slice, slice]:
        """The slots of a level's events, and those of its non-events."""
        start, middle, end = self.edges[2 * level : 2 * level + 3]
        return slice(start, middle), slice(middle, end)


def placements(ranking: Ranking, layout: Layout) -> Ints:
    """Twice each row's placement within its level, by slot. Whole numbers keep differences exact."""
    slots = layout.slots.take(ranking.order)
    doubled = np.empty(len(slots), dtype=np.int32)
    for start, middle, end in zip(layout.edges[::2], layout.edges[1::2], layout.edges[2::2], strict=False):
        own, runs = slots, ranking.runs
        if end - start < len(slots):
            inside = np.flatnonzero((slots >= start) & (slots < end))
            own, runs = slots.take(inside), None if runs is None else runs.take(inside)
        if len(own):
            doubled[own] = _doubled_placements(own < middle, runs)
    return doubled


def _doubled_placements(events: Bools, runs: Ints | None) -> Ints:
    """For rows in rising order: rows of the other class below, plus those not above."""
    so_far = np.cumsum(events, dtype=np.int32)
    if runs is None:
        # The other class so far: `so_far` for a non-event, `place - so_far` for an event.
        so_far += events * (np.arange(1, len(events) + 1, dtype=np.int32) - 2 * so_far)
        return 2 * so_far
    ends = np.append(np.flatnonzero(runs[1:] != runs[:-1]), len(runs) - 1)
    edges = np.concatenate(([0], ends + 1)).astype(np.int32)
    at_edges = np.concatenate((np.zeros(1, dtype=np.int32), so_far[ends]))
    sizes = np.diff(edges)
    for_non_event = at_edges[:-1] + at_edges[1:]
    for_event = edges[:-1] + edges[1:] - for_non_event
    doubled: Ints = np.repeat(for_non_event, sizes) + events * np.repeat(for_event - for_non_event, sizes)
    return doubled


def from_placements(doubled: Ints, layout: Layout, level: int = 0, clusters: Ints | None = None) -> Estimate:
    """The AUROC of one level or, given two models' placements subtracted, their paired difference.

    `clusters` is arranged by slot. With one row a cluster, Obuchowski's variance is DeLong's.
    """
    events, others = layout.classes(level)
    m, n = events.stop - events.start, others.stop - others.start
    if min(m, n) < 2:
        raise NotEstimable(f"{m} events and {n} non-events: AUROC's error needs two of each")
    pairs = 2.0 * m * n
    wins, losses = int(doubled[events].sum(dtype=np.int64)), int(doubled[others].sum(dtype=np.int64))
    # A non-event's placement counts events below it, which lower the AUROC: hence the other sign.
    a, b = doubled[events] - wins / m, losses / n - doubled[others]
    if clusters is None:
        variance = dot(a, a) * m / (m - 1) + dot(b, b) * n / (n - 1)
        se, third = math.sqrt(variance) / pairs, (cubes(a) + cubes(b)) / pairs**3
        down, up = map(max, reach_of(a, pairs), reach_of(b, pairs))
        return Estimate(wins / pairs, se, min(m, n) - 1, min(m, n), third, reach=(down, up))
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
