"""A released model: verifying it before it is deployed, and getting it from the ledger."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from medagentrx import registry
from medagentrx.cli import options
from medagentrx.cli.app import BAD_INPUT, FAILED, model_app
from medagentrx.cli.output import complain, say, say_json
from medagentrx.errors import InputError
from medagentrx.protocol.attestation import (
    CERTIFICATE_FILE,
    PAYLOAD_TYPE,
    RECOVERIES,
    STATUS_FILE,
    STATUS_HOURS,
)


@model_app.command()
def verify(
    model: Annotated[str, Argument(help="The file, folder or MLflow URI that is about to be deployed.")],
    *,
    certificate: Annotated[
        Path | None,
        Option(
            help=f"The release's certificate. [default: {CERTIFICATE_FILE}, beside the model]", readable=False
        ),
    ] = None,
    public_key: Annotated[str, Option(help="The ledger's public key, as hex or a file of hex or PEM.")],
    url: Annotated[str | None, Option(help="A served guard, to ask for the model's standing.")] = None,
    ledger: Annotated[Path | None, Option(help="The ledger. [default: the study beside the key]")] = None,
    status: Annotated[
        Path | None, Option(help=f"A signed status file. [default: {STATUS_FILE}, beside the certificate]")
    ] = None,
    offline: Annotated[
        bool, Option("--offline", help="Check the signature alone. A withdrawn model then passes.")
    ] = False,
    ca_file: options.CaFile = None,
    as_json: options.AsJson = False,
) -> None:
    """Check that this very model was released, is in service, and has no alarm.

    Exits with 1 if the file or the certificate is wrong, or if the model is withdrawn, replaced or alarmed.
    Exits with 3 if its standing cannot be known. Of `--url`, `--ledger` and `--status`, the first that
    answers decides.
    """
    from medagentrx import certificate as certificates

    folder = Path() if registry.is_uri(model) else Path(model).absolute().parent
    certificate = certificate or folder / CERTIFICATE_FILE
    try:
        found = certificates.verify(
            options.versioned(model),
            certificate,
            public_key,
            url=url,
            ledger=ledger,
            status=status,
            offline=offline,
            ca_file=ca_file,
        )
    except certificates.CertificateError as error:
        if as_json:
            say_json({"ok": False, "message": str(error), "state": error.standing})
        else:
            complain(f"NOT VERIFIED: {error}")
        raise Exit(BAD_INPUT if error.standing == "unknown" else FAILED) from None
    if as_json:
        say_json({"ok": True, **asdict(found), "state": None if offline else "current"})
        return
    said, plan = found.predicate, found.predicate["plan"]
    say(
        f"Verified: {found.name} was released on {said['date']}, under {plan['id']}, revision "
        f"{plan['revision']}."
    )
    say(f"SHA-256: {found.model_digest}\nInputs: {', '.join(said['inputs'])}")
    if endpoint := said.get("endpoint"):
        say(
            f"The endpoint reported {'; '.join(endpoint['reported'])}. Not bound: {endpoint['does_not_bind']}"
        )
    for use in said.get(RECOVERIES, ()):
        say(f"On {use['date']}, the study's recovery key replaced {use['replaced']}.")
    if offline:
        say("Only the signature was checked. The model may have been withdrawn since, or its key retired.")
    else:
        say(f"It is in service, and no alarm stands, according to {found.standing_from}.")


@model_app.command("status")
def write_status(
    ledger: Annotated[Path, Argument(help="The ledger.")] = options.LEDGER,
    *,
    out: Annotated[Path, Option(help="The file to write.")] = Path(STATUS_FILE),
    hours: Annotated[float | None, Option(help=f"How long it lasts. [default: {STATUS_HOURS:g}]")] = None,
    url: Annotated[str | None, Option(help="Fetch the file from a served guard. It needs no token.")] = None,
    ca_file: options.CaFile = None,
    signing_key: options.SigningKey = None,
) -> None:
    """Sign the standing of every release, for a gate that cannot reach the study. The file expires."""
    from medagentrx import certificate as certificates
    from medagentrx.store import certification
    from medagentrx.store.ledger import Ledger

    lasts = STATUS_HOURS if hours is None else hours
    if options.is_served(url, None, ca_file, hours=hours, signing_key=signing_key):
        try:
            content = certificates.fetch_status(str(url), ca_file)
        except certificates.CertificateError as error:
            raise InputError(f"{error} Check the address, and that the guard is running.") from error
        if PAYLOAD_TYPE.encode() not in content:  # a proxy's page must not replace a good file
            raise InputError(f"{url} gave no status file. Check the address.")
    else:
        content = certification.status_file(Ledger(ledger, signing_key), lasts)
    try:
        if out.exists() and (out.name == CERTIFICATE_FILE or not certification.is_signed_file(out)):
            raise InputError(f"{out} exists, and is no status file. Name another.")
        certification.publish(out, content)
    except OSError as error:
        raise InputError(f"Cannot write {out} ({error.strerror}). Name another file.") from error
    say(f"Wrote {out}. It expires in {lasts:g} hours.")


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
    """Write a released model, its certificate and a fresh status file."""
    from medagentrx.audit.releases import releases_of
    from medagentrx.store import certification
    from medagentrx.store.ledger import Ledger

    say("\n".join(map(str, certification.export(Ledger(ledger, signing_key), out, release))))
    if release and (why := releases_of(ledger)[release - 1].withdrawal):
        complain(f"Do not deploy it: {why.by} rolled it back, in entry {why.entry}: {why.reason}")
