"""The custodian's server."""

import os
from collections.abc import Collection
from contextlib import ExitStack
from ipaddress import ip_address
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from typer import Argument, Option

from medagentrx.cli import options
from medagentrx.cli.app import app
from medagentrx.cli.output import complain
from medagentrx.errors import InputError, missing_extra

if TYPE_CHECKING:
    from medagentrx.server.signing_in import SignIn

_SECRET = "MEDAGENTRX_OIDC_SECRET"


@app.command()
def serve(
    plan: Annotated[
        list[Path] | None, Argument(help=f"Each study's plan, or its folder. [default: {options.PLAN}]")
    ] = None,
    *,
    host: Annotated[str, Option(help="Any but loopback needs TLS.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any that is free.")] = 8750,
    tls_cert: Annotated[Path | None, Option(help="The server's certificate chain, in PEM form.")] = None,
    tls_key: Annotated[Path | None, Option(help="Its key, unless the same file holds it.")] = None,
    plain_http: Annotated[
        bool, Option("--plain-http", help="Allow --host without TLS, behind a proxy that has it.")
    ] = False,
    oidc_issuer: Annotated[
        str | None, Option(metavar="URL", help="Sign people in through this OpenID Connect provider.")
    ] = None,
    oidc_client_id: Annotated[
        str, Option(help=f"The server's name there. Its secret is read from {_SECRET}.")
    ] = "medagentrx",
    oidc_scope: Annotated[
        list[str] | None, Option(help="One to ask for besides openid, email and profile. May be repeated.")
    ] = None,
    oidc_name_claim: Annotated[str, Option(help="The claim that the ledger records as a name.")] = "email",
    oidc_groups_claim: Annotated[str, Option(help="The claim that lists a person's groups.")] = "groups",
    role: Annotated[
        list[str] | None,
        Option(metavar="[STUDY:]ROLE=GROUP", help="Give a group of the provider a role. May be repeated."),
    ] = None,
    public_url: Annotated[
        str | None, Option(metavar="URL", help="Where browsers reach the server. [default: where it listens]")
    ] = None,
    rate: Annotated[int, Option(min=1, help="Requests a minute, for each token.")] = 300,
    client_timeout: Annotated[
        int, Option(min=1, max=86_400, help="Seconds that a client may stall before it is dropped.")
    ] = 30,
    pad: Annotated[
        float | None,
        Option(
            help="Processor seconds that each look takes to measure, whatever it needs. "
            "0 lets an agent time the work. [default: found by a rehearsal]"
        ),
    ] = None,
    ledger: options.Ledger = None,
    previous: options.Previous = None,
    test_set: options.TestSet = None,
    release_set: options.ReleaseSet = None,
    anchor: options.Anchor = None,
    secondary_holdout: options.SecondaryHoldout = None,
    seed: options.NoiseSeed = None,
    noise_scale: options.NoiseScale = None,
    threshold: options.Threshold = None,
    signing_key: options.SigningKey = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Serve the guard over HTTP, so that agents cannot reach the labels.

    Prints its address on standard output once it is ready, and logs to standard error.

    With several studies, each is served at /studies/NAME, where NAME is its folder's. Each has its own
    process and its own tokens, and the server's address is a page of what needs attention in each.

    It first reads and pins the locked set, so a fault in a table stops the start. The sealed set is read at
    the first formal check or, with `--release-set`, at the start. After `plan adopt`, the next request takes
    up the new plan and reads the tables again. If they do not fit it, requests fail until they do. A restart
    keeps tokens, budgets and request ids.

    A client is dropped when it stalls for `--client-timeout`, or falls that far behind 1 KiB a second. Time
    spent waiting for the server does not count, and a dropped upload spends nothing. A silent connection ends
    75 s after a reply, and an unfinished TLS handshake after 60 s. An uploaded file over 8 MiB waits in
    TMPDIR, and one request's large files are in memory at a time.

    On SIGTERM or Ctrl-C it takes no new connection, and gives uploads 5 s to end. It answers every request
    that has wholly arrived, and then exits.
    """
    try:
        from medagentrx.server import app as service
    except ModuleNotFoundError as error:
        raise missing_extra("`medagentrx serve`", "server") from error
    from medagentrx.server import front
    from medagentrx.server.apart import Settings
    from medagentrx.server.study import ServedStudy
    from medagentrx.store.sets import Sources

    if tls_key and not tls_cert:
        raise InputError("--tls-key needs --tls-cert.")
    if pad is not None and not 0 <= pad <= 600:
        raise InputError(f"--pad is {pad}. Give seconds, from 0 to 600.")
    plans = [each / options.PLAN if each.is_dir() else each for each in plan or [options.PLAN]]
    of_one = ledger, previous, test_set, release_set, anchor, secondary_holdout, seed, signing_key
    if plans[1:] and any(each is not None for each in of_one):
        raise InputError(
            "With several studies, each finds its ledger, its key and its tables in its own folder. Leave "
            "out the options that name them, and --seed."
        )
    named = front.names_of(plans) if plans[1:] else {plans[0].absolute().parent.resolve().name: plans[0]}
    if not oidc_issuer and (role or oidc_scope):
        raise InputError("--role and --oidc-scope are for signing in through a provider. Give --oidc-issuer.")
    if oidc_issuer and plain_http and not public_url:
        raise InputError("Behind a proxy, --oidc-issuer needs --public-url: the address that browsers use.")

    with ExitStack() as stack:
        listener = stack.enter_context(service.bound(host, port, exposed=plain_http or tls_cert is not None))
        scheme, (bound, port) = "https" if tls_cert else "http", listener.getsockname()[:2]
        address, sign_in = f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}", None
        if oidc_issuer:
            if ip_address(bound).is_unspecified and not public_url:
                raise InputError(
                    f"On {host}, --oidc-issuer needs --public-url: the address that browsers use."
                )
            public_url = public_url or address.replace("127.0.0.1", "localhost")  # a passkey needs a name
            claims = oidc_name_claim, oidc_groups_claim
            sign_in = _sign_in(oidc_issuer, oidc_client_id, oidc_scope, claims, role, named, public_url)
        sign_in_at = sign_in.start if sign_in else None

        if plans[1:]:
            folders = tuple(str(each.parent) for each in named.values())
            settings = Settings(
                rate, client_timeout, pad, noise_scale, threshold, scheduler, sign_in_at, folders
            )
            started = stack.enter_context(front.running(named, settings))
            application = front.application({name: each[0] for name, each in started.items()}, rate, sign_in)
            server = service.configured(application, tls_cert, tls_key, client_timeout)
            for name, (_, summary) in started.items():
                complain(f"{public_url or address}/studies/{name} is {summary}")
        else:
            sources = Sources(previous, test_set, anchor, release_set, secondary_holdout, scheduler=scheduler)
            study = cast(ServedStudy, ServedStudy.at(plans[0], ledger, sources, signing_key, seed))
            application = service.application(study, rate, noise_scale, threshold, sign_in_at)
            if sign_in:
                sign_in.add_to(application, *named)
            server = service.configured(application, tls_cert, tls_key, client_timeout)
            complain(service.warmed(application, study, pad))
        complain("In a browser, the address below is the dashboard, and /docs describes the routes.")
        print(address, flush=True)
        service.run(server, listener)


def _sign_in(
    issuer: str,
    client_id: str,
    scopes: list[str] | None,
    claims: tuple[str, str],
    roles: list[str] | None,
    studies: Collection[str],
    public_url: str,
) -> "SignIn":
    try:
        from medagentrx.server.provider import Provider
        from medagentrx.server.signing_in import SignIn
    except ModuleNotFoundError as error:
        raise missing_extra("--oidc-issuer", "oidc") from error
    from medagentrx.addresses import checked_origin
    from medagentrx.server.people import GroupRole

    if not roles:
        raise InputError(
            "Nobody could sign in, since no group has a role. Give each its own, as in "
            "`--role approver=clinical-leads`."
        )
    # Taken out of the environment, so that no process which the server starts has it.
    provider = Provider(issuer, client_id, os.environ.pop(_SECRET, None), (*(scopes or ()),), *claims)
    rules = [GroupRole.parsed(each, studies) for each in roles]
    sign_in = SignIn(provider, rules, checked_origin(public_url, "--public-url"))
    complain(f"The provider must know the client {client_id}, with the redirect address {sign_in.callback}.")
    if not public_url.startswith("https:"):
        complain(
            "Warning: without TLS, a browser sends a person's cookie to every port of this host. If an agent "
            "runs here, give --tls-cert."
        )
    if not provider.secret:
        complain(f"{_SECRET} is not set, which works only if the provider knows the client as a public one.")
    if fault := provider.fault():  # the start goes on, since a rollback must not wait for the provider
        complain(f"Warning: {fault} Until it answers, only tokens work.")
    return sign_in
