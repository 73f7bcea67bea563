"""The commands of a person who approves releases."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from medagentrx.cli import options
from medagentrx.cli.app import app, exit_with, key_app
from medagentrx.cli.commands.check import write_release
from medagentrx.cli.commands.plan import say_revision
from medagentrx.cli.output import say, say_json
from medagentrx.custody import names
from medagentrx.errors import InputError


@app.command()
def approve(
    plan: options.Plan = options.PLAN,
    *,
    by: Annotated[str, Option(help="Your name. Whoever asked for the check cannot approve it.")],
    reason: Annotated[str, Option(help="Why you approve it. It goes in the ledger.")],
    key: Annotated[Path | None, Option(help="Your own key, where the plan names its approvers.")] = None,
    entry: Annotated[int | None, Option(help="The check's entry, if several are waiting.")] = None,
    revision_too: Annotated[
        bool, Option("--revision", help="Approve the plan, if a check is waiting too.")
    ] = False,
    out: options.Out = None,
    as_json: options.AsJson = False,
    ledger: options.Ledger = None,
    signing_key: options.SigningKey = None,
) -> None:
    """Approve a check or a looser plan that is PENDING. The last approval needed puts it in effect.

    Whoever asked for the check, or finished it after a crash, cannot approve it. So a check that could be
    held needs `--by` or a token, where the plan names approvers.

    The release counts towards `max_updates` and `update_frequency`, and earns its return under
    alpha-investing, on the day of the last approval. A signature covers the ledger, the plan, the check, the
    candidate, the name and the reason, and `ledger replay` verifies it.
    """
    from medagentrx import life, release
    from medagentrx.accounting.codec import to_json
    from medagentrx.custody.sets import Sources
    from medagentrx.custody.study import Study

    study = Study.at(plan, ledger, Sources(), signing_key)
    if entry is None and ((before := study.status()).proposed_revision is not None or revision_too):
        with study.ledger.peek() as state:
            proposed = study.in_force(state) is not study.plan
        if proposed and before.pending_checks and not revision_too:
            raise InputError(
                "Both a check and a revision are waiting, and the revision would end the check. Name the "
                "check with --entry, or choose the other with --revision."
            )
        if proposed or revision_too:
            if key is None:
                raise InputError("A looser plan needs your signature. Pass your own key as --key.")
            revision = life.approve_plan(plan, ledger, by=by, reason=reason, key=key, signing_key=signing_key)
            if as_json:
                say_json(to_json(revision))
                raise exit_with("PENDING", bool(revision))
            say_revision(study, before, revision)
            return
    if out is not None:
        from medagentrx.report.check import prepare_folder

        prepare_folder(out)
    result = release.approve(
        plan, ledger, by=by, reason=reason, key=key, entry=entry, signing_key=signing_key
    )
    if as_json:
        say_json(to_json(result))
    else:
        said = "is released" if result else "needs another person's approval"
        say(f"{result.verdict}: {result.candidate} {said}.\nReceipt: {result.receipt}")
    if out is not None:
        write_release(ledger or plan.parent / names.LEDGER, signing_key, result, out, as_json)
    raise exit_with(result.verdict, bool(result))


@key_app.command()
def new(path: Annotated[Path, Argument(help="Where to keep the private key.")]) -> None:
    """Make an approver's key. Prints the public half, for the plan's `approvals.approvers`."""
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    from ledger_store.files import replace_durably
    from ledger_store.head import private_pem, public_hex

    if path.exists():
        raise InputError(f"{path} exists, and a key is never overwritten. Name another file.")
    key = Ed25519PrivateKey.generate()
    try:
        replace_durably(path, private_pem(key))
    except OSError as error:
        raise InputError(f"Cannot write {path} ({error.strerror}). Name another file.") from error
    say(public_hex(key))
