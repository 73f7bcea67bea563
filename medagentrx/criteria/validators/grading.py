"""From cut points to a severity and a slack that cannot disagree, whatever the plan's `fail_at`."""

from collections.abc import Mapping
from dataclasses import replace

from medagentrx.criteria.measurement import Measurement, Severity, on_or_inside

DIGITS = 12


def below(metric: str, estimate: float, se: float, boundary: float) -> Measurement:
    """Passes short of the boundary. Rounding lets 0.55 - 0.5 meet a cut point of 0.05, as on paper."""
    return Measurement(metric, estimate, se, boundary, round(boundary - estimate, DIGITS))


def up_to(metric: str, estimate: float, se: float, boundary: float) -> Measurement:
    """Passes on the boundary too."""
    distance = on_or_inside(round(boundary - estimate, DIGITS))
    return replace(below(metric, estimate, se, boundary), distance=distance)


def any_of(*ways: Measurement) -> Measurement:
    """Passes if one of them does."""
    return max(ways, key=lambda each: each.slack)


def all_of(*parts: Measurement) -> Measurement:
    """The part with the least slack, which passes only if every part does."""
    return min(parts, key=lambda each: each.slack)


def graded(cuts: Mapping[Severity, Measurement], fail_at: Severity) -> tuple[Severity, Measurement]:
    """`cuts` holds, for each severity, what must pass to avoid it. It must include BLOCKER.

    Returns the worst severity reached, and the nearest of the cuts that would fail the candidate.
    """
    reached = [severity for severity in Severity if severity in cuts and not cuts[severity].passed]
    deciding = all_of(*(cut for severity, cut in cuts.items() if severity.reaches(fail_at)))
    return reached[-1] if reached else Severity.INFO, deciding


def shown(value: float) -> float:
    """A figure for reports."""
    return round(float(value), 6)
