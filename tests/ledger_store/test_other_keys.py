"""What another key signs shows nothing, and what a key's change leaves on disk keeps its form."""

import hmac
import json
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ledger_store import VerificationError, checkpoint
from ledger_store.files import Files
from ledger_store.head import Head
from ledger_store.verification import verify
from ledger_store.writer import Writer
from tests.ledger_store.ledgers import Kinds, beside, fill


def forged(receipt):
    head = Head.from_receipt(receipt)
    return Head.signed(Ed25519PrivateKey.generate(), head.ledger, head.length, head.last_hash)


def test_a_head_or_a_receipt_of_another_key_is_refused_even_for_one_entry(tmp_path):
    [receipt] = fill(path := tmp_path / "ledger.jsonl", "a")
    with pytest.raises(VerificationError, match="names another ledger or key"):
        verify(path, receipts=[forged(receipt).to_receipt()])
    beside(path, "head").write_bytes(forged(receipt).to_bytes())
    with pytest.raises(VerificationError, match="another key than the head"):
        verify(path)


@pytest.mark.parametrize("name", ["handover", "stamp"])
def test_a_body_cannot_hand_the_ledger_over_or_stamp_itself(tmp_path, name):
    with (
        (writer := Writer(tmp_path / "ledger.jsonl", Kinds)).hold(),
        pytest.raises(ValueError, match="envelope"),
    ):
        writer.append("note", {name: "x"}, {})


def test_a_stamp_and_a_waiting_key_keep_their_stored_form(tmp_path):
    with (writer := Writer(path := tmp_path / "ledger.jsonl", Kinds)).hold():
        entry = writer.append("note", {}, {}, stamp=lambda line: b"stamp")
    assert entry.fields["stamp"] == "c3RhbXA=" and Files(path).next_key == beside(path, "signing-key.next")


def test_a_checkpoint_without_keys_shows_only_how_far_the_ledger_had_come(tmp_path):
    header = f"{json.dumps([3, 'hash', 99, '0a', 'digest'])}\n".encode()
    (path := tmp_path / "checkpoint").write_bytes(
        checkpoint._tag(b"secret", header, b"state") + header + b"state"
    )
    found = checkpoint.Checkpoint.load(path, b"secret")
    assert (found.at.length, found.at.last_hash, found.digest, found.state) == (3, "hash", "", b"")


def test_a_token_gives_the_same_salts_in_every_release(tmp_path):
    writer = Writer(tmp_path / "ledger.jsonl", Kinds)
    writer._key = SimpleNamespace(sign=lambda message: message)
    assert writer._salt_secret() == hmac.digest(b"ledger salt", b"entry salt", "sha256")
