"""The time-stamp authority of a plan."""

from dataclasses import dataclass

from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding


@dataclass(frozen=True)
class Authority:
    """Where stamps are asked for, and the certificates, in PEM form, from which a stamp's signer descends."""

    url: str
    roots: str

    @classmethod
    def of(cls, url: str, file: bytes) -> "Authority":
        """With the certificates in a file, and nothing else of it: the agent reads the plan."""
        found = x509.load_pem_x509_certificates(file)
        return cls(url, "".join(each.public_bytes(Encoding.PEM).decode() for each in found))

    @property
    def certificates(self) -> list[x509.Certificate]:
        """Raises `ValueError` unless `roots` holds at least one."""
        return x509.load_pem_x509_certificates(self.roots.encode())

    @property
    def named(self) -> tuple[str, ...]:
        """Each root's subject and fingerprint. Anyone can choose a subject, so only the second is proof."""
        return tuple(
            f"{each.subject.rfc4514_string()} (SHA-256 {each.fingerprint(SHA256()).hex()})"
            for each in self.certificates
        )
