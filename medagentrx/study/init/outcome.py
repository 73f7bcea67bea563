"""The task that `init`'s options describe."""

import math
from collections.abc import Mapping
from typing import Any

from jsonschema import Draft202012Validator

from medagentrx.errors import InputError
from medagentrx.outcomes.task import Task
from medagentrx.outcomes.tasks import task_kinds
from medagentrx.plan.document import nearest


def kind_named(name: str) -> type[Task]:
    """The class of the task that `--task` names."""
    if name not in task_kinds():
        raise InputError(f"`--task` cannot be {name!r:.40}. {nearest(name, sorted(task_kinds()))}")
    return task_kinds()[name]


def flag(key: str) -> str:
    """The option that sets a key of the plan's `outcome`."""
    return f"`--{key.replace('_', '-').removesuffix('s')}`"


def task_from_options(name: str, options: Mapping[str, Any]) -> Task:
    """`options` are keys of the plan's `outcome`, with None for those that were not given."""
    kind, given = kind_named(name), {key: value for key, value in options.items() if value is not None}
    for key, value in given.items():
        if key not in kind.outcome_schema:
            takers = " or ".join(other for other, each in task_kinds().items() if key in each.outcome_schema)
            raise InputError(f"{flag(key)} has no meaning when the task is {name}. Add `--task {takers}`.")
        for error in Draft202012Validator(kind.outcome_schema[key]).iter_errors(value):
            raise InputError(f"{flag(key)} cannot be used: {error.message:.200}.")
        if isinstance(value, list) and not all(map(math.isfinite, value)):
            raise InputError(f"{flag(key)} must be a finite number.")
    for key, schema in kind.outcome_schema.items():
        if key not in given and "default" not in schema:
            raise InputError(f"The task {name} needs {flag(key)}. {schema['description']}")
    try:
        return kind.of(given)
    except ValueError as error:
        raise InputError(f"The command {error}. Mend its options.") from None
