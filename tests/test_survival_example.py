import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from examples.survival_search import HORIZON, auroc_by_horizon
from medagentrx.audit.replay import replay
from tests.outcomes import WORLDS, World

EXAMPLE = Path(__file__).parents[1] / "examples/survival_search.py"


def test_the_search_ends_in_a_release_that_replays(tmp_path):
    out = subprocess.check_output([sys.executable, EXAMPLE, "--out", tmp_path, "--trials", "2"], text=True)
    assert "on the sealed set: ACCEPTED" in out
    replayed = replay(tmp_path / "ledger.jsonl")
    assert (replayed.looks, replayed.checks) == (1, 1)

    cohort = pd.read_parquet(tmp_path / "cohort.parquet")
    assert ((cohort["event"] == 0) & (cohort["time"] < HORIZON)).mean() > 0.1
    for table in map(pd.read_parquet, (tmp_path / "agent").glob("*.parquet")):
        assert {"time", "event"}.isdisjoint(table) or set(cohort["row_id"]).isdisjoint(table["row_id"])


def test_the_agents_own_auroc_is_the_one_that_the_guard_measures(tmp_path):
    world = World("survival", {"horizons": [HORIZON]})
    table = WORLDS["survival"].cohort()
    table["time"] = (table["time"] * HORIZON / 5).round(-1)  # with ties, at the horizon too
    (measured,) = world.site(tmp_path, table).check(table[["row_id", "y_score"]]).criteria
    assert auroc_by_horizon(table, table["y_score"]) == pytest.approx(measured.comparator, abs=1e-12)
