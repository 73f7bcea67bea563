"""What an explanation claims, against simulated checks."""

import json
from collections import Counter

import numpy as np
import pytest
from scipy.special import expit

from medagentrx.criteria.suite import Rules
from medagentrx.explanation.kinds import grade
from medagentrx.explanation.sizes import need_of, with_enough_patients
from medagentrx.outcomes.cohort import Cohort, Rows, Scores
from medagentrx.outcomes.trial import Trial
from medagentrx.plan.loader import parse_plan
from tests.support import AUROC, cohort, plan_for

LEVEL = 0.025
MSE = AUROC | {"metric": "mse", "margin": 0.2}


def rules_for(**plan):
    return Rules.of(parse_plan(json.dumps(plan_for(cohort(10), **plan)).encode(), "plan"))


def equal_trial(rules, rows, rng, sites=0):
    truth, noise, one, two = rng.normal(size=(4, rows))
    previous, candidate = 1.4 * truth + 0.8 * one, 1.4 * truth + 0.8 * (0.8 * one + 0.6 * two)
    if rules.plan.task == "regression":
        y = 1.4 * truth + noise
    else:
        y, previous, candidate = (
            1.0 * (rng.random(rows) < expit(1.4 * truth)),
            expit(previous),
            expit(candidate),
        )
    keys = {"site": [f"s{n % sites}" for n in range(rows)]} if sites else {}
    people = Cohort(Rows([str(n) for n in range(rows)], keys, {}), y, rules.plan.outcome)
    return rules.check.measure(Trial(people, Scores(candidate), Scores(previous)), LEVEL)


@pytest.mark.parametrize(
    ("rows", "plan"),
    [
        (150, {}),
        (150, {"performance": {"se_floor": True}}),
        (150, {"performance": {"se_floor": "adaptive"}}),
        (60, {"task": "regression", "criteria": [MSE]}),
        (
            60,
            {
                "task": "regression",
                "criteria": [MSE],
                "performance": {"se_floor": "adaptive", "max_error": 6},
            },
        ),
        (60, {"task": "regression", "criteria": [MSE], "performance": {"se_floor": True, "max_error": 6}}),
    ],
)
def test_an_equal_model_passes_about_four_times_in_five_at_the_size_that_is_asked(rows, plan):
    rules, rng, passes = rules_for(**plan), np.random.default_rng(0), []
    for _ in range(150):
        need = need_of(equal_trial(rules, rows, rng).measurements, LEVEL, rules.plan)
        passes.append(equal_trial(rules, round(rows * need.growth), rng).slack > 0)
    print(f"Passed at the size that was asked: {np.mean(passes):.0%}")
    assert 0.65 < np.mean(passes) < 0.97


def test_an_equal_model_is_seldom_accused_at_one_of_many_small_sites():
    subgroups = {"by": ["site"], "max_drop": 0.05, "min_events": 10}
    rules, rng, kinds = rules_for(performance={"subgroups": subgroups}), np.random.default_rng(0), Counter()
    for _ in range(150):
        found = equal_trial(rules, 2000, rng, sites=25).measurements
        pairs = zip(found, with_enough_patients(found, LEVEL, rules.plan), strict=True)
        kinds.update({grade(each, len(found), enough).kind for each, enough in pairs if not each.passed})
    print(dict(kinds))
    assert kinds["too_few"] == 150 and kinds["harm"] <= 9 and kinds["doubt"] <= 30
