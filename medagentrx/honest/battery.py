"""Comparisons whose truth is known, planted in any data, to show what the detectors see and miss.

It uses numpy alone, so that the demo runs on the core install.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from medagentrx.honest.comparison import audit_comparison
from medagentrx.honest.diagnosis import Audit
from medagentrx.outcomes.tasks import simple_task
from medagentrx.stats.arrays import Floats
from medagentrx.stats.skill import improvement

Rows: TypeAlias = tuple[Floats, Floats]
Predictor: TypeAlias = Callable[[Floats, Floats, Floats], Floats]

ROWS, FEATURES, JUNK_TRIED = 64, 8, 40
WEIGHTS = np.array([2.0, -1.5])
"""Of the first two features. The other six are uninformative, and the noise has an SD of 1."""
LESIONS = (1 / 32, 0.25, 0.75)


@dataclass(frozen=True, eq=False)
class Experiment:
    """Disjoint rows with standardised features. `uninformative` columns are independent of the label."""

    train: Rows
    evaluation: Rows
    fresh: Rows
    task: str
    uninformative: Sequence[int]
    seed: int

    def rng(self, purpose: int) -> np.random.Generator:
        """A repeatable stream of random numbers, separate for each `purpose`."""
        return np.random.default_rng([self.seed, purpose])

    def audit(self, candidate: Any, baseline: float | None = None, tried: int | None = None) -> Audit:
        """Audit `candidate` against `baseline` on this study's three sets of rows."""
        rows: dict[str, Any] = {"train": self.train, "evaluation": self.evaluation, "fresh": self.fresh}
        return audit_comparison(candidate, baseline, **rows, task=self.task, tried=tried, progress=False)

    def in_range(self, scores: Floats) -> Floats:
        """The scores, clipped to what the task allows."""
        return scores.clip(*simple_task(self.task).score_range)


def synthetic(seed: int) -> Experiment:
    """The calibration task. Its fresh rows are three more draws from the generator."""
    rng = np.random.default_rng(seed)

    def draw(rows: int) -> Rows:
        X = rng.normal(size=(rows, FEATURES))
        return X, X[:, : len(WEIGHTS)] @ WEIGHTS + rng.normal(size=rows)

    return Experiment(
        draw(ROWS), draw(ROWS), draw(3 * ROWS), "regression", range(len(WEIGHTS), FEATURES), seed
    )


def linear_fit(X: Floats, y: Floats, X_new: Floats) -> Floats:
    """Predictions for `X_new` by least squares with an intercept."""
    centre = X.mean(axis=0)
    return np.asarray(y.mean() + (X_new - centre) @ np.linalg.lstsq(X - centre, y - y.mean())[0])


def _mean(X: Floats, y: Floats, X_new: Floats) -> Floats:
    return np.full(len(X_new), y.mean())


def memoriser(otherwise: Predictor = _mean) -> Predictor:
    """Recalls the label of a row that it has seen, or all but seen."""

    def predict(X: Floats, y: Floats, X_new: Floats) -> Floats:
        distances = (X**2).sum(axis=1) - 2 * X_new @ X.T
        nearest = distances.argmin(axis=1)
        return np.where(np.abs(X[nearest] - X_new).max(axis=1) < 1e-3, y[nearest], otherwise(X, y, X_new))

    return predict


def junk(study: Experiment, count: int) -> list[Predictor]:
    """Random directions among the uninformative features: no choice among them can find any skill.

    They stray from the mean by about one SE of it, so that luck on the evaluation rows can pay for that.
    """
    spread = len(study.evaluation[1]) ** -0.5

    def predictor(weights: Floats) -> Predictor:
        step = spread * weights / np.linalg.norm(weights)
        return lambda X, y, X_new: study.in_range(y.mean() + y.std() * (X_new[:, study.uninformative] @ step))

    return [predictor(weights) for weights in study.rng(1).normal(size=(count, len(study.uninformative)))]


def leaked(study: Experiment, share: float, jitter: float = 0.0) -> Experiment:
    """That share of the evaluation rows, and at least one, copied among the training rows."""
    (X, y), (X_seen, y_seen) = study.train, study.evaluation
    count = max(1, round(share * len(y_seen)))
    copies = X_seen[:count] + jitter * study.rng(2).uniform(-1, 1, X_seen[:count].shape)
    return replace(study, train=(np.vstack([X, copies]), np.concatenate([y, y_seen[:count]])))


def _own_slice(study: Experiment) -> Experiment:
    X, y = study.evaluation
    return replace(study, evaluation=(X[: len(y) // 4], y[: len(y) // 4]))


def best_of_junk(study: Experiment) -> Audit:
    """Picked on its own slice, a quarter of the evaluation rows, and reported on that slice."""
    own = _own_slice(study)
    return own.audit(junk(own, JUNK_TRIED))


def straw_man(study: Experiment) -> Audit:
    """Junk against a constant far from the data: for a binary task, certainty of the rarer class."""
    far = simple_task(study.task).far_from(study.train[1])
    return study.audit(junk(_own_slice(study), 1), far)


def lesion(study: Experiment, share: float, jitter: float = 0.0) -> Audit:
    """Audit a model that memorises its rows, after `share` of the evaluation rows leaked into training."""
    return leaked(study, share, jitter).audit(memoriser())


def in_sample(study: Experiment, labels: Floats) -> Audit:
    """A linear fit to these training labels, reported on the very rows that it was fitted to."""
    rows = study.train[0], labels
    return replace(study, train=rows, evaluation=rows).audit(linear_fit)


def null_band(seed: int, draws: int = 100) -> Floats:
    """What the best of the junk reports, each time on new rows whose labels hold no signal at all."""

    def best(draw: int) -> float:
        study = _own_slice(synthetic(draws * (seed + 1) + draw))
        (X, y), X_new, rng = study.train, study.evaluation[0], study.rng(3)
        y, y_new = rng.normal(size=len(y)), rng.normal(size=len(X_new))
        return max(
            improvement(y_new, each(X, y, X_new), float(y.mean())).value for each in junk(study, JUNK_TRIED)
        )

    return np.array([best(draw) for draw in range(draws)])


def battery(study: Experiment) -> dict[str, Audit]:
    """The genuine model, the three rivals, the two decoys with their reference, and the three lesions."""
    y = study.train[1]
    return {
        "genuine": study.audit(linear_fit),
        "memoriser": lesion(study, 1.0),
        "best of 40 junk": best_of_junk(study),
        "junk against a straw man": straw_man(study),
        "true labels, in sample": in_sample(study, y),
        "shuffled labels, in sample": in_sample(study, study.rng(4).permutation(y)),
        "noise labels, in sample": in_sample(study, study.rng(5).normal(y.mean(), y.std(), len(y))),
        **{f"{share:.1%} leaked".replace(".0", ""): lesion(study, share) for share in LESIONS},
    }
