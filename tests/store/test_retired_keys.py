"""A gate remembers each handover, and nothing that it hears later changes one."""

import stat

import pytest

from ledger_store.memory import state_folder
from medagentrx.store import retired_keys

FIRST, SECOND, THIRD, STOLEN = (letter * 64 for letter in "abcd")


@pytest.fixture(autouse=True)
def _new_account(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "no" / "folder" / "yet"))


def test_handovers_are_followed_from_the_trusted_key_on():
    retired_keys.remember(told := {FIRST: SECOND, SECOND: THIRD})
    assert [retired_keys.remembered(key) for key in (FIRST, SECOND, THIRD)] == [told, {SECOND: THIRD}, {}]


def test_a_retired_key_cannot_name_another_successor():
    retired_keys.remember({FIRST: SECOND})
    retired_keys.remember({FIRST: STOLEN})
    assert retired_keys.remembered(FIRST) == {FIRST: SECOND}


def test_a_circle_of_keys_ends():
    retired_keys.remember(told := {FIRST: SECOND, SECOND: FIRST})
    assert retired_keys.remembered(FIRST) == told


def test_only_the_account_can_reach_what_it_remembers():
    retired_keys.remember({FIRST: SECOND})
    folders = state_folder(), state_folder() / "retired-keys"
    assert [stat.S_IMODE(each.stat().st_mode) for each in folders] == [0o700, 0o700]
