"""Appending to a ledger.

The order of writes is evidence, then the line, then the head, each synced before the next. A crash
can so leave unused evidence, half a line, or whole lines past the head. The next append mends those.
"""

import hashlib
import hmac
import json
import logging
import os
import secrets
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any, Generic, Protocol, TypeVar

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ledger_store.chain import Position, Walk
from ledger_store.checkpoint import Checkpoint, Codec
from ledger_store.entry import FORMAT, NO_HASH, RESERVED, Entry, read_line, sha256, write_line, written_with
from ledger_store.errors import LedgerError, VerificationError
from ledger_store.files import Files, append_durably, replace_durably, sync_folder
from ledger_store.handover import Handover, Keys
from ledger_store.head import Head, private_pem, public_hex, read_signing_key
from ledger_store.keyring import Keyring
from ledger_store.lock import exclusive
from ledger_store.signer import Signer

_log = logging.getLogger("ledger_store")

CHECKPOINT_AFTER = 200
"""So many entries past the last checkpoint, or a two-hundredth of the ledger, earn a new one."""


class Fold(Protocol):
    """The owner's state, built up by being shown the entries in order."""

    def apply(self, entry: Entry) -> object:
        """Take the next entry into the state."""


State = TypeVar("State", bound=Fold)


class Writer(Generic[State]):
    """A ledger and what its entries add up to. Use `state` and `append` only inside `hold()`."""

    def __init__(
        self,
        path: Path,
        new_state: Callable[[], State],
        signing_key: Path | None = None,
        codec: Codec[State] | None = None,
    ) -> None:
        self.files = Files(path)
        self.state = new_state()
        self._new_state = new_state
        self.keyring = Keyring(self.files, signing_key)
        self._key = read_signing_key(signing_key) if signing_key else None
        self._salt: tuple[Signer | None, bytes] = None, b""
        self._threads = threading.Lock()
        self._head: Head | None = None
        self._at = Position()
        self._trusted = self._known = Position()
        self._fragment = b""
        self._in_doubt = False
        self._durable: set[str] = set()
        self._codec, self._checkpointed = codec, 0
        # Of the bytes as they were checked or written. Read again, they might have been changed since.
        self._bytes = hashlib.sha256()

    @property
    def length(self) -> int:
        """How many entries this writer has read or written so far."""
        return self._at.length

    @property
    def public_key(self) -> str | None:
        """As hex. None for a ledger that is not yet started and was given no key."""
        return public_hex(self._key) if self._key else None

    @property
    def keys(self) -> Keys:
        """The public keys that the entries so far name."""
        return self._at.keys

    def exists(self) -> bool:
        """Whether the ledger has been begun, even if its files have since gone."""
        return self._trusted.length > 0 or self.files.exist()

    @contextmanager
    def hold(self, *, key_is_lost: bool = False) -> Iterator[State]:
        """Keep other writers out, and catch up with what they have written.

        With `key_is_lost` and no key at hand, only the signed entries are read, for a `hand_over`.
        """
        if self._key is None and self.exists():
            self.keyring.unlock()
        with self._threads, exclusive(self.files.lock):
            try:
                self._catch_up(key_is_lost)
                self._in_doubt = False
                self._settle_key()
                self._checkpoint()
                yield self.state
            except OSError as error:
                raise LedgerError(
                    f"{error.filename or self.files.log}: {error.strerror or error}. No answer was given. "
                    "Free some space or mend the permissions, then try again."
                ) from error

    def start(self) -> None:
        """Give a new ledger its key and an empty head. Does nothing to one that has them."""
        if self._head is not None:
            return
        if self._key is None:
            if not self.files.signing_key.exists():
                replace_durably(self.files.signing_key, private_pem(Ed25519PrivateKey.generate()))
            self._key = read_signing_key(self.files.signing_key)
        self._write_head(Head.signed(self._key, secrets.token_hex(16), 0, NO_HASH))

    def append(
        self,
        kind: str,
        body: Mapping[str, Any],
        evidence: Mapping[str, bytes | None],
        *,
        recovery_key: str | None = None,
        stamp: Callable[[bytes], bytes] | None = None,
    ) -> Entry:
        """Make an entry durable. `evidence` maps digests to bytes, or to None for what is stored already.

        `recovery_key` names the one in force from this entry on, or with "" none. `stamp` is given the line,
        and what it returns becomes part of it. If it raises, no line is written.
        """
        if taken := RESERVED & body.keys():
            raise ValueError(f"{sorted(taken)} belong to the envelope, so a body cannot set them")
        self.start()
        self.repair()
        self._store(evidence)
        assert self._key is not None
        handover = None
        if recovery_key not in (None, self.keys.recovery or ""):
            handover = self._handover(self._key, self._key, recovery_key or None)
        return self._append(kind, body, sorted(evidence), handover, stamp)

    def hand_over(
        self,
        kind: str,
        body: Mapping[str, Any],
        new: Signer,
        file: bytes | None,
        recovery: Signer | None = None,
    ) -> Entry:
        """Make an entry durable from which `new` signs, on the word of the signing key or of `recovery`.

        `file` is the new key's, to be kept beside the ledger. Without it, the caller has stored that key.
        """
        if self._key:
            self.repair()
        by, old = recovery or self._key, self._key
        assert by is not None
        if public_hex(new) == self.keys.signing:
            raise LedgerError("That key signs the ledger already. Name a new one.")
        handover = self._handover(by, new, self.keys.recovery)
        if file is not None:
            replace_durably(self.files.next_key, file)
        self._set_aside()
        self._key = new
        try:
            entry = self._append(kind, body, [], handover)
        except BaseException:
            self._key = old  # the next `hold` finds the one that the log names
            raise
        self._settle_key()
        if file is None and self.keyring.is_own:
            self.files.signing_key.unlink(missing_ok=True)
        if file is not None:
            self.keyring = Keyring(self.files, None)
        return entry

    def _handover(self, by: Signer, new: Signer, recovery: str | None) -> Handover:
        assert self._head is not None
        keys = self.keys if self._at.length else Keys(self._head.public_key)
        handover = keys.next((self._head.ledger, self._at.length, self._at.last_hash), by, new, recovery)
        try:
            keys.then(handover)
        except ValueError as error:
            raise LedgerError(f"Nothing was written: that handover {error}. Name another key.") from None
        return handover

    def _settle_key(self) -> None:
        if self._key and self._head and self._head.public_key == self.keys.signing:
            self.keyring.settle(self._head.public_key)

    @property
    def unsigned(self) -> bytes:
        """What follows the head if the key is lost. Anyone could write it, so `hand_over` sets it aside."""
        return b"" if self._key else self._fragment

    def receipt(self, length: int, last_hash: str) -> str:
        """A signed statement that the first `length` entries end in `last_hash`."""
        self.repair()
        if self._head and (self._head.length, self._head.last_hash) == (length, last_hash):
            return self._head.to_receipt()
        return self._sign(length, last_hash).to_receipt()

    @property
    def can_sign(self) -> bool:
        """Whether the key has been read."""
        return self._key is not None

    def sign(self, message: bytes) -> bytes:
        """The ledger's signature on a statement of its owner's. Only inside `hold`, once it is started."""
        assert self._key is not None
        return self._key.sign(message)

    def repair(self) -> bool:
        """Mend what a crash left, and record that. Returns whether there was anything to mend."""
        if self._in_doubt:
            raise LedgerError(f"{self.files.log}: a write failed just now. No answer was given. Try again.")
        unsigned = self._at.length - self._head.length if self._head else 0
        if not (unsigned or self._fragment):
            return False
        if aside := self._set_aside():
            _log.warning("%s ended in half a line, which is now kept in %s.", self.files.log, aside.name)
        if self._at.length:
            self._append("recovery", {"unsigned": unsigned, "fragment": aside.name if aside else None}, [])
            self._settle_key()
        return True

    def _set_aside(self) -> Path | None:
        if not self._fragment:
            return None
        aside = self.files.beside(f"fragment-{self._at.length}-{sha256(self._fragment)[:8]}")
        replace_durably(aside, self._fragment)
        os.truncate(self.files.log, self._at.offset)
        self._fragment = b""
        return aside

    def _store(self, evidence: Mapping[str, bytes | None]) -> None:
        found = False
        for digest, data in evidence.items():
            path = self.files.evidence / digest
            if path.exists():
                found |= digest not in self._durable
                continue
            if data is None:
                raise LedgerError(
                    f"{path} is missing, so the next answer could not be replayed. Restore it from a backup."
                )
            if not self.files.evidence.exists():
                self.files.evidence.mkdir(mode=0o700)
                sync_folder(self.files.log.parent)
            replace_durably(path, data)
        if found:  # an append that failed may have left it, under a name that a power cut would lose
            sync_folder(self.files.evidence)
        self._durable = set(evidence) or self._durable

    def _append(
        self,
        kind: str,
        body: Mapping[str, Any],
        evidence: list[str],
        handover: Handover | None = None,
        stamp: Callable[[bytes], bytes] | None = None,
    ) -> Entry:
        assert self._head is not None
        # Time in a ledger never runs backwards. While the clock is behind it, it stands still.
        at, now = self._at, datetime.now(UTC).isoformat(timespec="milliseconds")
        envelope = {
            "format": FORMAT,
            "seq": at.length,
            "kind": kind,
            "recorded_at": max(now, json.loads(at.stored)["recorded_at"]) if at.length else now,
            "prev_hash": at.last_hash,
        }
        if at.length == 0:
            envelope |= {"ledger": self._head.ledger, "public_key": self._head.public_key}
        if handover:
            envelope["handover"] = asdict(handover)
        line = write_line({**envelope, **body, "evidence": evidence}, self._salt_secret(), stamp)
        entry = read_line(line, at.length)
        # A token may fail, so it signs before the line is written.
        keys, head = at.keys.after(entry, self._head.ledger), self._sign(at.length + 1, entry.hash)
        missing_end = b"\n" if at.length and not at.stored.endswith(b"\n") else b""
        end = at.offset + len(missing_end) + len(line) + 1
        # Until the line is written and folded, `_at` may not be the log's end. Only `hold` can find it again.
        self._in_doubt = True
        try:
            append_durably(self.files.log, missing_end + line + b"\n")
            if at.length == 0:
                sync_folder(self.files.log.parent)
            with self._rereading_after_failure():
                self.state.apply(entry)
                self._bytes.update(missing_end + line + b"\n")
                self._trusted = self._at = Position(at.length + 1, entry.hash, end, line + b"\n", keys)
            self._in_doubt = False
            self._write_head(head)
        except OSError as error:
            if self.files.log_size() < end - 1:  # a line counts even without its line end
                raise
            raise LedgerError(
                f"{error.filename or self.files.log}: {error.strerror or error}. Entry {entry.seq} ({kind}) "
                "is in the ledger and stands, but it is not signed yet, so there is no receipt. Free some "
                "space or mend the permissions, then run `ledger repair`."
            ) from error
        return entry

    def _sign(self, length: int, last_hash: str) -> Head:
        assert self._key is not None and self._head is not None
        return Head.signed(self._key, self._head.ledger, length, last_hash)

    def _write_head(self, head: Head) -> None:
        try:
            replace_durably(self.files.head, head.to_bytes())
        except OSError:
            # Once it is in place its entry is signed, and must be told. Should a power cut bring the
            # old head back, the entry is still in the log, and the next append signs it again.
            if not (head.length and self.files.head.read_bytes() == head.to_bytes()):
                raise
        self._head = head

    def _salt_secret(self) -> bytes:
        assert self._key is not None
        if self._salt[0] is not self._key:
            # A token keeps its key's bytes. A signature that is never shown is as secret as they are.
            key = self._key
            secret = (
                key.private_bytes_raw() if isinstance(key, Ed25519PrivateKey) else key.sign(b"ledger salt")
            )
            self._salt = key, hmac.digest(secret, b"entry salt", "sha256")
        return self._salt[1]

    @contextmanager
    def _rereading_after_failure(self) -> Iterator[None]:
        """A fold that was cut short, even by Ctrl-C, cannot be trusted: the next `hold` starts anew."""
        try:
            yield
        except BaseException:
            self._forget()
            raise

    def _forget(self) -> None:
        self.state, self._at, self._bytes = self._new_state(), Position(), hashlib.sha256()

    def _checkpoint_secret(self, head: Head) -> bytes:
        return hmac.digest(self._salt_secret(), f"checkpoint {head.ledger}".encode(), "sha256")

    def _checkpoint(self) -> None:
        at, head = self._at, self._head
        due = at.length - self._checkpointed >= max(CHECKPOINT_AFTER, at.length // 200)
        if self._codec and self._key and head and due and at.length == head.length:
            found = Checkpoint(at, self._bytes.hexdigest(), self._codec.dumps(self.state))
            found.save(self.files.checkpoint, self._checkpoint_secret(head))
            self._checkpointed = at.length

    def _resume(self, log: IO[bytes], head: Head) -> None:
        """Start from the checkpoint, if it fits. If not, it still shows how far the ledger had come."""
        with suppress(LedgerError):  # a later entry may name another key
            self._use_key(head.public_key, Keys())
        if self.public_key != head.public_key:
            return
        found = Checkpoint.load(self.files.checkpoint, self._checkpoint_secret(head))
        if self._codec is None or found is None:
            return
        self._known = found.at
        hashed = found.matched(log) if found.at.length <= head.length else None
        if hashed and (state := self._codec.loads(found.state)):
            self.state, self._at, self._bytes, self._checkpointed = state, found.at, hashed, found.at.length

    def _catch_up(self, key_is_lost: bool) -> None:
        if not self.exists():
            return
        try:
            with self._rereading_after_failure():
                head = self._read_head()
                if self.files.log.exists():
                    with self.files.log.open("rb") as log:
                        self._read_on(log, head, key_is_lost)
                elif head.length or self._trusted.length:
                    raise VerificationError("the log is missing, though its head is there")
                else:
                    self._use_key(head.public_key, Keys())
        except VerificationError as error:
            raise VerificationError(
                f"{self.files.log}: {error}. The guard stops here, because going on could reset a budget. "
                f"Restore {self.files.log.name}* from a backup.",
                error.seq,
            ) from None

    def _read_head(self) -> Head:
        if not self.files.head.exists():
            raise VerificationError(f"its head, {self.files.head.name}, is missing")
        data = self.files.head.read_bytes()
        if self._head is not None and data == self._head.to_bytes():
            return self._head
        self._head = Head.from_bytes(data)
        return self._head

    def _use_key(self, public_key: str, keys: Keys) -> None:
        """Another process may have handed the ledger on since this one read its key."""
        if self.public_key != public_key:
            self._key = self.keyring.find(public_key, keys)

    def _lacks_key(self, keys: Keys) -> bool:
        try:
            self._use_key(keys.signing, keys)
        except LedgerError:
            self._key = None
        return self._key is None

    def _read_on(self, log: IO[bytes], head: Head, key_is_lost: bool) -> None:
        if not self._trusted.length:
            self._known = Position()
            self._resume(log, head)
        log.seek(self._at.offset - len(self._at.stored))
        if not self._at.stored.endswith(b"\n") or log.read(len(self._at.stored)) != self._at.stored:
            # The bytes have moved, as when line ends change. The hashes must still be the same.
            self._forget()
        walk = Walk(log, os.fstat(log.fileno()).st_size, head, self._at)
        reached, cut = self._at, False
        for entry in walk:
            if entry.seq >= head.length:
                keys = walk.position.keys
                if key_is_lost and self._lacks_key(keys):
                    log.seek(reached.offset)
                    walk.position, walk.fragment, cut = reached, log.read(), True
                    break
                self._use_key(keys.signing, keys)
                if not written_with(entry, self._salt_secret()):
                    raise VerificationError(
                        f"entry {entry.seq} was not written with the ledger's key", entry.seq
                    )
            reached = walk.position
            if entry.seq + 1 == self._trusted.length and entry.hash != self._trusted.last_hash:
                raise VerificationError("it was replaced while this guard was running", entry.seq)
            if entry.seq + 1 == self._known.length and entry.hash != self._known.last_hash:
                raise VerificationError(
                    f"it is not the one that {self.files.checkpoint.name} was made of", entry.seq
                )
            self.state.apply(entry)
            self._bytes.update(walk.position.stored)
        if walk.position.length < self._known.length:
            raise VerificationError(
                f"it was rolled back: {self.files.checkpoint.name} was made when it had {self._known.length} "
                "entries. If you restored it on purpose, and no newer copy is left, delete that file",
                walk.position.length,
            )
        if walk.position.length < self._trusted.length:
            raise VerificationError("it was rolled back while this guard was running", walk.position.length)
        keys = reached.keys if reached.length else Keys(head.public_key)
        if not (cut or (key_is_lost and self._lacks_key(keys))):
            self._use_key(keys.signing, keys)
        self._trusted = self._at = walk.position
        self._fragment = walk.fragment
