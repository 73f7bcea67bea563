"""XGBoost's and LightGBM's models, whichever format carried them."""

import json
import re
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from .contract import Batch, Output, Predict, Request, Unusable
from .frames import matrix, require_numbers

_Inputs: TypeAlias = tuple[list[str], dict[str, Sequence[Any]]]
"""The approved inputs that a model takes, in its order, and its categories for those that have them."""


def xgboost(booster: Any, request: Request, declared: Sequence[str] = ()) -> Predict:
    """Predictions as the class that saved the model would make them."""
    inputs = xgboost_inputs(booster, request, declared)
    objective = json.loads(booster.save_config())["learner"]["objective"]["name"]
    if objective in ("binary:hinge", "binary:logitraw", "survival:cox"):
        raise Unusable(f"The objective {objective} gives no probabilities. Fit with binary:logistic.")
    # After early stopping, the scikit-learn classes predict with the best round, and a Booster with all.
    best = booster.attr("best_iteration") if booster.attr("scikit_learn") else None
    rounds = (0, 0 if best is None else int(best) + 1)

    def predict(batch: Batch) -> Output:
        rows = matrix(batch, *inputs)
        if objective != "multi:softmax":
            values = booster.inplace_predict(rows, iteration_range=rounds)
        else:  # whose predictions are labels
            margins = booster.inplace_predict(rows, iteration_range=rounds, predict_type="margin")
            odds = np.exp(margins - margins.max(axis=1, keepdims=True))
            values = odds / odds.sum(axis=1, keepdims=True)
        return Output(values, classes=objective.startswith("multi:"))

    return predict


def xgboost_inputs(booster: Any, request: Request, declared: Sequence[str]) -> _Inputs:
    """XGBoost keeps the categories in the model from version 3.1."""
    own = booster.feature_names or declared
    names = request.named(own) if own else request.unnamed(booster.num_features())
    categories: dict[str, Sequence[Any]] = {}
    if "c" in (booster.feature_types or ()):
        stored = booster.get_categories(export_to_arrow=True)
        if not stored.empty():
            pairs = zip(names, stored.to_arrow(), strict=True)
            categories = {name: levels.to_pylist() for name, (_, levels) in pairs if levels is not None}
    require_numbers([name for name in names if name not in categories], request)
    return names, categories


def lightgbm(booster: Any, request: Request, declared: Sequence[str] = ()) -> Predict:
    """Predictions as `Booster.predict` makes them."""
    inputs, classes = lightgbm_inputs(booster, request, declared), booster.num_model_per_iteration() > 1
    return lambda batch: Output(booster.predict(matrix(batch, *inputs)), classes=classes)


def lightgbm_inputs(booster: Any, request: Request, declared: Sequence[str]) -> _Inputs:
    """LightGBM keeps lists of categories in the columns' order, but not which columns they belong to."""
    own = booster.feature_name()
    if own == [f"Column_{place}" for place in range(len(own))]:
        own = declared
    names = request.named(own) if own else request.unnamed(booster.num_feature())
    stored = booster.pandas_categorical or []
    if not stored:
        require_numbers(names, request)
        return names, {}
    setting = re.search(r"^\[categorical_feature: ([\d,]+)\]", booster.model_to_string(1), re.MULTILINE)
    marked = {names[int(place)] for place in setting[1].split(",")} if setting else set()
    text = [name for name in names if request.inputs[name]]
    for owners in (text, [name for name in names if name in text or name in marked]):
        if len(owners) == len(stored):
            return names, dict(zip(owners, stored, strict=True))
    raise Unusable(
        f"The model has categories for {len(stored)} columns, and {len(text)} of its inputs are text. "
        "Fit it with the text columns as pandas categories, and the others as numbers."
    )
