"""Running a model on a set's approved inputs, so that it learns nothing else and can tell nobody of them."""

import hmac
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.data.task import Task, rows_of
from medagentrx.errors import InputError
from medagentrx.models import Input, Limits, Model, ModelFailure, Runner, UnapprovedInputs, made_up_rows
from medagentrx.models.sandbox import Hidden
from medagentrx.plan.model import ModelSpec
from medagentrx.stats.arrays import Floats, Ints
from medagentrx.tables import dates
from medagentrx.tables.columns import Column, Columns

_MADE_UP_ROWS, _MOST_ROWS_AGAIN = 200, 1000
_FEWEST_ROWS_A_LEVEL, _MOST_LEVELS, _MOST_NUMBERS = 10, 200, 10
_MADE_UP_DATES = ("2001-02-03", "2010-11-12")


class Unsteady(Exception):
    """A row's score changed when the row was scored again, among other rows."""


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
    return bool(
        np.allclose(a, b, rtol=1e-4, atol=1e-5 * min(float(np.abs(a).max()), 1.0) + 1e-6 * float(a.std()))
    )


class Patients:
    """One set's approved inputs, in an order that only the holder of `secret` can work out."""

    def __init__(self, inputs: Columns, secret: bytes, patients: Column | None = None) -> None:
        self._inputs, self._secret, self._patients = inputs, secret, patients

    def _drawn(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng(int.from_bytes(hmac.digest(self._secret, purpose.encode(), "sha256")))

    @cached_property
    def made_up(self) -> pa.Table:
        """Rows of no patient."""
        return made_up_rows(
            [described(*each, self._patients) for each in self._inputs.items()], _MADE_UP_ROWS
        )

    @cached_property
    def _order(self) -> Ints:
        return self._drawn("order of rows").permutation(len(next(iter(self._inputs.values()))))

    @cached_property
    def _table(self) -> pa.Table:
        return pa.table({name: column.take(self._order) for name, column in self._inputs.items()})

    def rehearse(self, runner: Runner) -> None:
        """Try the model on made-up rows. All that this raises may be told to anyone."""
        _scored_twice(runner, self.made_up, np.arange(_MADE_UP_ROWS)[::-3])

    def scores(self, runner: Runner, look: int) -> Floats:
        """The scores in the set's own order. What this raises may quote a patient's values."""
        rows = len(self._order)
        again = self._drawn(f"rows again {look}").choice(
            rows, min(-(-rows // 4), _MOST_ROWS_AGAIN), replace=False
        )
        places = np.empty(rows, dtype=np.intp)
        places[self._order] = np.arange(rows)
        return rows_of(_scored_twice(runner, self._table, again), places) + 0.0


def _scored_twice(runner: Runner, table: pa.Table, again: Ints) -> Floats:
    scores, repeated = runner.both(table, table.take(again))
    if not same_scores(scores[again], repeated):
        raise Unsteady
    return scores


def runner_for(model: Model, task: Task, spec: ModelSpec, hidden: Hidden) -> Runner:
    """A runner under the plan's limits. `hidden` are the custodian's files."""
    return Runner(model, task, Limits(spec.seconds, spec.memory), hidden=hidden)


def trusted_scores(runner: Runner, patients: Patients, name: str) -> Floats:
    """The scores of a model that is in service. Its faults are for the custodian, who may hear all."""
    try:
        with runner:
            return patients.scores(runner, 0)
    except ModelFailure as failure:
        raise InputError(f"{name} cannot score the set. {failure} {failure.detail}") from None
    except UnapprovedInputs as error:
        raise InputError(f"{name} reads columns that it was not given: {_listed(error.names)}.") from None
    except Unsteady:
        raise InputError(f"{name} gives a patient another score each time, or among other rows.") from None


def _listed(names: Sequence[str]) -> str:
    return f"{', '.join(f'`{name}`' for name in names):.400}"
