"""The web application, and running it."""

import asyncio
import gc
import ipaddress
import logging
import socket
import ssl
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from importlib import resources
from pathlib import Path

import jinja2
import python_multipart  # noqa: F401  (Starlette would miss it only at the first upload)
import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, Response
from starlette.exceptions import HTTPException

from medagentrx.errors import InputError
from medagentrx.protocol.settings import noise_of
from medagentrx.server import api
from medagentrx.server.access import AccessControl, problem
from medagentrx.server.browsers import ForBrowsers
from medagentrx.server.connections import impatient
from medagentrx.server.dashboard import Dashboard
from medagentrx.server.notifying import notifying
from medagentrx.server.study import ServedStudy
from medagentrx.server.tokens import Tokens

_POLICY = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"}


def application(
    study: ServedStudy,
    rate: int,
    noise_scale: float | None,
    threshold: float | None,
    sign_in_at: str | None = None,
) -> FastAPI:
    """The ASGI application of one study. Noise settings that the plan forbids fail here, at the start.

    `sign_in_at` is where signing in through a provider begins, if there is one.
    """
    noise_of(study.plan, study.plan.guard.modes[0], noise_scale, threshold)  # to fail now, not at a look
    tokens = Tokens(study.ledger.path)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()

        @contextmanager
        def hush() -> Iterator[None]:
            over = threading.Event()
            loop.call_soon_threadsafe(over.wait)  # blocks the event loop, which is the purpose
            try:
                yield
            finally:
                over.set()

        study.pace.hush = hush
        async with notifying(study.ledger.path):
            yield

    app = FastAPI(
        title="MedAgentRx",
        version="1",
        summary="A guard for a locked clinical test set: counted one-bit answers, and a ledger that replays.",
        docs_url=None,  # FastAPI's own pages load scripts from elsewhere
        redoc_url=None,
        lifespan=lifespan,
    )

    def identify(token: str) -> tuple[str, str] | None:
        grant = tokens.identify(token)
        return None if grant is None else (grant.name, grant.role)

    dashboard = app.state.dashboard = Dashboard(study.ledger.path, identify, study, sign_in_at)
    app.add_middleware(AccessControl, tokens=tokens, rate=rate, dashboard=dashboard)
    app.add_middleware(ForBrowsers)
    app.include_router(api.router(study, tokens, noise_scale, threshold))
    app.include_router(dashboard.router())

    @app.exception_handler(HTTPException)
    async def refused(_: Request, error: HTTPException) -> Response:
        return problem(error.status_code, "InputError", error.detail, error.headers)

    @app.exception_handler(RequestValidationError)
    async def malformed(_: Request, error: RequestValidationError) -> Response:
        return problem(422, "InputError", " ".join(f"`{e['loc'][-1]}`: {e['msg']}." for e in error.errors()))

    template = (resources.files(__package__) / "docs.html.jinja").read_text("utf-8")
    page = jinja2.Template(template, autoescape=True)

    @app.get("/docs", include_in_schema=False)
    def docs() -> Response:
        return HTMLResponse(page.render(app.openapi()), headers=_POLICY)

    return app


def warmed(app: FastAPI, study: ServedStudy, pad: float | None) -> str:
    """Read what the first request would wait for, and give a summary for the custodian."""
    usable = any(grant.works for grant in Tokens(study.ledger.path).grants())
    study.warm(pad)
    app.state.dashboard.read_ahead()
    return (
        f"{study.plan.id}, revision {study.plan.revision}: {study.status().looks_remaining} looks left, "
        f"each padded to {study.pace.allowance:.3f} s."
    ) + " No program can call it yet. Make a token with `medagentrx token create --role agent`." * (
        not usable
    )


def bound(host: str, port: int, *, exposed: bool) -> socket.socket:
    """Bound here, so that port 0 can be told and a port in use is plain bad input."""
    try:
        # With the protocol named, asyncio turns off the delay that TCP puts on small replies.
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not (exposed or ipaddress.ip_address(address[0]).is_loopback):
            raise InputError(
                f"On {host} without TLS, anyone on the network could read tokens. Give --tls-cert and "
                "--tls-key or, if a proxy that you trust provides TLS, --plain-http."
            )
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen()
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot listen on {host}, port {port} ({error}). Choose another.") from None
    return listener


def configured(
    app: FastAPI, certificate: Path | None, key: Path | None, client_timeout: float = 30.0
) -> uvicorn.Server:
    """A server that is ready to run, and drops a client that stalls for `client_timeout` seconds."""
    config = uvicorn.Config(
        app,
        ssl_certfile=certificate,
        ssl_keyfile=key,
        http=impatient(client_timeout, lambda: server.should_exit),
        ws="none",
        log_config=None,
        server_header=False,
        proxy_headers=False,  # or a caller on this machine could choose the address that is counted
        timeout_keep_alive=75,  # longer than clients keep a connection, so none is closed as it is used
    )
    server: uvicorn.Server = uvicorn.Server(config)
    try:
        config.load()
    except (ssl.SSLError, OSError) as error:
        raise InputError(
            f"Cannot use {certificate} and {key} for TLS ({error}). Give a PEM certificate and its key."
        ) from None
    return server


def run(server: uvicorn.Server, listener: socket.socket, study: str = "") -> None:
    """Serve on a socket that is already bound, logging requests, until the server is stopped."""
    whose = f"{study}: " * bool(study)
    logging.basicConfig(level=logging.INFO, format=f"%(asctime)s %(levelname)s {whose}%(message)s")
    gc.freeze()  # what was loaded at the start stays, so no look waits for it to be scanned
    server.run([listener])
