"""The gate: whether this very model was released, and whether the study still vouches for it.

A service can call `verify` as it starts. `docs/guides/supervisor/gate.md` shows the set-up.
"""

import hashlib
import os
import ssl
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from http.client import HTTPException
from pathlib import Path
from typing import Any, TypeAlias

from ledger_store import VerificationError
from ledger_store.entry import DIGEST
from ledger_store.handover import Keys
from ledger_store.head import Head, read_public_key
from ledger_store.memory import Memory
from ledger_store.reader import Reader
from medagentrx import registry
from medagentrx.errors import InputError, LedgerError
from medagentrx.protocol import attestation
from medagentrx.protocol.attestation import CertificateError, Statement, to_bytes
from medagentrx.store import names, retired_keys

__all__ = ["Certificate", "CertificateError", "issue", "to_bytes", "verify"]

_MOST_BYTES, _SECONDS = 16 << 20, 30
_CLOCKS_DIFFER = timedelta(hours=1)
_Path: TypeAlias = str | os.PathLike[str]
_Releases: TypeAlias = Mapping[str, Mapping[str, str]]
"""By the hash of the entry that made each release: its `standing`, and `why`."""


@dataclass(frozen=True)
class Certificate:
    """What a verified certificate says."""

    name: str
    model_digest: str
    predicate: Mapping[str, Any]
    public_key: str
    standing_from: str | None = None
    """What showed that the model is in service, with no alarm. None if it was verified `offline`."""
    signed_by: str = field(default="", compare=False)
    """`public_key`, or a later key that the ledger was handed to."""


def issue(
    model_digest: str,
    name: str,
    predicate: Mapping[str, Any],
    sign: Callable[[bytes], bytes],
    public_key: str,
) -> dict[str, Any]:
    """The envelope. `sign` gives an Ed25519 signature. Only the file that `to_bytes` gives will verify."""
    statement = Statement(attestation.RELEASE, name, model_digest, predicate)
    return attestation.signed(statement, sign, _key_of(public_key))


def verify(
    model_path: _Path,
    certificate_path: _Path,
    public_key: _Path,
    *,
    url: str | None = None,
    ledger: _Path | None = None,
    status: _Path | None = None,
    offline: bool = False,
    ca_file: _Path | None = None,
) -> Certificate:
    """Raise `CertificateError` unless this very model was released, is in service and has no alarm.

    The model is a file, a folder or an MLflow URI. The key is 64 hex digits, PEM text, or a file of either.
    It is the study's first key, or any later one that had signed by the time the certificate was written.

    The standing comes from the first that answers of `url`, `ledger` and `status`, a signed status file. With
    none of them, it comes from the study beside the key or on this account, or else from the status.json
    beside the certificate. If it cannot be known, that raises too. `offline` checks the signature alone.
    """
    if offline and (url, ledger, status) != (None, None, None):
        raise InputError("`offline` checks the signature alone. Leave it out, or the source of the standing.")

    # 1. The caller's key signed this certificate, or handed the ledger to the key that did.
    key, content = _key_of(public_key), _read(certificate_path, "certificate")
    said = attestation.opened(content, attestation.RELEASE, key, certificate_path)
    keys = attestation.keys_in(said.predicate, key)
    certificate = Certificate(said.name, said.digest, said.predicate, key, signed_by=keys.signing)
    retired = _agreed(retired_keys.remembered(key), retired_keys.successors(keys, key), certificate_path)

    # 2. It is for the bytes that are about to be deployed.
    if (digest := _digest_of(model_path)) != certificate.model_digest:
        raise CertificateError(
            f"{model_path} is not the model that was certified: its SHA-256 is {digest}, "
            f"and the certificate is for {certificate.model_digest}."
        )
    if offline:
        return certificate

    # 3. The study still vouches for it. A source that cannot answer gives way to the next, but a no is final.
    if (url, ledger, status) == (None, None, None):
        ledger = next(_studies(certificate, keys.first, public_key), None)
        status = None if ledger else Path(certificate_path).with_name(attestation.STATUS_FILE)
    sources: list[tuple[object, Callable[[], tuple[_Releases, Keys]]]] = []
    if url is not None:
        sources.append((url, lambda: _signed(fetch_status(url, ca_file), key, url)))
    if ledger is not None:
        sources.append((ledger, partial(_recorded, Path(ledger), certificate)))
    if status is not None:
        sources.append((status, lambda: _signed(_read(status, "status file"), key, status)))
    silent = []
    for source, ask in sources:
        try:
            releases, keys = ask()
        except CertificateError as error:
            silent.append(str(error))
            continue
        _agreed(retired, handed := retired_keys.successors(keys, key), source)
        if keys.signing in retired:
            silent.append(f"{source} is signed by the key {keys.signing}, which has been retired.")
            continue
        retired_keys.remember(handed)
        if (found := releases.get(certificate.predicate["entry"]["hash"])) is None:
            raise CertificateError(
                f"{source} does not hold this release: it is older than the release, has lost it, or is of "
                "another study.",
                "unknown",
            )
        if found["standing"] != "current":
            raise CertificateError(found["why"], found["standing"])
        if "statement" in found and found["statement"] != attestation.fingerprint(said):
            raise CertificateError(
                f"{certificate_path} does not say what the study released, according to {source}. Someone "
                "may have signed it with a retired key."
            )
        return replace(certificate, standing_from=str(source))
    raise CertificateError(
        f"The certificate is genuine, but its model may have been withdrawn since. {' '.join(silent)} Give "
        "the guard's `--url`, its `--ledger`, or a fresh `--status` file from `medagentrx model status`. "
        "`--offline` checks the signature alone.",
        "unknown",
    )


def _agreed(known: dict[str, str], told: dict[str, str], source: object) -> dict[str, str]:
    """Both accounts of which key followed which. If they differ, one is a thief's, and nothing says which."""
    for retired in known.keys() & told.keys():
        if known[retired] != told[retired]:
            raise CertificateError(
                f"The key {retired} has two successors: {known[retired]} and, according to {source}, "
                f"{told[retired]}. One may be a thief's. Ask the custodian for the key that signs today "
                "(`medagentrx key list`), and verify with that."
            )
    return known | told


def _studies(certificate: Certificate, first_key: str, public_key: _Path) -> Iterator[Path]:
    """The certificate's own ledger: where this account last wrote to it, or beside the key."""
    study, places = certificate.predicate.get("study", {}).get("id"), []
    if study and (seen := Memory(study, first_key).newest()):
        places.append(Path(seen.log))
    if os.path.isfile(public_key):  # noqa: PTH113 (PEM is too long for Path)
        places.append(Path(public_key).with_name(names.LEDGER))
    for log in places:
        try:
            head = Head.from_bytes(log.with_name(f"{log.name}.head").read_bytes())
            first = first_key if head.public_key == first_key else Reader(log).first_key()
        except OSError:  # not there, or closed to a service's account
            continue
        except VerificationError:
            yield log  # so that the damage is told, and no older status file answers in its place
        except LedgerError:  # its log is closed to this account
            continue
        else:
            if first == first_key and study in (None, head.ledger):
                yield log


def _recorded(ledger: Path, certificate: Certificate) -> tuple[_Releases, Keys]:
    from medagentrx.audit.standing import standings_in  # which brings in NumPy and Arrow

    try:
        return standings_in(ledger, certificate.public_key)
    except LedgerError as error:
        raise CertificateError(f"{ledger} cannot say: {str(error).rstrip('.')}.") from error


def _signed(content: bytes, key: str, source: object) -> tuple[_Releases, Keys]:
    said, now = attestation.opened(content, attestation.STATUS, key, source).predicate, datetime.now(UTC)
    if now >= datetime.fromisoformat(said["expires"]):
        raise CertificateError(f"The status in {source} expired at {said['expires']}.")
    if datetime.fromisoformat(said["issued"]) - now > _CLOCKS_DIFFER:
        raise CertificateError(f"The status in {source} is dated {said['issued']}, so one clock is wrong.")
    return said["releases"], attestation.keys_in(said, key)


def fetch_status(url: str, ca_file: _Path | None) -> bytes:
    """A server's signed status file. It uses only Python's own library, so a deployment needs no extra."""
    if not url.startswith(("http://", "https://")):
        raise InputError("`url` is not a guard's address. Give the one that `medagentrx serve` printed.")
    try:
        trust = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=ca_file))
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), trust)
        with opener.open(f"{url.rstrip('/')}/v1/releases/status", timeout=_SECONDS) as reply:
            return bytes(reply.read(_MOST_BYTES))
    except (OSError, HTTPException, ValueError) as error:
        raise CertificateError(f"{url} gave no status ({error}).") from error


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


def _digest_of(model: _Path) -> str:
    try:
        with registry.fetched(model) as path:
            if path.is_dir():
                from medagentrx.models.archive import pack  # which brings in NumPy and Arrow

                return hashlib.sha256(pack(path)).hexdigest()
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise CertificateError(f"The model ({model}) cannot be read ({error.strerror}).") from error
    except InputError as error:
        raise CertificateError(str(error)) from error
