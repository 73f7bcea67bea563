"""Calibration overall and in each slice, since errors in opposite directions cancel in the whole."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from medagentrx.criteria.measurement import Assessment, Finding, Measurement, Severity
from medagentrx.criteria.metrics.calibration import nudge_under
from medagentrx.criteria.protocol import Needs, Validator
from medagentrx.criteria.validators.grading import all_of, below, graded, shown
from medagentrx.outcomes.cohort import Cohort
from medagentrx.outcomes.trial import Trial
from medagentrx.stats.arrays import Floats, Ints
from medagentrx.stats.calibration import ece
from medagentrx.stats.estimate import NotEstimable, mean
from medagentrx.stats.reliability import Reliability
from medagentrx.tables.columns import MISSING_LEVEL

FALSE_ALARMS = 0.02
"""The chance that noise takes any slice of a perfectly calibrated model past its limit."""

LEAST_ROWS = 5
"""A smaller bin is not recorded: a bin of one is a patient's score and label."""

_SLICE_SCHEMA = {
    "type": ["string", "object"],
    "minLength": 1,
    "additionalProperties": False,
    "required": ["feature", "edges"],
    "properties": {
        "feature": {"type": "string", "minLength": 1},
        "edges": {"type": "array", "minItems": 1, "maxItems": 50, "items": {"type": "number"}},
    },
}


@dataclass(frozen=True)
class _Reading:
    """A slice's ECE on some number of bins."""

    curve: Reliability
    se: float
    by_chance: float
    note: str | None

    @classmethod
    def of(
        cls,
        y: Floats,
        scores: Floats,
        clusters: Ints | None,
        bins: int,
        level: float,
        inflation: float,
        nudge: float,
    ) -> "_Reading":
        curve = Reliability.of(y, scores, bins, nudge)
        try:
            se = ece(y, scores, bins, clusters, nudge).se
        except NotEstimable:  # one row or one patient, so the limit alone decides
            se = 0.0
        return cls(curve, se, curve.ece_by_chance(level, inflation), "on one bin" if bins == 1 else None)

    def short_of(self, cut: float) -> Measurement:
        # The margin keeps a lone row, whose limit is 1, inside it even with a score of 0 for an event.
        return replace(below("ece", self.curve.ece, self.se, max(cut, self.by_chance + 1e-9)), note=self.note)


@dataclass(frozen=True)
class _Slice:
    name: str
    reliability: Reliability
    by_chance: float
    severity: Severity
    measurement: Measurement

    def figures(self) -> dict[str, Any]:
        curve = self.reliability
        bins = zip(curve.scores, curve.observed, curve.rows.tolist(), strict=True)
        return {
            "name": self.name,
            "rows": int(curve.rows.sum()),
            "ece": shown(curve.ece),
            "mce": shown(curve.mce),
            "bins": [
                {"score": shown(s), "observed": shown(o), "rows": n} for s, o, n in bins if n >= LEAST_ROWS
            ],
        }


class MultiCalibration(Validator):
    """Flags miscalibration in all rows or in any slice of them. The worst decides.

    It measures ECE (the mean gap between predicted and observed risk) and MCE (the worst bin's gap) on bins
    of equal width. Noise inflates ECE in a small slice. So a slice reaches a cut point only if its ECE, on
    `bins` bins or on one, also exceeds what perfectly calibrated scores would show there. Chance takes any
    slice past that limit about 2% of the time or less. The figures give it as `ece_by_chance`.

    Settings:

    - `threshold` (0.05): MEDIUM at this ECE.
    - `max_slice_gap` (0.05): a BLOCKER at `threshold` plus this.
    - `bins` (10): how many there are.
    - `slices` (none): each is a column, for its levels, or `{feature, edges}`, for ranges that hold their
      lower edge. Missing values form a slice.
    """

    name = "multi_calibration"
    settings_schema: ClassVar[Mapping[str, Any]] = {
        "threshold": {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 0.5, "default": 0.05},
        "max_slice_gap": {"type": "number", "minimum": 0, "exclusiveMaximum": 0.5, "default": 0.05},
        "bins": {"type": "integer", "minimum": 1, "maximum": 100, "default": 10},
        "slices": {"type": "array", "items": _SLICE_SCHEMA, "uniqueItems": True, "default": []},
    }

    def configure(self) -> None:
        """Check the slices' edges, and ask for the columns that they cut."""
        ranges = [each for each in self.settings["slices"] if not isinstance(each, str)]
        features = tuple(each["feature"] for each in ranges)
        if len(set(features)) < len(features):
            raise ValueError("it slices one feature twice. Give all its edges in one list.")
        if any(low >= high for each in ranges for low, high in pairwise(each["edges"])):
            raise ValueError("`edges` must rise. Write them as [50, 65, 80].")
        self.needs = Needs(tuple(each for each in self.settings["slices"] if isinstance(each, str)), features)
        self._blocker = self.settings["threshold"] + self.settings["max_slice_gap"]

    def measure(self, trial: Trial, level: float) -> Assessment:
        """The calibration error of all rows and of each slice. The worst sets the severity."""
        cohort, scores = trial.cohort, trial.candidate.values
        members = [("all", np.arange(len(cohort))), *self._members(cohort)]
        inflation = _design_effect(cohort, scores)
        slices = [
            self._slice(trial, name, rows, FALSE_ALARMS / len(members), inflation) for name, rows in members
        ]
        order = list(Severity)
        worst = min(slices, key=lambda each: (-order.index(each.severity), each.measurement.distance or 0.0))
        whole = slices[0].reliability
        summary = f"ECE is {whole.ece:.3f} over all rows, and MCE {whole.mce:.3f}."
        if worst is not slices[0]:
            size = worst.reliability.rows.sum()
            summary += (
                f" The worst slice is {worst.name}, with ECE {worst.reliability.ece:.3f} on {size:,} rows."
            )
        if small := sum(each.by_chance > self._blocker for each in slices):
            summary += (
                f" In {small} of {len(slices)} slices chance alone could pass {self._blocker:g}, "
                "so only a larger error would show."
            )
        advice = (
            "Nothing to do: no slice shows an error at the threshold."
            if worst.severity is Severity.INFO
            else f"Recalibrate on held-out training rows, with attention to {worst.name}."
        )
        figures = {
            "slices": [each.figures() for each in slices],
            "worst": worst.name,
            "ece_by_chance": {each.name: shown(each.by_chance) for each in slices},
        }
        measurements = tuple(each.measurement for each in slices)
        return Assessment(measurements, Finding(worst.severity, summary, advice, figures))

    def _members(self, cohort: Cohort) -> Iterator[tuple[str, Ints]]:
        every = np.arange(len(cohort))
        for each in self.settings["slices"]:
            if isinstance(each, str):
                yield from ((str(stratum.name), stratum.take(every)) for stratum in cohort.strata(each))
            else:
                yield from _ranges(cohort, each["feature"], each["edges"])

    def _slice(self, trial: Trial, name: str, rows: Ints, level: float, inflation: float) -> _Slice:
        """ECE is never below the error of the mean score, which is ECE on one bin and has less noise."""
        y, scores = trial.cohort.y[rows], trial.candidate.values[rows]
        clusters = None if trial.cohort.clusters is None else trial.cohort.clusters[rows]
        readings = [
            _Reading.of(
                y,
                scores,
                clusters,
                bins=n,
                level=level / 2,
                inflation=inflation,
                nudge=nudge_under(self.plan.method),
            )
            for n in (self.settings["bins"], 1)
        ]
        cuts = {Severity.MEDIUM: self.settings["threshold"], Severity.BLOCKER: self._blocker}
        limits = {
            severity: all_of(*(each.short_of(cut) for each in readings)) for severity, cut in cuts.items()
        }
        severity, deciding = graded(limits, self.fail_at)
        deciding = replace(deciding, subgroup=None if name == "all" else name)
        return _Slice(name, readings[0].curve, readings[0].by_chance, severity, deciding)


def _ranges(cohort: Cohort, feature: str, edges: Sequence[float]) -> Iterator[tuple[str, Ints]]:
    values = cohort.rows.features[feature]
    if not isinstance(values, np.ndarray):
        raise NotEstimable(f"`{feature}` is not all numbers, so it has no ranges")
    inner = (f"{low:.12g} to <{high:.12g}" for low, high in pairwise(edges))
    names = (f"<{edges[0]:.12g}", *inner, f"{edges[-1]:.12g}+", MISSING_LEVEL)
    codes = np.where(np.isnan(values), len(names) - 1, np.searchsorted(edges, values, "right"))
    for code, name in enumerate(names):
        if len(rows := np.flatnonzero(codes == code)):
            yield f"{feature}={name}", rows


def _design_effect(cohort: Cohort, scores: Floats) -> float:
    """How much a patient's repeated rows add to the noise."""
    if cohort.clusters is None:
        return 1.0
    residuals = cohort.y - scores
    alone = mean(residuals).se
    return max((mean(residuals, cohort.clusters).se / alone) ** 2, 1.0) if alone > 1e-12 else 1.0
