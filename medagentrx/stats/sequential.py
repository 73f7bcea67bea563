"""One-sided group-sequential boundaries by alpha spending (Lan and DeMets, Biometrika, 1983).

Under the null, the z statistics of two stages are standard normal, with correlation sqrt(t1 / t2) at
information t1 and t2. The usual recursion carries their density on a fixed grid, which fails for a tiny alpha
and for stages closer than the grid. This one carries the chance of not having stopped, given z. That lies
between 0 and 1 and bends only near earlier boundaries, so the grid is made fine just there.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.polynomial import legendre, polynomial
from scipy.special import ndtr, ndtri

from medagentrx.stats.arrays import Floats

SPENDING: dict[str, Callable[[float, float], float]] = {
    "quadratic": lambda alpha, t: alpha * t * t,
    "pocock": lambda alpha, t: alpha * math.log1p((math.e - 1) * t),
    "obrien_fleming": lambda alpha, t: 2 * float(ndtr(ndtri(alpha / 2) / math.sqrt(t))),
}
"""The alpha that is spent in all by the information fraction t."""

OUT_OF_REACH = 40.0
"""The critical value of a stage that has next to nothing to spend. A float cannot hold the tail beyond it."""

_NOTHING = 1e-100
_LOWEST_Z = -6.0
_NODES, _WEIGHTS = legendre.leggauss(8)
_TO_COEFFICIENTS = np.linalg.inv(polynomial.polyvander(_NODES, len(_NODES) - 1))


def critical_values(alpha: float, fractions: Sequence[float], spending: str) -> tuple[float, ...]:
    """The z that each stage must reach, so that the chance of any stage reaching its own is at most `alpha`.

    `fractions` are each stage's information over the planned maximum. The last may be 1 or more: it spends
    all that is left, and its true size sets the correlation. No value depends on a later stage.
    """
    _check(alpha, fractions, spending)
    spent = [SPENDING[spending](alpha, t) if t < 1 else alpha for t in fractions]
    values = [_upper_quantile(spent[0])] if spent else []
    running = None
    for stage in range(1, len(fractions)):
        running = _running(running, fractions[:stage], values)
        step = _Step.between(fractions[stage - 1], fractions[stage])
        values.append(_solve(running, step, spent[stage] - spent[stage - 1]))
    return tuple(values)


def _check(alpha: float, fractions: Sequence[float], spending: str) -> None:
    if spending not in SPENDING:
        raise ValueError(f"spending must be one of {', '.join(SPENDING)}, not {spending!r}")
    if not 0 < alpha <= 0.5:
        raise ValueError(f"alpha must be above 0 and at most 0.5, not {alpha}")
    if not all(earlier < later < math.inf for earlier, later in pairwise([0.0, *fractions])):
        raise ValueError(f"information fractions must be positive and increasing, not {list(fractions)}")
    if any(t >= 1 for t in fractions[:-1]):
        raise ValueError(f"only the last information fraction may be 1 or more, not {list(fractions)}")


@dataclass(frozen=True)
class _Step:
    """Either stage's z, given the other's, is normal with mean `rho` times it and standard deviation `sd`."""

    rho: float
    sd: float

    @classmethod
    def between(cls, earlier: float, later: float) -> _Step:
        return cls(math.sqrt(earlier / later), math.sqrt((later - earlier) / later))


@dataclass(frozen=True)
class _Running:
    """The chance that no earlier stage stopped, given this stage's z: a polynomial between each two edges."""

    edges: Floats
    coefficients: Floats

    @property
    def boundary(self) -> float:
        return float(self.edges[-1])

    def at(self, z: Floats) -> Floats:
        """The chance at rows of nodes, each row within one panel. Below the lowest edge it is flat."""
        panel = np.searchsorted(self.edges[1:-1], z.mean(axis=1))
        low, high = self.edges[panel, None], self.edges[panel + 1, None]
        within = np.clip(2 * (z - low) / (high - low) - 1, -1, 1)
        return np.maximum(polynomial.polyval(within, self.coefficients[:, panel, None], tensor=False), 0)

    def given_next(self, z: Floats, step: _Step) -> Floats:
        """The chance that neither this stage nor an earlier one stopped, given the next stage's z."""
        centre = step.rho * z[:, None]
        # Cut wherever either factor bends: across the normal kernel, and at this function's own edges.
        window = np.minimum(centre + step.sd * np.linspace(-9, 9, 7), self.boundary)
        cuts = np.sort(np.hstack([window, np.clip(self.edges, window[:, :1], window[:, -1:])]))
        row, piece = np.nonzero(np.diff(cuts))
        nodes, weights = _quadrature(cuts[row, piece], cuts[row, piece + 1])
        kernel = _density((nodes - centre[row]) / step.sd) / step.sd
        return np.bincount(row, (weights * kernel * self.at(nodes)).sum(axis=1), len(z)).astype(float)


def _running(before: _Running | None, fractions: Sequence[float], values: Sequence[float]) -> _Running:
    """The function at the last of these stages, from that at the stage before it."""
    if before is None:
        return _Running(np.array([_LOWEST_Z, values[0]]), np.ones((1, 1)))
    edges = _edges(fractions, values)
    nodes, _ = _quadrature(edges[:-1], edges[1:])
    chances = before.given_next(nodes.ravel(), _Step.between(*fractions[-2:])).reshape(nodes.shape)
    return _Running(edges, _TO_COEFFICIENTS @ chances.T)


def _edges(fractions: Sequence[float], values: Sequence[float]) -> Floats:
    """Panels up to the last boundary, narrow where an earlier boundary has left a steep slope."""
    earlier, now = np.array(fractions[:-1]), fractions[-1]
    centres, widths = np.array(values[:-1]) * np.sqrt(now / earlier), np.sqrt((now - earlier) / earlier)
    edges = [values[-1]]
    while edges[-1] > _LOWEST_Z:
        edges.append(edges[-1] - float(np.maximum(widths, np.abs(edges[-1] - centres) / 3).min()))
    return np.array([_LOWEST_Z, *reversed(edges[:-1])])


def _solve(running: _Running, step: _Step, share: float) -> float:
    """The next stage's z that is reached, with no stop before it, with chance `share`."""
    value = _upper_quantile(share)
    if value == OUT_OF_REACH:
        return value
    # Both are upper bounds. The chance is log-concave, so Newton's steps on its log come down to the root.
    value = min(value, step.rho * running.boundary + step.sd * value)
    for _ in range(100):
        chance, slope = _crossing(running, step, value)
        move = math.log(chance / share) * chance / slope if min(chance, slope) > 0 else -step.sd
        value += move
        if abs(move) < 1e-11:
            break
    return value


def _crossing(running: _Running, step: _Step, value: float) -> tuple[float, float]:
    """The chance of first stopping at the next stage with this critical value, and how fast it falls."""
    likeliest = min(step.rho * value, running.boundary)
    cuts = [likeliest + step.sd * np.linspace(-9, 9, 37), likeliest + np.linspace(0, 6, 25), running.edges]
    edges = np.unique(np.minimum(np.concatenate(cuts), running.boundary))
    nodes, weights = _quadrature(edges[:-1], edges[1:])
    mass = weights * _density(nodes) * running.at(nodes)
    excess = (step.rho * nodes - value) / step.sd
    return float((mass * ndtr(excess)).sum()), float((mass * _density(excess)).sum()) / step.sd


def _quadrature(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Gauss-Legendre nodes and weights, a row for each interval."""
    half = (high - low)[:, None] / 2
    return low[:, None] + half * (_NODES + 1), half * _WEIGHTS


def _density(z: Floats) -> Floats:
    return np.exp(-z * z / 2) / math.sqrt(2 * math.pi)


def _upper_quantile(chance: float) -> float:
    return -float(ndtri(chance)) if chance > _NOTHING else OUT_OF_REACH
