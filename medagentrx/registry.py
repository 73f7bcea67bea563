"""Models in MLflow's registry. Only a caller fetches one: a server is sent bytes, and never a URI."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from medagentrx.errors import InputError, missing_extra

_MOVING = re.compile(r"models:/[^/]+@[^/]+|models:/[^/]+/(?i:latest|production|staging|archived|none)")


def is_uri(model: object) -> bool:
    """A `Path` never is one, so a name that was checked to lie in some folder cannot lead out of it."""
    return isinstance(model, str) and model.startswith(("models:/", "runs:/"))


def versioned(model: str) -> str:
    """The URI of the version that an alias or a stage names now. Anything else is given back as it is."""
    if not _MOVING.fullmatch(model):
        return model
    with _mlflow(model) as mlflow:
        from mlflow.store.artifact.utils.models import get_model_name_and_version

        name, version = get_model_name_and_version(mlflow.MlflowClient(), model)
    return f"models:/{name}/{version}"


@contextmanager
def fetched(model: str | os.PathLike[str]) -> Iterator[Path]:
    """The model's file or folder. One from the registry is downloaded, not loaded, and removed afterwards."""
    if not is_uri(model):
        yield Path(model)
        return
    with tempfile.TemporaryDirectory() as folder:
        with _mlflow(str(model)) as mlflow:
            path = Path(mlflow.artifacts.download_artifacts(model, dst_path=folder))
        if path.is_dir():  # some versions of MLflow add this file, which would change the digest
            (path / "registered_model_meta").unlink(missing_ok=True)
        yield path


@contextmanager
def _mlflow(uri: str) -> Iterator[Any]:
    """The library. Whatever fails inside the block is an `InputError`."""
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    try:
        import mlflow.artifacts
    except ImportError:
        raise missing_extra("A model from MLflow's registry", "models") from None
    try:
        # MLflow would make an empty registry there, which by default is in the study's folder.
        store = mlflow.get_registry_uri() if uri.startswith("models:") else mlflow.get_tracking_uri()
        if (file := re.match(r"sqlite:///([^?]*)", store)) and not Path(file[1]).exists():
            raise FileNotFoundError(f"there is no registry at {file[1]}")
        yield mlflow
    except Exception as error:  # each kind of store has exceptions of its own, which may quote its URL
        cause = re.sub(r"://\S*@", "://***@", " ".join(str(error).split()))
        raise InputError(
            f"The model ({uri}) cannot be fetched ({cause:.400}). Check its URI, and that "
            "MLFLOW_TRACKING_URI names your MLflow server."
        ) from None
