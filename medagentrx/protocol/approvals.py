"""A person's approval of a check that passed and is held. The last one that is needed releases the model."""

from collections.abc import Sequence

from medagentrx.criteria.label_free.verdict import ids_of, titled
from medagentrx.errors import InputError
from medagentrx.plan.model import Plan, person
from medagentrx.protocol.admission import update_refusals
from medagentrx.protocol.changes import CORRECTED, corrections_of
from medagentrx.protocol.decisions import HOLDS
from medagentrx.protocol.people import (
    checked_name,
    checked_reason,
    passkey_of,
    people,
    require_signed,
    statement,
)
from medagentrx.protocol.records import Approval, Request, Result
from medagentrx.protocol.state import LedgerState
from medagentrx.protocol.tallies import AN_APPROVER, Held


def require_approvable(
    plan: Plan, by: str | None, caller: str | None, earlier: Sequence[Request] = ()
) -> None:
    """Raise `InputError`, before a check is spent, if its asker is unknown or leaves too few approvers."""
    spec = plan.approvals
    if not (spec.release or (spec.approvers and (plan.max_gain or plan.max_shift))):
        return
    if not (by or caller):
        raise InputError(
            "The plan needs approvals from people other than the one who asks. Give your name as `by`."
        )
    askers = (by, caller, *(name for each in earlier for name in (each.by, each.caller)))
    others, needed = people(spec.approvers) - people(askers), max(spec.release, 1)
    if len(others) < needed:
        raise InputError(
            f"Whoever asks for a check cannot approve it, which leaves {len(others)} of the plan's approvers "
            f"where {needed} must sign. Have someone else ask."
        )


def subject_of(state: LedgerState, result: Result) -> list[object]:
    """The ledger, the plan, the check and the candidate."""
    candidate = result.inputs.candidate
    assert candidate is not None
    return [state.noise_commitment, result.request.plan, result.look, candidate.scores, candidate.model]


def messages_of(result: Result, released_by: Sequence[str]) -> list[str]:
    """A check's label-free failures and warnings. Once people have released it, none asks for approval."""
    said = (*result.screened.failures, *result.warnings)
    if not released_by:
        return [*map(str, said)]
    held = ", ".join(titled(each.check) for each in said if each.check in HOLDS)
    others = (str(each) for each in said if each.check not in HOLDS)
    return [f"It was held for {held}, and approved by {', '.join(released_by)}.", *others]


def listed(state: LedgerState) -> str:
    """The checks that wait, for a message."""
    return ", ".join(f"{each.entry} ({each.result.request.model.version})" for each in state.held.values())


def waiting(state: LedgerState, entry: int | None) -> Held:
    """The held check of that entry. None is never taken for the only one: its signer may mean another."""
    if found := next((each for each in state.held.values() if each.entry == entry), None):
        return found
    if (hold := state.hold_at(entry or 0)) and hold.decline:
        raise InputError(f"That check has ended, so nothing was signed. {hold.decline}")
    if not state.held:
        last = state.serving
        done = f"{last} was approved and released, in entry {last.entry}. " if last and last.approvers else ""
        raise InputError(
            f"No check is waiting for approval. {done}A held check lapses at another release, a rollback or "
            "a revision of the plan, and must then be run again."
        )
    if entry is None:
        raise InputError(
            "Name the check whose report you read: its entry as `--check` (`entry` in Python and HTTP) or, "
            f"in the study's folder, the report's as `--out`. These are waiting: {listed(state)}."
        )
    raise InputError(
        f"Entry {entry!r:.20} is no check that is waiting for approval, so nothing was signed. These are: "
        f"{listed(state)}."
    )


def released_by(state: LedgerState, entry: int | None, by: str) -> Held | None:
    """That check, if this person's approval has put it in service already. A retry then gets its result."""
    held, serving = state.approved, state.serving
    same = held and serving and (held.entry, held.result.look) == (entry, serving.look)
    return held if held and same and person(by) in people(held.approvers) else None


def outstanding(state: LedgerState, held: Held) -> list[str]:
    """Those who once declined this very model, and have yet to approve it."""
    signed = people(held.approvers)
    return [name for name in state.decliners_of(held.result.inputs) if person(name) not in signed]


def _asked(held: Held, who: str) -> str | None:
    asked = filter(None, (held.result.request, held.result.resumed_by, *held.askers))
    if person(who) in people(name for each in asked for name in (each.by, each.caller)):
        return f"{who} asked for this check, so cannot approve it. Someone else must."
    return None


def _corrected(state: LedgerState, held: Held, who: str) -> str | None:
    if CORRECTED in ids_of(held.result.warnings):
        changed = corrections_of(state, held.result.inputs).values()
        if person(who) in people(name for each in changed for name in (each.by, each.caller)):
            return f"{who} changed the records of this check, so cannot approve it. Someone else must."
    return None


def _require_own_name(state: LedgerState, held: Held, by: str, caller: str) -> None:
    """Where no key vouches for a name, a server's caller could otherwise type that of a decliner."""
    own = [
        each.record for each in state.declines_of(held.result.inputs) if person(each.record.by) == person(by)
    ]
    if own and caller not in (name for each in own for name in (each.by, each.caller)):
        raise InputError(f"{by} declined this very model, and {caller} cannot approve it in their name.")


def objection(state: LedgerState, held: Held, by: str) -> str | None:
    """Why this person cannot approve that check now, if they cannot."""
    if involved := _asked(held, by) or _corrected(state, held, by):
        return involved
    if person(by) in map(person, held.approvers):
        return f"{by} has approved this check already. Someone else must too."
    # With the recovery key, anyone can put a key of their own under the name of the person who said no.
    # Dates are compared, since a restored backup enters lost revisions before lost declines.
    replaced = max((each.date for each in state.recoveries if each.replaced == AN_APPROVER), default="")
    if earlier := [each for each in state.declines_of(held.result.inputs) if each.record.date <= replaced]:
        return (
            f"{earlier[0].record.by} declined this very model, and the recovery key has replaced an approver "
            "on that day or since. So nobody can approve it."
        )
    # Otherwise whoever was told no could check the model again, and ask another approver.
    if (first := outstanding(state, held)) and person(by) not in people(first):
        return f"{' and '.join(first)} declined this very model, so must approve it before anyone else can."
    return None


def would_release(state: LedgerState, plan: Plan, held: Held) -> bool:
    """Whether the next approval is the last that is needed."""
    return len(held.approvers) + 1 >= plan.approvals.release and len(outstanding(state, held)) <= 1


def approve(
    state: LedgerState,
    plan: Plan,
    look: int,
    by: str,
    reason: str,
    date: str,
    signature: str | None,
    caller: str | None = None,
) -> Approval:
    """The entry for one approval of the held check of that `look`. Raises `InputError` if it cannot count."""
    if look not in state.held:
        raise InputError("That check is not waiting for approval.")
    held, by = state.held[look], checked_name(by)
    checked_reason(reason, "why this model may be released")
    if objected := objection(state, held, by):
        raise InputError(objected)
    passkey = passkey_of(plan, by)
    # A person's name in the plan need not be the one under which they asked. Their account gives them away.
    if passkey and caller and (objected := _asked(held, caller)):
        raise InputError(objected)
    if (passkey or not plan.approvals.approvers) and caller and (objected := _corrected(state, held, caller)):
        raise InputError(objected)
    if not plan.approvals.approvers and caller:
        _require_own_name(state, held, by, caller)
    subject = subject_of(state, held.result) + [held.hash] * bool(passkey)
    require_signed(plan, statement(subject, by, reason), by, signature)
    releases = would_release(state, plan, held)
    if releases and (why := tuple(update_refusals(state, plan, date))):
        raise InputError(" ".join(map(str, why)))
    return Approval(look, by, reason, date, releases, signature, caller)
