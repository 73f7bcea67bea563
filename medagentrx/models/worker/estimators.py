"""An object with scikit-learn's methods, whichever format carried it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import boosters, curves, families
from .contract import Batch, LoadRequest, Output, Predict, Unusable
from .frames import as_learnt, chances_of_yes, frame, matrix, output_of
from .learnt import Learnt
from .pipelines import learnt_by


def predictor(model: Any, request: LoadRequest, declared: Sequence[str] = ()) -> Predict:
    """`declared` names the inputs of a model that does not know their names itself."""
    library = type(model).__module__.partition(".")[0]
    request.declared.family = families.of_estimator(model)
    if type(model).__name__ == "Booster" and library in ("xgboost", "lightgbm"):
        return (boosters.xgboost if library == "xgboost" else boosters.lightgbm)(model, request, declared)
    if curves.library_of(model) == "lifelines":
        return curves.lifelines(model, request)
    method = method_of(model, request.times)
    # XGBoost's linear booster has no categories, and takes a matrix only if it was fitted on one.
    if library in ("xgboost", "lightgbm") and getattr(model, "booster", None) != "gblinear":
        inputs = (
            boosters.xgboost_inputs(model.get_booster(), request, declared)
            if library == "xgboost"
            else boosters.lightgbm_inputs(model.booster_, request, declared)
        )
        return lambda batch: method(matrix(batch, *inputs))
    if _takes_documents(model):
        notes = (request.named(declared) if declared else request.unnamed(1))[0]
        request.declare({notes: Learnt()})
        return lambda batch: method(batch[notes].as_text(""))
    own = [str(name) for name in getattr(model, "feature_names_in_", ())]
    width = getattr(model, "n_features_in_", None)
    names = request.named(own or declared) if own or declared else request.unnamed(width)
    text = [place for place, name in enumerate(names) if request.inputs[name]]
    learnt = {names[place]: each for place, each in learnt_by(model, len(names), text).items()}
    request.declare(learnt)
    request.declared.ignores = [names[place] for place in sorted(families.dropped_by(model, len(names)))]

    def predict(batch: Batch) -> Output:
        columns = as_learnt(batch, names, learnt)
        if width is not None and not own:  # it was fitted on an array
            return method(np.column_stack(columns))
        rows = frame(columns, own or declared or names)
        try:
            return method(rows)
        except ValueError as error:
            # LightGBM and XGBoost, inside an estimator of one's own, take text only as categories.
            if "categor" not in str(error):
                raise
        return method(
            rows.astype({c: "category" for c, n in zip(rows, names, strict=True) if request.inputs[n]})
        )

    return predict


def _takes_documents(model: Any) -> bool:
    """Whether it begins with a vectoriser of text, which would take a frame's column names for the notes."""
    if not type(model).__module__.startswith("sklearn."):
        return False
    for steps in (getattr(model, name, None) for name in ("steps", "transformer_list")):
        if steps:
            return _takes_documents(steps[0][1])
    return hasattr(model, "build_analyzer") or _takes_documents(getattr(model, "estimator", None))


def method_of(model: Any, horizons: Sequence[float] = ()) -> Callable[[Any], Output]:
    """A classifier gives probabilities, never its labels."""
    kind = type(model).__name__
    if horizons and (risks := curves.risks(model, horizons)):
        return risks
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
