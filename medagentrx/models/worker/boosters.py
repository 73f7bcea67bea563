"""XGBoost's and LightGBM's models, whichever format carried them."""

import json
import re
from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

import numpy as np

from .contract import Batch, LoadRequest, Output, Predict, Unusable
from .frames import matrix, require_numbers
from .learnt import of_booster

_Inputs: TypeAlias = tuple[list[str], dict[str, Sequence[Any]]]
"""The approved inputs that a model takes, in its order, and its categories for those that have them."""


def xgboost(booster: Any, request: LoadRequest, declared: Sequence[str] = ()) -> Predict:
    """Predictions as the class that saved the model would make them."""
    inputs = xgboost_inputs(booster, request, declared)
    # `missing` is an argument of the fit, and a Booster does not keep it.
    request.declared.hides_gap_code = [name for name in inputs[0] if name not in inputs[1]]
    learner = json.loads(booster.save_config())["learner"]
    objective, linear = learner["objective"]["name"], learner["gradient_booster"]["name"] == "gblinear"
    if objective in ("binary:hinge", "binary:logitraw", "survival:cox"):
        raise Unusable(f"The objective {objective} gives no probabilities. Fit with binary:logistic.")
    # After early stopping, the scikit-learn classes predict with the best round, and a Booster with all.
    best = booster.attr("best_iteration") if booster.attr("scikit_learn") else None
    rounds = (0, 0 if best is None else int(best) + 1)

    labels = objective == "multi:softmax"  # so its probabilities must be worked out from its margins

    def predict(batch: Batch) -> Output:
        rows = matrix(batch, *inputs)
        if linear:  # which has no rounds to choose among, and cannot predict in place
            from xgboost import DMatrix

            values = booster.predict(DMatrix(rows), output_margin=labels, validate_features=False)
        else:
            kind = "margin" if labels else "value"
            values = booster.inplace_predict(rows, iteration_range=rounds, predict_type=kind)
        if labels:
            odds = np.exp(values - values.max(axis=1, keepdims=True))
            values = odds / odds.sum(axis=1, keepdims=True)
        return Output(values, classes=objective.startswith("multi:"))

    return predict


def xgboost_inputs(booster: Any, request: LoadRequest, declared: Sequence[str]) -> _Inputs:
    """The inputs of an XGBoost model, with its categories."""
    own = booster.feature_names or declared
    names = request.named(own) if own else request.unnamed(booster.num_features())
    return _inputs(names, xgboost_categories(booster), request)


def xgboost_categories(booster: Any) -> dict[int, list[Any]]:
    """By the column's place. XGBoost keeps them in the model from version 3.1."""
    if "c" not in (booster.feature_types or ()):
        return {}
    stored = booster.get_categories(export_to_arrow=True)
    pairs = () if stored.empty() else enumerate(stored.to_arrow())
    return {place: levels.to_pylist() for place, (_, levels) in pairs if levels is not None}


def lightgbm(booster: Any, request: LoadRequest, declared: Sequence[str] = ()) -> Predict:
    """Predictions as `Booster.predict` makes them."""
    inputs, classes = lightgbm_inputs(booster, request, declared), booster.num_model_per_iteration() > 1
    return lambda batch: Output(booster.predict(matrix(batch, *inputs)), classes=classes)


def lightgbm_inputs(booster: Any, request: LoadRequest, declared: Sequence[str]) -> _Inputs:
    """The inputs of a LightGBM model, with its categories."""
    own = booster.feature_name()
    if own == [f"Column_{place}" for place in range(len(own))]:
        own = declared
    names = request.named(own) if own else request.unnamed(booster.num_feature())
    text = [place for place, name in enumerate(names) if request.inputs[name]]
    if (categories := lightgbm_categories(booster, text)) is None:
        raise Unusable(
            f"The model has categories for {len(booster.pandas_categorical)} columns, and {len(text)} of its "
            "inputs are text. Fit it with the text columns as pandas categories, and the others as numbers."
        )
    return _inputs(names, categories, request)


def lightgbm_categories(booster: Any, text: Collection[int]) -> dict[int, list[Any]] | None:
    """By the column's place, if that can be told: LightGBM keeps them in order, but without their columns."""
    if not (stored := booster.pandas_categorical):
        return {}
    setting = re.search(r"^\[categorical_feature: ([\d,]+)\]", booster.model_to_string(1), re.MULTILINE)
    marked = {int(place) for place in setting[1].split(",")} if setting else set()
    for owners in (marked.union(text), text):
        if len(owners) == len(stored):
            return dict(zip(sorted(owners), stored, strict=True))
    return None


def _inputs(names: list[str], categories: dict[int, list[Any]], request: LoadRequest) -> _Inputs:
    by_name: dict[str, Sequence[Any]] = {names[place]: levels for place, levels in categories.items()}
    require_numbers([name for name in names if name not in by_name], request)
    request.declare({name: of_booster(levels) for name, levels in by_name.items()})
    return names, by_name
