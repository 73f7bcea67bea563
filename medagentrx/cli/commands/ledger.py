"""The auditor's commands."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from ledger_store import VerificationError, Verified
from medagentrx.cli import options
from medagentrx.cli.app import FAILED, ledger_app
from medagentrx.cli.output import complain, progress, say, say_json, say_table
from medagentrx.errors import InputError


def text_or_file(value: str) -> str:
    """The text of the file that `value` names or, if there is none, `value` itself."""
    if not os.path.isfile(value):  # noqa: PTH113 - unlike Path's, it takes a name of any length
        return value
    try:
        return Path(value).read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read {value} as text ({error}). Pass its content instead.") from error


def receipts_in(values: list[str] | None) -> list[str]:
    """An empty file counts as a bad receipt, not as none."""
    for value in values or ():
        # A mistyped file would otherwise be reported as a bad signature, which reads as tampering.
        if not os.path.isfile(value) and not re.match(r"\s*\d+\.[0-9a-f]{32}\.", value):  # noqa: PTH113
            raise InputError(
                f"There is no file {value!r:.200}. Give --receipt the receipt that came with an answer, "
                "or a file of them, one to a line."
            )
    return [receipt for value in values or () for receipt in text_or_file(value).split() or [""]]


@contextmanager
def failing(as_json: bool = False) -> Iterator[None]:
    """A ledger that is not what it should be is a result, with exit code 1, and not bad input."""
    try:
        yield
    except VerificationError as error:
        if as_json:
            say_json(
                {"ok": False, "error": str(error), "entry": error.seq, "field": getattr(error, "field", None)}
            )
        else:
            say(f"FAILED: {error}.")
        raise typer.Exit(FAILED) from None


def _require_newest(ledger: Path, found: Verified) -> None:
    from ledger_store.memory import Memory

    newest = Memory(found.ledger, found.public_key).newest()
    if newest is None or newest.hash == found.last_hash:
        return
    from medagentrx.audit import history  # slow to import, and seldom needed

    if why := history.behind(ledger, history.state_of(ledger)):
        if not why.is_copy:
            raise VerificationError(str(why), why.newest.seq)
        complain(f"{why}.")


def _say_verified(found: Verified, key_given: bool) -> None:
    evidence = (
        "with their evidence" if found.evidence_checked else "without evidence, which this bundle lacks"
    )
    say(f"Verified {found.entries:,} entries, {evidence}. Signed by {found.public_key}.")
    if found.later_keys:
        say(f"It has passed from that key to {', and then to '.join(found.later_keys)}.")
    if found.receipts:
        say(f"Receipts that it honours: {found.receipts}.")
    else:
        say(f"A rewrite by the custodian shows only with --receipt{' and --public-key' * (not key_given)}.")


@ledger_app.command()
def verify(
    ledger: options.LedgerArgument = options.LEDGER,
    receipts: options.Receipts = None,
    public_key: options.PublicKey = None,
    as_json: options.AsJson = False,
) -> None:
    """Check the chain, the signature and the evidence."""
    from ledger_store.reader import reading
    from ledger_store.verification import verify_entries

    key = None if public_key is None else text_or_file(public_key)
    with failing(as_json), progress("Verifying") as advance, reading(ledger) as reader:
        total = reader.snapshot()[0].length
        found = verify_entries(reader, key, receipts_in(receipts), lambda entry: advance(entry.seq, total))
        _require_newest(ledger, found)
    if as_json:
        say_json({"ok": True, **asdict(found)})
    else:
        _say_verified(found, key is not None)


@ledger_app.command()
def replay(
    ledger: options.LedgerArgument = options.LEDGER,
    receipts: options.Receipts = None,
    public_key: options.PublicKey = None,
    as_json: options.AsJson = False,
    rerun_models: Annotated[
        bool, Option("--rerun-models", help="Also run each model, and compare its scores with those stored.")
    ] = False,
) -> None:
    """Verify, then work every answer out again from the evidence.

    Exits 1 at the first fault, and names its entry and field. A bundle is read in place: nothing is unpacked,
    and nothing in it is run without `--rerun-models`.

    Machines differ in the last bits of sums and quantiles. So a figure is accepted within one part in a
    million, and a slack within 0.000001. The answer is then derived from the recorded figures, so that no
    last bit can turn a yes into a no. An entry with a slack that near zero keeps its recorded side, and is
    named. Wording, as in `reason`, is not compared.

    For a supervised refit it checks the scores that were recorded, and does not run the pipeline. A model
    that gave no scores is not run again. An entry from a newer version's method is not judged: upgrade.
    """
    from medagentrx.audit.replay import replay

    key = None if public_key is None else text_or_file(public_key)
    with failing(as_json), progress("Replaying") as advance:
        found = replay(
            ledger,
            public_key=key,
            receipts=receipts_in(receipts),
            progress=advance,
            rerun_models=rerun_models,
        )
    if as_json:
        say_json({"ok": True, **asdict(found)})
        return
    _say_verified(found.verified, key is not None)
    say(f"Replayed: every entry follows from its data. Looks: {found.looks:,}. Checks: {found.checks:,}.")
    if rerun_models:
        say(f"Models run again, each giving the scores that are stored: {found.models_rerun:,}.")
    if found.stamps:
        say(str(found.stamps))
    if found.unanswered:
        say(f"Spent and never answered, as after a crash: {found.unanswered}.")
    for seq in found.restorations:
        say(f"In entry {seq} the study went on from an old backup. The lost entries cannot be replayed.")
    for seq in found.on_trust:
        say(
            f"Entry {seq} has a finding that read ids or inputs which were erased since. It stands as "
            "recorded."
        )
    for seq in found.borderline:
        say(f"Entry {seq} has a slack within rounding of zero. The recorded side stands.")
    for correction in found.corrections:
        say(f"Corrected since: {correction}")


@ledger_app.command()
def show(
    ledger: options.LedgerArgument = options.LEDGER,
    *,
    entry: Annotated[int | None, typer.Option(help="Print this entry in full.")] = None,
    as_json: options.AsJson = False,
    opens: options.OpenLooks = False,
    url: options.Url = None,
    token: options.Token = None,
    ca_file: options.CaFile = None,
    signing_key: options.SigningKey = None,
) -> None:
    """List what was told beside what was true. Not for agents. With `--url` it prints the entries as JSON."""
    from ledger_store.reader import reading
    from medagentrx.audit import closed
    from medagentrx.audit.history import Line, events, lines
    from medagentrx.protocol.state import LedgerState

    if options.is_served(url, token, ca_file, signing_key=signing_key):
        from medagentrx.client import RemoteGuard

        with RemoteGuard(str(url), token, ca_file=ca_file) as guard:
            chosen: list[Any] = guard.entries(entry, open_looks=opens)
    else:
        with failing(), reading(ledger) as reader:
            opened = closed.open_looks(ledger, signing_key) if opens else closed.NONE
            if entry is None and not as_json:
                listed = lines(events(reader, state := LedgerState()))
                shut = closed.closed_in(reader, state, opened)
                say_table(
                    Line._fields, (closed.as_told(e, "closed") if e.entry in shut else e for e in listed)
                )
                if shut:
                    complain(closed.notice(len(shut)))
                return
            chosen = [*closed.entries(ledger, lambda seq: entry in (None, seq), opened)]
    if count := sum("closed" in each for each in chosen):
        complain(closed.notice(count))
    if entry is not None and not chosen:
        raise InputError(f"{url or ledger} has no entry {entry}. `ledger show` lists them.")
    say_json(chosen if entry is None else chosen[0])


@ledger_app.command()
def export(
    ledger: options.LedgerArgument = options.LEDGER,
    out: Annotated[Path, typer.Option(help="The bundle to write.")] = Path("ledger-bundle.zip"),
    redacted: Annotated[
        bool, typer.Option("--redacted", help="Leave out labels, row-level data, models and the noise key.")
    ] = False,
    signing_key: options.SigningKey = None,
) -> None:
    """Write one file for an auditor. It never holds the signing key.

    It holds each look's true result. Where a formal check may read the same patients, the ledger first
    records that those were opened.
    """
    from medagentrx.audit.export import export

    with failing():
        proves = export(ledger, out, redacted=redacted, signing_key=signing_key)
    say(f"Wrote {out}.\n{proves.rstrip()}")


@ledger_app.command()
def repair(ledger: options.LedgerArgument = options.LEDGER, signing_key: options.SigningKey = None) -> None:
    """Mend what a crash left, as the next submission would."""
    from medagentrx.store.ledger import Ledger

    opened = Ledger(ledger, signing_key)
    if not opened.exists():
        raise InputError(f"There is no ledger at {ledger}. Name its .jsonl file.")
    say("Mended, and recorded that." if opened.repair() else "There was nothing to mend.")


@ledger_app.command()
def recover(
    ledger: Annotated[Path, typer.Argument(help="The restored ledger.")] = options.LEDGER,
    *,
    by: Annotated[str, Option(help="Your name, for the ledger.")],
    reason: Annotated[str, Option(help="What happened. It goes in the ledger.")],
    as_json: options.AsJson = False,
    signing_key: options.SigningKey = None,
) -> None:
    """Go on from an old backup, and count all that it lacks as spent.

    Lost looks, checks, alpha and bits stay spent. Lost rollbacks, alarms and revisions stand. A lost release
    is not put back, so look for a newer backup first. Run this as the account that last wrote to the ledger.
    """
    from medagentrx.store import recovery

    done = recovery.recover(ledger, by, reason, signing_key)
    if as_json:
        say_json(asdict(done))
        return
    say("\n  ".join((f"Entry {done.entry} counts these lost entries:", *done.lost)))
    say("\n".join((f"In service: {done.in_service}.", *done.messages, f"Receipt: {done.receipt}")))


@ledger_app.command("key")
def public_key(ledger: options.LedgerArgument = options.LEDGER) -> None:
    """Print the ledger's first public key in PEM form. It vouches for any later one."""
    from ledger_store.head import public_pem
    from ledger_store.reader import reading

    with failing(), reading(ledger) as reader:
        say(public_pem(reader.keys().first).decode().rstrip())
