"""What an undecided check may expect of its later stages, from its standard errors and not its estimates.

Each test's estimate is taken to move as a Brownian motion in the events (Lan and Wittes, 1988). That needs no
row, so every page and every undecided check can afford it.
`docs/guides/custodian/power.md` gives its accuracy.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from medagentrx.criteria.hypotheses import traceless_loss
from medagentrx.criteria.label_free.verdict import Verdict
from medagentrx.criteria.measurement import Measurement
from medagentrx.criteria.metrics import METRICS
from medagentrx.criteria.metrics.calibration import Miscalibration
from medagentrx.criteria.metrics.grades import MeanOfGrades
from medagentrx.outcomes.candidates import AUROC_GAIN, GRADE_GAIN, MSE_GAIN
from medagentrx.plan.model import Accrual, Plan
from medagentrx.protocol.budget import LEAST_LEVEL
from medagentrx.protocol.records import Result, Stage
from medagentrx.protocol.stages import ENOUGH, PLAINLY, measured_at, stage_of
from medagentrx.stats.estimate import critical_value, upper_tail
from medagentrx.stats.gaffke import usual_gap
from medagentrx.stats.sequential import critical_values

_STEPS, _PATHS, _FEWEST_PATHS = 5, 10_000, 100
_REACH = 4.0
"""About how many SDs the most harmed row lies out, which the adaptive floor reads."""


@dataclass(frozen=True)
class BySize:
    """The chance that a check under `accrual` has passed by the time that it has read so many events."""

    events: int
    """Of the rarest endpoint. Rows, for regression."""
    chance: float


@dataclass(frozen=True)
class Ahead:
    """For a model as good as the previous one, given that its check is undecided so far."""

    sizes: tuple[BySize, ...]
    """Empty if no test compares two models, or if such a model would hardly ever be undecided still."""
    gain: float = 0.0
    """By how much it is taken to be better instead, where the plan asks for superiority."""


def stages_ahead(accrual: Accrual, overall: float, earlier: Sequence[int], ready: int = 0) -> list[Stage]:
    """Those at `earlier` events, one at the events that are `ready`, and one at each fifth of the most."""
    counts, most = sorted({*earlier, max((*earlier, ready))} - {0}), accrual.max_events
    reached = max(counts, default=0)
    counts += [size for step in range(1, _STEPS) if (size := most * step // _STEPS) > reached + most / 20]
    counts += [most] * (reached < most)
    if accrual.exact:
        return [stage_of(accrual, overall, counts[:place], count) for place, count in enumerate(counts)]
    levels = map(upper_tail, critical_values(overall, [count / most for count in counts], accrual.spending))
    return [
        Stage(
            tuple(counts[: place + 1]), most, overall, level * (level >= LEAST_LEVEL or counts[place] >= most)
        )
        for place, level in enumerate(levels)
    ]


def chances_after(result: Result, plan: Plan) -> Ahead | None:
    """None unless the check is undecided. Only its tests against another model count, as if independent."""
    if result.verdict != Verdict.UNDECIDED or not (last := result.stage) or not plan.accrual:
        return None
    compared = ("non_inferiority", "superiority")
    validators = {each.validator for each in result.observed.findings}
    tests = [m for m in result.observed.measurements if m.test in compared and m.check not in validators]
    tests = [m for m in tests if m.binding and m.estimable]
    gains = {m.metric: _usual_gain(m) for m in tests if m.test == "superiority"}
    if not tests or not last.events[-1] or not all(gains.values()):
        return Ahead(())
    stages, rng = stages_ahead(plan.accrual, last.overall, last.events), np.random.default_rng(0)
    growth = np.array([stage.events[-1] for stage in stages]) / last.events[-1]
    late = np.array([stage.fraction >= ENOUGH for stage in stages])
    passes, fails = np.tile([stage.level > 0 for stage in stages], (_PATHS, 1)), np.zeros(1, bool)

    # `previous`, `anchor` and `best` are often one model, whose tests are then one.
    for each in {(m.metric, m.boundary, m.estimate, m.se): m for m in tests}.values():
        steps = rng.standard_normal(passes.shape) * np.sqrt(np.diff(growth, prepend=0))
        distances = _room(each, tests, gains) + _se_of(each) * steps.cumsum(axis=1) / growth
        critical, scale = np.array([_test_at(each, plan, last, stage) for stage in stages]).T
        passes &= distances > critical * scale
        fails = fails | (distances < np.where(late, 0, -PLAINLY * scale))

    ends = passes | fails
    ends[:, -1] = True
    end, over = ends.argmax(axis=1), int((growth <= 1).sum())
    counted = end >= over
    if counted.sum() < _FEWEST_PATHS:
        return Ahead(())
    passed = np.bincount(end[counted & passes[np.arange(_PATHS), end]], minlength=len(stages)).cumsum()
    sizes = (
        BySize(s.events[-1], round(float(n / counted.sum()), 2)) for s, n in zip(stages, passed, strict=True)
    )
    return Ahead(tuple(sizes)[over:], max(gains.values(), default=0.0))


def _se_of(test: Measurement) -> float:
    """An error of calibration has one close bound, that of the models' difference. It decides for equals."""
    if issubclass(METRICS[test.metric], Miscalibration):
        return min(test.se or 0.0, test.scale or 0.0)
    return test.se or 0.0


def _usual_gain(test: Measurement) -> float:
    """That of the better model in `plan power`, or 0 for a metric that has none."""
    if issubclass(kind := METRICS[test.metric], MeanOfGrades):
        return GRADE_GAIN * kind.higher_is_better
    return {"auroc": AUROC_GAIN, "mse": MSE_GAIN * (test.comparator or 0.0)}.get(test.metric, 0.0)


def _room(test: Measurement, tests: Sequence[Measurement], gains: dict[str, float]) -> float:
    """How far the good model truly lies on the passing side. `previous` may trail another comparator."""
    own = test.metric, test.subgroup, test.threshold, test.endpoint
    same = (m for m in tests if m.vs == "previous" and (m.metric, m.subgroup, m.threshold, m.endpoint) == own)
    lead = (next(same, test).comparator or 0.0) - (test.comparator or 0.0)
    sign = 1 if METRICS[test.metric].higher_is_better else -1
    return gains.get(test.metric, 0.0) + sign * (lead - (test.boundary or 0.0))


def _test_at(test: Measurement, plan: Plan, last: Stage, stage: Stage) -> tuple[float, float]:
    """About the critical value and the floored SE that the test would have at that stage."""
    growth, level = stage.events[-1] / last.events[-1], measured_at(stage)
    se, sites = _se_of(test) / math.sqrt(growth), plan.clusters_are == "sites"
    # New patients come from the same sites, and the floor counts the patients.
    df = math.inf if test.df is None else test.df if sites else max((test.df + 1) * growth - 1, 1)
    units = stage.events[-1] if sites or test.df is None else df + 1
    critical, threshold = critical_value(level, df), math.nan if test.threshold is None else test.threshold
    if issubclass(METRICS[test.metric], MeanOfGrades):
        return critical, max(se, usual_gap(units, se * math.sqrt(units), level) / critical)
    metric = METRICS[test.metric](
        threshold, macro=bool(test.average), clip=plan.clip_scores, max_error=plan.max_error
    )
    worst = metric.worst_loss(plan.outcome)
    if worst is None or not (plan.se_floor or metric.always_floored):
        return critical, se
    if plan.adaptive_floor and not metric.always_floored:
        reach = _REACH / math.sqrt(units)
        floor = se * math.sqrt(1 + critical * reach / 2 + reach**2)
    else:
        margin = min(abs(test.boundary or 0.0), worst) * (test.test == "non_inferiority")
        floor = math.sqrt(margin * (worst - margin) / units)
    counted = not sites or test.metric == plan.outcome.usual_metric
    return critical, max(se, floor, counted * traceless_loss(worst, units, level) / critical)
