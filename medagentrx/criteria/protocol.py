"""The units that a plan's criteria are made of."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar

from medagentrx.criteria.measurement import Assessment, Finding, Severity
from medagentrx.outcomes.trial import Screening, Trial
from medagentrx.plan.model import Plan


@dataclass(frozen=True)
class Needs:
    """The inputs that a criterion reads. Only these are loaded, pinned and kept as evidence."""

    keys: tuple[str, ...] = ()
    """Columns of the test set, as text: `trial.cohort.rows.keys`, or `trial.cohort.strata(column)`."""
    features: tuple[str, ...] = ()
    """Columns of the test set, in `trial.cohort.rows.features`: floats with NaN, or Arrow text with nulls."""
    all_features: bool = False
    """Every feature of the test set."""
    training_keys: tuple[str, ...] = ()
    """This and the next three are parts of the manifest, in `trial.training`."""
    training_features: bool = False
    training_labels: bool = False
    training_scores: bool = False
    controls: tuple[str, ...] = ()
    """Further score columns of the candidate's table, in `trial.controls`.

    `run_controls` makes those named `shuffled_label_001` or `randomized_feature_001`, and upwards.
    """
    secondary_holdout: bool = False
    """The second cohort, in `trial.secondary`, which is a trial of its own."""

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
    """Gives a finding, and a lowest slack that is positive just when the finding is below `fail_at`.

    Set these on your class:

    - `name`: what plans call it, and the check id under which it fails.
    - `settings_schema`: a JSON Schema for each setting. One without a `default` is required.
    - `tasks`: the names of those that it serves, `("binary",)` by default. A plan of another task cannot name
      it.
    - `needs`: the inputs that it reads. Set it in `configure()` if it depends on the settings. That runs
      once, with `self.settings`, `self.plan` and `self.fail_at` set.
    - `in_looks`: False leaves it to formal checks.

    Then write `measure(trial, level)`, which gives an `Assessment` with a `Finding` and at least one
    `Measurement`. The labels are `trial.cohort.y`, and the scores `trial.candidate.values`. Under
    `cluster_by`, `trial.cohort.clusters` numbers each row's cluster.

    For survival, multiclass and multilabel, loop over `trial.endpoints`. Each is a binary trial for the
    horizon, class or label in its `cohort.name`, which you pass on as the measurement's `endpoint`. Weigh its
    rows by `cohort.whole.design.weights`, which are 0 where the outcome is unknown. These tasks have no
    `training_labels`, `training_scores` or `controls`.
    """

    weighted: ClassVar[bool] = False
    """Whether it allows for `trial.cohort.weights`. If not, a plan with `weight_by` cannot name it."""


class LabelFreeValidator(_Named, ABC):
    """Never sees test labels. It runs first, and a finding that fails is told to the agent in full.

    It has the `name`, `settings_schema`, `tasks`, `needs`, `in_looks` and `configure` of a `Validator`.
    """

    needs: Needs = Needs()
    in_looks: bool = True

    @abstractmethod
    def inspect(self, screening: Screening) -> Finding:
        """May raise `InputError` for a submission that it cannot judge. That spends no look."""
