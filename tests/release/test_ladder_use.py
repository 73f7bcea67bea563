"""The Ladder's benchmark, in small. `benchmarks/ladder.py` has the table."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from benchmarks import ladder
from benchmarks.release import world
from benchmarks.release.bench import Bench
from tests.support import META, Site


def test_the_simulation_climbs_and_prices_as_a_real_ledger_does(tmp_path):
    rng = np.random.default_rng(0)
    locked = world.patients(rng)
    table = pd.DataFrame(
        {"row_id": range(len(locked)), "y_true": locked.y * 1, "y_score": expit(locked.previous)}
    )
    site, bench = Site(tmp_path, table, data={"reuse": "adjusted"}), Bench("adjusted", locked, rng)
    for gain, ahead in ((-0.02, False), (0.04, True), (0.02, False), (0.06, True)):
        logits = world.retrained(locked, rng, gain)
        told = site.guard(mode="exact").submit(table.assign(y_score=expit(logits)), META, ask="better")
        assert told.allowed == bench.better(logits, "exact") == ahead
    assert site.check(table.assign(y_score=expit(logits))).surprise_bits == pytest.approx(bench.bits)


def test_the_ladder_finds_the_better_of_two_passing_models_where_the_agents_rows_mislead():
    def misled(rng):
        locked, own = world.patients(rng), world.patients(rng, 75, 375)
        candidates = [
            [world.retrained(locked, rng, truly), world.retrained(own, rng, seemingly)]
            for truly, seemingly in ((0.02, 0.1), (0.08, 0.03))
        ]
        return locked, own, candidates, np.array([0.02, 0.08])

    found = ladder.one_search(misled, np.random.default_rng(0))
    gained = [found[way][0] for way in ("pass or fail, exact", "Ladder, exact", ladder.ALL_LABELS)]
    assert gained == pytest.approx([0, 0.06, 0.06])
