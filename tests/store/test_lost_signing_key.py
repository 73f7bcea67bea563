"""With the signing key lost, nothing shows who wrote the lines after the head."""

import shutil

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ledger_store import LedgerError
from ledger_store.files import Files
from ledger_store.head import public_hex
from medagentrx.protocol.records import KeyChange
from medagentrx.protocol.revisions import adopt
from medagentrx.store import memory, names, tidying
from medagentrx.store.ledger import Ledger
from medagentrx.store.new_keys import NewKey
from tests.protocol.books import TODAY
from tests.protocol.test_fold import planned
from tests.store.test_ledger_files import NOTE

RECOVERY = Ed25519PrivateKey.generate()
PLAN = planned(recovery_key=public_hex(RECOVERY))


def note(ledger, times=1):
    with ledger.hold(PLAN) as state:
        for _ in range(times):
            ledger.append(NOTE)
    return state


def recover(path):
    with (ledger := Ledger(path)).held(recovering=True, key_is_lost=True):
        made = NewKey.made(Files(path).signing_key)
        change = KeyChange("Custodian", "Lost.", TODAY, True)
        return ledger, ledger.hand_over(change, made.signer, made.file, RECOVERY)


def crash(path, lines, monkeypatch):
    """So many entries reach the log, and neither the head nor the account's memory."""
    files = Files(path)
    note(Ledger(path))
    head = files.head.read_bytes()
    with monkeypatch.context() as patched:
        patched.setattr(memory, "remember", lambda *_: None)
        state = note(Ledger(path), lines)
    files.head.write_bytes(head)
    files.signing_key.unlink()
    return state


@pytest.mark.parametrize("lines", [0, 1, 3])
@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
def test_they_are_set_aside_and_count_as_lost(tmp_path, monkeypatch, lines, ending):
    state = crash(path := tmp_path / "ledger.jsonl", lines, monkeypatch)
    path.write_bytes(path.read_bytes().replace(b"\n", ending))
    ledger, recorded = recover(path)
    assert (recorded.seq, recorded.record.set_aside) == (2, lines)
    assert [each.entry for each in memory.lost(state, path)] == [*range(2, 2 + lines)]
    if lines:
        with pytest.raises(LedgerError, match="is behind"):
            note(ledger)
    else:
        assert note(ledger).at[0] == 3


def test_a_line_that_is_no_entry_does_not_stop_a_recovery(tmp_path, monkeypatch):
    crash(path := tmp_path / "ledger.jsonl", 1, monkeypatch)
    path.write_bytes(path.read_bytes() + b"no entry\n")
    assert recover(path)[1].record.set_aside == 2


def test_a_backup_that_is_behind_stays_so_and_needs_no_key_for_its_replies_or_an_erasure(
    tmp_path, monkeypatch
):
    path = tmp_path / "study" / "ledger.jsonl"
    crash(path, 1, monkeypatch)
    backup = shutil.copytree(path.parent, tmp_path / "backup")
    ledger, _ = recover(path)
    with ledger.held(recovering=True) as state:
        memory.remember(memory.memory_of(state), path, state.at)
    newest = memory.memory_of(state).newest()
    shutil.rmtree(path.parent)
    shutil.copytree(backup, path.parent)
    names.cache(path).mkdir()
    names.replies(path).touch()
    tidying.marker(path).touch()
    recover(path)
    assert memory.memory_of(state).newest() == newest and tidying.marker(path).exists()


def test_a_revision_that_drops_the_recovery_key_ends_its_power(tmp_path):
    with (ledger := Ledger(tmp_path / "ledger.jsonl")).hold(PLAN) as state:
        assert state.keys.recovery == public_hex(RECOVERY)
        ledger.append(adopt(state, planned(plan={"id": "TEST", "revision": 2})))
    assert state.keys.recovery is None


def test_a_ledger_that_is_due_a_checkpoint_can_be_recovered(tmp_path, monkeypatch):
    crash(path := tmp_path / "ledger.jsonl", 0, monkeypatch)
    monkeypatch.setattr("ledger_store.writer.CHECKPOINT_AFTER", 1)
    assert recover(path)[1].record.recovered


def test_a_repair_without_the_key_cuts_nothing_off(tmp_path, monkeypatch):
    crash(path := tmp_path / "ledger.jsonl", 1, monkeypatch)
    before = path.read_bytes()
    with pytest.raises(LedgerError):
        Ledger(path).repair()
    assert path.read_bytes() == before


def test_an_account_that_has_never_seen_a_ledger_can_mend_its_torn_line(tmp_path, monkeypatch):
    note(Ledger(path := tmp_path / "ledger.jsonl"))
    path.write_bytes(path.read_bytes() + b'{"seq":')
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another account"))
    assert Ledger(path).repair()
