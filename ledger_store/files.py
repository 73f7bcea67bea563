"""Where a ledger's files sit, and writes that survive a crash."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Files:
    """A ledger's files. Every name starts with the log's, so `cp -r ledger.jsonl*` takes them all."""

    log: Path

    def beside(self, suffix: str) -> Path:
        """The path `<log>.<suffix>`, in the log's folder."""
        return self.log.with_name(f"{self.log.name}.{suffix}")

    @property
    def checkpoint(self) -> Path:
        """A writer's cache of its state. It is safe to delete."""
        return self.beside("checkpoint")

    @property
    def head(self) -> Path:
        """The file that holds the signed length and last hash."""
        return self.beside("head")

    @property
    def signing_key(self) -> Path:
        """Where the private key is kept, unless the owner keeps it elsewhere."""
        return self.beside("signing-key")

    @property
    def next_key(self) -> Path:
        """Where a new private key waits while the ledger is handed to it."""
        return self.beside("signing-key.next")

    @property
    def evidence(self) -> Path:
        """The folder of evidence files, each named by its digest."""
        return self.beside("evidence")

    @property
    def lock(self) -> Path:
        """The file whose lock a writer must hold."""
        return self.beside("lock")

    def exist(self) -> bool:
        """Whether any trace of a ledger is here. One trace is enough to forbid a fresh start."""
        return self.head.exists() or self.evidence.exists() or self.log_size() > 0

    def log_size(self) -> int:
        """The log's size in bytes, or 0 before it exists."""
        return self.log.stat().st_size if self.log.exists() else 0


def owner_only(path: str, flags: int) -> int:
    """An `opener` that creates files which only their owner can read."""
    return os.open(path, flags, 0o600)


def sync_folder(folder: Path) -> None:
    """Make a new or renamed file's name durable."""
    if sys.platform == "win32":  # it cannot open a folder
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def append_durably(path: Path, data: bytes) -> None:
    """Add `data` to the end of a file, and return only once it is on the disk."""
    with open(path, "ab", opener=owner_only) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def replace_durably(path: Path, data: bytes) -> None:
    """After a crash `path` holds the old bytes or the new. The caller keeps other writers out."""
    draft = path.with_name(f"{path.name}.draft")
    draft.unlink(missing_ok=True)
    append_durably(draft, data)
    draft.replace(path)
    sync_folder(path.parent)
