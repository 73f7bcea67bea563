"""What an entry cost, and what must be recorded again if an old backup has lost it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from medagentrx.criteria.label_free.verdict import Verdict
from medagentrx.errors import InputError, PlanError
from medagentrx.protocol import recovery_key, revisions, rollbacks
from medagentrx.protocol.monitor.charts import Chart
from medagentrx.protocol.people import checked_name, checked_reason
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.records import (
    Addition,
    Adoption,
    Approval,
    Baseline,
    Change,
    Cost,
    Decline,
    Disclosure,
    KeyChange,
    Nomination,
    Preflight,
    Reading,
    Record,
    Reservation,
    Restoration,
    Result,
    Rollback,
)
from medagentrx.protocol.state import LedgerState
from medagentrx.protocol.stored_format import kind_of


def cost_of(seq: int, entry_hash: str, record: Record) -> Cost:
    """All of an entry that a later budget, level or certificate's standing depends on."""
    cost = Cost(seq, entry_hash, kind_of(record))
    if isinstance(record, Preflight):
        return replace(cost, spent="preflight", payer=record.inputs.test_set.labels)
    if isinstance(record, Reservation | Result):
        request, sets = record.request, tuple(each.labels for each in record.inputs.sets)
        cost = replace(cost, date=request.date, look=record.look, sets=sets)
        checks = request.job == "check"
        if isinstance(record, Result):
            note = f"check of {request.model.version}: {record.verdict}" if checks else cost.note
            released = checks and record.verdict == Verdict.ACCEPTED
            return replace(cost, note=note, bits=record.bits, releases=released)
        return replace(
            cost,
            spent=None if request.continues else request.job,
            payer=record.inputs.payer,
            caller=request.caller,
            alpha=record.alpha if checks and not record.screened.failures else None,
            plan=request.plan,
        )
    if isinstance(record, Approval):
        note = f"approval by {record.by}"
        return replace(cost, note=note, date=record.date, look=record.look, releases=record.releases)
    if isinstance(record, Decline):
        return replace(cost, note=f"decline by {record.by}", decline=record)
    if isinstance(record, Rollback):
        return replace(cost, note=f"rollback of release {record.withdrawn}", rollback=record)
    if isinstance(record, Adoption) and seq:
        return replace(cost, note=f"revision {record.revision} of the plan", adoption=record)
    if isinstance(record, KeyChange):
        return replace(cost, note="a new signing key", key_change=record)
    if isinstance(record, Baseline):
        return replace(cost, baseline=record)
    if isinstance(record, Disclosure):
        return replace(cost, disclosure=record)
    if isinstance(record, Reading):
        raised = tuple(Chart(each.kind, each.endpoint, subgroup=each.subgroup) for each in record.alarms)
        bare = replace(record, charts=raised, traces=(), raised=tuple(range(len(raised))))
        note = "alarm" if raised else cost.note
        return replace(cost, note=note, sets=record.batches, bits=record.bits, reading=bare)
    if isinstance(record, Addition):
        note = f"addition of {record.name or 'patients'}"
        return replace(cost, note=note, sets=record.inputs.fingerprints, bits=record.bits or None)
    if isinstance(record, Change):
        overturns = tuple(each.look for each in record.retests if each.failed_checks)
        return replace(cost, sets=record.fingerprints, bits=record.bits or None, overturns=overturns)
    return replace(cost, nominates=isinstance(record, Nomination))


def restoration(lost: Sequence[Cost], by: str, reason: str, date: str) -> Restoration:
    """The entry that counts them. Nothing can confirm it, so it can only add to what is spent."""
    if not lost or any(min(each.alpha or 0, each.bits or 0) < 0 or (each.alpha or 0) > 1 for each in lost):
        raise InputError("A restoration counts lost entries, and gives nothing back.")
    return Restoration((*lost,), checked_name(by), checked_reason(reason, "what happened to it"), date)


def redone(state: LedgerState, lost: Sequence[Cost], date: str) -> Iterator[Record]:
    """The lost rollbacks and revisions, as ordinary entries that a replay can judge.

    Each must be entered before the next is asked for. One that `state` already holds is passed over.
    """
    parted = min(each.entry for each in lost)
    for cost in lost:
        if (was := cost.rollback) and was.to in rollbacks.earlier_releases(state):
            back = state.release(was.to)
            if back is None or back.entry < parted:  # or its number is that of a lost release
                yield replace(was, withdrawn=state.in_service, date=date)
        if revision := cost.adoption:
            with suppress(InputError, PlanError):  # it is in force, or today's rules refuse it
                if revision.recovery_signature:
                    yield recovery_key.replaced_again(state, revision)
                    continue
                yield revisions.revise(
                    state, plan_of(revision), revision.by, revision.reason, revision.caller
                )
                for each in revision.approvals:  # they signed the two plans, so they still hold
                    yield revisions.endorse(state, each)
