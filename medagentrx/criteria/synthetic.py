"""Made-up trials for the conformance test. Each holds just what a validator declares, read-only."""

import numpy as np
import pyarrow as pa
from scipy.special import expit, ndtri

from medagentrx.criteria.protocol import Needs
from medagentrx.outcomes.cohort import Cohort, Rows, Scores
from medagentrx.outcomes.task import Task
from medagentrx.outcomes.trial import Training, Trial
from medagentrx.stats.arrays import Floats
from medagentrx.stats.shuffles import shuffles
from medagentrx.tables.columns import Columns, Text

ROWS = 601
ORDINARY = ("a good model", "a reversed model", "a model that overstates", "a model with leaks")
DEGENERATE = ("constant scores", "perfect scores", "equal labels", "three rows")


def _noise(rows: int, purpose: str) -> Floats:
    return np.asarray(ndtri((shuffles(rows, 1, purpose)[0] + 0.5) / rows))


def _frozen(values: Floats) -> Floats:
    values = np.array(values, dtype=np.float64)
    values.flags.writeable = False
    return values


def _levels(rows: int, purpose: str) -> Text:
    return pa.array(np.where(_noise(rows, purpose) > 0, "a", "b").tolist(), pa.large_string())


class _Population:
    def __init__(self, case: str, part: str, task: Task) -> None:
        self.case, self.part, self.task = case, part, task
        self._risks = task.score_range == (0, 1)
        self.rows = 3 if case == "three rows" else ROWS
        self.risk = 1.5 * self.noise("risk") - 0.5
        if self._risks:
            self.y = _frozen(self.noise("label") < ndtri(expit(self.risk)))
        else:
            self.y = _frozen(self.risk + self.noise("label"))
        if case == "equal labels":
            self.y = _frozen(np.zeros(self.rows))

    def noise(self, purpose: str) -> Floats:
        return _noise(self.rows, f"{self.part} {purpose}")

    def scores(self, risk: Floats) -> Floats:
        return _frozen(expit(risk) if self._risks else risk)

    def candidate(self) -> Floats:
        leaked = self.case == "a model with leaks"
        if self.case == "perfect scores" or (leaked and self.part == "test"):
            return self.y
        risks = {
            "a reversed model": -self.risk,
            "a model that overstates": self.risk + 2,
            "a model with leaks": self.noise("junk"),
            "constant scores": np.zeros(self.rows),
        }
        return self.scores(risks.get(self.case, self.risk))

    def keys(self, names: tuple[str, ...]) -> Columns:
        return {name: _levels(self.rows, f"{self.part} {name}") for name in names}

    def features(self, names: tuple[str, ...], every: bool) -> Columns:
        named = {name: _frozen(60 + 15 * self.noise(name)) for name in names}
        if not every:
            return named
        marker = self.y if self.case == "a model with leaks" else _frozen(self.risk + self.noise("marker"))
        gappy = _frozen(np.where(self.noise("gaps") > 1, np.nan, self.noise("gappy")))
        return {"marker": marker, "gappy": gappy, **self.keys(("ward",)), **named}

    def cohort(self, keys: Columns, features: Columns) -> Cohort:
        ids = pa.array([f"{self.part}{row:04}" for row in range(self.rows)], pa.large_string())
        return Cohort(Rows(ids, keys, features), self.y, self.task)


def synthetic_trial(case: str, needs: Needs, task: Task) -> Trial:
    """The made-up trial of this name, with only the columns that `needs` declares."""
    test, train, second = (_Population(case, part, task) for part in ("test", "training", "second"))
    training = Training(
        train.rows,
        train.keys(needs.training_keys),
        train.features(needs.features, every=True) if needs.training_features else {},
        train.y if needs.training_labels else None,
        train.scores(train.risk) if needs.training_scores else None,
    )
    leaked = case == "a model with leaks"
    features = test.features(needs.features, needs.all_features or needs.training_features)
    previous = Scores(test.scores(0.7 * (test.risk + test.noise("previous"))))
    return Trial(
        test.cohort(test.keys(needs.keys), features),
        Scores(test.candidate()),
        previous=previous,
        anchor=previous,
        controls={name: test.y if leaked else test.scores(test.noise(name)) for name in needs.controls},
        training=training if needs.manifest else None,
        secondary=Trial(second.cohort({}, {}), Scores(second.candidate()))
        if needs.secondary_holdout
        else None,
    )
