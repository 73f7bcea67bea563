"""Live objects as text: an estimator's settings, a function's source, and of anything else only its type."""

import ast
import functools
import inspect
import sys
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from medagentrx.errors import InputError
from medagentrx.honest.critic.redaction import MAX_KEYS, MAX_STRING, bare_code, looks_like_data

_CONTAINERS = (list, tuple, set, frozenset)
_MAX_DEPTH = 30


def is_estimator(value: object) -> bool:
    """Whether this is an instance with scikit-learn's `get_params`."""
    return not isinstance(value, type) and hasattr(type(value), "get_params")


def describe(pipeline: object) -> str:
    """The source of the user's own code that `pipeline` reaches, and then `pipeline` itself."""
    reader = _Reader()
    if isinstance(pipeline, Mapping):
        if _is_table(pipeline):
            raise InputError("The spec holds so many keys that it looks like data. Keep only settings.")
    else:
        reader.trusted.add(_home(pipeline))
    spec = reader.show(pipeline)
    if not (reader.sources or isinstance(pipeline, Mapping) or is_estimator(pipeline)):
        raise InputError(f"The critic cannot read the source of {spec:.80}. Pass the file that defines it.")
    outside = [f"{name} = {shown}" for name, shown in reader.outside.items()]
    return "\n\n".join(filter(None, ["\n".join(outside), *reader.sources.values(), f"pipeline = {spec}"]))


def _home(pipeline: Any) -> str:
    """The module of a callable that was passed by name is read, even if it is an installed one."""
    while isinstance(pipeline, functools.partial):
        pipeline = pipeline.func
    return "" if is_estimator(pipeline) else getattr(pipeline, "__module__", "")


def _leaves(value: object, depth: int = 0) -> Iterator[object]:
    if depth < _MAX_DEPTH and isinstance(value, (Mapping, *_CONTAINERS)):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(item, depth + 1)
    else:
        yield value


def _is_table(value: object) -> bool:
    return len(value) > MAX_KEYS if isinstance(value, Mapping) else looks_like_data(list(_leaves(value)))


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


class _Reader:
    def __init__(self) -> None:
        self.trusted: set[str] = set()
        self.sources: dict[object, str] = {}
        self.outside: dict[str, str] = {}

    def show(self, value: Any, depth: int = 0) -> str:
        if depth > _MAX_DEPTH:
            return "..."
        show = functools.partial(self.show, depth=depth + 1)
        if value is None or isinstance(value, bool | int | float | range | slice):
            return str(value)
        if isinstance(value, str):
            return repr(str(value) if len(value) <= MAX_STRING else "<long text withheld>")
        if isinstance(value, Mapping) and not _is_table(value):
            return "{" + ", ".join(f"{show(key)}: {show(item)}" for key, item in value.items()) + "}"
        if isinstance(value, _CONTAINERS) and not _is_table(value):
            items = map(show, value)
            return "[" + ", ".join(items if isinstance(value, list | tuple) else sorted(items)) + "]"
        if isinstance(value, functools.partial):
            bound = [
                *map(self._named, value.args),
                *(f"{k}={self._named(v)}" for k, v in value.keywords.items()),
            ]
            return f"partial({', '.join([show(value.func), *bound])})"
        if is_estimator(value):
            settings = (f"{name}={show(item)}" for name, item in _chosen_settings(value))
            return f"{show(type(value))}({', '.join(settings)})"
        if inspect.ismethod(value):
            self._read(value.__func__)
            return f"{show(value.__self__)}.{value.__name__}"
        if isinstance(value, type) or inspect.isroutine(value):
            self._read(value)
            return str(value.__name__)
        if callable(value):
            self._read(getattr(value, "__wrapped__", type(value)))
        return f"<{type(value).__name__} withheld>"

    def _named(self, value: object) -> str:
        """A variable, unlike a setting, may hold anything. Unless it is code, only its type is told."""
        is_code = callable(value) or is_estimator(value)
        return self.show(value) if is_code else f"<{type(value).__name__} withheld>"

    def _is_own(self, module: str) -> bool:
        if module in self.trusted or module == "__main__":
            return True
        file = getattr(sys.modules.get(module), "__file__", None)
        if file is None or module.partition(".")[0] in sys.stdlib_module_names:
            return False
        return {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)

    def _read(self, code: Any) -> None:
        code = inspect.unwrap(code)
        if (
            code in self.sources
            or inspect.isbuiltin(code)
            or not self._is_own(getattr(code, "__module__", ""))
        ):
            return
        try:
            text = inspect.getsource(code)
            # Under `if`, indented source parses whatever its strings hold, which dedenting cannot promise.
            tree: Any = ast.parse(f"if 1:\n{text}").body[0] if text[0].isspace() else ast.parse(text)
        except (OSError, TypeError, SyntaxError):
            raise InputError(
                f"The critic cannot read the source of `{code.__name__}`. Pass the file that defines it."
            ) from None
        self.sources[code] = bare_code(ast.Module(tree.body, []))
        if isinstance(code, type):
            for member in (*code.__bases__, *vars(code).values()):
                if isinstance(member, type):
                    self._read(member)
                elif inspect.isfunction(method := getattr(member, "__func__", member)):
                    self._follow(method)
        else:
            self._follow(code)

    def _follow(self, function: types.FunctionType) -> None:
        """A leak is as often in a helper, or in a variable that the function closes over."""
        names = dict.fromkeys(_names(function.__code__))
        reached = {name: function.__globals__[name] for name in names if name in function.__globals__}
        reached |= inspect.getclosurevars(function).nonlocals
        for name, value in reached.items():
            if inspect.ismodule(value):
                for member in (vars(value).get(each) for each in names):
                    if inspect.isfunction(member) or isinstance(member, type):
                        self._read(member)
            elif not name.startswith("__") and (shown := self._named(value)) != name:
                self.outside[name] = shown


def _chosen_settings(estimator: Any) -> Iterator[tuple[str, object]]:
    """Settings other than defaults. `get_params` gives nothing that was learnt in a fit."""
    defaults = {name: each.default for name, each in inspect.signature(type(estimator)).parameters.items()}
    for name, value in estimator.get_params(deep=False).items():
        default = defaults.get(name)
        plain = type(value) is type(default) and isinstance(value, int | float | str)
        if not (value is default or (plain and value == default)):
            yield name, value
