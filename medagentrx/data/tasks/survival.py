"""An event within some time, for patients of whom many were not followed that long."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from medagentrx.data.candidates import Candidates, EachEndpoint, Wishes
from medagentrx.data.task import (
    ENDPOINT_METRICS,
    MAX_ENDPOINTS,
    USUAL_SCORES,
    Endpoint,
    FollowUp,
    Task,
    as_written,
    columns_of,
    stacked,
)
from medagentrx.stats.arrays import Floats
from medagentrx.tables.table import Table
from medagentrx.tables.values import finite_numbers, numbers_or_words, probabilities_of, refuse_rows

if TYPE_CHECKING:
    from medagentrx.data.cohort import Cohort

_LARGEST_CODE = 1000


@dataclass(frozen=True)
class Survival(Task):
    """`time` is the follow-up, and `event` how it ended: 0 if censored, or else the cause.

    Each horizon is an endpoint. The event of interest by then is a yes. Reaching it, or a competing event
    before it, is a no. A row that was censored earlier is unknown, and the others stand in for it.
    """

    name: ClassVar[str] = "survival"
    metrics = (*ENDPOINT_METRICS, "c_index")
    plots = ("roc", "calibration", "decision", "incidence")
    assumptions = ("Patients who left follow-up early were taken to fare as those like them who stayed.",)
    outcome_schema: ClassVar[Mapping[str, Any]] = {
        "horizons": {
            "type": "array",
            "description": "The times by which risks are predicted, in the unit of `time`.",
            "minItems": 1,
            "maxItems": MAX_ENDPOINTS,
            "items": {"type": "number", "exclusiveMinimum": 0},
        },
        "event_of_interest": {"type": "integer", "minimum": 1, "maximum": _LARGEST_CODE, "default": 1},
        "competing": {"enum": ["as_competing", "as_censored"], "default": "as_competing"},
    }

    horizons: tuple[float, ...] = ()
    event_of_interest: int = 1
    competing: str = "as_competing"

    @classmethod
    def of(cls, outcome: Mapping[str, Any]) -> Self:
        """With the horizons in ascending order."""
        horizons = tuple(sorted(map(float, outcome["horizons"])))
        if len(set(horizons)) < len(horizons):
            raise ValueError("names one horizon twice")
        return cls(tuple(f"{each:.15g}" for each in horizons), **{**outcome, "horizons": horizons})

    @property
    def settings(self) -> dict[str, Any]:
        """The horizons, the event of interest, and how competing events count."""
        horizons = [int(each) if each.is_integer() else each for each in self.horizons]
        return {
            "horizons": horizons,
            "event_of_interest": self.event_of_interest,
            "competing": self.competing,
        }

    def place_of(self, endpoint: str) -> int | None:
        """The horizon equal to that number, however it is written."""
        try:
            return self.horizons.index(float(endpoint))
        except ValueError:
            return None

    @property
    def outcome_columns(self) -> tuple[str, ...]:
        """The follow-up, and how it ended."""
        return ("time", "event")

    @property
    def score_columns(self) -> tuple[str, ...]:
        """`y_score` for one horizon, and `y_score_<horizon>` for several."""
        return ("y_score",) if len(self.horizons) == 1 else super().score_columns

    @property
    def usual_names(self) -> Mapping[str, tuple[str, ...]]:
        """As survival packages and registries name them."""
        return {
            "time": ("futime", "follow_up", "followup", "duration", "survival_time", "time_to_event", "tte"),
            "event": ("status", "fustat", "cause", "outcome"),
            **({"y_score": (*USUAL_SCORES, *super().score_columns)} if len(self.horizons) == 1 else {}),
        }

    def read_outcomes(self, table: Table) -> Floats:
        """Two columns: the time, and the event's code."""
        fix = "Give the time from the prediction to the event or the last contact, or remove the row."
        time = finite_numbers(table, "time", fix) + 0.0
        refuse_rows(table, "time", time < 0, "is negative", fix)
        event = numbers_or_words(table, "event")
        unknown = ~((event >= 0) & (event <= _LARGEST_CODE) & (event == np.floor(event)))
        fix = "Write 0 for a censored row, and 1, 2, ... for the causes."
        refuse_rows(table, "event", unknown, "is not an event's code", fix)
        return stacked([time, event + 0.0])

    def require_usable(self, table: Table, y: Floats, metrics: Collection[str]) -> None:
        """Refuse horizons that the follow-up cannot serve, and Harrell's C under competing events."""
        time, event = columns_of(y)
        if (longest := time.max()) < self.horizons[-1]:
            raise table.complain(
                f"follows nobody to the horizon {self.names[-1]}: the longest `{table.header('time')}` is "
                f"{longest:g}, in data row {time.argmax() + 1:,}. Choose an earlier one, in that unit."
            )
        if not ((event == self.event_of_interest) & (time <= self.horizons[0])).any():
            raise table.complain(
                f"has no row with `{table.header('event')}` {self.event_of_interest} by the horizon "
                f"{self.names[0]}. Check the event of interest, and that horizon and times have one unit."
            )
        if "c_index" in metrics and self.competing != "as_censored":
            fix = (
                "Harrell's C does not allow for those. Test `auroc`, or set `outcome.competing: as_censored`."
            )
            others = (event != 0) & (event != self.event_of_interest)
            refuse_rows(table, "event", others, "is a competing event", fix)

    def read_scores(self, table: Table) -> Floats:
        """The risk by each horizon. A single horizon's column may bear its name, or not."""
        if (
            len(self.horizons) == 1
            and (named := super().score_columns[0]) in table
            and "y_score" not in table
        ):
            return probabilities_of(table, named)
        return super().read_scores(table)

    @property
    def times(self) -> tuple[float, ...]:
        """The horizons."""
        return self.horizons

    def outcome_arrays(self, y: Floats) -> list[pa.Array]:
        """The times and the codes."""
        time, event = columns_of(y)
        return [pa.array(time), pa.array(event.astype(np.int16))]

    def fingerprint_fields(self, y: Floats) -> list[pa.Array]:
        """The times as text that reads back exactly, and the codes."""
        return [as_written(y[:, 0]), self.outcome_arrays(y)[1]]

    def endpoints(self, y: Floats) -> Sequence[Endpoint]:
        """For each horizon, whether the event of interest came by then."""
        time, event = columns_of(y)
        ours = event == self.event_of_interest
        censored = ~ours if self.competing == "as_censored" else event == 0
        return [
            Endpoint(
                name,
                (ours & (time <= horizon)).astype(np.float64),
                ~censored | (time >= horizon),
                FollowUp(time, censored, ours, horizon),
            )
            for name, horizon in zip(self.names, self.horizons, strict=True)
        ]

    def title(self, endpoint: str) -> str:
        """The horizon, in words."""
        return f"by time {endpoint}"

    def gist(self, y: Floats) -> Floats:
        """The follow-up time."""
        return y[:, 0]

    def describe(self, y: Floats) -> str:
        """How many rows had the event, had a competing one or were censored, by the last horizon."""
        time, event = columns_of(y)
        early, ours = time <= self.horizons[-1], event == self.event_of_interest
        said = (
            f"By the horizon {self.names[-1]}, {np.sum(early & ours):,} rows have event "
            f"{self.event_of_interest}, {np.sum(early & ~ours & (event != 0)):,} have a competing event and "
            f"{np.sum((time < self.horizons[-1]) & (event == 0)):,} are censored."
        )
        if event.min() > 0:
            said += " WARNING: no row has the code 0. If another code means censored, write it as 0."
        return said

    def invent(self, scores: Floats, rng: np.random.Generator) -> Floats:
        """Event times that fit the risks, under independent censoring."""
        risks = np.maximum.accumulate(scores.reshape(len(scores), -1), axis=1)
        edges = np.array([0.0, *self.horizons, 2 * self.horizons[-1]])
        interval = (rng.random(len(scores))[:, None] >= risks).sum(axis=1)
        time = rng.uniform(edges[interval], edges[interval + 1])
        lost = rng.uniform(0, 3 * self.horizons[-1], len(scores))
        return stacked([np.minimum(time, lost), (time <= lost) * float(self.event_of_interest)])

    def candidates(self, cohort: "Cohort", previous: Floats, wishes: Wishes) -> Candidates:
        """Twins for each horizon, which share their noise."""
        return EachEndpoint(cohort, previous, wishes, alike=True)
