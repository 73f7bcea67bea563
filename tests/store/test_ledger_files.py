"""The guard's ledger without a study around it: its keys, its kept tables and what the account remembers."""

import os
import shutil
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from unittest import mock

import pytest
import time_machine

from ledger_store import LedgerError, VerificationError, writer
from ledger_store.entry import sha256
from ledger_store.handover import Handover
from ledger_store.head import Head
from ledger_store.memory import Memory
from medagentrx import InputError
from medagentrx.plan.model import HeldModel
from medagentrx.protocol import stored_format
from medagentrx.protocol.evidence.pieces import Evidence
from medagentrx.protocol.evidence.references import Inputs, SetRef, Version
from medagentrx.protocol.records import Addition, Adoption, Approval, Change, Disclosure, Pin
from medagentrx.protocol.revisions import adopt
from medagentrx.protocol.state import LedgerState
from medagentrx.protocol.tallies import Update
from medagentrx.store import checkpoints, clock, memory, names, tidying
from medagentrx.store.ledger import Ledger
from medagentrx.store.recovery import recover
from tests.ledger_store.ledgers import beside
from tests.ledger_store.test_power_cut import Disk
from tests.protocol.books import TODAY, plan
from tests.protocol.test_fold import planned

NOTE = Disclosure(("a set",), TODAY)
OTHER_PLAN = (Path(__file__).parents[2] / "plans/minimal.yaml").read_text()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "study" / "ledger.jsonl"


def write(path, *records, evidence=None):
    with (ledger := Ledger(path)).hold(plan()) as state:
        for record in records:
            ledger.append(record, evidence)
        return state


def pin(path, table):
    evidence = Evidence({}.__getitem__)
    version = Version(evidence.add(b"ids"), evidence.add(b"outcomes"), 1, 1, evidence.add(table))
    return write(path, Pin(Inputs(SetRef("a set", version=version))), evidence=evidence)


def tables(path):
    return [each.read_bytes() for each in names.tables(path).iterdir()]


def test_the_noise_key_and_a_table_outlast_a_power_cut_before_any_entry_names_them(path, monkeypatch):
    path.parent.mkdir()
    monkeypatch.setattr(Memory, "add", lambda self, entries: None)  # it is on another disk
    monkeypatch.setattr(os, "fsync", (disk := Disk(path)).sync)
    pin(path, b"table")
    assert disk.at_risk() == [] and not [step for step in disk.steps if " and " in step]
    lines = [place for place, step in enumerate(disk.steps) if step == "bytes of log"]
    assert disk.steps.index("name of .noise-key") < lines[0]
    assert disk.steps.index(f"name of .tables/{sha256(b'table')}") < lines[1]
    assert names.tables(path).stat().st_mode & 0o777 == 0o700


def test_an_old_table_goes_once_a_newer_one_is_named_and_an_entry_stands_if_it_cannot(path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    pin(path, b"first"), pin(path, b"second")
    assert tables(path) == [b"second"]
    monkeypatch.setattr(tidying, "remove_old_tables", refuse)
    assert pin(path, b"third").at[0] == 3


def test_later_entries_and_readers_get_the_stand_in_for_destroyed_evidence(path):
    evidence = Evidence({}.__getitem__)
    old, new = pin(path, b"table").pins["a set"].version.ids, evidence.add(b"blanked ids")
    write(path, Change("erasure", "Officer", "Asked.", TODAY, replaces={old: new}), evidence=evidence)
    (beside(path, "evidence") / old).unlink()
    pin(path, b"table")
    assert not (beside(path, "evidence") / old).exists()
    with (ledger := Ledger(path)).peek():
        assert ledger.stored(old) == b"blanked ids"


@pytest.mark.parametrize("way", [Ledger.peek, Ledger.held])
def test_an_erasures_entry_is_signed_before_anything_is_destroyed_on_its_word(path, way):
    write(path)
    head = beside(path, "head").read_bytes()
    tidying.prepare(path, 1, path.parent, {})
    marker = tidying.marker(path).read_bytes()
    pin(path, b"table")
    beside(path, "head").write_bytes(head)
    tidying.marker(path).write_bytes(marker)
    with way(Ledger(path)) as state:
        assert (state.at[0], tidying.marker(path).exists()) == (2, False)


def test_a_ledger_that_a_newer_release_wrote_to_can_be_read_and_not_written(path, monkeypatch):
    write(path)
    with monkeypatch.context() as patch:
        patch.setattr(stored_format, "METHOD", 99)
        write(path, NOTE)
    with Ledger(path).peek() as state:
        assert state.highest_method == 99
    with pytest.raises(LedgerError, match="A newer release has written"):
        write(path)


@pytest.mark.parametrize("spoilt", ["00" * 32, "not hex"])
def test_no_other_noise_key_can_be_swapped_in(path, spoilt):
    state = write(path)
    assert Ledger(path).secret(state).hex() + "\n" == beside(path, "noise-key").read_text()
    beside(path, "noise-key").write_text(spoilt)
    with pytest.raises(LedgerError, match="not the one that entry 0 commits to"):
        Ledger(path).noise_key(state)


def test_nothing_is_begun_under_a_plan_that_pins_another_key_or_where_there_is_no_ledger(path):
    with (
        pytest.raises(LedgerError, match="pins another key"),
        Ledger(path).hold(plan(ledger_signing_key_sha256="e" * 64)),
    ):
        pass
    with pytest.raises(LedgerError, match="There is no ledger"):
        Ledger(path).repair()
    with pytest.raises(InputError, match="There is no ledger"):
        recover(path, "Custodian", "Disk.", None)
    assert not path.parent.exists()


def remembered(state):
    return [each.seq for each in memory.memory_of(state).everything()], memory.memory_of(state).path


def test_the_memory_catches_up_with_what_another_account_wrote_and_notes_each_entry_once(path, monkeypatch):
    write(path, NOTE)
    with monkeypatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(path.parent.with_name("another account")))
        write(path, NOTE, NOTE)
    write(path)
    seen, file = remembered(write(path, NOTE))
    assert (seen, len(file.read_text().splitlines())) == ([0, 1, 2, 3, 4], 5)


def test_an_entry_is_told_though_the_memory_fails_and_the_next_one_makes_up_for_it(path, monkeypatch, caplog):
    def full(self, entries):
        raise LedgerError("No space.")

    with (ledger := Ledger(path)).hold(plan()) as state:
        with monkeypatch.context() as patch:
            patch.setattr(Memory, "add", full)
            assert ledger.record(NOTE).seq == 1
        ledger.append(NOTE)
    assert (remembered(state)[0], caplog.messages) == ([0, 1, 2], ["No space."])


def test_a_backup_is_behind_and_a_copy_names_the_folder_that_has_gone_on(path, tmp_path):
    write(path)
    copy = shutil.copytree(path.parent, tmp_path / "copy") / path.name
    with Ledger(copy).peek() as state:
        assert [memory.lives_elsewhere(state, each) for each in (copy, path)] == [True, False]
    write(path, NOTE, replace(NOTE, sets=("another",)))
    for act in (lambda: write(copy), lambda: Ledger(copy).peek().__enter__()):
        with pytest.raises(VerificationError, match="is an older copy of"):
            act()
    with pytest.raises(InputError, match="nothing is lost"):
        recover(copy, "Custodian", "Disk.", None)
    with pytest.raises(InputError, match="nothing to recover"):
        recover(path, "Custodian", "Disk.", None)
    path.write_bytes(copy.read_bytes())
    with pytest.raises(VerificationError, match="is behind: it lacks entry 2"):
        write(copy)
    assert recover(copy, "Custodian", "Disk.", None).lost == ("entry 1: disclosure", "entry 2: disclosure")
    assert write(copy, NOTE).disclosed == {"a set", "another"}


@time_machine.travel(datetime(2030, 1, 1, tzinfo=UTC), tick=False)
def test_the_date_never_runs_backwards_and_a_day_ahead_is_no_fault():
    assert [clock.today(each) for each in ("", "2029-01-01T00:00", "2031-02-03T00:00")] == [
        "2030-01-01",
        "2030-01-01",
        "2031-02-03",
    ]
    assert clock.from_the_future("2030-01-02T00:00:00+00:00", 3) is None
    assert clock.from_the_future("2030-01-02T00:00:01+00:00", 3).startswith("entry 3 is from the future")


def test_a_receipt_is_for_its_own_entry_and_a_record_can_be_stopped_before_it_is_written(tmp_path):
    def refuse(record):
        raise InputError("No.")

    path = tmp_path / "two" / "folders" / "ledger.jsonl"
    with Ledger(path).peek():
        assert not path.parent.exists()
    with (ledger := Ledger(path)).hold(plan()):
        receipt = Head.from_receipt(ledger.record(NOTE).receipt)
        ledger.before_append = refuse
        with pytest.raises(InputError):
            ledger.append(NOTE)
    assert receipt == Head.from_bytes(beside(path, "head").read_bytes()) and receipt.length == 2


def test_no_model_may_see_the_ledgers_folder_or_its_key(path):
    write(path)
    key = beside(path, "signing-key")
    assert Ledger(path, key).private == (path.parent, key)


def test_a_ledger_that_exists_is_not_written_under_a_plan_that_pins_another_key(path):
    write(path)
    with (
        pytest.raises(LedgerError, match="pins another key"),
        Ledger(path).hold(plan(ledger_signing_key_sha256="e" * 64)),
    ):
        pass


def test_erased_ids_are_hashed_with_the_noise_key(path):
    state = write(path)
    assert Ledger(path).erased(state).key == Ledger(path).noise_key(state).secret


def test_a_crash_as_a_ledger_starts_leaves_no_noise_key_without_a_head(path, monkeypatch):
    monkeypatch.setattr(Ledger, "record", mock.Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        write(path)
    assert beside(path, "head").exists() and beside(path, "noise-key").exists()


def restore(path, backup):
    shutil.rmtree(path.parent)
    shutil.copytree(backup, path.parent)


def test_what_a_restoration_counted_is_counted_again_if_that_is_lost_too(path, tmp_path, another_machine):
    write(path)
    backup = shutil.copytree(path.parent, tmp_path / "backup")
    write(path, NOTE)
    restore(path, backup)
    with pytest.raises(VerificationError, match="is behind"):
        Ledger(path).repair()
    recover(path, "Custodian", "Disk.", None)
    another_machine()  # which knows the lost entry from the restoration alone
    write(path)
    restore(path, backup)
    assert recover(path, "Custodian", "Disk.", None).lost == ("entry 1: disclosure", "entry 1: restoration")
    restore(path, backup)
    with pytest.raises(VerificationError, match="is behind"):
        write(path)
    assert "entry 1: disclosure" in recover(path, "Custodian", "Disk.", None).lost


@pytest.mark.parametrize(
    ("lost", "advice"),
    [
        (NOTE, None),
        (Change("update", "", "", TODAY), "Make the lost updates"),
        (Change("retraction", "", "", TODAY), "Make the lost updates"),
        (Change("erasure", "", "", TODAY), "The backup still holds patients"),
        (Approval(1, "Lead", "Read.", TODAY, True), "A lost release counts as an update"),
        (Approval(1, "Lead", "Read.", TODAY, False), None),
        (Adoption("TEST", 2, "digest", OTHER_PLAN), "A lost revision is not in force"),
    ],
)
def test_a_recovery_says_what_is_left_to_do(path, tmp_path, lost, advice):
    write(path)
    backup = shutil.copytree(path.parent, tmp_path / "backup")
    write(path, NOTE, lost)
    restore(path, backup)
    with pytest.raises(InputError, match="Give a `reason`"):
        recover(path, "Custodian", " ", None)
    said = recover(path, "Custodian", "Disk.", None).messages
    assert [each[: len(advice or "")] for each in said] == [advice] * bool(advice)


def test_a_backup_that_was_unpacked_over_a_newer_checkpoint_can_be_recovered(path, monkeypatch):
    write(path)
    backup = {each: each.read_bytes() for each in (path, beside(path, "head"))}
    monkeypatch.setattr(writer, "CHECKPOINT_AFTER", 1)
    write(path, NOTE), write(path)
    for each, data in backup.items():
        each.write_bytes(data)
    assert recover(path, "Custodian", "Disk.", None).entry == 1


def test_a_checkpoint_holds_only_plain_state_of_this_very_code(monkeypatch):
    checkpoints._classes.cache_clear()
    codec, state = checkpoints.StateCodec(), LedgerState(first_model=HeldModel("digest", ()))
    assert codec.loads(codec.dumps(state)) == state
    assert codec.loads(b"x" * 32 + codec.dumps(state)[32:]) is codec.loads(codec.dumps(NOTE)) is None
    for foreign in (Evidence(None), writer.Position(), PurePosixPath(), plan().guard):
        assert codec.loads(codec.dumps(LedgerState(study=foreign))) is None
    read = Path.read_bytes
    for name in ("protocol/answers/noise.py", "criteria/shift.py", "plan/model.py"):
        monkeypatch.setattr(Path, "read_bytes", lambda self, name=name: read(self) + b"#" * self.match(name))
        assert checkpoints._version.__wrapped__() != codec.dumps(state)[:32]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"path": 7}, "must be a path"),
        ({"path": "a" * 999}, "not a usable path"),
        ({"path": "."}, "is a folder"),
        ({"seed": 0.5}, "whole number"),
    ],
)
def test_an_impossible_argument_is_named(path, given, message):
    with pytest.raises((InputError, LedgerError), match=message):
        Ledger(**{"path": path} | given)


def test_a_folder_that_cannot_be_made_is_named(path):
    path.parent.write_text("a file")
    with pytest.raises(LedgerError, match="Cannot make the folder"):
        write(path)


def test_a_recovery_is_remembered_at_once_and_keeps_the_plan_that_it_brings_back(path, tmp_path):
    write(path)
    backup = shutil.copytree(path.parent, tmp_path / "backup")
    revised = adopt(write(path), planned(plan={"id": "TEST", "revision": 2}))
    evidence = Evidence({}.__getitem__)
    added = Addition(Inputs(SetRef(evidence.add(b"labels"))), True, TODAY, 1, 1, evidence.add(b"order"))
    write(path, revised, added, evidence=evidence)
    restore(path, backup)
    done = recover(path, "Custodian", "Disk.", None)
    assert [each[:20] for each in done.messages] == ["Add the lost tables ", "The plan in force is"]
    assert path.with_name("change-plan-2.yaml").read_text() == revised.plan_text
    with Ledger(path).peek() as state:
        newest = memory.memory_of(state).newest()
        assert (newest.seq, memory.lost(state, path)) == (done.entry, [])
        assert (
            1
            in [
                each.seq
                for each in memory.memory_of(state).everything()
                if each.kept["note"].startswith("revision")
            ][1:]
        )


def test_a_backup_is_behind_also_once_the_folder_that_went_on_is_gone(path, tmp_path):
    write(path)
    copy = shutil.copytree(path.parent, tmp_path / "copy") / path.name
    write(path, NOTE)
    shutil.rmtree(path.parent)
    with pytest.raises(VerificationError, match="is behind"):
        write(copy)


def test_a_state_with_a_handover_can_be_kept_in_a_checkpoint():
    assert Handover in checkpoints._classes().values()


def test_an_entry_comes_with_its_own_release_and_no_other(path):
    with (ledger := Ledger(path)).hold(plan()) as state:
        state.updates += [Update(f"v{look}", TODAY, "", None, "scores", look) for look in (1, 2)]
        assert ledger._recorded(NOTE, 0, state.at[1]).release is None
        assert ledger._recorded(mock.Mock(Approval, look=2), 0, state.at[1]).release.version == "v2"
        state.updates.clear()
