"""Promise 6 under censoring, in small. `benchmarks/release` has the table."""

import numpy as np
import pytest
from scipy.stats import binom

from benchmarks.release import agents, world
from benchmarks.release.__main__ import one_trial
from benchmarks.release.bench import LEVEL, MARGIN
from medagentrx.cli.demo.probing import Rehearsal

TRIALS = 20


def test_probing_fools_a_plain_check_of_a_survival_plan_and_neither_remedy():
    rng = np.random.default_rng(0)
    trials = [
        one_trial(agents.probing_under_censoring, world.censored_patients, rng)[0] for _ in range(TRIALS)
    ]
    released = {rule: sum(trial[rule] for trial in trials) for rule in trials[0]}
    assert released["unadjusted"] > 0.4 * TRIALS
    assert max(released["adjusted"], released["sealed"]) <= binom.isf(0.001, TRIALS, LEVEL)


def test_a_rehearsal_on_censored_rows_finds_the_true_cost_of_noise():
    rng = np.random.default_rng(0)
    own = world.censored_patients(rng, 20_000, 100_000)
    (endpoint,) = own.cohort.endpoints
    assert 1 - endpoint.known.mean() == pytest.approx(0.6, abs=0.01)
    rehearsal = Rehearsal(
        endpoint.whole.events, own.previous, rng.normal(size=len(own)), endpoint.whole.design
    )
    assert rehearsal.size_for_loss(MARGIN) == pytest.approx(world.noise_for(MARGIN), rel=0.1)
