"""Following an estimator's inputs through scikit-learn's own steps, to the encoders that learnt them.

A step that is not known here may change a column in any way, so nothing is said of what lies behind it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any, TypeAlias

import numpy as np

from . import boosters
from .learnt import Learnt, of_booster

_Origins: TypeAlias = list[int | None]
"""For each column that a step is given, the input that it still is."""

_HOLDS = {
    "best_estimator_": ("BaseSearchCV",),
    "calibrated_classifiers_": ("CalibratedClassifierCV",),
    "estimator": ("_CalibratedClassifier", "FrozenEstimator"),
    "estimator_": ("BaseThresholdClassifier", "SelfTrainingClassifier"),
    "estimators_": ("_BaseHeterogeneousEnsemble", "_MultiOutputEstimator", "OneVsRestClassifier"),
    "regressor_": ("TransformedTargetRegressor",),
}
"""The classes that hand all their columns on, under the attribute that holds what they hand them to."""


def learnt_by(model: Any, width: int, text: Collection[int] = ()) -> dict[int, Learnt]:
    """By the place of each input that an encoder, an imputer or a booster's categories read."""
    walk = _Walk(text)
    walk.through(model, list(range(width)))
    for place, (gap, fill) in walk.imputed.items():
        # An imputer of NaN lets None or "NA" through. An encoder that then learnt one shows what a gap was.
        learnt = walk.learnt[place]
        learnt.gaps = [each for each in learnt.gaps if each != fill] or [gap]
    return dict(walk.learnt)


class _Walk:
    def __init__(self, text: Collection[int]) -> None:
        self._text = text
        self.learnt: defaultdict[int, Learnt] = defaultdict(Learnt)
        self.imputed: dict[int, tuple[Any, Any]] = {}
        """What an imputer takes for a gap, and what it puts there."""

    def through(self, step: Any, origins: _Origins) -> _Origins:
        """The origins of the columns that the step gives, or none if they are not known."""
        kinds = {each.__name__ for each in type(step).__mro__}
        if step is None or (isinstance(step, str) and step == "passthrough"):
            return origins
        if isinstance(step, str) or getattr(step, "n_features_in_", len(origins)) != len(origins):
            return []
        for attribute in (name for name, classes in _HOLDS.items() if kinds.intersection(classes)):
            held = getattr(step, attribute, [])
            for each in held if isinstance(held, list) else [held]:
                self.through(each, origins)
            return []
        if "Pipeline" in kinds:
            for _, each in step.steps:
                origins = origins and self.through(each, origins)
            return origins
        if "ColumnTransformer" in kinds:
            return self._columns(step, origins)
        if "FunctionTransformer" in kinds and step.func is None:
            return origins
        if "SimpleImputer" in kinds:
            return self._imputer(step, origins)
        if "FeatureUnion" in kinds:
            for _, each in step.transformer_list:
                self.through(each, origins)
        elif "_BaseEncoder" in kinds:
            self._encoded(origins, step.categories_)
        elif "OneHotEncoder" in kinds and hasattr(step, "encoded_columns_"):  # scikit-survival's
            places = list(step.feature_names_in_)
            self._categories(origins, {places.index(n): list(own) for n, own in step.categories_.items()})
        elif "BaseHistGradientBoosting" in kinds and step.is_categorical_ is not None:
            chosen = [origins[place] for place in np.flatnonzero(step.is_categorical_)]
            encoder = step._preprocessor.named_transformers_["encoder"]
            self._encoded(chosen, ([*each, np.nan] for each in encoder.categories_))
        elif "XGBModel" in kinds:
            self._categories(origins, boosters.xgboost_categories(step.get_booster()))
        elif "LGBMModel" in kinds:
            text = [place for place, origin in enumerate(origins) if origin in self._text]
            self._categories(origins, boosters.lightgbm_categories(step.booster_, text) or {})
        return []

    def _columns(self, step: Any, origins: _Origins) -> _Origins:
        found: _Origins = []
        for name, inner, _ in step.transformers_:
            if chosen := [origins[place] for place in step._transformer_to_input_indices[name]]:
                given, span = self.through(inner, chosen), step.output_indices_[name]
                width = span.stop - span.start
                found += given if len(given) == width else [None] * width
        return found

    def _imputer(self, step: Any, origins: _Origins) -> _Origins:
        import pandas as pd

        gap = np.nan if step.missing_values is pd.NA else step.missing_values
        fills = zip(origins, step.statistics_, strict=True)
        self.imputed = {origin: (gap, fill) for origin, fill in fills if origin is not None} | self.imputed
        # It leaves out a column that was empty. The next step then finds another width, and stops the walk.
        return origins + [None] * (len(step.indicator_.features_) if step.add_indicator else 0)

    def _encoded(self, origins: _Origins, categories: Iterable[Any]) -> None:
        for origin, own in zip(origins, categories, strict=True):
            if origin is not None:
                self.learnt[origin].add(own)

    def _categories(self, origins: _Origins, categories: dict[int, list[Any]]) -> None:
        for place, own in categories.items():
            if (origin := origins[place]) is not None:
                self.learnt[origin] = of_booster(own)
