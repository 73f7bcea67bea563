"""What has become of a release: whether the study still vouches for it."""

from typing import Literal, TypeAlias

from medagentrx.criteria.label_free.verdict import titled
from medagentrx.protocol.attestation import fingerprint
from medagentrx.protocol.monitor import readings as monitoring
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.records import asker_of
from medagentrx.protocol.state import LedgerState
from medagentrx.protocol.statements import release_statement

Standing: TypeAlias = Literal["current", "replaced", "withdrawn", "alarmed"]


def standing_of(state: LedgerState, number: int) -> tuple[Standing, str]:
    """That of the release with this number, and a sentence. It names no person, and quotes no reason."""
    now = f"release {state.in_service}" if state.in_service else "the model that the study began with"
    if done := next((each for each in state.rollbacks if each.withdrawn == number), None):
        return (
            "withdrawn",
            f"Release {number} was withdrawn: it was rolled back on {done.date}. Use {now}.",
        )
    if number != state.in_service:
        return "replaced", f"Release {number} was replaced. Use {now}."
    assert state.adoption is not None
    if alarms := monitoring.standing(state, plan_of(state.adoption)):
        return "alarmed", (
            f"Release {number} is under an alarm that the monitor raised on {alarms[0].date}. The advice is "
            f"to {alarms[0].action}."
        )
    doubt = ", but it would fail its check on today's records" * bool(undermined(state, number))
    return "current", f"Release {number} is in service, and no alarm stands{doubt}."


def undermined(state: LedgerState, number: int) -> str | None:
    """A sentence, if the records of that release's check have so changed that it would now fail."""
    update = state.release(number)
    if update is None or update.look not in state.undermined:
        return None
    entry, failed = state.undermined[update.look]
    change = state.changes[entry]
    return (
        f"On today's records, release {number} ({update}) would have failed "
        f"{', '.join(map(titled, failed))}. "
        f"That dates from the {change.action} of {change.date} by {asker_of(change)}, in entry {entry}. "
        "Consider a rollback, or a new check on fresh patients."
    )


def standings(state: LedgerState) -> dict[str, dict[str, str]]:
    """Those of all releases, by the hash of the entry that each one's certificate names."""
    found = {}
    for number, update in enumerate(state.updates, 1):
        found[update.entry_hash] = dict(zip(("standing", "why"), standing_of(state, number), strict=True))
        # A retired key could sign another model's certificate under the hash of a true release.
        if state.keys.changes:
            said = release_statement(state, update)
            found[update.entry_hash]["statement"] = fingerprint(said) if said else "none"
    return found
