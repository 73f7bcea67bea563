"""A task: what the outcome is, which columns hold it, and which yes/no questions it puts to a model."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from medagentrx.errors import InputError
from medagentrx.outcomes.predictions import Predictions
from medagentrx.stats.arrays import Bools, Floats
from medagentrx.stats.influence import Skill
from medagentrx.tables.columns import Text
from medagentrx.tables.events import is_ones_alone
from medagentrx.tables.table import Table, plain
from medagentrx.tables.values import blank_rows, probabilities_of

MAX_ENDPOINTS = 100
PAST_BELIEF = 1e-4
"""A batch whose outcomes are less likely than this, if it is coded as the study is, raises a question."""

ENDPOINT_METRICS = (
    *("auroc", "average_precision", "brier", "log_loss", "mse", "mae", "net_benefit"),
    *("sensitivity_at_threshold", "specificity_at_threshold", "ppv_at_threshold", "npv_at_threshold"),
    *("ppv_at_rate", "sensitivity_at_rate", "sensitivity_at_specificity"),
    *("calibration_slope", "calibration_intercept", "observed_over_expected", "ece"),
    *("mean_risk_error", "slope_error"),
    *("patient_sensitivity_at_threshold", "patient_specificity_at_threshold"),
)
"""Those that any yes/no endpoint has."""

USUAL_LABELS = ("label", "y", "outcome", "target", "truth")
USUAL_SCORES = ("score", "prediction", "pred", "y_pred", "probability", "prob", "proba", "y_prob", "risk")


@dataclass(frozen=True, eq=False)
class FollowUp:
    """How long each row was followed, for an endpoint that asks about an event by `horizon`."""

    time: Floats
    censored: Bools
    events: Bools
    """The event of interest, at any time."""
    horizon: float


@dataclass(frozen=True, eq=False)
class Endpoint:
    """One yes/no question. Where `known` is false, `y` is 0 and the row has no weight."""

    name: str
    y: Floats
    known: Bools | None = None
    follow_up: FollowUp | None = None


@dataclass(frozen=True)
class Task(ABC):
    """Outcomes and scores are arrays with a row for each case, laid out as the task chooses.

    To add a task, add a module to `outcomes/tasks/`. `tests/tasks/test_conformance.py` then tests it.
    """

    name: ClassVar[str]
    imagined_as: ClassVar[str]
    """How the power forecast imagines models that do not exist yet: a key of `candidates.KINDS`."""
    outcome_schema: ClassVar[Mapping[str, Any]] = {}
    """A JSON Schema for each key of the plan's `outcome`. One without a `default` is required."""
    metrics: ClassVar[tuple[str, ...]] = ENDPOINT_METRICS
    row_metrics: ClassVar[tuple[str, ...]] = ()
    """Those of `metrics` that are taken over whole rows, not for each endpoint."""
    usual_metric: ClassVar[str] = "auroc"
    plots: ClassVar[tuple[str, ...]] = ("roc", "calibration", "decision")
    """Drawn for each endpoint."""
    assumptions: ClassVar[tuple[str, ...]] = ()
    """What a report must say that the results rest on."""
    score_range: ClassVar[tuple[float, float]] = (0.0, 1.0)
    separate_risks: ClassVar[bool] = True
    """Whether each score is a risk that can be recalibrated without the others."""

    names: tuple[str, ...] = ()
    """Of the endpoints, in the order of the score columns. Empty for one endpoint without a name."""

    @classmethod
    def of(cls, outcome: Mapping[str, Any]) -> Self:
        """From the plan's `outcome`, which fits the schema. Raises `ValueError` if it still cannot work."""
        return cls()

    @property
    def settings(self) -> dict[str, Any]:
        """The plan's `outcome` that gives this task."""
        return {}

    @property
    def settled(self) -> bool:
        """False while a table has yet to name the endpoints."""
        return True

    def named(self, names: Sequence[str]) -> Self:
        """The settled task, given its endpoints' names."""
        return self

    def named_by_scores(self, table: Table) -> Self:
        """The settled task, with the endpoints that a table has scores for."""
        return self

    def named_by_outcomes(self, table: Table) -> Self:
        """The settled task, with the endpoints that a table has outcomes for."""
        return self

    def place_of(self, endpoint: str) -> int | None:
        """Which endpoint a plan means by that name."""
        return next((i for i, name in enumerate(self.names) if plain(name) == plain(endpoint)), None)

    @property
    def outcome_columns(self) -> tuple[str, ...]:
        """The columns of a test set that hold the labels."""
        return ("y_true",)

    @property
    def score_columns(self) -> tuple[str, ...]:
        """The columns of a candidate's table."""
        return tuple(f"y_score_{name}" for name in self.names) or ("y_score",)

    @property
    def given_columns(self) -> tuple[str, ...]:
        """Those in which a table gives a model's results."""
        return self.score_columns

    @property
    def usual_names(self) -> Mapping[str, tuple[str, ...]]:
        """The columns that a hospital's table may name otherwise, and what they are often called."""
        return {"y_true": USUAL_LABELS, "y_score": USUAL_SCORES}

    def owns(self, column: str) -> bool:
        """Whether a column holds labels or scores, and so is never a feature."""
        name = plain(column)
        return name in ("y_true", "y_score", *self.outcome_columns) or (
            bool(self.names or not self.settled) and name.startswith(("y_true_", "y_score_"))
        )

    @abstractmethod
    def read_outcomes(self, table: Table) -> Floats:
        """The labels, checked. Raises `InputError` with the row and the fix."""

    def require_measurable(self, table: Table, y: Floats, metrics: Collection[str]) -> None:  # noqa: B027
        """Raise `InputError` if these outcomes would spoil those metrics, whatever rows they join."""

    def require_usable(self, table: Table, y: Floats) -> None:  # noqa: B027
        """Raise `InputError` if these outcomes cannot be a whole test set. A batch need not be one."""

    def require_like(self, table: Table, y: Floats, study: Floats) -> None:  # noqa: B027
        """Raise `InputError` if a batch's outcomes seem to be coded otherwise than those of the `study`."""

    def read_scores(self, table: Table) -> Floats:
        """One score a row or, for several endpoints, a column for each."""
        return stacked([probabilities_of(table, column) for column in self.score_columns])

    @property
    def times(self) -> tuple[float, ...]:
        """At which a model that predicts a survival curve is asked for the risk."""
        return ()

    def scores_among(self, output: Predictions) -> list[Floats]:
        """The column of a model's output for each of `score_columns`. Raises `InputError` if it cannot tell.

        Here each endpoint is a yes/no question of its own.
        """
        if found := output.named(self.score_columns):
            return found
        if len(self.score_columns) == 1:
            return [output.chance_of_yes()]
        if output.classes and output.exclusive:
            raise output.unlike(f"a separate probability for each of {', '.join(self.names)}, not classes")
        return self._by_endpoint(output)

    def _by_endpoint(self, output: Predictions) -> list[Floats]:
        """By name where the model has names, and otherwise in ascending order of the endpoints' names."""
        try:
            order = sorted(self.names, key=float)
        except ValueError:
            order = list(self.names)
        if output.width == len(order):
            if found := output.named(self.names):
                return found
            if output.unnamed:
                return [output.values[:, order.index(name)] for name in self.names]
        raise output.unlike(f"a column for each of {', '.join(order)}, so named or in that order")

    @abstractmethod
    def outcome_arrays(self, y: Floats) -> list[pa.Array]:
        """The outcomes as `outcome_columns` would hold them."""

    def fingerprint_fields(self, y: Floats) -> list[pa.Array]:
        """What follows each id in the text of a set's fingerprint."""
        return self.outcome_arrays(y)

    def from_fields(self, fields: Sequence[Text]) -> Floats:
        """The outcomes again, from the text of `fingerprint_fields`."""
        return stacked([np.asarray(field.cast(pa.float64())) for field in fields])

    def endpoints(self, y: Floats) -> Sequence[Endpoint]:
        """The yes/no questions. None where the outcome is its own one endpoint."""
        return ()

    def events(self, y: Floats) -> Bools | None:
        """Which rows are events, where the outcome itself is yes or no."""
        return None

    def unknown_rows(self, table: Table) -> Bools:
        """The rows of a table whose outcome is blank, and may yet arrive."""
        return blank_rows(table, self.outcome_columns[-1])

    def known(self, y: Floats) -> Bools:
        """The rows that have an outcome."""
        return np.asarray(~np.isnan(y).reshape(len(y), -1).any(axis=1))

    def open_rows(self, y: Floats) -> Bools:
        """The rows for which some endpoint has no answer yet."""
        unanswered = [~each.known for each in self.endpoints(np.nan_to_num(y)) if each.known is not None]
        return np.asarray(np.any([np.isnan(y).reshape(len(y), -1).any(axis=1), *unanswered], axis=0))

    def is_mature(self, y: Floats) -> bool:
        """Whether these patients have been followed for long enough to answer every endpoint."""
        return True

    def extends(self, before: Floats, after: Floats) -> Bools:
        """The rows whose outcome `after` says all that it said `before`, and perhaps more. NaN is unknown."""
        return np.asarray((np.isnan(before) | (before == after)).reshape(len(before), -1).all(axis=1))

    def as_one_number(self, y: Floats) -> Floats:
        """Each row's outcome as one number. A row of another set is the same row if its id and this match."""
        return y

    def describe(self, y: Floats) -> str | None:
        """How the outcomes were understood, for the custodian to confirm."""
        return None

    def title(self, endpoint: str) -> str:
        """An endpoint's name, for a heading."""
        return endpoint

    def usual_margin(self, y: Floats, scores: Floats, weights: Floats | None) -> float:
        """The loss in `usual_metric` that `init` rules out, unless it is told another."""
        return 0.02

    @abstractmethod
    def invent(self, scores: Floats, rng: np.random.Generator) -> Floats:
        """Made-up outcomes for which `scores` are about right."""

    def distort(self, scores: Floats, slope: float, shift: float, noise: Floats) -> Floats:
        """Other valid scores: these stretched, shifted and blurred on their natural scale."""
        inside = np.clip(scores, 1e-6, 1 - 1e-6)
        return np.asarray(1 / (1 + np.exp(-slope * np.log(inside / (1 - inside)) - shift - noise)))


class SimpleTask(Task):
    """One label and one score a row. Refits and the built-in validators serve these."""

    skill: ClassVar[Skill]
    predicts_with: ClassVar[str]
    """The method of a scikit-learn estimator that gives the scores."""
    label_type: ClassVar[type]
    label_words: ClassVar[str]

    @abstractmethod
    def read_scores(self, table: Table, column: str = "y_score") -> Floats:
        """The scores in `column`, checked."""

    @abstractmethod
    def are_labels(self, y: Floats) -> bool:
        """Whether every value is a label."""

    @abstractmethod
    def predict(self, estimator: Any, features: Any) -> Any:
        """A fitted scikit-learn estimator's scores."""

    @abstractmethod
    def far_from(self, y: Floats) -> float:
        """A constant score that is plainly wrong for these labels."""

    @abstractmethod
    def divergence(self, a: Floats, b: Floats) -> float:
        """KL(a, b) + KL(b, a), between distributions fitted to two samples of labels."""


def simple(task: Task) -> SimpleTask:
    """`task`, for what needs one label and one score a row."""
    if not isinstance(task, SimpleTask):
        raise InputError(f"Refits and made-up trials need one label and one score a row, not {task.name}.")
    return task


def refuse_ones_alone(table: Table, column: str, share: float) -> None:
    """Raise if every row has a 1, which is past belief where that `share` of the study's rows have one."""
    if share**table.rows < PAST_BELIEF and is_ones_alone(table, column):
        raise table.complain(
            f"has a `{table.header(column)}` of 1 in every row, where the study has {share:.0%}. If it is a "
            "status of 1 and 2, say `--event-label 2`. If every one had the event, say `--event-label 1`."
        )


def stacked(columns: Sequence[Floats]) -> Floats:
    """One column as it is, or several side by side, each contiguous in memory."""
    return columns[0] if len(columns) == 1 else np.stack(columns).T


def columns_of(values: Floats) -> list[Floats]:
    """The reverse of `stacked`."""
    return [values] if values.ndim == 1 else [np.ascontiguousarray(column) for column in values.T]


def rows_of(values: Floats, rows: Any) -> Floats:
    """Those rows of outcomes or scores, still laid out as `stacked` does it."""
    return stacked([column[rows] for column in columns_of(values)])


def as_written(values: Floats) -> pa.Array:
    """Numbers as Python prints them, which reads back exactly."""
    return pa.array(map(repr, values.tolist()), pa.string())
