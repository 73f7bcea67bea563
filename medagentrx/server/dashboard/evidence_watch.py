"""Notices changed evidence, by hashing a file once it is missing or has been written to."""

import os
import threading
import time
from collections.abc import Callable, Set
from contextlib import suppress
from pathlib import Path

from ledger_store import LedgerError, VerificationError
from ledger_store.reader import Reader
from medagentrx.store import names
from medagentrx.store.ledger import read_noise_key

WAITED_FOR = 200
"""A page waits while so many files are looked at. More are looked at behind it."""
_SECONDS_APART = 4.0
"""Less than the time between two updates of an open page."""
_NOISE_KEY = ""
"""Stands among the digests for the one file that is not named by its own."""

_Stamp = tuple[int, ...]


class EvidenceWatch:
    """The times and sizes of one ledger's evidence. `tell` is given each fault."""

    def __init__(self, ledger: Path, tell: Callable[[str], None]) -> None:
        self._ledger, self._tell, self._lock = ledger, tell, threading.Lock()
        self._stamps: dict[str, _Stamp] = {}
        self._noise_commitment: str | None = None
        self._due = 0.0

    def expect(self, digests: Set[str], noise_commitment: str | None) -> None:
        """Watch these files from now on. One that is new here is taken to be sound, if it is there."""
        with self._lock:
            known, self._noise_commitment = self._stamps, noise_commitment
            self._stamps = {
                each: known[each] if each in known else self._stamp(each) for each in (*digests, _NOISE_KEY)
            }

    def glance(self) -> None:
        """Sweep for a page, without making it wait for a long study's thousands of files."""
        if len(self._stamps) <= WAITED_FOR:
            self.sweep()
        elif (now := time.monotonic()) >= self._due:
            self._due = now + _SECONDS_APART
            # A moment later, or the sweep would share the interpreter with the page that it is to spare.
            behind = threading.Timer(_SECONDS_APART / 4, self._sweep_quietly)
            behind.daemon = True
            behind.start()

    def _sweep_quietly(self) -> None:
        with suppress(LedgerError):  # a file that cannot be read has not been shown to differ
            self.sweep()

    def sweep(self) -> None:
        """Check each file that has moved. A bad one is hashed again each time."""
        with self._lock:
            reader = Reader(self._ledger)
            for digest, before in self._stamps.items():
                if (stamp := self._stamp(digest)) and stamp == before:
                    continue
                try:
                    if digest == _NOISE_KEY:
                        read_noise_key(reader, self._noise_commitment)
                    else:
                        reader.check_evidence(digest)  # or what an erasure has put in its place meanwhile
                except VerificationError as error:
                    stamp = ()
                    self._tell(str(error))
                self._stamps[digest] = stamp

    def _stamp(self, digest: str) -> _Stamp:
        suffix = names.NOISE_KEY if digest == _NOISE_KEY else f"evidence/{digest}"
        try:
            found = os.stat(f"{self._ledger}.{suffix}")  # noqa: PTH116  (a Path costs more than the call)
        except OSError:
            return ()
        return found.st_ino, found.st_size, found.st_ctime_ns
