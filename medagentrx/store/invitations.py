"""The links from which approvers make their passkeys. Only hashes are kept, in a folder beside the ledger."""

import json
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from ledger_store.entry import sha256
from ledger_store.files import Files, replace_durably, sync_folder
from medagentrx.errors import InputError, LedgerError
from medagentrx.plan.model import person
from medagentrx.protocol.codec import from_json, to_json


@dataclass(frozen=True)
class Invitation:
    """The custodian, `by`, asks `name` to make a passkey for the pages of `origin`."""

    name: str
    origin: str
    by: str
    expires: str


class Invitations:
    """Change them only while the ledger is held, so that two requests cannot use one link."""

    def __init__(self, ledger: Path) -> None:
        self._folder = Files(ledger).beside("invitations")

    def _path(self, secret: str) -> Path:
        return self._folder / sha256(secret.encode(errors="replace"))

    def _read(self, path: Path) -> Invitation | None:
        try:
            found = from_json(Invitation, json.loads(path.read_bytes()))
            return found if datetime.now(UTC) < datetime.fromisoformat(found.expires) else None
        except (OSError, ValueError):
            return None

    def create(self, name: str, origin: str, by: str, hours: float) -> tuple[str, Invitation]:
        """A new link's secret. It takes the place of any earlier link for the same person."""
        expires = (datetime.now(UTC) + timedelta(hours=hours)).isoformat(timespec="seconds")
        secret, invitation = secrets.token_urlsafe(32), Invitation(name, origin, by, expires)
        try:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            for path in self._folder.iterdir():
                if (earlier := self._read(path)) is None or person(earlier.name) == person(name):
                    path.unlink()
            replace_durably(self._path(secret), json.dumps(to_json(invitation)).encode())
        except OSError as error:
            raise LedgerError(
                f"Cannot write in {self._folder} ({error.strerror}). Run as its owner."
            ) from error
        return secret, invitation

    def find(self, secret: str) -> Invitation:
        """Raises `InputError` unless the link is still good."""
        if (found := self._read(self._path(secret))) is None:
            raise InputError(
                "This link has been used, has expired or is mistyped. Ask the custodian for another."
            )
        return found

    def use(self, secret: str) -> None:
        """End the link."""
        try:
            self._path(secret).unlink()
            sync_folder(self._folder)
        except OSError as error:
            raise LedgerError(
                f"Cannot write in {self._folder} ({error.strerror}). Run as its owner."
            ) from error
