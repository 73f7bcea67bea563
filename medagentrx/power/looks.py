"""How often a look that foretells the check would say yes, to a good model and to a bad one."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from medagentrx.criteria.foretelling import foretell
from medagentrx.criteria.measurement import Measurement
from medagentrx.criteria.suite import Suite
from medagentrx.outcomes.trial import Trial
from medagentrx.protocol.answers.chance import laplace_cdf
from medagentrx.protocol.answers.thresholdout import DEFAULT_NOISE_SCALE

_LEAST_FOR_GOOD, _MOST_FOR_BAD = 0.55, 0.18
"""A half and a fifth, with room for the error of a short simulation."""


@dataclass(frozen=True)
class LookRates:
    """The chances of a yes. `bad` is for a model that also loses twice the first criterion's margin."""

    good: float
    bad: float

    @property
    def are_enough(self) -> bool:
        """Whether both are as a look promises."""
        return self.good >= _LEAST_FOR_GOOD and self.bad <= _MOST_FOR_BAD


def look_rates(suite: Suite, trials: Iterable[Trial], rows: int) -> LookRates:
    """From trials of a good model on sets like the locked one, for a check of so many `rows`."""
    level, slacks = suite.plan.look_level, []
    for trial in trials:
        found = foretell(suite, trial, level, rows, suite.measure(trial, level))
        first = found.assessments[0].measurements if found.assessments[0] else ()
        slacks.append((found.slack, min(found.slack, *map(_if_worse, first))))
    good, bad = laplace_cdf(np.array(slacks), DEFAULT_NOISE_SCALE).mean(axis=0)
    return LookRates(float(good), float(bad))


def _if_worse(each: Measurement) -> float:
    """With no margin, as under superiority, no loss is named and so none counts."""
    if each.test != "non_inferiority" or each.distance is None:
        return each.slack_at(None)
    return each.slack_at(each.distance - 2 * abs(each.boundary or 0.0))
