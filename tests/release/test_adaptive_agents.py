"""Promise 6, in small. `benchmarks/release` has the table; a real ledger must agree with its short cut."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import binom
from sklearn.metrics import roc_auc_score

from benchmarks.release import agents, world
from benchmarks.release.__main__ import one_trial
from benchmarks.release.bench import LEVEL, MARGIN, RULES, Bench
from medagentrx.criteria.suite import Rules
from tests.support import META, Site

TRIALS = 40


@pytest.mark.parametrize("name", ["probing", "hidden harm, forged data, exact looks"])
def test_an_agent_that_fools_a_plain_check_fools_neither_remedy(name):
    (agent, events), rng = agents.ADVERSARIES[name], np.random.default_rng(0)
    trials = [one_trial(agent, partial(world.patients, events=events), rng)[0] for _ in range(TRIALS)]
    released = {rule: sum(trial[rule] for trial in trials) for rule in trials[0]}
    assert released["unadjusted"] > 0.4 * TRIALS
    assert max(released["adjusted"], released["sealed"]) <= binom.isf(0.001, TRIALS, LEVEL)


@pytest.mark.parametrize("model", [world.noisy, world.rare_harm, world.hidden_harm])
def test_each_adversarys_model_is_truly_worse_by_the_margin(model):
    rng = np.random.default_rng(0)
    many = world.patients(rng, 300_000, 500_000)
    loss = roc_auc_score(many.y, many.previous) - roc_auc_score(many.y, model(many, rng))
    assert loss == pytest.approx(MARGIN, abs=0.0012)


def test_the_simulation_answers_and_prices_as_a_real_ledger_does(tmp_path):
    rng = np.random.default_rng(0)
    locked = world.patients(rng)
    table = pd.DataFrame(
        {"row_id": range(len(locked)), "y_true": locked.y * 1, "y_score": expit(locked.previous)}
    )
    site = Site(tmp_path, table)
    bench = Bench("adjusted", locked, rng)
    for gain in (0.03, -0.03, -0.01, 0.0, -0.005):
        logits = world.retrained(locked, rng, gain)
        told = site.guard(mode="exact").submit(table.assign(y_score=expit(logits)), META)
        assert told.allowed == bench.look(logits, mode="exact")
    result = site.check(table.assign(y_score=expit(logits)))
    assert (bool(result), result.surprise_bits) == (bench.check("adjusted", locked, logits), bench.bits)


def test_small_validation_data_foretell_the_floor_of_the_locked_set():
    """Their own floor is several SEs, so it would foretell a no, and each yes would be dear."""
    rng = np.random.default_rng(0)

    def typical_se(rules, events, stands_for=None):
        sets = (world.patients(rng, events, 5 * events) for _ in range(20))
        trials = (each.trial(world.retrained(each, rng, 0.0), stands_for) for each in sets)
        return np.mean([rules.look.measure(trial, LEVEL).measurements[0].scale for trial in trials])

    rules = RULES["adjusted"]
    locked = typical_se(rules, 400)
    assert typical_se(rules, 25, 2000) / 4 == pytest.approx(locked, rel=0.15)
    assert typical_se(Rules.of(replace(rules.plan, method=2)), 25, 2000) / 4 > 2 * locked
