"""What is used and what is left."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from medagentrx.cli import options
from medagentrx.cli.app import app
from medagentrx.cli.output import say, say_json, say_table
from medagentrx.custody import names

if TYPE_CHECKING:
    from medagentrx.accounting.status import Status


@app.command()
def status(
    plan: Annotated[Path, Argument(help="The change plan, or the ledger itself.")] = options.PLAN,
    ledger: options.Ledger = None,
    as_json: options.AsJson = False,
) -> None:
    """Show looks, alpha and bits, used and left. For the custodian and the supervisor."""
    from medagentrx.audit import history

    now = history.status(ledger or (plan.parent / names.LEDGER if plan.suffix in (".yaml", ".yml") else plan))
    if as_json:
        say_json(asdict(now))
        return
    read = "the sealed release set" if now.sealed else "the locked set"
    say(f"Plan {now.plan_id}, revision {now.revision}. Formal checks read {read}.\n")
    rows = [
        ("looks", now.looks_used, now.looks_remaining),
        ("preflights", now.preflights_used, now.preflights_remaining),
        ("formal checks", now.checks_used, now.checks_remaining),
        ("updates", now.updates_used, now.updates_remaining),
        (f"alpha ({now.alpha_spending})", now.alpha_used, now.alpha_remaining),
        (f"bits of {read}", now.surprise_bits, now.bits_remaining),
        *[("bits of the locked set", now.locked_set_bits, None)] * now.sealed,
    ]
    say_table(("", "used", "left"), rows)
    say("\n" + "\n".join(_advice(now)))


def _advice(now: "Status") -> Iterator[str]:
    from medagentrx.accounting.status import PROVISIONAL

    if now.releases:
        yield f"Released last: {now.releases[-1]}."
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
        until = "today" if now.checks_remaining else "under this plan"
        yield f"No further formal check can run {until}. {' '.join(now.next_check_refused)}"
        return
    yield f"The next check runs at level {now.next_level:.3g}{', unadjusted' * (not now.adjusted)}."
    if now.check_comparator_retired:
        yield "It needs the released model's scores on its set, as --previous."
