"""Walking a log and checking each link against the one before and against the signed head."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO

from ledger_store.entry import MAX_LINE_BYTES, NO_HASH, Entry, Unreadable, read_line
from ledger_store.errors import VerificationError
from ledger_store.handover import Keys
from ledger_store.head import Head


@dataclass(frozen=True)
class Position:
    """The place just after an entry. `stored` is that entry's line with its line end, if it has one."""

    length: int = 0
    last_hash: str = NO_HASH
    offset: int = 0
    stored: bytes = b""
    keys: Keys = field(default_factory=Keys)


class Walk:
    """The entries after `start`, in constant memory. Run to its end, it has checked the head too.

    Entries past the head are yielded like any other: the caller decides whether to trust them.
    """

    def __init__(self, log: IO[bytes], size: int, head: Head, start: Position) -> None:
        self._log, self._size, self._head = log, size, head
        self.position = start
        self.fragment = b""

    def __iter__(self) -> Iterator[Entry]:
        self._log.seek(self.position.offset)
        self._check_head()
        while stored := self._log.readline(min(MAX_LINE_BYTES + 2, self._size - self.position.offset)):
            seq, end = self.position.length, self.position.offset + len(stored)
            try:
                entry = read_line(stored.removesuffix(b"\n").removesuffix(b"\r"), seq)
            except Unreadable:
                if end < self._size or seq < self._head.length:
                    raise
                self.fragment = stored
                return
            self._check_link(entry)
            keys = self.position.keys.after(entry, self._head.ledger)
            self.position = Position(seq + 1, entry.hash, end, stored, keys)
            self._check_head()
            yield entry
        if self.position.length < self._head.length:
            raise VerificationError(
                f"the log holds {self.position.length} entries and its signed head names "
                f"{self._head.length}: entry {self.position.length} and all after it are missing",
                self.position.length,
            )

    def _check_link(self, entry: Entry) -> None:
        seq = self.position.length
        if entry.seq != seq:
            raise VerificationError(
                f"line {seq + 1} holds entry {entry.seq} where entry {seq} belongs: "
                "an entry was dropped, repeated or moved",
                seq,
            )
        if entry.fields["prev_hash"] != self.position.last_hash:
            edited = max(seq - 1, 0)
            raise VerificationError(
                f"entry {edited} (line {edited + 1}) was edited, or the link to it was: "
                f"its hash is not the `prev_hash` of entry {seq}",
                edited,
            )
        if seq == 0 and entry.fields.get("ledger") != self._head.ledger:
            raise VerificationError("entry 0 names another ledger or another key than the head does", 0)

    def _check_head(self) -> None:
        at, signer = self.position, self._head.public_key
        # Under an empty head, entry 0 has yet to be signed, and must name that head's key all the same.
        if at.length == max(self._head.length, 1) and signer != at.keys.signing:
            if (seq := at.keys.retired_at(signer)) is not None:
                raise VerificationError(f"the head is signed by a key that entry {seq} retired", seq)
            raise VerificationError(
                "entry 0 names another ledger or another key than the head does, and no entry hands the "
                "ledger to the head's key",
                0,
            )
        if at.length == self._head.length and at.last_hash != self._head.last_hash:
            last = max(self._head.length - 1, 0)
            raise VerificationError(
                f"entry {last} (line {last + 1}) is not the one that the head signs: it was edited, "
                "or earlier entries were and the chain was made anew",
                last,
            )
