"""Finding a validator by the name that a plan gives it, and checking its settings."""

import importlib
import pkgutil
from functools import cache
from importlib.metadata import entry_points
from typing import Any, TypeAlias

from medagentrx.criteria import validators
from medagentrx.criteria.measurement import Severity
from medagentrx.criteria.protocol import LabelFreeValidator, Validator
from medagentrx.plan.document import nearest
from medagentrx.plan.model import Plan, ValidatorSpec

ENTRY_POINT_GROUP = "medagentrx.criteria"

AnyValidator: TypeAlias = Validator | LabelFreeValidator


def _is_validator(found: object) -> bool:
    return isinstance(found, type) and issubclass(found, AnyValidator) and hasattr(found, "name")


@cache
def built_in() -> dict[str, type[AnyValidator]]:
    """The validators in `criteria/validators/`, by the name that a plan uses."""
    modules = pkgutil.iter_modules(validators.__path__, f"{validators.__name__}.")
    return {
        found.name: found
        for module in modules
        for found in vars(importlib.import_module(module.name)).values()
        if _is_validator(found)
    }


def settings_schema(kind: type[AnyValidator]) -> dict[str, Any]:
    """The JSON Schema of a validator's settings. One without a default is required."""
    return {
        "type": "object",
        "additionalProperties": False,
        "properties": dict(kind.settings_schema),
        "required": [name for name, schema in kind.settings_schema.items() if "default" not in schema],
    }


def _find(spec: ValidatorSpec, plan: Plan) -> type[AnyValidator]:
    """A built-in name always wins, so no installed package can change what an approved plan means."""
    if spec.name in built_in():
        return built_in()[spec.name]
    place, installed = (*spec.place, "validator"), entry_points(group=ENTRY_POINT_GROUP)
    offers = installed.select(name=spec.name)
    if not offers:
        hint = nearest(spec.name, [*built_in(), *installed.names])
        raise plan.document.complain(place, f"names `{spec.name}`, which is not installed. {hint}")
    if len({offer.value for offer in offers}) > 1:
        raise plan.document.complain(place, f"names `{spec.name}`, which two packages offer. Remove one.")
    try:
        kind: type[AnyValidator] = offers[spec.name].load()
    except Exception as error:
        raise plan.document.complain(place, f"failed to load ({error!r}). Reinstall its package.") from error
    if not _is_validator(kind) or kind.name != spec.name:
        raise plan.document.complain(place, "is an entry point, but not a validator class of that name.")
    return kind


def validator_of(spec: ValidatorSpec, plan: Plan) -> AnyValidator:
    """Build the validator that a plan names. An unserved task, weights or a bad setting is an error."""
    kind = _find(spec, plan)
    if plan.task not in kind.tasks:
        raise plan.document.complain(spec.place, f"does not apply when the task is {plan.task}. Remove it.")
    if plan.weight_by and issubclass(kind, Validator) and not kind.weighted:
        raise plan.document.complain(
            spec.place, "does not allow for sampling weights (`weight_by`). Remove it."
        )
    given = plan.document.checked(settings_schema(kind), spec.place, without=("validator", "fail_at"))
    defaults = {name: schema.get("default") for name, schema in kind.settings_schema.items()}
    try:
        return kind(defaults | given, plan, Severity(spec.fail_at))
    except ValueError as error:
        raise plan.document.complain(spec.place, f"cannot work: {error}") from error
