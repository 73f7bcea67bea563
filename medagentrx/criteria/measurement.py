"""What a criterion returns."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

MAX_SLACK = 50.0


@dataclass(frozen=True)
class Capped:
    """What a test read in place of the plain figures, where its cap changed any row."""

    key: str
    """`clip_scores` or `max_error`."""
    cap: float
    rows: int
    """Those that it changed, for either model."""
    estimate: float
    se: float
    comparator: float | None = None


@dataclass(frozen=True)
class Measurement:
    """One comparison of an estimate with a boundary. It passes when its slack is positive."""

    metric: str
    estimate: float | None = None
    """Candidate minus comparator where there is one, with no cap. None if it could not be estimated."""
    se: float | None = None
    """The sample's SE of the estimate."""
    boundary: float | None = None
    distance: float | None = None
    """How far the estimate lies on the passing side of the boundary; negative on the other."""
    critical: float = 0.0
    """How many SEs that distance must exceed. 0 bounds the point estimate, with no error guarantee."""
    test_se: float | None = None
    """The SE that the test divides by, where that is not `se`: a score test's, the floor, a logit's."""
    df: float | None = None
    check: str = ""
    test: str | None = None
    vs: str | None = None
    comparator: float | None = None
    """The comparator's own value of the metric."""
    subgroup: str | None = None
    threshold: float | None = None
    bounds: tuple[float, ...] | None = None
    binding: bool = True
    """False for a test that was not run, such as that of a subgroup too small to screen."""
    note: str | None = None
    endpoint: str | None = None
    """The class, the label or the horizon. None for a task's only endpoint, whole rows or an average."""
    average: str | None = None
    rate: float | None = None
    specificity: float | None = None
    capped: Capped | None = None

    @property
    def is_screen(self) -> bool:
        """Whether it bounds the estimate alone, and so has no error guarantee."""
        return self.test in ("screen", "within", "strict_gate", "relaxed_gate")

    @property
    def identity(self) -> tuple[object, ...]:
        """What tells it from the other measurements of its criterion."""
        return self.metric, self.vs, self.subgroup, self.threshold, self.endpoint

    @property
    def scale(self) -> float | None:
        """The standard error that the test uses: `test_se` where there is one, else `se`."""
        return self.se if self.test_se is None else self.test_se

    @property
    def estimable(self) -> bool:
        """Whether the data gave both an estimate and a standard error."""
        return self.distance is not None and self.scale is not None

    def slack_at(self, distance: float | None) -> float:
        """The slack that `distance` would have with this measurement's SE and critical value."""
        if distance is None or self.scale is None:
            return -MAX_SLACK
        if self.scale == 0:
            return MAX_SLACK if distance > 0 else -MAX_SLACK
        slack = float(distance / self.scale - self.critical)
        return -MAX_SLACK if math.isnan(slack) else max(-MAX_SLACK, min(MAX_SLACK, slack))

    @property
    def slack(self) -> float:
        """By how many standard errors the test was passed. Below 0, by how many it was missed."""
        return self.slack_at(self.distance)

    @property
    def passed(self) -> bool:
        """Whether the slack is above 0. Exactly 0 fails."""
        return self.slack > 0

    def to_json(self) -> dict[str, Any]:
        """The fields, with `slack`, `passed` and `screen` worked out, as `--json` prints them."""
        worked_out = {"slack": self.slack, "passed": self.passed, "screen": self.is_screen}
        return {**vars(self), "capped": self.capped and vars(self.capped), **worked_out}


def on_or_inside(distance: float) -> float:
    """A distance for a bound that includes its end point, where exactly 0 must pass."""
    return distance or 1e-12


class Severity(StrEnum):
    """How grave a finding is, from least to most. A plan's `fail_at` says which ones fail."""

    INFO = "INFO"
    LOW = "LOW"
    MEDIUM = "MEDIUM"
    BLOCKER = "BLOCKER"

    def reaches(self, other: "Severity") -> bool:
        """Whether this is at least as grave as `other`."""
        order = list(Severity)
        return order.index(self) >= order.index(other)


@dataclass(frozen=True)
class Finding:
    """What a validator saw and what to do about it. `figures` is plain JSON, with no row-level data."""

    severity: Severity
    summary: str
    advice: str = ""
    figures: Mapping[str, Any] = field(default_factory=dict)
    validator: str = ""


@dataclass(frozen=True)
class Assessment:
    """All that one criterion found: its measurements and, from a validator, a finding in words."""

    measurements: tuple[Measurement, ...]
    finding: Finding | None = None
