"""A released model: verifying it before it is deployed, and getting it from the ledger."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from medagentrx.cli import options
from medagentrx.cli.app import FAILED, model_app
from medagentrx.cli.output import complain, say, say_json

if TYPE_CHECKING:
    from medagentrx.audit.releases import Release
    from medagentrx.certificate import Certificate


@model_app.command()
def verify(
    model: Annotated[Path, Argument(help="The file or folder that is about to be deployed.", readable=False)],
    certificate: Annotated[Path, Option(help="The release's certificate.json.", readable=False)],
    public_key: Annotated[str, Option(help="The ledger's public key, as hex or a file.")],
    ledger: Annotated[
        Path | None, Option(help="A ledger or a bundle, to check also that the release was not rolled back.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Check that this very model was released. Exits 0 or 1, and needs no ledger."""
    from medagentrx import certificate as certificates

    try:
        found = certificates.verify(model, certificate, public_key)
        release = _standing(found, ledger) if ledger else None
    except certificates.CertificateError as error:
        say_json({"ok": False, "message": str(error)}) if as_json else complain(f"NOT VERIFIED: {error}")
        raise Exit(FAILED) from None
    if as_json:
        say_json({"ok": True, **asdict(found), "state": release and release.state})
        return
    said, plan = found.predicate, found.predicate["plan"]
    say(
        f"Verified: {found.name} was released on {said['date']}, under {plan['id']}, revision "
        f"{plan['revision']}."
    )
    say(f"SHA-256: {found.model_digest}\nInputs: {', '.join(said['inputs'])}")
    if release is None:
        say("A certificate cannot show a later rollback. Add --ledger to check for one.")
    else:
        say(f"It is release {release.number}, which is {release.state} in that ledger.")


def _standing(found: "Certificate", ledger: Path) -> "Release":
    """The certificate's release. Raises `CertificateError` if the ledger lacks it or has withdrawn it."""
    from ledger_store import VerificationError, verify
    from medagentrx.audit.releases import releases_of
    from medagentrx.certificate import CertificateError

    try:
        verify(ledger, public_key=found.public_key)
        releases = releases_of(ledger)
    except VerificationError as error:
        raise CertificateError(f"{ledger} does not verify: {error}.") from error
    named = found.predicate["entry"]["seq"], found.model_digest
    release = next((each for each in releases if (each.entry, each.model_sha256) == named), None)
    if release is None:
        raise CertificateError(f"{ledger} does not hold this release. Name the ledger as it is today.")
    if why := release.withdrawal:
        raise CertificateError(
            f"Release {release.number} was rolled back by {why.by}, in entry {why.entry}: {why.reason}"
        )
    return release


@model_app.command()
def export(
    ledger: Annotated[Path, Argument(help="The ledger.")] = options.LEDGER,
    *,
    out: Annotated[Path, Option(help="A folder for the certificate and the model.")],
    release: Annotated[
        int | None, Option(min=1, help="Which release, from 1. [default: that in service]")
    ] = None,
    signing_key: options.SigningKey = None,
) -> None:
    """Write a released model and its certificate."""
    from medagentrx.audit.releases import releases_of
    from medagentrx.custody import certification
    from medagentrx.custody.ledger import Ledger

    say("\n".join(map(str, certification.export(Ledger(ledger, signing_key), out, release))))
    if release and (why := releases_of(ledger)[release - 1].withdrawal):
        complain(f"Do not deploy it: {why.by} rolled it back, in entry {why.entry}: {why.reason}")
