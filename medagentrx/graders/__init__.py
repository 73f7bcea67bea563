"""The graders of text outputs, one to a module. Each is found by being here.

To add one, subclass `Grader`, add its `name` to the schema in `outcomes/texts.py`, and give it an example in
`tests/texts/test_graders.py`.
"""

import importlib
import pkgutil
from functools import cache

from medagentrx.graders.base import Grader


@cache
def grader_kinds() -> dict[str, type[Grader]]:
    """Each grader's class, by the name that a plan gives it."""
    modules = (importlib.import_module(each.name) for each in pkgutil.iter_modules(__path__, f"{__name__}."))
    return {
        found.name: found
        for module in modules
        for found in vars(module).values()
        if isinstance(found, type) and issubclass(found, Grader) and "name" in vars(found)
    }
