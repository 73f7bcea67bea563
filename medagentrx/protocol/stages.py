"""A group-sequential check: the level of each stage, and whether the check goes on after it."""

from collections.abc import Sequence

from medagentrx.criteria.measurement import Measurement
from medagentrx.outcomes.cohort import Cohort
from medagentrx.plan.model import Accrual
from medagentrx.protocol.budget import LEAST_LEVEL
from medagentrx.protocol.records import Observed, Stage
from medagentrx.stats.estimate import upper_tail
from medagentrx.stats.sequential import critical_values

ENOUGH, PLAINLY = 0.5, 3.0
"""An estimate on the wrong side ends a check from this share of its events, or by this many SEs before."""


def information(cohort: Cohort) -> int:
    """The events of the rarest endpoint or, where the outcome is a number, the rows."""
    return len(cohort) if cohort.event_count is None else cohort.event_count


def stage_of(
    accrual: Accrual, overall: float, earlier: Sequence[int], events: int, *, revised: bool = False
) -> Stage:
    """The stage after those with `earlier` events, of a check whose stages share the level `overall`."""

    def last_level(*counts: int) -> float:
        fractions = [count / accrual.max_events for count in sorted({*counts} - {0})]
        return upper_tail(critical_values(overall, fractions, accrual.spending)[-1]) if fractions else 0.0

    level, most = 0.0, max(earlier, default=0)
    if events > most:
        # The boundaries count on the correlation that new patients give. Once old rows have changed it can
        # be lower, so the stage gets just the alpha that is newly spent, which holds for any correlation.
        # Nor can a test that is exact at any size count on it.
        apart = revised or accrual.exact
        level = last_level(events) - last_level(most) if apart else last_level(*earlier, events)
    if level < LEAST_LEVEL and events < accrual.max_events:
        level = 0.0
    return Stage((*earlier, events), accrual.max_events, overall, level, revised)


def measured_at(stage: Stage) -> float:
    """A stage with no alpha to spend cannot pass. It is still measured, since it can fail."""
    return stage.level or (1e-300 if stage.is_last else LEAST_LEVEL)


def goes_on(observed: Observed) -> bool:
    """Whether the check is undecided. No earlier stage's pass is kept, and no early stop is counted on."""
    stage = observed.stage
    if stage is None or stage.is_last:
        return False
    short = [each for each in observed.measurements if each.binding and not each.passed]
    validators = {each.validator for each in observed.findings}
    if any(_hopeless(each, stage, each.check in validators) for each in short):
        return False
    return bool(short) or not stage.level


def _hopeless(measurement: Measurement, stage: Stage, of_validator: bool) -> bool:
    distance, se = measurement.distance, measurement.se
    if distance is None or se is None:
        return False
    if of_validator or measurement.test == "screen":  # these look for faults, and get no second try
        return True
    return distance < 0 and (stage.fraction >= ENOUGH or distance < -PLAINLY * (measurement.scale or se) < 0)
