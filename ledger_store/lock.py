"""One writer at a time, across threads and processes."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ledger_store.errors import LedgerError

TIMEOUT_SECONDS = 600.0


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Hold the kernel's lock on `path`. It dies with its process, which a soft lock would not."""
    lock = FileLock(
        path,
        timeout=TIMEOUT_SECONDS,
        mode=0o600,
        poll_interval=0.005,
        fallback_to_soft=False,
        preserve_lock_file=True,
    )
    try:
        lock.acquire()
    except Timeout:
        raise LedgerError(
            f"{path}: another process has held the ledger for {TIMEOUT_SECONDS:.0f} s. "
            "Wait for it or end it, then try again."
        ) from None
    except OSError as error:
        raise LedgerError(
            f"{path}: cannot lock the ledger ({error.strerror}). "
            "Keep it in a folder that you can write to, on a file system with locks."
        ) from error
    try:
        yield
    finally:
        lock.release()
