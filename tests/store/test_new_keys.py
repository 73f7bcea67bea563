"""No key is overwritten or left where the agent can read it, and a link serves one person once."""

import stat

import pytest

from ledger_store import LedgerError, signer
from medagentrx import InputError
from medagentrx.store import invitations, new_keys


def test_a_key_is_never_written_over_a_file(tmp_path):
    (path := tmp_path / "lead.key").write_text("kept")
    for write in (new_keys.NewKey.made(path).write, lambda path: new_keys.recovery_key(path, tmp_path)):
        with pytest.raises(InputError, match="never overwritten"):
            write(path)
    assert path.read_text() == "kept"


def test_a_key_that_cannot_be_saved_is_an_error(tmp_path):
    path = tmp_path / "no folder" / "lead.key"
    with pytest.raises(InputError, match="Cannot write"):
        new_keys.NewKey.made(path).write(path)


def test_a_recovery_key_is_given_in_hex_or_made_outside_the_agents_folder(tmp_path):
    assert new_keys.recovery_key(f" {'AB' * 32}\n", tmp_path) == ("ab" * 32, None)
    with pytest.raises(InputError, match="agent's folder"):
        new_keys.recovery_key(tmp_path / "agent" / "recovery.key", tmp_path)


def test_a_token_takes_no_passphrase(tmp_path):
    with pytest.raises(InputError, match="PIN"):
        new_keys.NewKey.made(tmp_path / "key", encrypt=True, token="pkcs11:")


def test_a_typed_secret_is_not_empty_and_is_asked_again_once_forgotten(monkeypatch):
    typed = iter(["", "wrong", "right"])
    monkeypatch.setattr(signer, "_typed", {})
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("getpass.getpass", lambda _: next(typed))
    with pytest.raises(LedgerError, match="empty"):
        signer.secret("NOT_SET", "the PIN")
    assert [signer.secret("NOT_SET", "the PIN") for _ in range(2)] == ["wrong", "wrong"]
    signer.forget("the PIN")
    assert signer.secret("NOT_SET", "the PIN") == "right"


def test_a_new_link_ends_only_that_persons_earlier_one(tmp_path):
    links = invitations.Invitations(tmp_path / "ledger.jsonl")
    assert tmp_path / "ledger.jsonl.invitations" in vars(links).values(), "where a later release will look"
    first, other, second = (
        links.create(name, "origin", "Custodian", 1)[0] for name in ("Lead", "Officer", "lead")
    )
    assert [links.find(each).name for each in (other, second)] == ["Officer", "lead"]
    with pytest.raises(InputError, match="has been used"):
        links.find(first)
    assert [stat.S_IMODE(each.stat().st_mode) for each in tmp_path.iterdir()] == [0o700]


def test_a_link_counts_as_used_only_once_its_end_is_on_disk(tmp_path, monkeypatch):
    links, left = invitations.Invitations(tmp_path / "ledger.jsonl"), []
    secret, _ = links.create("Lead", "origin", "Custodian", 1)
    monkeypatch.setattr(invitations, "sync_folder", lambda folder: left.append([*folder.iterdir()]))
    links.use(secret)
    assert left == [[]]
    with pytest.raises(LedgerError, match="Cannot write"):
        links.use(secret)
