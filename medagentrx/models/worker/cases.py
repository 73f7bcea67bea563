"""The files of a batch, as they come down the pipe: without a name, and one `Case` for each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from . import readers
from .columns import Column


@dataclass(frozen=True)
class Case:
    """One row's file. ONNX has its own bytes here. Code has only a cleaned copy, or the decoded values."""

    kind: str
    members: Sequence[Any]
    shape: tuple[int, ...]
    axes: str
    affine: tuple[float, ...]
    suffixes: Sequence[str] = ()
    """Of the members of a cleaned copy."""
    dtype: str = ""
    """If the one member is the decoded values."""

    def values(self) -> Any:
        """The array, in the file's own units."""
        if self.dtype:
            return np.frombuffer(self.members[0], self.dtype).reshape(self.shape)
        return readers.decode(self.kind, [bytes(each) for each in self.members]).values


def sent(cases: Sequence[Case]) -> tuple[list[dict[str, Any]], list[Any]]:
    """What a message's header says of them, and its parts."""
    said = [vars(case) | {"members": len(case.members)} for case in cases]
    return said, [member for case in cases for member in case.members]


def received(said: Sequence[Mapping[str, Any]], parts: Iterator[memoryview]) -> list[Case]:
    """The other way round."""
    cases = (Case(**each) for each in said)
    return [
        replace(case, members=[*islice(parts, each["members"])], shape=(*case.shape,), affine=(*case.affine,))
        for case, each in zip(cases, said, strict=True)
    ]


@dataclass(frozen=True, eq=False)
class FileColumn(Column):
    """`values` are each row's place among the `cases`, with -1 for a gap."""

    cases: Sequence[Case] = ()

    def by_row(self) -> list[Case | None]:
        """None for a row that has no file."""
        return [self.cases[place] if place >= 0 else None for place in self.values]
