"""The certificate of a released model. It is worked out from the ledger, so it can be had again."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from ledger_store.entry import sha256
from medagentrx.errors import InputError
from medagentrx.plan.methods import Rule
from medagentrx.protocol import attestation
from medagentrx.protocol.attestation import STATUS_FILE, STATUS_HOURS, Statement
from medagentrx.protocol.standing import standings
from medagentrx.protocol.state import LedgerState
from medagentrx.protocol.tallies import Update
from medagentrx.store.ledger import Ledger

CERTIFICATE = attestation.CERTIFICATE_FILE
BINDS = "The bytes of the prompt or program, with the model names and settings in them, and the plan."
DOES_NOT_BIND = "The weights behind a model's name, the server's own settings, or any later output."


def certificate_of(ledger: Ledger, update: Update) -> str | None:
    """The text of its file, or None for a release of scores. The ledger must have been read."""
    if update.model is None:
        return None
    # An older certificate must keep its very bytes.
    key, named = ledger.public_key or "", Rule.CERTIFICATE_NAMES_ITS_STUDY.applies(update.method)
    predicate: dict[str, object] = {
        "verdict": "ACCEPTED",
        "inputs": list(update.inputs),
        "plan": {"id": update.plan_id, "revision": update.revision, "digest": update.plan},
        "entry": {"seq": update.entry, "hash": update.entry_hash},
        "date": update.date,
        "approved_by": list(update.approvers),
        **({"study": {"id": ledger.study}} if named else {}),
    }
    if ran := update.conditions:
        predicate["known_answers"] = {
            "checked": ran.known_rows > 0,
            "rows": ran.known_rows,
            "from": ran.known_from,
        }
        predicate |= {"libraries": list(ran.libraries), "outputs": list(ran.outputs)}
    if ran and ran.canary:
        predicate["endpoint"] = {
            "reported": list(ran.reported),
            "canary": ran.canary,
            "binds": BINDS,
            "does_not_bind": DOES_NOT_BIND,
        }
    statement = Statement(attestation.RELEASE, update.version, update.model, predicate)
    envelope = attestation.signed(statement, ledger.sign, key, None if named else key)
    return attestation.to_bytes(envelope).decode()


def signed_status(ledger: Ledger, state: LedgerState, hours: float) -> bytes:
    """The status file, for a caller that holds the ledger already."""
    now = datetime.now(UTC)
    predicate = {
        "issued": now.isoformat(timespec="seconds"),
        "expires": (now + timedelta(hours=hours)).isoformat(timespec="seconds"),
        "releases": standings(state),
    }
    # Its subject is the last release. The ledger's head would show anyone when looks are taken.
    last = state.updates[-1].entry_hash if state.updates else "0" * 64
    statement = Statement(attestation.STATUS, state.study, last, predicate)
    return attestation.to_bytes(attestation.signed(statement, ledger.sign, state.public_key))


def status_file(ledger: Ledger, hours: float = STATUS_HOURS) -> bytes:
    """The standing of every release, signed. It expires, as TUF's timestamp does, so no old one serves."""
    if not 0 < hours <= 24 * 366:
        raise InputError(f"`hours` is {hours}. Give more than 0, and a year at most.")
    with ledger.peek() as state:
        if state.adoption is None:
            raise InputError(f"There is no ledger at {ledger.path}. Name its .jsonl file.")
        return signed_status(ledger, state, hours)


def is_signed_file(path: Path) -> bool:
    """Whether it is a certificate or a status file, and so may be replaced."""
    with path.open("rb") as file:
        return file.read(12) == b'{"payload":"' and attestation.PAYLOAD_TYPE.encode() in file.read()


def publish(path: Path, content: bytes) -> None:
    """Others may read it, unlike the ledger's files. A service that starts meanwhile finds it whole."""
    draft = path.with_name(f"{path.name}.draft")
    draft.write_bytes(content)
    draft.replace(path)


def clear(folder: Path) -> None:
    """Remove an earlier release's certificate, which must not lie beside the report of another check."""
    for path in (folder / CERTIFICATE, folder / STATUS_FILE):
        with suppress(OSError):
            if is_signed_file(path):
                path.unlink()


def export(ledger: Ledger, folder: Path, number: int | None = None, text: str | None = None) -> list[Path]:
    """Write a release's certificate, its model as the ledger holds it, and a fresh status file.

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
        status = signed_status(ledger, state, STATUS_HOURS)
    if text is None or update.model is None:
        raise InputError(
            f"{update} was a release of scores. Only a check with `--model` gives a certificate."
        )
    model = Model.from_bytes(ledger.stored(update.model))
    files = {folder / CERTIFICATE: text.encode(), (target := folder / model.file_name): model.content}
    files[folder / STATUS_FILE] = status
    try:
        if (folder / STATUS_FILE).exists() and not is_signed_file(folder / STATUS_FILE):
            raise InputError(f"{folder / STATUS_FILE} exists, and is no status file. Choose another folder.")
        if target.exists() and sha256(target.read_bytes()) not in released:
            raise InputError(
                f"{target} exists, and is no model that this ledger released. Choose another folder."
            )
        folder.mkdir(parents=True, exist_ok=True)
        for path, content in files.items():
            publish(path, content)
    except OSError as error:
        raise InputError(f"Cannot write in {folder} ({error.strerror}). Choose another folder.") from error
    return list(files)
