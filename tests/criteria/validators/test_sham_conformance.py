from dataclasses import replace

import pytest

from medagentrx.criteria import Needs
from medagentrx.criteria.conformance import check_validator
from medagentrx.criteria.synthetic import synthetic_trial
from medagentrx.outcomes.tasks import simple_task


@pytest.mark.parametrize("task", ["binary", "regression"])
@pytest.mark.parametrize(
    "name", ["row_overlap", "generalization_gap", "improves_when_fresh", "selection_null"]
)
def test_the_four_keep_the_protocol(name, task):
    trial = synthetic_trial(
        "a good model", Needs(training_features=True, training_labels=True), simple_task(task)
    )
    y = trial.training.y
    leaked_junk = replace(trial.training, features=trial.cohort.rows.features, scores=y[::-1])
    check_validator(f"honest_eval.{name}", task=task, trials=[replace(trial, training=leaked_junk)])
