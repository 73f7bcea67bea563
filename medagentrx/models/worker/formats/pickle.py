"""An estimator that joblib, pickle or cloudpickle saved."""

import io
import re
from collections.abc import Mapping

from ..contract import Format, LoadRequest, Predict, Unusable
from ..estimators import predictor

# Protocols 2 to 5, and what joblib compresses with: zlib, gzip, bz2, xz and lzma.
_START = re.compile(rb"\x80[\x02-\x05]|\x78[\x01\x5e\x9c\xda]|\x1f\x8b|BZh|\xfd7zXZ|\x5d\x00\x00")


def _recognises(content: bytes, files: Mapping[str, bool]) -> bool:
    return bool(_START.match(content))


def _load(content: bytes, request: LoadRequest) -> Predict:
    import joblib

    try:
        model = joblib.load(io.BytesIO(content))
    except (ModuleNotFoundError, AttributeError) as error:
        raise Unusable(
            f"The pickle needs code that is not installed with the guard ({error}). "
            "Pass the estimator itself, save it with cloudpickle, or use the guard's library versions."
        ) from None
    return predictor(model, request)


FORMAT = Format("pickle", "joblib or pickle", _recognises, _load, needs=("joblib",))
