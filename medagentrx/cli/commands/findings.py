"""Searching a ledger's findings."""

from functools import cache
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from medagentrx.cli import options
from medagentrx.cli.app import app
from medagentrx.cli.commands.ledger import failing
from medagentrx.cli.output import complain, progress, say, say_json, say_table


@app.command()
def findings(
    ledger: options.LedgerArgument = options.LEDGER,
    *,
    validators: Annotated[
        list[str] | None, Option("--validator", help="A validator or a check id. May be repeated.")
    ] = None,
    severity: Annotated[
        str | None,
        Option(help="The least of info, low, medium, blocker. [default: info, or blocker for candidates]"),
    ] = None,
    mode: Annotated[
        Literal["and", "or"] | None,
        Option(help="List the candidates that all, or any, flag. [default: and, with several validators]"),
    ] = None,
    csv: Annotated[Path | None, Option(help="Also write the findings that match to this CSV file.")] = None,
    sqlite: Annotated[Path | None, Option(help="Also write the whole database to this file.")] = None,
    as_json: options.AsJson = False,
    opens: options.OpenLooks = False,
    url: options.Url = None,
    token: options.Token = None,
    ca_file: options.CaFile = None,
    signing_key: options.SigningKey = None,
) -> None:
    """List findings and failed checks, or the candidates that several validators flag. Not for agents."""
    from medagentrx.audit.findings import Findings
    from medagentrx.protocol.codec import to_json

    names = validators or None
    mode = mode or ("and" if len(set(names or ())) > 1 else None)
    severity = severity or ("blocker" if mode else "info")
    with failing(as_json), progress("Reading") as advance:
        if options.is_served(url, token, ca_file, csv=csv, sqlite=sqlite, signing_key=signing_key):
            database = options.study_at(ledger, url, token, ca_file).findings
            if opens:
                database.open()
        else:
            database = Findings(ledger, progress=advance, tell=cache(complain))
            if opens:
                database.open(signing_key)
        if mode:
            candidates = database.correlations(names, severity, mode)
            # A finding without scores may count for several candidates. It is still one finding.
            distinct = {id(row): row for each in candidates for row in each.findings}
            rows = sorted(distinct.values(), key=lambda row: row.entry)
        else:
            rows = database.rows(names, severity)
        if csv and isinstance(database, Findings):
            database.to_csv(csv, rows)
        if sqlite and isinstance(database, Findings):
            database.to_sqlite(sqlite)
    for path in filter(None, (csv, sqlite)):
        complain(f"Wrote {path}.")
    if as_json:
        say_json(to_json(candidates if mode else rows))
    elif not rows:
        say("No candidate matches." if mode else "No finding matches.")
    elif mode:
        say_table(
            ("candidate", "entries", "flagged by"),
            (
                (
                    each.candidate,
                    ",".join(map(str, each.entries)),
                    ", ".join(name + " (agent)" * (name in each.agent_reported) for name in each.validators),
                )
                for each in candidates
            ),
        )
    else:
        columns = ("entry", "kind", "candidate", "validator", "severity", "failed", "reported_by", "summary")
        say_table(columns, ([getattr(row, name) for name in columns] for row in rows))
