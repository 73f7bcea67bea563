"""Refits on the supervisor's side, from the manifest and the test set's features."""

import numpy as np
import pandas as pd
import pyarrow as pa

from medagentrx.criteria.suite import Rules
from medagentrx.data.cohort import Rows
from medagentrx.data.task import SimpleTask, simple
from medagentrx.data.trial import Training
from medagentrx.errors import InputError
from medagentrx.honest.pipelines import Pipeline
from medagentrx.honest.refits import Data, fit_all, is_refit
from medagentrx.stats.arrays import Floats
from medagentrx.tables.columns import Column


def refit(
    pipeline: Pipeline, rules: Rules, training: Training, rows: Rows, *, seed: int, n_jobs: int
) -> tuple[Floats, dict[str, Floats]]:
    """The scores and the plan's controls, in the order of `rows`."""
    controls = rules.check.needs.controls
    if foreign := [name for name in controls if not is_refit(name)]:
        raise InputError(
            f"A validator of the plan reads the column `{foreign[0]}`, which no refit gives. "
            "Check without `pipeline`, or remove that validator."
        )
    return fit_all(
        pipeline, data_of(training, rows, simple(rules.plan.outcome)), controls, seed=seed, n_jobs=n_jobs
    )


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
