"""Where a study stands, beyond its budgets."""

from collections.abc import Iterator

from medagentrx.explanation.figures import counted
from medagentrx.protocol.status import Status


def standing(status: Status) -> Iterator[str]:
    """What is in service, what waits, and what has been added. The monitor's alarms are told apart."""
    named = ("the model that the study began with", *status.releases)
    if status.in_service != len(status.releases):
        yield f"After a rollback, the model in service is {named[status.in_service]}."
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
