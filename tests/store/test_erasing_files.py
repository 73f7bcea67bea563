"""Finishing an erasure or taking it back, on a model of a disk that shows each missing sync."""

import os

import pytest

from medagentrx import InputError
from medagentrx.protocol.evidence.references import Version
from medagentrx.protocol.state import LedgerState
from medagentrx.protocol.tallies import Pins
from medagentrx.store import tidying
from tests.ledger_store.test_power_cut import Disk

BEFORE = {
    "locked.parquet": "with the patient",
    "previous.parquet": "never held them",
    "current.known-answers": "with the patient",
    "agent/features.parquet": "with the patient",
    "log/ledger.jsonl.evidence/destroyed": "",
    "log/ledger.jsonl.evidence/stand-in": "",
    "log/ledger.jsonl.added/of format 1": "",
    "log/ledger.jsonl.added/moved into the store": "",
    "log/ledger.jsonl.cache/note": "",
    **{f"log/ledger.jsonl.tables/{name}": "" for name in ("present", "uncorrected", "old")},
}
NEXT = {"locked.parquet": b"without", "agent/features.parquet": b"without", "current.known-answers": b""}


def files(folder):
    return {str(each.relative_to(folder)): each.read_text() for each in folder.rglob("*") if each.is_file()}


def deleted_in_vain(disk, folder):
    """The names that a power cut could bring back."""
    folders = [folder, *filter(os.path.isdir, folder.rglob("*"))]
    return [name for each in folders for name in disk.kept[each.stat().st_ino] if not (each / name).exists()]


@pytest.mark.parametrize("done", [True, False])
def test_the_entry_decides_and_the_marker_goes_only_once_all_else_would_outlast_a_power_cut(
    tmp_path, monkeypatch, done
):
    for name, text in BEFORE.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "agent/features.parquet").chmod(0o644)
    ledger, disk, marked = tmp_path / "log/ledger.jsonl", Disk(tmp_path / "any"), []

    def sync(descriptor):
        marked.append((tidying.marker(ledger).exists(), disk.at_risk(), deleted_in_vain(disk, tmp_path)))
        disk.sync(descriptor)

    monkeypatch.setattr(os, "fsync", sync)
    tidying.prepare(ledger, 7, tmp_path, NEXT)
    assert disk.at_risk() == [] and tidying.marker(ledger).name == "ledger.jsonl.erasing"
    (tmp_path / "release.parquet.next.draft").write_text("half written")

    versions = (Version("ids", "outcomes", 1, 1, table) for table in ("present", "uncorrected"))
    pins = {
        "moved into the store": Pins(version=next(versions), uncorrected=next(versions)),
        "of format 1": Pins(),
    }
    state = LedgerState(pins=pins, changes={7 if done else 6: None}, replaced={"destroyed": "stand-in"})
    tidying.settle(ledger, state)

    gone = {
        "moved into the store",
        "old",
        *["current.known-answers", "destroyed", "of format 1", "note"] * done,
    }
    after = BEFORE | ({name: data.decode() for name, data in NEXT.items()} if done else {})
    assert files(tmp_path) == {name: text for name, text in after.items() if name.split("/")[-1] not in gone}
    assert (tmp_path / "agent/features.parquet").stat().st_mode & 0o777 == 0o644
    assert [each for each in marked if not each[0]][-1] == (False, [], ["ledger.jsonl.erasing"])
    assert deleted_in_vain(disk, tmp_path) == []


def test_a_kill_half_way_through_settling_is_finished_by_the_next_holder(tmp_path):
    (tmp_path / "ledger.jsonl.evidence").mkdir()
    (tmp_path / "current.known-answers").write_text("with the patient")
    tidying.prepare(tmp_path / "ledger.jsonl", 7, tmp_path, {"current.known-answers": b""})
    (tmp_path / "current.known-answers").unlink()
    tidying.settle(tmp_path / "ledger.jsonl", LedgerState(changes={7: None}))
    assert files(tmp_path) == {}


def test_a_file_beside_the_plan_keeps_its_readers_and_a_new_one_is_private(tmp_path):
    path, modes = tmp_path / "features.parquet", []
    for data in (b"first", b"second"):
        tidying.rewrite(path, data)
        modes.append(path.stat().st_mode & 0o777)
        path.chmod(0o640)
    assert (modes, path.read_bytes()) == ([0o600, 0o640], b"second")
    with pytest.raises(InputError, match="Cannot write"):
        tidying.rewrite(tmp_path / "no folder" / "file", b"")
