"""Repairing calibration within slices with MCGrad (Tax et al. 2026), fitted on the agent's own rows."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from importlib.metadata import version as installed_version
from typing import TYPE_CHECKING, Any

import numpy as np

from medagentrx.errors import InputError, missing_extra
from medagentrx.plan.loader import load_plan
from medagentrx.plan.model import Plan
from medagentrx.plan.model_meta import MetaSource, read_model_meta
from medagentrx.stats.arrays import Floats
from medagentrx.stats.calibration import clipped
from medagentrx.tables.alignment import Aligner, sorted_ids
from medagentrx.tables.columns import Text, levels_of
from medagentrx.tables.reader import Source, read_table
from medagentrx.tables.table import Table, plain
from medagentrx.tables.values import feature_of, ids_of, probabilities_of, text_of, yes_or_no

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["Repair", "multicalibrate"]

_FOLDS = 5


@dataclass(frozen=True)
class _Segments:
    """The columns that MCGrad may split on, as numbers under names that LightGBM accepts."""

    levels: Mapping[str, Sequence[str]]
    numeric: tuple[str, ...]

    @property
    def columns(self) -> list[str]:
        return [*self.levels, *self.numeric]

    @property
    def arguments(self) -> dict[str, Any]:
        names = [f"x{place}" for place in range(len(self.columns))]
        return {
            "prediction_column_name": "score",
            "categorical_feature_column_names": names[: len(self.levels)],
            "numerical_feature_column_names": names[len(self.levels) :],
        }

    def encoded(self, table: Table, column: str) -> Floats:
        if column in self.levels:
            codes = {name: code for code, name in enumerate(self.levels[column])}
            rows, names = levels_of(text_of(table, column))
            if codes.keys().isdisjoint(names) and table.rows > 1:
                raise table.complain(
                    f"has no level of `{column}` that the repair was fitted on: {names[0]!r:.60} is not "
                    f"among {list(codes)!r:.200}. Code the column the same way in both tables."
                )
            return np.array([codes.get(name, len(codes)) for name in names], dtype=np.float64)[rows]
        values = feature_of(table, column)
        if not isinstance(values, np.ndarray):
            raise table.complain(f"has text in `{column}`. Name it in `slices`, not in `numeric`.")
        return values

    def frame(self, scores: Floats, columns: Sequence[Floats]) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame({"score": clipped(scores), **{f"x{i}": each for i, each in enumerate(columns)}})


@dataclass(frozen=True, eq=False)
class Repair:
    """A fitted map from a score and its slices to a new score. It is part of the model: pickle it with it."""

    record: Mapping[str, Any]
    """What the model card says of it. `rounds` is 0 if cross-validation found nothing to repair."""
    _segments: _Segments = field(repr=False)
    _model: str = field(repr=False)
    """In MCGrad's own format, since its objects do not pickle."""
    _fitted_on: Text | None = field(repr=False)

    def __getstate__(self) -> dict[str, Any]:
        """Row ids can name patients, so they stay out of a file that ships with the model."""
        return vars(self) | {"_fitted_on": None}

    def apply(self, candidate: Source, features: Source | None = None) -> "pd.DataFrame":
        """`candidate` with its `y_score` repaired. Slices that it lacks are found in `features`, by row id.

        Other columns pass through. That includes the refits on shuffled labels: the repair has seen real
        labels, so it would lend them skill, and an honest model would be blocked as a leak.

        A new level is allowed, but a column with no known level is refused. So are the rows that the repair
        was fitted on.
        """
        import pandas as pd

        table = read_table(candidate, "candidate")
        ids, scores = ids_of(table), probabilities_of(table)
        if self._fitted_on is not None:
            Aligner(self._fitted_on, "rows that the repair was fitted on").refuse_shared(ids, table.name)
        other = table if features is None else read_table(features, "table of features")
        places = np.arange(table.rows) if features is None else Aligner(ids, "candidate").rows_in(other)
        columns = [
            self._segments.encoded(table, name)
            if name in table
            else self._segments.encoded(other, name)[places]
            for name in self._segments.columns
        ]
        if self.record["rounds"]:
            model = _mcgrad().deserialize(self._model)
            scores = model.predict(self._segments.frame(scores, columns), **self._segments.arguments)
        rest = [name for name in table.columns if plain(name) not in ("row_id", "y_score")]
        passed = {name: table.column(name).to_pandas() for name in rest}
        return pd.DataFrame({"row_id": ids.to_pandas(), "y_score": scores, **passed})

    def model_meta(
        self,
        base: MetaSource,
        plan: str | os.PathLike[str],
        *,
        version: str | None = None,
        modification_id: str | None = None,
    ) -> dict[str, Any]:
        """Metadata for the repaired model, from those of the unrepaired one.

        It names the plan's `recalibrate` modification, adds `+mcgrad` to the version, and writes a
        `recalibration` field for the model card: the package's version, the columns, the counts of rows,
        events and boosting rounds, the seed, the repair's SHA-256, and the base model's version and
        modification. It refuses to present a model as an automatic recalibration if the base model's own
        modification is not automatic.
        """
        meta = read_model_meta(base)
        chosen = _recalibration(load_plan(plan), meta.modification_id, modification_id)
        record = {**self.record, "base_version": meta.version, "base_modification_id": meta.modification_id}
        if "recalibration" in meta.card:
            record["earlier"] = meta.card["recalibration"]
        changed = {
            "version": version or f"{meta.version}+mcgrad",
            "modification_id": chosen,
            "predictions_sha256": None,  # it was the digest of the scores before the repair
            "card": {**meta.card, "recalibration": record},
        }
        return {key: value for key, value in (asdict(meta) | changed).items() if value is not None}


def _mcgrad() -> Any:
    try:
        from mcgrad.methods import MCGrad
    except ImportError as error:
        raise missing_extra("Multicalibration", "mcgrad") from error
    return MCGrad


def _recalibration(plan: Plan, base_id: str, wanted: str | None) -> str:
    listed = {each.id: each for each in plan.modifications}
    ids = [name for name, each in listed.items() if each.type == "recalibrate"]
    if not ids:
        raise InputError("The plan lists no modification of type `recalibrate`. Ask its owner to add one.")
    chosen = wanted or (base_id if base_id in ids else ids[0] if len(ids) == 1 else None)
    if chosen not in ids:
        raise InputError(f"Pass `modification_id`: the plan's recalibrations are {', '.join(ids)}.")
    if base_id not in listed or (listed[chosen].automatic and not listed[base_id].automatic):
        raise InputError(
            f"The base model's modification {base_id!r} is not one that the plan lets an agent make, and "
            "a repair must not pass it off as one. Start from another model, or ask the supervisor."
        )
    return chosen


def multicalibrate(
    own: Source, slices: Sequence[str], *, numeric: Sequence[str] = (), seed: int = 0
) -> Repair:
    """Fit MCGrad on `own`: `row_id`, `y_true`, `y_score`, and the columns in `slices` and `numeric`.

    The scores must be held out or out of fold. On rows that the model was fitted to they look better
    than they are, and the repair would learn to make them bolder still.

    `slices` are read as categories. A missing value is a level of its own. MCGrad's leaves need 160 rows, so
    a slice with fewer cannot be repaired on its own.
    """
    slices, numeric = ([each] if isinstance(each, str) else list(each) for each in (slices, numeric))
    names = [plain(name) for name in (*slices, *numeric)]
    if not names or len({*names, "row_id", "y_true", "y_score"}) < len(names) + 3:
        raise InputError(
            "Name at least one column to calibrate within, each once, other than row_id, y_true and y_score."
        )
    table = read_table(own, "calibration table")
    ids, order = sorted_ids(table)
    y, scores = yes_or_no(table, "y_true")[order], probabilities_of(table)[order]
    events = int(y.sum())
    if min(events, len(y) - events) < _FOLDS:
        raise table.complain(
            f"has {events:,} events in {len(y):,} rows. Cross-validation needs {_FOLDS} of each class, "
            "and a useful repair some hundreds. Add rows."
        )
    segments = _Segments({name: levels_of(text_of(table, name))[1] for name in slices}, tuple(numeric))
    frame = segments.frame(scores, [segments.encoded(table, name)[order] for name in segments.columns])
    model = _mcgrad()(
        encode_categorical_variables=False,
        n_folds=_FOLDS,
        lightgbm_params={"num_threads": 1},  # so that the digest does not depend on the number of cores
        random_state=seed,
    ).fit(frame.assign(label=y), label_column_name="label", **segments.arguments)
    fitted = model.serialize()
    record = {
        "method": "MCGrad",
        "package": f"mcgrad {installed_version('mcgrad')}",
        "slices": list(slices),
        "numeric": list(numeric),
        "rows": len(y),
        "events": events,
        "rounds": len(model.mr),
        "seed": seed,
        "sha256": hashlib.sha256(json.dumps([fitted, asdict(segments)]).encode()).hexdigest(),
    }
    return Repair(record, segments, fitted, ids)
