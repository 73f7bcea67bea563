"""An event within some time, for patients of whom many were not followed that long."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from medagentrx.errors import InputError
from medagentrx.outcomes.task import (
    ENDPOINT_METRICS,
    MAX_ENDPOINTS,
    PAST_BELIEF,
    USUAL_SCORES,
    Endpoint,
    FollowUp,
    Task,
    as_written,
    columns_of,
    refuse_ones_alone,
    stacked,
)
from medagentrx.stats.arrays import Bools, Floats
from medagentrx.tables import doubts
from medagentrx.tables.events import CDISC_CENSORING, causes_of
from medagentrx.tables.table import Table
from medagentrx.tables.values import NO_PATIENT, finite_numbers, probabilities_of, refuse_rows

_LARGEST_CODE = 1000
_TIMES_EXPECTED = 4
"""A batch that has reached no horizon is only young, unless it has so many times the expected events."""


@dataclass(frozen=True)
class Survival(Task):
    """`time` is the follow-up, and `event` how it ended: 0 if censored, or else the cause.

    Each horizon is an endpoint. The event of interest by then is a yes. Reaching it, or a competing event
    before it, is a no. A row that was censored earlier is unknown, and the others stand in for it.
    """

    name: ClassVar[str] = "survival"
    imagined_as: ClassVar[str] = "horizons"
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
    causes_stated: bool = field(default=False, compare=False)
    """Whether the plan gives both of those, so that a code such as 2 is known to be a cause."""

    @classmethod
    def of(cls, outcome: Mapping[str, Any]) -> Self:
        """With the horizons in ascending order."""
        horizons = tuple(sorted(map(float, outcome["horizons"])))
        if len(set(horizons)) < len(horizons):
            raise ValueError("names one horizon twice")
        stated = {"event_of_interest", "competing"} <= outcome.keys()
        names = tuple(f"{each:.15g}" for each in horizons)
        return cls(names, **{**outcome, "horizons": horizons}, causes_stated=stated)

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
            "time": (
                "futime",
                "follow_up",
                "followup",
                "duration",
                "survival_time",
                "time_to_event",
                "tte",
                "aval",
            ),
            "event": ("status", "fustat", "cause", "outcome", CDISC_CENSORING),
            **({"y_score": (*USUAL_SCORES, *super().score_columns)} if len(self.horizons) == 1 else {}),
        }

    def read_outcomes(self, table: Table) -> Floats:
        """Two columns: the time, and the event's code."""
        fix = f"Give the time from the prediction to the event or the last contact.{NO_PATIENT}"
        time = finite_numbers(table, "time", fix) + 0.0
        refuse_rows(table, "time", time < 0, "is negative", fix)
        doubts.refuse_any(table, [*doubts.of_points(table, "time")])
        event = causes_of(table, "event")
        unknown = ~((event >= 0) & (event <= _LARGEST_CODE) & (event == np.floor(event)))
        fix = "Write 0 for censored and 1, 2, ... for the causes, or name the event with `--event-label`."
        refuse_rows(table, "event", unknown, "is not an event's code", fix)
        return stacked([time, event + 0.0])

    def require_measurable(self, table: Table, y: Floats, metrics: Collection[str]) -> None:
        """Refuse Harrell's C under competing events."""
        if "c_index" in metrics and self.competing != "as_censored":
            fix = (
                "Harrell's C does not allow for those. Test `auroc`, or set `outcome.competing: as_censored`."
            )
            others = (y[:, 1] != 0) & (y[:, 1] != self.event_of_interest)
            refuse_rows(table, "event", others, "is a competing event", fix)

    def require_usable(self, table: Table, y: Floats) -> None:
        """Refuse codes of which none means censored, and horizons that the follow-up cannot serve."""
        time, event = columns_of(y)
        if event.min() > 0 and np.ptp(event) and not self.causes_stated:
            raise _uncensored(
                table,
                event,
                "If nobody was censored and each code is a cause, give both `--event-of-interest` and "
                "`--competing` (in a plan, both keys of `outcome`).",
            )
        self._require_reached(table, time, "Choose an earlier one, in that unit.")
        # Events at time 0 come before any horizon, whatever its unit.
        if not ((event == self.event_of_interest) & (time <= self.horizons[0]) & (time > 0)).any():
            raise table.complain(
                f"has no row with `{table.header('event')}` {self.event_of_interest} by the horizon "
                f"{self.names[0]} and after time 0. Check the event of interest, and that horizon and times "
                "have one unit. SAS and SPSS store a duration in seconds."
            )

    def _require_reached(self, table: Table, time: Floats, fix: str) -> None:
        if (longest := time.max()) < self.horizons[-1]:
            raise table.complain(
                f"follows nobody to the horizon {self.names[-1]}: the longest `{table.header('time')}` is "
                f"{longest:g}, in data row {time.argmax() + 1:,}. {fix}"
            )

    def require_like(self, table: Table, y: Floats, study: Floats) -> None:
        """Refuse a batch that seems to have other codes, or its times in another unit."""
        (time, event), (times, events) = columns_of(y), columns_of(study)
        unseen, unlikely = ~np.isin(event, events), np.mean(events > 0) ** len(y) < PAST_BELIEF
        if event.min() > 0 and events.min() == 0 and (unseen.any() or (unlikely and np.ptp(event))):
            raise _uncensored(table, event, "The study has 0 for censored.")
        refuse_ones_alone(table, "event", float(np.mean(events == 1)))
        if np.count_nonzero(event) > _TIMES_EXPECTED * (_expected_events(time, times, events) + 1):
            self._require_reached(table, time, "Give the times in the study's unit.")
        ours, theirs = (t[(e > 0) & (t > 0)] > self.horizons[-1] for t, e in ((time, event), (times, events)))
        if ours.all() and len(theirs) and theirs.mean() ** len(ours) < PAST_BELIEF:
            raise table.complain(
                f"has {len(ours):,} events, all after the horizon {self.names[-1]}, where the study has "
                f"{theirs.mean():.0%} of its own. Give `{table.header('time')}` in the study's unit."
            )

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

    def is_mature(self, y: Floats) -> bool:
        """Whether someone has reached the last horizon."""
        return bool((y[:, 0] >= self.horizons[-1]).any())

    def extends(self, before: Floats, after: Floats) -> Bools:
        """A patient who was censored may have been followed for longer, with any ending."""
        return np.asarray(
            super().extends(before, after) | ((before[:, 1] == 0) & (after[:, 0] > before[:, 0]))
        )

    def title(self, endpoint: str) -> str:
        """The horizon, in words."""
        return f"by time {endpoint}"

    def as_one_number(self, y: Floats) -> Floats:
        """The follow-up time."""
        return y[:, 0]

    def describe(self, y: Floats) -> str:
        """How many rows had the event, had a competing one or were censored, by the last horizon."""
        time, event = columns_of(y)
        early, ours = time <= self.horizons[-1], event == self.event_of_interest
        return (
            f"By the horizon {self.names[-1]}, {np.sum(early & ours):,} rows have event "
            f"{self.event_of_interest}, {np.sum(early & ~ours & (event != 0)):,} have a competing event and "
            f"{np.sum((time < self.horizons[-1]) & (event == 0)):,} are censored."
        )

    def invent(self, scores: Floats, rng: np.random.Generator) -> Floats:
        """Event times that fit the risks, under independent censoring."""
        risks = np.maximum.accumulate(scores.reshape(len(scores), -1), axis=1)
        edges = np.array([0.0, *self.horizons, 2 * self.horizons[-1]])
        interval = (rng.random(len(scores))[:, None] >= risks).sum(axis=1)
        time = rng.uniform(edges[interval], edges[interval + 1])
        lost = rng.uniform(0, 3 * self.horizons[-1], len(scores))
        return stacked([np.minimum(time, lost), (time <= lost) * float(self.event_of_interest)])


def _expected_events(followed: Floats, times: Floats, events: Floats) -> float:
    """In patients `followed` so long, by the Nelson-Aalen hazard of the study's `times` and `events`."""
    order = np.argsort(times)
    hazard = np.cumsum(np.concatenate(([0], (events[order] > 0) / np.arange(len(times), 0, -1))))
    return float(hazard[np.searchsorted(times[order], followed, side="right")].sum())


def _uncensored(table: Table, event: Floats, otherwise: str) -> InputError:
    codes = ", ".join(f"{each:g}" for each in np.unique(event)[:6])
    return table.complain(
        f"has the codes {codes} in `{table.header('event')}`, and no 0 for censored. If it is a status as R "
        "writes it, with 1 for censored and 2 for the event, say `--event-label 2`. If another code means "
        f"censored, write it as 0. {otherwise}"
    )
