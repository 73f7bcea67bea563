"""A stored study of models: one released by a signed approval, and one that still waits.

Never write it again: add a folder. Its data are synthetic, and its keys guard nothing.
"""

import shutil
from pathlib import Path

import pytest

from medagentrx import Study
from medagentrx.audit.history import status
from medagentrx.audit.replay import replay
from medagentrx.certificate import verify
from medagentrx.guard import Guard
from tests.support import META, run


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).with_name("models-1"), tmp_path / "stored")


def test_it_replays_with_its_models_and_gives_the_same_certificate(stored):
    ledger, receipts = stored / "ledger.jsonl", (stored / "receipts.txt").read_text().split()
    replayed = replay(ledger, receipts=receipts, rerun_models=True)
    assert (replayed.looks, replayed.checks, replayed.models_rerun, replayed.corrections) == (2, 2, 5, ())
    assert run("model", "export", ledger, "--out", stored / "out").code == 0
    assert (stored / "out/certificate.json").read_bytes() == (stored / "certificate.json").read_bytes()
    said = verify(stored / "out/model.onnx", stored / "certificate.json", stored / "public-key.txt").predicate
    assert said["approved_by"] == ["Clinical lead"]


def test_it_takes_an_approval_and_a_look(stored):
    plan, ledger = stored / "change-plan.yaml", stored / "ledger.jsonl"
    assert len(status(ledger).pending_checks) == 1
    assert (
        Study.open(plan)
        .approve(entry=16, by="Clinical lead", reason="Read the report.", key=stored / "approver.key")
        .certificate
    )
    assert Guard(plan).submit(model=stored / "current.model", model_meta=META).looks_used == 3
    assert (len(status(ledger).releases), replay(ledger).looks) == (2, 3)


def test_its_old_certificate_verifies_after_a_rotation_and_a_recovery(stored):
    study, who = Study.open(stored), {"by": "Custodian", "reason": "It is due."}
    study.rotate_key(**who)
    proposed = study.add_recovery_key(stored / "safe.key", **who, end_checks=[16])
    signed = {"by": "Clinical lead", "reason": "Agreed.", "key": stored / "approver.key"}
    assert not proposed and study.approve_plan(**signed, revision=proposed.revision, end_checks=[16])
    (stored / "ledger.jsonl.signing-key").unlink()
    study.recover_key(stored / "safe.key", **who)
    assert run("model", "export", stored / "ledger.jsonl", "--out", stored / "out").code == 0
    for certificate in (stored / "certificate.json", stored / "out/certificate.json"):
        assert verify(stored / "out/model.onnx", certificate, stored / "public-key.txt").standing_from
    receipts = (stored / "receipts.txt").read_text().split()
    assert len(replay(stored / "ledger.jsonl", receipts=receipts).verified.later_keys) == 2
