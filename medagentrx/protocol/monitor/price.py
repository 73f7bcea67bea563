"""What a run of the monitor gives away, by chances that are fixed from no label.

Any chances keep a release valid. These keep silence cheap, and leave a check after an alarm some power.
"""

import math
from collections.abc import Collection, Sequence

from medagentrx.protocol.answers import chance
from medagentrx.protocol.monitor.charts import Chart, Key

_FIRST, _FURTHER = 0.05, 0.15
"""The chance that a run raises an alarm, without one standing and with one."""
_EACH_MORE = 0.25
_GAP = 0.005


def told(charts: Sequence[Chart], earlier: Collection[Key], *, gap: bool) -> tuple[tuple[int, ...], float]:
    """The places of the charts whose alarm a run tells, and its bits. `earlier` runs told of those charts.

    One fault trips the charts of many subgroups, and to name them all would use up the set. So a run names a
    subgroup only while the same chart of all patients is silent, and then only the highest. The rest wait.
    """
    whole = [place for place, each in enumerate(charts) if each.subgroup is None]
    quiet = [place for place in whole if charts[place].key not in earlier]
    raised, standing = [place for place in quiet if charts[place].alarm_at], len(quiet) < len(whole)
    cost = chance.bits(_GAP, gap) + bits(len(quiet), len(raised), standing=standing)

    silent = {charts[place].key[:2] for place in quiet if place not in raised}
    unnamed = [n for n, c in enumerate(charts) if c.subgroup and c.key[:2] in silent and c.key not in earlier]
    alarmed = sorted((n for n in unnamed if charts[n].alarm_at), key=lambda n: charts[n].value)
    highest = {charts[place].key[:2]: place for place in alarmed}
    cost += bits(len(unnamed), len(highest), standing=bool(earlier))
    return tuple(sorted((*raised, *highest.values()))), cost


def bits(quiet: int, raised: int, *, standing: bool) -> float:
    """For naming `raised` of the charts that were `quiet`.

    Given any alarm, each further one is a quarter as likely, and all choices of as many are equally so.
    """
    cost = chance.bits(_FURTHER if standing else _FIRST, raised > 0) if quiet else 0.0
    if raised:
        so_many = _EACH_MORE ** (raised - 1) * (1 - _EACH_MORE) / (1 - _EACH_MORE**quiet)
        cost += math.log2(math.comb(quiet, raised)) - math.log2(so_many)
    return cost
