"""What LightGBM's `save_model` writes."""

from collections.abc import Mapping

from .. import boosters
from ..contract import Format, LoadRequest, Predict


def _recognises(content: bytes, files: Mapping[str, bool]) -> bool:
    return content.startswith((b"tree\nversion=", b"tree\r\nversion="))


def _load(content: bytes, request: LoadRequest) -> Predict:
    from lightgbm import Booster

    # The file gives each tree's length in bytes, so the line endings that Git may add would break it.
    return boosters.lightgbm(Booster(model_str=content.decode().replace("\r\n", "\n")), request)


FORMAT = Format("lightgbm", "LightGBM's text", _recognises, _load, needs=("lightgbm",))
