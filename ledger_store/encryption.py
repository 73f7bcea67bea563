"""A private key under a passphrase, as the encrypted PKCS #8 that OpenSSL reads."""

import base64
import hashlib
import secrets
import textwrap
from functools import lru_cache

from cryptography.hazmat.primitives import padding, serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from ledger_store.errors import LedgerError
from ledger_store.signer import forget, secret

PASSPHRASE = "MEDAGENTRX_KEY_PASSPHRASE"
ROUNDS = 600_000

_LABEL = "ENCRYPTED PRIVATE KEY"
_SEQUENCE, _OCTETS, _INTEGER, _OID, _NULL = 0x30, 0x04, 0x02, 0x06, 0x05
_PBES2, _PBKDF2 = "2a864886f70d01050d", "2a864886f70d01050c"
_HMAC_SHA256, _AES_256_CBC = "2a864886f70d0209", "60864801650304012a"


def is_encrypted(content: bytes) -> bool:
    """Whether a key's file needs a passphrase."""
    return f"-----BEGIN {_LABEL}-----".encode() in content


def passphrase_of(name: object, *, new: bool = False) -> str:
    """That of the key's file with this name."""
    return secret(PASSPHRASE, f"the passphrase of {name}", new=new)


def _der(tag: int, *parts: bytes) -> bytes:
    content = b"".join(parts)
    return bytes([tag, *[0x81] * (len(content) > 127), len(content)]) + content


def _algorithm(oid: str, parameters: bytes) -> bytes:
    return _der(_SEQUENCE, _der(_OID, bytes.fromhex(oid)), parameters)


def encrypted_pem(key: Ed25519PrivateKey, passphrase: str) -> bytes:
    """PBES2 of RFC 8018. `cryptography` writes it with 2,048 rounds only, which hardly slows a guess."""
    salt, iv, padder = secrets.token_bytes(16), secrets.token_bytes(16), padding.PKCS7(128).padder()
    plain = key.private_bytes(
        serialization.Encoding.DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    derived = hashlib.pbkdf2_hmac("sha256", _encoded(passphrase), salt, ROUNDS)
    cipher = Cipher(algorithms.AES(derived), modes.CBC(iv)).encryptor()
    sealed = cipher.update(padder.update(plain) + padder.finalize()) + cipher.finalize()
    rounds = _der(_INTEGER, ROUNDS.to_bytes(ROUNDS.bit_length() // 8 + 1))
    derivation = _der(_SEQUENCE, _der(_OCTETS, salt), rounds, _algorithm(_HMAC_SHA256, _der(_NULL)))
    scheme = _der(_SEQUENCE, _algorithm(_PBKDF2, derivation), _algorithm(_AES_256_CBC, _der(_OCTETS, iv)))
    text = base64.b64encode(_der(_SEQUENCE, _algorithm(_PBES2, scheme), _der(_OCTETS, sealed))).decode()
    lines = (f"-----BEGIN {_LABEL}-----", *textwrap.wrap(text, 64), f"-----END {_LABEL}-----\n")
    return "\n".join(lines).encode()


def decrypted(content: bytes, name: object) -> object:
    """The key in an encrypted file, of whatever type."""
    name = str(name).removesuffix(".next")  # a key that waits has the passphrase of the file that it becomes
    try:
        return _decrypted(content, passphrase_of(name))
    except ValueError:
        forget(f"the passphrase of {name}")
        raise LedgerError(
            f"{name} does not open with that passphrase, or is damaged. Check {PASSPHRASE}."
        ) from None


@lru_cache(maxsize=8)  # the derivation is slow on purpose, and one command opens its ledger several times
def _decrypted(content: bytes, passphrase: str) -> object:
    return serialization.load_pem_private_key(content, _encoded(passphrase))


def _encoded(passphrase: str) -> bytes:
    return passphrase.encode(errors="surrogateescape")
