import pandas as pd
import pytest

from medagentrx.audit.replay import replay
from tests.support import Site, cohort


@pytest.fixture(autouse=True)
def whatever_happened_replays(tmp_path):
    yield
    for ledger in tmp_path.rglob("ledger.jsonl"):
        assert replay(ledger).corrections == ()


@pytest.fixture
def sealed(tmp_path):
    release = cohort(seed=5, prefix="s")
    site = Site(tmp_path, release=release, max_updates=2)
    site.both = pd.concat([site.table, release], ignore_index=True)
    site.table.to_parquet(tmp_path / "locked.parquet")
    release.to_parquet(tmp_path / "release.parquet")
    site.both[["row_id", "y_score"]].to_parquet(site.previous)
    return site
