import errno
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ledger_store import LedgerError, VerificationError, lock, verify
from ledger_store import writer as writer_module
from ledger_store.entry import sha256
from ledger_store.head import Head
from ledger_store.writer import Writer
from tests.ledger_store.ledgers import Kinds, add, beside, edit_lines, fill, kinds

OPENING = """
import sys
from pathlib import Path
from ledger_store.writer import Writer
from tests.ledger_store.ledgers import Kinds, add
writer = Writer(Path(sys.argv[1]), Kinds)
"""


def process(path, script):
    command, pipe = [sys.executable, "-c", OPENING + script, path], subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=Path(__file__).parents[2])


def test_only_the_owner_can_read_a_ledgers_files(path, receipts):
    files = list(path.parent.rglob("*"))
    assert len(files) == 10
    assert not [file for file in files if file.stat().st_mode & 0o077]


def test_evidence_is_stored_once_and_must_be_there_to_be_named(path, receipts):
    fill(path, "aa")
    assert len(list(beside(path, "evidence").iterdir())) == 5
    writer = Writer(path, Kinds)
    with writer.hold(), pytest.raises(LedgerError, match="could not be replayed"):
        writer.append("note", {}, {sha256(b"never stored"): None})
    assert verify(path).entries == 7


@pytest.mark.parametrize("body", [{"seq": 0}, {"salt": ""}, {"x": float("nan")}])
def test_a_body_that_would_spoil_the_log_is_not_written(path, receipts, body):
    writer = Writer(path, Kinds)
    with writer.hold(), pytest.raises(ValueError):
        writer.append("note", body, {})
    assert verify(path).entries == 5


def test_half_a_line_is_kept_aside_and_reported(path, receipts, caplog):
    edit_lines(path, lambda lines: [*lines, b'{"format":1,"se'])
    with pytest.raises(VerificationError, match="half a line"):
        verify(path)
    fill(path, "f")
    assert kinds(path) == ["note"] * 5 + ["recovery", "note"]
    aside = json.loads(path.read_bytes().splitlines()[5])["fragment"]
    assert path.with_name(aside).read_bytes() == b'{"format":1,"se'
    assert aside in caplog.text
    assert verify(path, receipts=receipts).entries == 7


def test_entries_that_a_crash_left_unsigned_still_count(path, receipts):
    beside(path, "head").write_bytes(Head.from_receipt(receipts[2]).to_bytes())
    with pytest.raises(VerificationError, match="entry 3 is past the signed head"):
        verify(path)
    fill(path, "f")
    assert kinds(path) == ["note"] * 5 + ["recovery", "note"]
    assert verify(path, receipts=receipts).entries == 7


def test_an_entry_added_without_the_key_is_never_signed(path, receipts):
    last = path.read_bytes().splitlines()[-1]
    forged = json.loads(last) | {"seq": 5, "prev_hash": sha256(last)}
    edit_lines(path, lambda lines: [*lines, json.dumps(forged, separators=(",", ":")).encode() + b"\n"])
    with pytest.raises(VerificationError, match="entry 5 was not written with the ledger's key"):
        fill(path)


@pytest.mark.parametrize(("notes", "message"), [("", "rolled back"), ("xyz", "replaced")])
def test_a_running_writer_notices_a_rollback_or_a_rewrite(path, receipts, notes, message):
    running = Writer(path, Kinds)
    add(running)
    edit_lines(path, lambda lines: lines[:3])
    beside(path, "head").write_bytes(Head.from_receipt(receipts[2]).to_bytes())
    fill(path, notes)
    for _ in range(2):
        with pytest.raises(VerificationError, match=message):
            add(running)


def test_a_wrong_or_lost_signing_key_names_the_remedy(path, receipts):
    fill(other := path.with_name("other.jsonl"), "a")
    with pytest.raises(LedgerError, match="Pass the ledger's own key"):
        fill(path, key=beside(other, "signing-key"))
    beside(path, "signing-key").unlink()
    with pytest.raises(LedgerError, match="Restore it from a backup"):
        fill(path)


def test_nothing_is_appended_after_a_failed_write_until_the_log_is_read_again(path, receipts, monkeypatch):
    def fill_the_disk(log, data):
        log.write_bytes(log.read_bytes() + data[:40])
        raise OSError(errno.ENOSPC, "No space left on device")

    writer = Writer(path, Kinds)
    with writer.hold():
        with monkeypatch.context() as patch, pytest.raises(OSError):
            patch.setattr(writer_module, "append_durably", fill_the_disk)
            writer.append("note", {}, {})
        with pytest.raises(LedgerError, match="Try again"):
            writer.append("note", {}, {})
    add(writer)
    assert writer.state == ["note"] * 5 + ["recovery", "note"]
    assert verify(path).entries == 7


def test_a_fold_that_was_interrupted_is_made_anew(path, receipts, monkeypatch):
    writer = Writer(path, Kinds)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError), writer.hold() as state:
        patch.setattr(state, "apply", lambda entry: (state.append("half applied"), 1 / 0))
        writer.append("note", {}, {})
    add(writer)
    assert writer.state == ["note"] * 6 + ["recovery", "note"]


def test_threads_leave_one_chain_and_a_reader_sees_no_half_append(path, receipts):
    writers = [Writer(path, Kinds), Writer(path, Kinds)]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda i: add(writers[i % 2]) if i % 3 else verify(path), range(60)))
    assert verify(path, receipts=[each for each in results if isinstance(each, str)]).entries == 45


def test_processes_that_race_to_start_a_ledger_leave_one_chain(path):
    racers = [
        process(path, "print(flush=True); input()\nfor _ in range(10): print(add(writer))") for _ in range(4)
    ]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        print(file=racer.stdin, flush=True)
    receipts = {line for racer in racers for line in racer.communicate()[0].split()}
    assert verify(path, receipts=receipts).entries == len(receipts) == 40


def test_a_killed_process_leaves_no_lock(path, receipts, monkeypatch):
    with process(path, "with writer.hold(): print('held', flush=True); input()") as holder:
        assert holder.stdout.readline() == "held\n"
        monkeypatch.setattr(lock, "TIMEOUT_SECONDS", 0.05)
        with pytest.raises(LedgerError, match="another process has held the ledger"):
            fill(path, "f")
        holder.kill()
    fill(path, "f")
    assert verify(path).entries == 6


@pytest.mark.parametrize("log", [b"{", b"{}\n"])
def test_a_log_alone_forbids_a_fresh_start(path, log):
    path.write_bytes(log)
    with pytest.raises(LedgerError, match="head"):
        add(Writer(path, Kinds))
    assert path.read_bytes() == log
