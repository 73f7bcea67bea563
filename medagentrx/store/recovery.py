"""Going on with a ledger that has lost entries, by counting all that they spent."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ledger_store.encryption import is_encrypted
from ledger_store.files import Files, replace_durably
from ledger_store.hardware import SCHEME
from ledger_store.head import public_hex
from ledger_store.reader import Reader
from medagentrx.errors import InputError
from medagentrx.protocol import losses
from medagentrx.protocol.people import checked_name, checked_reason
from medagentrx.protocol.records import Cost, KeyChange
from medagentrx.protocol.state import LedgerState
from medagentrx.store import memory
from medagentrx.store.clock import today
from medagentrx.store.ledger import Ledger, PathLike
from medagentrx.store.new_keys import NewKey

_RETIRED = "A lost entry had retired the key of this backup."


@dataclass(frozen=True)
class Recovered:
    """What a recovery counted, and what is left to do."""

    lost: tuple[str, ...]
    """Each lost entry, in words."""
    in_service: str
    messages: tuple[str, ...]
    entry: int
    receipt: str = field(compare=False, repr=False)


def _state_of(log: Path) -> LedgerState:
    state = LedgerState()
    for entry, _ in Reader(log).written():
        state.apply(entry)
    return state


def recover(ledger: PathLike, by: str, reason: str, key: PathLike | None) -> Recovered:
    """Record again what was withdrawn or revised, and then the restoration."""
    opened, by = Ledger(ledger, key), checked_name(by)
    checked_reason(reason, "what happened to it")
    if not opened.exists():
        raise InputError(f"There is no ledger at {ledger}. Restore the newest backup first.")
    if (why := memory.behind(_state_of(opened.path), opened.path)) is None:
        raise InputError(
            f"{ledger} holds all that this account remembers of it. There is nothing to recover."
        )
    if why.is_copy:
        raise InputError(f"{why}: nothing is lost.")
    Files(opened.path).checkpoint.unlink(missing_ok=True)  # a backup that was unpacked over it leaves a newer
    with opened.held(recovering=True) as state:
        opened.mend()
        lost, date, plans = memory.lost(state, opened.path), today(state.time), len(state.adoptions)
        restoration = losses.restoration(lost, by, reason, date)
        rotated = _rotate_again(opened, by, date) if _signs_though_retired(state, lost) else []
        for record in losses.redone(state, lost, date):
            opened.append(record)
        recorded = opened.record(restoration)
        messages = [*rotated, *_left_to_do(state, lost)]
        if state.adoption and len(state.adoptions) > plans:
            text = opened.path.with_name(f"change-plan-{state.adoption.revision}.yaml")
            with suppress(OSError):  # the ledger holds it too
                replace_durably(text, state.adoption.plan_text.encode())
            messages.append(f"The plan in force is {text}. Put it in place of the backup's plan.")
        told = tuple(f"entry {each.entry}: {each.note}" for each in lost)
        return Recovered(told, state.name_of(state.in_service), (*messages,), recorded.seq, recorded.receipt)


def _signs_though_retired(state: LedgerState, lost: list[Cost]) -> bool:
    parted = min(each.entry for each in lost)
    return any(each.key_change for each in lost) and not any(e.seq >= parted for e in state.keys.changes)


def _rotate_again(opened: Ledger, by: str, date: str) -> list[str]:
    """A retired key may have been stolen. Where it lies elsewhere, its owner must name the next."""
    path = opened.key_file
    held = path.read_bytes()
    if path != Files(opened.path).signing_key or path.is_symlink() or held.startswith(SCHEME.encode()):
        return []
    made = NewKey.made(path, encrypt=is_encrypted(held))
    opened.hand_over(KeyChange(by, _RETIRED, date), made.signer, made.file, None)
    return [
        f"{_RETIRED} A new one now signs. Back up the study, and give each gate and auditor the new public "
        f"key: {public_hex(made.signer)}"
    ]


def _left_to_do(state: LedgerState, lost: list[Cost]) -> list[str]:
    adopted = {each.plan_digest for each in state.adoptions}
    found = {
        f"{_RETIRED} Run `medagentrx key rotate` now, and give each gate the new public "
        "key.": _signs_though_retired(state, lost),
        "A lost release counts as an update, but its certificate no longer verifies. Take that model out of "
        "service until it has passed a new check.": any(
            e.releases and e.look not in state.held for e in lost
        ),
        "A check has lost its approval, and waits to be signed again.": any(
            each.releases and each.look in state.held for each in lost
        ),
        "Add the lost tables again, with the very same rows, so that what they told stays counted.": any(
            each.note.startswith("addition") for each in lost
        ),
        "Ask the agents to hand their lost nominees over again. Each gets a new number.": any(
            each.nominates for each in lost
        ),
        "Make the lost updates and retractions again.": any(
            each.note in ("update", "retraction") for each in lost
        ),
        "The backup still holds patients who were erased since. Erase them again.": any(
            each.note == "erasure" for each in lost
        ),
        "A lost revision is not in force. If it is still wanted, adopt it again.": any(
            each.adoption and each.adoption.plan_digest not in adopted for each in lost
        ),
    }
    return [message for message, applies in found.items() if applies]
