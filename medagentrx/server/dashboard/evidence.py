"""Noticing that evidence has changed under a running server, without hashing it all for each page."""

import os
from collections.abc import Iterable, Iterator

from ledger_store import VerificationError
from ledger_store.reader import Reader
from medagentrx.store import names
from medagentrx.store.ledger import read_noise_key

_NOISE_KEY = f".{names.NOISE_KEY}"


class EvidenceWatch:
    """A file is hashed once it is missing or has been written to. What it held before is left to a replay."""

    def __init__(self) -> None:
        self._stamps: dict[str, tuple[int, ...]] = {}

    def faults(self, reader: Reader, digests: Iterable[str], noise_commitment: str | None) -> Iterator[str]:
        """What is wrong with those of the files that have moved. A bad one is hashed again each time."""
        files = {f".evidence/{digest}": digest for digest in digests} | {_NOISE_KEY: ""}
        for suffix, digest in files.items():
            stamp = _stamp(f"{reader.path}{suffix}")
            if stamp and stamp == self._stamps.setdefault(suffix, stamp):
                continue
            try:
                if digest:
                    reader.check_evidence(digest)
                else:
                    read_noise_key(reader, noise_commitment)
            except VerificationError as error:
                self._stamps[suffix] = ()
                yield str(error)
            else:
                self._stamps[suffix] = stamp


def _stamp(path: str) -> tuple[int, ...]:
    try:
        found = os.stat(path)  # noqa: PTH116  (thousands for each page, and a Path costs more than the call)
    except OSError:
        return ()
    return found.st_ino, found.st_size, found.st_ctime_ns
