"""What this account remembers of each ledger, outside the ledger's folder, as Go's checksum client does.

A backup or a copy holds a whole, validly signed ledger, so only something kept elsewhere can tell that it is
old. There is one file for each ledger, with a line for each entry. The last line is the newest head.
"""

import json
import mmap
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from ledger_store.entry import sha256
from ledger_store.errors import LedgerError
from ledger_store.files import append_durably, sync_folder
from ledger_store.lock import exclusive


def state_folder() -> Path:
    """As the XDG Base Directory Specification has it, which ignores a relative path."""
    given = Path(os.environ.get("XDG_STATE_HOME", ""))
    try:
        return (given if given.is_absolute() else Path.home() / ".local/state") / "medagentrx"
    except RuntimeError:
        raise LedgerError("This account has no home. Set XDG_STATE_HOME to a folder that lasts.") from None


def lines_of(log: Path, start: int, stop: int | None = None) -> Iterator[bytes]:
    """A log's lines by number, without their line ends. Nothing is checked."""
    with log.open("rb") as file:
        for line in islice(file, start, stop):
            yield line.removesuffix(b"\n").removesuffix(b"\r")


@dataclass(frozen=True)
class Seen:
    """An entry, where its log then lay, and what the ledger's owner wants to keep of it."""

    seq: int
    hash: str
    log: str
    kept: Any

    def is_in(self, log: Path) -> bool:
        """Whether that log holds this very entry."""
        return [*map(sha256, lines_of(log, self.seq, self.seq + 1))] == [self.hash]


class Memory:
    """That of the ledger with this name and key."""

    def __init__(self, ledger: str, public_key: str) -> None:
        # Hashed, since the name in a received ledger may be any text.
        self.path = state_folder() / "ledgers" / sha256(ascii((ledger, public_key)).encode())[:32]

    def _last_line(self) -> tuple[bytes, int]:
        """The last that is whole, and where it ends. A crash may have left half of another."""
        try:
            with self.path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                end = data.rfind(b"\n") + 1
                return data[data.rfind(b"\n", 0, max(end - 1, 0)) + 1 : end], end
        except (FileNotFoundError, NotADirectoryError, PermissionError, ValueError):  # ValueError: empty
            return b"", 0  # a writer is stopped by `held`, and a reader needs no memory

    def _seen(self, line: bytes) -> Seen:
        try:
            return Seen(**json.loads(line))
        except (ValueError, TypeError):
            raise LedgerError(
                f"{self.path}, the record of how far this ledger has come, is damaged. Check the ledger with "
                "the latest receipt (`ledger verify --receipt`), and then delete that file."
            ) from None

    def newest(self) -> Seen | None:
        """None if this account has never written to the ledger."""
        line = self._last_line()[0]
        return self._seen(line) if line else None

    def everything(self) -> list[Seen]:
        """Each entry once, in the order in which they were first seen."""
        found = map(self._seen, self.path.read_bytes().split(b"\n")[:-1])
        return [*{each.hash: each for each in found}.values()]

    def add(self, entries: Iterable[Seen]) -> None:
        """Only inside `held`."""
        lines = "".join(json.dumps(vars(each), separators=(",", ":")) + "\n" for each in entries)
        try:
            end = self._last_line()[1]
            if self.path.exists() and self.path.stat().st_size > end:
                os.truncate(self.path, end)
            append_durably(self.path, lines.encode())
            if not end:
                sync_folder(self.path.parent)
        except OSError as error:
            raise self._unwritable(error) from error

    @contextmanager
    def held(self) -> Iterator[None]:
        """Two copies of a folder have a lock each. This is the one that they share."""
        try:
            self.path.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
            self.path.parent.mkdir(0o700, exist_ok=True)
        except OSError as error:
            raise self._unwritable(error) from error
        with exclusive(self.path.with_suffix(".lock")):
            yield

    def _unwritable(self, error: OSError) -> LedgerError:
        return LedgerError(
            f"Cannot write in {self.path.parent} ({error.strerror}). The guard notes there how far each "
            "ledger has come, so that an old copy cannot reset it. Free some space, or set XDG_STATE_HOME to "
            "a folder that this account can write to, outside the study and its backups."
        )
