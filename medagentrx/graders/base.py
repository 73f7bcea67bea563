"""What a grader is given, and what it must give back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias

import numpy as np

from medagentrx.outcomes.texts import TextTask
from medagentrx.stats.arrays import Floats
from medagentrx.tables.table import Table

Ask: TypeAlias = Callable[[str, list[list[dict[str, str]]]], Sequence[str]]
"""Puts each list of messages to the model of that name, at the plan's endpoint, and gives its replies."""


@dataclass(frozen=True)
class Case:
    """All that a grader may know. Nothing in it says which model wrote the output."""

    output: str
    reference: str
    inputs: Mapping[str, str] = field(default_factory=dict)
    id: str = ""
    """So that no two cases share a kept reply, whose speed would show that their references are equal."""


@dataclass(frozen=True)
class Mark:
    """A grade from 0 to 1 for each of the task's endpoints, or None where the output cannot be read."""

    grades: Sequence[float | None]
    harmful: bool = False


@dataclass(frozen=True)
class Grader(ABC):
    """`source` is the file of a grader that is the custodian's own."""

    name: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]] = ()
    """Those of its file, if it has one."""

    task: TextTask
    source: bytes = b""
    ask: Ask | None = field(default=None, repr=False, compare=False)

    def settings(self, table: Table) -> dict[str, Any]:
        """The keys of the plan's `outcome` that `init` reads off the references, or off the file."""
        return {}

    @property
    def inputs(self) -> tuple[str, ...]:
        """The columns that it is shown beside the output and the reference."""
        return ()

    @abstractmethod
    def marks(self, cases: Sequence[Case]) -> list[Mark]:
        """One for each case. No output may make it raise: the agent would learn of a reference from that."""

    def scores(self, cases: Sequence[Case]) -> Floats:
        """The task's scores. An empty output is unusable, whatever the grader would have said."""
        given = iter(self.marks([case for case in cases if case.output.strip()]))
        nothing = Mark([None] * (len(self.task.names) or 1))
        marks = [next(given) if case.output.strip() else nothing for case in cases]
        grades = np.array([each.grades for each in marks], dtype=np.float64)
        return self.task.grades_of(grades, [each.harmful for each in marks])
