"""A model's scores for rows that have files, a chunk at a time, so that memory does not grow with the set."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from medagentrx.errors import InputError
from medagentrx.models import chunks, cluster, limits, sandbox
from medagentrx.models.child import Child
from medagentrx.models.chunks import Chunk, Piece
from medagentrx.models.failures import Interrupted, ModelFailure
from medagentrx.models.files import BadFile, Reading, require_readers
from medagentrx.models.limits import Limits
from medagentrx.models.made_up import is_made_up
from medagentrx.models.model import Model
from medagentrx.models.outputs import masks_of, outputs_in
from medagentrx.models.progress import progress
from medagentrx.models.runner import Runner, message
from medagentrx.models.sandbox import Hidden
from medagentrx.models.work import Scored, Work
from medagentrx.models.worker import cases
from medagentrx.models.worker.cases import Case
from medagentrx.models.worker.wire import Message
from medagentrx.outcomes.graded import GradedTask
from medagentrx.outcomes.task import Task
from medagentrx.stats.arrays import Floats
from medagentrx.tables.files import FileSpec

_USUAL, _HERE = Limits(), Work()


class FileRunner(Runner):
    """As `Runner`, but the limits are for each chunk. For a graded task, the scores are outputs, as text.

    It also raises `FileChanged` and `Interrupted`, which are no fault of the model's.
    """

    _scratch = limits.SCRATCH_BYTES  # the library that reads WFDB wants a folder

    def __init__(
        self,
        model: Model,
        task: Task,
        limits: Limits = _USUAL,
        *,
        hidden: Hidden = (),
        outputs: Sequence[str] = (),
        files: FileSpec,
        work: Work = _HERE,
        threads: int = 0,
    ) -> None:
        super().__init__(model, task, limits, hidden=(*hidden, *files.roots), outputs=outputs)
        self._files, self.work, self._threads = files, work, threads
        if not self._format.is_code:  # each check lists the machine's processes, and this run is long
            self._period = 0.25
        self._masks = masks_of(task, outputs)
        self._reading, self._cases = Reading(files, self._hidden), list[Case]()

    def __exit__(self, *_: object) -> None:
        self._reading.__exit__()
        super().__exit__()

    def scores(self, batch: pa.Table) -> Floats:
        """The scores of rows whose cells, in the columns of files, are `File`s."""
        return self.both(batch)[0]

    def both(self, first: pa.Table, *others: pa.Table) -> list[Floats]:
        """The scores of each batch. Code never meets rows of the first in one sandbox with the others."""
        batches, columns = (first, *others), self._columns(first.column_names)
        is_real = not all(map(is_made_up, batches))
        found: list[list[Floats]] = [[] for _ in batches]
        cut = chunks.cut(batches, columns, chunks.CODE_FACTOR if self._format.is_code else 1)
        with (
            progress(sum(map(len, batches)), shown=is_real) as advance,
            closing(self._each(cut, self.work if is_real else replace(self.work, cache=None))) as done,
        ):
            for pieces, scored in done:
                self.declared, self.unnamed_outputs = scored.declared, scored.unnamed_outputs
                for piece, scores in zip(pieces, scored.scores, strict=True):
                    found[piece.batch].append(scores)
                    advance(len(scores))
        return [np.concatenate(each) for each in found]

    def _columns(self, inputs: Sequence[str]) -> list[str]:
        columns = [name for name in self._files.columns if name in inputs]
        if columns and not self._format.takes_files:
            raise InputError(
                f"A model in the format {self._format.name} cannot read the files in `{columns[0]}`. Submit "
                "it as ONNX, as a `torch.export` archive, or as a folder with an executable `predict`."
            )
        if self._masks and not columns:
            raise InputError("A model that gives masks needs a column of files among its inputs.")
        return columns

    def _each(
        self, cut: Iterator[list[Piece]], work: Work
    ) -> Generator[tuple[list[Piece], Scored], None, None]:
        """Each chunk's scores in order: from a run that was cut off, from the cluster, or from here."""
        job = _Job(
            self._given, self.task, self.limits, self._hidden, self.outputs, self._files, self.libraries
        )
        run = repr((self._given.digest, self.task, self.outputs, self._files.tags, job.libraries))

        def started(submit: cluster.Submit[Scored], pieces: list[Piece]) -> cluster.Started[Scored]:
            name = work.cache and work.cache.name(run + chunks.fingerprint(pieces))
            if name and work.cache and (kept := work.cache.get(name)):
                return lambda: kept
            require_readers(file.kind for each in pieces for f in each.files.values() for file in f if file)
            result = submit(chunks.packed(pieces, self._files))
            return lambda: work.cache.put(name, result()) if name and work.cache else result()

        with cluster.joined(work.scheduler, job, self.score_chunk) as (submit, ahead):
            for pieces, result in cluster.kept_ahead(cut, partial(started, submit), ahead):
                try:
                    yield pieces, result()
                except ModelFailure as failure:
                    failure.batch = pieces[min(failure.batch, len(pieces) - 1)].batch
                    raise

    def score_chunk(self, chunk: Chunk) -> Scored:
        """On this machine."""
        try:
            self._cases = self._for_the_format(chunk.cases)
            return Scored(self._scores(chunk.tables, None), self.declared, self.unnamed_outputs)
        except BadFile as error:
            raise ModelFailure("crash", str(error)) from None
        finally:
            self._cases = []

    def _for_the_format(self, given: list[Case]) -> list[Case]:
        """Code never meets a file's own bytes: a reader's sandbox stands between."""
        content = [(case.kind, case.members) for case in given]
        if self._format.takes_files == "cleaned":
            return [
                replace(case, members=[data for _, data in copy], suffixes=[end for end, _ in copy])
                for case, copy in zip(given, self._reading.clean(content), strict=True)
            ]
        if self._format.takes_files == "decoded":
            return [
                replace(case, members=[each.values.ravel()], shape=each.shape, dtype=each.values.dtype.str)
                for case, each in zip(given, self._reading.decode(content), strict=True)
            ]
        return given

    def _load(self, child: Child, inputs: list[tuple[str, bool]], **more: Any) -> None:
        more |= {"masks": asdict(self._masks)} if self._masks else {}
        super()._load(child, inputs, files=self._columns([*dict(inputs)]), threads=self._threads, **more)

    def _ask(self, child: Child, batch: pa.Table) -> Floats:
        header, parts = message(batch, self._singles)
        header["cases"] = {}
        for name in self._columns(batch.column_names):
            places = header["levels"][batch.column_names.index(name)]
            header["cases"][name], members = cases.sent([self._cases[int(place)] for place in places])
            parts += members
        return self._read(child.ask(header, parts), batch.num_rows)

    def _read(self, answer: Message, rows: int) -> Floats:
        if isinstance(self.task, GradedTask):
            return outputs_in(answer, rows, self._masks)
        return super()._read(answer, rows)


@dataclass(frozen=True)
class _Job:
    """What a Dask worker is given once. It holds no label and no reference."""

    model: Model
    task: Task
    limits: Limits
    hidden: Hidden
    outputs: Sequence[str]
    files: FileSpec
    libraries: tuple[str, ...]

    def __call__(self, chunk: Chunk) -> Scored:
        try:
            sandbox.require_sandbox()
            require_readers(case.kind for case in chunk.cases)
            # One thread, since Dask runs a chunk on each core that it was given.
            runner = FileRunner(
                *(self.model, self.task, self.limits),
                hidden=self.hidden,
                outputs=self.outputs,
                files=self.files,
                threads=1,
            )
        except InputError as error:
            raise Interrupted(f"A Dask worker cannot run the model. {error}") from None
        if runner.libraries != self.libraries:  # the ledger records the guard's
            raise Interrupted(
                f"A Dask worker has {', '.join(runner.libraries)}, and the guard has "
                f"{', '.join(self.libraries)}. Install the same versions on every machine."
            )
        with runner:
            return runner.score_chunk(chunk)
