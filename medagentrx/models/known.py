"""Known answers: a few rows with the scores that a model's author gets for them.

The guard feeds those rows as it feeds the test set. If it gets other scores, it is not judging that model.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from medagentrx.errors import InputError
from medagentrx.models import own_answers
from medagentrx.models.answers import in_order
from medagentrx.models.failures import Misfed
from medagentrx.models.files import members, pinned
from medagentrx.outcomes.predictions import Predictions
from medagentrx.outcomes.recalibration import RiskMap
from medagentrx.outcomes.task import Task, columns_of, rows_of, stacked
from medagentrx.stats.arrays import Floats, Ints
from medagentrx.tables.columns import Column, Columns
from medagentrx.tables.files import File, FileSpec, is_file
from medagentrx.tables.reader import Source
from medagentrx.tables.schema import Schema
from medagentrx.tables.table import Table
from medagentrx.tables.types import read_as, type_of_text
from medagentrx.tables.values import written

Origin: TypeAlias = Literal["author", "cohort", "estimator"]
"""A file of the author's, the scores that were logged for the cohort, or rows that an estimator brought."""

_FLOAT32 = 1e-4
"""What an export to single precision may change, as a share of the largest risk."""
_SPREAD = 5
"""In tolerances. Rare risks that were saved with two decimals would match almost any model's."""
_FEWEST_DECIMALS, _MOST_DECIMALS = 2, 6
_MADE_UP = "(made up)"
"""A column that marks an estimator's own rows, once they are packed."""
_ROWS_KEPT, _VALUES_KEPT, _FEW_NUMBERS = 20, 500, 50
_NO_FILES = FileSpec()
_SEND_THEM = "Check their paths, which start from the table's folder, and pass the table with the model."


@dataclass(frozen=True, eq=False)
class KnownAnswers:
    """`rows` are in the test set's types, and `scores` as `task.read_scores` gives them."""

    rows: pa.Table
    scores: Floats
    task: Task
    origin: Origin = "author"
    lacking: tuple[str, ...] = ()
    """The inputs that their table has no column for. The model is given gaps there."""
    coarse: bool = False
    """Whether the scores, as they came, were rounded too far for their spread."""
    files: tuple[str, ...] = ()
    """The inputs whose cells are files."""

    @classmethod
    def read(
        cls,
        source: Source,
        task: Task,
        like: Columns,
        schema: Schema,
        order: Sequence[str] = (),
        files: FileSpec = _NO_FILES,
    ) -> "KnownAnswers | None":
        """Each input is read as it is in the columns `like`. None if an estimator's own do not suit those."""
        table = schema.open(source, "table of known answers", (*like, *task.score_columns), labels=False)
        if outputs := own_answers.outputs_in(table):
            return _of_an_estimator(table, in_order(outputs, order), task, like)
        scores = task.read_scores(table)
        if not np.ptp(scores, axis=0).any():
            raise table.complain(
                "has the same score in every row, so it shows nothing. Add rows that differ."
            )
        rows, absent = inputs_in(table, like, schema, files)
        origin: Origin = "estimator" if _MADE_UP in table else "author"
        return cls(rows, scores, task, origin, absent, files=files.columns)

    def __len__(self) -> int:
        return int(self.rows.num_rows)

    def take(self, rows: Ints) -> Self:
        """Those rows alone."""
        return replace(self, rows=self.rows.take(rows), scores=rows_of(self.scores, rows))

    def require(self, found: Floats) -> Self:
        """With `found` in place of these scores, which may be rounded. Raises `Misfed` if they differ."""
        ours, theirs = (each.reshape(len(self), -1) for each in (found, self.scores))
        wrong = np.abs(ours - theirs) > tolerance(self.scores, self.task)
        if not wrong.any():
            coarse = theirs.std(axis=0).min() <= _SPREAD * tolerance(self.scores, self.task)
            return replace(self, scores=found, coarse=bool(coarse))
        row, column = np.argwhere(wrong)[0]
        (given,) = self.rows.slice(row, 1).to_pylist()
        values = ", ".join(f"{name}={_shown(value)}" for name, value in given.items())
        whose = "the scores that the cohort logs" if self.origin == "cohort" else "its known answers"
        raise Misfed(
            f"The model does not give {whose} in {wrong.any(axis=1).sum():,} of {len(self):,} rows. In the "
            f"first{f', data row {row + 1:,}' * (self.origin == 'author')}, "
            f"`{self.task.score_columns[column]}` should be {theirs[row, column]:.6g}, and the guard gets "
            f"{ours[row, column]:.6g}. It gave the model, in this order: {values:.1500}. "
            + (f"The known answers lack {', '.join(self.lacking):.300}. " if self.lacking else "")
            + "Check the order of the inputs and of the outputs, the spelling of levels, and how a gap is "
            "written. Any recoding must be inside the model: an XGBoost file, for one, forgets `missing=`."
            + " A file is given in its own units, and is never resized or scaled."
            * bool(self.files)
        )

    def require_own_files(self) -> None:
        """Raise `InputError` unless each file came inside the table. A path could be a patient's."""
        for name in {*self.files} & {*self.rows.column_names}:
            for cell in self.rows[name].drop_null().to_pylist():
                inline(cell)

    def values_of(self, name: str) -> set[str | float | None]:
        """The values of an input for which the author has vouched. An estimator's own rows are made up."""
        if self.origin == "estimator" or name in self.lacking:
            return set()
        return set(pc.unique(self.rows[name]).to_pylist())

    @property
    def show_the_order(self) -> bool:
        """Whether they would have failed with two inputs, or two outputs, the other way round."""
        columns = [tuple(each.to_pylist()) for each in self.rows.columns]
        scores = [each.tobytes() for each in columns_of(self.scores)]
        distinct = len(set(columns)) == len(columns) and len(set(scores)) == len(scores)
        return distinct and not self.coarse and self.origin != "estimator"

    def packed(self) -> bytes:
        """As a Parquet file, with enough of the rows to hold each level, gap and extreme that all do."""
        kept = {*range(min(len(self), _ROWS_KEPT))}
        kept.update(int(place(each)) for each in columns_of(self.scores) for place in (np.argmin, np.argmax))
        for column in (self.rows[name] for name in self.rows.column_names if name not in self.files):
            counted = pc.value_counts(column)
            values = counted.field("values").take(
                pc.array_sort_indices(counted.field("counts"), "descending")
            )
            if column.type == pa.float64() and len(values) > _FEW_NUMBERS:
                values = pa.array([*pc.min_max(column).as_py().values(), None], pa.float64())
            kept.update(pc.index_in(values[:_VALUES_KEPT], column.combine_chunks()).drop_null().to_pylist())
        few = self.take(np.array(sorted(kept)))
        table = few.rows.drop_columns(list(self.lacking))
        for name, scores in zip(self.task.score_columns, columns_of(few.scores), strict=True):
            table = table.append_column(name, [scores])
        if self.origin == "estimator":
            table = table.append_column(_MADE_UP, pa.nulls(len(few)))
        return as_parquet(table)


def inputs_in(
    table: Table, like: Columns, schema: Schema, files: FileSpec
) -> tuple[pa.Table, tuple[str, ...]]:
    """The rows of a table of known answers, and the inputs that it lacks."""
    found = {
        name: written(table, name) if name in files.columns else _like(table, name, like[name], schema)
        for name in like
        if name in table
    }
    if not found:
        raise table.complain(f"has none of the model's inputs. Add them: {', '.join(like):.400}.")
    for name in {*files.columns} & {*found}:
        if not all(map(is_file, written(table, name).drop_null().to_pylist())):
            raise table.complain(f"names files in `{name}` that did not come with it. {_SEND_THEM}")
    return _with_gaps(found, like, table.rows), tuple(name for name in like if name not in found)


def inline(cell: str) -> File:
    """A file that its sender handed in, so that nothing is opened for it. Raises `InputError` otherwise."""
    with suppress(InputError, TypeError):
        if (file := File.of(cell)).data and not file.path and members(file, _NO_FILES):
            pinned([cell], folder=None, spec=_NO_FILES, confined=False)  # only that it is well formed
            return file
    raise InputError(f"A file of the known answers did not come with them, or is garbled. {_SEND_THEM}")


def logged_scores(table: Table, task: Task) -> Floats:
    """A column for each of the task's scores, with NaN where a row logs none."""
    return np.column_stack([Schema().feature(table, name, "number") for name in task.score_columns])


def tolerance(scores: Floats, task: Task) -> float:
    """Scores that were saved with few decimals are matched to those decimals, but to two at least."""
    scale = 1.0 if np.isfinite(task.score_range).all() else float(scores.std())
    exact = (d for d in range(_MOST_DECIMALS + 1) if np.allclose(scores.round(d), scores, 2e-7, 0))
    rounding = 0.5 * min(10.0 ** -next(exact, np.inf), scale * 10.0**-_FEWEST_DECIMALS)
    largest = float(np.abs(scores).max())
    return float(rounding + _FLOAT32 * min(scale, largest) + 1e-6 * max(scale, largest))


def mapped(packed: bytes, risk_map: RiskMap) -> bytes:
    """The packed known answers of a model, as they are once it is recalibrated."""
    table, names = pq.read_table(pa.BufferReader(packed)), risk_map.task.score_columns
    scores = risk_map(stacked([table[name].to_numpy() for name in names]))
    for name, column in zip(names, columns_of(scores), strict=True):
        table = table.set_column(table.column_names.index(name), name, [column])
    return as_parquet(table)


def as_parquet(table: pa.Table) -> bytes:
    """The bytes of its file."""
    pq.write_table(table, sink := pa.BufferOutputStream())
    return bytes(sink.getvalue())


def _shown(value: object) -> str:
    if isinstance(value, str) and is_file(value):
        return "(a file)"
    return "(gap)" if value is None else f"{value:g}" if isinstance(value, float) else f"{value!r:.60}"


def _like(table: Table, name: str, column: Column, schema: Schema) -> Column:
    if isinstance(column, np.ndarray):
        # As if the plan declared it, so that a word among the numbers is refused and not taken for a gap.
        return replace(schema, types={**schema.types, name: "number"}).feature(table, name)
    kind = type_of_text(column)
    return schema.feature(table, name, "level" if kind == "number" else kind)


def _with_gaps(found: Mapping[str, Column], like: Columns, rows: int) -> pa.Table:
    def filled(name: str) -> pa.Array:
        kind = pa.float64() if isinstance(like[name], np.ndarray) else pa.large_string()
        return pa.array(found[name], kind, from_pandas=True) if name in found else pa.nulls(rows, kind)

    return pa.table({name: filled(name) for name in like})


def _of_an_estimator(table: Table, outputs: Predictions, task: Task, like: Columns) -> KnownAnswers | None:
    """It made them up without seeing the test set, so rows that the set's types cannot hold are left out."""
    own_answers.name_inputs(table, list(like))
    found, fits = {}, np.ones(table.rows, bool)
    for name in (name for name in like if name in table):
        is_number = isinstance(like[name], np.ndarray)
        found[name] = read_as(table, name, "number" if is_number else "code", strict=False)
        if is_number and table.column(name).type == pa.large_string():
            fits &= np.isnan(found[name]) == np.asarray(table.column(name).is_null())
    try:
        scores = stacked(task.scores_among(outputs))
    except InputError:  # the run itself will say why they are no scores
        return None
    absent = tuple(name for name in like if name not in found)
    known = KnownAnswers(_with_gaps(found, like, table.rows), scores, task, "estimator", absent)
    varies = fits.any() and np.ptp(scores[fits], axis=0).any()
    return known.take(np.flatnonzero(fits)) if found and varies else None
