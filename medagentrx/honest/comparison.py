"""Audit a claim that a candidate improves on a baseline: run its protocol, then test it afresh."""

from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

from medagentrx.criteria.measurement import Finding, Severity
from medagentrx.criteria.validators.generalization_gap import FLOOR
from medagentrx.criteria.validators.row_overlap import scan
from medagentrx.errors import InputError
from medagentrx.honest.diagnosis import Audit, Scored, diagnose
from medagentrx.honest.pipelines import Pipeline, fit_scores, require_pipeline
from medagentrx.honest.samples import Fold, Sample, folds_of
from medagentrx.outcomes.task import SimpleTask
from medagentrx.outcomes.tasks import simple_task
from medagentrx.stats.arrays import Floats
from medagentrx.stats.estimate import NotEstimable

__all__ = ["audit_comparison"]


def audit_comparison(
    candidate: Pipeline | list[Pipeline],
    baseline: Pipeline | float | None = None,
    *,
    train: tuple[Any, Any],
    evaluation: Any,
    fresh: tuple[Any, Any],
    task: str,
    tried: int | None = None,
    floor: float = FLOOR,
    seed: int = 0,
    progress: bool = True,
) -> Audit:
    """Say whether "the candidate improves on the baseline" is genuine, or which sham it resembles.

    `candidate` is a scikit-learn estimator or a function `(X_train, y_train, X_test) -> scores`. Of a list of
    them, the best by the protocol is audited. `baseline` is another, or a constant, or None for the training
    mean.

    `train` is `(X, y)`, with `X` a DataFrame or a dense array. `evaluation` is the protocol behind the claim:
    held-out `(X, y)`, a scikit-learn splitter, or pairs of positions in `train`, such as
    `GroupKFold().split(X, y, groups)`. `fresh` is `(X, y)` that played no part in any fit or choice, with one
    row a patient. Use your own rows, never the locked set.

    `task` is "binary" or "regression". `tried` counts all the models that were compared on the evaluation
    rows, if that is more than were passed. `floor` is the gap that is tolerated. `seed` goes to unseeded
    estimators. `progress` draws a bar on a terminal.
    """
    candidates = list(candidate) if isinstance(candidate, list | tuple) else [candidate]
    tried = len(candidates) if tried is None else tried
    kind = simple_task(task)
    _refuse_settings(candidates, baseline, kind, tried, floor)
    training = Sample.of(train, "train", kind)
    unseen = Sample.of(fresh, "fresh", kind, like=training, least=6)
    folds, clusters = folds_of(evaluation, training, kind)

    def scores(pipeline: Pipeline, over: list[Fold]) -> Floats:
        if pipeline is None or isinstance(pipeline, Real):
            levels = [fit.y.mean() if pipeline is None else float(pipeline) for fit, _ in over]
            return np.repeat(levels, [len(rows.y) for _, rows in over])
        return np.concatenate(
            [fit_scores(pipeline, fit.X, fit.labels, rows.X, task=kind, seed=seed) for fit, rows in over]
        )

    console = Console(stderr=True)
    silent = not (progress and console.is_terminal)
    shown = candidates if silent else track(candidates, "Fitting", console=console, transient=True)
    y, by_candidate = np.concatenate([rows.y for _, rows in folds]), [scores(each, folds) for each in shown]
    chosen = int(np.argmin([np.mean((y - each) ** 2) for each in by_candidate]))
    own = Scored(y, by_candidate[chosen], scores(baseline, folds), clusters)
    final = [(training, unseen)]
    afresh = Scored(unseen.y, scores(candidates[chosen], final), scores(baseline, final))
    overlap = _overlap(training, folds, unseen)
    try:
        return diagnose(
            own,
            afresh,
            overlap,
            training_mean=float(training.y.mean()),
            task=kind,
            tried=int(tried),
            chosen=chosen,
            floor=floor,
        )
    except NotEstimable as reason:
        raise InputError(
            f"No improvement can be measured: {reason}. Check the labels and the baseline."
        ) from None


def _refuse_settings(
    candidates: list[Pipeline], baseline: Any, task: SimpleTask, tried: Any, floor: Any
) -> None:
    if not candidates:
        raise InputError("The list of candidates is empty. Pass at least one.")
    if not isinstance(tried, Integral) or not len(candidates) <= int(tried) <= 100_000:
        raise InputError(f"`tried` is {tried!r}. Pass a whole number from {len(candidates)} to 100,000.")
    if not (isinstance(floor, Real) and 0 < float(floor) < 1):
        raise InputError(f"`floor` is {floor!r}. Pass a share of the squared error, between 0 and 1.")
    if isinstance(baseline, Real):
        if not (
            np.isfinite(float(baseline)) and task.score_range[0] <= float(baseline) <= task.score_range[1]
        ):
            raise InputError(
                f"The baseline is {baseline!r}. Pass a finite constant; if binary, a probability."
            )
    elif baseline is not None:
        require_pipeline(baseline, task)
    for each in candidates:
        require_pipeline(each, task)


def _overlap(training: Sample, folds: list[Fold], unseen: Sample) -> Finding:
    """The first leak across any split. Fresh rows that were seen before would vouch for any sham."""
    found = [scan(rows.columns, fit.columns, "evaluation") for fit, rows in folds]
    if len(folds) > 1:
        found = [
            replace(f, summary=f"{f.summary} (Fold {k} of {len(folds)}.)") for k, f in enumerate(found, 1)
        ]
    found.append(scan(unseen.columns, training.columns, "fresh"))
    found += [
        scan(unseen.columns, rows.columns, "fresh", "evaluation") for fit, rows in folds if fit is training
    ]
    return next((each for each in found if each.severity == Severity.BLOCKER), found[0])
