"""Each thing that a reader refuses, alone and at its limit."""

import errno
import io
import json
import os
import shutil
import zipfile
from dataclasses import replace

import pytest

from ledger_store import LedgerError, VerificationError, chain, entry, lock, reader, verify
from ledger_store import bundle as bundling
from ledger_store.bundle import write_bundle
from ledger_store.chain import Position, Walk
from ledger_store.entry import NO_HASH, read_line, sha256
from ledger_store.head import Head, read_signing_key
from ledger_store.reader import Reader
from ledger_store.verification import verify_entries
from ledger_store.writer import Writer
from tests.ledger_store.ledgers import Kinds, add, beside, edit_lines, fill

ENVELOPE = {"format": 1, "seq": 0, "kind": "k", "recorded_at": "", "prev_hash": "0" * 64, "evidence": []}


def fault(path, why, **options):
    with pytest.raises(VerificationError, match=why) as caught:
        verify(path, **options)
    return caught.value.seq


def sign(path, **changes):
    """Put a head in place that the ledger's own key has signed, whatever it says."""
    head = replace(Head.from_bytes(beside(path, "head").read_bytes()), **changes)
    signature = read_signing_key(beside(path, "signing-key")).sign(head._message()).hex()
    beside(path, "head").write_bytes(replace(head, signature=signature).to_bytes())


def export(path):
    write_bundle(Reader(path), bundle := path.with_name("bundle.zip"), evidence=True, extras={})
    return bundle


def test_the_first_line_has_format_2_and_follows_a_hash_of_zeros(path, receipts):
    first = json.loads(path.read_bytes().splitlines()[0])
    assert (first["format"], first["prev_hash"], len(first["ledger"])) == (2, "0" * 64, 32)
    assert path.read_bytes().count(b'"public_key"') == 1


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"seq": True}, "no valid `seq`"),
        ({"kind": None}, "no valid `kind`"),
        ({"format": 3}, "has format 3"),
        ({"evidence": [1]}, "other than a SHA-256"),
        ({"evidence": ["a" * 64, "a" * 63]}, "other than a SHA-256"),
        ({"figure": float("nan")}, "not a whole line"),
    ],
)
def test_a_line_with_a_wrong_envelope_is_refused(changes, why):
    with pytest.raises(VerificationError, match=why):
        read_line(json.dumps(ENVELOPE | changes).encode(), 0)


@pytest.mark.parametrize("changes", [{"format": 2}, {"length": 5.0}, {"length": -1}])
def test_a_signed_head_must_still_be_of_this_format(path, receipts, changes):
    sign(path, **changes)
    assert fault(path, "head is damaged") is None


def test_entry_0_names_the_ledger_that_the_head_names(path, receipts):
    sign(path, ledger="another")
    assert fault(path, "names another ledger") == 0


def test_an_empty_head_signs_the_hash_of_zeros(path, receipts):
    path.write_bytes(b"")
    sign(path, length=0)
    assert fault(path, "not the one that the head signs") == 0
    empty = Head.signed(read_signing_key(beside(path, "signing-key")), "ledger", 0, NO_HASH)
    beside(path, "head").write_bytes(empty.to_bytes())
    assert verify(path).entries == 0


def test_a_wrong_link_in_the_first_line_is_blamed_on_it(path, receipts):
    path.write_bytes(path.read_bytes().replace(b"0" * 64, b"1" * 64))
    assert fault(path, "the link to it") == 0


def test_only_the_last_line_can_be_half_written(path, receipts):
    edit_lines(path, lambda lines: [*lines, b'{"for\n', b"mat"])
    assert fault(path, "not a whole line") == 5


def test_a_foreign_receipt_is_located(path, receipts):
    assert fault(path, "another ledger", receipts=fill(path.with_name("other.jsonl"), "abc")[2:]) == 2


def test_the_longest_line_that_is_written_is_the_longest_that_is_read(path, receipts, monkeypatch):
    add(Writer(path, Kinds), "x" * 999)
    longest = len(path.read_bytes().splitlines()[-1])
    for module in (entry, chain):
        monkeypatch.setattr(module, "MAX_LINE_BYTES", longest)
    add(Writer(path, Kinds), "x" * 999)
    with pytest.raises(LedgerError, match="over the limit"):
        add(Writer(path, Kinds), "x" * 1000)
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert verify(path).entries == 7
    monkeypatch.setattr(chain, "MAX_LINE_BYTES", longest - 3)
    assert fault(path, "not a whole line") == 5


def test_the_limits_stay_so_that_what_one_release_writes_another_reads():
    assert (entry.MAX_LINE_BYTES, reader.MAX_EVIDENCE_BYTES, reader.MAX_BUNDLE_BYTES) == (2**25, 2**31, 2**36)


def test_a_walk_starts_at_its_position_wherever_the_file_stands(path, receipts):
    log = io.BytesIO(path.read_bytes())
    walk = Walk(log, len(log.read()), Head.from_receipt(receipts[-1]), Position())
    assert [each.seq for each in walk] == [0, 1, 2, 3, 4]


def test_a_snapshot_holds_while_the_ledger_grows(path, receipts):
    snapshot = Reader(path).snapshot()
    fill(path, "f")
    assert [len(list(Reader(path).entries(each))) for each in (snapshot, None)] == [5, 6]


def test_each_verified_entry_is_handed_on(path, receipts):
    verify_entries(Reader(path), each=(kinds := Kinds()).apply)
    assert kinds == ["note"] * 5


def test_a_reader_waits_for_a_writer_and_leaves_no_lock_beside_a_copy(path, receipts, monkeypatch):
    monkeypatch.setattr(lock, "TIMEOUT_SECONDS", 0.01)
    with Writer(path, Kinds).hold(), pytest.raises(LedgerError, match="has held the ledger"):
        verify(path)
    beside(path, "lock").unlink()
    assert verify(path).entries == 5
    assert not beside(path, "lock").exists()


def test_evidence_is_given_only_under_its_own_hash(path, receipts):
    digest = sha256(b"evidence a")
    assert Reader(path).evidence(digest) == b"evidence a"
    (beside(path, "evidence") / digest).write_bytes(b"other")
    for name, why in [(digest, "was changed"), ("not a digest", "not the name of any evidence")]:
        with pytest.raises(VerificationError, match=why):
            Reader(path).evidence(name)


def test_a_file_is_closed_once_it_is_read(path, receipts):
    with Reader(path).open(".head", "the head") as file:
        assert not file.closed
    assert file.closed


def test_a_path_that_holds_no_ledger_is_named_for_what_it_is(path):
    path.with_name("empty.zip").touch()
    os.mkfifo(path.with_name("pipe.zip"))
    path.with_name("folder").mkdir()
    for name, why in [
        ("folder", "no ledger at"),
        ("empty.zip", "not a whole zip"),
        ("pipe.zip", "not a regular"),
    ]:
        with pytest.raises(LedgerError, match=why):
            verify(path.with_name(name))


def test_a_bundle_may_reach_its_limits(path, receipts, monkeypatch):
    with zipfile.ZipFile(bundle := export(path)) as archive:
        monkeypatch.setattr(reader, "MAX_BUNDLE_BYTES", sum(each.file_size for each in archive.infolist()))
    monkeypatch.setattr(reader, "MAX_EVIDENCE_BYTES", len(b"evidence a"))
    assert verify(bundle).entries == 5


def test_a_bundle_takes_members_beyond_the_plain_zip_limit(path, monkeypatch):
    add(Writer(path, Kinds), "x" * 2000, bytes(2000))
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1000)
    assert verify(export(path)).entries == 1


def test_a_member_that_cannot_be_opened_names_its_bundle(path, receipts):
    bundle = export(path)
    bundle.write_bytes(bundle.read_bytes().replace(b"PK\x03\x04", b"PK\x03\x05"))
    with pytest.raises(LedgerError, match=r"bundle\.zip: cannot read the head"):
        verify(bundle)


def test_a_member_that_fails_its_checksum_is_damage(path, receipts):
    with zipfile.ZipFile(bundle := path.with_name("bundle.zip"), "w") as archive:
        archive.write(beside(path, "head"), "ledger.jsonl.head")
    bundle.write_bytes(bundle.read_bytes().replace(b"format", b"Format"))
    assert fault(bundle, "damaged inside the bundle") is None


def test_an_export_to_a_full_disk_says_so_and_leaves_nothing(path, receipts, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(shutil, "copyfileobj", full)
    with pytest.raises(LedgerError, match="Free some space"):
        export(path)
    assert not path.with_name("bundle.zip").exists()


def test_an_export_closes_its_file_and_so_hears_of_a_late_failure(path, receipts, monkeypatch):
    class FailsOnClose(io.FileIO):
        def close(self):
            super().close()
            raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(bundling, "open", FailsOnClose, raising=False)
    with pytest.raises(LedgerError, match="quota exceeded"):
        export(path)


def test_an_error_reads_as_its_message_alone():
    assert str(VerificationError("entry 3 was edited", 3)) == "entry 3 was edited"
