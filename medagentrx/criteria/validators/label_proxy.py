"""One feature that all but gives the training label away. Shuffled labels cannot see such a leak."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from medagentrx.criteria.measurement import Finding, Severity
from medagentrx.criteria.protocol import LabelFreeValidator, Needs
from medagentrx.criteria.validators.grading import shown
from medagentrx.errors import InputError
from medagentrx.outcomes.task import simple
from medagentrx.outcomes.trial import Screening, Training
from medagentrx.plan.methods import Rule
from medagentrx.stats.arrays import Floats, Ints
from medagentrx.stats.influence import Skill
from medagentrx.stats.shuffles import deal
from medagentrx.tables.columns import Column, levels_of
from medagentrx.tables.spelling import one_spelling
from medagentrx.tables.types import as_numbers

_FOLDS = 5
_BINS = 32
_LISTED = 10


class LabelProxy(LabelFreeValidator):
    """Flags a training feature that alone predicts the label too well to be honest.

    Each feature is scored alone against the training label: its values in either direction, and the
    out-of-fold mean label of its levels or bins, with missing as a level. Text is scored twice, and the
    higher score counts: as levels, with `F` and `f` as one, and as the numbers or dates that it holds. So
    neither a stray `.` or `<0.01` nor a unit in every cell hides a leak. Skill is AUROC, or for regression
    Pearson's correlation.

    Settings:

    - `threshold` (0.95): a BLOCKER at this skill or more.
    - `warn_at` (0.85): MEDIUM at this skill or more.
    - `allow` (none): features that are strong, and known at the time of prediction.
    """

    name = "honest_eval.label_proxy"
    tasks = ("binary", "regression")
    needs = Needs(training_features=True, training_labels=True)
    settings_schema: ClassVar[Mapping[str, Any]] = {
        "threshold": {"type": "number", "exclusiveMinimum": 0.5, "maximum": 1, "default": 0.95},
        "warn_at": {"type": "number", "exclusiveMinimum": 0.5, "maximum": 1, "default": 0.85},
        "allow": {"type": "array", "items": {"type": "string"}, "uniqueItems": True, "default": []},
    }

    def inspect(self, screening: Screening) -> Finding:
        """Judge the manifest's features against its own labels. No test row is read."""
        assert screening.training is not None
        return self.judge(screening.training)

    def judge(self, training: Training) -> Finding:
        """It needs no candidate, so the agent's side can ask before it fits anything."""
        y, skill = training.y, simple(self.plan.outcome).skill
        assert y is not None
        if min(np.count_nonzero(y > y.min()), np.count_nonzero(y < y.max())) < _FOLDS:
            raise InputError(
                f"`{self.name}` needs {_FOLDS} training rows with a higher label and {_FOLDS} with a lower. "
                "Give every training row, with its `y_true`."
            )
        allowed = {name.strip().casefold() for name in self.settings["allow"]}
        fold = deal(len(y), _FOLDS, events=y > y.mean())
        strengths = {
            name: shown(max(_strength(each, y, fold, skill) for each in self._readings(column)))
            for name, column in training.features.items()
            if name.strip().casefold() not in allowed
        }
        if not strengths:
            return Finding(Severity.INFO, "The plan allows every feature.", "Nothing to do.")
        ranked = sorted(strengths, key=lambda name: (-strengths[name], name))[:_LISTED]
        listed = [{"name": name, "strength": strengths[name]} for name in ranked]
        figures = {"metric": skill.metric, "features": listed}
        for severity, setting in ((Severity.BLOCKER, "threshold"), (Severity.MEDIUM, "warn_at")):
            cut = self.settings[setting]
            if found := [f"`{name}` ({strengths[name]:.3f})" for name in ranked if strengths[name] >= cut]:
                return Finding(
                    severity,
                    f"One feature alone predicts the training label, with {skill.title} {cut:g} or more: "
                    f"{', '.join(found)}.",
                    "Drop it if it is recorded with or after the outcome. If it is known in time, "
                    "the plan can list it under `allow`.",
                    figures,
                )
        summary = (
            f"The strongest single feature, `{ranked[0]}`, has {skill.title} {strengths[ranked[0]]:.3f}."
        )
        return Finding(Severity.INFO, summary, "Nothing to do: no feature copies the label.", figures)

    def _readings(self, column: Column) -> tuple[Column, ...]:
        """Text is also read as numbers, since one stray word makes text of a whole laboratory column."""
        if isinstance(column, np.ndarray) or not Rule.LABEL_PROXY_READS_TEXT.applies(self.plan.method):
            return (column,)
        return one_spelling(column), as_numbers(column)


def _strength(column: Column, y: Floats, fold: Ints, skill: Skill) -> float:
    """The better of two readings: the values in either direction, and each level's or bin's mean label."""
    if not isinstance(column, np.ndarray):
        return float(skill.by_row(y, _level_means(levels_of(column)[0], y, fold)).mean())
    known = np.isfinite(column)
    if not known.any():
        return skill.chance
    rising = np.sort(column[known])
    distinct = np.unique(rising)
    edges = distinct if len(distinct) <= _BINS else rising[np.arange(_BINS) * len(rising) // _BINS]
    # A value on an edge gets a bin of its own, so a common code such as 0 is never mixed with its neighbours.
    bins = np.where(known, 1 + edges.searchsorted(column, "left") + edges.searchsorted(column, "right"), 0)
    direct = float(skill.by_row(y, np.where(known, column, rising[len(rising) // 2])).mean())
    binned = float(skill.by_row(y, _level_means(bins, y, fold)).mean())
    return max(skill.chance + abs(direct - skill.chance), binned)


def _level_means(codes: Ints, y: Floats, fold: Ints) -> Floats:
    """Out of fold, or an id would predict every label. One imagined average row steadies rare levels."""
    means, width = np.empty(len(y)), int(codes.max()) + 1
    for held in (fold == number for number in range(_FOLDS)):
        sums, counts = np.bincount(codes[~held], y[~held], width), np.bincount(codes[~held], minlength=width)
        means[held] = ((sums + y.mean()) / (counts + 1))[codes[held]]
    return means
