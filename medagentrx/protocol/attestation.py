"""A statement that the ledger's key has signed: an in-toto Statement v1 in a DSSE envelope."""

import base64
import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from ledger_store.entry import DIGEST
from ledger_store.handover import Keys

PAYLOAD_TYPE = "application/vnd.in-toto+json"
STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
RELEASE = "urn:medagentrx:release:v1"
STATUS = "urn:medagentrx:status:v1"
CERTIFICATE_FILE, STATUS_FILE = "certificate.json", "status.json"
STATUS_HOURS = 24
"""How long a status file lasts, unless its signer says otherwise."""
HANDOVERS, RECOVERIES = "key_handovers", "recovery_key_uses"
"""Keys of a predicate. Each is absent while it would be empty."""

_CALLED = {RELEASE: ("certificate", "a release of one model"), STATUS: ("status file", "a study's status")}


class CertificateError(Exception):
    """The certificate does not vouch for this model under this key.

    `standing` is `withdrawn`, `replaced`, `alarmed` or `unknown` where the certificate itself is sound.
    """

    def __init__(self, message: str, standing: str | None = None) -> None:
        super().__init__(message)
        self.standing = standing


@dataclass(frozen=True)
class Statement:
    """What is said, and of which one thing."""

    kind: str
    name: str
    digest: str
    predicate: Mapping[str, Any]


def with_keys(statement: Statement, keys: Keys) -> Statement:
    """The statement, with the way from the ledger's first key to the one that is about to sign it."""
    handovers = {HANDOVERS: keys.to_json()} if keys.changes else {}
    return replace(statement, predicate={**statement.predicate, **handovers})


def keys_in(predicate: Mapping[str, Any], trusted: str) -> Keys:
    """Those that a predicate names. Raises `ValueError` unless they lead through the `trusted` one."""
    handovers = predicate.get(HANDOVERS, ())
    keys = Keys.from_json(handovers[0]["previous_key"] if handovers else trusted, handovers)
    if trusted not in keys.signers:
        raise ValueError(f"leads from the key {keys.first}, and not through {trusted}")
    return keys


def fingerprint(release: Statement) -> str:
    """The SHA-256 of what a certificate says of its release, without what has happened to the keys since."""
    said = {key: value for key, value in release.predicate.items() if key not in (HANDOVERS, RECOVERIES)}
    said[RECOVERIES] = [e for e in release.predicate.get(RECOVERIES, ()) if e["entry"] < said["entry"]["seq"]]
    return hashlib.sha256(
        _canonical({"name": release.name, "model": release.digest, "said": said})
    ).hexdigest()


def key_id(public_key: str) -> str:
    """The id that securesystemslib, and so TUF and in-toto, give an Ed25519 key by default."""
    described = {"keytype": "ed25519", "scheme": "ed25519", "keyval": {"public": public_key}}
    return hashlib.sha256(_canonical(described)).hexdigest()


def signed(
    statement: Statement, sign: Callable[[bytes], bytes], public_key: str, keyid: str | None = None
) -> dict[str, Any]:
    """The envelope. Only the file that `to_bytes` gives will verify."""
    if not DIGEST.fullmatch(statement.digest):
        raise CertificateError(f"{statement.digest!r:.80} is not a SHA-256 digest. Pass its 64 hex digits.")
    payload = _canonical(
        {
            "_type": STATEMENT_TYPE,
            "subject": [{"name": statement.name, "digest": {"sha256": statement.digest}}],
            "predicateType": statement.kind,
            "predicate": dict(statement.predicate),
        }
    )
    signature = sign(_signed_bytes(payload))
    _check_signature(payload, signature, public_key, "certificate")
    return _envelope(payload, signature, keyid or key_id(public_key))


def to_bytes(envelope: Mapping[str, Any]) -> bytes:
    """The content of a certificate's file: one line of JSON."""
    return _canonical(envelope) + b"\n"


def opened(content: bytes, kind: str, public_key: str, source: object) -> Statement:
    """The statement of that kind in a file, if that key or a successor signed it. `source` names the file."""
    called, what = _CALLED[kind]

    # 1. Insist on the one form that `to_bytes` gives. JSON and base64 each allow many spellings of the same
    #    thing, and no changed byte may pass. Git on Windows changes the line's ending, so that alone may.
    try:
        envelope = json.loads(content)
        (only,) = envelope["signatures"]
        payload, signature = base64.b64decode(envelope["payload"]), base64.b64decode(only["sig"])
        expected = to_bytes(_envelope(payload, signature, signer := only["keyid"]))
    except (ValueError, TypeError, KeyError, RecursionError):
        raise CertificateError(f"{source} is damaged, or is not a {called}.") from None
    if content not in (expected, expected[:-1] + b"\r\n"):
        raise CertificateError(
            f"{source} was changed or reformatted after it was issued. Use the original file."
        )

    # 2. Trust the caller's key, and one that it has handed the ledger to, never one that the file just names.
    #    Each handover has signatures of its own. Up to method 3 the id was the key itself.
    try:
        last = keys_in(_predicate_in(payload), public_key).signing
    except (ValueError, TypeError, KeyError) as error:
        raise CertificateError(f"A handover of keys in the {called} {error!s:.200}. Check the key.") from None
    if signer not in (key_id(last), last):
        raise CertificateError(
            f"The {called} names the key {signer!s:.64}, not {last}. Check the key. If that is a later key "
            "of the study, export the file again."
        )
    _check_signature(payload, signature, last, called)

    # 3. Only now believe the statement: the same key signs other things.
    try:
        statement = json.loads(payload)
        (subject,) = statement["subject"]
        if (statement["_type"], statement["predicateType"]) == (STATEMENT_TYPE, kind):
            return Statement(kind, subject["name"], subject["digest"]["sha256"], statement["predicate"])
    except (ValueError, TypeError, KeyError):
        pass
    raise CertificateError(f"The signed statement in {source} is not {what} ({kind}).")


def _predicate_in(payload: bytes) -> Mapping[str, Any]:
    try:
        return dict(json.loads(payload)["predicate"])
    except (ValueError, TypeError, KeyError, RecursionError):
        return {}  # its signature, or else its type, will say what is wrong


def _canonical(value: Mapping[str, Any]) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()


def _signed_bytes(payload: bytes) -> bytes:
    """DSSE's pre-authentication encoding. It never begins as a ledger's signed head does."""
    return b"DSSEv1 %d %b %d %b" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(payload), payload)


def _envelope(payload: bytes, signature: bytes, keyid: str) -> dict[str, Any]:
    return {
        "payloadType": PAYLOAD_TYPE,
        "payload": base64.b64encode(payload).decode(),
        "signatures": [{"keyid": keyid, "sig": base64.b64encode(signature).decode()}],
    }


def _check_signature(payload: bytes, signature: bytes, key: str, called: str) -> None:
    try:
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(key)).verify(signature, _signed_bytes(payload))
    except (InvalidSignature, ValueError):
        raise CertificateError(
            f"The {called}'s signature does not match: it was changed, or another key signed it."
        ) from None
