"""The certificate of a released model. It is worked out from the ledger, so it can be had again."""

from contextlib import suppress
from pathlib import Path

from ledger_store.entry import sha256
from medagentrx import certificate
from medagentrx.accounting.tallies import Update
from medagentrx.custody.ledger import Ledger
from medagentrx.errors import InputError

CERTIFICATE = "certificate.json"


def certificate_of(ledger: Ledger, update: Update) -> str | None:
    """The text of its file, or None for a release of scores. The ledger must have been read."""
    if update.model is None:
        return None
    predicate = {
        "verdict": "ACCEPTED",
        "inputs": list(update.inputs),
        "plan": {"id": update.plan_id, "revision": update.revision, "digest": update.plan},
        "entry": {"seq": update.entry, "hash": update.entry_hash},
        "date": update.date,
        "approved_by": list(update.approvers),
    }
    envelope = certificate.issue(
        update.model, update.version, predicate, ledger.sign, ledger.public_key or ""
    )
    return certificate.to_bytes(envelope).decode()


def clear(folder: Path) -> None:
    """Remove an earlier release's certificate, which must not lie beside the report of another check."""
    path = folder / CERTIFICATE
    with suppress(OSError):
        if certificate.PAYLOAD_TYPE.encode() in path.read_bytes():
            path.unlink()


def export(ledger: Ledger, folder: Path, number: int | None = None, text: str | None = None) -> list[Path]:
    """Write a release's certificate, and its model as the ledger holds it.

    It is the release of that `number`, from 1, or that whose certificate is `text`, or else that in service.
    """
    from medagentrx.models import Model

    with ledger.peek() as state:
        if text is not None:
            number = 1 + [certificate_of(ledger, each) for each in state.updates].index(text)
        if number is None and state.updates and not state.in_service:
            raise InputError(
                "After a rollback the first model is in service, and it has no certificate. "
                "To export a withdrawn release all the same, name it with `--release`."
            )
        if not 0 < (number := state.in_service if number is None else number) <= len(state.updates):
            raise InputError(f"{ledger.path} has {len(state.updates)} releases. Name one that it has.")
        update = state.updates[number - 1]
        text, released = certificate_of(ledger, update), {each.model for each in state.updates}
    if text is None or update.model is None:
        raise InputError(
            f"{update} was a release of scores. Only a check with `--model` gives a certificate."
        )
    model = Model.from_bytes(ledger.stored(update.model))
    files = {folder / CERTIFICATE: text.encode(), (target := folder / model.file_name): model.content}
    try:
        if target.exists() and sha256(target.read_bytes()) not in released:
            raise InputError(
                f"{target} exists, and is no model that this ledger released. Choose another folder."
            )
        folder.mkdir(parents=True, exist_ok=True)
        for path, content in files.items():
            path.write_bytes(content)
    except OSError as error:
        raise InputError(f"Cannot write in {folder} ({error.strerror}). Choose another folder.") from error
    return list(files)
