"""Removing the files that an entry has made needless, so that a kill leaves an erasure done or undone.

An erasure first writes a marker with its entry's number, and the next state of each file beside the plan.
Its entry then decides. Whoever next holds the ledger and finds the marker finishes it or takes it back.
"""

import json
import os
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

from ledger_store.files import Files, replace_durably, sync_folder
from medagentrx.errors import InputError
from medagentrx.protocol.state import LedgerState
from medagentrx.store import names

BESIDE_THE_PLAN = (
    names.LOCKED,
    names.RELEASE,
    names.PREVIOUS,
    names.RELEASE_FEATURES,
    names.AGENT_FEATURES,
    names.CURRENT_ANSWERS,
)
"""The files of `init` that hold patients' rows."""


def marker(ledger: Path) -> Path:
    """The file that is there while an erasure is under way."""
    return Files(ledger).beside("erasing")


def _next(path: Path) -> Path:
    return path.with_name(f"{path.name}.next")


def rewrite(path: Path, data: bytes) -> None:
    """Replace a file beside the plan. Whoever could read it before still can."""
    try:
        mode = path.stat().st_mode if path.exists() else 0o600
        replace_durably(path.resolve(), data)
        path.chmod(mode)
    except OSError as error:
        raise InputError(f"Cannot write {path} ({error.strerror}). Mend that, and run this again.") from error


def prepare(ledger: Path, entry: int, folder: Path, files: Mapping[str, bytes]) -> None:
    """Before an erasure's entry. `files` has the new bytes of those beside the plan. None deletes one."""
    said = {"entry": entry, "folder": os.path.relpath(folder, ledger.parent)}
    replace_durably(marker(ledger), json.dumps(said).encode())
    for name, data in files.items():
        replace_durably(_next(folder / name), data)
        shutil.copymode(folder / name, _next(folder / name))


def settle(ledger: Path, state: LedgerState) -> None:
    """Finish the erasure that the marker names if the ledger has its entry, and otherwise take it back."""
    said = json.loads(marker(ledger).read_bytes())
    done, evidence = said["entry"] in state.changes, Files(ledger).evidence
    for path in (ledger.parent / said["folder"] / name for name in BESIDE_THE_PLAN):
        if done and _next(path).exists():
            _next(path).replace(path) if _next(path).stat().st_size else path.unlink(missing_ok=True)
        for left in path.parent.glob(f"{path.name}.next*"):
            left.unlink()
        if path.parent.is_dir():
            sync_folder(path.parent)
    if done:
        remove_from(evidence, {path.name for path in evidence.iterdir()} - state.replaced.keys())
        remove_from(names.added(ledger), ())
        remove_from(names.cache(ledger), ())
    remove_old_tables(ledger, state)
    marker(ledger).unlink()
    sync_folder(ledger.parent)


def remove_old_tables(ledger: Path, state: LedgerState) -> None:
    """Keep only those of each part's present version, and of its uncorrected one."""
    versions = (each for pins in state.pins.values() for each in (pins.version, pins.uncorrected) if each)
    remove_from(names.tables(ledger), {each.table for each in versions})
    remove_from(names.added(ledger), {name for name, pins in state.pins.items() if not pins.version})


def remove_from(folder: Path, keeping: Collection[str | None]) -> None:
    """Delete a folder's other files, for good."""
    if others := [path for path in folder.glob("*") if path.name not in keeping]:
        for path in others:
            path.unlink()
        sync_folder(folder)
