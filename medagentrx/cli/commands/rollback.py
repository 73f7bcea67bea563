"""Going back to an earlier model."""

from typing import Annotated

from typer import Option

from medagentrx.cli import options
from medagentrx.cli.app import app
from medagentrx.cli.asking import ending
from medagentrx.cli.output import say, say_json


@app.command()
def rollback(
    plan: options.Plan = options.PLAN,
    *,
    by: Annotated[str, Option(help="Your name, for the ledger.")],
    reason: Annotated[str, Option(help="Why the model is withdrawn. It goes in the ledger.")],
    release: Annotated[
        int | None,
        Option(
            min=1, help="The release to withdraw. A second rollback in a row needs it. [default: the last]"
        ),
    ] = None,
    to: Annotated[
        int | None,
        Option(min=0, help="A number from `releases`; 0 is the first model. [default: the one before]"),
    ] = None,
    end_checks: options.EndChecks = None,
    as_json: options.AsJson = False,
    url: options.Url = None,
    token: options.Token = None,
    ca_file: options.CaFile = None,
    ledger: options.Ledger = None,
    signing_key: options.SigningKey = None,
) -> None:
    """Withdraw the model in service, and record that an earlier one takes its place."""
    from medagentrx.protocol.codec import to_json

    study = options.study_at(plan, url, token, ca_file, ledger=ledger, signing_key=signing_key)
    done = ending(
        lambda ends: study.roll_back(by=by, reason=reason, release=release, to=to, end_checks=ends),
        end_checks,
    )
    if as_json:
        say_json(to_json(done))
        return
    say(f"Withdrew {done.withdrawn}, in entry {done.entry}. Checks now compare with {done.in_service}.")
    say(f"The guard deploys nothing: put that model back into service yourself.\nReceipt: {done.receipt}")
