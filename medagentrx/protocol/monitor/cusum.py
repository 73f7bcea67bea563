"""Page's CUSUM (1954) of bets, with limits that bound the chance of ever alarming falsely.

A bet b > -1 has a mean of at most 0 while all is well. The chart is S = max(0, S + log(1 + b)). With
f(x) = exp(x) - x - 1, a step raises the mean of f(S) by at most that of f(log(1 + b)), which is the step's
*information*. So by Ville's inequality, limits h that never fall are ever reached with a chance of at most
the sum of information / f(h). The limits here spend a given rate so, on a schedule with no end.
"""

import numpy as np

from medagentrx.stats.arrays import Floats

# By information I, the share L / (L + _PACE) of the rate is spent, where L = log(1 + I / _SCALE). That is
# nearly even in log I, so a large hospital's limits are only a little higher than a small one's.
_SCALE, _PACE = 10.0, 3.0


def path(bets: Floats, start: float = 0.0) -> Floats:
    """The chart after each bet, from the value `start`."""
    total = start + np.cumsum(np.log1p(bets))
    return np.asarray(total - np.minimum.accumulate(np.minimum(total, 0)))


def information(bets: Floats) -> Floats:
    """b - log(1 + b), whose mean is a bet's information."""
    return np.asarray(bets - np.log1p(bets))


def limits(so_far: Floats, rate: float) -> Floats:
    """The limit at each total of information, for a chance of at most `rate` of ever reaching one."""
    target = (_SCALE + so_far) * (_PACE + np.log1p(so_far / _SCALE)) ** 2 / (_PACE * rate)
    # f(h) = target has its root where h = log(1 + target + h). One such step from above ends just over it.
    return np.asarray(np.log1p(target + np.log1p(target) + 1))
