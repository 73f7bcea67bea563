"""A signed statement that one model was released: an in-toto Statement v1 in a DSSE envelope.

`verify` needs only the model, the certificate and the public key, so a service can call it as it starts.
"""

import base64
import hashlib
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from ledger_store.entry import DIGEST
from ledger_store.head import read_public_key
from medagentrx.errors import InputError, LedgerError

__all__ = ["Certificate", "CertificateError", "issue", "to_bytes", "verify"]

PAYLOAD_TYPE = "application/vnd.in-toto+json"
STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
PREDICATE_TYPE = "urn:medagentrx:release:v1"

_MOST_BYTES = 16 << 20
_Path: TypeAlias = str | os.PathLike[str]


class CertificateError(Exception):
    """The certificate does not vouch for this model under this key."""


@dataclass(frozen=True)
class Certificate:
    """What a verified certificate says."""

    name: str
    model_digest: str
    predicate: Mapping[str, Any]
    public_key: str


def issue(
    model_digest: str,
    name: str,
    predicate: Mapping[str, Any],
    sign: Callable[[bytes], bytes],
    public_key: str,
) -> dict[str, Any]:
    """The envelope. `sign` gives an Ed25519 signature. Only the file that `to_bytes` gives will verify."""
    if not DIGEST.fullmatch(model_digest):
        raise CertificateError(f"{model_digest!r:.80} is not a SHA-256 digest. Pass its 64 hex digits.")
    statement = {
        "_type": STATEMENT_TYPE,
        "subject": [{"name": name, "digest": {"sha256": model_digest}}],
        "predicateType": PREDICATE_TYPE,
        "predicate": dict(predicate),
    }
    payload, key = _canonical(statement), _key_of(public_key)
    signature = sign(_signed_bytes(payload))
    _check_signature(payload, signature, key)
    return _envelope(payload, signature, key)


def to_bytes(envelope: Mapping[str, Any]) -> bytes:
    """The content of a certificate's file: one line of JSON."""
    return _canonical(envelope) + b"\n"


def verify(model_path: _Path, certificate_path: _Path, public_key: _Path) -> Certificate:
    """Check that the key signed this certificate for this very model, or raise `CertificateError`.

    The model is a file or a folder. The key is 64 hex digits, PEM text, or a file that holds either.
    """
    key, content = _key_of(public_key), _read(certificate_path, "certificate")

    # 1. Insist on the one form that `issue` writes. JSON and base64 each allow many spellings of the same
    #    thing, and no changed byte may pass. Git on Windows changes the line's ending, so that alone may.
    try:
        envelope = json.loads(content)
        (signed,) = envelope["signatures"]
        payload, signature = base64.b64decode(envelope["payload"]), base64.b64decode(signed["sig"])
        expected = to_bytes(_envelope(payload, signature, signer := signed["keyid"]))
    except (ValueError, TypeError, KeyError, RecursionError):
        raise CertificateError(f"{certificate_path} is damaged, or is not a certificate.") from None
    if content not in (expected, expected[:-1] + b"\r\n"):
        raise CertificateError(
            f"{certificate_path} was changed or reformatted after it was issued. Use the original file."
        )

    # 2. Trust the caller's key, never the one that the certificate names.
    if signer != key:
        raise CertificateError(f"The certificate names the key {signer!s:.64}, not {key}. Check the key.")
    _check_signature(payload, signature, key)

    # 3. Only now read the statement: the same key may sign other things.
    certificate = _stated(payload, key)

    # 4. Tie it to the bytes that are about to be deployed.
    if (digest := _digest_of(Path(model_path))) != certificate.model_digest:
        raise CertificateError(
            f"{model_path} is not the model that was certified: its SHA-256 is {digest}, "
            f"and the certificate is for {certificate.model_digest}."
        )
    return certificate


def _canonical(value: Mapping[str, Any]) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()


def _signed_bytes(payload: bytes) -> bytes:
    """DSSE's pre-authentication encoding. It never begins as a ledger's signed head does."""
    return b"DSSEv1 %d %b %d %b" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(payload), payload)


def _envelope(payload: bytes, signature: bytes, key: str) -> dict[str, Any]:
    return {
        "payloadType": PAYLOAD_TYPE,
        "payload": base64.b64encode(payload).decode(),
        "signatures": [{"keyid": key, "sig": base64.b64encode(signature).decode()}],
    }


def _check_signature(payload: bytes, signature: bytes, key: str) -> None:
    try:
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(key)).verify(signature, _signed_bytes(payload))
    except (InvalidSignature, ValueError):
        raise CertificateError(
            "The certificate's signature does not match: it was changed, or another key signed it."
        ) from None


def _stated(payload: bytes, key: str) -> Certificate:
    try:
        statement = json.loads(payload)
        (subject,) = statement["subject"]
        if (statement["_type"], statement["predicateType"]) == (STATEMENT_TYPE, PREDICATE_TYPE):
            return Certificate(subject["name"], subject["digest"]["sha256"], statement["predicate"], key)
    except (ValueError, TypeError, KeyError):
        pass
    raise CertificateError(f"The signed statement is not a release of one model ({PREDICATE_TYPE}).")


def _key_of(given: _Path) -> str:
    text = os.fspath(given)
    if os.path.isfile(text) and not DIGEST.fullmatch(text.lower()):  # noqa: PTH113 (PEM is too long for Path)
        text = _read(text, "public key").decode(errors="replace")
    try:
        return read_public_key(text)
    except LedgerError as error:
        raise CertificateError(str(error)) from None


def _read(path: _Path, what: str) -> bytes:
    try:
        with Path(path).open("rb") as file:
            return file.read(_MOST_BYTES)
    except OSError as error:
        raise CertificateError(f"The {what} ({path}) cannot be read ({error.strerror}).") from error


def _digest_of(path: Path) -> str:
    try:
        if path.is_dir():
            from medagentrx.models.archive import pack  # which brings in NumPy and Arrow

            return hashlib.sha256(pack(path)).hexdigest()
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise CertificateError(f"The model ({path}) cannot be read ({error.strerror}).") from error
    except InputError as error:
        raise CertificateError(str(error)) from error
