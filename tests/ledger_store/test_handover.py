"""A ledger passes from key to key, and its first public key vouches for all of them."""

import json
import os
import re
import shutil
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import count

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ledger_store import LedgerError, VerificationError, verify
from ledger_store.entry import sha256
from ledger_store.handover import Handover, Keys
from ledger_store.head import Head, private_pem, public_hex, read_signing_key
from ledger_store.reader import Reader
from ledger_store.writer import Writer
from tests.ledger_store.ledgers import Kinds, add, beside, fill, kinds
from tests.ledger_store.test_documented_format import independent

new_key = Ed25519PrivateKey.generate


class Killed(BaseException):
    pass


def hand_over(path, recovery=None, new=None):
    new, writer = new or new_key(), Writer(path, Kinds)
    with writer.hold(key_is_lost=recovery is not None):
        writer.hand_over("key", {}, new, private_pem(new), recovery)
    return new


def name_recovery_key(path):
    recovery, writer = new_key(), Writer(path, Kinds)
    with writer.hold():
        writer.append("note", {}, {}, recovery_key=public_hex(recovery))
    return recovery


def forge(path, signer, handover=None):
    """Append an entry and sign the head, as someone with a key and code of their own could."""
    head, lines = Head.from_bytes(beside(path, "head").read_bytes()), path.read_bytes().splitlines()
    entry = json.loads(lines[1]) | {"seq": len(lines), "prev_hash": sha256(lines[-1])}
    if handover:
        entry["handover"] = asdict(handover((head.ledger, entry["seq"], entry["prev_hash"])))
    path.write_bytes(b"\n".join((*lines, line := json.dumps(entry).encode(), b"")))
    beside(path, "head").write_bytes(
        Head.signed(signer, head.ledger, len(lines) + 1, sha256(line)).to_bytes()
    )


def test_any_key_of_the_line_verifies_all_entries_and_receipts(path, receipts):
    first, recovery = verify(path).public_key, name_recovery_key(path)
    second = hand_over(path)
    receipts += fill(path, "f")
    beside(path, "signing-key").unlink()
    third = hand_over(path, recovery)
    receipts += fill(path, "g")
    later = public_hex(second), public_hex(third)
    for key in (first, *later):
        found = verify(path, public_key=key, receipts=receipts)
        assert (found.entries, found.public_key, found.later_keys) == (10, first, later)
    for stranger in (new_key(), recovery):
        with pytest.raises(VerificationError, match="not by the key you gave"):
            verify(path, public_key=public_hex(stranger))
    assert independent(path, *receipts).stdout == f"10 entries, signed by {first}\n"
    assert [each.name for each in path.parent.glob("*key*")] == ["ledger.jsonl.signing-key"]


def test_a_retired_key_signs_no_entry_head_or_receipt(path, receipts):
    old = read_signing_key(kept := shutil.copy(beside(path, "signing-key"), path.with_name("old")))
    running = Writer(path, Kinds)
    add(running)
    new = hand_over(path)
    last = Head.from_receipt(add(running))
    assert last.public_key == public_hex(new)
    with pytest.raises(LedgerError, match="was retired in entry 6"):
        fill(path, key=kept)
    with pytest.raises(VerificationError, match="from a key that entry 6 retired"):
        verify(path, receipts=[Head.signed(old, last.ledger, last.length, last.last_hash).to_receipt()])
    with pytest.raises(LedgerError, match="has signed before"):
        hand_over(path, new=old)
    forge(path, old)
    with pytest.raises(VerificationError, match="signed by a key that entry 6 retired"):
        verify(path)
    assert "AssertionError" in independent(path).stderr


@pytest.mark.parametrize(
    "fault",
    ["no handover", "stranger", "retired", "old recovery key", "unaccepted", "elsewhere", "takes over"],
)
def test_a_handover_without_the_right_to_it_fails(path, receipts, fault):
    old, former = read_signing_key(beside(path, "signing-key")), name_recovery_key(path)
    recovery, current, thief = name_recovery_key(path), hand_over(path), new_key()
    keys = Reader(path).keys()

    def handover(place):
        signer = {"stranger": thief, "retired": old, "old recovery key": former, "takes over": recovery}
        named = public_hex(new_key()) if fault == "takes over" else keys.recovery
        place = (place[0], place[1], "1" * 64) if fault == "elsewhere" else place
        made = keys.next(place, signer.get(fault, current), thief, named)
        return replace(made, acceptance=made.signature) if fault == "unaccepted" else made

    forge(path, thief, None if fault == "no handover" else handover)
    with pytest.raises(VerificationError, match="hand"):
        verify(path)
    assert re.search("AssertionError|InvalidSignature", independent(path).stderr)


def test_a_thiefs_fork_passes_the_stolen_key_but_no_later_key_or_receipt(path, receipts, tmp_path_factory):
    first = verify(path).public_key
    fork = shutil.copytree(path.parent, tmp_path_factory.mktemp("thief") / "copy") / path.name
    second, receipt = hand_over(path), fill(path, "f")[0]
    hand_over(fork)
    fill(fork, "x")
    assert verify(fork, public_key=first).entries == 7
    for known in ({"public_key": public_hex(second)}, {"receipts": [receipt]}):
        with pytest.raises(VerificationError):
            verify(fork, **known)


def test_nobody_can_pass_a_ledger_through_a_key_that_is_not_theirs():
    own, trusted = new_key(), public_hex(new_key())
    through = Handover("x", 1, "0" * 64, public_hex(own), trusted, public_hex(new_key()), public_hex(own))
    with pytest.raises(ValueError, match="signatures do not match"):
        Keys.from_json(public_hex(own), [asdict(through.signed(own, own))])


@pytest.mark.parametrize("lost", [False, True])
def test_a_kill_at_any_write_loses_nothing(path, receipts, tmp_path_factory, monkeypatch, lost):
    first, recovery, ends = verify(path).public_key, name_recovery_key(path), set()
    if lost:
        beside(path, "signing-key").unlink()
    for last in count():
        log, steps = (
            shutil.copytree(path.parent, tmp_path_factory.mktemp("kill") / "copy") / path.name,
            count(),
        )

        def killing(real, steps=steps, last=last):
            def step(*arguments):
                if next(steps) == last:
                    raise Killed
                return real(*arguments)

            return step

        with monkeypatch.context() as patched, suppress(Killed):
            for name in ("fsync", "replace"):
                patched.setattr(os, name, killing(getattr(os, name)))
            hand_over(log, recovery if lost else None)
            break
        ends.add(written := b'"kind":"key"' in log.read_bytes())
        if lost and not written:
            hand_over(log, recovery)
        receipt = add(Writer(log, Kinds))
        found = verify(log, public_key=first, receipts=[*receipts, receipt])
        assert public_hex(read_signing_key(beside(log, "signing-key"))) == (first, *found.later_keys)[-1]
        assert len(found.later_keys) == (lost or written)
    assert ends == {False, True} and last >= 9


def test_half_a_handover_leaves_the_old_key_in_force(path, receipts):
    before = {name: beside(path, name).read_bytes() for name in ("head", "signing-key")}
    hand_over(path)
    beside(path, "signing-key").rename(beside(path, "signing-key.next"))
    for name, content in before.items():
        beside(path, name).write_bytes(content)
    path.write_bytes(path.read_bytes()[:-200])
    add(Writer(path, Kinds))
    assert (verify(path).later_keys, kinds(path)[-2:]) == ((), ["recovery", "note"])
    hand_over(path)
    assert len(verify(path).later_keys) == 1


def test_the_recovery_key_signs_no_line_that_nobody_vouches_for(path, receipts):
    recovery, head = name_recovery_key(path), beside(path, "head").read_bytes()
    forge(path, new_key())
    beside(path, "head").write_bytes(head)
    beside(path, "signing-key").unlink()
    forged = path.read_bytes().splitlines()[-1]
    hand_over(path, recovery)
    assert verify(path).entries == 7 and forged not in path.read_bytes()
    assert [each.read_bytes() for each in path.parent.glob("*.fragment-*")] == [forged + b"\n"]


def test_a_checkpoint_keeps_the_keys(path, monkeypatch):
    class Codec:
        def dumps(self, state):
            return json.dumps(state).encode()

        def loads(self, data):
            return Kinds(["resumed", *json.loads(data)])

    monkeypatch.setattr("ledger_store.writer.CHECKPOINT_AFTER", 2)
    fill(path)
    first, recovery = verify(path).public_key, name_recovery_key(path)
    second = hand_over(path)
    add(Writer(path, Kinds, codec=Codec()))
    with (writer := Writer(path, Kinds, codec=Codec())).hold() as state:
        assert state[0] == "resumed"
        assert (writer.keys.signers, writer.keys.recovery) == (
            (first, public_hex(second)),
            public_hex(recovery),
        )


@pytest.mark.parametrize(
    ("place", "by", "new", "recovery", "fault"),
    [
        (("x", 5), "second", "third", "safe", "does not follow"),
        (("y", 6), "second", "third", "safe", "does not follow"),
        (("x", 6), "safe", "second", "safe", "has signed before"),
        (("x", 6), "second", "third", "first", "names a signing key"),
        (("x", 6), "second", "third", "third", "names a signing key"),
    ],
)
def test_a_well_signed_handover_must_still_follow_the_rules(place, by, new, recovery, fault):
    key = {name: new_key() for name in ("first", "second", "third", "safe")}
    keys = Keys(public_hex(key["first"]))
    keys = keys.then(keys.next(("x", 5, "0" * 64), key["first"], key["second"], public_hex(key["safe"])))
    with pytest.raises(ValueError, match=fault):
        keys.then(keys.next((*place, "0" * 64), key[by], key[new], public_hex(key[recovery])))


@pytest.mark.parametrize("recovery", ["", "A" * 64, f"{'a' * 64}\n{'b' * 64}"])
def test_a_handover_names_a_key_in_one_spelling_only(recovery):
    own = new_key()
    made = Keys(public_hex(own)).next(("x", 1, "0" * 64), own, own, recovery)
    with pytest.raises(ValueError, match="damaged"):
        Handover.checked(asdict(made))


def test_even_the_recovery_key_hands_over_only_from_the_key_in_force():
    own, safe, stranger = new_key(), new_key(), new_key()
    keys = Keys(public_hex(own))
    keys = keys.then(keys.next(("x", 1, "0" * 64), own, own, public_hex(safe)))
    with pytest.raises(ValueError, match="neither"):
        keys.then(Keys(public_hex(stranger)).next(("x", 2, "0" * 64), safe, new_key(), public_hex(safe)))


def test_a_handover_counts_entries_in_whole_numbers():
    own = new_key()
    with pytest.raises(ValueError, match="damaged"):
        Handover.checked(asdict(Keys(public_hex(own)).next(("x", "1", "0" * 64), own, own, None)))


def test_a_key_that_its_owner_keeps_leaves_no_retired_key_beside_the_ledger(path, receipts):
    writer, new = Writer(path, Kinds), new_key()
    with writer.hold():
        writer.hand_over("key", {}, new, None)
    assert not writer.files.signing_key.exists()
    assert verify(path).entries == len(path.read_bytes().splitlines())


def test_a_handover_that_no_replay_would_take_is_not_written(path, receipts):
    recovery, before, writer = name_recovery_key(path), path.read_bytes(), Writer(path, Kinds)
    with writer.hold(), pytest.raises(LedgerError, match="Nothing was written"):
        writer.hand_over("key", {}, recovery, private_pem(recovery))
    assert path.read_bytes() == before


def test_naming_the_same_recovery_key_again_is_no_handover(path, receipts):
    recovery, writer = public_hex(name_recovery_key(path)), Writer(path, Kinds)
    with writer.hold():
        assert "handover" not in writer.append("note", {}, {}, recovery_key=recovery).fields
        writer.append("note", {}, {}, recovery_key="")
        assert writer.keys.recovery is None


def test_a_receipt_is_of_the_entries_that_were_asked_for(path, receipts):
    writer = Writer(path, Kinds)
    with writer.hold():
        first, last = (writer.append("note", {}, {}) for _ in range(2))
        given = [Head.from_receipt(writer.receipt(each.seq + 1, each.hash)) for each in (first, last)]
    assert [each.last_hash for each in given] == [first.hash, last.hash]


def test_a_torn_line_is_accounted_for_before_a_handover(path, receipts):
    with path.open("ab") as log:
        log.write(b'{"seq":')
    hand_over(path)
    assert kinds(path)[-2:] == ["recovery", "key"]


def test_a_handover_from_a_key_kept_elsewhere_deletes_no_file(path, receipts, tmp_path):
    beside_it = Writer(path, Kinds).files.signing_key
    writer = Writer(path, Kinds, signing_key=shutil.copy(beside_it, tmp_path / "kept.key"))
    with writer.hold():
        writer.hand_over("key", {}, new_key(), None)
    assert beside_it.exists() and (tmp_path / "kept.key").exists()


def test_a_key_that_waits_beside_the_ledger_serves_no_writer_who_named_another(path, receipts, tmp_path):
    beside(path, "signing-key").rename(beside(path, "signing-key.next"))
    (wrong := tmp_path / "wrong").write_bytes(private_pem(new_key()))
    with pytest.raises(LedgerError, match="is not the key that signs"):
        add(Writer(path, Kinds, wrong))


def test_a_torn_key_that_waits_does_not_stop_the_key_in_force(path, receipts):
    beside(path, "signing-key.next").write_bytes(b"-----BEGIN")
    add(Writer(path, Kinds))
    assert verify(path).entries == 6


def test_a_writer_goes_on_with_the_key_beside_the_ledger_after_one_kept_elsewhere(tmp_path):
    (key := tmp_path / "elsewhere").write_bytes(private_pem(new_key()))
    fill(path := tmp_path / "ledger.jsonl", "a", key)
    with (writer := Writer(path, Kinds, key)).hold():
        writer.hand_over("key", {}, new := new_key(), private_pem(new), None)
    add(writer), hand_over(path), add(writer)
    assert verify(path).entries == 5


def test_with_the_key_at_hand_a_line_past_the_head_is_not_set_aside(path, receipts):
    head = beside(path, "head").read_bytes()
    fill(path, "f")
    beside(path, "head").write_bytes(head)
    with path.open("ab") as log:
        log.write(b'{"torn')
    with (writer := Writer(path, Kinds)).hold(key_is_lost=True) as state:
        assert (len(state), writer.unsigned, writer.can_sign) == (6, b"", True)


def test_without_the_key_a_line_past_the_head_stops_all_but_a_recovery(path, receipts):
    head = beside(path, "head").read_bytes()
    fill(path, "f")
    beside(path, "head").write_bytes(head)
    beside(path, "signing-key").unlink()
    with pytest.raises(LedgerError, match="signing-key"):
        kinds(path)


@pytest.mark.parametrize("lives_on", [False, True])
def test_a_handover_with_no_head_to_a_key_that_is_lost_is_set_aside(path, receipts, lives_on):
    name_recovery_key(path)
    add(writer := Writer(path, Kinds))
    before = {each: beside(path, each).read_bytes() for each in ("head", "signing-key")}
    hand_over(path)
    for each, data in before.items():
        beside(path, each).write_bytes(data)
    with (writer := writer if lives_on else Writer(path, Kinds)).hold(key_is_lost=True) as state:
        assert (len(state), writer.can_sign) == (7, False)
        assert writer.unsigned == path.read_bytes().splitlines(keepends=True)[-1]


@pytest.mark.parametrize("retired", [False, True])
def test_a_lost_key_is_replaced_by_one_that_its_owner_keeps(path, receipts, tmp_path, retired):
    recovery, old = name_recovery_key(path), shutil.copy(beside(path, "signing-key"), tmp_path / "old")
    hand_over(path)
    beside(path, "signing-key").unlink()
    with (writer := Writer(path, Kinds, old if retired else None)).hold(key_is_lost=True):
        assert not writer.can_sign
        writer.hand_over("key", {}, new := new_key(), None, recovery)
    assert verify(path).later_keys[-1] == public_hex(new)
