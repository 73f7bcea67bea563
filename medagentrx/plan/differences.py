"""Every difference between two plans, for a person who must sign the second."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from medagentrx.plan.model import Plan


@dataclass(frozen=True)
class Difference:
    """One key. A value is None where that plan leaves the key out."""

    key: str
    was: Any
    now: Any


def differences(old: Plan, new: Plan) -> list[Difference]:
    """As the two are written, whether looser, stricter or neither."""
    return [*_between(old.values, new.values, "")]


def _between(was: Any, now: Any, key: str) -> Iterator[Difference]:
    if isinstance(was or now, Mapping) and isinstance(now or was, Mapping):
        for name in dict.fromkeys((*(was or ()), *(now or ()))):
            yield from _between((was or {}).get(name), (now or {}).get(name), f"{key}.{name}".lstrip("."))
    elif _are_sections(was) and _are_sections(now) and len(was) == len(now):
        for number, pair in enumerate(zip(was, now, strict=True)):
            yield from _between(*pair, f"{key}[{number}]")
    elif was != now:
        yield Difference(key, was, now)


def _are_sections(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(each, Mapping) for each in value)
