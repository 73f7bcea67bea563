"""The files from which a writer reads its private key.

A new key waits in a file of its own until the head that it signs is on disk. So after a kill at any point,
the key that the log names is in one of the two.
"""

from contextlib import suppress
from pathlib import Path

from ledger_store.errors import LedgerError
from ledger_store.files import Files, sync_folder
from ledger_store.handover import Keys
from ledger_store.head import public_hex, read_signing_key
from ledger_store.signer import Signer


class Keyring:
    """`given` is the file that the ledger's owner named, if any."""

    def __init__(self, files: Files, given: Path | None) -> None:
        self._files = files
        self.path = given or files.signing_key
        self.is_own = self.path == files.signing_key
        """Whether the key lies beside the ledger. Another file may serve other ledgers, and is left alone."""

    def unlock(self) -> None:
        """Ask for any passphrase now, so that nobody waits for the ledger's lock while it is typed."""
        with suppress(LedgerError):
            read_signing_key(self.path)

    def find(self, public_key: str, keys: Keys) -> Signer:
        """The private half of `public_key`. Raises `LedgerError` with the way on, if it is not to be had."""
        if self.is_own and (waiting := self._waiting(public_key)):
            return waiting
        lost = " If it is lost, `medagentrx key recover` replaces it." * bool(keys.recovery)
        try:
            found = read_signing_key(self.path)
        except LedgerError as error:
            raise LedgerError(f"{error}{lost}") from error
        if public_hex(found) == public_key:
            return found
        seq = keys.retired_at(public_hex(found))
        why = "is not the key that signs" if seq is None else f"was retired in entry {seq} of"
        raise LedgerError(
            f"{self.path} {why} {self._files.log}. Pass the ledger's own key as `signing_key`.{lost}"
        )

    def _waiting(self, public_key: str) -> Signer | None:
        with suppress(LedgerError):
            if self._files.next_key.exists():
                found = read_signing_key(self._files.next_key)
                return found if public_hex(found) == public_key else None
        return None

    def settle(self, public_key: str) -> None:
        """Put the key that waits in the retired one's place, if it is the one that has signed the head."""
        if self._waiting(public_key):
            self._files.next_key.replace(self._files.signing_key)
            sync_folder(self._files.log.parent)
