"""Refits on the supervisor's side, from the manifest and the test set's features, in the sandbox."""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from medagentrx.criteria.suite import Rules
from medagentrx.errors import InputError
from medagentrx.honest.pipelines import Pipeline, require_pipeline
from medagentrx.honest.refits import Data, fit_all, is_refit
from medagentrx.models.calls import call
from medagentrx.models.failures import ModelFailure, require
from medagentrx.models.limits import Limits
from medagentrx.models.sandbox import Hidden
from medagentrx.outcomes.cohort import Rows
from medagentrx.outcomes.task import SimpleTask, simple
from medagentrx.outcomes.trial import Training
from medagentrx.stats.arrays import Floats
from medagentrx.tables.columns import Column

REFIT_LIMITS = Limits(seconds=24 * 3600, memory=32 << 30)
"""For all the fits of one check together, which take far more than a prediction does."""


def refit(
    pipeline: Pipeline,
    rules: Rules,
    training: Training,
    rows: Rows,
    *,
    seed: int,
    n_jobs: int,
    limits: Limits = REFIT_LIMITS,
    hidden: Hidden = (),
) -> tuple[Floats, dict[str, Floats]]:
    """The scores and the plan's controls, in the order of `rows`. The pipeline is never called here."""
    controls = rules.check.needs.controls
    if foreign := [name for name in controls if not is_refit(name)]:
        raise InputError(
            f"A validator of the plan reads the column `{foreign[0]}`, which no refit gives. "
            "Check without `pipeline`, or remove that validator."
        )
    data = data_of(training, rows, simple(rules.plan.outcome))
    require_pipeline(pipeline, data.task)
    require(("cloudpickle", "psutil"), "A supervised refit", "honest")
    # Settings such as `transform_output` change what a pipeline does, so they go with it.
    settings = sys.modules["sklearn"].get_config() if "sklearn" in sys.modules else None
    fits = partial(_fit_in_sandbox, pipeline, data, controls, seed, n_jobs, settings)
    try:
        scores, *others = call(fits, "The pipeline", (1 + len(controls), len(data.X_test)), limits, hidden)
    except ModelFailure as failure:
        raise InputError(f"The pipeline failed in the sandbox ({failure.kind}). {failure.detail}") from None
    return scores, dict(zip(controls, others, strict=True))


def _fit_in_sandbox(
    pipeline: Pipeline,
    data: Data,
    controls: Sequence[str],
    seed: int,
    n_jobs: int,
    settings: dict[str, Any] | None,
) -> Floats:
    if settings and "sklearn" in sys.modules:
        sys.modules["sklearn"].set_config(**settings)
    scores, others = fit_all(pipeline, data, controls, seed=seed, n_jobs=n_jobs)
    return np.stack([scores, *(others[name] for name in controls)])


def data_of(training: Training, rows: Rows, task: SimpleTask) -> Data:
    """Frames of the features that both sides hold: numbers as floats, and text as categories.

    The categories are the training rows', so no test row can change the fit. An unseen one is missing.
    """
    assert training.y is not None
    names = [name for name in training.features if name in rows.features]
    if not names:
        raise InputError("The manifest and the test set share no feature. Give both the model's features.")
    X_train, X_test = {}, {}
    for name in names:
        ours, theirs = training.features[name], rows.features[name]
        if not isinstance(ours, np.ndarray):
            X_train[name] = known = pd.Categorical(_texts(ours))
            X_test[name] = pd.Categorical(_texts(theirs)).set_categories(known.categories)
        elif isinstance(theirs, np.ndarray):
            X_train[name], X_test[name] = ours, theirs
        else:
            raise InputError(f"`{name}` is numbers in the training rows but text in the test rows. Mend one.")
    return Data(
        pd.DataFrame(X_train),
        pd.Series(training.y.astype(task.label_type), name="y_true"),
        pd.DataFrame(X_test, index=pd.Index(rows.ids.to_pylist(), name="row_id")),
        task,
    )


def _texts(column: Column) -> list[str | None]:
    texts: list[str | None] = pa.array(column, from_pandas=True).cast(pa.large_string()).to_pylist()
    return texts
