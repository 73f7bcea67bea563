"""An approver's passkey, as the plan holds it."""

import hashlib
from dataclasses import dataclass
from urllib.parse import urlsplit

PREFIX = "passkey"


@dataclass(frozen=True)
class Passkey:
    """The public half of a WebAuthn credential. Only a page of `origin` can have it sign."""

    origin: str
    credential_id: bytes
    public_key: bytes
    """In COSE's form."""

    @classmethod
    def of(cls, key: str) -> "Passkey | None":
        """From a value of `approvals.approvers`, which the schema has checked. None for a key in a file."""
        kind, *words = key.split()
        return cls(words[0], bytes.fromhex(words[1]), bytes.fromhex(words[2])) if kind == PREFIX else None

    @property
    def host(self) -> str:
        """WebAuthn's id of the relying party."""
        return urlsplit(self.origin).hostname or ""

    @property
    def fingerprint(self) -> str:
        """Short enough for two people to compare by telephone."""
        return hashlib.sha256(str(self).encode()).digest()[:10].hex("-", 2)

    def __str__(self) -> str:
        return f"{PREFIX} {self.origin} {self.credential_id.hex()} {self.public_key.hex()}"


def key_shown(key: str) -> str:
    """An approver's key, for a person to read."""
    passkey = Passkey.of(key)
    return f"the passkey {passkey.fingerprint} for {passkey.origin}" if passkey else key
