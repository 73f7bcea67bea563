"""Whether one model's error is no larger in size than another's, where either may be too high or too low.

With signed errors a and b, |a| - |b| = max over s = +1, -1 of min(s (a - b), s (a + b)). Both sides must be
shown below the margin, each at the full level. Either term will do for a side, so each has half the level.

The difference a - b has little sampling error, since the same outcomes enter both. So a candidate that stays
near the other model passes on few patients, and one that moves far must be shown to move the right way.
"""

from dataclasses import dataclass

from medagentrx.stats.arrays import Ints
from medagentrx.stats.design import Influence
from medagentrx.stats.estimate import critical_value


@dataclass(frozen=True)
class Interval:
    """|a| - |b|, with its one-sided confidence bounds."""

    value: float
    low: float
    high: float
    df: float


def difference_in_size(
    a: Influence, b: Influence, clusters: Ints | None, boundary: float, level: float
) -> Interval:
    """The upper bound takes the adaptive SE, for a test against `boundary`."""
    together = Influence(a.value + b.value, a.by_row + b.by_row, min(a.units, b.units))
    terms = [each.estimate(clusters) for each in (a.minus(b), together)]
    critical, lows, highs = critical_value(level / 2, terms[0].df), [], []
    for sign in (1, -1):
        shifts = (sign * max(boundary - sign * each.value, 0.0) for each in terms)
        ses = [each.adaptive_se(to, harm_lowers=sign < 0) for each, to in zip(terms, shifts, strict=True)]
        highs.append(min(sign * each.value + critical * se for each, se in zip(terms, ses, strict=True)))
        lows.append(min(sign * each.value - critical * each.se for each in terms))
    return Interval(abs(a.value) - abs(b.value), max(lows), max(highs), terms[0].df)
