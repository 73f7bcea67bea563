from functools import partial

import pandas as pd
import pytest

from examples import survival_search
from examples.survival_search import HORIZON, auroc_by_horizon
from medagentrx.audit.replay import replay
from medagentrx.guard import Guard
from tests.outcomes import WORLDS, World


@pytest.mark.long
def test_the_search_ends_in_a_release_that_replays(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(survival_search, "Guard", partial(Guard, mode="exact"))  # noise may turn its one yes
    monkeypatch.setattr("sys.argv", ["", "--out", str(tmp_path), "--trials", "2"])
    survival_search.main()
    assert "on the sealed set: ACCEPTED" in capfd.readouterr().out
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
