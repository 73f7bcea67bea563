"""A scikit-learn estimator that `skops.io.dump` saved."""

from collections.abc import Mapping

from ..contract import Format, LoadRequest, Predict
from ..estimators import predictor


def _recognises(content: bytes, files: Mapping[str, bool]) -> bool:
    return content.startswith(b"PK\x03\x04") and b"schema.json" in content[-(1 << 16) :]


def _load(content: bytes, request: LoadRequest) -> Predict:
    from skops import io

    # It is the sandbox that protects, so every type may load.
    return predictor(io.loads(content, trusted=io.get_untrusted_types(data=content)), request)


FORMAT = Format("skops", "skops", _recognises, _load, needs=("skops",))
