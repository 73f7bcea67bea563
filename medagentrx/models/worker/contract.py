"""What a format must provide, and what it is given."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from .columns import Column
from .learnt import Learnt

_MOST_LEVELS = 2000
"""Of one input. More would not fit in an answer."""


class Unusable(Exception):
    """The model cannot be run. The text gives the cause and the fix."""


class BadOutput(Exception):
    """The model ran, but what it gave is not scores."""


class Unapproved(Exception):
    """The arguments name the inputs that the model declares and may not have."""


@dataclass
class Declared:
    """What a model shows of itself as it loads, before it has seen a row. Inputs have the guard's names."""

    reads: list[str] = field(default_factory=list)
    """The inputs that it names. If there are none, it may read any."""
    ignores: list[str] = field(default_factory=list)
    """The inputs that it takes, and then drops."""
    family: list[str] = field(default_factory=list)
    """The kinds of learner that it is made of, in the words of `families.py`."""
    levels: dict[str, list[str | float]] = field(default_factory=dict)
    """For each input whose levels can be read from it, those that it knows."""
    gaps: dict[str, str | None] = field(default_factory=dict)
    """The word that it is given for a gap in an input, or None if it does not show how it takes one."""
    hides_gap_code: list[str] = field(default_factory=list)
    """The inputs for which it may have learnt a number such as -999 as a gap, without keeping which."""
    saved_with: list[str] = field(default_factory=list)
    """Each library that saved it in another version than the one that now loads it."""
    example: dict[str, list[str | float]] = field(default_factory=dict)
    """The text in the rows of an example that came inside it."""
    example_rows: int = 0
    example_differs: str = ""
    """How its scores for that example differ, when it is fed as the guard feeds it."""


@dataclass(frozen=True)
class Masks:
    """The structures that a model must mark."""

    values: Sequence[int] | None
    """Each one's value in a mask. None for one structure, which any value but 0 marks."""
    channels: Sequence[int]
    """Each one's place among a network's channels."""


@dataclass(frozen=True)
class LoadRequest:
    """What a model is told before it sees a row, and the place for what it declares in return."""

    inputs: Mapping[str, bool]
    """The approved inputs in order, and whether each is text."""
    times: Sequence[float]
    """At which to read a survival curve."""
    declared: Declared = field(default_factory=Declared)
    files: Sequence[str] = ()
    """The inputs that are files. Masks lie on the grid of the first."""
    masks: Masks | None = None
    threads: int = 0
    """How many it may use, or 0 for as many as there are cores."""
    texts: bool = False
    """Whether each row's output is text."""
    chat: Callable[[bytes], dict[str, Any]] | None = None
    """Hands a chat request to the guard, if the plan has an endpoint."""

    def declare(self, learnt: Mapping[str, Learnt]) -> None:
        """Tell the guard which levels and which gap the model knows for those inputs."""
        for name, each in learnt.items():
            if 0 < len(each.levels) <= _MOST_LEVELS:
                plain = (level if isinstance(level, int | float) else str(level) for level in each.levels)
                self.declared.levels[name] = list(plain)
            if len(each.gaps) != 1 or isinstance(each.gap, str):
                self.declared.gaps[name] = each.gap if len(each.gaps) == 1 else None

    def named(self, declared: Sequence[str]) -> list[str]:
        """The approved input that each of a model's names stands for."""
        found = {name: self.meant_by(name) for name in declared}
        if unknown := [name for name, approved in found.items() if approved is None]:
            raise Unapproved(*unknown)
        self.declared.reads = [str(found[name]) for name in declared]
        return list(self.declared.reads)

    def meant_by(self, name: str) -> str | None:
        """Exporters put underscores for punctuation and before a first digit. The guard ignores case."""
        if name in self.inputs:  # first, since the search is slow among thousands of inputs
            return name
        alike = [each for each in self.inputs if _loosely(each) == _loosely(name)]
        return alike[0] if len(alike) == 1 else None

    def unnamed(self, width: int | None) -> list[str]:
        """All the approved inputs, for a model that takes `width` columns by their order alone."""
        if width is not None and width != len(self.inputs):
            raise Unusable(
                f"The model takes {width} unnamed columns, and the approved inputs are {len(self.inputs)}: "
                f"{', '.join(self.inputs):.400}. Fit it on all of them in that order, or on named columns."
            )
        if self.files:  # it names those, and so must name all
            self.declared.reads = list(self.inputs)
        return list(self.inputs)


def _loosely(name: str) -> str:
    return re.sub(r"\W|^(?=[0-9])", "_", name.strip().casefold())


@dataclass(frozen=True)
class Output:
    """An array with a row for each row of input. The task makes scores of it, in the guard."""

    values: Any
    names: Sequence[Any] = ()
    """Of the columns, if the model names them."""
    classes: bool = False
    """Whether the columns are a classifier's classes."""


Batch: TypeAlias = Mapping[str, Column]
Predict: TypeAlias = Callable[[Batch], Output | bytes | list[str]]
"""Bytes are a CSV file with the task's score columns. A list has each row's output, for a graded task."""


@dataclass(frozen=True)
class TakesSingles:
    """A `Predict` that rounds every number to float32 first, so the guard may send half the bytes."""

    predict: Predict

    def __call__(self, batch: Batch) -> Output | bytes | list[str]:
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
    load: Callable[[bytes, LoadRequest], Predict]
    needs: tuple[str, ...]
    """The modules that must be installed."""
    extra: str = "models"
    is_code: bool = True
    """Code runs only in a sandbox, and in a new one for each batch. Data runs in one where there is one."""
    alone: int = 32
    """How many patients are scored wholly alone, to see that a score depends on no other row."""
    takes_files: Literal["own", "cleaned", "decoded"] | None = None
    """In which form, if at all. Only data may have a file's own bytes, whose header could tell a label."""
    warm_up: Callable[[], None] = lambda: None
    """What a waiting worker can do before it has a model. It must leave no thread running."""
