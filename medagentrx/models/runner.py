"""A model's scores for batches of rows."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.data.task import Task
from medagentrx.errors import InputError
from medagentrx.models import sandbox, standby
from medagentrx.models.answers import columns_asked_for, scores_in
from medagentrx.models.child import Child
from medagentrx.models.failures import ModelFailure, UnapprovedInputs, require
from medagentrx.models.limits import Limits
from medagentrx.models.made_up import is_made_up
from medagentrx.models.model import Model
from medagentrx.models.recalibrated import parts_of
from medagentrx.models.sandbox import Hidden
from medagentrx.models.worker.formats import formats
from medagentrx.stats.arrays import Floats

_USUAL = Limits()


def run(
    model: Model, batches: Sequence[pa.Table], task: Task, limits: Limits = _USUAL, *, hidden: Hidden = ()
) -> list[Floats]:
    """The scores of each batch, as `task.read_scores` gives them. `Runner` says what is raised."""
    with Runner(model, task, limits, hidden=hidden) as runner:
        return [runner.scores(batch) for batch in batches]


class Runner:
    """One model, for batches that come one after another. Use it in a `with` block, in one thread.

    A model that is code meets each batch in a new sandbox, which cannot see the paths in `hidden`. One that
    is data is loaded once, and again only if made-up rows follow real ones.
    Raises `InputError` if an extra or bubblewrap is missing.
    """

    def __init__(self, model: Model, task: Task, limits: Limits = _USUAL, *, hidden: Hidden = ()) -> None:
        self._given, self._task, self._limits, self._hidden = model, task, limits, hidden
        self._model, self._map = parts_of(model, task)
        self._format = formats()[self._model.format]
        self._child: Child | None = None
        self._inputs: list[tuple[str, bool]] = []
        self._saw_real_rows = self._singles = False
        if not task.settled:
            raise InputError(f"The {task.name} task has no named endpoints. List them in the plan's outcome.")
        require(
            ("psutil", *self._format.needs), f"A model in the format {self._format.name}", self._format.extra
        )
        if self._format.sandboxed:
            sandbox.require_sandbox()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._release()

    def scores(self, batch: pa.Table) -> Floats:
        """The scores of rows that hold only the approved inputs, as numbers or text.

        Raises `ModelFailure`, or `UnapprovedInputs`, which never depends on a real row.
        """
        return self._scores(batch, None)

    def both(self, first: pa.Table, second: pa.Table) -> tuple[Floats, Floats]:
        """The scores of two batches. Their sandboxes run side by side, since imports take most of the time.

        If both fail, it is the first's failure that is raised.
        """
        if not self._format.sandboxed:
            return self.scores(first), self.scores(second)
        twin = Runner(self._given, self._task, self._limits, hidden=self._hidden)
        with closing(self._start()) as child, ThreadPoolExecutor(1) as pool:
            try:
                later = pool.submit(twin._scores, second, child)
                return self.scores(first), later.result()
            finally:
                child.kill()  # or a failure of the first would wait for the second

    def _scores(self, batch: pa.Table, started: Child | None) -> Floats:
        inputs, made_up = _inputs_of(batch), is_made_up(batch)
        # An error on made-up rows is public, so it must not come from a process that has seen real ones.
        if inputs != self._inputs or (made_up and self._saw_real_rows):
            self._release()
        self._saw_real_rows = not made_up
        is_new = self._child is None
        child = self._child = self._child or started or self._start()
        try:
            with child.limited(self._limits):
                if is_new:
                    self._load(child, inputs)
                answer = child.ask(*_message(batch, self._singles))
        except BaseException as error:
            self._release()
            # On real rows, the name in such an error could be a patient's value.
            detail = error.detail if isinstance(error, ModelFailure) and made_up else ""
            if names := columns_asked_for(detail, batch):
                raise UnapprovedInputs(names) from None
            raise
        if self._format.sandboxed:
            self._release()
        scores = scores_in(answer, batch.num_rows, self._task)
        return self._map(scores) if self._map else scores

    def _start(self) -> Child:
        if self._format.sandboxed:
            return sandbox.start(self._hidden, len(self._model.content))
        return standby.take(self._format.name)

    def _load(self, child: Child, inputs: list[tuple[str, bool]]) -> None:
        """The model declares its inputs here, before its process has been sent any row."""
        request = {
            "do": "load",
            "format": self._format.name,
            "inputs": inputs,
            "times": self._task.times,
            "memory": self._limits.memory,
        }
        answer, _ = child.ask(request, [self._model.content])
        if isinstance(names := answer.get("unapproved"), list):
            raise UnapprovedInputs(f"{name!s:.100}" for name in names[:1000])
        self._inputs, self._singles = inputs, bool(answer.get("singles"))

    def _release(self) -> None:
        child, self._child = self._child, None
        if child and self._format.sandboxed:
            child.close()
        elif child:
            standby.give_back(self._format.name, child)


def _inputs_of(batch: pa.Table) -> list[tuple[str, bool]]:
    """Each column's name, and whether it is text."""
    if not (batch.num_rows and batch.num_columns):
        raise InputError("A model needs at least one row and one input.")
    for field in batch.schema:
        if field.type not in (pa.float64(), pa.string(), pa.large_string()):
            raise InputError(f"The input `{field.name}` is {field.type}. Give it as float64 or as text.")
    return [(field.name, field.type != pa.float64()) for field in batch.schema]


def _message(batch: pa.Table, singles: bool) -> tuple[dict[str, Any], list[Any]]:
    """Numbers with NaN for a gap, and text as places among its levels, with -1 for a gap."""
    levels: list[list[str] | None] = []
    columns = []
    rounded = np.empty((batch.num_columns * singles, batch.num_rows), np.float32)
    for place, chunks in enumerate(batch.columns):
        column = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
        if column.type != pa.float64():
            coded = pc.dictionary_encode(column)
            levels.append(coded.dictionary.to_pylist())
            columns.append(coded.indices.fill_null(-1).to_numpy())
            continue
        levels.append(None)
        columns.append(column.to_numpy(zero_copy_only=False))
        if singles:
            with np.errstate(over="ignore"):
                rounded[place] = columns[-1]
            columns[-1] = rounded[place]
    return {"do": "score", "levels": levels, "numbers": "float32" if singles else "float64"}, columns
