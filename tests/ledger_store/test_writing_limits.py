"""What a writer starts from, what it keeps out and what it mends, one cause at a time."""

import errno
import fcntl
import json
import os
import shutil

import pytest

from ledger_store import LedgerError, VerificationError, lock, verify
from ledger_store.entry import sha256
from ledger_store.files import replace_durably, sync_folder
from ledger_store.head import Head, public_hex, read_signing_key
from ledger_store.writer import Writer
from tests.ledger_store.ledgers import Kinds, add, beside, edit_lines, fill, kinds


@pytest.mark.parametrize("trace", ["ledger.jsonl", "ledger.jsonl.head", "ledger.jsonl.evidence"])
def test_one_byte_of_any_trace_forbids_a_fresh_start(path, trace):
    path.with_name(trace).write_bytes(b"{")
    with pytest.raises(VerificationError, match="could reset a budget"):
        kinds(path)


def test_a_running_writer_does_not_start_afresh_when_all_is_deleted(path):
    add(writer := Writer(path, Kinds))
    path.unlink()
    beside(path, "head").unlink()
    with pytest.raises(VerificationError, match="could reset a budget"):
        add(writer)


def test_a_running_writer_does_not_go_back_to_an_empty_head_without_a_log(path):
    writer = Writer(path, Kinds)
    with writer.hold():
        writer.start()
    empty = beside(path, "head").read_bytes()
    assert kinds(path) == []
    add(writer)
    path.unlink()
    beside(path, "head").write_bytes(empty)
    with pytest.raises(VerificationError, match="log is missing"):
        add(writer)


def test_a_new_ledger_signs_with_the_key_that_is_given_or_lies_beside_it(path, receipts):
    key, given, found = beside(path, "signing-key"), path.with_name("given"), path.with_name("found")
    public = public_hex(read_signing_key(key))
    assert [Writer(given, Kinds, each).public_key for each in (None, key)] == [None, public]
    shutil.copy(key, beside(found, "signing-key"))
    fill(given, "a", key)
    fill(found, "a")
    assert verify(given).public_key == verify(found).public_key == public
    assert not beside(given, "signing-key").exists()


def test_a_key_that_does_not_fit_is_named(path, receipts):
    fill(other := path.with_name("other"), "a")
    with pytest.raises(LedgerError, match=r"other\.signing-key is not the key"):
        fill(path, key=beside(other, "signing-key"))
    shutil.copy(beside(other, "signing-key"), beside(path, "signing-key"))
    with pytest.raises(LedgerError, match=r"jsonl\.signing-key is not the key"):
        fill(path)
    with pytest.raises(LedgerError, match="not an Ed25519"):
        read_signing_key(path)


@pytest.mark.parametrize("name", ["ledger", "public_key", "salt", "kind"])
def test_a_body_cannot_set_the_envelope(path, name):
    writer = Writer(path, Kinds)
    with writer.hold(), pytest.raises(ValueError, match="belong to the envelope"):
        writer.append("note", {name: "mine"}, {})


def test_a_second_writer_is_kept_out_until_the_first_is_done(path, monkeypatch):
    monkeypatch.setattr(lock, "TIMEOUT_SECONDS", 0.01)
    with Writer(path, Kinds).hold(), pytest.raises(LedgerError, match="has held the ledger"):
        fill(path)
    assert len(fill(path)) == 5


def test_the_lock_is_released_without_waiting_for_the_collector(path, monkeypatch):
    made, make = [], lock.FileLock

    def kept(*arguments, **options):
        made.append(make(*arguments, **options))
        return made[-1]

    monkeypatch.setattr(lock, "FileLock", kept)
    with pytest.raises(ZeroDivisionError), Writer(path, Kinds).hold():
        raise ZeroDivisionError
    assert [each.is_locked for each in made] == [False]


def test_a_file_system_without_locks_is_refused(path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    monkeypatch.setattr(lock, "TIMEOUT_SECONDS", 0.01)
    with pytest.raises(LedgerError, match="on a file system with locks"):
        fill(path)
    assert not path.exists()


def test_a_draft_that_a_crash_left_is_not_added_to(path):
    beside(path, "draft").write_bytes(b"half")
    replace_durably(path, b"whole")
    assert path.read_bytes() == b"whole"


def test_a_sync_of_a_folder_keeps_no_descriptor(path, monkeypatch):
    monkeypatch.setattr(os, "fsync", (synced := []).append)
    sync_folder(path.parent)
    with pytest.raises(OSError, match="Bad file descriptor"):
        os.fstat(*synced)


def test_a_ledger_that_is_not_started_has_nothing_to_mend(path):
    writer = Writer(path, Kinds)
    with writer.hold():
        assert writer.repair() is False


def test_half_a_first_line_leaves_entry_0_to_the_next_append(path, caplog):
    writer = Writer(path, Kinds)
    with writer.hold():
        writer.start()
    path.write_bytes(b'{"for')
    add(writer)
    assert kinds(path) == ["note"]
    assert [record.name for record in caplog.records] == ["ledger_store"]


@pytest.mark.parametrize(("unsigned", "half"), [(2, b""), (0, b'{"for'), (1, b'{"for')])
def test_a_recovery_says_what_it_mended(path, receipts, unsigned, half):
    beside(path, "head").write_bytes(Head.from_receipt(receipts[4 - unsigned]).to_bytes())
    edit_lines(path, lambda lines: [*lines, half])
    fill(path, "f")
    recovery = json.loads(path.read_bytes().splitlines()[5])
    assert (recovery["unsigned"], recovery["fragment"] is not None) == (unsigned, bool(half))
    assert verify(path).entries == 7


def test_a_writer_folds_each_entry_once(path, receipts):
    path.write_bytes(path.read_bytes().rstrip())
    writer = Writer(path, Kinds)
    add(writer)
    state = writer.state
    add(writer)
    fill(path, "f")
    add(writer)
    assert (writer.state is state, len(state)) == (True, 9)


def test_a_writer_that_read_a_log_without_its_last_line_end_follows_another_writer(path, receipts):
    path.write_bytes(path.read_bytes().rstrip())
    writer = Writer(path, Kinds)
    with writer.hold() as state:
        assert len(state) == 5
    fill(path, "f")
    add(writer)
    assert writer.state == ["note"] * 7


def test_entries_before_a_fault_are_not_counted_twice_once_it_is_mended(path, receipts):
    add(writer := Writer(path, Kinds))
    fill(path, "fg")
    whole = path.read_bytes()
    edit_lines(path, lambda lines: lines[:-1])
    with pytest.raises(VerificationError, match="missing"):
        add(writer)
    path.write_bytes(whole)
    add(writer)
    assert writer.state == ["note"] * 9


def test_evidence_that_is_stored_can_be_named_without_its_bytes(path, receipts):
    writer, digest = Writer(path, Kinds), sha256(b"evidence a")
    with writer.hold():
        assert writer.append("note", {}, {digest: None}).evidence == [digest]
    assert verify(path).entries == 6


def test_an_owners_statement_is_signed_with_the_ledgers_key(path, receipts):
    writer = Writer(path, Kinds)
    with writer.hold():
        signature = writer.sign(b"statement")
    assert signature == read_signing_key(beside(path, "signing-key")).sign(b"statement")
