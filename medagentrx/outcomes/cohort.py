"""Labelled rows, their subgroups, and scores for them.

Whatever depends only on a cohort, or on it and one model's scores, is worked out once and kept with
that object. A running guard keeps its cohort and comparators, so a look pays only for the candidate.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from medagentrx.outcomes.task import Endpoint, FollowUp, Task, columns_of
from medagentrx.outcomes.tasks.binary import BINARY
from medagentrx.stats.arrays import Bools, Floats, Ints
from medagentrx.stats.auroc import Layout, Ranking
from medagentrx.stats.censoring import Censoring, CensoringWithin, cells_of
from medagentrx.stats.design import Design
from medagentrx.stats.estimate import NotEstimable
from medagentrx.stats.ranked import Classes
from medagentrx.tables.columns import Columns, Text, levels_of

MAX_LEVELS = 200
_SHARE_UNFOLLOWED, _ROWS_UNFOLLOWED = 0.05, 50
"""A smaller level in which nobody reached the horizon is left to the levels that are most like it."""

T = TypeVar("T")
Array = TypeVar("Array", bound=NDArray[Any])


class Memo:
    """Results kept under a key for as long as the object lives."""

    @cached_property
    def _memo(self) -> dict[Hashable, Any]:
        return {}

    def remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        """What `compute` gave the first time that this key was asked for."""
        if key not in self._memo:
            self._memo[key] = compute()
        result: T = self._memo[key]
        return result


@dataclass(frozen=True, eq=False)
class Rows(Memo):
    """All of a table but its labels. `keys` are read as text; `features` as numbers where they can be."""

    ids: Text
    keys: Columns = field(default_factory=dict)
    features: Columns = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True, eq=False)
class Cohort(Memo):
    """Rows with their outcomes. Each endpoint of a cohort is a yes/no cohort of the same rows."""

    rows: Rows
    y: Floats
    task: Task = BINARY
    cluster_by: str | None = None
    weights: Floats | None = None
    """Sampling weights."""
    endpoint: Endpoint | None = None
    """The question that this cohort answers, if it is one endpoint of another."""
    censoring_by: Mapping[str, Ints] = field(default_factory=dict)
    """What censoring was found to depend on, each with every row's level. It is estimated within those."""
    followed_in: tuple[str, ...] = ()
    """Key columns in each large level of which someone must have reached the horizon."""

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def endpoints(self) -> tuple["Cohort", ...]:
        """One for each of the task's questions or, for one label and one score a row, just this cohort."""
        found = self.task.endpoints(self.y)
        return tuple(replace(self, y=each.y, task=BINARY, endpoint=each) for each in found) or (self,)

    @property
    def name(self) -> str | None:
        """The class, the label or the horizon, if this is an endpoint."""
        return self.endpoint.name if self.endpoint else None

    @property
    def known(self) -> Bools | None:
        """The rows whose outcome is known, unless all are."""
        return self.endpoint.known if self.endpoint else None

    @property
    def follow_up(self) -> FollowUp | None:
        """The times behind an endpoint under censoring."""
        return self.endpoint.follow_up if self.endpoint else None

    @property
    def event_count(self) -> int | None:
        """The events of the endpoint that has fewest. None for a continuous outcome."""
        wholes = [each.whole for each in self.endpoints]
        return min((rows.class_sizes[0] for rows in wholes if rows.class_count == 2), default=None)

    @property
    def clusters(self) -> Ints | None:
        """Each row's cluster, as a number."""
        return self.rows.remember(("clusters", self.cluster_by), self._clusters)

    def _clusters(self) -> Ints | None:
        if self.cluster_by is None or self.cluster_by not in self.rows.keys:
            return None
        # Rows whose cluster is unknown might all be one patient's, so they count as one.
        encoded = pc.dictionary_encode(self.rows.keys[self.cluster_by], null_encoding="encode")
        return np.asarray(encoded.indices, dtype=np.intp)

    def require_follow_up(self) -> None:
        """Raise `NotEstimable` if nobody can stand in for the censored patients of some large level."""
        if (followed := self.follow_up) is None:
            return
        for rows in (rows for column in self.followed_in for rows in self.strata(column)):
            time = rows.take(followed.time)
            large = len(time) >= max(_SHARE_UNFOLLOWED * len(self), _ROWS_UNFOLLOWED)
            if large and time.max() < followed.horizon and rows.take(followed.censored).any():
                raise NotEstimable(
                    f"nobody with {rows.name} was followed to the horizon {self.name}: their longest "
                    f"follow-up is {time.max():g}"
                )

    @cached_property
    def unclustered(self) -> "Cohort":
        """The same rows, taken as independent."""
        alike = self.endpoint, self.censoring_by, self.followed_in
        return Cohort(self.rows, self.y, self.task, None, self.weights, *alike)

    @cached_property
    def whole(self) -> "Stratum":
        """All the rows, as one stratum."""
        return Stratum(Partition(self, None, None, 1), 0, None)

    def dividers(self, columns: Iterable[str]) -> list[str]:
        """Those of the columns that it has, and that have few enough levels for `strata`."""
        held = (column for column in columns if column in self.rows.keys)
        return [column for column in held if len(self._levels(column)[1]) <= MAX_LEVELS]

    def _levels(self, column: str) -> tuple[Ints, list[str]]:
        return self.rows.remember(("levels", column), lambda: levels_of(self.rows.keys[column]))

    def strata(self, column: str) -> tuple["Stratum", ...]:
        """One stratum for each level of a key column."""

        def divide() -> tuple[Stratum, ...]:
            codes, names = self._levels(column)
            if len(names) > MAX_LEVELS:
                raise NotEstimable(
                    f"`{column}` has {len(names):,} levels. Band it into {MAX_LEVELS:,} at most"
                )
            partition = Partition(self, column, codes.astype(np.int16), len(names))
            return tuple(Stratum(partition, level, f"{column}={name}") for level, name in enumerate(names))

        return self.remember(("strata", column), divide)


@dataclass(frozen=True, eq=False)
class Partition:
    """A cohort divided by one column, so that one pass serves all its levels."""

    cohort: Cohort
    column: str | None
    codes: Ints | None
    levels: int

    @cached_property
    def layout(self) -> Layout:
        """The rows in order of level and class."""
        return Layout.of(self.cohort.y == 1, self.codes, self.levels)

    @cached_property
    def places(self) -> Ints:
        """Each row's number among the rows of its level."""
        places = np.empty(len(self.cohort), dtype=np.int32)
        for level in range(self.levels):
            own = np.flatnonzero(self.codes == level)
            places[own] = np.arange(len(own))
        return places

    @cached_property
    def clusters_by_slot(self) -> Ints | None:
        """Each row's cluster, in the order of `layout`."""
        return None if self.cohort.clusters is None else self.layout.arrange(self.cohort.clusters)


@dataclass(frozen=True, eq=False)
class Stratum:
    """The whole cohort, or one level of a subgroup column, whose `name` is `column=level`."""

    partition: Partition
    level: int
    name: str | None

    @cached_property
    def _index(self) -> Ints:
        return np.flatnonzero(self.partition.codes == self.level)

    def take(self, values: Array) -> Array:
        """This stratum's part of an array that has a value for each row of the cohort."""
        return values if self.partition.codes is None else values[self._index]  # type: ignore[return-value]

    @cached_property
    def y(self) -> Floats:
        """These rows' outcomes."""
        return self.take(self.partition.cohort.y)

    @cached_property
    def events(self) -> Bools:
        """Which of these rows are events."""
        return np.asarray(self.y == 1)

    @cached_property
    def clusters(self) -> Ints | None:
        """Each of these rows' cluster, if the plan has `cluster_by`."""
        clusters = self.partition.cohort.clusters
        return None if clusters is None else self.take(clusters)

    @cached_property
    def in_one_cluster(self) -> bool:
        """Whether the plan has `cluster_by`, and all these rows share its value."""
        return self.clusters is not None and bool((self.clusters == self.clusters[:1]).all())

    @property
    def unclustered(self) -> "Stratum":
        """The same rows, taken as independent."""
        cohort, column = self.partition.cohort.unclustered, self.partition.column
        return cohort.whole if column is None else cohort.strata(column)[self.level]

    @cached_property
    def class_count(self) -> int:
        """2 for a yes/no outcome. Any other is one class."""
        return 1 if self.partition.cohort.task.events(self.partition.cohort.y[:0]) is None else 2

    @cached_property
    def class_sizes(self) -> tuple[int, ...]:
        """The rows that are known events and known non-events or, for any other outcome, just the rows."""
        cohort, codes = self.partition.cohort, self.partition.codes
        own = np.ones(len(cohort), dtype=np.bool_) if codes is None else codes == self.level
        if self.class_count == 1:
            return (int(np.count_nonzero(own)),)
        events = int(np.count_nonzero(own & cohort.whole.events))
        return events, int(np.count_nonzero(own if cohort.known is None else own & cohort.known)) - events

    @property
    def weighted(self) -> bool:
        """Whether any row may count for more or less than one."""
        return self.partition.cohort.weights is not None or self.partition.cohort.known is not None

    @cached_property
    def design(self) -> Design:
        """How these rows stand for their population. Censoring is estimated within the stratum."""
        cohort = self.partition.cohort
        sampling = np.ones(len(self.y)) if cohort.weights is None else self.take(cohort.weights)
        if (followed := cohort.follow_up) is None:
            return Design(
                sampling if cohort.known is None else sampling * self.take(cohort.known), None, self.clusters
            )
        if self.name is None:
            cohort.require_follow_up()
        time, censored = self.take(followed.time), self.take(followed.censored)
        if not cohort.censoring_by:
            return Design(sampling, Censoring(time, censored, followed.horizon, sampling), self.clusters)
        cells = cells_of([*map(self.take, cohort.censoring_by.values())], time, censored, followed.horizon)
        return Design(
            sampling, CensoringWithin(cells, time, censored, followed.horizon, sampling), self.clusters
        )

    @cached_property
    def classes(self) -> Classes:
        """The events and non-events under the design."""
        return Classes(self.events, self.design)

    def ranking(self, scores: "Scores") -> Ranking:
        """The order of these rows, read off the one sort of all."""
        partition, codes = self.partition, self.partition.codes
        if codes is None:
            return scores.ranking
        return scores.remember(
            ("split", partition), lambda: scores.ranking.split(codes, partition.places, partition.levels)
        )[self.level]


@dataclass(frozen=True, eq=False)
class Scores(Memo):
    """One model's scores, in the order of one cohort's rows. Several endpoints have a column each."""

    values: Floats

    def __post_init__(self) -> None:
        # Narrower floats would lose sums and round the clip at 1e-10 away. This copies no float64 array.
        object.__setattr__(self, "values", np.asarray(self.values, dtype=np.float64))

    @cached_property
    def ranking(self) -> Ranking:
        """The one sort of these scores."""
        return Ranking.of(self.values)

    @property
    def endpoints(self) -> tuple["Scores", ...]:
        """The scores of each endpoint."""
        if self.values.ndim == 1:  # not kept, since a cycle would hold a candidate until the next collection
            return (self,)
        return self.remember("endpoints", lambda: tuple(map(Scores, columns_of(self.values))))
