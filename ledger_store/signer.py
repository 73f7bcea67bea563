"""What is asked of a private key. It is never asked for its bytes, so it may lie in a token."""

import getpass
import os
import sys
from typing import Protocol

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from ledger_store.errors import LedgerError

_typed: dict[str, str] = {}


class Signer(Protocol):
    """An Ed25519 key that gives one signature for one message."""

    def sign(self, data: bytes) -> bytes:
        """The signature's 64 bytes."""

    def public_key(self) -> Ed25519PublicKey:
        """The half that verifies."""


def secret(variable: str, what: str, *, new: bool = False) -> str:
    """A passphrase or a PIN, from that variable or else from a person at a terminal, who is asked once."""
    if found := os.environ.get(variable) or _typed.get(what):
        return found
    if not (sys.stdin and sys.stdin.isatty()):
        raise LedgerError(f"Set {variable} to {what}.")
    typed = getpass.getpass(f"Type {what}: ")
    if not typed or (new and typed != getpass.getpass("Type it again: ")):
        raise LedgerError(f"Nothing was done, since {what} was empty or was not typed the same twice.")
    _typed[what] = typed
    return typed


def forget(what: str) -> None:
    """Ask again next time, since what was typed was wrong."""
    _typed.pop(what, None)
