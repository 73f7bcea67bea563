"""Where a study stands and what its plan has left, in the figures of `status` and in plain words."""

from collections.abc import Iterator
from dataclasses import dataclass

from medagentrx.explanation import terms
from medagentrx.explanation.figures import counted, written
from medagentrx.protocol.status import Status


@dataclass(frozen=True)
class Allowance:
    """One budget: its name, its figure, what was used, and what the name means."""

    name: str
    figure: str
    used: str
    meaning: str


def allowances(status: Status) -> list[Allowance]:
    """Formal checks, updates, looks, alpha and bits."""
    shared = 0 if status.sealed else min(status.checks_used, status.looks_used)
    looks = f"{status.looks_used:,} used"
    if shared:
        looks += f": {counted(status.looks_used - shared, 'look')} and {counted(shared, 'formal check')}"
    updates = "no limit" if status.updates_remaining is None else f"{status.updates_remaining:,}"
    released = f"{status.updates_used:,} released"
    if status.pending_checks:
        released += f"; {len(status.pending_checks)} waiting for approval"
    if status.updates_remaining and not (
        status.checks_remaining or status.checks_a_year or _has_begun(status)
    ):
        released += "; no check is left for the rest"
    spent_in = "the last 365 days" if status.checks_a_year else counted(status.checks_used, "check")
    checks = f"{status.checks_used:,} used" + f" in all; {status.checks_a_year} a year" * bool(
        status.checks_a_year
    )
    return [
        Allowance("Formal checks left", f"{status.checks_remaining:,}", checks, terms.CHECK),
        Allowance("Updates left", updates, released, "An update is a model that a formal check released."),
        Allowance("Looks left", f"{status.looks_remaining:,}", looks, terms.LOOK),
        Allowance(
            "Alpha left",
            written(status.alpha_remaining, 3),
            f"{written(status.alpha_used, 3)} spent in {spent_in}",
            terms.ALPHA,
        ),
        _bits(status),
    ]


def _bits(status: Status) -> Allowance:
    if status.bits_remaining is None:
        by = f"by the locked set; {status.surprise_bits:.1f} by the sealed"
        used = by if status.sealed else "checks ignore them"
        return Allowance("Bits told", f"{status.locked_set_bits:.1f}", used, terms.BITS)
    used = f"{status.surprise_bits:.1f} told{' by the sealed set' * status.sealed}"
    meaning = f"{terms.BITS} Each makes the next check stricter."
    return Allowance("Bits left", f"{status.bits_remaining:.1f}", used, meaning)


def _has_begun(status: Status) -> bool:
    return bool(status.pending_checks or status.unfinished_checks or status.undecided_check)


def standstill(status: Status) -> str | None:
    """Why no formal check can run, if none can."""
    if status.checks_remaining and not status.next_check_refused:
        return None
    if status.checks_remaining or (status.checks_a_year and status.updates_remaining != 0):
        said = f"No {'new ' * _has_begun(status)}formal check can run today."
    elif _has_begun(status):
        said = "No new formal check can run under this plan. One that has begun can still release its model."
    else:
        said = "This plan can release nothing more."
    if status.proposed_revision is not None:  # the plan's file holds that one, so no remedy would run yet
        return f"{said} Revision {status.proposed_revision} of the plan must be signed or declined first."
    return " ".join((said, *(each.partition(": ")[2] or each for each in status.next_check_refused)))


def standing(status: Status, *, with_rollback: bool = True) -> Iterator[str]:
    """What is in service, what waits, and what has been added. The monitor's alarms are told apart."""
    named = ("the model that the study began with", *status.releases)
    if with_rollback and status.in_service != len(status.releases):
        yield (
            f"After a rollback, {named[status.in_service]} must be put back into service. The guard deploys "
            "nothing, and cannot see whether that was done."
        )
    if status.best is not None and status.releases:
        yield f"The best model so far, which each new one must match, is {named[status.best]}."
    for candidate in status.pending_checks:
        yield f"Version {candidate} has passed, and waits for approval."
    if status.undecided_check:
        step = "New patients are ready for it." if status.can_continue else "It waits for new patients."
        yield f"The check of {status.undecided_check} is undecided. {step}"
    if status.proposed_revision is not None:
        yield f"Revision {status.proposed_revision} would loosen the plan. It waits for signatures."
    if status.added_rows:
        yield f"{counted(status.added_rows, 'row')} of new patients have been added since the study began."
    if status.unmonitored_rows:
        yield f"The monitor has not yet read {counted(status.unmonitored_rows, 'row')}."
