"""Survival models of scikit-survival and lifelines, as the risk `1 - S(t)` at each horizon."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .contract import LoadRequest, Output, Predict, Unusable
from .frames import as_learnt, frame, require_numbers
from .learnt import Learnt

_ROWS = 500
"""A row's curve has a value for each time in the training data, so only so many are held at once."""


def library_of(model: Any) -> str:
    """That of the step which predicts, inside any search or pipeline."""
    if (inner := getattr(model, "best_estimator_", getattr(model, "_final_estimator", None))) is not None:
        return library_of(inner)
    libraries = (each.__module__.partition(".")[0] for each in type(model).__mro__)
    return next((each for each in libraries if each in ("sksurv", "lifelines")), "")


def risks(model: Any, horizons: Sequence[float]) -> Callable[[Any], Output] | None:
    """None for a model that gives no curves, and whose `predict` may give the risks themselves."""
    library, times = library_of(model), np.asarray(horizons, float)
    model = getattr(model, "best_estimator_", model) if library else model  # a search passes on no curves
    if not hasattr(model, "predict_survival_function"):
        if library:
            raise Unusable(
                f"The {type(model).__name__} gives no survival curve for a patient, and a ranking is not a "
                "risk by a horizon. Fit a model that has `predict_survival_function`."
            )
        return None

    def alive(rows: Any) -> Any:
        if library != "lifelines":
            steps = model.predict_survival_function(rows)
            _require_follow_up(steps[0].domain[1] if library else np.inf, times.max())
            return [np.atleast_1d(curve(times)) for curve in steps]
        _require_follow_up(np.asarray(getattr(model, "durations", np.inf)).max(), times.max())
        try:
            curves = model.predict_survival_function(rows, times=times)
        except ValueError:  # a formula drops the rows with a gap, and then complains of their number
            if gaps := ", ".join(rows.columns[rows.isna().any()]):
                raise Unusable(f"lifelines takes no missing values, and these have some: {gaps}.") from None
            raise
        # A stratified model gives its columns by stratum. Aalen's gives its own steps, whatever it is asked.
        return curves.reindex(times, method="ffill", fill_value=1.0).reindex(columns=rows.index).to_numpy().T

    return lambda rows: Output(
        1 - np.vstack([alive(rows[start : start + _ROWS]) for start in range(0, len(rows), _ROWS)])
    )


def _require_follow_up(longest: float, horizon: float) -> None:
    """A model in years gives wrong risks for a horizon in days, and lifelines raises no error for that."""
    if longest < horizon:
        raise Unusable(
            f"The model's follow-up ends at {longest:g}, before the horizon of {horizon:g}. Fit it on "
            "patients who were followed that long, with times in the study's unit."
        )


def lifelines(model: Any, request: LoadRequest) -> Predict:
    """It is given the columns that its formulas and strata name, with levels as it learnt them."""
    if not request.times:
        raise Unusable("A lifelines model gives a risk by a horizon. It needs a study of `--task survival`.")
    method = risks(model, request.times)
    assert method is not None
    strata = getattr(model, "strata", None) or []
    strata = [strata] if isinstance(strata, str) else strata
    own, numbers, found = [*strata], [], defaultdict[str, Learnt](Learnt)
    for place, name in enumerate(strata if hasattr(model, "baseline_cumulative_hazard_") else ()):
        groups = model.baseline_cumulative_hazard_.columns
        found[name].add(dict.fromkeys(each[place] if isinstance(each, tuple) else each for each in groups))
    for terms in model.regressors.mappings.values():
        if isinstance(terms, list):
            numbers += [name for name in terms if name != "Intercept"]
            continue
        own += sorted(map(str, terms.required_variables))
        for factor, (_, state) in terms.encoder_state.items():
            # A formula takes an unknown level for the reference level, so the guard must know the levels.
            name = re.sub(r"^C\(`?(.+?)`?[,)].*", r"\1", factor)
            if name in own and "categories" in state:
                found[name].add(state["categories"])
                found[name].categorical |= name == factor and not isinstance(state["categories"][0], str)
    names = dict(zip(own := [*dict.fromkeys(own + numbers)], request.named(own), strict=True))
    require_numbers([names[name] for name in numbers], request)
    request.declare(learnt := {names[name]: each for name, each in found.items()})
    return lambda batch: method(frame(as_learnt(batch, list(names.values()), learnt), own))
