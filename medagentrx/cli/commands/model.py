"""A released model: verifying it before it is deployed, and getting it from the ledger."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from medagentrx.cli import options
from medagentrx.cli.app import FAILED, model_app
from medagentrx.cli.output import complain, say, say_json


@model_app.command()
def verify(
    model: Annotated[Path, Argument(help="The file or folder that is about to be deployed.", readable=False)],
    certificate: Annotated[Path, Option(help="The release's certificate.json.", readable=False)],
    public_key: Annotated[str, Option(help="The ledger's public key, as hex or a file.")],
    as_json: options.AsJson = False,
) -> None:
    """Check that this very model was released. Exits 0 or 1, and needs no ledger."""
    from medagentrx import certificate as certificates

    try:
        found = certificates.verify(model, certificate, public_key)
    except certificates.CertificateError as error:
        say_json({"ok": False, "message": str(error)}) if as_json else complain(f"NOT VERIFIED: {error}")
        raise Exit(FAILED) from None
    if as_json:
        say_json({"ok": True, **asdict(found)})
        return
    said, plan = found.predicate, found.predicate["plan"]
    say(
        f"Verified: {found.name} was released on {said['date']}, under {plan['id']}, revision "
        f"{plan['revision']}."
    )
    say(f"SHA-256: {found.model_digest}\nInputs: {', '.join(said['inputs'])}")


@model_app.command()
def export(
    ledger: Annotated[Path, Argument(help="The ledger.")] = options.LEDGER,
    *,
    out: Annotated[Path, Option(help="A folder for the certificate and the model.")],
    release: Annotated[int | None, Option(min=1, help="Which release, from 1. [default: the last]")] = None,
    signing_key: options.SigningKey = None,
) -> None:
    """Write a released model and its certificate."""
    from medagentrx.custody import certification
    from medagentrx.custody.ledger import Ledger

    say("\n".join(map(str, certification.export(Ledger(ledger, signing_key), out, release))))
