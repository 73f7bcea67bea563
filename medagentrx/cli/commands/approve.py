"""The commands of a person who approves or declines releases."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Abort, Option

from medagentrx.cli import asking, options
from medagentrx.cli.app import app, exit_with
from medagentrx.cli.commands.check import write_release
from medagentrx.cli.commands.plan import say_revision
from medagentrx.cli.output import say, say_json
from medagentrx.errors import InputError
from medagentrx.store import names

if TYPE_CHECKING:
    from medagentrx.store.ledger import Ledger


@app.command()
def approve(
    plan: options.Plan = options.PLAN,
    *,
    by: Annotated[str, Option(help="Your name. Whoever asked for the check cannot approve it.")],
    reason: Annotated[str, Option(help="Why you approve it. It goes in the ledger.")],
    key: Annotated[Path | None, Option(help="Your own key, where the plan names its approvers.")] = None,
    entry: Annotated[
        int | None,
        Option("--check", "--entry", help="The check's entry. [default: that of the report in --out]"),
    ] = None,
    revision: Annotated[int | None, Option(help="The number of the looser plan that you approve.")] = None,
    out: options.Out = None,
    end_checks: options.EndChecks = None,
    as_json: options.AsJson = False,
    url: options.Url = None,
    token: options.Token = None,
    ca_file: options.CaFile = None,
    ledger: options.Ledger = None,
    signing_key: options.SigningKey = None,
) -> None:
    """Approve a check or a looser plan that is PENDING. The last approval needed puts it in effect.

    It signs only what you name: the check whose report is in `--out`, `--check N` or `--revision N`. At a
    terminal it otherwise shows what waits, and asks. If it is cut off, run it again to get the certificate.

    Whoever asked for the check, or finished it after a crash, cannot approve it. So a check that could be
    held needs `--by` or a token, where the plan names approvers.

    The release counts towards `max_updates` and `update_frequency`, and earns its return under
    alpha-investing, on the day of the last approval. A signature covers the ledger, the plan, the check, the
    candidate, the name and the reason, and `ledger replay` verifies it.
    """
    from medagentrx.audit import history
    from medagentrx.protocol.codec import to_json

    served = options.is_served(url, token, ca_file, out=out)
    study = options.study_at(plan, url, token, ca_file, ledger=ledger, signing_key=signing_key)
    path = ledger or plan.parent / names.LEDGER
    entry, revision = _named("approve", None if served else path, signing_key, entry, revision, out, key)
    if revision is not None:
        assert key is not None
        before = history.status(path)
        revised = asking.ending(
            lambda ends: study.approve_plan(
                by=by, reason=reason, key=key, revision=revision, end_checks=ends
            ),
            end_checks,
        )
        if as_json:
            say_json(to_json(revised))
            raise exit_with("PENDING", bool(revised))
        say_revision(plan, path, before, revised)
        return
    if out is not None:
        from medagentrx.report.check import prepare_folder

        prepare_folder(out)
    result = asking.ending(
        lambda ends: study.approve(by=by, reason=reason, key=key, entry=entry, end_checks=ends),
        end_checks,
    )
    if as_json:
        say_json(to_json(result))
    else:
        said = "is released" if result else "needs another person's approval"
        say(f"{result.verdict}: {result.candidate} {said}.\nReceipt: {result.receipt}")
    if out is not None:
        write_release(path, signing_key, result, out, as_json)
    raise exit_with(result.verdict, bool(result))


@app.command()
def decline(
    plan: options.Plan = options.PLAN,
    *,
    by: Annotated[str, Option(help="Your name.")],
    reason: Annotated[str, Option(help="Why you turn it down. It goes in the ledger, and in later reports.")],
    key: Annotated[Path | None, Option(help="Your own key, where the plan names its approvers.")] = None,
    entry: Annotated[
        int | None,
        Option("--check", "--entry", help="The check's entry. [default: that of the report in --out]"),
    ] = None,
    revision: Annotated[int | None, Option(help="The number of the looser plan that you decline.")] = None,
    out: options.Out = None,
    as_json: options.AsJson = False,
    url: options.Url = None,
    token: options.Token = None,
    ca_file: options.CaFile = None,
    ledger: options.Ledger = None,
    signing_key: options.SigningKey = None,
) -> None:
    """Turn down a check or a looser plan that is PENDING. One approver is enough, and it cannot be undone.

    Name it as you would for `approve`. The check ends, and its alpha stays spent. If the same model passes a
    later check, it cannot be released without your approval. Any other model that passes before the next
    release waits for a person, who is shown your reason.
    """
    from medagentrx.protocol.codec import to_json

    served = options.is_served(url, token, ca_file, out=out)
    study = options.study_at(plan, url, token, ca_file, ledger=ledger, signing_key=signing_key)
    path = ledger or plan.parent / names.LEDGER
    entry, revision = _named("decline", None if served else path, signing_key, entry, revision, out, key)
    if revision is not None:
        assert key is not None
        done = study.decline_plan(by=by, reason=reason, key=key, revision=revision)
    else:
        done = study.decline(by=by, reason=reason, key=key, entry=entry)
    if as_json:
        say_json(to_json(done))
    else:
        say("\n".join((f"Declined {done.declined}, in entry {done.entry}.", *done.messages)))
        say(f"Receipt: {done.receipt}")
    if out is not None and entry is not None:
        from medagentrx.report.check import write_check_report

        write_check_report(path, entry, out)  # or it would go on saying that the check waits


def _named(
    verb: str,
    ledger: Path | None,
    signing_key: Path | None,
    entry: int | None,
    revision: int | None,
    out: Path | None,
    key: Path | None,
) -> tuple[int | None, int | None]:
    """The check's entry or the revision's number. `ledger` is None for a study on a server."""
    from medagentrx.store.ledger import Ledger

    if revision is not None and (entry is not None or out is not None):
        raise InputError(f"--revision {verb}s a plan, and --check and --out are for a check. Name one thing.")
    if ledger:
        if not (opened := Ledger(ledger, signing_key)).exists():
            raise InputError(f"There is no ledger at {opened.path}. Name the one that holds the check.")
        if out is not None:
            entry = _reported(opened.path, out, entry)
        if entry is None and revision is None:
            entry, revision = _chosen(opened, verb)
    if revision is not None and key is None:
        raise InputError("A looser plan needs your signature. Pass your own key as --key.")
    if revision is not None and ledger is None:
        raise InputError(f"A plan is {verb}d in the study's folder, where its file is. Leave --url out.")
    return entry, revision


def _reported(ledger: Path, out: Path, named: int | None) -> int | None:
    """The check whose report lies in `out`, which must be any that was named by number too."""
    from ledger_store.entry import sha256
    from ledger_store.memory import lines_of
    from medagentrx.report.check import JSON

    try:
        report = json.loads((out / JSON).read_bytes())
        entry, entry_hash = report["entry"], report["entry_hash"]
        lines = [*lines_of(ledger, entry, entry + 1)]
    except (FileNotFoundError, NotADirectoryError):
        return named
    except (OSError, ValueError, TypeError, KeyError):
        raise InputError(f"{out / JSON} is not a check's report. Name another folder as --out.") from None
    if [*map(sha256, lines)] != [entry_hash]:
        raise InputError(f"The report in {out} is of another study, so nothing was signed.")
    if named not in (None, entry):
        raise InputError(
            f"The report in {out} is of entry {entry}, and --check names {named}, so nothing was signed. "
            "Name that check's own folder, or an empty one."
        )
    return int(entry)


def _chosen(ledger: "Ledger", verb: str) -> tuple[int | None, int | None]:
    """A check's entry or a revision's number, as a person confirms it."""
    from medagentrx.protocol import approvals, revisions
    from medagentrx.protocol.plans import plan_of

    with ledger.peek() as state:
        offers: dict[tuple[int | None, int | None], str] = {}
        for held in state.held.values():
            asked = held.result.request
            offers[held.entry, None] = (
                f"--check {held.entry}: the release of {asked.model.version}, which "
                f"{asked.by or asked.caller} checked on {asked.date}"
            )
        if state.proposal:
            new = state.proposal.revision
            looser = "; ".join(map(str, revisions.loosened(state, plan_of(new))))
            offers[None, new.revision] = f"--revision {new.revision}: a looser plan from {new.by} ({looser})"
        if not offers:
            approvals.waiting(state, None)  # which says why nothing waits
    if not asking.at_terminal():
        raise InputError(
            f"Name what you {verb}, so that you sign nothing else: the folder of the report that you read, "
            "as --out, or one of these.\n  " + "\n  ".join(offers.values())
        )
    for choice, offer in offers.items():
        if asking.confirmed(f"{verb.capitalize()} {offer.partition(': ')[2]}?"):
            return choice
    raise Abort
