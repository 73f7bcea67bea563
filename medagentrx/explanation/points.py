"""One failure as a reader is told it."""

from dataclasses import dataclass

from medagentrx.explanation.comparisons import Comparison, direction
from medagentrx.explanation.kinds import Kind
from medagentrx.explanation.terms import OF_METRICS

_READINGS = {
    "calibration_slope": (
        "Its risks are too extreme: the high ones too high, and the low ones too low.",
        "Its risks are too timid: the high ones too low, and the low ones too high.",
    ),
    "calibration_intercept": ("Its risks are too high on average.", "Its risks are too low on average."),
    "observed_over_expected": (
        "It predicts more events than happen.",
        "It predicts fewer events than happen.",
    ),
}


@dataclass(frozen=True)
class Point:
    """One thing that was found."""

    kind: Kind
    title: str
    text: str
    check: str
    """The id of the check, or the name of the validator."""


def sentence(row: Comparison, kind: Kind) -> str:
    """What a failed test found, and how sure that is."""
    each = row.measurement
    if not each.estimable or each.estimate is None or each.boundary is None or each.distance is None:
        note = (each.note or "no estimate").removeprefix("not estimable: ")
        if note.startswith("too small: "):
            return f"Too few patients to test: {note.removeprefix('too small: ')}."
        return f"It could not be worked out ({note}), and what cannot be tested fails."
    said = _against_a_model(row, kind) if each.vs else _against_a_limit(row, kind)
    return f"{said} {row.cap}" if row.cap and kind == Kind.HARM else said


def _against_a_model(row: Comparison, kind: Kind) -> str:
    each = row.measurement
    assert each.estimate is not None and each.distance is not None
    gap, bound, limit = (text.lstrip("+\N{MINUS SIGN}") for text in row.figures)
    said = f"{row.pair[0]}, where {row.other} has {row.pair[1]}" if row.pair else f"Beside {row.other}"
    if errors := row.typical_errors:
        said += f" (a typical error of {errors[0]} against {errors[1]})"
    loses = direction(each) * each.estimate < 0
    change = f"{'worse' if loses else 'better'} by {gap}" if gap.strip("0.") else "no change"
    said = f"{said}: {change}"
    if each.test == "superiority":
        unsure = "" if kind == Kind.HARM else " These patients do not show that it is."
        return f"{said}. The plan asks that it be {row.rule}.{unsure}"
    if kind == Kind.HARM:
        allowed = "even for so small a group the limit is" if each.test == "screen" else "the plan allows"
        return f"{said}, where {allowed} {limit}. That is more than chance."
    if kind == Kind.MISCALIBRATION:
        return f"{said}, where the plan allows {limit}."
    if each.distance > 0:
        return f"{said}. It could be worse by as much as {bound}, and the plan allows {limit}."
    doubt = "so few patients could easily give that by chance" if kind == Kind.TOO_FEW else "it may be chance"
    return f"{said}. That is past the {limit} that the plan allows, but {doubt}."


def _against_a_limit(row: Comparison, kind: Kind) -> str:
    each, (estimate, bound, _) = row.measurement, row.figures
    assert each.estimate is not None and each.boundary is not None and each.distance is not None
    said = [f"{estimate}, and it must be {row.rule}."]
    if each.distance > 0:
        said.append(f"With so few patients it could be {bound}.")
    elif kind in (Kind.TOO_FEW, Kind.UNPROVEN):
        said.append("Chance could explain the miss.")
    elif each.metric in _READINGS:
        said.append(_READINGS[each.metric][each.estimate > each.boundary])
    if each.metric == "calibration_intercept":
        said.append(OF_METRICS[each.metric])
    return " ".join(said)
