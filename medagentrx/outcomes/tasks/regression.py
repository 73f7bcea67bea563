"""A continuous outcome. It has no yes/no endpoint, and keeps its own losses."""

import math
from typing import Any

import numpy as np
import pyarrow as pa

from medagentrx.outcomes.predictions import Predictions
from medagentrx.outcomes.task import SimpleTask, as_written
from medagentrx.stats.arrays import Floats
from medagentrx.stats.influence import CORRELATION
from medagentrx.tables.table import Table
from medagentrx.tables.values import finite_numbers


class Regression(SimpleTask):
    """`y_true` is a number, and `y_score` its prediction."""

    name = "regression"
    imagined_as = "values"
    metrics, usual_metric, plots = ("mse", "mae"), "mse", ("means", "errors")
    score_range, separate_risks = (-math.inf, math.inf), False
    skill, predicts_with, label_type, label_words = CORRELATION, "predict", float, "a finite number"

    def read_outcomes(self, table: Table) -> Floats:
        """`y_true` as finite numbers."""
        return finite_numbers(table, "y_true") + 0.0

    def read_scores(self, table: Table, column: str = "y_score") -> Floats:
        """Finite numbers."""
        return finite_numbers(table, column)

    def scores_among(self, output: Predictions) -> list[Floats]:
        """The one column."""
        if found := output.named(self.score_columns):
            return found
        if output.width != 1 or output.classes:
            raise output.unlike("one number a row, as a regressor gives it")
        return [output.values[:, 0]]

    def outcome_arrays(self, y: Floats) -> list[pa.Array]:
        """The numbers as they are."""
        return [pa.array(y)]

    def fingerprint_fields(self, y: Floats) -> list[pa.Array]:
        """The numbers as text that reads back exactly."""
        return [as_written(y)]

    def usual_margin(self, y: Floats, scores: Floats, weights: Floats | None) -> float:
        """A tenth of the current model's mean squared error."""
        return float(f"{0.1 * np.average((y - scores) ** 2, weights=weights):.1g}")

    def invent(self, scores: Floats, rng: np.random.Generator) -> Floats:
        """The scores, with normal noise as wide as they are."""
        return np.asarray(scores + scores.std() * rng.normal(size=len(scores)))

    def distort(self, scores: Floats, slope: float, shift: float, noise: Floats) -> Floats:
        """On the outcome's own scale."""
        return slope * scores + shift + noise

    def are_labels(self, y: Floats) -> bool:
        """Whether every value is finite."""
        return bool(np.isfinite(y).all())

    def predict(self, estimator: Any, features: Any) -> Any:
        """The estimator's `predict`."""
        return estimator.predict(features)

    def far_from(self, y: Floats) -> float:
        """A hundred standard deviations above the mean."""
        return float(y.mean() + 100 * y.std())

    def divergence(self, a: Floats, b: Floats) -> float:
        """Between the normals with the samples' means and variances."""
        p, q, u, v = float(a.mean()), float(b.mean()), float(a.var()), float(b.var())
        return (u / v + v / u - 2 + (p - q) ** 2 * (1 / u + 1 / v)) / 2


REGRESSION = Regression()
