"""A dossier as files: in a folder, or in one archive for a download."""

import io
import json
import os
import zipfile
from pathlib import Path
from typing import Any

from ledger_store.entry import sha256
from ledger_store.files import replace_durably
from medagentrx.errors import InputError, LedgerError
from medagentrx.protocol.codec import to_json
from medagentrx.report.card import card_of
from medagentrx.report.dossier.contents import Contents, contents_of
from medagentrx.report.dossier.withholding import FEWEST
from medagentrx.report.rendering import render
from medagentrx.store.certification import CERTIFICATE, certificate_of
from medagentrx.store.ledger import Ledger, PathLike

PAGE, JSON, PLAN, SUMS = "dossier.html", "dossier.json", "plan-in-force.yaml", "SHA256SUMS"
_NAMES = PAGE, JSON, PLAN, CERTIFICATE, SUMS


def dossier_files(
    ledger: PathLike | Ledger, release: int | None = None, signing_key: PathLike | None = None
) -> dict[str, bytes]:
    """The dossier of a release, by file name. None is the one in service, or else the last."""
    found = contents_of(ledger.path if isinstance(ledger, Ledger) else ledger, release)
    certificate, lacking = _certificate(ledger, found, signing_key)
    page = render("dossier.html", it=found, card=card_of(found.run), lacking=lacking, FEWEST=FEWEST)
    files = {
        PAGE: page.encode(),
        JSON: (json.dumps(_as_json(found, lacking), indent=2) + "\n").encode(),
        PLAN: found.run.event.plan.source,
        **({CERTIFICATE: certificate.encode()} if certificate else {}),
    }
    return files | {SUMS: "".join(f"{sha256(data)}  {name}\n" for name, data in files.items()).encode()}


def dossier_bytes(
    ledger: PathLike | Ledger, release: int | None = None, signing_key: PathLike | None = None
) -> bytes:
    """The same files as a zip archive."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for name, data in dossier_files(ledger, release, signing_key).items():
            zipped.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return archive.getvalue()


def write_dossier(
    ledger: PathLike,
    out: str | os.PathLike[str],
    release: int | None = None,
    signing_key: PathLike | None = None,
) -> Path:
    """Write the dossier in a folder, and return its page. It replaces only that of the same release."""
    files, folder = dossier_files(ledger, release, signing_key), Path(out)
    try:
        _refuse_to_overwrite(folder, files)
        folder.mkdir(parents=True, exist_ok=True)
        for name in sorted(files, key=lambda name: name != JSON):  # first the one that marks the folder
            replace_durably(folder / name, files[name])
    except OSError as error:
        raise InputError(
            f"Cannot write a dossier in {folder} ({error.strerror}). Name another folder."
        ) from error
    return folder / PAGE


def _refuse_to_overwrite(folder: Path, files: dict[str, bytes]) -> None:
    def subject(text: bytes) -> object:
        try:
            said = json.loads(text)
            return said["ledger"]["id"], said["release"]["number"]
        except (ValueError, KeyError, TypeError):
            return None

    if (folder / JSON).is_file() and subject((folder / JSON).read_bytes()) == subject(files[JSON]):
        return
    for name in _NAMES:
        if (path := folder / name).exists() and not (path.is_file() and path.read_bytes() == files.get(name)):
            raise InputError(f"{path} exists, and is not of this release's dossier. Name another folder.")


def _certificate(
    ledger: PathLike | Ledger, found: Contents, signing_key: PathLike | None
) -> tuple[str | None, str | None]:
    """Its text, or else why there is none."""
    if found.release.model_sha256 is None:
        return None, "Scores were checked, and not a model. Only a check with `--model` gives a certificate."
    if not isinstance(ledger, Ledger) and zipfile.is_zipfile(ledger):
        return (
            None,
            "A bundle holds no signing key. The custodian can write it with "
            f"`medagentrx model export --release {found.release.number} --out FOLDER`.",
        )
    opened = ledger if isinstance(ledger, Ledger) else Ledger(ledger, signing_key)
    try:
        with opened.peek() as state:
            return certificate_of(opened, state.updates[found.release.number - 1]), None
    except LedgerError as error:
        raise InputError(
            f"The certificate needs the ledger's signing key (--signing-key). {error}"
        ) from error


def _as_json(found: Contents, lacking: str | None) -> dict[str, Any]:
    run, head = found.run, found.head
    assert run.result is not None
    return {
        "release": to_json(found.release),
        "ledger": {
            "id": head.ledger,
            "entries": head.length,
            "last_hash": head.last_hash,
            "public_key": head.public_key,
        },
        "model": to_json(run.record.request.model),
        "modification": to_json(run.modification),
        "earlier_models": run.earlier_models,
        "authorisation": found.authorisation,
        "data": {
            "outcomes": dict(found.outcomes),
            "sets": run.event.plan.sets,
            "parts_read": run.result.inputs.fingerprints,
            **(to_json(run.sample.size) if run.sample else {}),
        },
        "looks": to_json(found.looks),
        "earlier_checks": to_json(found.attempts),
        "result": {
            "entry": run.event.seq,
            "entry_hash": run.event.entry.hash,
            "level": run.result.level,
            "stage": to_json(run.result.stage),
            "explanation": to_json(run.explanation),
            "tests": [
                {"name": row.name, "must_be": row.rule, "result": row.state, "note": row.measurement.note}
                | {
                    key: getattr(row.measurement, key)
                    for key in ("check", "estimate", "se", "boundary", "comparator")
                }
                for row in run.rows
            ],
            "validators": {each.validator: each.severity for each in run.result.findings},
            "warnings": [*map(str, run.warnings)],
        },
        "loosened": to_json(run.loosened),
        "declined": to_json(run.declines),
        "recoveries": run.recoveries,
        "monitoring": [{"entry": e.entry, "time": e.time, "found": e.detail} for e in found.monitoring],
        "alarms": found.alarms,
        "signatures": to_json(found.signatures),
        "no_certificate": lacking,
    }
