"""What a format must provide, and what it is given."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from .columns import Column


class Unusable(Exception):
    """The model cannot be run. The text gives the cause and the fix."""


class BadOutput(Exception):
    """The model ran, but what it gave is not scores."""


class Unapproved(Exception):
    """The arguments name the inputs that the model declares and may not have."""


@dataclass(frozen=True)
class Request:
    """What a model is told before it sees a row."""

    inputs: Mapping[str, bool]
    """The approved inputs in order, and whether each is text."""
    times: Sequence[float]
    """At which to read a survival curve."""

    def named(self, declared: Sequence[str]) -> list[str]:
        """The approved input that each of a model's names stands for."""
        found = {name: self.meant_by(name) for name in declared}
        if unknown := [name for name, approved in found.items() if approved is None]:
            raise Unapproved(*unknown)
        return [str(found[name]) for name in declared]

    def meant_by(self, name: str) -> str | None:
        """Exporters change punctuation to underscores, and the guard ignores case."""
        alike = [each for each in self.inputs if _loosely(each) == _loosely(name)]
        return name if name in self.inputs else alike[0] if len(alike) == 1 else None

    def unnamed(self, width: int | None) -> list[str]:
        """All the approved inputs, for a model that takes `width` columns by their order alone."""
        if width is not None and width != len(self.inputs):
            raise Unusable(
                f"The model takes {width} unnamed columns, and the approved inputs are {len(self.inputs)}: "
                f"{', '.join(self.inputs):.400}. Fit it on all of them in that order, or on named columns."
            )
        return list(self.inputs)


def _loosely(name: str) -> str:
    return re.sub(r"\W", "_", name.strip().casefold())


@dataclass(frozen=True)
class Output:
    """An array with a row for each row of input. The task makes scores of it, in the guard."""

    values: Any
    names: Sequence[Any] = ()
    """Of the columns, if the model names them."""
    classes: bool = False
    """Whether the columns are a classifier's classes."""


Batch: TypeAlias = Mapping[str, Column]
Predict: TypeAlias = Callable[[Batch], Output | bytes]
"""Bytes are a CSV file with the task's score columns."""


@dataclass(frozen=True)
class TakesSingles:
    """A `Predict` that rounds every number to float32 first, so the guard may send half the bytes."""

    predict: Predict

    def __call__(self, batch: Batch) -> Output | bytes:
        """The model's output for a batch."""
        return self.predict(batch)


@dataclass(frozen=True)
class Format:
    """To add one, put a module with a `FORMAT` in `formats/`, and an example in `test_formats.py`."""

    name: str
    description: str
    recognises: Callable[[bytes, Mapping[str, bool]], bool]
    """Given a file's bytes or else, for a folder, whether each of its files is executable.

    This alone runs in the guard's process, so it only looks at the bytes."""
    load: Callable[[bytes, Request], Predict]
    needs: tuple[str, ...]
    """The modules that must be installed."""
    extra: str = "models"
    sandboxed: bool = True
    warm_up: Callable[[], None] = lambda: None
    """What a waiting worker can do before it has a model. It must leave no thread running."""
