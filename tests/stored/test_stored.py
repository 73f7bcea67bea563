"""What users stored with an earlier release still opens. Never write these examples again: add a folder.

Their data are synthetic, and their keys and tokens guard nothing.
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from ledger_store import verify
from medagentrx.audit.replay import replay
from medagentrx.guard import Guard
from medagentrx.service.tokens import Tokens
from tests.support import META, better, cohort, run

TOKEN = "mrx_c71H5qhCYr9nldlauAUDsMTAXOW_HBTJMQ_hURSWyPE"


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "stored")


def receipts(stored):
    return (stored / "core/receipts.txt").read_text().split()


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("core/ledger.jsonl", (22, 4, 2)),
        ("core/bundle.zip", (22, 4, 2)),
        ("validators/ledger.jsonl", (7, 1, 1)),
    ],
)
def test_it_replays(stored, name, counts):
    replayed = replay(stored / name)
    assert (replayed.verified.entries, replayed.looks, replayed.checks) == counts


@pytest.mark.parametrize("name", ["ledger.jsonl", "bundle.zip", "redacted.zip"])
def test_its_receipts_hold(stored, name):
    assert verify(stored / "core" / name, receipts=receipts(stored)).receipts == 5


def test_its_plan_keys_and_budget_carry_on(stored):
    previous = stored / "core/previous.parquet"
    guard = Guard(stored / "core/change-plan.yaml", previous=previous, mode="exact")
    assert guard.submit(better(pd.read_parquet(previous)), META, cohort(30, seed=2, prefix="t")).allowed
    assert replay(stored / "core/ledger.jsonl", receipts=receipts(stored)).looks == 5
    assert run("status", stored / "core/change-plan.yaml", "--json").json["looks_used"] == 7


def test_its_tokens_still_name_their_holders(stored):
    tokens = Tokens(stored / "core/ledger.jsonl")
    assert (tokens.identify(TOKEN).name, tokens.identify(TOKEN).quota) == ("search", 5)
    assert [grant.name for grant in tokens.grants() if grant.revoked] == ["gone"]
