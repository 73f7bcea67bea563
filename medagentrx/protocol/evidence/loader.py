"""From digests to arrays. A look, a formal check and a replay all get their trial this way."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from ledger_store import VerificationError
from medagentrx.outcomes.cohort import Cohort, Rows, Scores
from medagentrx.outcomes.graded import GradedTask
from medagentrx.outcomes.task import Task, columns_of, stacked
from medagentrx.outcomes.trial import Training, Trial
from medagentrx.plan.methods import Rule
from medagentrx.plan.model import Plan
from medagentrx.protocol.evidence.pieces import placeholders, salt_of, unpack, unpack_labels
from medagentrx.protocol.evidence.references import Inputs, ManifestRef, ScoresRef, SetRef
from medagentrx.stats.arrays import Bools, Floats
from medagentrx.tables.columns import Column, Columns, Text, joined, levels_of, only, spread
from medagentrx.tables.spelling import has_one_spelling, one_spelling

Fetch: TypeAlias = Callable[[str], bytes]

_COHORTS_KEPT = 6


def _column(fetch: Fetch, digest: str, rows: int) -> Column:
    column = unpack(fetch(digest))
    if len(column) != rows:
        raise VerificationError(f"evidence {digest} has {len(column)} rows where {rows} belong")
    return column


def _columns(fetch: Fetch, digests: Mapping[str, str], rows: int) -> dict[str, Column]:
    return {name: _column(fetch, digest, rows) for name, digest in digests.items()}


def _shared(parts: Sequence[Columns], pooling: "Pooling") -> dict[str, Column]:
    """The columns that every part has, as the same kind of value."""
    alike = (name for name, first in parts[0].items() if all(type(p.get(name)) is type(first) for p in parts))
    return {name: pooling.pooled([part[name] for part in parts]) for name in alike}


def rows_at(fetch: Fetch, digest: str | None, rows: int) -> Bools:
    """Which of so many rows a piece of evidence lists."""
    found = np.zeros(rows, dtype=np.bool_)
    if digest:
        found[np.asarray(unpack(fetch(digest))).astype(np.intp)] = True
    return found


def records_in(fetch: Fetch, ref: SetRef, task: Task) -> tuple[Text, Floats]:
    """The ids and the outcomes of all a part's rows, whether or not tests read them."""
    if (version := ref.version) is None:
        return unpack_labels(fetch(ref.labels), task)
    return _column(fetch, version.ids, version.rows), outcomes_in(fetch, version.outcomes, version.rows)


def outcomes_in(fetch: Fetch, digest: str, rows: int) -> Floats:
    """The outcomes of so many rows, which may take several numbers each."""
    values = np.asarray(unpack(fetch(digest)), dtype=np.float64)
    return values if len(values) == rows else values.reshape(-1, rows).T


@dataclass(frozen=True, eq=False)
class Pooling:
    """How a cohort's rows come from its parts, which may hold rows that no test reads."""

    sizes: Sequence[int]
    used: Bools | None = None

    def pooled(self, columns: Sequence[Column]) -> Column:
        """Each part's column, as one for the cohort."""
        return only(joined(columns), self.used)

    def parted(self, column: Floats) -> list[Floats]:
        """The other way round."""
        whole = column if self.used is None else spread(column, self.used)
        return np.split(whole, np.cumsum(self.sizes[:-1], dtype=np.intp))


def pooling_of(cohort: Cohort) -> Pooling:
    """That of a cohort that a `Loader` gave."""
    return cohort.remember("pooling", lambda: Pooling([len(cohort)]))


def scores_on(fetch: Fetch, cohort: Cohort, *digests: str) -> Floats:
    """A model's scores on a cohort that a `Loader` gave, from those on each of its parts."""
    pooling = pooling_of(cohort)
    pairs = zip(digests, pooling.sizes, strict=True)
    return np.asarray(pooling.pooled([scores_in(fetch, digest, rows, cohort.task) for digest, rows in pairs]))


def numbers(fetch: Fetch, digest: str, rows: int) -> Floats:
    """A column of evidence that must be so many numbers."""
    column = _column(fetch, digest, rows)
    if not isinstance(column, np.ndarray):
        raise VerificationError(f"evidence {digest} is text where numbers belong")
    return column


def scores_in(fetch: Fetch, digest: str, rows: int | None, task: Task) -> Floats:
    """A model's scores, for so many rows if that is known. Each endpoint's are stored after the last's."""
    width = len(task.score_columns)
    values = np.asarray(unpack(fetch(digest))) if rows is None else numbers(fetch, digest, rows * width)
    return values if width == 1 else values.reshape(width, -1).T


def outputs_behind(fetch: Fetch, grades: str, rows: Bools | None = None) -> Text:
    """The outputs that those grades are of, in all rows or in those. An erased row's is empty."""
    return pa.array(only(unpack(fetch(salt_of(fetch(grades)).hex())), rows)).fill_null("")


def _as_decimals(scores: Floats) -> Floats:
    """The float32 nearest to 0.7 as 0.7, so that it meets a threshold as it would from a CSV file."""

    def is_float32(values: Floats) -> bool:  # a spreadsheet keeps 15 digits of one
        single = values.astype(np.float32)
        return np.array_equal(single, values) or np.allclose(single, values, 1e-14, 0, equal_nan=True)

    with np.errstate(over="ignore", invalid="ignore"):
        if not (is_float32(scores[:64]) and is_float32(scores)):
            return scores
        short, single = scores.round(7), scores.astype(np.float32)
        return np.where(short.astype(np.float32) == single, short, single)


def _with_stand_ins(scores: Floats, cohort: Cohort, *, worst: bool) -> Floats:
    """No model can score an erased row. It gets the worst, or the best, score that the model gives anyone."""
    if isinstance(cohort.task, GradedTask):
        return np.where(np.isnan(scores), float(not worst), scores)
    filled = []
    for own, endpoint in zip(columns_of(scores), cohort.endpoints, strict=True):
        low, high, y = np.nanmin(own), np.nanmax(own), endpoint.y
        stand_in = np.where(y - low > high - y, low, high) if worst else np.clip(y, low, high)
        filled.append(np.where(np.isnan(own), stand_in, own))
    return stacked(filled)


def _training(fetch: Fetch, ref: ManifestRef) -> Training:
    y, scores = (None if d is None else numbers(fetch, d, ref.rows) for d in (ref.labels, ref.scores))
    keys, features = _columns(fetch, ref.keys, ref.rows), _columns(fetch, ref.features, ref.rows)
    erased = np.any([placeholders(each) for each in keys.values() if isinstance(each, pa.Array)], axis=0)
    if not erased.any():
        return Training(ref.rows, keys, features, y, scores)
    keys, features = ({name: only(each, ~erased) for name, each in part.items()} for part in (keys, features))
    y, scores = (None if each is None else each[~erased] for each in (y, scores))
    return Training(int((~erased).sum()), keys, features, y, scores)


class Loader:
    """Keeps the cohorts and comparators last used, and with them all that was worked out from them."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._cohorts: dict[str, Cohort] = {}

    def _spelt(self, rows: Rows, like: Columns) -> Rows:
        """Evidence is as it was written. Here `F` and `f` become one level."""
        plan, keys, levels = self._plan, dict(rows.keys), {}
        merges = Rule.LEVELS_IGNORE_SPELLING.applies(plan.method)
        for name, column in rows.keys.items():
            if merges and name not in plan.identifiers and plan.schema.declared(name) != "code":
                codes, names = levels_of(column)
                if name not in like and has_one_spelling(pa.array(names, pa.large_string())):
                    # As is usual, so the column is gone through only once.
                    levels[name] = codes.astype(np.min_scalar_type(len(names))), names
                else:
                    keys[name] = one_spelling(column, like.get(name))
        spelt = Rows(rows.ids, keys, rows.features)
        for name, found in levels.items():
            spelt.remember(("levels", name), partial(tuple, found))
        return spelt

    def cohort(
        self, fetch: Fetch, ref: SetRef, like: Cohort | None = None, added: Sequence[SetRef] = ()
    ) -> Cohort:
        """A set's rows and outcomes, and then those of each part `added`. Levels are spelt as in `like`."""
        key = repr((ref, added, like and list(like.rows.keys)))
        cohort = self._cohorts.pop(key, None)
        if cohort is None:
            refs, task = (ref, *added), self._plan.outcome.named(ref.endpoints)
            ids, ys = zip(*(records_in(fetch, each, task) for each in refs), strict=True)
            parts = list(zip(refs, sizes := [len(y) for y in ys], strict=True))
            unused = [rows_at(fetch, r.version.unused if r.version else None, n) for r, n in parts]
            pooling = Pooling(sizes, ~joined(unused) if any(each.any() for each in unused) else None)
            features = _shared(
                [_columns(fetch, {**r.other_features, **r.features}, n) for r, n in parts], pooling
            )
            keys = _shared([_columns(fetch, r.keys, n) for r, n in parts], pooling)
            if not (ref.features.keys() <= features.keys() and ref.keys.keys() <= keys.keys()):
                raise VerificationError("the parts of a set do not have the same columns")
            weights = (
                pooling.pooled([numbers(fetch, r.weights or "", n) for r, n in parts])
                if ref.weights
                else None
            )
            rows = self._spelt(Rows(pooling.pooled(ids), keys, features), like.rows.keys if like else {})
            cohort = Cohort(rows, pooling.pooled(ys), task, self._plan.cluster_by, weights)
            cohort.remember("pooling", lambda: pooling)
        self._cohorts[key] = cohort
        if len(self._cohorts) > _COHORTS_KEPT:
            del self._cohorts[next(iter(self._cohorts))]
        return cohort

    def pooled(self, fetch: Fetch, inputs: Inputs, like: Cohort | None = None) -> Cohort:
        """All the parts that `inputs` name, as one cohort."""
        return self.cohort(fetch, inputs.test_set, like, tuple(part.test_set for part in inputs.added))

    def trial(self, fetch: Fetch, inputs: Inputs, stands_for: Cohort | None = None) -> Trial:
        """All that an entry's criteria read. Validation data name the cohort that they stand for."""
        cohort = self.pooled(fetch, inputs, stands_for)
        pooling = pooling_of(cohort)
        parts = list(zip(inputs.parts, pooling.sizes, strict=True))
        has_erased = any(part.test_set.version and part.test_set.version.erased for part in inputs.parts)

        def digests(role: str) -> tuple[str, ...]:
            refs: list[ScoresRef | None] = [getattr(part, role) for part, _ in parts]
            return tuple(ref.scores for ref in refs if ref) if all(refs) else ()

        def scores(role: str) -> Scores:
            pairs = zip(digests(role), parts, strict=True)
            found = [scores_in(fetch, digest, rows, cohort.task) for digest, (_, rows) in pairs]
            if Rule.FLOAT32_READ_AS_DECIMALS.applies(self._plan.method):
                found = [*map(_as_decimals, found)]
            values = pooling.pooled(found)
            if has_erased and np.isnan(values).any():  # only uncorrected records hold such rows
                values = _with_stand_ins(values, cohort, worst=role == "candidate")
            return Scores(values)

        def control(name: str) -> Floats:
            values = pooling.pooled([numbers(fetch, part.controls[name], rows) for part, rows in parts])
            return np.asarray(_with_stand_ins(values, cohort, worst=False) if has_erased else values)

        def people() -> Floats:
            given = (numbers(fetch, part.people or "", 2 * rows).reshape(2, rows) for part, rows in parts)
            return np.asarray(pooling.pooled([ours - theirs for ours, theirs in given]))

        def comparator(role: str) -> Scores | None:
            return (
                cohort.remember(("comparator", *named), lambda: scores(role))
                if (named := digests(role))
                else None
            )

        if inputs.candidate is None or not digests("candidate"):
            raise VerificationError("the entry names no candidate")
        unscored = inputs.candidate.unscored
        return Trial(
            cohort,
            # Nothing is measured for a model without scores. The label-free checks get a stand-in.
            scores("previous" if unscored and inputs.previous else "candidate"),
            previous=comparator("previous"),
            anchor=comparator("anchor"),
            controls={name: control(name) for name in inputs.controls},
            training=None if inputs.manifest is None else _training(fetch, inputs.manifest),
            secondary=None if inputs.secondary is None or unscored else self.trial(fetch, inputs.secondary),
            stands_for=None if stands_for is None else len(stands_for),
            best=comparator("best"),
            leader=scores("leader") if inputs.leader else None,  # not kept, since it changes with each yes
            uncorrected=self.trial(fetch, inputs.uncorrected) if inputs.uncorrected else None,
            people=people() if all(part.people for part in inputs.parts) else None,
        )

    def validation(self, fetch: Fetch, inputs: Inputs) -> Trial | None:
        """The agent's own rows, if it sent any."""
        if inputs.validation is None:
            return None
        return self.trial(fetch, inputs.validation, self.pooled(fetch, inputs))
