"""The front of a server with several studies. It signs people in, lists the studies, and passes requests on.

It reads no ledger and no table. Each study judges tokens and roles for itself, in a process of its own.
"""

import asyncio
import json
import math
import re
import secrets
import tempfile
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import Annotated
from urllib.parse import quote, urlencode

import httpx
from fastapi import Depends, FastAPI, Request
from fastapi.responses import Response, StreamingResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from medagentrx.errors import InputError
from medagentrx.protocol.codec import from_json, to_json
from medagentrx.server.access import HEALTH, Rate, problem
from medagentrx.server.apart import FROM_THE_FRONT, Forwarded, Orders, Settings, StudyProcess
from medagentrx.server.attention import ATTENTION, LEVELS, Attention
from medagentrx.server.browsers import ForBrowsers
from medagentrx.server.dashboard import replies, visits
from medagentrx.server.dashboard.faults import now
from medagentrx.server.dashboard.replies import HOME, go
from medagentrx.server.dashboard.visits import STUDIES, STUDY_NAME
from medagentrx.server.people import SigningIn

_OF_ONE_HOP = (b"connection", b"date", b"expect", b"keep-alive", b"te", b"transfer-encoding", b"upgrade")
_OF_A_VISITOR = (b"authorization", b"cookie", b"host", b"origin", b"sec-fetch-site")
_PATIENCE_SECONDS = 10
_DOWN = "This study's server is not running. The custodian's log says why."


def names_of(plans: Sequence[Path]) -> dict[str, Path]:
    """Each plan under the name of its folder, which becomes a part of the study's address."""
    named: dict[str, Path] = {}
    for plan in plans:
        name = plan.absolute().parent.resolve().name
        if not re.fullmatch(STUDY_NAME, name):
            raise InputError(
                f"A study's folder names it in its address, and {name!r} cannot. Rename it with letters, "
                "digits and `_.-`."
            )
        if name in named:
            raise InputError(f"Two of the plans are in a folder named {name}. Give each study its own name.")
        named[name] = plan.absolute()
    return named


@contextmanager
def running(plans: Mapping[str, Path], settings: Settings) -> Iterator[dict[str, tuple[StudyProcess, str]]]:
    """Each study's process with its summary, once all are ready."""
    with ExitStack() as stack:
        started = {}
        for name, plan in plans.items():
            socket = Path(tempfile.mkdtemp(prefix="medagentrx-"), "socket")
            orders = Orders(name, str(plan), str(socket), settings, secrets.token_hex(32))
            stack.callback((process := StudyProcess(orders)).stop)
            started[name] = process, process.start()  # in turn, since each times a rehearsal
        yield started


class _Studies:
    """The way to each study's process."""

    def __init__(self, processes: Mapping[str, StudyProcess], sign_in: SigningIn | None) -> None:
        self._processes, self._sign_in = processes, sign_in
        # No request may wait for a free connection behind the looks of an agent.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self.ways = {
            name: httpx.AsyncHTTPTransport(uds=each.orders.socket, limits=limits, verify=False)
            for name, each in processes.items()
        }

    async def _send(
        self,
        name: str,
        request: Request,
        method: str,
        target: bytes,
        headers: list[tuple[bytes, bytes]],
        content: bytes | AsyncIterator[bytes],
    ) -> httpx.Response:
        said = Forwarded(
            self._processes[name].orders.secret,
            request.client.host if request.client else "",
            request.scope["scheme"] == "https",
            self._sign_in.person(request, name) if self._sign_in else None,
        )
        ours = FROM_THE_FRONT.encode(), json.dumps(to_json(said)).encode()
        onward = httpx.Request(
            method,
            "http://study",
            headers=[*(each for each in headers if each[0] != ours[0]), ours],
            content=content,
            extensions={"target": target},
        )
        return await self.ways[name].handle_async_request(onward)

    async def pass_on(self, name: str, path: str, request: Request) -> Response:
        """Both ways as a stream, so that the study bounds an upload, and none lies here."""
        query, given = request.scope["query_string"], request.headers
        target = quote(path or "/").encode() + b"?" * bool(query) + query
        chunked = "transfer-encoding" in given
        dropped = (*_OF_ONE_HOP, *[b"content-length"] * chunked)
        headers = [each for each in given.raw if each[0] not in dropped]
        content = request.stream() if chunked or "content-length" in given else b""
        try:
            reply = await self._send(name, request, request.method, target, headers, content)
        except (httpx.TransportError, ClientDisconnect):
            return problem(503, "LedgerError", _DOWN)

        async def body() -> AsyncIterator[bytes]:
            try:
                async for chunk in reply.aiter_raw():
                    yield chunk
            finally:
                await reply.aclose()

        passed = StreamingResponse(body(), reply.status_code)
        passed.raw_headers = [(k.lower(), v) for k, v in reply.headers.raw if k.lower() not in _OF_ONE_HOP]
        return passed

    async def ask_all(
        self, request: Request, method: str, path: str, content: bytes = b""
    ) -> dict[str, httpx.Response | None]:
        """Each study's reply to a request in this visitor's name, or None where there was none."""
        headers = [each for each in request.headers.raw if each[0] in _OF_A_VISITOR]

        async def ask(name: str) -> httpx.Response | None:
            try:
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    reply = await self._send(name, request, method, path.encode(), headers, content)
                    await reply.aread()
            except (httpx.TransportError, TimeoutError):
                return None
            return reply

        return dict(zip(self.ways, await asyncio.gather(*map(ask, self.ways)), strict=True))


class _Routing:
    """Sends a study's requests on, and limits the rate of the front's own. A study limits its own."""

    def __init__(self, app: ASGIApp, studies: _Studies, sign_in: SigningIn | None, rate: int) -> None:
        self._app, self._studies, self._sign_in, self._rate = app, studies, sign_in, Rate(rate)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] == HEALTH:
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        found = re.fullmatch(rf"{STUDIES}/([^/]+)(/.*)?", scope["path"])
        if found and found[1] in self._studies.ways:
            reply = await self._studies.pass_on(found[1], found[2], request)
            return await reply(scope, receive, send)
        person = self._sign_in and self._sign_in.person(request, None)
        key = ("person", person.name) if person else request.client and request.client.host
        if wait := math.ceil(self._rate.wait(key, time.monotonic())):
            said = f"Over the limit of {self._rate.per_minute} requests a minute. Try again in {wait} s."
            return await problem(429, "LedgerError", said, {"Retry-After": str(wait)})(scope, receive, send)
        await self._app(scope, receive, send)


def _with_cookies(reply: Response, answers: Mapping[str, httpx.Response | None]) -> Response:
    for answer in filter(None, answers.values()):
        reply.raw_headers += [
            (b"set-cookie", each.encode()) for each in answer.headers.get_list("set-cookie")
        ]
    return reply


def application(processes: Mapping[str, StudyProcess], rate: int, sign_in: SigningIn | None) -> FastAPI:
    """The ASGI application in front of those studies. It stops them when it stops."""
    studies, sign_in_at = _Studies(processes, sign_in), sign_in.start if sign_in else None

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        # After a signal, uvicorn ends the program before any `with` outside it can.
        await asyncio.gather(*(asyncio.to_thread(each.stop) for each in processes.values()))

    app = FastAPI(openapi_url=None, lifespan=lifespan)
    app.add_middleware(_Routing, studies=studies, sign_in=sign_in, rate=rate)
    app.add_middleware(ForBrowsers)
    if sign_in:
        app.include_router(sign_in.router())

    @app.exception_handler(HTTPException)
    async def unknown(_: Request, error: HTTPException) -> Response:
        message = f"This server holds several studies. The address of each ends in {STUDIES}/NAME."
        return problem(error.status_code, "InputError", message, error.headers)

    @app.get(HEALTH)
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/docs")
    async def docs() -> Response:
        return replies.notice(200, "The routes", f"Each study describes its own, at `{STUDIES}/NAME/docs`.")

    @app.get(HOME)
    async def front_page(request: Request) -> Response:
        """Only the studies in which the visitor has a role. Others' names are not for them."""
        answers = await studies.ask_all(request, "GET", ATTENTION)
        listed = {
            name: from_json(Attention, each.json())
            for name, each in answers.items()
            if each and each.status_code == 200
        }
        person = sign_in and sign_in.person(request, None)
        if not (listed or person):
            return replies.sign_in_form(
                401, HOME, sign_in_at, ended=visits.SIGNED_OUT in request.query_params
            )

        def urgency(name: str) -> tuple[int, str]:
            return min((LEVELS.index(each.level) for each in listed[name].matters), default=len(LEVELS)), name

        return replies.html(
            "studies.html",
            name=person.name if person else next(iter(listed.values())).visitor,
            studies=[(each, f"{STUDIES}/{each}{HOME}", listed[each]) for each in sorted(listed, key=urgency)],
            silent=sum(each is None or each.status_code not in (200, 401) for each in answers.values()),
            as_of=now(),
        )

    @app.post(f"{HOME}/sign-in")
    async def with_a_token(
        request: Request, form: Annotated[dict[str, str], Depends(visits.form_of)]
    ) -> Response:
        if visits.from_elsewhere(request):
            return replies.sign_in_form(403, HOME, sign_in_at, visits.ELSEWHERE)
        back, token = visits.ours_in_any_study(form.get("next")), urlencode({"token": form.get("token", "")})
        answers = await studies.ask_all(request, "POST", f"{HOME}/sign-in", token.encode())
        if not any(each and each.status_code == 303 for each in answers.values()):
            return replies.sign_in_form(401, back, sign_in_at, "That token opens no study's dashboard.")
        return _with_cookies(go(back), answers)

    @app.post(f"{HOME}/sign-out")
    async def sign_out(request: Request) -> Response:
        if visits.from_elsewhere(request):
            return replies.sign_in_form(403, HOME, sign_in_at, visits.ELSEWHERE)
        answers = await studies.ask_all(request, "POST", f"{HOME}/sign-out")
        return _with_cookies(visits.signed_out(bool(sign_in and sign_in.person(request, None))), answers)

    return app
