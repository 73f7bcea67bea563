"""Where this Python and its libraries are, so that a child can be given those and nothing beside them."""

import os
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path

OWN_PACKAGES = ("medagentrx", "ledger_store")
START = Path(__file__).parent / "worker" / "start.py"

ENVIRONMENT = {
    # Both libraries report to their makers unless they are told not to.
    "ORT_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}

_OF_CODE = (
    *("numpy", "pandas", "scipy", "scikit-learn", "xgboost", "xgboost-cpu", "lightgbm", "mlflow"),
    *("mlflow-skinny", "skops", "joblib", "scikit-survival", "lifelines", "catboost", "torch"),
)


def versions(of_code: bool) -> tuple[str, ...]:
    """Of the libraries that scores may depend on. A model could say anything, so it is not asked."""
    found = [f"python {sys.version.split()[0]}"] * of_code
    for name in _OF_CODE if of_code else ("onnxruntime",):
        with suppress(metadata.PackageNotFoundError):
            found.append(f"{name} {metadata.version(name)}")
    return tuple(found)


def standard_library() -> Path:
    """The folder of Python's own modules."""
    return Path(os.__file__).parent


def library_folders() -> list[Path]:
    """Where packages are installed. The rest of `sys.path` may be a checkout, or a study's folder."""
    folders = map(Path, dict.fromkeys(sys.path))
    return [path for path in folders if path.name in ("site-packages", "dist-packages") and path.is_dir()]


def python_parts() -> list[Path]:
    """What the interpreter needs. Never a whole prefix: `python -m venv .` makes a study's folder one."""
    prefixes = [Path(each) for each in (sys.base_prefix, os.path.realpath(sys.base_prefix), sys.prefix)]
    parts = [prefix / name for prefix in prefixes for name in ("bin", "lib", "lib64", "pyvenv.cfg")]
    return [path for path in (*parts, *library_folders()) if path.exists()]


def interpreter_links() -> list[Path]:
    """Each link on the way from `sys.executable` to the program itself."""
    links, path = [], Path(sys.executable)
    while path.is_symlink():
        links.append(path)
        path = Path(os.path.normpath(path.parent / path.readlink()))
    return [*links, path]


def worker_command(start: str, mode: str, *first: str) -> list[str]:
    """The command that runs the script `start`, with the folders `first` ahead of the libraries."""
    folders = os.pathsep.join([*first, *map(str, library_folders())])
    return [sys.executable, "-I", "-X", "utf8", start, mode, folders]
