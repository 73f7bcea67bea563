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
from medagentrx.protocol.statements import release_statement
from medagentrx.protocol.tallies import Update
from medagentrx.store.ledger import Ledger

CERTIFICATE = attestation.CERTIFICATE_FILE


def certificate_of(ledger: Ledger, update: Update) -> str | None:
    """The text of its file, or None for a release of scores. The ledger must have been read."""
    state = ledger.last_state
    if (statement := release_statement(state, update)) is None:
        return None
    key, named = state.keys.signing, Rule.CERTIFICATE_NAMES_ITS_STUDY.applies(update.method)
    statement = attestation.with_keys(statement, state.keys)
    return attestation.to_bytes(
        attestation.signed(statement, ledger.sign, key, None if named else key)
    ).decode()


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
    statement = attestation.with_keys(Statement(attestation.STATUS, state.study, last, predicate), state.keys)
    return attestation.to_bytes(attestation.signed(statement, ledger.sign, state.keys.signing))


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
            # By its entry, since the ledger may have passed to another key after `text` was signed.
            said = attestation.opened(text.encode(), attestation.RELEASE, state.public_key, "The certificate")
            number = 1 + [each.entry_hash for each in state.updates].index(said.predicate["entry"]["hash"])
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
