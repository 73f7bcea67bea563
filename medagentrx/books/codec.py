"""Dataclasses to JSON and back. The way back checks every type, since a ledger may come from anyone."""

import types
from collections.abc import Callable, Hashable, Mapping
from dataclasses import MISSING, fields, is_dataclass
from enum import Enum
from functools import cache
from typing import Any, Literal, TypeAlias, TypeVar, Union, cast, get_args, get_origin, get_type_hints

T = TypeVar("T")
_Decoder: TypeAlias = Callable[[Any], Any]
_PLAIN = (types.NoneType, str, int, float)


def to_json(value: Any) -> Any:
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, tuple | list):
        return [to_json(item) for item in value]
    if hasattr(value, "to_json"):
        value = value.to_json()
    elif not isinstance(value, Mapping):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    return {key: item if isinstance(item, _PLAIN) else to_json(item) for key, item in value.items()}


def from_json(kind: type[T], data: Any) -> T:
    """Raises `ValueError`, naming the field, for data that does not fit. Unknown keys are passed over."""
    value: T = _decoder(cast(Hashable, kind))(data)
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
def _decoder(kind: Any) -> _Decoder:
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return lambda value: value
    if origin in (Union, types.UnionType):
        present = _decoder(arguments[0])
        return lambda value: None if value is None else present(value)
    if origin is Literal:
        return lambda value: _one_of(value, arguments)
    if origin is tuple:
        item = _decoder(arguments[0])
        return lambda value: tuple(map(item, _checked(value, list)))
    if origin is Mapping:
        item = _decoder(arguments[1])
        return lambda value: {key: item(each) for key, each in _checked(value, dict).items()}
    if is_dataclass(kind):
        return lambda value: _dataclass(kind, _checked(value, dict))
    if issubclass(kind, Enum):
        return kind  # type: ignore[no-any-return]
    return lambda value: _checked(value, *((float, int) if kind is float else (kind,)))


@cache
def _members(kind: Any) -> list[tuple[str, _Decoder, bool]]:
    hints = get_type_hints(kind)
    return [
        (f.name, _decoder(hints[f.name]), f.default is f.default_factory is MISSING) for f in fields(kind)
    ]


def _dataclass(kind: Any, data: dict[str, Any]) -> Any:
    values = {}
    for name, decode, required in _members(kind):
        try:
            if name in data:
                values[name] = decode(data[name])
            elif required:
                raise ValueError("is missing")
        except ValueError as error:
            raise ValueError(f"{name}{'.' if error.__cause__ else ' '}{error}") from error
    return kind(**values)
