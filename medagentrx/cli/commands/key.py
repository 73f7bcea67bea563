"""Keys: making one, replacing the ledger's, and using the recovery key."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from medagentrx.cli import asking, options
from medagentrx.cli.app import exit_with, key_app
from medagentrx.cli.commands.ledger import failing
from medagentrx.cli.output import complain, say, say_json, say_table
from medagentrx.errors import InputError
from medagentrx.store import names

if TYPE_CHECKING:
    from medagentrx.api import KeyChanged, Revision

_By = Annotated[str, Option(help="Your name, for the ledger.")]
_Reason = Annotated[str, Option(help="Why. It goes in the ledger.")]
_RecoveryKey = Annotated[Path, Option(help="The file of the study's recovery key.")]
_NewKey = Annotated[
    Path | None,
    Option(help="The new key's file, which is made if it is not there. [default: beside the ledger]"),
]
_TokenKey = Annotated[
    str | None,
    Option(
        metavar="URI",
        help="Keep the key in a PKCS #11 token: 'pkcs11:token=LABEL;object=LABEL'. Its file only names it.",
    ),
]
_Encrypt = Annotated[
    bool,
    Option(
        "--encrypt", help="Encrypt the key, with MEDAGENTRX_KEY_PASSPHRASE or a passphrase that you type."
    ),
]


@key_app.command()
def new(
    path: Annotated[Path, Argument(help="Where to keep the private key.")],
    *,
    encrypt: _Encrypt = False,
    token_key: _TokenKey = None,
) -> None:
    """Make a key: an approver's, a recovery key or a ledger's first. Prints the public half."""
    from ledger_store.head import public_hex
    from medagentrx.store.new_keys import NewKey, require_free

    require_free(path)
    made = NewKey.made(path, encrypt=encrypt, token=token_key)
    made.write(path)
    say(public_hex(made.signer))


def _say_changed(done: "KeyChanged", as_json: bool) -> None:
    if as_json:
        say_json(asdict(done))
        return
    say(f"From entry {done.entry} on, the key in {done.file} signs the ledger. Its public half is")
    say("\n".join((done.public_key, *done.messages, f"Receipt: {done.receipt}")))


def _say_revised(done: "Revision", what: str, as_json: bool) -> None:
    if as_json:
        say_json(asdict(done))
    elif done:
        say(f"Revision {done.revision}, which {what}, is in force.")
    else:
        say(
            f"PENDING: revision {done.revision} {what}, and waits for the approvers. They sign with "
            f"`medagentrx approve --revision {done.revision}`."
        )
    if not as_json:
        say("\n".join((*done.messages, f"Receipt: {done.receipt}")))
    raise exit_with("PENDING", bool(done))


@key_app.command()
def rotate(
    plan: options.Plan = options.PLAN,
    *,
    by: _By,
    reason: _Reason,
    new_key: _NewKey = None,
    encrypt: _Encrypt = False,
    token_key: _TokenKey = None,
    as_json: options.AsJson = False,
    ledger: options.Ledger = None,
    signing_key: options.SigningKey = None,
) -> None:
    """Hand the ledger to a new signing key. The first public key still verifies everything.

    The old key is deleted if it lies beside the ledger. If it was encrypted, the new one has its passphrase.
    """
    from medagentrx.api import Study

    study = Study.open(plan, ledger=ledger, signing_key=signing_key)
    done = study.rotate_key(by=by, reason=reason, new_key=new_key, encrypt=encrypt, token_key=token_key)
    _say_changed(done, as_json)


@key_app.command()
def recover(
    plan: options.Plan = options.PLAN,
    *,
    recovery_key: _RecoveryKey,
    by: _By,
    reason: _Reason,
    new_key: _NewKey = None,
    encrypt: _Encrypt = False,
    token_key: _TokenKey = None,
    as_json: options.AsJson = False,
    ledger: options.Ledger = None,
) -> None:
    """Replace a signing key that is lost. Every later report and certificate shows that."""
    from medagentrx.api import Study

    done = Study.open(plan, ledger=ledger).recover_key(
        recovery_key, by=by, reason=reason, new_key=new_key, encrypt=encrypt, token_key=token_key
    )
    _say_changed(done, as_json)


@key_app.command()
def replace_approver(
    plan: options.Plan = options.PLAN,
    *,
    recovery_key: _RecoveryKey,
    leaves: Annotated[str, Option(metavar="NAME", help="The approver who has left, or lost their key.")],
    approver: Annotated[str, Option(metavar="NAME=PUBLIC_KEY", help="The person who takes their place.")],
    by: _By,
    reason: _Reason,
    end_checks: options.EndChecks = None,
    as_json: options.AsJson = False,
    ledger: options.Ledger = None,
    signing_key: options.SigningKey = None,
) -> None:
    """Replace an approver with the recovery key. Every later report and certificate shows that.

    It revises the plan, and so ends each check that waits. A model that was declined stays declined.
    """
    from medagentrx.api import Study

    name, joined, public_key = approver.rpartition("=")
    if not joined:
        raise InputError("Write `--approver NAME=PUBLIC_KEY`, with what `medagentrx key new` printed.")
    study = Study.open(plan, ledger=ledger, signing_key=signing_key)
    done = asking.ending(
        lambda ends: study.replace_approver(
            recovery_key,
            leaves=leaves,
            name=name,
            public_key=public_key,
            by=by,
            reason=reason,
            end_checks=ends,
        ),
        end_checks,
    )
    _say_revised(done, f"puts {name.strip()} in the place of {leaves}", as_json)


@key_app.command()
def add_recovery(
    plan: options.Plan = options.PLAN,
    *,
    recovery_key: Annotated[
        str, Option(metavar="FILE|PUBLIC_KEY", help="The file to write a new key to, or a key's public half.")
    ],
    by: _By,
    reason: _Reason,
    end_checks: options.EndChecks = None,
    as_json: options.AsJson = False,
    ledger: options.Ledger = None,
    signing_key: options.SigningKey = None,
) -> None:
    """Give a study a recovery key, or another in place of the one that it has.

    It revises the plan. That key is a way round the approvers, so the revision waits for their signatures.
    """
    from medagentrx.api import Study

    study = Study.open(plan, ledger=ledger, signing_key=signing_key)
    done = asking.ending(
        lambda ends: study.add_recovery_key(recovery_key, by=by, reason=reason, end_checks=ends), end_checks
    )
    _say_revised(done, "names the recovery key", as_json)


@key_app.command("list")
def list_keys(ledger: options.LedgerArgument = options.LEDGER, *, as_json: options.AsJson = False) -> None:
    """Show each key that has signed the ledger, the recovery key, and each use of that. It needs no key."""
    from ledger_store.reader import reading
    from medagentrx.audit.history import state_of

    with failing(as_json), reading(ledger) as reader:
        keys, uses = reader.keys(), [*map(str, state_of(ledger).recoveries)]
    rows = [(0, "init", keys.first)]
    rows += [(e.seq, "recovery" if e.recovers else "rotation", e.signing_key) for e in keys.changes]
    if as_json:
        signing = [dict(zip(("from_entry", "by", "public_key"), row, strict=True)) for row in rows]
        say_json({"signing_keys": signing, "recovery_key": keys.recovery, "recoveries": uses})
        return
    say_table(("from entry", "by", "signing key"), rows)
    missing = "none. `medagentrx key add-recovery` adds one."
    say("\n".join((f"\nRecovery key: {keys.recovery or missing}", *uses)))
    if (left := ledger.with_name(names.RECOVERY_KEY)).exists():
        complain(f"{left} still lies in the study's folder. Move it off this machine.")
