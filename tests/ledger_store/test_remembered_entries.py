"""The account's memory of a ledger: where it lies, and what a crash leaves of it."""

import os
from contextlib import contextmanager
from pathlib import Path

import pytest

from ledger_store import LedgerError, lock, memory
from ledger_store.entry import sha256
from ledger_store.memory import Memory, Seen, lines_of, state_folder
from tests.ledger_store.test_power_cut import Disk

FIRST, SECOND, THIRD = (Seen(seq, f"hash {seq}", "log", {"look": seq}) for seq in range(3))


@pytest.fixture
def remembered(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return Memory("study", "key")


def add(remembered, *entries):
    with remembered.held():
        remembered.add(entries)


def test_a_later_release_finds_the_memory_in_the_same_place(remembered, tmp_path, monkeypatch):
    assert remembered.path == tmp_path / "state/medagentrx/ledgers" / sha256(b"('study', 'key')")[:32]
    monkeypatch.setenv("XDG_STATE_HOME", "relative")
    assert state_folder() == Path.home() / ".local/state/medagentrx"


def test_an_account_without_a_home_is_told_what_to_set(monkeypatch):
    def homeless():
        raise RuntimeError

    monkeypatch.delenv("XDG_STATE_HOME")
    monkeypatch.setattr(Path, "home", homeless)
    with pytest.raises(LedgerError, match="no home"):
        state_folder()


def test_the_newest_is_the_last_whole_line_and_the_next_write_drops_half_of_one(remembered):
    assert remembered.newest() is None
    add(remembered, FIRST)
    assert remembered.newest() == FIRST
    add(remembered, SECOND, FIRST)
    with remembered.path.open("ab") as file:
        file.write(b'{"seq":9')
    assert (remembered.newest(), remembered.everything()) == (FIRST, [FIRST, SECOND])
    add(remembered, THIRD)
    assert (remembered.newest(), remembered.everything()) == (THIRD, [FIRST, SECOND, THIRD])


@pytest.mark.parametrize("left", [b"", b'{"seq":0'])
def test_a_crash_in_the_first_write_leaves_no_memory(remembered, left):
    with remembered.held():
        remembered.path.write_bytes(left)
    assert remembered.newest() is None
    add(remembered, FIRST)
    assert remembered.everything() == [FIRST]


def test_damage_is_not_taken_for_no_memory(remembered):
    add(remembered, FIRST)
    remembered.path.write_bytes(b"{}\n")
    with pytest.raises(LedgerError, match="is damaged"):
        remembered.newest()


def test_the_first_write_outlasts_a_power_cut_and_is_private(remembered, monkeypatch):
    with remembered.held():
        monkeypatch.setattr(os, "fsync", (disk := Disk(remembered.path)).sync)
        remembered.add([FIRST])
    assert disk.at_risk() == []
    own = (remembered.path, *remembered.path.parents[:2], remembered.path.with_suffix(".lock"))
    assert [path.stat().st_mode & 0o777 for path in own] == [0o600, 0o700, 0o700, 0o600]


def test_a_memory_that_cannot_be_written_stops_the_guard(remembered, tmp_path):
    with pytest.raises(LedgerError, match="Cannot write in"):
        remembered.add([FIRST])  # its folder is not there
    (tmp_path / "state").write_text("not a folder")
    with pytest.raises(LedgerError, match="Cannot write in"):
        add(remembered, FIRST)


def test_copies_of_a_ledger_share_one_lock(remembered, monkeypatch):
    held = []

    @contextmanager
    def noting(path):
        with lock.exclusive(path):
            held.append(path)
            yield
            held.remove(path)

    monkeypatch.setattr(memory, "exclusive", noting)
    with Memory("study", "key").held():
        assert held == [remembered.path.with_suffix(".lock")]


def test_an_entry_is_found_by_its_place_whatever_the_line_ends(path):
    path.write_bytes(b"a\r\nb\nc")
    assert list(lines_of(path, 0)) == [b"a", b"b", b"c"]
    assert [Seen(seq, sha256(b"b"), "", None).is_in(path) for seq in range(4)] == [False, True, False, False]
