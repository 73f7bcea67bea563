"""Studies that were stored under method 3, whose plans hold switches and lack protections of today.

Never write them again: add a folder. Their data are synthetic, and their keys guard nothing.
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from medagentrx.audit.history import status
from medagentrx.audit.replay import replay
from medagentrx.guard import Guard
from tests.support import META, run

FOLDER = Path(__file__).with_name("method-3")


def copied(name, tmp_path):
    folder = shutil.copytree(FOLDER / name, tmp_path / name)
    return folder / "change-plan.yaml", folder / "ledger.jsonl"


@pytest.mark.parametrize("name", sorted(each.name for each in FOLDER.iterdir()))
def test_it_replays_gives_its_papers_and_takes_a_look(name, tmp_path):
    plan, ledger = copied(name, tmp_path)
    before = replay(ledger, receipts=ledger.with_name("receipts.txt").read_text().split())
    assert run("ledger", "report", ledger, "--out", tmp_path / "audit").code == 0
    assert run("status", plan, "--json").json["lacking"] or name == "regression"
    scores = pd.read_parquet(plan.with_name("previous.parquet"))
    assert Guard(plan).submit(scores[["row_id", "y_score"]], META).verdict is None
    assert replay(ledger).looks == before.looks + 1


def test_a_release_that_a_cap_let_through_is_listed(tmp_path):
    (found,) = replay(copied("regression", tmp_path)[1]).corrections
    assert "today fails LIFE-001, PERF-007" in found


def test_a_check_that_waited_can_still_be_approved(tmp_path):
    plan, ledger = copied("survival", tmp_path)
    signed = ("--by", "Clinical lead", "--reason", "Read.", "--key", plan.with_name("approver.key"))
    assert run("approve", plan, *signed, "--check", 9).code == 0
    assert (len(status(ledger).releases), replay(ledger).checks) == (1, 1)
