"""The signed statement "this ledger has this many entries and ends in this hash".

The head file holds the latest statement. A receipt is an earlier one, on one line.
"""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from ledger_store.encryption import decrypted, is_encrypted
from ledger_store.entry import DIGEST
from ledger_store.errors import LedgerError, VerificationError
from ledger_store.hardware import SCHEME, TokenKey
from ledger_store.signer import Signer

_FORMAT = 1
"""A head and a receipt have one layout, whatever the format of the lines."""


@dataclass(frozen=True)
class Head:
    """A ledger's length and last hash, signed with Ed25519. A receipt is the same in one line."""

    format: int
    ledger: str
    length: int
    last_hash: str
    public_key: str
    signature: str

    @classmethod
    def signed(cls, key: Signer, ledger: str, length: int, last_hash: str) -> "Head":
        """A head for the ledger with this id, signed with `key`."""
        head = cls(_FORMAT, ledger, length, last_hash, public_hex(key), "")
        return replace(head, signature=key.sign(head._message()).hex())

    def _message(self) -> bytes:
        return f"ledger head {self.format}\n{self.ledger}\n{self.length}\n{self.last_hash}\n".encode()

    def _checked(self) -> "Head":
        if self.format != _FORMAT or type(self.length) is not int or self.length < 0:
            raise ValueError("not a head of this format")
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(self.public_key))
        key.verify(bytes.fromhex(self.signature), self._message())
        return self

    def to_bytes(self) -> bytes:
        """The head as the JSON that its file holds."""
        return json.dumps(asdict(self), indent=1).encode() + b"\n"

    @classmethod
    def from_bytes(cls, data: bytes) -> "Head":
        """Read a head's file. Raises `VerificationError` unless its signature matches."""
        try:
            return cls(**json.loads(data))._checked()
        except (ValueError, TypeError, RecursionError, InvalidSignature):
            raise VerificationError("the head is damaged, or its signature does not match it") from None

    def to_receipt(self) -> str:
        """The head as one line of fields joined by dots, for a caller to keep."""
        return ".".join(str(value) for value in asdict(self).values())

    @classmethod
    def from_receipt(cls, receipt: str) -> "Head":
        """Read a receipt. Raises `LedgerError` unless its signature matches."""
        try:
            version, ledger, length, last_hash, public_key, signature = receipt.strip().split(".")
            return cls(int(version), ledger, int(length), last_hash, public_key, signature)._checked()
        except (ValueError, InvalidSignature):
            raise LedgerError(
                f"{receipt[:40]!r} is not a validly signed receipt, so it shows nothing about the ledger. "
                "Pass the whole `receipt` of an answer, or a file that holds it."
            ) from None


def public_hex(key: Signer) -> str:
    """The public half of `key`, as a head gives it: 32 raw bytes in hex."""
    return key.public_key().public_bytes_raw().hex()


def private_pem(key: Ed25519PrivateKey) -> bytes:
    """The key as its file holds it: PKCS #8 PEM, not encrypted."""
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def read_signing_key(path: Path) -> Signer:
    """The Ed25519 key that a file holds in PEM form, or names in a token. A `LedgerError` gives any fix."""
    try:
        if (content := path.read_bytes()).startswith(SCHEME.encode()):
            return TokenKey(content.decode())
        if is_encrypted(content):
            key = decrypted(content, path)
        else:
            key = serialization.load_pem_private_key(content, password=None)
    except OSError as error:
        raise LedgerError(
            f"{path}: cannot read the signing key ({error.strerror}). "
            "Restore it from a backup, or say where it is with `signing_key`."
        ) from error
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise LedgerError(
            f"{path} is not an Ed25519 private key in PEM form. Restore it from a backup or, "
            "for a new ledger, make one with `medagentrx key new`."
        )
    return key


def read_public_key(text: str) -> str:
    """A public key, given as hex or in PEM form, as hex."""
    if DIGEST.fullmatch(text.strip().lower()):
        return text.strip().lower()
    try:
        key = serialization.load_pem_public_key(text.encode())
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise LedgerError(
            "That is not an Ed25519 public key. Pass the 64 hex digits that `init` or "
            "`ledger verify` printed, or a file that holds them or the key in PEM form."
        )
    return key.public_bytes_raw().hex()


def public_pem(public_key: str) -> bytes:
    """A public key in hex, in the PEM form that OpenSSL and signing libraries read."""
    key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key))
    return key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
