"""A stored study of 16 months, with every kind of entry that years bring, and a check that is undecided.

Never write it again: add a folder. Its data are synthetic, and its keys guard nothing.
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from medagentrx import Study
from medagentrx.audit.history import status
from medagentrx.audit.replay import replay
from medagentrx.release import check
from tests.life.years import BAD, FIRST, model
from tests.support import cohort, run


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).with_name("years-1"), tmp_path / "stored")


def test_it_replays_and_gives_its_papers(stored):
    ledger = stored / "ledger.jsonl"
    replayed, now = replay(ledger), status(ledger)
    assert (replayed.looks, replayed.checks, replayed.corrections) == (2, 3, ())
    assert (now.revision, len(now.releases), now.in_service, now.added_rows) == (2, 1, 0, 900)
    assert "Clinical lead" in run("releases", ledger).out


def test_its_check_goes_on_with_new_patients(stored):
    plan, new = stored / "change-plan.yaml", cohort(700, 50, "n")
    Study.open(plan).add_data(new.assign(y_score=FIRST(new)["y_score"]), scored_by=0, best=BAD(new))
    candidate = pd.concat([pd.read_parquet(stored / "candidate.parquet"), model(1.1)(new)])
    result = check(plan, candidate=candidate, continues=True, by="Data scientist")
    assert (len(result.stage.events), result.verdict != "UNDECIDED") == (2, True)
    assert replay(stored / "ledger.jsonl").checks == 4
