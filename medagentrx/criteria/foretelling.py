"""What a few locked rows say of a formal check that will read many sealed ones.

Each test keeps its estimate, and is asked only for the distance that it will need on the check's rows. The
estimates are noisier than the check's will be, and a good model must clear all of them at once. So the
least sure tests get an allowance: just enough for a model that the check would pass to hear yes two times
in three. This has no error guarantee, and so decides no release.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, ndtri

from medagentrx.criteria.measurement import Measurement
from medagentrx.criteria.metrics import METRICS
from medagentrx.criteria.metrics.calibration import Miscalibration
from medagentrx.criteria.protocol import Validator
from medagentrx.criteria.suite import Measured, Suite
from medagentrx.outcomes.trial import Trial
from medagentrx.stats.arrays import Floats
from medagentrx.stats.estimate import critical_value, upper_tail

_GOOD_HEARS_YES = 2 / 3
"""Above the half that is promised, since the answer's noise and the error of each SE take some of it."""
_POWER = float(ndtri(0.8))
"""A good model is taken to clear each of the check's tests by at least so many of its SEs."""
_BAD_FALLS_SHORT = float(ndtri(0.9))
"""By so many SEs, a model that loses twice the margin still misses a test of all patients."""
_SURE = np.linspace(0, 3, 601)


@dataclass(frozen=True)
class _Test:
    """One test, in the units of its distance."""

    at_check: Measurement
    spread: float
    """The SE of the estimate on the locked rows."""
    room: float
    """By how much a good model clears the check's demand."""
    most: float
    """The largest allowance."""
    sides: int

    def allowance(self, sure: float) -> float:
        """What it takes for a good model to clear it by `sure` SEs of the locked rows."""
        return min(max(sure * self.spread - self.room, 0.0), self.most)

    def chances(self) -> Floats:
        """That a good model passes it, at each of `_SURE`."""
        cleared = np.clip(_SURE * self.spread, self.room, self.room + self.most) / self.spread
        return np.asarray(1 - self.sides * ndtr(-cleared))


def _at_check(each: Measurement, growth: float) -> Measurement:
    assert each.scale is not None
    critical = each.critical
    if critical and each.df:
        critical = critical_value(upper_tail(critical, each.df), (each.df + 1) * growth - 1)
    return replace(each, test_se=each.scale / math.sqrt(growth), critical=critical)


def _test_of(each: Measurement, growth: float) -> _Test | None:
    if not (each.binding and each.estimable and each.scale):
        return None
    at_check = _at_check(each, growth)
    needed = at_check.critical * (at_check.scale or 0.0)
    # Against a fixed value, the distance may be on a logit's scale, as only `scale` is.
    spread = (each.capped.se if each.capped else each.se or 0.0) if each.vs else each.scale
    spread = max(spread, 1e-12)
    margin = abs(each.boundary or 0.0) if each.test in ("non_inferiority", "screen") else 0.0
    most = math.inf
    if margin and not each.subgroup:
        most = max(margin + needed - _BAD_FALLS_SHORT * spread, 0.0)
    two_sided = each.bounds or issubclass(METRICS[each.metric], Miscalibration)
    room = max(margin - needed, _POWER * spread / math.sqrt(growth))
    return _Test(at_check, spread, room, most, 2 if two_sided else 1)


def foretell(suite: Suite, trial: Trial, level: float, rows: int, measured: Measured) -> Measured:
    """What the suite `measured` on that trial, with each slack as a check of so many `rows` would have it.

    A validator's finding stands as it is, since only its author knows how it changes with more rows.
    """
    growth = rows / len(trial.cohort)
    places = [place for place, each in enumerate(suite.criteria) if not isinstance(each, Validator)]
    own = Suite(suite.plan, tuple(suite.criteria[place] for place in places), ())
    grown = own.measure(replace(trial, stands_for=rows, foretells=True), level)
    tests = {id(each): test for each in grown.measurements if (test := _test_of(each, growth))}

    # As if the tests were independent. They mostly go together, which only helps a good model.
    together = np.prod([np.ones_like(_SURE), *(each.chances() for each in tests.values())], axis=0)
    sure = float(np.interp(_GOOD_HEARS_YES, together + 1e-9 * _SURE, _SURE))

    def allowed(each: Measurement) -> Measurement:
        if (test := tests.get(id(each))) is None:
            return each
        at_check = test.at_check
        return replace(at_check, critical=at_check.critical - test.allowance(sure) / (at_check.scale or 1.0))

    assessments = list(measured.assessments)
    for place, found in zip(places, grown.assessments, strict=True):
        assessments[place] = found and replace(found, measurements=tuple(map(allowed, found.measurements)))
    return Measured(tuple(assessments))
