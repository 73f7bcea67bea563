"""Running a model on a set's approved inputs, so that it learns nothing else and can tell nobody of them."""

import hashlib
import hmac
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.errors import InputError
from medagentrx.models import (
    Input,
    Limits,
    Misfed,
    Model,
    ModelFailure,
    Runner,
    UnapprovedInputs,
    chunks,
    made_up_rows,
)
from medagentrx.models.doubts import Shares, doubts, gap_code_in
from medagentrx.models.file_runner import FileRunner
from medagentrx.models.files import made_up, require_unchanged
from medagentrx.models.known import KnownAnswers
from medagentrx.models.known_outputs import KnownOutputs
from medagentrx.models.made_up import as_made_up, is_made_up
from medagentrx.models.outputs import alike, gives_text
from medagentrx.models.sandbox import Hidden
from medagentrx.models.text_runner import TextRunner
from medagentrx.models.work import Work
from medagentrx.models.worker.families import UNKNOWN
from medagentrx.outcomes.graded import GradedTask
from medagentrx.outcomes.task import Task, rows_of
from medagentrx.plan.model import ModelSpec
from medagentrx.protocol.evidence.pieces import Evidence, pack
from medagentrx.protocol.evidence.references import Conditions, KnownFrom
from medagentrx.stats.arrays import Floats, Ints
from medagentrx.store.unlocking import key_of, unlocked
from medagentrx.tables import dates
from medagentrx.tables.columns import Column, Columns
from medagentrx.tables.files import File, FileSpec
from medagentrx.tables.reader import Source
from medagentrx.tables.schema import Schema

_MADE_UP_ROWS, _MOST_ROWS_AGAIN = 200, 1000
_FEWEST_ROWS_A_LEVEL, _MOST_LEVELS, _MOST_NUMBERS = 10, 200, 10
_SMALL_BATCH, _FEWEST_WORDS = 200, 5
_FEWEST_MADE_UP_FILES, _USUAL_MADE_UP_FILES, _MOST_FILES_AGAIN = 4, 16, 100
"""A file takes far longer to score than a row does."""
_NO_FILES, _HERE = FileSpec(), Work()
_MADE_UP_DATES = ("2001-02-03", "2010-11-12")

_T = TypeVar("_T")
_Scored: TypeAlias = tuple[Floats, KnownAnswers | None]
"""A table's scores, and the known answers that the model gave in the same run."""


class Unsteady(Exception):
    """A row's score changed when the row was scored again, alone or among other rows."""


def described(name: str, column: Column, patients: Column | None = None) -> Input:
    """What anyone may know of an input. A value that few patients have is no level: it could name one."""
    values = pa.array(column, from_pandas=True)
    numeric, missing = isinstance(column, np.ndarray), values.null_count > 0
    if numeric and pc.count_distinct(values[:1000]).as_py() > _MOST_NUMBERS:
        return Input(name, "number", (), missing)
    if not numeric and dates.look_like_dates(values):
        return Input(name, "level", _MADE_UP_DATES, missing)
    if patients is not None:
        values = (
            pa.table({"v": values, "p": patients}).group_by(["v", "p"]).aggregate([])["v"].combine_chunks()
        )
    counted = pc.value_counts(values.drop_null())
    common = counted.field("values").filter(pc.greater_equal(counted.field("counts"), _FEWEST_ROWS_A_LEVEL))
    listed = len(counted) <= _MOST_NUMBERS if numeric else len(common) <= _MOST_LEVELS
    levels = tuple(each for each in sorted(common.to_pylist()) if listed and each not in (np.inf, -np.inf))
    return Input(name, "number" if numeric else "level", levels, missing)


def same_scores(a: Floats, b: Floats) -> bool:
    """To within what float32 sums in another order can differ by."""
    if a.dtype == object:
        return bool(alike(a, b).all())
    return bool(
        np.allclose(a, b, rtol=1e-4, atol=1e-5 * min(float(np.abs(a).max()), 1.0) + 1e-6 * float(a.std()))
    )


class Patients:
    """One set's approved inputs, in an order that only the holder of `secret` can work out.

    The `personal` inputs name people, so none of their values is in a made-up row or in a message. `ids`
    name the cases whose replies are kept, and reach no model.
    """

    def __init__(
        self,
        inputs: Columns,
        secret: bytes,
        patients: Column | None = None,
        personal: Collection[str] = (),
        files: FileSpec = _NO_FILES,
        ids: Sequence[str] = (),
    ) -> None:
        self._ids = ids
        self._inputs, self._secret, self._patients, self._personal = inputs, secret, patients, personal
        self.files = replace(files, columns=tuple(name for name in files.columns if name in inputs))
        self._plain = {name: column for name, column in inputs.items() if name not in files.columns}

    def run(self, runner: Runner, work: Callable[[], _T], *given: Hashable) -> _T:
        """Do `work`, which runs a model on them. For files or texts, the ledger is unlocked meanwhile."""
        if isinstance(runner, TextRunner):
            return unlocked(("run", self._key, key_of(self._ids), *given), work)
        return unlocked(("run", self._key, *given), work) if isinstance(runner, FileRunner) else work()

    @cached_property
    def _key(self) -> bytes:
        return key_of(*((name, hashlib.sha256(pack(each)).digest()) for name, each in self._inputs.items()))

    def _cells(self, name: str) -> Iterator[str | None]:
        return (cell.as_py() for cell in pa.array(self._inputs[name]))

    def require_unchanged(self, stamps: Path | None) -> None:
        """Raise `FileChanged` unless each file is as it was pinned."""
        for name in self.files.columns:
            require_unchanged(self._cells(name), self.files, stamps)

    def _drawn(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng(int.from_bytes(hmac.digest(self._secret, purpose.encode(), "sha256")))

    @cached_property
    def _described(self) -> list[Input]:
        found = (described(*each, self._patients) for each in self._plain.items())
        return [replace(each, levels=()) if each.name in self._personal else each for each in found]

    @cached_property
    def made_up(self) -> pa.Table:
        """Rows of no patient."""
        if not self.files.columns:
            return made_up_rows(self._described, _MADE_UP_ROWS)
        found = {each.name: each for each in self._described}
        rows, weight = max(_USUAL_MADE_UP_FILES, *(len(each.levels) + 1 for each in found.values()), 0), 1
        for name in self.files.columns:
            cells = dict.fromkeys(made_up(self._cells(name), _USUAL_MADE_UP_FILES, self.files.tags))
            found[name] = Input(name, "level", (*cells,), pa.array(self._inputs[name]).null_count > 0)
            weight += max(chunks.weight(File.of(cell)) for cell in cells)
        rows = max(min(rows, chunks.MOST_BYTES // weight), _FEWEST_MADE_UP_FILES)
        return made_up_rows([found[name] for name in self._inputs], rows)

    @cached_property
    def _order(self) -> Ints:
        return self._drawn("order of rows").permutation(len(next(iter(self._inputs.values()))))

    @cached_property
    def _table(self) -> pa.Table:
        return pa.table({name: column.take(self._order) for name, column in self._inputs.items()})

    @cached_property
    def _shares(self) -> dict[str, Shares]:
        return {name: _shares_of(column) for name, column in self._plain.items()}

    @cached_property
    def _public_shares(self) -> dict[str, Shares]:
        """Of the levels that anyone may know, and rounded. A model that names a level learns no more."""
        return {
            each.name: {
                value: round(share, 2)
                for value, share in self._shares[each.name].items()
                if value is None or value in each.levels
            }
            for each in self._described
        }

    @cached_property
    def _gap_codes(self) -> dict[str, float]:
        found = {name: gap_code_in(x) for name, x in self._inputs.items() if isinstance(x, np.ndarray)}
        return {name: code for name, code in found.items() if code is not None}

    def known_answers(self, source: Source | None, runner: Runner, schema: Schema) -> KnownAnswers | None:
        """A model's known answers, with each input read as it is here."""
        if source is None:
            return None
        if isinstance(runner, TextRunner):
            raise InputError("A language model's outputs vary, so it has no known answers. Leave them out.")
        if isinstance(runner.task, GradedTask):
            return KnownOutputs.of(source, runner.task, self._inputs, schema, self.files, runner.hidden)
        return KnownAnswers.read(source, runner.task, self._inputs, schema, runner.outputs, self.files)

    def rehearse(self, runner: Runner, known: KnownAnswers | None = None) -> KnownAnswers | None:
        """Try the model on made-up rows and on its known answers. All that this raises may be told."""
        if isinstance(runner, TextRunner):
            runner.rehearse(self.made_up)
            return None
        if known:
            known.require_own_files()
        scores, known = self._vetted(runner, self.made_up, np.arange(len(self.made_up))[::-3], known)
        require_order_of_outputs(runner, scores, known)
        return known

    def scores(self, runner: Runner, look: int) -> Floats:
        """The scores in the set's own order. What this raises may quote a patient's values."""
        if isinstance(runner, TextRunner):  # its outputs may vary, so no case is asked again to compare
            ids = [self._ids[row] if self._ids else str(row) for row in self._order]
            return self._in_order(runner.outputs_for(self._table, ids))
        return self._in_order(_scored(runner, self._table, self._again(look), None)[0])

    def vetted_scores(self, runner: Runner, known: KnownAnswers | None) -> _Scored:
        """The same for a model that had no rehearsal, once it has shown that it is fed as it should be."""
        if isinstance(runner, TextRunner):
            self.rehearse(runner)
            return self.scores(runner, 0), None
        scores, known = self._vetted(runner, self._table, self._again(0), known)
        return self._in_order(scores), known

    def score_alike(self, runner: Runner, inputs: Sequence[str]) -> bool:
        """Whether a model gives the same scores when it has just those inputs, in that order."""
        if isinstance(runner, TextRunner):  # a prompt names its inputs, and a program cannot show this
            return bool(runner.declared.reads) and {*runner.declared.reads} <= {*inputs}
        rows = self._table.slice(0, self._most_again)
        try:
            with runner:
                return same_scores(runner.scores(rows), runner.scores(rows.select(list(inputs))))
        except (ModelFailure, UnapprovedInputs):
            return False

    @property
    def _most_again(self) -> int:
        return _MOST_FILES_AGAIN if self.files.columns else _MOST_ROWS_AGAIN

    def _again(self, look: int) -> Ints:
        rows = len(self._order)
        return self._drawn(f"rows again {look}").choice(
            rows, min(-(-rows // 4), self._most_again), replace=False
        )

    def _in_order(self, scores: Floats) -> Floats:
        places = np.empty(len(self._order), dtype=np.intp)
        places[self._order] = np.arange(len(places))
        return scores[places] if scores.dtype == object else rows_of(scores, places) + 0.0

    def _vetted(self, runner: Runner, table: pa.Table, again: Ints, known: KnownAnswers | None) -> _Scored:
        def found() -> str:
            shares = self._public_shares if is_made_up(table) else self._shares
            return "\n".join(doubts(runner.declared, len(self._order), shares, self._gap_codes, known))

        try:
            scored = _scored(runner, table, again, known)
        except ModelFailure as failure:  # a level that it does not know may be why
            failure.detail = f"{failure.detail}\n{found()}".strip()
            raise
        if doubted := found():
            raise Misfed(doubted)
        return scored


def _shares_of(column: Column) -> Shares:
    """Of a gap and of the common values. In a small batch no value may be common, so there of them all."""
    values = pa.array(column, from_pandas=True)
    gaps: Shares = {None: values.null_count / len(values)}
    numeric = isinstance(column, np.ndarray)
    if pc.count_distinct(values[:1000]).as_py() > _MOST_LEVELS if numeric else dates.look_like_dates(values):
        return gaps
    counted = pc.value_counts(values.drop_null())
    counts = np.asarray(counted.field("counts"))
    if not numeric and len(counts) > max(len(values) / 2, 1) and _is_prose(counted.field("values")):
        return gaps
    common = counts >= (_FEWEST_ROWS_A_LEVEL if len(values) > _SMALL_BATCH else 1)
    levels = counted.field("values").filter(common).to_pylist()
    return {**dict(zip(levels, (counts[common] / len(values)).tolist(), strict=True)), **gaps}


def _is_prose(texts: pa.Array) -> bool:
    """Notes have no levels, so it is no sign of a fault that an author's notes are not among them."""
    return bool(pc.mean(pc.count_substring(texts[:100], " ")).as_py() >= _FEWEST_WORDS - 1)


def _scored(runner: Runner, table: pa.Table, again: Ints, known: KnownAnswers | None) -> _Scored:
    """The scores of a table, which must be the same for rows that are scored alone, or among others."""
    # Those alone come first, so that the model has met no other row whose values it could have kept.
    alone = _to_score_alone(table, again, runner.alone)
    batches = [*(table.slice(row, 1) for row in alone), table.take(again)]
    if known:
        batches.append(as_made_up(known.rows) if is_made_up(table) else known.rows)
    try:
        scores, *repeated = runner.both(table, *batches)
    except ModelFailure as failure:
        if 0 < failure.batch <= len(alone):
            if failure.kind == "output":  # such as NaN, from the spread of one value
                raise Unsteady from None
            failure.detail += "\nIt had scored many rows together, and failed on one of them alone."
        elif known and failure.batch == len(batches):
            failure.detail += "\nIt failed on the rows of its known answers."
        raise
    answers = repeated.pop() if known else None
    if not same_scores(scores[[*alone, *again]], np.concatenate(repeated)):
        raise Unsteady
    return scores, known.require(answers) if known and answers is not None else None


def _to_score_alone(table: pa.Table, drawn: Ints, count: int) -> list[int]:
    """Up to half have a gap, each in another input: a model may fill those from the rest of its batch."""
    with_gaps = (column.take(drawn).is_null() for column in table.columns if column.null_count)
    first = dict.fromkeys(int(drawn[pc.index(gaps, True).as_py()]) for gaps in with_gaps)
    return list(dict.fromkeys([*list(first)[: count // 2], *drawn[:count].tolist()]))[:count]


def require_order_of_outputs(runner: Runner, scores: Floats, known: KnownAnswers | None) -> None:
    """Raise `Misfed` if nothing shows which of a model's unnamed outputs is which."""
    task = runner.task
    if not runner.unnamed_outputs or runner.outputs or (known and known.show_the_order):
        return
    # A risk cannot fall as the horizon grows, so that order shows itself.
    if task.times and (np.diff(scores.mean(axis=0)) >= 0).all():
        return
    raise Misfed(
        f"The model does not name its outputs, so nothing tells {', '.join(task.names):.300} apart. "
        "Name them in the model, give its known answers, or have the custodian state their order with "
        "`init --outputs` (`model.outputs` in a plan)."
    )


def runner_for(
    model: Model,
    task: Task,
    spec: ModelSpec,
    hidden: Hidden,
    outputs: Sequence[str] = (),
    files: FileSpec = _NO_FILES,
    work: Work = _HERE,
) -> Runner:
    """A runner under the plan's limits. `hidden` are the custodian's files."""
    limits = Limits(spec.seconds, spec.memory)
    if gives_text(task):
        if files.columns:
            raise InputError("A model whose outputs are text cannot be given files. Submit its outputs.")
        return TextRunner(model, task, limits, hidden=hidden, work=work)
    if files.columns or isinstance(task, GradedTask):
        return FileRunner(model, task, limits, hidden=hidden, outputs=outputs, files=files, work=work)
    return Runner(model, task, limits, hidden=hidden, outputs=outputs)


def conditions_of(
    runner: Runner, inputs: Sequence[str], known: KnownAnswers | None, evidence: Evidence
) -> Conditions:
    """What the ledger keeps of a model's run. Its known answers become evidence, for its later runs."""
    conditions = Conditions(runner.libraries, runner.sandboxed, runner.outputs)
    if isinstance(runner, TextRunner) and runner.reading:
        return replace(conditions, reported=runner.reading.reported, canary=runner.reading.canary)
    if not isinstance(runner, TextRunner):
        family = tuple(runner.declared.family) or (UNKNOWN,)
        conditions = replace(conditions, family=family, unread=_unread(runner, inputs, family))
    if known:
        origin: KnownFrom = "estimator" if known.origin == "estimator" else "author"
        digest = evidence.add(known.packed())
        return replace(conditions, known_answers=digest, known_rows=len(known), known_from=origin)
    rows = runner.declared.example_rows
    return replace(conditions, known_rows=rows, known_from="example" if rows else None)


def _unread(runner: Runner, inputs: Sequence[str], family: Sequence[str]) -> tuple[str, ...] | None:
    """A known learner that names no input takes them all. Other code may pick among them unseen."""
    if not runner.declared.reads and UNKNOWN in family:
        return None
    read = set(runner.declared.reads or inputs) - set(runner.declared.ignores)
    return tuple(name for name in inputs if name not in read)


@contextmanager
def trusted(runner: Runner, name: str) -> Iterator[None]:
    """Around the runs of a model that is in service. Its faults are for the custodian, who may hear all."""
    try:
        with runner:
            yield
    except ModelFailure as failure:
        raise InputError(f"{name} cannot score the set. {failure} {failure.detail}") from None
    except Misfed as error:
        raise Misfed(f"{name} may not be fed as its author feeds it. {error}") from None
    except UnapprovedInputs as error:
        raise InputError(f"{name} reads columns that it was not given: {_listed(error.names)}.") from None
    except Unsteady:
        raise InputError(
            f"{name} gives a patient another score each time, or alone than among other rows."
        ) from None


def trusted_scores(runner: Runner, patients: Patients, name: str) -> Floats:
    """The scores of such a model, for a caller who has others to compare them with."""
    with trusted(runner, name):
        return patients.scores(runner, 0)


def _listed(names: Sequence[str]) -> str:
    return f"{', '.join(f'`{name}`' for name in names):.400}"
