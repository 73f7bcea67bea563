"""A recalibration: new log odds = intercept + slope * old log odds.

With a slope above 0 it keeps the order of any patients at all, so a metric of ranks needs no test.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logit

from medagentrx.errors import InputError
from medagentrx.outcomes.task import Task, columns_of, stacked
from medagentrx.stats.arrays import Floats


@dataclass(frozen=True, eq=False)
class RiskMap:
    """An intercept and a slope for each of the task's columns of scores."""

    task: Task
    intercepts: Floats
    slopes: Floats

    @classmethod
    def of(cls, written: Mapping[str, Any], task: Task) -> "RiskMap":
        """Each key holds one number for all endpoints, or one for each by its name. Raises `InputError`."""
        if not task.separate_risks:
            raise InputError(
                f"A `recalibration` maps each risk by itself, which the task {task.name} does not allow. "
                "Submit the recalibrated model, or its scores."
            )
        return cls(task, _for_each(written, "intercept", 0.0, task), _for_each(written, "slope", 1.0, task))

    @property
    def written(self) -> dict[str, Any]:
        """What `of` reads."""
        names, parts = self.task.names, {"intercept": self.intercepts.tolist(), "slope": self.slopes.tolist()}
        return {
            key: dict(zip(names, own, strict=True)) if names[1:] else own[0] for key, own in parts.items()
        }

    def after(self, earlier: "RiskMap") -> "RiskMap":
        """The one map that does both."""
        return RiskMap(
            self.task, self.intercepts + self.slopes * earlier.intercepts, self.slopes * earlier.slopes
        )

    def __call__(self, scores: Floats) -> Floats:
        """The new risks. One of exactly 0 or 1 stays so."""
        parts = zip(self.intercepts, self.slopes, columns_of(scores), strict=True)
        return stacked([expit(intercept + slope * logit(risks)) for intercept, slope, risks in parts])


def _for_each(written: Mapping[str, Any], key: str, usual: float, task: Task) -> Floats:
    given, width = written.get(key, usual), len(task.score_columns)
    if not isinstance(given, Mapping):
        return np.full(width, float(given))
    by_place = {task.place_of(str(name)): float(value) for name, value in given.items()}
    if by_place.keys() != set(range(width)) or len(given) > width:
        each = f", or one for each of: {', '.join(task.names):.300}" if task.names else ""
        raise InputError(f"`recalibration.{key}` does not fit the plan's endpoints. Give one number{each}.")
    return np.array([by_place[place] for place in range(width)])
