"""What a run of the monitor gives away, by chances that are fixed from no label.

Any chances keep a release valid. These keep silence cheap, and leave a check after an alarm some power.
"""

import math

from medagentrx.answers import chance

_FIRST, _FURTHER = 0.05, 0.15
"""The chance that a run raises an alarm, without one standing and with one."""
_EACH_MORE = 0.25
_GAP = 0.005


def bits(quiet: int, raised: int, *, standing: bool, gap: bool) -> float:
    """For naming `raised` of the charts that were `quiet`, and for whether a batch had no known outcome.

    Given any alarm, each further one is a quarter as likely, and all choices of as many are equally so.
    """
    told = chance.bits(_GAP, gap)
    if quiet:
        told += chance.bits(_FURTHER if standing else _FIRST, raised > 0)
    if raised:
        so_many = _EACH_MORE ** (raised - 1) * (1 - _EACH_MORE) / (1 - _EACH_MORE**quiet)
        told += math.log2(math.comb(quiet, raised)) - math.log2(so_many)
    return told
