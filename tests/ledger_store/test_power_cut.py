"""A killed process loses nothing that it wrote, so only a model of the disk shows a missing sync."""

import errno
import os
import weakref

import pytest

from ledger_store import LedgerError, verify
from ledger_store.entry import sha256
from ledger_store.head import public_hex, read_signing_key
from ledger_store.writer import Writer
from tests.ledger_store.ledgers import Kinds, add, beside, edit_lines
from tests.ledger_store.test_handover import hand_over

EVIDENCE = f".evidence/{sha256(b'labels')}"


class Disk:
    """A file's bytes outlast a power cut once it is synced, and its name once its folder is."""

    def __init__(self, log):
        self.log, self.kept, self.steps, self.failing = log, {}, [], None
        for path in self._paths():
            self._keep(path)

    def _paths(self):
        return [self.log.parent, *self.log.parent.rglob("*")]

    def _keep(self, path):
        # While it is open, its number cannot pass to a new file or folder.
        weakref.finalize(self, os.close, os.open(path, os.O_RDONLY))
        self.kept[path.stat().st_ino] = (
            {each.name: each.stat().st_ino for each in path.iterdir()} if path.is_dir() else path.read_bytes()
        )

    def at_risk(self):
        """What a power cut could take now, by what follows the log's name."""
        lost = []
        for path in sorted(self._paths()[1:]):
            name, node = str(path).removeprefix(str(self.log)) or "log", path.stat().st_ino
            if name == ".lock":
                continue
            if path.is_file() and self.kept.get(node) != path.read_bytes():
                lost.append(f"bytes of {name}")
            elif self.kept.get(path.parent.stat().st_ino, {}).get(path.name) != node:
                lost.append(f"name of {name}")
        return lost

    def sync(self, descriptor):
        self.steps.append(" and ".join(self.at_risk()))
        if self.steps[-1] == self.failing:
            self.failing = None
            raise OSError(errno.EIO, "Input/output error")
        self._keep(
            next(each for each in self._paths() if os.path.samestat(each.stat(), os.fstat(descriptor)))
        )


@pytest.fixture
def watch(path, monkeypatch):
    def start():
        monkeypatch.setattr(os, "fsync", (disk := Disk(path)).sync)
        return disk

    return start


def replaced(name):
    return [f"bytes of {name}.draft", f"name of {name}"]


def test_a_new_ledger_makes_each_step_durable_before_the_next(path, watch):
    disk = watch()
    add(Writer(path, Kinds), data=b"labels")
    assert disk.steps == [
        *replaced(".signing-key"),
        *replaced(".head"),
        "name of .evidence",
        *replaced(EVIDENCE),
        "bytes of log",
        "name of log",
        *replaced(".head"),
    ]
    assert disk.at_risk() == []


def test_an_append_syncs_the_evidence_then_the_line_then_the_head(path, receipts, watch):
    disk = watch()
    add(Writer(path, Kinds), data=b"labels")
    assert disk.steps == [*replaced(EVIDENCE), "bytes of log", *replaced(".head")]
    assert disk.at_risk() == []


def test_half_a_line_is_safe_elsewhere_before_the_log_is_cut(path, receipts, watch):
    edit_lines(path, lambda lines: [*lines, b'{"for'])
    disk, writer = watch(), Writer(path, Kinds)
    with writer.hold():
        assert (writer.repair(), writer.repair()) == (True, False)
    aside = ".fragment-5-" + sha256(b'{"for')[:8]
    assert disk.steps == [*replaced(aside), "bytes of log", *replaced(".head")]
    assert disk.at_risk() == []


def test_an_entry_whose_head_is_in_place_is_told_though_the_last_sync_fails(path, receipts, watch):
    watch().failing = "name of .head"
    assert verify(path, receipts=[add(Writer(path, Kinds))]).entries == 6


def test_nothing_is_written_under_a_first_head_that_may_not_last(path, watch):
    watch().failing = "name of .head"
    with pytest.raises(LedgerError, match="No answer was given"):
        add(Writer(path, Kinds))
    assert not path.exists()


def test_no_receipt_is_given_for_an_entry_that_has_no_head(path, receipts, watch):
    watch().failing = "bytes of .head.draft"
    writer = Writer(path, Kinds)
    with pytest.raises(LedgerError, match="stands, but it is not signed yet"):
        add(writer)
    with writer.hold():
        receipt = writer.receipt(6, sha256(path.read_bytes().splitlines()[5]))
    assert verify(path, receipts=[receipt]).entries == 7
    assert not beside(path, "head.draft").exists()


def test_evidence_that_a_failed_append_left_is_durable_before_an_entry_names_it(path, receipts, watch):
    disk = watch()
    disk.failing = f"name of {EVIDENCE}"
    with pytest.raises(LedgerError):
        add(Writer(path, Kinds), data=b"labels")
    add(Writer(path, Kinds), data=b"labels")
    assert disk.at_risk() == []


def test_a_writer_that_lives_on_makes_durable_what_its_own_failed_append_left(path, receipts, watch):
    disk, writer = watch(), Writer(path, Kinds)
    add(writer, data=b"scores")
    disk.failing = f"name of {EVIDENCE}"
    with pytest.raises(LedgerError):
        add(writer, data=b"labels")
    with writer.hold():
        writer.append("note", {}, {sha256(b"labels"): None, sha256(b"scores"): None})
    assert disk.at_risk() == []


def test_the_evidence_that_was_last_named_is_not_synced_again(path, receipts, watch):
    writer = Writer(path, Kinds)
    add(writer, data=b"labels")
    add(writer)
    disk = watch()
    add(writer, data=b"labels")
    assert disk.steps == ["bytes of log", *replaced(".head")]


def test_a_new_key_is_durable_in_the_old_ones_place(path, receipts, watch):
    disk = watch()
    new = hand_over(path)
    assert disk.at_risk() == [] and not beside(path, "signing-key.next").exists()
    assert public_hex(read_signing_key(beside(path, "signing-key"))) == public_hex(new)
