"""The units that a plan's criteria are made of."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar

from medagentrx.criteria.measurement import Assessment, Finding, Severity
from medagentrx.data.trial import Screening, Trial
from medagentrx.plan.model import Plan


@dataclass(frozen=True)
class Needs:
    """The inputs that a criterion reads. Only these are loaded, pinned and kept as evidence."""

    keys: tuple[str, ...] = ()
    """Columns of the test set, as text."""
    features: tuple[str, ...] = ()
    """Columns of the test set, as numbers where they are numbers."""
    all_features: bool = False
    """Every feature of the test set."""
    training_keys: tuple[str, ...] = ()
    training_features: bool = False
    training_labels: bool = False
    training_scores: bool = False
    controls: tuple[str, ...] = ()
    """Further score columns of the candidate's table."""
    secondary_holdout: bool = False

    @classmethod
    def of_all(cls, parts: Iterable["Needs"]) -> "Needs":
        """The union of several needs, with each column named once."""
        merged: dict[str, Any] = {field.name: field.default for field in fields(cls)}
        for part in parts:
            for name, so_far in merged.items():
                more = getattr(part, name)
                merged[name] = (
                    (so_far or more) if isinstance(so_far, bool) else tuple(dict.fromkeys((*so_far, *more)))
                )
        return cls(**merged)

    def without(self, columns: Collection[str]) -> "Needs":
        """The same, less these keys and features of the test set."""
        keys, features = (tuple(n for n in part if n not in columns) for part in (self.keys, self.features))
        return replace(self, keys=keys, features=features)

    @property
    def manifest(self) -> bool:
        """Whether a submission must bring a manifest, the table of its training rows."""
        return (
            bool(self.training_keys) or self.training_features or self.training_labels or self.training_scores
        )


class Criterion(ABC):
    """Reads test labels. It must be a pure function of its trial, so that a replay gets the same."""

    check: str
    """The id under which it fails."""
    needs: Needs = Needs()
    in_looks: bool = True
    """False leaves it to formal checks."""

    def prepare(self, screening: Screening) -> None:  # noqa: B027
        """Work out ahead whatever grows with the manifest, and keep it with `screening.training.remember`.

        A server calls this before it starts a look's padded time. `measure` must not count on that.
        """

    @abstractmethod
    def measure(self, trial: Trial, level: float) -> Assessment:
        """At least one measurement. `level` is one-sided. Raising counts as failing."""


class _Named:
    """What a plan names with `validator:`. Override `configure` to derive `needs` from the settings."""

    name: ClassVar[str]
    settings_schema: ClassVar[Mapping[str, Any]] = {}
    """A JSON Schema for each setting, by name. One without a `default` is required."""
    tasks: ClassVar[tuple[str, ...]] = ("binary",)
    """The names of those that it serves."""

    def __init__(self, settings: Mapping[str, Any], plan: Plan, fail_at: Severity) -> None:
        self.check = self.name
        self.settings, self.plan, self.fail_at = settings, plan, fail_at
        self.configure()

    def configure(self) -> None:
        """Raise `ValueError`, with the fix, for settings that fit their schemas but cannot work."""


class Validator(_Named, Criterion):
    """Gives a finding, and a lowest slack that is positive just when the finding is below `fail_at`."""

    weighted: ClassVar[bool] = False
    """Whether it allows for `trial.cohort.weights`. If not, a plan with `weight_by` cannot name it."""


class LabelFreeValidator(_Named, ABC):
    """Never sees test labels. It runs first, and a finding that fails is told to the agent in full."""

    needs: Needs = Needs()
    in_looks: bool = True

    @abstractmethod
    def inspect(self, screening: Screening) -> Finding:
        """May raise `InputError` for a submission that it cannot judge. That spends no look."""
