"""`run_controls`: a candidate table with every refit that the plan's validators read."""

import os
import warnings
from typing import Any

import numpy as np
import pandas as pd

from medagentrx.criteria.suite import Rules
from medagentrx.criteria.validators.label_proxy import LabelProxy
from medagentrx.errors import InputError
from medagentrx.honest.pipelines import Pipeline
from medagentrx.honest.refits import CANDIDATE, Data, fit_all, is_refit
from medagentrx.honest.supervised import data_of
from medagentrx.outcomes.cohort import Rows
from medagentrx.outcomes.task import simple
from medagentrx.outcomes.trial import Training
from medagentrx.plan.loader import load_plan
from medagentrx.plan.model import Plan
from medagentrx.protocol.evidence.roles import feature_names
from medagentrx.tables.alignment import sorted_ids
from medagentrx.tables.columns import Columns
from medagentrx.tables.reader import read_table
from medagentrx.tables.values import feature_of, ids_of


def run_controls(
    pipeline: Pipeline,
    X_train: pd.DataFrame,
    y_train: Any,
    X_test: pd.DataFrame,
    plan: str | os.PathLike[str] = "change-plan.yaml",
    *,
    seed: int = 0,
    n_jobs: int = 1,
) -> pd.DataFrame:
    """Fit the pipeline, refit it on scrambled training data, and return a table to submit as `candidate`.

    `pipeline` is a scikit-learn, LightGBM or XGBoost estimator, or a callable `(X_train, y_train, X_test) ->
    scores`. `X_train` and `X_test` are DataFrames, and `X_test` is indexed by row id. The table has `row_id`,
    `y_score` and a column for each refit, such as `shuffled_label_001`.

    `seed` draws the shuffles, fills each `random_state` that is unset, and goes to a callable that has a
    `seed` parameter. The result does not depend on where the fits run, if the pipeline's own arithmetic does
    not. `n_jobs` spreads them over processes, and needs the `honest` extra, as estimators do. For a Dask
    cluster, open a `Client` and call this inside `joblib.parallel_config(backend="dask")`, with `n_jobs=-1`.

    Under a plan that demands supervised refits, the pipeline gets the frames that the formal check will give
    it: the features that the manifest shares with the test set, in the manifest's order of rows and columns.
    Numbers, booleans and digits held as text arrive as floats. Other text arrives as categories, and a level
    unseen in training as missing.

    Raises `InputError` before any fit if the plan's `label_proxy` fails, and if any fit fails, naming each.
    """
    rules = Rules.of(load_plan(plan))
    data = _checked(X_train, y_train, X_test, rules.plan)
    id_table = read_table(pd.DataFrame({"row_id": X_test.index}), "index of X_test")
    sorted_ids(id_table)
    ids = ids_of(id_table)

    proxies = [each for each in rules.check.label_free if isinstance(each, LabelProxy)]
    if proxies or rules.plan.supervised_refits:
        y = data.y_train.to_numpy(dtype=np.float64)
        training = Training(len(y), features=_features(X_train, "X_train", rules.plan), y=y)
        for proxy in proxies:
            if (finding := proxy.judge(training)).severity.reaches(proxy.fail_at):
                raise InputError(f"{proxy.name}: {finding.summary} {finding.advice} Nothing was fitted.")
        if rules.plan.supervised_refits:
            # The supervisor's frames are rebuilt from tables. The same frames here give the same scores.
            rows = Rows(ids, features=_features(data.X_test, "X_test", rules.plan))
            data = data_of(training, rows, simple(rules.plan.outcome))

    wanted = rules.check.needs.controls
    if foreign := [name for name in wanted if not is_refit(name)]:
        warnings.warn(
            f"The plan also reads {', '.join(foreign):.200}. Add those columns yourself.", stacklevel=2
        )
    scores, controls = fit_all(pipeline, data, list(filter(is_refit, wanted)), seed=seed, n_jobs=n_jobs)
    return pd.DataFrame({"row_id": ids.to_pylist(), CANDIDATE: scores, **controls})


def _features(frame: pd.DataFrame, name: str, plan: Plan) -> Columns:
    """As the guard reads them."""
    table = read_table(frame.reset_index(drop=True).rename(columns=str), f"frame {name}")
    return {column: feature_of(table, column) for column in feature_names(table, plan)}


def _checked(X_train: pd.DataFrame, y_train: Any, X_test: pd.DataFrame, plan: Plan) -> Data:
    for name, frame in (("X_train", X_train), ("X_test", X_test)):
        if not isinstance(frame, pd.DataFrame):
            raise InputError(f"`{name}` must be a pandas DataFrame, not {type(frame).__name__}.")
        if frame.empty or not frame.columns.is_unique:
            raise InputError(f"`{name}` is empty, or has two columns of one name. Give each feature once.")
        if "y_true" in (str(column).strip().casefold() for column in frame.columns):
            raise InputError(f"`{name}` has a column `y_true`. Drop it: the label is not a feature.")
    if "row_id" in X_test.columns:
        raise InputError('`X_test` must be indexed by row id. Pass `X_test.set_index("row_id")`.')
    if odd := X_train.columns.symmetric_difference(X_test.columns, sort=False).tolist():
        raise InputError(
            f"`X_train` and `X_test` differ in {len(odd)} columns, first `{odd[0]}`. Match them."
        )
    return Data(X_train, _labels(y_train, X_train.index, plan), X_test[X_train.columns], simple(plan.outcome))


def _labels(y_train: Any, index: pd.Index, plan: Plan) -> pd.Series:
    """Row for row with `X_train`, as scikit-learn reads them."""
    if np.shape(y_train) != (len(index),):
        raise InputError(
            f"`y_train` has shape {np.shape(y_train)} for {len(index):,} training rows. Give one label a row."
        )
    own = y_train.index if isinstance(y_train, pd.Series) else index
    if not (own.equals(index) or isinstance(own, pd.RangeIndex) or isinstance(index, pd.RangeIndex)):
        raise InputError("`y_train` and `X_train` have different indexes. Pass `y_train.loc[X_train.index]`.")
    table = read_table(pd.DataFrame({"y_true": pd.Series(y_train).array}), "`y_train`")
    labels = (task := simple(plan.outcome)).read_outcomes(table)
    return pd.Series(labels.astype(task.label_type), index=index, name="y_true")
