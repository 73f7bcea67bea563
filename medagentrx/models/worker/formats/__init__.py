"""The formats, one to a module. Each is found by being here."""

import importlib
import pkgutil
from functools import cache

from ..contract import Format


@cache
def formats() -> dict[str, Format]:
    """Each format, by its name."""
    modules = (importlib.import_module(each.name) for each in pkgutil.iter_modules(__path__, f"{__name__}."))
    return {module.FORMAT.name: module.FORMAT for module in modules}
