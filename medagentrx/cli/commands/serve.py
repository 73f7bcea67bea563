"""The custodian's server."""

from pathlib import Path
from typing import Annotated, cast

from typer import Option

from medagentrx.cli import options
from medagentrx.cli.app import app
from medagentrx.cli.output import complain
from medagentrx.errors import InputError, missing_extra


@app.command()
def serve(
    plan: options.Plan = options.PLAN,
    *,
    host: Annotated[str, Option(help="Any but loopback needs TLS.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any that is free.")] = 8750,
    tls_cert: Annotated[Path | None, Option(help="The server's certificate chain, in PEM form.")] = None,
    tls_key: Annotated[Path | None, Option(help="Its key, unless the same file holds it.")] = None,
    plain_http: Annotated[
        bool, Option("--plain-http", help="Allow --host without TLS, behind a proxy that has it.")
    ] = False,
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
    from medagentrx.server.study import ServedStudy
    from medagentrx.server.tokens import Tokens
    from medagentrx.store.sets import Sources

    if tls_key and not tls_cert:
        raise InputError("--tls-key needs --tls-cert.")
    if pad is not None and not 0 <= pad <= 600:
        raise InputError(f"--pad is {pad}. Give seconds, from 0 to 600.")
    sources = Sources(previous, test_set, anchor, release_set, secondary_holdout, scheduler=scheduler)
    study = cast(ServedStudy, ServedStudy.at(plan, ledger, sources, signing_key, seed))
    application = service.application(study, rate, noise_scale, threshold)
    server = service.configured(application, tls_cert, tls_key, client_timeout)
    with service.bound(host, port, exposed=plain_http or tls_cert is not None) as listener:
        usable = any(grant.works for grant in Tokens(study.ledger.path).grants())
        study.warm(pad)
        complain(
            f"{study.plan.id}, revision {study.plan.revision}: {study.status().looks_remaining} looks left, "
            f"each padded to {study.pace.allowance:.3f} s. In a browser, the address below is "
            "the dashboard, and /docs describes the routes."
        )
        if not usable:
            complain("Nobody can call it yet. Make a token with `medagentrx token create --role agent`.")
        name = f"[{host}]" if ":" in host else host
        print(f"{'https' if tls_cert else 'http'}://{name}:{listener.getsockname()[1]}", flush=True)
        service.run(server, listener)
