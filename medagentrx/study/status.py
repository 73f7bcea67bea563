"""A study's status, and the words in which a terminal and a notebook show it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from medagentrx.display import Displayed, html_table
from medagentrx.explanation.nominees import nominee_said
from medagentrx.protocol.state import LedgerState
from medagentrx.protocol.status import PROVISIONAL, Status


@dataclass(frozen=True)
class StudyStatus(Status, Displayed):
    """What is used and left, with the protections that the plan lacks and a revision that adds them."""

    lacking: tuple[str, ...] = ()
    protective_revision: str | None = None

    def _displayed(self) -> Iterator[tuple[str, object]]:
        rows = {
            "FAULT": self.faults,
            "plan": f"{self.plan_id}, revision {self.revision}",
            "now": tuple(advice(self)),
            "protections that the plan lacks": self.lacking,
        }
        return ((label, value) for label, value in rows.items() if value)

    def _repr_html_(self) -> str:
        return super()._repr_html_() + html_table(budgets(self), ("", "used", "left"))


def with_protections(now: Status, ledger: Path, state: LedgerState, folder: Path) -> StudyStatus:
    """Add what the plan lacks to the status of that `state`. `folder` may hold the locked table."""
    from medagentrx.study.init.protections import protections_in  # slow to import, and no look needs it

    found = protections_in(ledger, state, folder)
    return StudyStatus(**vars(now), lacking=found.lacking, protective_revision=found.revision)


def checked_set(now: Status) -> str:
    """The set that formal checks read, in words."""
    return "the sealed release set" if now.sealed else "the locked set"


def budgets(now: Status) -> list[tuple[str, float, float | None]]:
    """Each budget's name, how much of it is used, and how much is left."""
    period = "last 365 days" if now.checks_a_year else now.alpha_spending
    return [
        ("looks", now.looks_used, now.looks_remaining),
        ("preflights", now.preflights_used, now.preflights_remaining),
        ("formal checks", now.checks_used, now.checks_remaining),
        ("updates", now.updates_used, now.updates_remaining),
        (f"alpha ({period})", now.alpha_used, now.alpha_remaining),
        (f"bits of {checked_set(now)}", now.surprise_bits, now.bits_remaining),
        *[("bits of the locked set", now.locked_set_bits, None)] * now.sealed,
    ]


def of_rows(now: Status) -> Iterator[str]:
    """What the next check would read, and where an undecided one stands."""
    unit = "rows" if now.check_events is None else "events"
    if now.undecided_check:
        run = "Run `medagentrx check --continue`, with `--candidate` if the check is of a table of scores"
        step = run if now.can_continue else "Add patients, then continue it"
        so_far = f"{now.undecided_events:,} of {now.max_events:,} {unit}"
        yield f"The check of {now.undecided_check} is undecided, at {so_far}. {step}."
    may_begin = not now.undecided_check and (now.checks_remaining or now.checks_a_year)
    if now.check_rows and (now.can_continue or may_begin):
        events = "" if now.check_events is None else f" with {now.check_events:,} events"
        parts = "; ".join(now.check_parts) if len(now.check_parts) <= 4 else f"{len(now.check_parts)} tables"
        what = "stage" if now.undecided_check else "check"
        yield f"The next {what} reads {now.check_rows:,} rows{events}: {parts}."


def advice(now: Status) -> Iterator[str]:
    """Sentences on what stands, what waits, and what the next check needs."""
    yield from now.alarms
    yield from filter(None, [now.undermined])
    yield from now.recoveries
    if now.waiting_batches:
        yield f"These wait for outcomes from `medagentrx data update`: {'; '.join(now.waiting_batches)}."
    if now.unmonitored_rows:
        yield f"{now.unmonitored_rows:,} added patients wait for `medagentrx monitor`."
    if now.releases:
        yield f"Released last: {now.releases[-1]}."
    named = ("the first model", *now.releases)
    if now.in_service != len(now.releases):
        yield f"After a rollback, this should be in service: {named[now.in_service]}."
    if now.best is not None and now.releases:
        yield f"The best so far: {named[now.best]}."
    if now.proposed_revision is not None:
        number = now.proposed_revision
        yield f"Revision {number} loosens the plan, and waits for `medagentrx approve --revision {number}`."
    yield from of_rows(now)
    for candidate in now.pending_checks:
        yield f"{candidate} has passed, and waits for `medagentrx approve`. It lapses at a revision."
    for each in now.nominees[-10:]:
        number = each.number
        yield f"Nominee {number} waits for `medagentrx check --nominee {number}`. {nominee_said(each)}"
    if now.provisional:
        yield PROVISIONAL
    if now.columns_from_candidate:
        yield f"A candidate's table supplied these columns: {', '.join(now.columns_from_candidate)}."
    if now.look_comparator_retired:
        yield "The looks' comparator is retired. Pass the released model's locked-set scores as --previous."
    for candidate in now.unfinished_checks:
        yield f"The check of {candidate} was cut off. Run it again, unchanged: that spends nothing more."
    if now.next_check_refused:
        until = "today" if now.checks_remaining or now.checks_a_year else "under this plan"
        yield f"No further formal check can run {until}. {' '.join(now.next_check_refused)}"
        return
    which = "A new" if now.undecided_check else "The next"
    yield f"{which} check runs at level {now.next_level:.3g}."
    if now.check_comparator_retired:
        yield "It needs the released model's scores on its set, as --previous."
