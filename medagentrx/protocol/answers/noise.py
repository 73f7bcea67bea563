"""Keyed noise. A draw depends on the key, the look's number and its purpose, and on nothing else.

A restart so neither repeats a draw nor loses one, and a replay needs no random number generator.
"""

import hashlib
import hmac
import math
import secrets
from dataclasses import dataclass, field


@dataclass(frozen=True)
class NoiseKey:
    """The secret behind every noise draw. Whoever holds it can draw the same noise again."""

    secret: bytes = field(repr=False)

    @classmethod
    def new(cls, seed: int | None = None) -> "NoiseKey":
        """A random key or, for tests and demos, one that anyone who knows `seed` can derive."""
        if seed is None:
            return cls(secrets.token_bytes(32))
        return cls(hashlib.sha256(f"medagentrx noise seed {seed}".encode()).digest())

    @property
    def commitment(self) -> str:
        """The key's SHA-256, which the ledger records so that no other key can be swapped in."""
        return hashlib.sha256(self.secret).hexdigest()

    def laplace(self, look: int, purpose: str, scale: float) -> float:
        """A Laplace(0, `scale`) draw, by the inverse CDF of a uniform that HMAC-SHA256 gives."""
        digest = hmac.digest(self.secret, f"{look}:{purpose}".encode(), "sha256")
        uniform = ((int.from_bytes(digest[:8]) >> 12) + 0.5) / 2**52
        return scale * math.log(2 * uniform) if uniform < 0.5 else -scale * math.log(2 * (1 - uniform))
