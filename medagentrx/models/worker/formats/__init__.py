"""The formats, one to a module. Each is found by being here.

To add one, give its module a `FORMAT`, and put an example in `tests/models/test_formats.py`, which holds
every format to its library's own predictions. Only `recognises` runs in the guard's process.
"""

import importlib
import pkgutil
from functools import cache

from ..contract import Format


@cache
def formats() -> dict[str, Format]:
    """Each format, by its name."""
    modules = (importlib.import_module(each.name) for each in pkgutil.iter_modules(__path__, f"{__name__}."))
    return {module.FORMAT.name: module.FORMAT for module in modules}
