"""What LightGBM's `save_model` writes."""

from collections.abc import Mapping

from .. import boosters
from ..contract import Format, LoadRequest, Predict
from ..families import of_estimator


def _recognises(content: bytes, files: Mapping[str, bool]) -> bool:
    return content.startswith((b"tree\nversion=", b"tree\r\nversion="))


def _load(content: bytes, request: LoadRequest) -> Predict:
    from lightgbm import Booster

    # The file gives each tree's length in bytes, so the line endings that Git may add would break it.
    booster = Booster(model_str=content.decode().replace("\r\n", "\n"))
    request.declared.family = of_estimator(booster)
    return boosters.lightgbm(booster, request)


FORMAT = Format("lightgbm", "LightGBM's text", _recognises, _load, needs=("lightgbm",))
