"""Handing a model over for a formal check. A nomination decides nothing: the check takes every step anew."""

from collections.abc import Iterator
from dataclasses import replace

from medagentrx.criteria.label_free.screen import card_gaps
from medagentrx.criteria.label_free.verdict import Reason
from medagentrx.errors import InputError
from medagentrx.plan.model import Plan
from medagentrx.protocol.admission import candidate_refusals
from medagentrx.protocol.agents import Nominee
from medagentrx.protocol.records import Nomination, Request
from medagentrx.protocol.state import LedgerState
from medagentrx.protocol.stored_format import stored

MOST = 10
"""By one caller, between formal checks. The ledger keeps each model for good, so they must be few."""
_LONGEST_NOTE = 2000


def checked_note(note: object) -> str:
    """The note on one line, so that it cannot pass for a line of the guard's own."""
    line = " ".join(note.split()) if isinstance(note, str) else ""
    if not (0 < len(line) <= _LONGEST_NOTE and line.isprintable()):
        raise InputError(
            f"Give a `note` of 1 to {_LONGEST_NOTE:,} printable characters: what you changed, and why the "
            "model is worth a formal check. It stays in the ledger, so name no patient."
        )
    return line


def repeated(state: LedgerState, asked: Nomination) -> Nominee | None:
    """The waiting nominee of which this is only a repeat."""
    agents, content = state.agents, stored(replace(asked, date=""))
    return next((e for e in agents.waiting if stored(replace(agents.of(e), date="")) == content), None)


def refusals(state: LedgerState, plan: Plan, asked: Nomination) -> Iterator[Reason]:
    """What a formal check would hold against the candidate itself. None of it rests on a label."""
    request = Request("check", "exact", plan.digest, asked.model, asked.date, model_sha256=asked.model_sha256)
    yield from candidate_refusals(state, plan, request, asked.candidate)
    yield from card_gaps(plan, asked.model)


def accepted(state: LedgerState, plan: Plan, asked: Nomination) -> Nomination:
    """The entry. Raises `InputError` if a formal check could not take the candidate."""
    if (asked.model_sha256 is None) == (asked.model.recalibration is None):
        raise InputError("Give one of the two: `model`, or a `recalibration` in the metadata.")
    if why := tuple(refusals(state, plan, asked)):
        raise InputError(f"Nothing was nominated. {' '.join(map(str, why))}")
    if state.agents.recent[asked.caller] >= MOST:
        raise InputError(
            f"You have nominated {MOST} models since the last formal check. Stop, and tell the supervisor "
            "which of them to check."
        )
    return replace(asked, note=checked_note(asked.note), plan=plan.digest, release=state.in_service)


def nominated(state: LedgerState, number: int) -> Nomination:
    """The one that a supervisor names. Raises `InputError` if it cannot be checked as it was meant."""
    if isinstance(number, bool) or number not in range(1, state.agents.numbers_given + 1):
        raise InputError(f"There is no nominee {number!r:.40}. `medagentrx status` lists those that wait.")
    if (found := state.agents.nominations.get(int(number))) is None:
        raise InputError(
            f"Nominee {number} was lost when a backup was restored. Ask the agent to nominate it again."
        )
    if found.model.recalibration and found.release != state.in_service:
        raise InputError(
            f"Nominee {number} is a recalibration of {state.name_of(found.release)}, which is no longer in "
            "service. Ask the agent for one of the model that is."
        )
    return found
