"""The papers of one release."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from medagentrx.cli import options
from medagentrx.cli.app import app
from medagentrx.cli.commands.ledger import failing
from medagentrx.cli.commands.releases import PlanOrLedger, ledger_of
from medagentrx.cli.output import say


@app.command()
def dossier(
    study: PlanOrLedger = options.PLAN,
    *,
    out: Annotated[Path, Option(help="A folder for the dossier.", readable=False)],
    release: Annotated[
        int | None,
        Option(min=1, help="Which release, from 1. [default: the one in service, or else the last]"),
    ] = None,
    ledger: options.Ledger = None,
    signing_key: options.SigningKey = None,
) -> None:
    """Write what a quality file needs for one release. It holds no patient's data."""
    from medagentrx.report import write_dossier

    with failing():
        page = write_dossier(ledger_of(study, ledger), out, release, signing_key)
    about = json.loads(page.with_suffix(".json").read_bytes())["release"]
    say(f"Wrote {page}, with its files beside it.")
    say(f"It is of release {about['number']}, which is {about['state']}.")
