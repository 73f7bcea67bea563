"""From digests to arrays. A look, a formal check and a replay all get their trial this way."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np

from ledger_store import VerificationError
from medagentrx.data.cohort import Cohort, Rows, Scores
from medagentrx.data.task import Task
from medagentrx.data.trial import Training, Trial
from medagentrx.inputs.evidence import unpack, unpack_labels
from medagentrx.inputs.references import Inputs, ManifestRef, ScoresRef, SetRef
from medagentrx.plan.model import Plan
from medagentrx.stats.arrays import Floats
from medagentrx.tables.columns import Column, Columns
from medagentrx.tables.spelling import one_spelling

Fetch: TypeAlias = Callable[[str], bytes]

_COHORTS_KEPT = 6


def _column(fetch: Fetch, digest: str, rows: int) -> Column:
    column = unpack(fetch(digest))
    if len(column) != rows:
        raise VerificationError(f"evidence {digest} has {len(column)} rows where {rows} belong")
    return column


def _columns(fetch: Fetch, digests: Mapping[str, str], rows: int) -> dict[str, Column]:
    return {name: _column(fetch, digest, rows) for name, digest in digests.items()}


def numbers(fetch: Fetch, digest: str, rows: int) -> Floats:
    """A column of evidence that must be so many numbers."""
    column = _column(fetch, digest, rows)
    if not isinstance(column, np.ndarray):
        raise VerificationError(f"evidence {digest} is text where numbers belong")
    return column


def scores_in(fetch: Fetch, digest: str, rows: int, task: Task) -> Floats:
    """A model's scores. Several endpoints' are stored one after another, as one column."""
    width = len(task.score_columns)
    values = numbers(fetch, digest, rows * width)
    return values if width == 1 else values.reshape(width, rows).T


def _as_decimals(scores: Floats) -> Floats:
    """The float32 nearest to 0.7 as 0.7, so that it meets a threshold as it would from a CSV file."""

    def is_float32(values: Floats) -> bool:  # a spreadsheet keeps 15 digits of one
        single = values.astype(np.float32)
        return np.array_equal(single, values) or np.allclose(single, values, rtol=1e-14, atol=0)

    with np.errstate(over="ignore", invalid="ignore"):
        if not (is_float32(scores[:64]) and is_float32(scores)):
            return scores
        short, single = scores.round(7), scores.astype(np.float32)
        return np.where(short.astype(np.float32) == single, short, single)


def _training(fetch: Fetch, ref: ManifestRef) -> Training:
    y, scores = (None if d is None else numbers(fetch, d, ref.rows) for d in (ref.labels, ref.scores))
    keys, features = _columns(fetch, ref.keys, ref.rows), _columns(fetch, ref.features, ref.rows)
    return Training(ref.rows, keys, features, y, scores)


class Loader:
    """Keeps the cohorts and comparators last used, and with them all that was worked out from them."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._cohorts: dict[str, Cohort] = {}

    def _keys(self, fetch: Fetch, ref: SetRef, rows: int, like: Columns) -> dict[str, Column]:
        """Evidence is as it was written. Here `F` and `f` become one level."""
        plan, keys = self._plan, _columns(fetch, ref.keys, rows)
        for name, column in keys.items():
            if plan.method > 1 and name not in plan.identifiers and plan.schema.declared(name) != "code":
                keys[name] = one_spelling(column, like.get(name))
        return keys

    def cohort(self, fetch: Fetch, ref: SetRef, like: Cohort | None = None) -> Cohort:
        """A set's rows and outcomes. Its levels are spelt as those of `like` are."""
        key = repr((ref, like and list(like.rows.keys)))
        cohort = self._cohorts.pop(key, None)
        if cohort is None:
            task = self._plan.outcome.named(ref.endpoints)
            ids, y = unpack_labels(fetch(ref.labels), task)
            features = _columns(fetch, {**ref.other_features, **ref.features}, len(y))
            weights = numbers(fetch, ref.weights, len(y)) if ref.weights else None
            rows = Rows(ids, self._keys(fetch, ref, len(y), like.rows.keys if like else {}), features)
            cohort = Cohort(rows, y, task, self._plan.cluster_by, weights)
        self._cohorts[key] = cohort
        if len(self._cohorts) > _COHORTS_KEPT:
            del self._cohorts[next(iter(self._cohorts))]
        return cohort

    def trial(self, fetch: Fetch, inputs: Inputs, stands_for: Cohort | None = None) -> Trial:
        """All that an entry's criteria read. Validation data name the cohort that they stand for."""
        if inputs.candidate is None:
            raise VerificationError("the entry names no candidate")
        cohort = self.cohort(fetch, inputs.test_set, stands_for)

        def scores(ref: ScoresRef) -> Scores:
            values = scores_in(fetch, ref.scores, len(cohort), cohort.task)
            return Scores(_as_decimals(values) if self._plan.method > 1 else values)

        def comparator(ref: ScoresRef | None) -> Scores | None:
            return None if ref is None else cohort.remember(("comparator", ref.scores), lambda: scores(ref))

        return Trial(
            cohort,
            # Nothing is measured for a model without scores. The label-free checks get a stand-in.
            scores((inputs.previous if inputs.candidate.unscored else None) or inputs.candidate),
            comparator(inputs.previous),
            comparator(inputs.anchor),
            {name: numbers(fetch, digest, len(cohort)) for name, digest in inputs.controls.items()},
            None if inputs.manifest is None else _training(fetch, inputs.manifest),
            None
            if inputs.secondary is None or inputs.candidate.unscored
            else self.trial(fetch, inputs.secondary),
            None if stands_for is None else len(stands_for),
            comparator(inputs.best),
            scores(inputs.leader) if inputs.leader else None,  # not kept, since it changes with each yes
        )

    def validation(self, fetch: Fetch, inputs: Inputs) -> Trial | None:
        """The agent's own rows, if it sent any."""
        if inputs.validation is None:
            return None
        return self.trial(fetch, inputs.validation, self.cohort(fetch, inputs.test_set))
