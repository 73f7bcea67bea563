"""Yes or no."""

import math
from typing import Any

import numpy as np
import pyarrow as pa

from medagentrx.outcomes.task import SimpleTask, refuse_ones_alone
from medagentrx.stats.arrays import Bools, Floats
from medagentrx.stats.influence import AUROC
from medagentrx.tables.table import Table
from medagentrx.tables.values import probabilities_of, yes_or_no


class Binary(SimpleTask):
    """`y_true` is 1 or 0, and `y_score` the chance of a 1."""

    name = "binary"
    imagined_as = "risks"
    skill, predicts_with, label_type, label_words = AUROC, "predict_proba", int, "0 or 1"

    def read_outcomes(self, table: Table) -> Floats:
        """`y_true` as 1 and 0."""
        return yes_or_no(table, "y_true")

    def require_like(self, table: Table, y: Floats, study: Floats) -> None:
        """A status of 1 and 2 is no label, unless it holds no 2."""
        refuse_ones_alone(table, "y_true", float(study.mean()))

    def read_scores(self, table: Table, column: str = "y_score") -> Floats:
        """Probabilities."""
        return probabilities_of(table, column)

    def outcome_arrays(self, y: Floats) -> list[pa.Array]:
        """Small integers."""
        return [pa.array(y.astype(np.int8))]

    def events(self, y: Floats) -> Bools:
        """The rows labelled 1."""
        return np.asarray(y == 1)

    def invent(self, scores: Floats, rng: np.random.Generator) -> Floats:
        """A 1 with each row's chance."""
        return (rng.random(len(scores)) < scores).astype(np.float64)

    def are_labels(self, y: Floats) -> bool:
        """Whether every value is 0 or 1."""
        return bool(np.isin(y, (0, 1)).all())

    def predict(self, estimator: Any, features: Any) -> Any:
        """The probability of the second class."""
        return np.asarray(estimator.predict_proba(features))[:, 1]

    def far_from(self, y: Floats) -> float:
        """Certainty of the rarer class."""
        return float(y.mean() < 0.5)

    def divergence(self, a: Floats, b: Floats) -> float:
        """Between the event rates p and q: (p - q) log(p (1 - q) / (q (1 - p)))."""
        p, q = float(a.mean()), float(b.mean())
        return (p - q) * math.log(p * (1 - q) / (q * (1 - p)))


BINARY = Binary()
