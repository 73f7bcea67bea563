"""Pages from a ledger."""

from pathlib import Path
from typing import Annotated

import typer

from medagentrx.cli import options
from medagentrx.cli.app import BAD_INPUT, FAILED, ledger_app
from medagentrx.cli.commands.ledger import failing, receipts_in, text_or_file
from medagentrx.cli.output import progress, say
from medagentrx.errors import InputError


@ledger_app.command()
def report(
    ledger: options.LedgerArgument = options.LEDGER,
    out: Annotated[
        Path | None,
        typer.Option(help="The page or, with --entry, the folder. [default: audit-report.html, or check-N]"),
    ] = None,
    entry: Annotated[
        int | None, typer.Option(help="Write the report and model card of this formal check instead.")
    ] = None,
    receipts: options.Receipts = None,
    public_key: options.PublicKey = None,
    opens: options.OpenLooks = False,
    signing_key: options.SigningKey = None,
) -> None:
    """Replay the ledger and write the audit report. Not for agents."""
    from medagentrx.report import write_audit_report, write_check_report

    if entry is not None:
        if receipts or public_key is not None:
            raise InputError("--receipt and --public-key belong to the audit report. Leave out --entry.")
        with failing():
            folder = out or Path(f"check-{entry}")
            say(f"Wrote {write_check_report(ledger, entry, folder, open=opens, signing_key=signing_key)}.")
        return
    out, key = out or Path("audit-report.html"), None if public_key is None else text_or_file(public_key)
    with progress("Replaying") as advance:
        found = write_audit_report(
            ledger,
            out,
            public_key=key,
            receipts=receipts_in(receipts),
            progress=advance,
            open=opens,
            signing_key=signing_key,
        )
    said = {
        "replayed": "Replayed: every entry follows from its data.",
        "verified": f"Verified, but not replayed. {found.reason}",
        "failed": f"FAILED: {found.reason}.",
    }
    say(f"{said[found.state]}\nWrote {out}.")
    if found.verified is None:
        raise typer.Exit(FAILED)
    if found.replayed is None and found.verified.evidence_checked:
        raise typer.Exit(BAD_INPUT)  # or a forger could get a 0 by naming a method that nobody has
