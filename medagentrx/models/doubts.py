"""Signs that a model would be fed otherwise than its author feeds it, from what it declares as it loads.

Known answers that hold the value in question, and are reproduced, settle each of them.
"""

import re
from collections.abc import Iterator, Mapping
from typing import TypeAlias

import numpy as np

from medagentrx.models.known import KnownAnswers
from medagentrx.models.worker.columns import label, places_among
from medagentrx.models.worker.contract import Declared
from medagentrx.stats.arrays import Floats

Value: TypeAlias = str | float | None
Shares: TypeAlias = Mapping[Value, float]
"""The share of a set's rows that hold each common value of an input. None is a gap."""

_MANY, _COMMON = 0.02, 0.05
"""Shares of the rows. A model may well not have met a rare level, in its author's hands as in ours."""
_GAP_CODE = re.compile(r"-1|-9+|9{3,}")
_FEWEST_ROWS, _FEWEST_MEASURED = 10, 10
_OR_SHOW = "If the model is meant to get that, give known answers with such rows."


def doubts(
    declared: Declared,
    rows: int,
    shares: Mapping[str, Shares],
    gap_codes: Mapping[str, float],
    known: KnownAnswers | None,
) -> Iterator[str]:
    """Each as a cause and a remedy. `gap_codes` gives, by input, a number that may stand for a gap."""
    many = min(max(_MANY, _FEWEST_ROWS / rows), 0.5)
    if declared.saved_with and known is None:
        yield (
            f"The model was saved with {' and '.join(dict.fromkeys(declared.saved_with)):.200}. The guard "
            "has another version, which may give other scores. Give its known answers, export it to ONNX, "
            "or save it again with the guard's version."
        )
    if declared.example_differs and (known is None or known.origin == "estimator"):
        yield (
            f"The model does not reproduce its MLflow input example. {declared.example_differs:.600} Fit it "
            "on numbers as floats and text as strings, or give its known answers."
        )
    for name in (name for name in shares if name in (declared.reads or shares)):
        shown = known.values_of(name) if known else set()
        unsettled = {value: share for value, share in shares[name].items() if value not in shown}
        if unsettled.get(None, 0) >= many:
            yield from _of_gaps(name, declared, shares[name])
        if name in declared.levels:
            yield from _of_levels(name, declared.levels[name], unsettled, many)
        else:
            yield from _of_other_words(name, shown or {*declared.example.get(name, ())}, shares[name])
        if name in gap_codes and name in declared.hides_gap_code and gap_codes[name] not in shown:
            code = label(gap_codes[name])
            yield (
                f"`{name}` holds {code}, and an XGBoost Booster does not keep whether it was fitted with "
                f"`missing={code}`. If it was, read those as gaps with `init --missing={code}`, or pass "
                f"the scikit-learn estimator, which keeps that. {_OR_SHOW}"
            )


def gap_code_in(column: Floats) -> float | None:
    """A number such as -999 that many rows hold, far from the rest or below a measurement with no sign."""
    values = column[np.isfinite(column)]
    for code in (float(values.min()), float(values.max())) if values.size else ():
        if _GAP_CODE.fullmatch(label(code)) and (rest := values[values != code]).size:
            unsigned = code < 0 <= rest.min() and len(np.unique(rest)) > _FEWEST_MEASURED
            if values.size - rest.size >= _FEWEST_ROWS and (unsigned or abs(code) > 2 * np.abs(rest).max()):
                return code
    return None


def _of_gaps(name: str, declared: Declared, shares: Shares) -> Iterator[str]:
    word = declared.gaps.get(name, "")
    if word is None or word in shares:
        yield (
            f"`{name}` has a gap in {shares[None]:.0%} of the rows, and the model does not show how it takes "
            "one. Put the filling of gaps inside the model, or fill them in the table as its author does. "
            f"{_OR_SHOW}"
        )


def _of_levels(name: str, levels: list[str | float], shares: Shares, many: float) -> Iterator[str]:
    values = [value for value in shares if value is not None]
    unknown = [value for value, at in zip(values, places_among(levels, values), strict=True) if at is None]
    if (share := sum(shares[value] for value in unknown)) >= many:
        yield (
            f"The model does not know the `{name}` of {min(share, 1):.0%} of the rows: {_listed(unknown)}. "
            f"It knows {_listed(levels)}. {_recode(name)} {_OR_SHOW}"
        )


def _of_other_words(name: str, shown: set[Value], shares: Shares) -> Iterator[str]:
    """For a model that cannot be asked, its author's rows are the one sign of which levels it knows."""
    theirs = sorted(map(label, shown - {None}))
    ours = [value for value in shares if isinstance(value, str)]
    common = sum(shares[value] for value in ours if shares[value] >= _COMMON)
    if theirs and common > 0.5 and not set(theirs) & set(ours):
        yield (
            f"The rows that came with the model have {_listed(theirs)} for `{name}`, and the test set has "
            f"none of those: it has {_listed(ours)}. {_recode(name)} {_OR_SHOW}"
        )


def _recode(name: str) -> str:
    return (
        "Write the levels as the model learnt them, or put the recoding inside it. Of a column with value "
        f"labels, `init --type {name}=number` reads the codes and `--type {name}=level` the labels."
    )


def _listed(values: list[str] | list[str | float]) -> str:
    return ", ".join(f"{label(value)!r:.40}" for value in values[:8]) + ", ..." * (len(values) > 8)
