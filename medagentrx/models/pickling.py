"""The caller's own objects as bytes that load in the sandbox, which cannot see the caller's modules."""

import io
import os
import pkgutil
import sys
import threading
from types import ModuleType
from typing import Any

import numpy as np

from medagentrx.errors import InputError
from medagentrx.models.failures import require
from medagentrx.models.installation import OWN_PACKAGES, library_folders, standard_library

_REGISTRY = threading.Lock()
"""cloudpickle has one list, for the whole process, of the modules that it stores by value."""


def pickled(value: object, what: str) -> bytes:
    """A pickle that names what is installed, and holds the code of what is not."""
    require(["cloudpickle"], "Saving an estimator", "models")
    import cloudpickle

    callers = _uninstalled()

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, obj: object) -> Any:
            if isinstance(obj, np.ufunc) and (name := _installed_name(obj, callers)):
                return pkgutil.resolve_name, (name,)
            return super().reducer_override(obj)

    with _REGISTRY:
        already = cloudpickle.list_registry_pickle_by_value()
        modules = [module for module in callers if module.__name__ not in already]
        try:
            for module in modules:
                cloudpickle.register_pickle_by_value(module)
            Pickler(file := io.BytesIO(), protocol=5).dump(value)
            return file.getvalue()
        except Exception as error:
            raise InputError(
                f"{what} cannot be pickled for the sandbox ({error!s:.200}). "
                "Let it hold no open file, connection or lock."
            ) from error
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)


def _installed_name(function: np.ufunc, callers: list[ModuleType]) -> str | None:
    """SciPy's ufuncs name no module, so pickle takes the first that holds one, which may be the caller's."""
    for name, module in list(sys.modules.items()):
        holds = type(module) is ModuleType and vars(module).get(function.__name__) is function
        if holds and module not in callers and name not in ("__main__", "__mp_main__"):
            return f"{name}:{function.__name__}"
    return None


def _uninstalled() -> list[ModuleType]:
    installed = tuple(f"{folder}{os.sep}" for folder in (standard_library(), *library_folders()))
    found = []
    for name, module in list(sys.modules.items()):
        # Not `getattr`, which would wake a module that loads lazily.
        file = vars(module).get("__file__") if type(module) is ModuleType else None
        ours = name.partition(".")[0] in OWN_PACKAGES
        is_source = isinstance(file, str) and file.endswith(".py") and not file.startswith(installed)
        if is_source and not ours and module.__name__ == name:
            found.append(module)
    return found
