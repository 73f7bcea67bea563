"""Labelled rows, their subgroups, and scores for them.

Whatever depends only on a cohort, or on it and one model's scores, is worked out once and kept with
that object. A running guard keeps its cohort and comparators, so a look pays only for the candidate.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from medagentrx.stats.arrays import Bools, Floats, Ints
from medagentrx.stats.auroc import Layout, Ranking
from medagentrx.stats.estimate import NotEstimable
from medagentrx.tables.columns import Columns, Text, levels_of

MAX_LEVELS = 200

T = TypeVar("T")
Array = TypeVar("Array", bound=NDArray[Any])


class Memo:
    """Results kept under a key for as long as the object lives."""

    @cached_property
    def _memo(self) -> dict[Hashable, Any]:
        return {}

    def remember(self, key: Hashable, compute: Callable[[], T]) -> T:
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
    rows: Rows
    y: Floats
    binary: bool = True
    cluster_by: str | None = None

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def clusters(self) -> Ints | None:
        if self.cluster_by is None or self.cluster_by not in self.rows.keys:
            return None
        # Rows whose cluster is unknown might all be one patient's, so they count as one.
        encoded = pc.dictionary_encode(self.rows.keys[self.cluster_by], null_encoding="encode")
        return np.asarray(encoded.indices, dtype=np.intp)

    @cached_property
    def whole(self) -> "Stratum":
        return Stratum(Partition(self, None, None, 1), 0, None)

    def strata(self, column: str) -> tuple["Stratum", ...]:
        """One stratum for each level of a key column."""

        def divide() -> tuple[Stratum, ...]:
            codes, names = levels_of(self.rows.keys[column])
            if len(names) > MAX_LEVELS:
                raise NotEstimable(
                    f"`{column}` has {len(names):,} levels. Band it into {MAX_LEVELS:,} at most"
                )
            partition = Partition(self, column, codes.astype(np.int16), len(names))
            return tuple(Stratum(partition, level, f"{column}={name}") for level, name in enumerate(names))

        return self.remember(("strata", column), divide)


@dataclass(frozen=True, eq=False)
class Partition:
    cohort: Cohort
    column: str | None
    codes: Ints | None
    levels: int

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.cohort.y == 1, self.codes, self.levels)

    @cached_property
    def clusters_by_slot(self) -> Ints | None:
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
        return self.take(self.partition.cohort.y)

    @cached_property
    def events(self) -> Bools:
        return np.asarray(self.y == 1)

    @cached_property
    def clusters(self) -> Ints | None:
        clusters = self.partition.cohort.clusters
        return None if clusters is None else self.take(clusters)

    @cached_property
    def class_sizes(self) -> tuple[int, ...]:
        """Events and non-events or, for regression, just the rows."""
        if not self.partition.cohort.binary:
            return (len(self.y),)
        return tuple(part.stop - part.start for part in self.partition.layout.classes(self.level))


@dataclass(frozen=True, eq=False)
class Scores(Memo):
    """One model's scores, in the order of one cohort's rows."""

    values: Floats

    def __post_init__(self) -> None:
        # Narrower floats would lose sums and round the clip at 1e-10 away. This copies no float64 array.
        object.__setattr__(self, "values", np.asarray(self.values, dtype=np.float64))

    @cached_property
    def ranking(self) -> Ranking:
        return Ranking.of(self.values)
