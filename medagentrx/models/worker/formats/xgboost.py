"""What XGBoost's `save_model` writes: JSON, or its binary form UBJ."""

import re
from collections.abc import Mapping

from .. import boosters
from ..contract import Format, LoadRequest, Predict
from ..families import of_estimator

_START = re.compile(rb'\{(\s*"learner"|L\0{7}\x07learner)')


def _recognises(content: bytes, files: Mapping[str, bool]) -> bool:
    return bool(_START.match(content))


def _load(content: bytes, request: LoadRequest) -> Predict:
    from xgboost import Booster

    request.declared.family = of_estimator(booster := Booster(model_file=bytearray(content)))
    return boosters.xgboost(booster, request)


FORMAT = Format("xgboost", "XGBoost's JSON or UBJ", _recognises, _load, needs=("xgboost",))
