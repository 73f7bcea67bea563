"""Asking an approver to make a passkey."""

from typing import Annotated

from typer import Option

from medagentrx.cli import options
from medagentrx.cli.app import app
from medagentrx.cli.output import say, say_json


@app.command()
def invite(
    plan: options.Plan = options.PLAN,
    *,
    name: Annotated[str, Option(help="The approver's name, as the plan has it or is to have it.")],
    url: Annotated[str, Option(help="The address at which the approver opens the dashboard.")],
    by: options.By = None,
    hours: Annotated[float, Option(help="How long the link works.")] = 72,
    as_json: options.AsJson = False,
    ledger: options.Ledger = None,
    signing_key: options.SigningKey = None,
) -> None:
    """Print a link from which an approver makes a passkey, to sign in the browser. It works once.

    The passkey goes into the plan as a revision. If the plan names approvers already, they must sign that
    revision, as they must any change of approvers. A new link for the same person ends the old one.
    """
    from medagentrx.api import Study
    from medagentrx.protocol.codec import to_json

    done = Study.open(plan, ledger=ledger, signing_key=signing_key).invite(name, url=url, by=by, hours=hours)
    if as_json:
        say_json(to_json(done))
        return
    say(
        "\n".join(
            (done.link, f"It works once, until {done.expires[:16].replace('T', ' ')} UTC.", *done.messages)
        )
    )
