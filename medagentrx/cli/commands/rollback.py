"""Going back to an earlier model."""

from typing import Annotated

from typer import Option

from medagentrx.cli import options
from medagentrx.cli.app import app
from medagentrx.cli.output import say, say_json


@app.command()
def rollback(
    plan: options.Plan = options.PLAN,
    *,
    by: Annotated[str, Option(help="Your name, for the ledger.")],
    reason: Annotated[str, Option(help="Why the model is withdrawn. It goes in the ledger.")],
    to: Annotated[
        int | None,
        Option(min=0, help="A number from `releases`; 0 is the first model. [default: the one before]"),
    ] = None,
    as_json: options.AsJson = False,
    ledger: options.Ledger = None,
    signing_key: options.SigningKey = None,
) -> None:
    """Withdraw the model in service, and record that an earlier one takes its place."""
    from medagentrx import life
    from medagentrx.accounting.codec import to_json

    done = life.roll_back(plan, ledger, by=by, reason=reason, to=to, signing_key=signing_key)
    if as_json:
        say_json(to_json(done))
        return
    say(f"Withdrew {done.withdrawn}, in entry {done.entry}. Checks now compare with {done.in_service}.")
    say(f"The guard deploys nothing: put that model back into service yourself.\nReceipt: {done.receipt}")
