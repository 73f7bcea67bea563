"""A model's scores for batches of rows."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.errors import InputError
from medagentrx.models import installation, sandbox, standby
from medagentrx.models.answers import columns_asked_for, declared_in, has_no_names, scores_in
from medagentrx.models.child import PERIOD, Child
from medagentrx.models.failures import ModelFailure, UnapprovedInputs, require
from medagentrx.models.limits import Limits
from medagentrx.models.made_up import is_made_up
from medagentrx.models.model import Model
from medagentrx.models.prompts import PROMPT
from medagentrx.models.recalibrated import parts_of
from medagentrx.models.sandbox import Hidden
from medagentrx.models.worker.contract import Declared
from medagentrx.models.worker.formats import formats
from medagentrx.models.worker.wire import Message
from medagentrx.outcomes.task import Task
from medagentrx.stats.arrays import Floats
from medagentrx.tables.table import plain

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
    is data is loaded once, and again only if made-up rows follow real ones. `outputs` names the columns of
    a model that does not name them itself. Without it, those are in ascending order of the task's names.
    Raises `InputError` if an extra or bubblewrap is missing.
    """

    _scratch = 0
    """The bytes that a model which is data has to write in."""
    _period = PERIOD

    def __init__(
        self,
        model: Model,
        task: Task,
        limits: Limits = _USUAL,
        *,
        hidden: Hidden = (),
        outputs: Sequence[str] = (),
    ) -> None:
        self._given, self.task, self.limits, self._hidden = model, task, limits, hidden
        self.outputs, self.declared = tuple(outputs), Declared()
        self.unnamed_outputs = False
        """Whether its latest scores were told apart by their order alone."""
        if model.format == PROMPT:
            raise InputError("A prompt gives text, which only a study with `--task graded` can judge.")
        self._model, self._map = parts_of(model, task)
        self._format = formats()[self._model.format]
        self._child: Child | None = None
        self._inputs: list[tuple[str, bool]] = []
        self._saw_real_rows = self._singles = False
        if not task.settled:
            raise InputError(f"The {task.name} task has no named endpoints. List them in the plan's outcome.")
        if outputs and sorted(map(plain, outputs)) != sorted(map(plain, task.names)):
            raise InputError(
                f"The order of a model's outputs is given as {', '.join(outputs):.300}. Name each of the "
                f"task's own once: {', '.join(task.names) or 'it has one score, and needs no order':.300}."
            )
        require(
            ("psutil", *self._format.needs), f"A model in the format {self._format.name}", self._format.extra
        )
        if self._format.is_code:
            sandbox.require_sandbox()

    @property
    def alone(self) -> int:
        """How many rows it is worth scoring one at a time."""
        return self._format.alone

    @property
    def hidden(self) -> Hidden:
        """What it cannot see."""
        return self._hidden

    @property
    def sandboxed(self) -> bool:
        """Whether it runs in a sandbox. Only data may run without one."""
        return self._format.is_code or sandbox.works()

    @property
    def libraries(self) -> tuple[str, ...]:
        """Those that it runs with, each with its version."""
        return installation.versions(self._format.is_code)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._release()

    def scores(self, batch: pa.Table) -> Floats:
        """The scores of rows that hold only the approved inputs, as numbers or text.

        Raises `ModelFailure`, or `UnapprovedInputs`, which never depends on a real row.
        """
        return self._scores([batch], None)[0]

    def both(self, first: pa.Table, *others: pa.Table) -> list[Floats]:
        """The scores of one batch and, from a second sandbox, those of others in turn, under one time limit.

        The two run side by side, since imports take most of the time. If both fail, it is the first's
        failure that is raised.
        """
        if not self._format.is_code:
            return [self.scores(first), *self._scores(others, None, 1)]
        twin = Runner(self._given, self.task, self.limits, hidden=self._hidden, outputs=self.outputs)
        with closing(self._start()) as child, ThreadPoolExecutor(1) as pool:
            try:
                later = pool.submit(twin._scores, others, child, 1)
                return [self.scores(first), *later.result()]
            finally:
                child.kill()  # or a failure of the first would wait for the second

    def _scores(self, batches: Sequence[pa.Table], started: Child | None, before: int = 0) -> list[Floats]:
        inputs, made_up = _inputs_of(batches[0]), all(map(is_made_up, batches))
        # An error on made-up rows is public, so it must not come from a process that has seen real ones.
        if inputs != self._inputs or (made_up and self._saw_real_rows):
            self._release()
        self._saw_real_rows = not made_up
        is_new, found = self._child is None, list[Floats]()
        child = self._child = self._child or started or self._start()
        try:
            with child.limited(self.limits, self._period):
                if is_new:
                    self._load(child, inputs)
                for batch in batches:
                    found.append(self._ask(child, batch))
        except BaseException as error:
            self._release()
            if isinstance(error, ModelFailure):
                error.batch = before + len(found)
                # On real rows, the name in such an error could be a patient's value.
                if made_up and (
                    names := columns_asked_for(error.detail, batches[min(len(found), len(batches) - 1)])
                ):
                    raise UnapprovedInputs(names) from None
            raise
        if self._format.is_code:
            self._release()
        return [self._map(scores) for scores in found] if self._map else found

    def _ask(self, child: Child, batch: pa.Table) -> Floats:
        return self._read(child.ask(*message(batch, self._singles)), batch.num_rows)

    def _read(self, answer: Message, rows: int) -> Floats:
        scores = scores_in(answer, rows, self.task, self.outputs)
        self.unnamed_outputs = has_no_names(answer, self.task)
        return scores

    def _start(self) -> Child:
        if self._format.is_code:
            return sandbox.start(self._hidden, len(self._model.content))
        return standby.take(self._format.name, self._hidden, self._scratch)

    def _load(self, child: Child, inputs: list[tuple[str, bool]], **more: Any) -> None:
        """The model declares its inputs here, before its process has been sent any row."""
        request = {
            "do": "load",
            "format": self._format.name,
            "inputs": inputs,
            "times": self.task.times,
            "memory": self.limits.memory,
        }
        answer, _ = child.ask(request | more, [self._model.content])
        if isinstance(names := answer.get("unapproved"), list):
            raise UnapprovedInputs(f"{name!s:.100}" for name in names[:1000])
        self._inputs, self._singles = inputs, bool(answer.get("singles"))
        self.declared = declared_in(answer)

    def _release(self) -> None:
        child, self._child = self._child, None
        if child and self._format.is_code:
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


def message(batch: pa.Table, singles: bool) -> tuple[dict[str, Any], list[Any]]:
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
