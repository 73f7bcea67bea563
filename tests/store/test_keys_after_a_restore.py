"""A backup may hold a key that a lost entry retired."""

from types import SimpleNamespace
from unittest import mock

import pytest

from medagentrx.protocol.records import Cost, KeyChange
from medagentrx.store import recovery
from tests.protocol.books import TODAY
from tests.store.test_ledger_files import write

ROTATED = KeyChange("Custodian", "Yearly.", TODAY)
LOST = [Cost(5, "", "look"), Cost(6, "", "key", key_change=ROTATED), Cost(7, "", "nominee", nominates=True)]


def rotated_in(*entries):
    keys = SimpleNamespace(changes=[SimpleNamespace(seq=each) for each in entries])
    return mock.Mock(keys=keys, adoptions=(), held={})


@pytest.mark.parametrize(("entries", "retired"), [((), True), ((4,), True), ((5,), False), ((4, 6), False)])
def test_the_key_is_retired_until_the_backup_has_been_given_another(entries, retired):
    assert recovery._signs_though_retired(rotated_in(*entries), LOST) is retired
    assert not recovery._signs_though_retired(rotated_in(*entries), LOST[:1])
    assert len(recovery._left_to_do(rotated_in(*entries), LOST)) == 1 + retired


@pytest.mark.parametrize("kept", ["beside", "elsewhere", "linked", "in a token"])
def test_only_a_key_that_lies_beside_the_ledger_is_replaced_unasked(tmp_path, kept):
    write(path := tmp_path / "ledger.jsonl")
    key, other = recovery.Files(path).signing_key, tmp_path / "other.key"
    other.write_bytes(key.read_bytes())
    if kept == "linked":
        key.unlink()
        key.symlink_to(other)
    if kept == "in a token":
        key.write_text("pkcs11:token=ward;object=key")
    opened = mock.Mock(path=path, key_file=other if kept == "elsewhere" else key)
    assert (
        bool(recovery._rotate_again(opened, "Custodian", TODAY))
        == opened.hand_over.called
        == (kept == "beside")
    )
