"""Shuffles that are the same on every machine and version, so that a replay gets the same.

Their order comes from SHAKE-256, never from numpy's generators, whose streams may change.
"""

import hashlib
import math

import numpy as np

from medagentrx.stats.arrays import Bools, Floats, Ints, dot
from medagentrx.stats.estimate import cluster_sums


def shuffles(size: int, count: int, purpose: str) -> Ints:
    """`count` permutations of `range(size)`, one a row."""
    keys = np.frombuffer(hashlib.shake_256(purpose.encode()).digest(8 * size * count), dtype="<u8")
    return np.argsort(keys.reshape(count, size), axis=1, kind="stable")


def deal(rows: int, parts: int, clusters: Ints | None = None, events: Bools | None = None) -> Ints:
    """Each row's part. A cluster stays whole, and those with an event are shared out evenly."""
    unit = np.arange(rows) if clusters is None else clusters
    units = int(unit.max()) + 1
    order = shuffles(units, 1, "parts")[0]
    if events is not None:
        order = order[np.argsort(np.bincount(unit, events, units)[order] > 0, kind="stable")]
    part = np.empty(units, dtype=np.intp)
    part[order] = np.arange(units) % parts
    return part[unit]


def shuffled_products(a: Floats, b: Floats, count: int) -> Floats:
    """`count` values of `a . b` with the pairing shuffled. The order of the rows changes none of them.

    Once both arrays are in random order, each cyclic shift of one is a uniformly random pairing, and
    one FFT gives every shift. So the cost is that of a sort, not `count` times the rows.
    """
    rows = len(a)
    rounds = math.ceil(count / rows)
    first = np.fft.rfft(np.sort(a)[shuffles(rows, rounds, "first")])
    second = np.fft.rfft(np.sort(b)[shuffles(rows, rounds, "second")])
    return np.fft.irfft(first * second.conj(), rows).ravel()[:count]


def best_of_junk(
    y: Floats,
    scores: Floats,
    baseline: Floats | float,
    best_of: int,
    draws: int,
    clusters: Ints | None = None,
) -> Floats:
    """For each draw, the best improvement on the baseline among `best_of` shuffles of the scores.

    A shuffle keeps the scores' level and spread, and cuts every tie to the label: it is junk that
    looks like the candidate. Rows of one cluster move together by chance, which shuffling single rows
    would hide, so the null is widened by their design effect.
    """
    a, b = y - y.mean(), scores - scores.mean()
    best = shuffled_products(a, b, draws * best_of).reshape(draws, best_of).max(axis=1)
    if clusters is not None and (alone := dot(a * b, a * b)):
        together = cluster_sums(a * b, clusters)
        best *= math.sqrt(max(dot(together, together) / alone, 1.0))
    error = dot(a, a) + dot(b, b) + len(y) * float(y.mean() - scores.mean()) ** 2 - 2 * best
    return np.asarray(1 - error / dot(y - baseline, y - baseline))
