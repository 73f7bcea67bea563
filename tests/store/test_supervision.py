"""A supervisor's refit is run on the right rows, and its distance from the submitted scores is exact."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from medagentrx.errors import InputError
from medagentrx.outcomes.cohort import Cohort, Rows, Scores
from medagentrx.outcomes.trial import Training, Trial
from medagentrx.protocol.evidence.loader import Pooling
from medagentrx.protocol.evidence.pieces import Evidence, unpack
from medagentrx.store.supervision import Supervision

RULES = SimpleNamespace(check=SimpleNamespace(needs=SimpleNamespace(controls=["shuffled"])))
TRAINING = Training(5, features={"age": np.zeros(5), "ward": pa.array(list("vwxyz"))})


def trial(ids, scores, secondary=None, **features):
    cohort = Cohort(Rows(pa.array(list(ids)), features=features), np.zeros(len(ids)))
    return Trial(cohort, Scores(np.array(scores)), training=TRAINING, secondary=secondary)


def refitted(trial, scores):
    """The rows that the pipeline was given, the reference to its scores, and each part's control."""
    given, evidence = [], Evidence({}.__getitem__)

    def refit(rules, training, rows, hidden):
        given.append(rows)
        return np.array(scores), {"shuffled": np.arange(len(rows), dtype=float)}

    reference, parts = Supervision(refit, seed=7).run(RULES, trial, evidence, ())
    assert (unpack(evidence(reference.scores)).tolist(), reference.seed) == (scores, 7)
    return given[0], reference, [unpack(evidence(part["shuffled"])).tolist() for part in parts]


@pytest.mark.parametrize("last", [0.25, 0.75])
def test_the_gap_is_the_largest_difference_either_way(last):
    submitted = trial("abc", [0.5, 0.5, 0.5], age=np.ones(3), unused=np.ones(3))
    rows, reference, controls = refitted(submitted, [0.5, 0.625, last])
    assert (rows, reference.gap, controls) == (submitted.cohort.rows, 0.25, [[0, 1, 2]])


def test_each_part_of_a_pooled_cohort_gets_its_own_controls():
    submitted = trial("abc", [0.5, 0.5, 0.5])
    submitted.cohort.remember("pooling", lambda: Pooling([2, 1]))
    assert refitted(submitted, [0.5, 0.5, 0.5])[2] == [[0, 1], [2]]


def test_a_secondary_holdout_is_refitted_too_on_the_features_that_training_has():
    second = trial("c", [0.25], age=np.array([3.0]), ward=pa.array(["z"]))
    features = {"age": np.array([1.0, 2.0]), "ward": pa.array(["x", "y"]), "unused": np.ones(2)}
    rows, reference, controls = refitted(trial("ab", [0.5, 0.5], second, **features), [0.5, 0.5, 0.75])
    assert (reference.gap, controls, rows.ids.to_pylist()) == (0.5, [[0, 1]], list("abc"))
    assert {name: column.tolist() for name, column in rows.features.items()} == {
        "age": [1, 2, 3],
        "ward": list("xyz"),
    }


def test_a_secondary_holdout_without_a_feature_is_refused():
    with pytest.raises(InputError, match="lacks the test set's feature `age`"):
        refitted(trial("ab", [0.5, 0.5], trial("c", [0.5]), age=np.ones(2)), [0.5, 0.5, 0.5])
