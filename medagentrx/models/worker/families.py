"""The family of a loaded model: the kinds of learner that it is made of, whichever format carried it.

Preprocessing, settings and a calibration of the output are no part of it.
"""

import json
from collections.abc import Iterator
from typing import Any

LINEAR, NETWORK, MACHINE = "linear model", "neural network", "support vector machine"
TREE, FOREST, BOOSTED, ENSEMBLE = "decision tree", "forest", "boosted trees", "ensemble"
TREES, SEVERAL, UNKNOWN = "trees", "several learners", "unrecognised code"
"""For what a file does not tell: how its trees were grown, why it has several learners, or anything."""

_BY_CLASS = {
    "sklearn.linear_model": LINEAR,
    "sklearn.svm._classes.Linear": LINEAR,
    "sklearn.discriminant_analysis.Linear": LINEAR,
    "sklearn.svm": MACHINE,
    "sklearn.tree": TREE,
    "sklearn.ensemble._forest": FOREST,
    "sklearn.ensemble._gb": BOOSTED,
    "sklearn.ensemble._hist_gradient_boosting": BOOSTED,
    "sklearn.neural_network": NETWORK,
    "sklearn.neighbors": "nearest neighbours",
    "sklearn.naive_bayes": "naive Bayes",
    "sklearn.gaussian_process": "Gaussian process",
    "sklearn.dummy": "constant",
    "sksurv.linear_model": LINEAR,
    "sksurv.ensemble.boosting.Componentwise": LINEAR,
    "sksurv.ensemble.boosting": BOOSTED,
    "sksurv.ensemble.forest": FOREST,
    "sksurv.tree": TREE,
    "lifelines.fitters": LINEAR,
    "catboost.core": BOOSTED,
}
"""By how a class's full name begins. The first that fits counts."""
WORDS = frozenset({*_BY_CLASS.values(), ENSEMBLE, TREES, SEVERAL, UNKNOWN})

_LIBRARIES = ("sklearn", "sksurv", "lifelines", "xgboost", "lightgbm", "catboost", "imblearn")
_WRAPPED = {
    "best_estimator_": ("BaseSearchCV",),
    "calibrated_classifiers_": ("CalibratedClassifierCV",),
    "estimator": ("_CalibratedClassifier", "FrozenEstimator"),
    "estimator_": ("BaseThresholdClassifier", "SelfTrainingClassifier", "RFE"),
    "estimators_": ("_MultiOutputEstimator", "OneVsRestClassifier", "_BaseChain"),
    "regressor_": ("TransformedTargetRegressor",),
}
"""The classes that add no learner of their own, under the attribute that holds theirs."""
_DEEPEST = 5


def of_estimator(model: Any) -> list[str]:
    """That of an object with scikit-learn's methods. No model fails to load because it cannot be told."""
    try:
        return sorted(set(_parts(model)))
    except Exception:
        return [UNKNOWN]


def dropped_by(model: Any, width: int) -> set[int]:
    """The places of the inputs that a first `ColumnTransformer` takes, and passes to nothing."""
    try:
        kinds, inner = _kinds(model), _wrapped(model)
        if inner:
            return set.intersection(*(dropped_by(each, width) for each in inner))
        if "Pipeline" in kinds:
            return dropped_by(model.steps[0][1], width)
        if "ColumnTransformer" in kinds and model.n_features_in_ == width:
            kept = (name for name, step, _ in model.transformers_ if step != "drop")
            return set(range(width)).difference(*(model._transformer_to_input_indices[n] for n in kept))
    except Exception:
        pass
    return set()


def _kinds(model: Any) -> set[str]:
    return {each.__name__ for each in type(model).__mro__}


def _library(kind: type) -> str:
    return name if (name := kind.__module__.partition(".")[0]) in _LIBRARIES else ""


def _wrapped(model: Any) -> list[Any]:
    kinds = _kinds(model)
    held: Any = next((getattr(model, name) for name, own in _WRAPPED.items() if kinds.intersection(own)), [])
    return held if isinstance(held, list) else [held]


def _parts(model: Any, depth: int = 0) -> Iterator[str]:
    kinds = _kinds(model)
    if not _library(type(model)) or any(name.startswith("predict") for name in _methods_set_on(model)):
        yield UNKNOWN
        yield from _held_by(model, depth)
    if inner := _wrapped(model):
        yield from (part for each in inner for part in _parts(each, depth))
    elif "Pipeline" in kinds:
        yield from _parts(model.steps[-1][1], depth)
    elif "_BaseHeterogeneousEnsemble" in kinds:
        members = [*model.estimators_, getattr(model, "final_estimator_", "drop")]
        yield ENSEMBLE
        yield from (part for each in members if not isinstance(each, str) for part in _parts(each, depth))
    elif kinds & {"BaseBagging", "BaseWeightBoosting"}:
        member = set(_parts(model.estimators_[0], depth))
        yield from (
            [FOREST if "BaseBagging" in kinds else BOOSTED] if member == {TREE} else [ENSEMBLE, *member]
        )
    else:
        yield _learner(model)


def _methods_set_on(model: Any) -> list[str]:
    return [name for name, value in getattr(model, "__dict__", {}).items() if callable(value)]


def _learner(model: Any) -> str:
    kind = next(filter(_library, type(model).__mro__), object)
    if _library(kind) == "xgboost":
        booster = model.get_booster() if hasattr(model, "get_booster") else model
        grown = json.loads(booster.save_config())["learner"]["gradient_booster"]
        side_by_side = int(grown.get("gbtree_model_param", {}).get("num_parallel_tree", 1)) > 1
        return LINEAR if grown["name"] == "gblinear" else TREES if side_by_side else BOOSTED
    if _library(kind) == "lightgbm":
        settings = getattr(model, "booster_", model).params
        return FOREST if settings.get("boosting", settings.get("boosting_type")) == "rf" else BOOSTED
    name = f"{kind.__module__}.{kind.__name__}"
    return next((family for start, family in _BY_CLASS.items() if name.startswith(start)), UNKNOWN)


def _held_by(value: Any, depth: int) -> Iterator[str]:
    """The fitted learners in an object of one's own. One of a single input only calibrates a score."""
    inside = value if isinstance(value, dict | list | tuple) else getattr(value, "__dict__", {})
    for each in (
        [*(inside.values() if isinstance(inside, dict) else inside)][:1000] if depth < _DEEPEST else ()
    ):
        if not _library(type(each)):
            yield from () if callable(each) else _held_by(each, depth + 1)
        elif type(each).__name__ == "Booster" or (
            hasattr(each, "predict") and getattr(each, "n_features_in_", 0) > 1
        ):
            yield from _parts(each, depth + 1)
