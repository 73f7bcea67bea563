"""The tasks, one to a module. Each is found by being here.

To add a task:

1. Add a module here with a subclass of `Task` that sets `name`.
2. Write `read_outcomes`, `outcome_arrays` and `endpoints`, and `invent`, which makes up outcomes for tests.
   Set `imagined_as` for the power forecast. `multilabel.py` is a short example.
3. If the plan must set something, give `outcome_schema`, `of` and `settings`. A flag for it goes in
   `cli/commands/init.py`.
4. Add example settings to `EXAMPLES` in `tests/tasks/test_conformance.py`, and a cohort to `WORLDS` in
   `tests/outcomes.py`. `tests/tasks/` then takes the task from `init` to a replay.
"""

import importlib
import pkgutil
from functools import cache

from medagentrx.errors import InputError
from medagentrx.outcomes.task import SimpleTask, Task


@cache
def task_kinds() -> dict[str, type[Task]]:
    """Each task's class, by the name that a plan gives it."""
    modules = (importlib.import_module(each.name) for each in pkgutil.iter_modules(__path__, f"{__name__}."))
    return {
        found.name: found
        for module in modules
        for found in vars(module).values()
        if isinstance(found, type) and issubclass(found, Task) and "name" in vars(found)
    }


def simple_task(name: object) -> SimpleTask:
    """The task of that name, among those with one label and one score a row."""
    kinds = {key: kind for key, kind in task_kinds().items() if issubclass(kind, SimpleTask)}
    if not isinstance(name, str) or name not in kinds:
        raise InputError(f"`task` is {name!r}. Pass {' or '.join(map(repr, kinds))}.")
    return kinds[name]()
