"""Who is told that something waits, or has happened."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from medagentrx.cli import options
from medagentrx.cli.app import FAILED, app
from medagentrx.cli.output import complain, say, say_json, say_table
from medagentrx.errors import InputError

notify_app = Typer(
    help="Tell people of waiting checks, alarms, releases and spent budgets.", no_args_is_help=True
)
app.add_typer(notify_app, name="notify")

Ledger = Annotated[Path, Option(help="The study's ledger.")]
Name = Annotated[str, Argument(help="Your name for the address.")]


@notify_app.command()
def add(
    name: Name,
    webhook: Annotated[str | None, Option(metavar="URL", help="Post signed JSON to this address.")] = None,
    apprise: Annotated[
        str | None, Option(metavar="URL", help="Send e-mail, or a message, to this address of Apprise's.")
    ] = None,
    event: Annotated[
        list[str] | None, Option(help="Send only these. May be repeated. [default: all]")
    ] = None,
    link: Annotated[
        str | None, Option(metavar="URL", help="The study's address in a browser, for notices to lead to.")
    ] = None,
    ledger: Ledger = options.LEDGER,
) -> None:
    """Add an address, which hears of what happens from now on.

    For a webhook, it prints the secret that verifies the signatures, and nothing else, on standard output.
    Give `-` as the address to read it from standard input, since other users can see a command line.

    The events are check_waiting, plan_waiting, nominee_waiting, alarm, release, rollback, looks_spent and
    checks_spent.
    """
    from medagentrx.notifications.destinations import Destination
    from medagentrx.notifications.outbox import Outbox

    if (webhook is None) == (apprise is None):
        raise InputError("Give either --webhook or --apprise.")
    outbox, url = Outbox(ledger), webhook or apprise or ""
    if not (ledger.exists() or ledger.with_name(options.PLAN.name).exists()):
        raise InputError(f"There is no study at {ledger}. Run this in its folder, or give --ledger.")
    url = sys.stdin.readline().strip() if url == "-" else url
    added = Destination.new(name, "apprise" if webhook is None else "webhook", url, event or (), link)
    outbox.add(added)
    complain(f"Added {name}. Try it with `medagentrx notify test {name}`.")
    if added.secret:
        print(added.secret)


@notify_app.command("list")
def list_addresses(ledger: Ledger = options.LEDGER, as_json: options.AsJson = False) -> None:
    """Show each address, how many notices wait for it, and why."""
    from medagentrx.notifications.outbox import Outbox

    columns = "name", "address", "waiting", "events", "failure"
    rows = [
        (each.name, each.shown, len(each.waiting), ",".join(each.events), each.failure)
        for each in Outbox(ledger).destinations()
    ]
    if as_json:
        say_json([dict(zip(columns, row, strict=True)) for row in rows])
    else:
        say_table(columns, rows)


@notify_app.command()
def remove(
    name: Name,
    hand_to: Annotated[str | None, Option(help="Another address, which gets the notices that wait.")] = None,
    ledger: Ledger = options.LEDGER,
) -> None:
    """Remove an address."""
    from medagentrx.notifications.outbox import Outbox

    waiting = Outbox(ledger).remove(name, hand_to)
    fate = f"now wait for {hand_to}" if hand_to else "are dropped"
    say(f"Removed {name}." + f" The notices that it never had ({waiting}) {fate}." * bool(waiting))


@notify_app.command()
def test(name: Name, ledger: Ledger = options.LEDGER) -> None:
    """Send a trial notice. Exits with 1 if it does not arrive."""
    from medagentrx.notifications.destinations import Undelivered
    from medagentrx.notifications.outbox import Outbox

    try:
        Outbox(ledger).test(name)
    except Undelivered as error:
        complain(f"The notice did not reach {name}. {error}")
        raise Exit(FAILED) from None
    say(f"The notice reached {name}.")


@notify_app.command()
def send(ledger: Ledger = options.LEDGER) -> None:
    """Send what is new, and try again what has failed. Exits with 1 while anything waits.

    A running server does this by itself, and so does each command that writes to the ledger.
    """
    from medagentrx.notifications.outbox import Outbox

    if not (outbox := Outbox(ledger)).destinations():
        raise InputError(f"There is no address for {ledger}. Add one with `notify add`, or give --ledger.")
    for fault in (faults := outbox.send()):
        complain(fault)
    raise Exit(FAILED if faults else 0)
