"""How a plan key that holds one value or one list is read, and which changes to it are safe.

To add such a key:

1. Give its type, its limits, its default and its description in `change-plan.schema.json`.
2. Add a field to `Plan`, annotated with a `Key`. The loader and the test for a looser revision read that.
3. Use the field.

A section whose keys depend on each other is built in `loader.py`, and judged in `loosening.py`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

AsStrict: TypeAlias = Callable[[Any, Any], bool]
"""Given a value as it was and as it is now, whether it is at least as strict."""


@dataclass(frozen=True)
class Key:
    """Where a field of `Plan` is written in the plan's file, and how a revision may change it."""

    path: str
    as_strict: AsStrict | None = None
    """None where `loosening.py` judges the key, or lists it as neutral."""
    acceptance: bool = True
    """Whether a looser value could pass a candidate that the same rows had failed or held."""

    def read(self, values: Mapping[str, Any], schema: Mapping[str, Any]) -> Any:
        """Its value in a checked plan, or else the schema's default."""
        for part in self.path.split("."):
            schema = schema["properties"][part]
        if (value := written(values, self.path)) is None:
            value = schema.get("default", {"array": [], "boolean": False}.get(str(schema.get("type"))))
        if value and "sha256" in schema.get("$ref", ""):
            return value.strip().lower()
        return tuple(value) if isinstance(value, list) else value


def written(values: Mapping[str, Any], path: str) -> Any:
    """What a plan holds at a dotted path, or None."""
    found: Any = values
    for part in path.split("."):
        found = None if found is None else found.get(part)
    return found


def no_higher(was: Any, now: Any) -> bool:
    """For an upper limit, which may be set or lowered."""
    return was is None or (now is not None and now <= was)


def no_lower(was: Any, now: Any) -> bool:
    """For a lower limit, which may be set or raised, and for a safeguard that may be turned on."""
    return was is None or (now is not None and now >= was)


def same_once_set(was: Any, now: Any) -> bool:
    """For a key that may be added, and then not changed."""
    return was is None or now == was


def none_dropped(was: Any, now: Any) -> bool:
    """For a list of demands, which may grow."""
    return set(was) <= set(now)


def none_added(was: Any, now: Any) -> bool:
    """For a list of permissions, which may shrink."""
    return set(now) <= set(was)


def rising(*order: str | None) -> AsStrict:
    """For choices that are listed from the loosest to the strictest."""
    return lambda was, now: order.index(now) >= order.index(was)
