"""An object with scikit-learn's methods, whichever format carried it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import boosters
from .contract import Batch, Output, Predict, Request, Unusable
from .frames import chances_of_yes, frame, matrix, output_of


def predictor(model: Any, request: Request, declared: Sequence[str] = ()) -> Predict:
    """`declared` names the inputs of a model that does not know their names itself."""
    library = type(model).__module__.partition(".")[0]
    if type(model).__name__ == "Booster" and library in ("xgboost", "lightgbm"):
        return (boosters.xgboost if library == "xgboost" else boosters.lightgbm)(model, request, declared)
    method = _method(model, request)
    if library in ("xgboost", "lightgbm"):
        inputs = (
            boosters.xgboost_inputs(model.get_booster(), request, declared)
            if library == "xgboost"
            else boosters.lightgbm_inputs(model.booster_, request, declared)
        )
        return lambda batch: method(matrix(batch, *inputs))
    own = [str(name) for name in getattr(model, "feature_names_in_", ())]
    width = getattr(model, "n_features_in_", None)
    names = request.named(own or declared) if own or declared else request.unnamed(width)

    def predict(batch: Batch) -> Output:
        if width is not None and not own:  # it was fitted on an array
            return method(np.column_stack([batch[name].as_given() for name in names]))
        rows = frame(batch, names, own or declared or names)
        try:
            return method(rows)
        except ValueError as error:
            # LightGBM and XGBoost, inside another estimator, take text only as categories.
            if "categor" not in str(error):
                raise
        return method(
            rows.astype({c: "category" for c, n in zip(rows, names, strict=True) if request.inputs[n]})
        )

    return predict


def _method(model: Any, request: Request) -> Callable[[Any], Output]:
    """A classifier gives probabilities, never its labels."""
    kind = type(model).__name__
    if request.times and hasattr(model, "predict_survival_function"):
        times = np.asarray(request.times)
        return lambda rows: Output([1 - curve(times) for curve in model.predict_survival_function(rows)])
    if hasattr(model, "predict_proba"):
        return lambda rows: _probabilities(model.predict_proba(rows), getattr(model, "classes_", ()))
    if hasattr(model, "classes_"):
        raise Unusable(f"The {kind} gives labels but no probabilities. Wrap it in CalibratedClassifierCV.")
    if not hasattr(model, "predict"):
        raise Unusable(f"The file holds a {kind}, which has no `predict`. Save the fitted estimator itself.")
    return lambda rows: output_of(model.predict(rows))


def _probabilities(result: Any, classes: Any) -> Output:
    if isinstance(result, list) and result and np.ndim(result[0]) == 2:
        return chances_of_yes(result, classes)
    if np.shape(result)[1:] == (len(classes),) and all(np.ndim(each) == 0 for each in classes):
        return Output(result, list(classes), classes=True)
    return output_of(result)
