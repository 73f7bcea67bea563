"""Where a ledger's files sit, and writes that survive a crash."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Files:
    """A ledger's files. Every name starts with the log's, so `cp -r ledger.jsonl*` takes them all."""

    log: Path

    def beside(self, suffix: str) -> Path:
        return self.log.with_name(f"{self.log.name}.{suffix}")

    @property
    def head(self) -> Path:
        return self.beside("head")

    @property
    def signing_key(self) -> Path:
        return self.beside("signing-key")

    @property
    def evidence(self) -> Path:
        return self.beside("evidence")

    @property
    def lock(self) -> Path:
        return self.beside("lock")

    def exist(self) -> bool:
        """Whether any trace of a ledger is here. One trace is enough to forbid a fresh start."""
        return self.head.exists() or self.evidence.exists() or self.log_size() > 0

    def log_size(self) -> int:
        return self.log.stat().st_size if self.log.exists() else 0


def owner_only(path: str, flags: int) -> int:
    """An `opener` that creates files which only their owner can read."""
    return os.open(path, flags, 0o600)


def sync_folder(folder: Path) -> None:
    """Make a new or renamed file's name durable."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def append_durably(path: Path, data: bytes) -> None:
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
