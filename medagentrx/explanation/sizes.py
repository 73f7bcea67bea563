"""How many patients a check read, and how many an equally good model would need.

The forecast scales the check's own standard errors. It never uses the estimate, which is mostly noise
just when the question is asked.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from medagentrx.criteria.measurement import Measurement
from medagentrx.criteria.metrics import METRICS
from medagentrx.errors import LedgerError
from medagentrx.outcomes.graded import GradedTask
from medagentrx.outcomes.trial import Trial
from medagentrx.plan.model import Plan
from medagentrx.protocol.evidence.loader import Fetch, Loader
from medagentrx.protocol.evidence.references import Inputs
from medagentrx.stats.estimate import critical_value, upper_tail
from medagentrx.stats.gaffke import usual_gap

TARGET = 0.8
"""The chance of passing at which a set counts as large enough."""
CALIBRATED = {"calibration_slope": 1.0, "calibration_intercept": 0.0, "observed_over_expected": 1.0}
"""The value of each measure of calibration where risks come true."""

_STEP, _STEPS = 1.04, 250
_TOO_SMALL = re.compile(r"too small: (\d+) \w+(?: and (\d+) non-events)?, where the plan asks for (\d+)")


@dataclass(frozen=True)
class Size:
    """The rows that were read, and the events of the endpoint that has fewest."""

    rows: int
    events: int | None

    @classmethod
    def of(cls, trial: Trial) -> "Size":
        """That of a trial's cohort."""
        return cls(len(trial.cohort), trial.cohort.event_count)


@dataclass(frozen=True)
class Need:
    """The chance that an equally good model passes on this set, and by what factor the set must grow."""

    chance: float
    growth: float
    at_least: bool
    """Whether some test that lacked patients could not be forecast, so that more may be needed."""


def outcomes_and_scores(inputs: Inputs, plan: Plan, fetch: Fetch) -> Trial:
    """An entry's trial without its features and refits, which can be large."""

    def bare(part: Inputs) -> Inputs:
        strata = {name: digest for name, digest in part.test_set.keys.items() if name in plan.strata}
        rows = replace(part.test_set, keys=strata, features={}, other_features={})
        return replace(
            part,
            test_set=rows,
            controls={},
            manifest=None,
            secondary=None,
            validation=None,
            uncorrected=None,
            people=None,
        )

    return Loader(plan).trial(fetch, inputs.each_part(bare))


def size_read(inputs: Inputs, plan: Plan, fetch: Fetch) -> Size | None:
    """The size of an entry's set. None if its evidence cannot be read, which must hide no verdict."""
    try:
        return Size.of(outcomes_and_scores(inputs, plan, fetch))
    except (LedgerError, OSError):
        return None


def chance_if_equal(each: Measurement, growth: float, level: float, plan: Plan) -> float | None:
    """The chance of this test on `growth` times the rows, for a model as good as its comparator.

    For calibration it is that of a model whose risks come true. None for a test that has no such model.
    """
    if each.scale is None or each.se is None or each.estimate is None:
        return None
    if each.test == "non_inferiority" and each.boundary:
        rooms = [abs(each.boundary)]
    elif each.metric in CALIBRATED and each.bounds and len(each.bounds) == 2:
        rooms = [CALIBRATED[each.metric] - each.bounds[0], each.bounds[1] - CALIBRATED[each.metric]]
    else:
        return None
    if min(rooms) <= 0:
        return None
    se, scale = each.se / math.sqrt(growth), each.scale / math.sqrt(growth)
    if isinstance(plan.outcome, GradedTask) and each.df and plan.clusters_are != "sites":
        patients = (each.df + 1) * growth
        scale = usual_gap(patients, se * math.sqrt(patients), level) / each.critical
    elif each.vs and each.scale > each.se and (floor := _floor_of(each, plan)):
        # On few rows the floor is set by a loss that leaves no trace, which shrinks as 1/n. The plain floor
        # also has a term that shrinks as the root, and follows from the first: see `Hypothesis._floor`.
        root = math.sqrt(rooms[0] * each.scale * critical_value(level) / -math.log(level))
        scale = math.sqrt(se**2 + (each.scale**2 - each.se**2) / growth**2)
        if floor == "plain":
            scale = max(se, min(root, each.scale) / math.sqrt(growth), each.scale / growth)
    spares = (room - each.critical * scale for room in rooms)
    return max(1 - sum(upper_tail(spare / se) if se else float(spare <= 0) for spare in spares), 0.0)


def _floor_of(each: Measurement, plan: Plan) -> str | None:
    kind = METRICS.get(each.metric)
    if kind is None or not (plan.se_floor or kind.always_floored):
        return None
    if each.metric in ("sensitivity_at_threshold", "specificity_at_threshold"):  # these have a score test
        return None
    return "adaptive" if plan.adaptive_floor and not kind.always_floored else "plain"


def with_enough_patients(binding: Sequence[Measurement], level: float, plan: Plan) -> list[bool]:
    """For each test, whether a want of patients is no excuse for failing it.

    An equal model fails one of many tests by chance, so each must be surer the more there are.
    """
    chances = [chance_if_equal(each, 1, level, plan) for each in binding]
    known = [each for each in chances if each is not None]
    least = 0.0 if math.prod(known) >= TARGET else TARGET ** (1 / len(known))
    return [each is not None and each >= least for each in chances]


def need_of(measurements: Sequence[Measurement], level: float, plan: Plan) -> Need | None:
    """What all the tests together need. They are taken as independent, which errs on the large side."""
    binding = {identity(each): each for each in measurements if each.binding}.values()
    known = [each for each in binding if chance_if_equal(each, 1, level, plan) is not None]
    unknown = [each for each in binding if not each.passed and each not in known]
    drop = plan.subgroups.max_drop if plan.subgroups else 0.0
    # A group that is only screened today is tested in full once it is large enough.
    later = [
        replace(each, test="non_inferiority", boundary=drop, critical=critical_value(level))
        for each in binding
        if each.test == "screen"
    ]

    def chance(growth: float) -> float:
        tests = (*known, *(each for each in later if growth >= _growth_to_be_tested(each)))
        return math.prod(chance_if_equal(e, growth, level, plan) or 0.0 for e in tests)

    least = max((_growth_to_be_tested(each) for each in unknown), default=1.0)
    tried = (least * _STEP**n for n in range(_STEPS))
    growth = next((each for each in tried if chance(each) >= TARGET), math.inf)
    return Need(chance(1) * (least == 1), growth, bool(unknown)) if 1 < growth < math.inf else None


def identity(each: Measurement) -> object:
    """The same for two tests that are one, as when the previous model is also the first or the best."""
    return each.metric, each.subgroup, each.endpoint, each.threshold, each.boundary, each.estimate, each.se


def counts_in(note: str | None) -> list[int]:
    """The events and non-events, or the rows, of a group that its note calls too small. Else none."""
    found = _TOO_SMALL.match(note or "")
    return [int(size) for size in found.groups()[:2] if size] if found else []


def _growth_to_be_tested(each: Measurement) -> float:
    if (found := _TOO_SMALL.match(each.note or "")) is None:
        return 1.0
    return int(found[3]) / max(min(counts_in(each.note)), 1)
