"""Notes that one process leaves for the next, so that it need not work through a large table again.

Each note has a `slot`, of which only the latest is kept, and holds for one `stamp`: all that it was worked
out from. One that is missing, damaged, out of date or not made with the ledger's key is passed over. No note
holds a label or any part of the ledger's state, and neither verification nor replay opens one.
"""

import hashlib
import hmac
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa

from ledger_store.files import owner_only
from medagentrx.protocol.state import LedgerState
from medagentrx.store import names
from medagentrx.store.ledger import Ledger
from medagentrx.tables.limits import TABLE_BYTES

_TAG_BYTES = 32
_READERS = ("tables", "protocol", "outcomes", "plan", "stats", "store")


@cache
def _version() -> bytes:
    """That of the code which reads tables. Any other could have read them otherwise."""
    root, found = Path(__file__).parents[1], hashlib.sha256()
    found.update(f"{np.__version__} {pa.__version__}".encode())
    for path in sorted(path for package in _READERS for path in (root / package).rglob("*.py")):
        found.update(path.read_bytes())
    return found.digest()


class Cache:
    """The notes beside one ledger. Use it only while the ledger is held, since it needs the key."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._folder = ledger, names.cache(ledger.path)
        self._waiting: dict[str, tuple[object, Callable[[], bytes | None]]] = {}

    def _path(self, slot: str) -> Path:
        return self._folder / hashlib.sha256(slot.encode()).hexdigest()[:32]

    def _tag(self, state: LedgerState, slot: str, stamp: object, body: bytes | memoryview) -> bytes:
        # An Ed25519 signature is deterministic, and this one is never shown. The noise key would not do:
        # it lies in the ledger's folder even where the signing key does not, and goes out with an export.
        secret = self._ledger.sign(b"medagentrx cache secret")
        about = hashlib.sha256(repr((state.noise_commitment, slot, stamp)).encode()).digest()
        tag = hmac.new(secret, _version() + about, "sha256")
        tag.update(body)
        return tag.digest()

    def get(self, state: LedgerState, slot: str, stamp: object) -> memoryview | None:
        """The note in that slot, if it was made for this stamp."""
        path = self._path(slot)
        try:
            if not (state.pins and path.is_file() and path.stat().st_size <= TABLE_BYTES.current()):
                return None
            data = memoryview(path.read_bytes())
        except OSError:
            return None
        tag, body = data[:_TAG_BYTES], data[_TAG_BYTES:]
        return body if hmac.compare_digest(tag, self._tag(state, slot, stamp, body)) else None

    def put(self, slot: str, stamp: object, body: Callable[[], bytes | None]) -> None:
        """Have the next `save` write what `body` then gives. Bad input or a refusal so leaves no file."""
        self._waiting[slot] = stamp, body

    def save(self, state: LedgerState) -> None:
        """No sync and no error: a torn or missing note only costs time."""
        while self._waiting:
            slot, (stamp, make) = self._waiting.popitem()
            if (body := make()) is None:
                continue
            draft = self._folder / "draft"
            with suppress(OSError):
                self._folder.mkdir(mode=0o700, exist_ok=True)
                draft.unlink(missing_ok=True)
                with open(draft, "xb", opener=owner_only) as file:
                    file.writelines((self._tag(state, slot, stamp, body), body))
                draft.replace(self._path(slot))
