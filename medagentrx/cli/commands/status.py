"""What is used and what is left."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument

from medagentrx.cli import options
from medagentrx.cli.app import app
from medagentrx.cli.output import say, say_json, say_table
from medagentrx.custody import names


@app.command()
def status(
    plan: Annotated[Path, Argument(help="The change plan, or the ledger itself.")] = options.PLAN,
    ledger: options.Ledger = None,
    as_json: options.AsJson = False,
) -> None:
    """Show looks, alpha and bits, used and left. For the custodian and the supervisor."""
    from medagentrx.audit import history
    from medagentrx.books.status import PROVISIONAL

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
    if now.provisional:
        say(f"\n{PROVISIONAL}")
    if not (now.next_level and now.checks_remaining and now.updates_remaining and now.bits_remaining != 0):
        say("\nNo further formal check can run under this plan.")
    else:
        say(f"\nThe next check runs at level {now.next_level:.3g}{', unadjusted' * (not now.adjusted)}.")
