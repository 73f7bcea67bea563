"""A reader's process. Bytes go down its pipe, so it needs no folder and sees no name."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from medagentrx.models import installation, sandbox
from medagentrx.models.child import Child
from medagentrx.models.failures import ModelFailure, require
from medagentrx.models.files.finding import BadFile, members
from medagentrx.models.limits import Limits
from medagentrx.models.worker.readers import Decoded, readers
from medagentrx.tables.files import File, FileSpec

_LIMITS = Limits(seconds=600, memory=8 << 30)
_CHUNK_BYTES, _CHUNK_CASES = 16 << 20, 256

Content: TypeAlias = tuple[str, Sequence[bytes]]
"""A file's kind and members."""
Given: TypeAlias = File | Content


class Case(NamedTuple):
    """One job for a reader: the kind and members of each file, and the job's options."""

    row: int
    name: str
    """For a message."""
    files: Sequence[Content]
    options: dict[str, Any]


def require_readers(kinds: Iterable[str]) -> None:
    """Raise `InputError` if an extra that those kinds of file need is missing."""
    for reader in map(readers().__getitem__, set(kinds)):
        require(("psutil", *reader.needs), f"A {reader.name} file", reader.extra)


class Reading:
    """Use it in a `with` block, in one thread. It is in a sandbox wherever the machine can make one.

    Each method raises `BadFile` or `FileChanged`.
    """

    def __init__(self, spec: FileSpec, hidden: sandbox.Hidden = ()) -> None:
        self._spec, self._hidden = spec, hidden
        self._child: Child | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        child, self._child = self._child, None
        if child:
            child.close()

    def decode(self, files: Iterable[Given], masks: bool = False) -> list[Decoded]:
        """The values of each. `masks` are read as `read_mask` reads them."""
        found, cases = [], (self.case(row, file, mask=masks) for row, file in enumerate(files))
        for _, told, (content,) in self.each("decode", cases):
            dtype, shape = told.pop("values")
            told = {key: tuple(value) if isinstance(value, list) else value for key, value in told.items()}
            found.append(Decoded(np.frombuffer(content, dtype).reshape(shape), **told))
        return found

    def clean(self, files: Iterable[Given]) -> list[list[tuple[str, bytes]]]:
        """What a program may be given for each: its members, with their suffixes."""
        cases = (self.case(row, file, tags=self._spec.tags) for row, file in enumerate(files))
        return [list(zip(told, map(bytes, made), strict=True)) for _, told, made in self.each("clean", cases)]

    def case(self, row: int, *files: Given, **options: Any) -> Case:
        """A job on files. Those that are pinned are read here."""
        content = [
            (each.kind, members(each, self._spec)) if isinstance(each, File) else each for each in files
        ]
        return Case(row, getattr(files[-1], "path", ""), content, options)

    def each(self, job: str, cases: Iterable[Case]) -> Iterator[tuple[Case, Any, list[memoryview]]]:
        """Each case, with what the reader says of it and the bytes that it made. Few are held at once."""
        chunk, size = list[Case](), 0
        for case in cases:
            chunk.append(case)
            size += sum(len(member) for _, content in case.files for member in content)
            if size >= _CHUNK_BYTES or len(chunk) == _CHUNK_CASES:
                yield from self._asked(job, chunk)
                chunk, size = [], 0
        if chunk:
            yield from self._asked(job, chunk)

    def _asked(self, job: str, chunk: Sequence[Case]) -> Iterator[tuple[Case, Any, list[memoryview]]]:
        require_readers(kind for case in chunk for kind, _ in case.files)
        listed = [([(kind, len(content)) for kind, content in case.files], case.options) for case in chunk]
        parts = [member for case in chunk for _, content in case.files for member in content]
        child = self._child = self._child or self._start()
        try:
            with child.limited(_LIMITS):
                answer, (text, *rest) = child.ask({"do": "read", "job": job, "cases": listed}, parts)
        except ModelFailure as failure:
            self.__exit__()
            if len(chunk) > 1:  # one at a time, to learn which it was
                for case in chunk:
                    yield from self._asked(job, [case])
                return
            cause = failure.detail.strip().rpartition("\n")[2].replace("model", "reader")
            raise bad_file(chunk[0].row, chunk[0].name, f"stopped its reader. {cause:.300}") from None
        told, made = json.loads(bytes(text)), iter(rest)
        if "unreadable" in answer:
            raise bad_file(chunk[len(told)].row, chunk[len(told)].name, f"{answer['unreadable']!s:.600}")
        for case, (said, count) in zip(chunk, told, strict=False):
            yield case, said, list(islice(made, count))
        if 0 < len(told) < len(chunk):
            yield from self._asked(job, chunk[len(told) :])

    def _start(self) -> Child:
        if sandbox.works():
            return sandbox.start(self._hidden)
        return Child(installation.worker_command(str(installation.START), "once"), installation.ENVIRONMENT)


def bad_file(row: int, name: str, cause: str) -> BadFile:
    """`cause` goes on from "The file"."""
    return BadFile(" ".join(filter(None, ("The file", f"{name:.300}", cause))), row)
