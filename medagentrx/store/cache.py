"""Where a set's rows stood in the last candidate's file, so that a new process need not match the ids again.

A note that is missing, damaged, out of date or not made with the ledger's key is passed over. It holds no id
and no label, and neither verification nor replay opens one.
"""

import hmac
from contextlib import suppress

import numpy as np

from ledger_store.files import owner_only
from medagentrx.protocol.evidence.references import Version
from medagentrx.stats.arrays import Ints
from medagentrx.store import names
from medagentrx.store.ledger import Ledger
from medagentrx.tables.alignment import Aligner

LEAST_ROWS = 20_000
"""A smaller set is matched in less time than a process takes to start, so it gets no note."""

_TAG_BYTES = 32


class RowOrders:
    """The notes beside one ledger. Use them only while the ledger is held, since they need its key."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._folder = ledger, names.cache(ledger.path)
        self._unsaved: dict[str, tuple[Aligner, Version]] = {}

    def _tag(self, version: Version, encoded: bytes, places: bytes | memoryview) -> bytes:
        # An Ed25519 signature is deterministic, and this one is never shown. The noise key would not do:
        # it lies in the ledger's folder even where the signing key does not, and goes out with an export.
        tag = hmac.new(self._ledger.sign(b"medagentrx cache secret"), digestmod="sha256")
        for each in (f"{version.ids} {version.erased} {len(encoded)}\n".encode(), encoded, places):
            tag.update(each)
        return tag.digest()

    def follow(self, part: str, version: Version, aligner: Aligner, *, pinned: bool) -> None:
        """Let `aligner` use the last process's note on that part. If it cannot, `save` writes one."""

        def recall(encoded: bytes) -> Ints | None:
            with suppress(OSError):
                if (
                    path := self._folder / part
                ).is_file() and path.stat().st_size <= _TAG_BYTES + 4 * version.rows:
                    note = memoryview(path.read_bytes())
                    if hmac.compare_digest(note[:_TAG_BYTES], self._tag(version, encoded, note[_TAG_BYTES:])):
                        self._unsaved.pop(part, None)
                        return np.frombuffer(note, "<u4", offset=_TAG_BYTES).astype(np.intp)
            return None

        if version.rows >= LEAST_ROWS:
            self._unsaved[part] = aligner, version
            if pinned:  # or there may be no key yet
                aligner.recall = recall

    def save(self) -> None:
        """No sync and no error: a torn or missing note only costs time."""
        for part, (aligner, version) in [*self._unsaved.items()]:
            if aligner.last_file is None:
                continue
            del self._unsaved[part]
            encoded, places = aligner.last_file[0], aligner.last_file[1].astype("<u4").tobytes()
            with suppress(OSError):
                self._folder.mkdir(mode=0o700, exist_ok=True)
                (draft := self._folder / "draft").unlink(missing_ok=True)
                with open(draft, "xb", opener=owner_only) as file:
                    file.writelines((self._tag(version, encoded, places), places))
                draft.replace(self._folder / part)
