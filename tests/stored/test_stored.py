"""What users stored with an earlier release still opens. Never write these examples again: add a folder.

Their data are synthetic, and their keys and tokens guard nothing.
"""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from ledger_store import verify
from medagentrx import InputError
from medagentrx.audit.replay import replay
from medagentrx.guard import Guard
from medagentrx.release import check
from medagentrx.server.tokens import Tokens
from tests.server.servers import in_thread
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


STUDIES = {
    "sealed": (3, 1),
    "adjusted": (2, 1),
    "regression": (1, 1),
    "calibration": (1, 1),
    "served": (1, 1),
    "retired": (0, 2),
}


@pytest.mark.parametrize("name", STUDIES)
def test_a_study_of_each_kind_replays_and_takes_a_look_and_a_check(stored, name):
    folder, (looks, checks) = stored / name, STUDIES[name]
    kept = (folder / "receipts.txt").read_text().split()
    replayed = replay(folder / "ledger.jsonl", receipts=kept)
    assert (replayed.looks, replayed.checks, bool(replayed.corrections)) == (looks, checks, name == "retired")
    plan, candidate = folder / "change-plan.yaml", folder / "previous.parquet"
    manifest = cohort(60, seed=2, prefix="t") if name == "calibration" else None
    assert Guard(plan).submit(candidate, META, manifest).verdict is None
    assert check(plan, candidate=candidate, model_meta=META, manifest=manifest).level > 0
    replayed = replay(folder / "ledger.jsonl", receipts=kept)
    assert (replayed.looks, replayed.checks) == (looks + 1, checks + 1)


def test_a_served_study_honours_its_tokens_and_request_ids(stored):
    site = SimpleNamespace(plan=stored / "served/change-plan.yaml", ledger=stored / "served/ledger.jsonl")
    token = json.loads((stored / "served/issued.json").read_text())["agent"]
    with in_thread(site) as served:
        assert served.guard(token).submit(better(cohort(250)), META, request_id="first").looks_used == 1
        assert served.guard(token).submit(better(cohort(250)), META).looks_used == 3


@pytest.mark.parametrize(
    ("name", "said"),
    [("retired", "entry 5 was decided by an earlier method. LIFE-004"), ("unsealed", "not sealed")],
)
def test_an_answer_that_was_wrong_replays_and_is_named(stored, name, said):
    (correction,) = replay(stored / name / "ledger.jsonl").corrections
    assert said in correction
    assert run("ledger", "report", stored / name / "ledger.jsonl", "--out", stored / "report").code == 0


def test_answers_from_misread_tables_stand_and_are_listed_as_corrected(stored):
    """Its locked table has `F` and `f`, a `.` in `lab`, and float32 scores. All five looks were accepted."""
    folder = stored / "misread"
    kept = (folder / "receipts.txt").read_text().split()
    failed = {5: "honest_eval.label_proxy", 7: "DATA-002", 9: "DATA-003", 11: "PERF-005"}
    corrections = tuple(
        f"entry {entry} was decided by an earlier method. It failed nothing, and today fails {check}."
        for entry, check in failed.items()
    )
    assert replay(folder / "ledger.jsonl", receipts=kept).corrections == corrections
    guard = Guard(folder / "change-plan.yaml", mode="exact")
    decision = guard.submit(folder / "candidate.csv", META, folder / "manifest.csv")
    assert (decision.allowed, decision.looks_used) == (True, 6)
    leaked = pd.read_csv(folder / "manifest.csv").assign(patient_id="b'P0001'")
    assert guard.preflight(folder / "candidate.csv", META, leaked).failed_checks == ("DATA-002",)
    replayed = replay(folder / "ledger.jsonl", receipts=kept)
    assert (replayed.looks, replayed.corrections) == (6, corrections)


def test_a_release_set_that_was_never_sealed_takes_no_further_check(stored):
    folder = stored / "unsealed"
    with pytest.raises(InputError, match="not sealed"):
        check(folder / "change-plan.yaml", candidate=folder / "previous.parquet", model_meta=META)
