"""Dataclasses to JSON and back. The way back checks every type, since a ledger may come from anyone."""

import types
from collections.abc import Callable, Hashable, Mapping
from dataclasses import MISSING, dataclass, fields, is_dataclass
from enum import Enum
from functools import cache
from typing import Any, Literal, TypeAlias, TypeVar, Union, cast, get_args, get_origin, get_type_hints

T = TypeVar("T")
_Decoder: TypeAlias = Callable[[Any], Any]
_PLAIN = (types.NoneType, str, int, float)


@dataclass(frozen=True, eq=False)
class Layouts:
    """For each class, the attribute behind each key, and further attributes that are only written."""

    keys: Mapping[type, Mapping[str, str]]
    extras: Mapping[type, tuple[str, ...]]


def to_json(value: Any, layouts: Layouts | None = None) -> Any:
    """`value` as plain JSON. Without `layouts`, a dataclass has the keys that its fields are named."""
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, tuple | list):
        return [to_json(item, layouts) for item in value]
    if not isinstance(value, Mapping):
        value = _as_mapping(value, layouts)
    return {key: item if isinstance(item, _PLAIN) else to_json(item, layouts) for key, item in value.items()}


def _as_mapping(value: Any, layouts: Layouts | None) -> Any:
    if layouts is not None:
        kept = {key: getattr(value, name) for key, name in layouts.keys[type(value)].items()}
        return kept | {name: getattr(value, name) for name in layouts.extras.get(type(value), ())}
    if hasattr(value, "to_json"):
        return value.to_json()
    return {field.name: getattr(value, field.name) for field in fields(value)}


def from_json(kind: type[T], data: Any, layouts: Layouts | None = None) -> T:
    """Raises `ValueError`, naming the field, for data that does not fit. Unknown keys are passed over."""
    value: T = _decoder(cast(Hashable, kind), layouts)(data)
    return value


def _checked(value: Any, *kinds: type) -> Any:
    if type(value) not in kinds:
        raise ValueError(f"is {type(value).__name__}, not {kinds[0].__name__}")
    return value


def _one_of(value: Any, choices: tuple[Any, ...]) -> Any:
    if value not in choices:
        raise ValueError(f"is none of {', '.join(choices)}")
    return value


@cache
def _decoder(kind: Any, layouts: Layouts | None) -> _Decoder:
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return lambda value: value
    if origin in (Union, types.UnionType):
        present = _decoder(arguments[0], layouts)
        return lambda value: None if value is None else present(value)
    if origin is Literal:
        return lambda value: _one_of(value, arguments)
    if origin is tuple:
        item = _decoder(arguments[0], layouts)
        return lambda value: tuple(map(item, _checked(value, list)))
    if origin is Mapping:
        item = _decoder(arguments[1], layouts)
        return lambda value: {key: item(each) for key, each in _checked(value, dict).items()}
    if is_dataclass(kind):
        return lambda value: _dataclass(kind, _checked(value, dict), layouts)
    if issubclass(kind, Enum):
        return kind  # type: ignore[no-any-return]
    return lambda value: _checked(value, *((float, int) if kind is float else (kind,)))


@cache
def _members(kind: Any, layouts: Layouts | None) -> list[tuple[str, str, _Decoder, bool]]:
    hints = get_type_hints(kind)
    required = {f.name: f.default is f.default_factory is MISSING for f in fields(kind)}
    keys = layouts.keys[kind] if layouts else {name: name for name in required}
    return [(key, name, _decoder(hints[name], layouts), required[name]) for key, name in keys.items()]


def _dataclass(kind: Any, data: dict[str, Any], layouts: Layouts | None) -> Any:
    values = {}
    for key, name, decode, required in _members(kind, layouts):
        try:
            if key in data:
                values[name] = decode(data[key])
            elif required:
                raise ValueError("is missing")
        except ValueError as error:
            raise ValueError(f"{key}{'.' if error.__cause__ else ' '}{error}") from error
    return kind(**values)
