"""A model as the bytes that are hashed, stored and run."""

import hashlib
import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from medagentrx import registry
from medagentrx.errors import InputError
from medagentrx.models import archive
from medagentrx.models.own_answers import own_answers
from medagentrx.models.own_files import with_files
from medagentrx.models.pickling import pickled
from medagentrx.models.prompts import PROMPT, is_prompt
from medagentrx.models.worker.contract import Unusable
from medagentrx.models.worker.curves import library_of
from medagentrx.models.worker.formats import formats
from medagentrx.tables.reader import Source, Upload

RECALIBRATED, MAP_FILE = "recalibrated", "recalibration.json"
"""The format of a folder that holds a model and a map of its risks, and the map's file."""
_SUFFIXES = {
    PROMPT: ".prompt.yaml",
    "onnx": ".onnx",
    "skops": ".skops",
    "pickle": ".pkl",
    "lightgbm": ".txt",
    "torch": ".pt2",
}


@dataclass(frozen=True)
class Model:
    """Make one with `of` or `from_bytes`. Neither unpickles anything, nor calls a model's library."""

    format: str
    content: bytes = field(repr=False)
    """The file as it is, or the folder's archive."""
    known_answers: Source | None = field(default=None, repr=False, compare=False)
    """A table that travels with it, and is no part of its digest. See `known.py`."""

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of `content`, in hex."""
        return hashlib.sha256(self.content).hexdigest()

    @property
    def file_name(self) -> str:
        """What it is called where the guard writes it."""
        return "model" + (
            ".tar" if archive.is_archive(self.content) else _SUFFIXES.get(self.format, f".{self.format}")
        )

    @classmethod
    def of(cls, source: Any, known_answers: Source | None = None) -> "Model":
        """From a path, an MLflow URI, an upload, a `Model`, or a fitted estimator.

        An estimator is saved as a pickle, and brings known answers of its own where it can.
        """
        if isinstance(source, Model):
            model = source
        elif isinstance(source, Upload):
            model = cls.from_bytes(source.data)
        elif isinstance(source, str | os.PathLike):
            with registry.fetched(source) as path:
                model = cls.from_bytes(_read(path))
        else:
            model = cls.from_bytes(_saved(source))
            known_answers = own_answers(source) if known_answers is None else known_answers
        if known_answers is None:
            return model
        return replace(model, known_answers=with_files(known_answers, "table of known answers", "data"))

    @classmethod
    def from_bytes(cls, content: bytes) -> "Model":
        """From an upload or from evidence. The content alone tells the format."""
        archive.refuse_oversize(len(content))
        data, files = (b"", archive.files_in(content)) if archive.is_archive(content) else (content, {})
        if MAP_FILE in files and len(files) == 2 and any(name.startswith("model.") for name in files):
            return cls(RECALIBRATED, content)
        try:
            for name, each in formats().items():
                if each.recognises(data, files):
                    return cls(name, content)
        except Unusable as error:
            raise InputError(str(error)) from None
        if is_prompt(data):
            return cls(PROMPT, content)
        known = "; ".join([*(each.description for each in formats().values()), "a prompt file"])
        raise InputError(f"The model is in no known format. Save it as one of these: {known}.")


def _read(path: Path) -> bytes:
    try:
        if path.is_dir():
            return archive.pack(path)
        if path.exists() and not path.is_file():
            raise InputError(f"The model ({path}) is a device or a pipe. Save it as a file.")
        archive.refuse_oversize(path.stat().st_size)
        return path.read_bytes()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"The model ({path}) cannot be read ({cause}). Check the path.") from error


def _saved(estimator: Any) -> bytes:
    if library_of(estimator) == "lifelines" and not hasattr(estimator, "event_observed"):
        raise InputError(f"The {type(estimator).__name__} is not fitted. Call `fit` first.")
    methods = "predict", "predict_proba", "predict_survival_function"
    if isinstance(estimator, type) or not any(hasattr(estimator, method) for method in methods):
        raise InputError(
            f"The model must be a path or a fitted scikit-learn estimator, not {type(estimator).__name__}."
        )
    if hasattr(estimator, "__sklearn_tags__") and hasattr(estimator, "fit"):
        from sklearn.exceptions import NotFittedError
        from sklearn.utils.validation import check_is_fitted

        try:
            check_is_fitted(estimator)
        except NotFittedError:
            raise InputError(f"The {type(estimator).__name__} is not fitted. Call `fit` first.") from None
    return pickled(estimator, "The estimator")
