import contextlib
import random
import zipfile

import pytest

from ledger_store import LedgerError, VerificationError, reader, verify
from ledger_store.bundle import write_bundle
from ledger_store.entry import sha256
from tests.ledger_store.ledgers import beside, edit_lines, edited

EVIDENCE_C = f"ledger.jsonl.evidence/{sha256(b'evidence c')}"


def export(path, name="bundle.zip", evidence=True):
    with reader.reading(path) as source:
        write_bundle(source, path.with_name(name), evidence=evidence, extras={"README.txt": b"Hello"})
    return path.with_name(name)


def members(bundle):
    with zipfile.ZipFile(bundle) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def repack(bundle, change=lambda members: members.items(), compression=zipfile.ZIP_DEFLATED):
    changed = change(members(bundle))
    with zipfile.ZipFile(bundle, "w", compression) as archive:
        for name, data in changed:
            archive.writestr(name, data)
    return bundle


def test_a_bundle_verifies_packed_or_unpacked_and_holds_no_key(path, receipts):
    bundle = export(path, "without a suffix")
    assert verify(bundle, receipts=receipts) == verify(path, receipts=receipts)
    assert len(members(bundle)) == 8
    assert not any(b"PRIVATE KEY" in data for data in members(bundle).values())
    with zipfile.ZipFile(bundle) as archive:
        archive.extractall(path.with_name("unpacked"))
    assert verify(path.with_name("unpacked") / "ledger.jsonl") == verify(path)


def test_a_bundle_without_evidence_verifies_and_says_so(path, receipts):
    bundle = export(path, evidence=False)
    assert set(members(bundle)) == {"ledger.jsonl", "ledger.jsonl.head", "README.txt"}
    assert not verify(bundle).evidence_checked


def test_an_export_overwrites_nothing_and_leaves_nothing_when_it_fails(path, receipts):
    with pytest.raises(LedgerError, match="Choose another name"):
        export(path, path.name)
    assert verify(path).entries == 5
    (beside(path, "evidence") / sha256(b"evidence c")).write_bytes(b"other")
    with pytest.raises(VerificationError, match="was changed"):
        export(path)
    assert not path.with_name("bundle.zip").exists()


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: (m | {EVIDENCE_C: b"other"}).items(), "entry 2: .* was changed"),
        (lambda m: [item for item in m.items() if item[0] != EVIDENCE_C], "entry 2: .* is missing"),
        (lambda m: (m | {"ledger.jsonl": m["ledger.jsonl"].replace(b'"b"', b'"x"')}).items(), "entry 1 "),
        (lambda m: [("ledger.jsonl", b"what some tools would show"), *m.items()], "two files of one name"),
        (lambda m: [], "the head is missing"),
    ],
)
def test_a_changed_bundle_is_caught(path, receipts, change, message):
    with pytest.raises(VerificationError, match=message):
        verify(repack(export(path), change))


def test_a_true_bundle_appended_to_an_edited_log_does_not_vouch_for_it(path, receipts):
    packed = export(path).read_bytes()
    edit_lines(path, lambda lines: [*edited(2)(lines), packed])
    with pytest.raises(VerificationError, match="entry 2 "):
        verify(path)


@pytest.mark.parametrize("limit", ["MAX_EVIDENCE_BYTES", "MAX_BUNDLE_BYTES"])
def test_an_oversized_bundle_is_refused_before_it_is_unpacked(path, receipts, monkeypatch, limit):
    monkeypatch.setattr(reader, limit, 10_000)
    bundle = export(path)
    assert verify(bundle).entries == 5
    with pytest.raises(LedgerError, match="unpacks to more than"):
        verify(repack(bundle, lambda m: (m | {EVIDENCE_C: bytes(10_001)}).items()))


def test_a_line_without_end_is_not_read_into_memory(path, receipts):
    endless = repack(export(path), lambda m: (m | {"ledger.jsonl": bytes(40 << 20)}).items())
    with pytest.raises(VerificationError, match="entry 0 "):
        verify(endless)


def test_packing_that_cannot_be_unpacked_in_bounded_steps_is_refused(path, receipts):
    with pytest.raises(LedgerError, match="not packed as"):
        verify(repack(export(path), compression=zipfile.ZIP_BZIP2))


def test_a_bundle_with_any_byte_changed_verifies_alike_or_is_a_ledger_error(path, receipts):
    bundle, rng = export(path), random.Random(0)
    whole, before = bundle.read_bytes(), verify(bundle)
    for place in range(0, len(whole), 7):
        changed = bytearray(whole)
        changed[place] ^= rng.randrange(1, 256)
        bundle.write_bytes(changed)
        with contextlib.suppress(LedgerError):
            assert verify(bundle).last_hash == before.last_hash
    bundle.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(LedgerError, match="not a whole zip file"):
        verify(bundle)
