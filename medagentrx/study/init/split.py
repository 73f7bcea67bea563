"""Whether to seal a release set, how large it is, and which rows go in it."""

from dataclasses import dataclass
from itertools import chain

import numpy as np

from medagentrx.criteria.metrics import METRICS
from medagentrx.errors import InputError
from medagentrx.outcomes.candidates import AUROC_GAIN, GRADE_GAIN, MSE_GAIN
from medagentrx.outcomes.cohort import Cohort
from medagentrx.outcomes.graded import GradedTask
from medagentrx.stats.arrays import Bools, Floats
from medagentrx.study.init.choices import ALPHA, Choices
from medagentrx.study.init.rough_power import RoughPower

_HALF, _USUAL_MOST, _MOST = 50, 80, 90
"""Percentages of the patients that may be sealed."""
_AMPLE, _ENOUGH, _HOPELESS = 0.97, 0.83, 0.2
"""Chances that a good model passes. The first two are 95% and 80%, with room for the forecast's error."""
_LEAST_OF_A_CLASS, _LEAST_ROWS, _LEAST_CLUSTERS = 25, 100, 4
"""What looks are left with: rows of each class or, for regression, rows; and clusters."""
_LEAST_GRADED = 50
"""Fewer would hardly serve even to compare two models."""


@dataclass(frozen=True)
class Split:
    """How the cohort is divided, and the reason in words."""

    sealed: Bools | None
    """The rows of the release set, if there is one."""
    why: str


def _smallest_class(cohort: Cohort, part: Bools) -> int:
    """How many of those rows the smallest class of any endpoint has."""
    sizes = []
    for endpoint in cohort.endpoints:
        events = endpoint.task.events(endpoint.y)
        known = part if endpoint.known is None else part & endpoint.known
        sizes += [
            int(each.sum()) for each in ([known] if events is None else [known & events, known & ~events])
        ]
    return min(sizes)


def _most_sealed(cohort: Cohort, patients: int) -> int:
    """The percentage that still leaves the looks something to read."""
    least = _LEAST_OF_A_CLASS if cohort.event_count else _LEAST_ROWS
    least = _LEAST_GRADED if isinstance(cohort.task, GradedTask) else least
    kept = max(
        least / max(_smallest_class(cohort, np.ones(len(cohort), bool)), 1), _LEAST_CLUSTERS / patients
    )
    return int(min(max(100 - 100 * kept, _HALF), _MOST))


def _forecast(
    cohort: Cohort, scores: Floats, choices: Choices, margin: float, cap: float | None
) -> RoughPower:
    if isinstance(cohort.task, GradedTask):
        return RoughPower(cohort, ALPHA / choices.shares, GRADE_GAIN if choices.superiority else margin, 1)
    mse = None if cohort.event_count else float(np.average((cohort.y - scores) ** 2, weights=cohort.weights))
    gain = AUROC_GAIN if mse is None else MSE_GAIN * mse
    worst = METRICS[cohort.task.usual_metric](max_error=cap).worst_loss(cohort.task)
    return RoughPower(
        cohort, ALPHA / choices.shares, gain if choices.superiority else margin, worst or 0, mse
    )


def _percent_needed(power: RoughPower, most: int) -> int:
    """The looks give up rows for an ample chance, but go below a fifth only for one that is enough."""
    for percent in chain(range(_HALF, min(most, _USUAL_MOST), 5), range(_USUAL_MOST, most)):
        if power.chance(percent / 100) >= (_AMPLE if percent < _USUAL_MOST else _ENOUGH):
            return percent
    return most


def choose_split(cohort: Cohort, scores: Floats, choices: Choices, margin: float, cap: float | None) -> Split:
    """Patients are drawn without regard to labels, so that being in a set says nothing of theirs.

    `cap` is the plan's `max_error`.
    """
    pays = "A formal check pays for what the looks have told."
    if choices.reuse == "adjusted":
        return Split(None, f"Sealed no release set, as you asked. {pays}")
    patients = np.arange(len(cohort)) if cohort.clusters is None else cohort.clusters
    count, power = int(patients.max()) + 1, _forecast(cohort, scores, choices, margin, cap)
    most = _most_sealed(cohort, count)
    if choices.seal is not None:
        percent = round(100 * choices.seal)
    elif choices.accrue_to:
        percent = most
    else:
        percent = _HALF if choices.reuse == "sealed" else _percent_needed(power, most)
    sealed = (np.random.default_rng(choices.seed).permutation(count) < count * percent // 100)[patients]

    kept = [_smallest_class(cohort, part) for part in (sealed, ~sealed)]
    unit = "rows of each class" if cohort.event_count else "rows"
    sizes = f"checks would read at least {kept[0]:,} {unit}, and looks {kept[1]:,}"
    usable = min(*kept, *(len(np.unique(patients[part])) for part in (sealed, ~sealed))) >= 2
    if choices.must_seal and not usable:
        raise InputError(
            f"The cohort is too small to split: {sizes}, and each set needs two, from two patients. Lock a "
            "larger cohort, or use `--reuse adjusted` with no option that seals."
        )
    if choices.must_seal or (usable and power.chance(percent / 100, rows_apart=True) >= _HOPELESS):
        share = "half" if percent == _HALF else f"{percent}% of"
        sizes = sizes.replace("would ", "")
        why = f"Sealed {share} the cohort as a release set, which looks never read: {sizes}."
        return Split(sealed, why)
    return Split(None, f"Sealed no release set, as the cohort is too small to split ({sizes}). {pays}")
