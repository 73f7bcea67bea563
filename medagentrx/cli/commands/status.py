"""What is used and what is left."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit

from medagentrx.cli import options
from medagentrx.cli.app import FAILED, app
from medagentrx.cli.output import complain, say, say_json, say_table
from medagentrx.store import names

if TYPE_CHECKING:
    from medagentrx.protocol.status import Status


@app.command()
def status(
    plan: Annotated[Path, Argument(help="The change plan, or the ledger itself.")] = options.PLAN,
    ledger: options.Ledger = None,
    as_json: options.AsJson = False,
) -> None:
    """Show looks, alpha and bits, used and left. For the custodian and the supervisor.

    If the plan lacks a protection that `init` writes, it says which, and prints a revision that adds it.
    It exits with 1 if the ledger is behind what this account remembers, or has an entry from the future.
    """
    from medagentrx.audit import history
    from medagentrx.study.init.protections import protections_in

    ledger = ledger or (plan.parent / names.LEDGER if plan.suffix in (".yaml", ".yml") else plan)
    state = history.state_of(ledger)
    now, protections = history.status(ledger, state), protections_in(ledger, state, plan.parent)
    if (older := history.behind(ledger, state)) and older.is_copy:
        complain(f"{older}.")
    if as_json:
        say_json(asdict(now) | {"lacking": protections.lacking, "protective_revision": protections.revision})
        raise Exit(FAILED if now.faults else 0)
    for fault in now.faults:
        say(f"FAULT: {fault}.\n")
    read = "the sealed release set" if now.sealed else "the locked set"
    say(f"Plan {now.plan_id}, revision {now.revision}. Formal checks read {read}.\n")
    rows = [
        ("looks", now.looks_used, now.looks_remaining),
        ("preflights", now.preflights_used, now.preflights_remaining),
        ("formal checks", now.checks_used, now.checks_remaining),
        ("updates", now.updates_used, now.updates_remaining),
        (
            f"alpha ({'last 365 days' if now.checks_a_year else now.alpha_spending})",
            now.alpha_used,
            now.alpha_remaining,
        ),
        (f"bits of {read}", now.surprise_bits, now.bits_remaining),
        *[("bits of the locked set", now.locked_set_bits, None)] * now.sealed,
    ]
    say_table(("", "used", "left"), rows)
    say("\n" + "\n".join(_advice(now)))
    if protections.lacking:
        say("\nThis plan lacks protections that `init` writes:")
        say("\n".join(f"  - {each}" for each in protections.lacking))
    if protections.revision:
        ends = now.pending_checks or now.undecided_check
        when = "once the open check has ended, since a revision ends it" if ends else "now"
        say(f"\nTo add them, make this the plan's text, and run `medagentrx plan adopt` {when}:\n")
        say("\n".join(f"    {line}" for line in protections.revision.splitlines()))
    raise Exit(FAILED if now.faults else 0)


def of_rows(now: "Status") -> Iterator[str]:
    """What the next check would read, and where an undecided one stands."""
    unit = "rows" if now.check_events is None else "events"
    if now.undecided_check:
        step = "Run `medagentrx check --continue`" if now.can_continue else "Add patients, then continue it"
        so_far = f"{now.undecided_events:,} of {now.max_events:,} {unit}"
        yield f"The check of {now.undecided_check} is undecided, at {so_far}. {step}."
    may_begin = not now.undecided_check and (now.checks_remaining or now.checks_a_year)
    if now.check_rows and (now.can_continue or may_begin):
        events = "" if now.check_events is None else f" with {now.check_events:,} events"
        parts = "; ".join(now.check_parts) if len(now.check_parts) <= 4 else f"{len(now.check_parts)} tables"
        what = "stage" if now.undecided_check else "check"
        yield f"The next {what} reads {now.check_rows:,} rows{events}: {parts}."


def _advice(now: "Status") -> Iterator[str]:
    from medagentrx.protocol.status import PROVISIONAL

    yield from now.alarms
    if now.unmonitored_rows:
        yield f"{now.unmonitored_rows:,} added patients wait for `medagentrx monitor`."
    if now.releases:
        yield f"Released last: {now.releases[-1]}."
    named = ("the first model", *now.releases)
    if now.in_service != len(now.releases):
        yield f"In service, after a rollback: {named[now.in_service]}."
    if now.best is not None and now.releases:
        yield f"The best so far: {named[now.best]}."
    if now.proposed_revision is not None:
        number = now.proposed_revision
        yield f"Revision {number} loosens the plan, and waits for `medagentrx approve --revision {number}`."
    yield from of_rows(now)
    for candidate in now.pending_checks:
        yield f"{candidate} has passed, and waits for `medagentrx approve`. It lapses at a revision."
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
