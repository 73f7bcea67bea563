"""Names and numbers, as a reader should see them."""

import math
from collections.abc import Iterable, Sequence

NOTHING = "\N{EN DASH}"
_METRICS = {
    "auroc": "AUROC",
    "sensitivity_at_threshold": "Sensitivity",
    "specificity_at_threshold": "Specificity",
    **dict.fromkeys(("sensitivity_at_rate", "sensitivity_at_specificity"), "Sensitivity"),
    **dict.fromkeys(("ppv_at_threshold", "ppv_at_rate"), "Positive predictive value"),
    "npv_at_threshold": "Negative predictive value",
    "c_index": "Harrell's C",
    "brier": "Brier score",
    "mse": "Mean squared error",
    "mae": "Mean absolute error",
    "ece": "Calibration error (ECE)",
    "mean_risk_error": "Error in mean risk",
    "slope_error": "Error in calibration slope",
    "patient_sensitivity_at_threshold": "Patients alerted in time",
    "patient_specificity_at_threshold": "Patients spared a false alert",
    "surface_dice": "Surface Dice",
    "failure_rate": "Share of outright failures",
    "unusable_rate": "Share of unusable outputs",
    "harmful_rate": "Share of harmful outputs",
    "two_sample_auc": "Two-sample AUC",
}
_MOST_DECIMALS, _LARGEST_IN_FULL = 12, 1e15


def spaced(name: str) -> str:
    """`user_communication` as `User communication`."""
    return name[:1].upper() + name[1:].replace("_", " ")


def metric_name(metric: str) -> str:
    """A plan's name for a metric as a clinician would write it."""
    return _METRICS.get(metric) or spaced(metric)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """A number with its noun, as in "1 test" or "1,200 tests"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(names: Sequence[str], most: int = 6) -> str:
    """Names as a sentence has them: "a, b and c", or "a, b and 7 more"."""
    shown = [*names[: most - 1], f"{len(names) - most + 1:,} more"] if len(names) > most else list(names)
    return " and ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))


def number(value: float | None, digits: int = 3, signed: bool = False) -> str:
    """A value with `digits` decimals. Only one too large to write out gets an exponent."""
    if value is None:
        return NOTHING
    if abs(value) >= _LARGEST_IN_FULL:
        text = format(value, f"{'+' * signed}.2e")
    else:
        rounded = round(value, digits) + 0.0
        text = format(rounded, f"{'+' * bool(signed and rounded)},.{digits}f")
    return text.replace("-", "\N{MINUS SIGN}")


def _magnitude(value: float) -> int:
    return math.floor(math.log10(abs(value))) if value and math.isfinite(value) else 0


def decimals(values: Iterable[float | None], figures: int = 2) -> int:
    """The decimals for values that are read together: three near 1, fewer for large ones, more for small."""
    size = _magnitude(max((abs(each) for each in values if each is not None), default=0.0))
    return min(max(figures - 1 - size, 3 - max(size, 0), 0), _MOST_DECIMALS)


def apart(one: float | None, other: float | None, digits: int) -> int:
    """`digits`, or up to three more if the two values would otherwise read the same."""
    return next((n for n in range(digits, digits + 4) if number(one, n) != number(other, n)), digits)


def written(value: float, figures: int = 6) -> str:
    """A value to so many significant figures at most, with no exponent and no trailing zeros."""
    places = figures - 1 - _magnitude(value)
    text = number(round(value, places), min(max(places, 0), _MOST_DECIMALS))
    return text.rstrip("0").rstrip(".") if "." in text and "e" not in text else text


def percent(share: float) -> str:
    """A chance. A forecast is never given as certain."""
    return "under 1%" if share < 0.01 else "over 99%" if share > 0.99 else f"{share:.0%}"
