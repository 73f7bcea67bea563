"""A writer's state at some entry, kept so that a new process need not read every entry before it.

It is only a cache. It counts if the ledger's key made it and the log still begins with the very bytes that
gave it, all of which are hashed again. Readers, and so verification and replay, never open it.
"""

import hashlib
import hmac
import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Protocol, TypeVar

from ledger_store.chain import Position
from ledger_store.files import owner_only
from ledger_store.handover import Keys

if TYPE_CHECKING:
    from hashlib import _Hash

State = TypeVar("State")

_TAG_BYTES, _CHUNK = 32, 1 << 20


def _tag(secret: bytes, header: bytes, state: bytes) -> bytes:
    tag = hmac.new(secret, header, "sha256")
    tag.update(state)
    return tag.digest()


class Codec(Protocol[State]):
    """The owner's state as bytes."""

    def dumps(self, state: State) -> bytes:
        """All of it."""

    def loads(self, data: bytes) -> State | None:
        """None if another version of the owner's code wrote it."""


@dataclass(frozen=True)
class Checkpoint:
    """`digest` is the SHA-256 of the log up to `at`."""

    at: Position
    digest: str
    state: bytes

    def save(self, path: Path, secret: bytes) -> None:
        """No sync and no error: a torn or missing one only costs time."""
        at, draft = self.at, path.with_name(f"{path.name}.draft")
        fields = [at.length, at.last_hash, at.offset, at.stored.hex(), self.digest]
        fields += [at.keys.first, at.keys.to_json()]
        header = f"{json.dumps(fields)}\n".encode()
        with suppress(OSError):
            draft.unlink(missing_ok=True)
            with open(draft, "xb", opener=owner_only) as file:
                file.writelines((_tag(secret, header, self.state), header, self.state))
            draft.replace(path)

    @classmethod
    def load(cls, path: Path, secret: bytes) -> "Checkpoint | None":
        """None unless the holder of `secret` wrote it."""
        try:
            if not path.is_file():
                return None
            with path.open("rb") as file:  # in pieces, since a copy of a long ledger's state is slow
                tag, header = file.read(_TAG_BYTES), file.readline()
                state = file.read(max(os.fstat(file.fileno()).st_size - file.tell(), 0))
        except OSError:
            return None
        if not hmac.compare_digest(tag, _tag(secret, header, state)):
            return None
        length, last_hash, offset, stored, digest, *keys = json.loads(header)
        if not keys:  # an earlier release wrote it, so it only shows how far the ledger had come
            return cls(Position(length, last_hash), "", b"")
        at = Position(length, last_hash, offset, bytes.fromhex(stored), Keys.from_json(*keys))
        return cls(at, digest, state)

    def matched(self, log: IO[bytes]) -> "_Hash | None":
        """The hash of the log up to `at`, to go on with, if those bytes are as they were."""
        log.seek(0)
        found, left = hashlib.sha256(), self.at.offset
        while left and (chunk := log.read(min(left, _CHUNK))):
            found.update(chunk)
            left -= len(chunk)
        return found if found.hexdigest() == self.digest else None
