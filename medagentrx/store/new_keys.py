"""Making a private key: in a file, under a passphrase, or inside a token."""

import os
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ledger_store.encryption import encrypted_pem, passphrase_of
from ledger_store.entry import DIGEST
from ledger_store.files import replace_durably
from ledger_store.hardware import TokenKey
from ledger_store.head import private_pem, public_hex, read_signing_key
from ledger_store.signer import Signer
from medagentrx.errors import InputError
from medagentrx.store import names


@dataclass(frozen=True)
class NewKey:
    """A key, and what its file holds."""

    signer: Signer
    file: bytes

    @classmethod
    def made(cls, path: Path, *, encrypt: bool = False, token: str | None = None) -> "NewKey":
        """For that file, which is not written yet. A `token` makes the key that it names, if it lacks it."""
        if token is not None:
            if encrypt:
                raise InputError("A token's PIN protects its key. Leave `--encrypt` out.")
            return cls(TokenKey(token, create=True), f"{token.strip()}\n".encode())
        key = Ed25519PrivateKey.generate()
        return cls(key, encrypted_pem(key, passphrase_of(path, new=True)) if encrypt else private_pem(key))

    def write(self, path: Path) -> None:
        """Only its owner can read the file."""
        require_free(path)
        try:
            replace_durably(path, self.file)
        except OSError as error:
            raise InputError(f"Cannot write {path} ({error.strerror}). Name another file.") from error


def require_free(path: Path) -> None:
    """Raise `InputError` if there is a file of that name."""
    if os.path.lexists(path):
        raise InputError(f"{path} exists, and a key is never overwritten. Name another file.")


def require_private(path: Path, study: Path) -> None:
    """Raise `InputError` for a key's file in the folder that is given to the agent."""
    if path.resolve().is_relative_to((study / names.AGENT).resolve()):
        raise InputError(f"{path} is in the agent's folder, where no key may lie. Name another file.")


def recovery_key(given: str | os.PathLike[str], study: Path) -> tuple[str, NewKey | None]:
    """The public half of a recovery key that is given in hex, or of a new one for the file that is named."""
    if DIGEST.fullmatch(text := os.fspath(given).strip().lower()):
        return text, None
    require_private(Path(given), study)
    require_free(Path(given))
    made = NewKey.made(Path(given))
    return public_hex(made.signer), made


def read_recovery_key(path: Path) -> Signer:
    """The key in that file, which may be encrypted or name a token."""
    if not os.path.exists(path):  # noqa: PTH110 - unlike Path's, it takes a name of any length
        raise InputError(f"There is no file {path}. Name the recovery key's file, which `init` wrote.")
    return read_signing_key(path)


def keep_elsewhere(path: object) -> str:
    """What the maker of a recovery key must be told."""
    return (
        f"Move the recovery key, {path}, off this machine, such as to a safe. It replaces a lost signing key "
        "or an approver who has left, so whoever holds it can go round the approvers."
    )
