"""Promise 5: every answer replays from the ledger and its evidence alone."""

import hashlib
import json
import shutil
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from ledger_store import LedgerError, VerificationError, verify
from ledger_store.head import Head, read_signing_key
from medagentrx.audit.export import export
from medagentrx.audit.replay import ReplayError, replay
from medagentrx.criteria import Finding, Severity
from medagentrx.plan.methods import METHOD
from tests.support import AUROC, META, Site, better, cohort, run, validation, worse

PLAN = {
    "looks": 7,
    "reserved": 1,
    "max_updates": 2,
    "data": {"reuse": "adjusted", "forbid_overlap_on": ["patient_id"]},
    "performance": {"subgroups": {"by": ["sex"], "max_drop": 0.4, "min_events": 10}},
    "criteria": [
        AUROC | {"margin": 0.2},
        {"metric": "calibration_slope", "test": "within", "bounds": [0.5, 2]},
    ],
}


def busy_ledger(folder, rows=400):
    """Every kind of entry and every source of an answer. Only the ledger's own files are left."""
    site = Site(folder, cohort(rows), **PLAN)
    table, manifest = site.table, cohort(30, seed=2, prefix="t")
    receipts = []
    for mode, model, own, training in (
        ("thresholdout", better, validation(better, n=rows), manifest),
        ("thresholdout", worse, None, manifest),
        ("exact", better, None, manifest),
        ("thresholdout", better, None, table[:2]),
    ):
        guard = site.guard(mode=mode, seed=0, threshold=10)
        receipts.append(
            guard.submit(model(table), META, training, own, request_id=str(len(receipts))).receipt
        )
    guard.preflight(better(table), META, manifest)
    guard.submit(better(table), META | {"modification_id": "M2"})
    guard.report(Finding(Severity.LOW, "Few events.", validator="llm_critic"), META)
    with site.ledger.open("ab") as log:
        log.write(b'{"form')
    site.check(worse(table).assign(y_score=lambda t: 1 - t["y_score"]), manifest=manifest)
    site.write_plan(**PLAN | {"looks": 6}, plan={"id": "TEST", "revision": 2})
    assert run("plan", "adopt", site.plan).code == 0
    assert site.check(better(table), manifest=manifest).verdict == "ACCEPTED"
    receipts.append(site.guard().submit(better(table), META, manifest).receipt)
    site.plan.unlink()
    site.previous.unlink()
    return site, receipts


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return busy_ledger(tmp_path_factory.mktemp("original"))


@pytest.fixture
def ledger(original, tmp_path):
    return shutil.copytree(original[0].folder, tmp_path / "copy") / "ledger.jsonl"


def entries_of(ledger):
    return [json.loads(line) for line in ledger.read_bytes().splitlines()]


def rewrite(ledger, entries):
    """What a dishonest custodian can do: chain any entries anew and sign them."""
    last, lines = "0" * 64, []
    for seq, entry in enumerate(entries):
        lines.append(json.dumps(entry | {"seq": seq, "prev_hash": last}).encode())
        last = hashlib.sha256(lines[-1]).hexdigest()
    ledger.write_bytes(b"\n".join(lines) + b"\n")
    head = Head.signed(
        read_signing_key(Path(f"{ledger}.signing-key")), entries[0]["ledger"], len(lines), last
    )
    Path(f"{ledger}.head").write_bytes(head.to_bytes())
    verify(ledger)


def edit(ledger, kind, number, path, change):
    entries = entries_of(ledger)
    holder = entry = [each for each in entries if each["kind"] == kind][number]
    *outer, last = (int(part) if part.isdigit() else part for part in path.split("."))
    for part in outer:
        holder = holder[part]
    holder[last] = change(holder[last])
    rewrite(ledger, entries)
    return entry["seq"]


def test_a_ledger_with_everything_in_it_replays_after_its_inputs_are_deleted(original):
    site, receipts = original
    assert {look["answer"]["source"] for look in site.entries("look")} == {"validation", "holdout", "exact"}
    assert len({entry["kind"] for entry in site.entries()}) == 10
    replayed = replay(site.ledger, receipts=receipts)
    assert (replayed.looks, replayed.checks, replayed.unanswered, replayed.verified.receipts) == (4, 2, 0, 5)


FORGERIES = [
    ("look", 1, "answer.allowed", lambda v: not v),
    ("look", 1, "told.allowed", lambda v: not v),
    ("look", 0, "answer.source", lambda v: "holdout"),
    ("look", 1, "draws.answer", lambda v: v + 0.01),
    ("look", 0, "bits", lambda v: v / 2),
    ("look", 0, "observed.forecasts.allowed", lambda v: v * 0.99),
    ("look", 0, "observed.validation_slack", lambda v: v + 0.001),
    ("look", 2, "observed.measurements.0.estimate", lambda v: v + 1e-5),
    ("look", 2, "observed.measurements.1.slack", lambda v: v + 1),
    ("look", 2, "told.looks_remaining", lambda v: v + 1),
    ("check", 0, "verdict", lambda v: "ACCEPTED"),
    ("check", 1, "level", lambda v: 0.0125),
    ("check", 1, "surprise_bits", lambda v: 0.0),
    ("reservation", 4, "alpha", lambda v: v * 2),
    ("reservation", 1, "look", lambda v: 7),
    ("reservation", 3, "screened.failures", lambda v: []),
    ("preflight", 0, "told.allowed", lambda v: not v),
    ("refusal", 0, "told.looks_used", lambda v: 0),
    ("plan", 0, "plan_digest", lambda v: "0" * 64),
]


@pytest.mark.parametrize(
    ("kind", "number", "path", "change"), FORGERIES, ids=[f"{f[0]} {f[2]}" for f in FORGERIES]
)
def test_a_wrong_field_that_was_chained_and_signed_anew_is_located(ledger, kind, number, path, change):
    seq = edit(ledger, kind, number, path, change)
    with pytest.raises(ReplayError) as caught:
        replay(ledger)
    assert (caught.value.seq, caught.value.field.replace("[", ".").replace("]", "")) == (seq, path)


@pytest.mark.parametrize(
    ("kind", "path", "change"),
    [
        ("reservation", "inputs.manifest", lambda v: None),
        ("reservation", "inputs.test_set.keys", lambda v: {}),
        ("reservation", "request.model.modification_id", lambda v: "M2"),
        ("reservation", "request.noise", lambda v: None),
        ("reservation", "inputs.candidate.scores", lambda v: "0" * 64),
        ("look", "observed", lambda v: [1]),
        ("look", "kind", lambda v: "check"),
        ("look", "evidence", lambda v: []),
        ("pin", "inputs.test_set.labels", lambda v: "../ledger.jsonl.signing-key"),
    ],
)
def test_an_entry_that_passes_over_a_rule_or_makes_no_sense_is_located(ledger, kind, path, change):
    seq = edit(ledger, kind, 0, path, change)
    with pytest.raises(VerificationError) as caught:
        replay(ledger)
    assert caught.value.seq == seq


def test_a_column_cannot_hide_behind_the_pinned_one_under_another_case(ledger):
    def swapped(keys):
        return keys | {"sex": keys["patient_id"], "SEX": keys["sex"]}

    seq = edit(ledger, "reservation", 0, "inputs.test_set.keys", swapped)
    with pytest.raises(ReplayError, match=f"entry {seq}: .*a refusal .DATA-001"):
        replay(ledger)


def test_a_look_that_was_cut_out_with_its_reservation_shows(ledger):
    entries = entries_of(ledger)
    second = [each["seq"] for each in entries if each["kind"] == "reservation"][1]
    rewrite(ledger, entries[:second] + entries[second + 2 :])
    with pytest.raises(ReplayError, match=f"entry {second}: `look`"):
        replay(ledger)


def test_a_self_consistent_rewrite_replays_but_a_receipt_exposes_it(ledger, original):
    rewrite(ledger, [each | {"salt": "another"} for each in entries_of(ledger)[:4]])
    assert replay(ledger).looks == 1
    for receipt, fault in ((original[1][0], "rewritten"), (original[1][1], "rolled back")):
        ran = run("ledger", "replay", ledger, "--receipt", receipt)
        assert (ran.code, fault in ran.out) == (1, True)


def test_a_broken_chain_is_reported_as_that_and_not_as_a_wrong_answer(ledger):
    ledger.write_bytes(ledger.read_bytes().replace(b'"source":"validation"', b'"source":"holdout"'))
    with pytest.raises(VerificationError, match=r"entry 3 \(line 4\) was edited"):
        replay(ledger)


def test_swapped_evidence_and_another_noise_key_are_caught(ledger):
    first, second = (look["inputs"]["candidate"]["scores"] for look in entries_of(ledger)[3:6:2])
    evidence = Path(f"{ledger}.evidence")
    kept = (evidence / second).read_bytes()
    (evidence / second).write_bytes((evidence / first).read_bytes())
    with pytest.raises(VerificationError, match=f"entry 4: evidence {second} was changed"):
        replay(ledger)
    (evidence / second).write_bytes(kept)
    Path(f"{ledger}.noise-key").write_text("ab" * 32)
    with pytest.raises(VerificationError, match="noise key is not the one that entry 0 commits to"):
        replay(ledger)


def test_last_bits_that_differ_between_machines_are_no_fault(ledger):
    edit(ledger, "look", 2, "observed.measurements.0.se", lambda v: v * (1 + 1e-12))
    assert replay(ledger).borderline == ()


def test_a_slack_within_rounding_of_zero_keeps_its_recorded_side_and_is_named(another_machine, tmp_path):
    table = cohort(400)
    brier = float(((better(table)["y_score"] - table["y_true"]) ** 2).mean())
    site = Site(
        tmp_path, table, criteria=[{"metric": "brier", "test": "within", "bounds": [0, brier + 1e-13]}]
    )
    assert site.guard(mode="exact").submit(better(table), META).allowed
    entries = entries_of(site.ledger)
    look = entries[-1]  # as a machine would have it whose sum came out a little higher
    look["observed"]["measurements"][0] |= {"distance": -1e-13, "slack": -1e-11, "passed": False}
    failed = {"failed_checks": ["PERF-007"], "verdict": "FAILED"}
    look |= failed | {"slack": -1e-11, "answer": look["answer"] | {"allowed": False}}
    look["told"] |= failed | {"allowed": False}
    rewrite(site.ledger, entries)
    another_machine()
    assert replay(site.ledger).borderline == (look["seq"],)


@pytest.mark.parametrize("method", [-1, 0, METHOD + 1, "1", True])
def test_an_unknown_method_is_not_judged(ledger, method):
    edit(ledger, "check", 1, "method", lambda v: method)
    with pytest.raises(LedgerError, match="newer release") as caught:
        replay(ledger)
    assert not isinstance(caught.value, VerificationError)


def test_an_earlier_method_excuses_no_edit(ledger):
    edit(ledger, "check", 1, "method", lambda v: 1)
    edit(ledger, "check", 1, "bits", lambda v: v + 1)
    with pytest.raises(VerificationError, match="claims method 1"):
        replay(ledger)


def test_a_bundle_replays_in_an_empty_folder_and_holds_no_signing_key(ledger, tmp_path, monkeypatch):
    (empty := tmp_path / "auditor").mkdir()
    assert run("ledger", "export", ledger, "--out", empty / "b.zip").code == 0
    secret = Path(f"{ledger}.signing-key").read_bytes().splitlines()[1]
    shutil.rmtree(ledger.parent)
    monkeypatch.chdir(empty)
    assert run("ledger", "replay", "b.zip", "--json").json["checks"] == 2
    with zipfile.ZipFile("b.zip") as bundle:
        assert not any(secret in bundle.read(name) for name in bundle.namelist())
    assert list(empty.iterdir()) == [empty / "b.zip"]


def test_a_redacted_bundle_verifies_holds_no_rows_and_says_that_it_cannot_replay(ledger, tmp_path):
    assert "cannot show" in export(ledger, tmp_path / "b.zip", redacted=True)
    with zipfile.ZipFile(tmp_path / "b.zip") as bundle:
        assert sorted(bundle.namelist()) == ["README.txt", "ledger.jsonl", "ledger.jsonl.head"]
        text = bundle.read("ledger.jsonl").decode()
    secrets = [
        *pd.concat([cohort(400)["row_id"], cohort(400)["patient_id"]]),
        Path(f"{ledger}.noise-key").read_text()[:32],
    ]
    assert not any(f'"{secret}' in text for secret in secrets)
    assert not verify(tmp_path / "b.zip").evidence_checked
    ran = run("ledger", "replay", tmp_path / "b.zip")
    assert (ran.code, "redacted" in ran.err) == (3, True)
