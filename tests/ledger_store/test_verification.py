import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ledger_store import LedgerError, VerificationError, verify
from ledger_store.entry import read_line, sha256
from ledger_store.head import Head, read_signing_key
from ledger_store.writer import Writer
from tests.ledger_store.ledgers import Kinds, add, beside, edit_lines, edited, fill, kinds

DAMAGE = {
    "first edited": (edited(0), 0),
    "middle edited": (edited(2), 2),
    "last edited": (edited(4), 4),
    "first dropped": (lambda lines: lines[1:], 0),
    "dropped": (lambda lines: lines[:2] + lines[3:], 2),
    "repeated": (lambda lines: lines[:3] + lines[2:], 3),
    "last repeated": (lambda lines: lines + lines[-1:], 5),
    "reordered": (lambda lines: [lines[i] for i in (0, 2, 1, 3, 4)], 1),
    "tail cut": (lambda lines: lines[:3], 3),
    "signed line halved": (lambda lines: [*lines[:4], lines[4][:50]], 4),
    "blank line": (lambda lines: [*lines[:2], b"\n", *lines[2:]], 2),
    "emptied": (lambda lines: [], 0),
}


def fault(path, **options):
    with pytest.raises(VerificationError) as caught:
        verify(path, **options)
    return caught.value


def test_a_whole_ledger_verifies_with_its_receipts_and_key(path, receipts):
    public = read_signing_key(beside(path, "signing-key")).public_key()
    pem = public.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    for key in (public.public_bytes_raw().hex(), pem.decode()):
        verified = verify(path, public_key=key, receipts=receipts)
        assert (verified.entries, verified.receipts, verified.evidence_checked) == (5, 5, True)


@pytest.mark.parametrize("case", DAMAGE)
def test_damage_is_located_and_stops_a_writer(path, receipts, case):
    edit, seq = DAMAGE[case]
    edit_lines(path, edit)
    damaged = path.read_bytes()
    assert fault(path).seq == seq
    with pytest.raises(VerificationError, match="Restore") as caught:
        fill(path)
    assert (caught.value.seq, path.read_bytes()) == (seq, damaged)


def test_a_chain_made_anew_without_the_key_fails_at_the_head(path, receipts):
    lines = edited(1)(path.read_bytes().splitlines())
    for seq in range(2, 5):
        lines[seq] = lines[seq].replace(
            json.loads(lines[seq])["prev_hash"].encode(), sha256(lines[seq - 1]).encode()
        )
    path.write_bytes(b"\n".join(lines))
    assert "not the one that the head signs" in str(fault(path))


@pytest.mark.parametrize("harm", [lambda file: file.write_bytes(b"evidence d"), Path.unlink])
def test_swapped_or_missing_evidence_is_located(path, receipts, harm):
    harm(beside(path, "evidence") / sha256(b"evidence c"))
    assert fault(path).seq == 2


def test_a_pipe_in_place_of_evidence_is_refused_and_not_waited_on(path, receipts):
    file = beside(path, "evidence") / sha256(b"evidence c")
    file.unlink()
    os.mkfifo(file)
    with pytest.raises(LedgerError, match="not a regular file"):
        verify(path)


def test_a_head_cut_down_to_hide_entries_fails_its_signature(path, receipts):
    edit_lines(path, lambda lines: lines[:3])
    head = json.loads(beside(path, "head").read_text())
    head |= {"length": 3, "last_hash": sha256(path.read_bytes().splitlines()[-1])}
    beside(path, "head").write_text(json.dumps(head))
    assert "signature" in str(fault(path))


def test_only_a_receipt_exposes_a_custodians_rollback_or_rewrite(path, receipts):
    edit_lines(path, lambda lines: lines[:3])
    beside(path, "head").write_bytes(Head.from_receipt(receipts[2]).to_bytes())
    assert verify(path, receipts=receipts[:3]).entries == 3
    rolled_back = fault(path, receipts=receipts)
    assert (rolled_back.seq, "rolled back" in str(rolled_back)) == (3, True)
    fill(path, "xyz")
    assert verify(path).entries == 6
    rewritten = fault(path, receipts=receipts)
    assert (rewritten.seq, "rewritten" in str(rewritten)) == (3, True)


def test_a_ledger_started_anew_fails_an_old_receipt_and_another_key(path, receipts):
    same_key, new_key = path.with_name("same.jsonl"), path.with_name("new.jsonl")
    fill(same_key, key=beside(path, "signing-key"))
    fill(new_key)
    assert "started anew" in str(fault(same_key, receipts=receipts[:1]))
    assert "not by the key you gave" in str(fault(new_key, public_key=verify(path).public_key))


def test_a_forged_receipt_or_a_mistyped_key_does_not_accuse_the_ledger(path, receipts):
    for options in ({"receipts": [receipts[0].replace(".1.", ".9.")]}, {"public_key": "abc"}):
        with pytest.raises(LedgerError) as caught:
            verify(path, **options)
        assert not isinstance(caught.value, VerificationError)


@pytest.mark.parametrize(
    ("name", "message"), [("ledger.jsonl", "log is missing"), ("ledger.jsonl.head", "head")]
)
def test_a_missing_log_or_head_never_starts_afresh(path, receipts, name, message):
    path.with_name(name).unlink()
    assert message in str(fault(path))
    with pytest.raises(VerificationError, match=message):
        fill(path)


def test_evidence_alone_forbids_a_fresh_start_but_nothing_at_all_does_not(path, receipts):
    path.unlink()
    beside(path, "head").unlink()
    with pytest.raises(VerificationError, match="could reset a budget"):
        kinds(path)
    shutil.rmtree(beside(path, "evidence"))
    assert kinds(path) == []
    with pytest.raises(LedgerError, match="no ledger at"):
        verify(path)


def test_crlf_verifies_and_takes_appends_from_a_running_writer(path, receipts):
    running = Writer(path, Kinds)
    add(running)
    for file in (path, beside(path, "head")):
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert verify(path, receipts=receipts).entries == 6
    add(running)
    assert verify(path).entries == 7
    assert running.state == kinds(path) == ["note"] * 7


def test_a_log_without_its_last_line_end_takes_appends(path, receipts):
    path.write_bytes(path.read_bytes().rstrip())
    fill(path, "f")
    assert verify(path).entries == 6


SEEDED = settings(
    max_examples=100,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3), st.lists, max_leaves=3
)


@SEEDED
@given(st.sampled_from(["", ".head"]), st.floats(0, 1), st.integers(0, 5), st.binary(max_size=5))
def test_changed_bytes_never_verify_as_anything_else(path, receipts, suffix, share, dropped, inserted):
    file, before = Path(f"{path}{suffix}"), verify(path)
    whole = file.read_bytes()
    start = int(share * len(whole))
    file.write_bytes(changed := whole[:start] + inserted + whole[start + dropped :])
    try:
        with contextlib.suppress(LedgerError):
            assert verify(path) == before
            assert suffix or changed.splitlines() == whole.splitlines()
    finally:
        file.write_bytes(whole)


@SEEDED
@given(st.sampled_from(["format", "seq", "kind", "recorded_at", "prev_hash", "evidence"]), JSON)
def test_any_value_in_the_envelope_gives_an_entry_or_a_located_error(name, value):
    fields = {
        "format": 1,
        "seq": 0,
        "kind": "k",
        "recorded_at": "",
        "prev_hash": "",
        "evidence": [],
        name: value,
    }
    try:
        entry = read_line(json.dumps(fields).encode(), 7)
    except VerificationError as error:
        assert error.seq == 7
    else:
        assert (entry.fields["format"], type(entry.fields["seq"]), entry.evidence) == (1, int, [])


@pytest.mark.parametrize("line", [b"[" * 100_000, b"1" * 5000, b"\xff", b"[]"], ids=range(4))
def test_lines_that_trip_the_json_parser_are_errors_of_ours(line):
    with pytest.raises(VerificationError):
        read_line(line, 0)


def test_verifying_imports_no_numpy(path, receipts):
    script = "import sys, ledger_store; ledger_store.verify(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, path], text=True).split()
    assert "ledger_store" in modules
    assert not {"numpy", "pyarrow", "medagentrx"} & set(modules)
