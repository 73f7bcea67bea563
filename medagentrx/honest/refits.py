"""The candidate's fit and each control's, here or through joblib."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from rich.console import Console
from rich.progress import track

from medagentrx.criteria.validators.refits import RANDOMIZED_FEATURE, SHUFFLED_LABEL
from medagentrx.errors import InputError, missing_extra
from medagentrx.honest.pipelines import Pipeline, fit_scores, require_pipeline
from medagentrx.outcomes.task import SimpleTask
from medagentrx.stats.arrays import Floats

CANDIDATE = "y_score"
_KINDS = (SHUFFLED_LABEL, RANDOMIZED_FEATURE)


@dataclass(frozen=True, eq=False)
class Data:
    """What a pipeline is fitted on and asked to score. It holds no test label."""

    X_train: pd.DataFrame
    y_train: pd.Series
    X_test: pd.DataFrame
    task: SimpleTask


def is_refit(name: str) -> bool:
    """Whether this names a numbered refit on shuffled labels or columns."""
    kind, _, number = name.rpartition("_")
    return kind in _KINDS and number.isdecimal()


def fit_all(
    pipeline: Pipeline, data: Data, controls: Sequence[str], *, seed: int, n_jobs: int
) -> tuple[Floats, dict[str, Floats]]:
    """The candidate's scores and each control's. No failure is dropped: the rest would be a biased null."""
    require_pipeline(pipeline, data.task)
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**31:
        raise InputError(f"`seed` is {seed!r:.40}. Give a whole number from 0 to {2**31 - 1}.")
    if not isinstance(n_jobs, int | np.integer) or n_jobs == 0:
        raise InputError(f"`n_jobs` is {n_jobs!r:.40}. Give a number of processes, or -1 for all.")

    def run(names: Sequence[str]) -> Iterable[Floats | Exception]:
        # Dask sends a large argument to its workers once, but only if it is not inside another.
        parts = (data.X_train, data.y_train, data.X_test, data.task)
        if n_jobs == 1:
            return (_fit(pipeline, name, int(seed), *parts) for name in names)
        try:
            from joblib import Parallel, delayed
        except ModuleNotFoundError as error:
            raise missing_extra("`n_jobs`", "honest") from error
        jobs = (delayed(_fit_on_worker)(pipeline, name, int(seed), *parts) for name in names)
        results: Iterable[Floats | Exception] = Parallel(n_jobs=n_jobs, return_as="generator")(jobs)
        return results

    # The candidate goes first and alone, so that a broken pipeline fails once.
    (scores,) = _progress(run([CANDIDATE]), 1, "Fitting the candidate")
    if isinstance(scores, Exception):
        raise InputError(f"The pipeline failed on the training data. {scores}") from scores
    results = dict(zip(controls, _progress(run(controls), len(controls), "Refitting"), strict=True))
    if failed := {name: result for name, result in results.items() if isinstance(result, Exception)}:
        name, cause = next(iter(failed.items()))
        raise InputError(
            f"{len(failed)} of {len(controls)} refits failed: {', '.join(failed):.200}. Every refit counts, "
            f"so make the pipeline work on shuffled data too. `{name}`: {cause}"
        ) from cause
    return scores, {name: result for name, result in results.items() if not isinstance(result, Exception)}


def _progress(results: Iterable[Floats | Exception], total: int, title: str) -> list[Floats | Exception]:
    console = Console(file=sys.stderr)
    shown = console.is_terminal or console.is_jupyter
    return list(track(results, title, total, console=console, transient=True) if shown else results)


def _fit_on_worker(*arguments: Any) -> Floats | Exception:
    """Dask would spread a pipeline's inner loops too, and a forest would add its trees in any order."""
    from joblib import parallel_config

    with parallel_config(backend="threading", n_jobs=1):
        return _fit(*arguments)


def _fit(
    pipeline: Pipeline,
    name: str,
    seed: int,
    X: pd.DataFrame,
    y: pd.Series,
    X_test: pd.DataFrame,
    task: SimpleTask,
) -> Floats | Exception:
    """Every fit gives the model the same seed, so a seed picked for its luck is lucky in the controls too."""
    try:
        if name != CANDIDATE:
            X, y = _scrambled(name, seed, X, y)
        return fit_scores(pipeline, X, y, X_test, task=task, seed=seed)
    except Exception as error:
        # A plain exception, since the pipeline's own may not survive the trip from a worker.
        failure = RuntimeError(f"{type(error).__name__}: {error}"[:1000])
        failure.__cause__ = error
        return failure


def _scrambled(name: str, seed: int, X: pd.DataFrame, y: pd.Series) -> tuple[pd.DataFrame, pd.Series]:
    """The draw depends on the seed and the name alone: not on the worker, nor on which others are run."""
    kind, _, number = name.rpartition("_")
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(_KINDS.index(kind), int(number))))

    def shuffled(column: pd.Series) -> pd.Series:
        values = column.array.take(rng.permutation(len(column)))
        return pd.Series(values, column.index, column.dtype, column.name)

    if kind == SHUFFLED_LABEL:
        return X, shuffled(y)
    return pd.DataFrame({label: shuffled(column) for label, column in X.items()}), y
