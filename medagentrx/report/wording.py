"""Names, numbers and other people's JSON, as a reader should see them."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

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
    "two_sample_auc": "Two-sample AUC",
}
# Control characters, halves of surrogate pairs, and the marks that reverse the text which follows them.
_UNSEEN = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_LARGEST = 1e100
_DEEPEST = 32
NOTHING = "\N{EN DASH}"


def visible(text: str) -> str:
    """The text with control and invisible characters written as escapes, so that none can hide."""
    return _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], text)


def spaced(name: str) -> str:
    """`user_communication` as `User communication`."""
    return name[:1].upper() + name[1:].replace("_", " ")


def metric_name(metric: str) -> str:
    """A plan's name for a metric as a clinician would write it."""
    return _METRICS.get(metric) or spaced(metric)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """A number with its noun, as in "1 test" or "1,200 tests"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def is_number(value: Any) -> bool:
    """Whether arithmetic on it is safe. JSON can also hold `true`, 1e999 and integers of any length."""
    return type(value) in (int, float) and abs(value) < _LARGEST


def number(value: float | None, digits: int = 3, signed: bool = False) -> str:
    """`digits` decimals for what lies near 1, and as many significant figures for the rest."""
    if value is None:
        return NOTHING
    sign = "+" if signed and value else ""
    usual = value == 0 or 10.0**-digits <= abs(value) < 1e6
    shape = f"{sign},.{digits}f" if usual else f"{sign}.{digits - 2}e"
    return format(value + 0.0, shape).replace("-", "\N{MINUS SIGN}")


def text_of(value: Any, digits: int = 4) -> str:
    """One JSON value that holds no others."""
    if value is None or value in ([], {}, ""):
        return NOTHING
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)


def is_flat(value: Any) -> bool:
    """Whether a JSON value fits in one cell: anything but a list or mapping with something in it."""
    return not (value and isinstance(value, Mapping | list | tuple))


def flattened(value: Any, digits: int = 4, path: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    """Any JSON as labelled lines."""
    label = " \N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK} ".join(path)
    if is_flat(value):
        yield label, text_of(value, digits)
    elif len(path) >= _DEEPEST:
        yield label, json.dumps(value)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from flattened(item, digits, (*path, str(key)))
    elif all(map(is_flat, value)):
        yield label, "; ".join(text_of(item, digits) for item in value)
    else:
        for place, item in enumerate(value, 1):
            yield from flattened(item, digits, (*path, str(place)))
