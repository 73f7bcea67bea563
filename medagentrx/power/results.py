"""What a forecast says."""

from dataclasses import dataclass

from medagentrx.protocol.later_stages import BySize


@dataclass(frozen=True)
class Chance:
    """How likely a test is to pass on this set, and how large a set would be enough."""

    power: float
    """The chance of passing."""
    enough: int | None
    """The events in the whole set (rows, for regression) from which that chance reaches the target.

    None if even `Forecast.most_tried` would not do.
    """


@dataclass(frozen=True)
class ForecastLine:
    """One comparison of the plan, one validator, or all of them together."""

    check: str | None
    metric: str | None
    test: str | None
    vs: str | None
    subgroup: str | None
    threshold: float | None
    equal: Chance
    better: Chance
    untested: float
    """The chance that a subgroup is too small and the plan only warns. It then stops nothing."""
    endpoint: str | None = None


@dataclass(frozen=True)
class Outlook:
    """The check, if its set tells `further_bits` more before it."""

    further_bits: float
    level: float
    """Under `accrual`, the next stage's own."""
    refused: str | None
    """Why the check would not run. Nothing is forecast then."""
    criteria: tuple[ForecastLine, ...]
    together: ForecastLine | None
    equal_by_size: tuple[BySize, ...] = ()
    """Under `accrual`. For a check that is undecided, it is given that it has been so far."""
    better_by_size: tuple[BySize, ...] = ()


@dataclass(frozen=True)
class Forecast:
    """For the custodian alone: every figure depends on the locked labels."""

    rows: int
    events: int | None
    """Of the rarest endpoint; expected, where the set is `resampled`. None for regression."""
    sealed: bool
    resampled: bool
    """False if the forecast is for the very rows that the check would read."""
    surprise_bits: float
    correlation: float
    gain: float
    target: float
    draws: int
    least_tried: int
    most_tried: int
    outlooks: tuple[Outlook, ...]
    not_forecast: tuple[str, ...]
    """Validators that need refits, training data or another cohort. They can only lower the chances."""
    read_sealed: bool = False
    """Whether it was simulated from the sealed rows, because the locked ones are too few."""
    basis: int | None = None
    """The rows of the smallest class that it was simulated from."""
    continues: bool = False
    """Whether it is for the next stage of a check that is undecided."""
    grade: str | None = None
    """The metric that `gain` is in, for a graded task."""
