"""Gaffke's (2005) lower bound for the mean of values that cannot be negative.

It holds its level at any size and for any distribution (Vlassis and Thomas 2026). Add a 0 to the sample, and
take the mean with flat Dirichlet weights. The bound is that mean's quantile at the level. So the p-value of a
mean m is the chance that S = sum (x - m) E is below 0, for independent exponentials E.

That chance is the integral of E[exp(-s S)] / (2 pi i s) up any path to the right of 0. On the path of
steepest descent through the saddlepoint nothing oscillates or cancels, so a tiny level is as accurate as a
large one.
"""

import cmath
import math

import numpy as np
from scipy.special import ndtri

from medagentrx.stats.arrays import Floats
from medagentrx.stats.estimate import NotEstimable

_STEP, _NEGLIGIBLE, _MOST_TRIES = 0.4, 1e-9, 50
_LEAST_TILT, _MOST_TILT = -20.0, 30.0
"""In logarithms. At the most, the bound is under 1e-12 of the largest value."""


def lower_bound(values: Floats, level: float, copies: float = 1.0) -> float:
    """The mean whose p-value is the one-sided `level`, where each value counts `copies` times.

    It errs only downwards: by under 1% of the level from ten values on, and by under 10% for fewer.
    """
    from scipy.optimize import brentq

    if not (np.isfinite(values).all() and values.min() >= 0):
        raise NotEstimable("a grade is missing or out of range")
    if not (largest := float(values.max())):
        return 0.0
    distinct, repeats = np.unique(values / largest, return_counts=True)
    x, counts = np.append(distinct, 0.0), np.append(repeats * copies, 1.0)

    def excess(tilt: float) -> float:
        return _Saddle(x, counts, tilt).rough_log_p - math.log(level)

    if excess(_MOST_TILT) >= 0:
        return 0.0
    saddle = _Saddle(x, counts, brentq(excess, _LEAST_TILT, _MOST_TILT, xtol=1e-4))
    log_p, slope = saddle.integrated()
    # The logarithm of the p-value is concave in the mean, so one step of Newton's errs on the safe side.
    return largest * max(saddle.mean + (math.log(level) - log_p) / slope, 0.0)


def usual_gap(size: float, spread: float, level: float) -> float:
    """How far below its mean the bound lies, for so many normal differences of grades with that SD."""
    normal = ndtri((np.arange(20) + 0.5) / 20)
    values = np.maximum(1 + spread * normal / normal.std(), 0)
    return float(values.mean()) - lower_bound(values, level, max(size, 1) / len(values))


class _Saddle:
    """The mean whose saddlepoint is s = t / (1 + t mean), for t = exp(`tilt`). That has a closed form.

    At s (1 + z), the integrand is its height at s over the product of (1 + b z), for each b of `_rates`.
    """

    def __init__(self, x: Floats, counts: Floats, tilt: float) -> None:
        t, self._size = math.exp(tilt), float(counts.sum()) - 1
        scaled = 1 + t * x
        shares = (self._size + 2) / float(counts @ (1 / scaled)) / scaled
        self.mean = (shares[-1] - 1) / t
        self._point, self._log_height = t / shares[-1], float(counts @ np.log(shares))
        self._rates, self._counts = np.append(1 - shares, 1.0), np.append(counts, 1.0)
        self._width = 1 / math.sqrt(self._counts @ self._rates**2)
        self.rough_log_p = self._log_height + math.log(self._width / math.sqrt(2 * math.pi))

    def integrated(self) -> tuple[float, float]:
        """The logarithm of the p-value, and its slope in the mean.

        By the trapezoid rule in v, along the path on which the integrand has fallen by exp(-v^2 / 2).
        """
        v, z, speed = _STEP, 1j * self._width * _STEP, 0j
        area = moment = self._width / 2
        while True:
            z, speed = self._on_path(z, v)
            term = math.exp(-(v**2) / 2) * speed
            area, moment = area + term.imag, moment + (term * (1 + z)).imag
            if abs(term) * (1 + abs(z)) < _NEGLIGIBLE * area:
                log_p = self._log_height + math.log(area * _STEP / math.pi)
                return log_p, self._size * self._point * moment / area
            z, v = z * (1 + _STEP / v) ** (v * speed / z), v + _STEP

    def _on_path(self, z: complex, v: float) -> tuple[complex, complex]:
        """The point at v and its derivative, by Newton's method in log z from a guess."""
        for _ in range(_MOST_TRIES):
            real, imaginary = 1 + self._rates * z.real, self._rates * z.imag
            squares = real**2 + imaginary**2
            fall = complex(self._counts @ np.log(squares) / 2, self._counts @ np.arctan2(imaginary, real))
            pulls = self._counts * self._rates / squares
            slope = complex(pulls @ real, -(pulls @ imaginary))
            step = (v**2 / 2 - fall) / (slope * z)
            if abs(step) < 1e-7:
                return z, v / slope
            step /= max(abs(step), 1)
            while not 0 < cmath.phase(z) + step.imag < math.pi:  # the poles lie on the real line
                step /= 2
            z *= cmath.exp(step)
        raise NotEstimable("Gaffke's bound did not converge")
