"""One clean, seeded fit of a user's pipeline, whatever form it takes."""

import copy
import inspect
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from medagentrx.errors import InputError
from medagentrx.outcomes.task import SimpleTask
from medagentrx.stats.arrays import Floats

Pipeline: TypeAlias = Any
"""A scikit-learn estimator, or a callable `(X_train, y_train, X_test) -> scores`."""


def fit_scores(
    pipeline: Pipeline, X_train: Any, y_train: Any, X_test: Any, *, task: SimpleTask, seed: int
) -> Floats:
    """One finite score for each row of `X_test`, in its order; a probability if the task is binary.

    The pipeline gets copies, so it cannot change what the next fit sees. `seed` fills each
    `random_state` that an estimator leaves unset, and goes to a callable that has a `seed` parameter.
    What the pipeline raises passes through; a pipeline or a result of the wrong form is an `InputError`.
    """
    require_pipeline(pipeline, task)
    X, y, X_new = map(copy.deepcopy, (X_train, y_train, X_test))
    if not hasattr(pipeline, "fit"):
        scores = pipeline(X, y, X_new, **({"seed": seed} if _takes_seed(pipeline) else {}))
        return _checked(_in_order(scores, X_test), len(X_test), task)
    from sklearn.base import clone  # whoever passes an estimator has it; a callable needs no extra

    estimator = _seeded(clone(pipeline), seed)
    estimator.fit(X, y)
    scores = task.predict(estimator, X_new)
    return _checked(scores, len(X_test), task)


def require_pipeline(pipeline: Pipeline, task: SimpleTask) -> None:
    """Refuse what cannot be refitted, before any time is spent on it."""
    if isinstance(pipeline, type):
        raise InputError(f"The pipeline is a class. Pass an instance: {pipeline.__name__}().")
    if not (hasattr(pipeline, "get_params") if hasattr(pipeline, "fit") else callable(pipeline)):
        raise InputError(
            "The pipeline must be a scikit-learn estimator, or a function "
            f"(X_train, y_train, X_test) -> scores, not {type(pipeline).__name__}. Wrap it in one."
        )
    method = task.predicts_with
    if hasattr(pipeline, "fit") and not hasattr(pipeline, method):
        raise InputError(
            f"The pipeline has no `{method}`, which a {task.name} task needs. "
            "Use an estimator that has one, or pass a function that returns the scores."
        )


def _takes_seed(function: Any) -> bool:
    """A `seed` that its owner has bound, as with `functools.partial`, is left alone."""
    bound = getattr(function, "keywords", {})
    return "seed" in inspect.signature(function).parameters and "seed" not in bound


def _seeded(estimator: Any, seed: int) -> Any:
    settings = estimator.get_params(deep=True)
    unset = [k for k, value in settings.items() if k.rpartition("__")[2] == "random_state" and value is None]
    for value in settings.values():
        # A splitter such as KFold(shuffle=True) is no estimator, so `set_params` cannot reach inside it.
        if hasattr(value, "get_n_splits") and getattr(value, "random_state", 0) is None:
            value.random_state = seed
    return estimator.set_params(**dict.fromkeys(unset, seed))


def _in_order(scores: Any, X_test: Any) -> Any:
    """A Series that bears the test rows' ids is read by id. A default index is only a count."""
    if not (isinstance(scores, pd.Series) and isinstance(X_test, pd.DataFrame)):
        return scores
    ids = scores.index
    by_id = not isinstance(ids, pd.RangeIndex) and ids.is_unique and X_test.index.isin(ids).all()
    return scores.loc[X_test.index] if by_id else scores


def _checked(result: Any, rows: int, task: SimpleTask) -> Floats:
    try:
        scores = np.array(result, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError("The pipeline's scores are not numbers. Return one number a test row.") from None
    if scores.shape not in ((rows,), (rows, 1)):
        raise InputError(
            f"The pipeline gave scores of shape {scores.shape} for {rows:,} test rows. "
            "Return one number a row; of `predict_proba`, column 1."
        )
    if bad := int(np.count_nonzero(~np.isfinite(scores))):
        raise InputError(
            f"The pipeline gave {bad:,} scores that are missing or not finite. Impute missing features."
        )
    low, high = task.score_range
    if bad := int(np.count_nonzero((scores < low) | (scores > high))):
        raise InputError(
            f"The pipeline gave {bad:,} scores outside 0 to 1. Return probabilities, not logits."
        )
    return scores.reshape(rows)
