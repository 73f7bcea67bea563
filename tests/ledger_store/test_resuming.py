"""When a writer makes a checkpoint and starts from one, and the finer points of what a line may hold."""

import errno
import json
import os
from datetime import UTC, datetime

import pytest
import time_machine

from ledger_store import LedgerError, VerificationError, checkpoint, writer
from ledger_store.entry import read_line, sha256
from ledger_store.reader import Reader
from ledger_store.writer import Writer
from tests.ledger_store.ledgers import Kinds, add, beside, edit_lines, fill


class Marked:
    """Its state comes back in capitals, which shows the entries that were not read again."""

    def dumps(self, state):
        return json.dumps(state).encode()

    def loads(self, data):
        return Kinds(each.upper() for each in json.loads(data))


def skipped(path, codec=Marked):
    with Writer(path, Kinds, codec=codec and codec()).hold() as state:
        assert len(state) == len(path.read_bytes().splitlines())
        return state.count("NOTE")


@pytest.fixture(autouse=True)
def _often(monkeypatch):
    monkeypatch.setattr(writer, "CHECKPOINT_AFTER", 3)
    monkeypatch.setattr(checkpoint, "_CHUNK", 100)


def test_every_so_many_entries_earn_one_whoever_wrote_them(path):
    running, seen = Writer(path, Kinds, codec=Marked()), []
    for number in range(8):
        add(running if number != 4 else Writer(path, Kinds))
        seen.append(beside(path, "checkpoint").exists() and skipped_without_saving(path))
    assert seen == [False, False, False, 3, 3, 3, 6, 6]
    with running.hold() as state:
        assert state == ["note"] * 8, "a writer that is running never goes back to one"


def skipped_without_saving(path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "CHECKPOINT_AFTER", 99)
        return skipped(path)


def test_it_serves_for_a_whole_ledger_and_a_writer_goes_on_from_it(path, receipts):
    beside(path, "checkpoint.draft").write_text("left by a crash")
    assert [skipped(path), skipped(path), skipped(path, codec=None)] == [0, 5, 0]
    fill(path, "fgh")
    assert [skipped(path), skipped(path)] == [5, 8]


def test_one_whose_state_was_changed_is_passed_over(path, receipts):
    skipped(path)
    kept = beside(path, "checkpoint")
    kept.write_bytes(kept.read_bytes().replace(b'["note"', b'["open"'))
    assert skipped(path) == 0


def test_a_pipe_in_its_place_is_not_read_and_a_failure_to_save_stops_nothing(path, receipts):
    os.mkfifo(beside(path, "checkpoint"))
    beside(path, "checkpoint.draft").mkdir()
    assert skipped(path) == 0


def test_it_never_covers_an_entry_that_is_not_signed(path, receipts):
    head = beside(path, "head").read_bytes()
    fill(path, "f")
    signed = beside(path, "head").read_bytes()
    beside(path, "head").write_bytes(head)
    assert [is_signed for _, is_signed in Reader(path).written()] == [True] * 5 + [False]
    assert (skipped(path), beside(path, "checkpoint").exists()) == (0, False)
    beside(path, "head").write_bytes(signed)
    skipped(path)
    beside(path, "head").write_bytes(head)
    assert skipped(path) == 0


def test_a_ledger_behind_its_checkpoint_stops_a_writer_only_until_that_is_deleted(path, receipts):
    before = {each: each.read_bytes() for each in (path, beside(path, "head"))}
    fill(path, "f")
    skipped(path)
    for each, data in before.items():
        each.write_bytes(data)
    stopped = Writer(path, Kinds, codec=Marked())
    with pytest.raises(VerificationError, match="was made when it had 6 entries"):
        add(stopped)
    newer = beside(path, "checkpoint").read_bytes()
    beside(path, "checkpoint").unlink()
    add(stopped, "another")
    beside(path, "checkpoint").write_bytes(newer)
    with pytest.raises(VerificationError, match="is not the one that"):
        skipped(path)


def test_an_edit_before_it_is_found(path, receipts):
    skipped(path)
    edit_lines(path, lambda lines: [lines[0].replace(b'"note":"a"', b'"note":"z"'), *lines[1:]])
    with pytest.raises(VerificationError, match="was edited"):
        skipped(path)


def test_time_in_a_ledger_stands_still_while_the_clock_is_behind_it(path):
    for year in (2030, 2020, 2031):
        with time_machine.travel(datetime(year, 1, 1, tzinfo=UTC), tick=False):
            fill(path, "a")
    assert [entry.fields["recorded_at"][:4] for entry in Reader(path).entries()] == ["2030", "2030", "2031"]


@pytest.mark.parametrize("line_end", [b"\n", b""])
@pytest.mark.parametrize(
    ("lost", "message"), [(1, "is in the ledger and stands"), (2, "No answer was given")]
)
def test_a_line_that_lacks_only_its_line_end_stands(path, receipts, monkeypatch, line_end, lost, message):
    def short(log, data):
        with log.open("ab") as file:
            file.write(data[:-lost])
        raise OSError(errno.ENOSPC, "No space left on device")

    path.write_bytes(path.read_bytes()[:-1] + line_end)
    monkeypatch.setattr(writer, "append_durably", short)
    with pytest.raises(LedgerError, match=message):
        add(Writer(path, Kinds))
    assert len([*Reader(path).written()]) == 7 - lost


OLD, NEW = sha256(b"evidence a"), sha256(b"stand-in")


def line(**fields):
    envelope = {"format": 2, "seq": 0, "kind": "note", "recorded_at": "", "prev_hash": "", "evidence": []}
    return json.dumps(envelope | fields).encode()


@pytest.mark.parametrize(
    "wrong",
    [
        {"format": 1, "replaces": {OLD: NEW}},
        {"replaces": [OLD]},
        {"replaces": {"../a": NEW}},
        {"replaces": {OLD: "../a"}},
        {"evidence": ["../a"]},
    ],
)
def test_only_format_2_replaces_evidence_and_only_by_digests(wrong):
    assert (read_line(line(format=1), 0).replaces, read_line(line(replaces={OLD: NEW}), 0).replaces) == (
        {},
        {OLD: NEW},
    )
    with pytest.raises(VerificationError, match=r"no valid `replaces`|other than a SHA-256"):
        read_line(line(**wrong), 0)


def test_half_a_line_replaces_no_evidence_and_a_head_keeps_its_format(path, receipts):
    edit_lines(path, lambda lines: [*lines, b'{"replaces":{"' + OLD.encode()])
    assert (Reader(path).replaced(), receipts[0][:2]) == ({}, "1.")


def test_nobody_else_may_enter_a_ledgers_files(path, receipts):
    modes = [beside(path, name).stat().st_mode & 0o777 for name in ("head", "lock", "evidence")]
    assert modes == [0o600, 0o600, 0o700]
