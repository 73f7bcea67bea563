"""Signing in through the identity provider: the way there and back, and the sessions that follow."""

import hmac
import logging
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from urllib.parse import quote, unquote

from fastapi import APIRouter, FastAPI, Request
from fastapi.responses import RedirectResponse, Response
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from medagentrx.server.dashboard import replies, visits
from medagentrx.server.dashboard.replies import HOME, go
from medagentrx.server.dashboard.sessions import KEPT_FOR_ONE, SECONDS
from medagentrx.server.people import GroupRole, Person, roles_in
from medagentrx.server.provider import Attempt, NotVouchedFor, Provider

_log = logging.getLogger("medagentrx.serve")
_ATTEMPT_SECONDS = 900
_CALLBACK = "/sign-in/callback"
_FAILED = (
    "The hospital's sign-in did not confirm who you are. Try again. If it still fails, tell the custodian, "
    "whose log has the cause."
)


@dataclass(frozen=True)
class _Session:
    name: str
    groups: frozenset[str]
    ends: float


class SignIn:
    """The sessions of all of a server's studies. Only its event loop uses them, so they need no lock."""

    def __init__(self, provider: Provider, rules: Sequence[GroupRole], public_url: str) -> None:
        self._provider, self._rules, self._public_url = provider, rules, public_url
        self._key = secrets.token_bytes(32)
        self._sessions: dict[str, _Session] = {}
        self._secure = public_url.startswith("https:")
        # With that prefix, no other host of the hospital's domain can plant the cookie.
        self._cookie = "__Host-" * self._secure + visits.cookie_name_for(public_url, "person")

    @property
    def start(self) -> str:
        """The address at which signing in begins. It is the public one, to which the provider leads back."""
        return f"{self._public_url}/sign-in"

    @property
    def callback(self) -> str:
        """The redirect address that the provider must know."""
        return self._public_url + _CALLBACK

    def person(self, request: HTTPConnection, study: str | None) -> Person | None:
        """Whoever sent this request, with their roles in that study or, for None, in any."""
        cookie = request.cookies.get(self._cookie, "")
        if (session := self._sessions.get(cookie)) is None or session.ends <= time.time():
            return None
        return Person(session.name, roles_in(study, session.groups, self._rules), cookie)

    def _attempt(self, ticket: str) -> Attempt:
        """Derived from the browser's cookie, so that those who never come back take up no memory."""
        uses = "state", "nonce", "verifier"
        return Attempt(*(hmac.digest(self._key, f"{use} {ticket}".encode(), "sha256").hex() for use in uses))

    def _keep(self, reply: Response, name: str, value: str, seconds: int) -> Response:
        # Lax, since a strict cookie is not sent on the way back from the provider, or from a link in a mail.
        reply.set_cookie(name, value, seconds, secure=self._secure, httponly=True, samesite="lax")
        return reply

    def _form(self, status: int, back: str, complaint: str) -> Response:
        return replies.sign_in_form(status, back, self.start, complaint)

    async def _begin(self, request: Request) -> Response:
        back = visits.ours_in_any_study(request.query_params.get("next"))
        ticket = f"{int(time.time())}.{secrets.token_urlsafe(32)}.{quote(back, safe='')}"
        try:
            address = await self._provider.address(self.callback, self._attempt(ticket))
        except NotVouchedFor as error:
            _log.error("%s", error)
            return self._form(503, back, "The hospital's sign-in does not answer. Try again, or use a token.")
        reply = RedirectResponse(address, 303, replies.HEADERS)
        return self._keep(reply, f"{self._cookie}_attempt", ticket, _ATTEMPT_SECONDS)

    async def _come_back(self, request: Request) -> Response:
        # 1. The answer must be to an attempt of this very browser, or a link could sign it in as another.
        ticket, said = request.cookies.get(f"{self._cookie}_attempt", ""), request.query_params
        attempt = self._attempt(ticket)
        ours = hmac.compare_digest(attempt.state.encode(), said.get("state", "").encode())
        if not ours or int(ticket.partition(".")[0]) + _ATTEMPT_SECONDS < time.time():
            return self._form(400, HOME, "That attempt to sign in is over. Start again.")
        back = unquote(ticket.split(".", 2)[2])

        # 2. The name and the groups come from the provider itself, and never through the browser.
        try:
            if "code" not in said:
                raise NotVouchedFor(f"The provider refused a sign-in: {said.get('error')!r:.200}")
            name, groups = await self._provider.vouched(self.callback, attempt, said["code"])
        except NotVouchedFor as error:
            _log.error("%s", error)
            return self._form(401, back, _FAILED)

        # 3. Everyone in the hospital can come this far. Only those with a role get a session.
        self._regroup(name, groups)
        if not roles_in(None, groups, self._rules):
            _log.warning("%s has no role: no --role names any of the groups %r.", name, sorted(groups))
            return self._form(403, back, f"{name} has no role here. Ask the custodian for one.")
        _log.info("%s signed in.", name)
        reply = self._keep(go(back), self._cookie, self._session_for(name, groups), SECONDS)
        return self._keep(reply, f"{self._cookie}_attempt", "", 0)

    def _regroup(self, name: str, groups: frozenset[str]) -> None:
        """What the provider has just said holds in the person's other browsers too."""
        own = {key: each for key, each in self._sessions.items() if each.name == name}
        self._sessions |= {key: replace(each, groups=groups) for key, each in own.items()}

    def _session_for(self, name: str, groups: frozenset[str]) -> str:
        now, cookie = time.time(), secrets.token_urlsafe(32)
        own = [key for key, each in self._sessions.items() if each.name == name]
        oldest = own[: 1 - KEPT_FOR_ONE]
        self._sessions = {
            k: each for k, each in self._sessions.items() if each.ends > now and k not in oldest
        }
        self._sessions[cookie] = _Session(name, groups, now + SECONDS)
        return cookie

    async def _end(self, request: Request) -> Response:
        if visits.from_elsewhere(request):
            return self._form(403, HOME, visits.ELSEWHERE)
        self._sessions.pop(request.cookies.get(self._cookie, ""), None)
        return self._keep(visits.signed_out(False), self._cookie, "", 0)

    def router(self) -> APIRouter:
        """The routes, which lie outside every study's own."""
        routes = APIRouter(include_in_schema=False)
        routes.get("/sign-in")(self._begin)
        routes.get(_CALLBACK)(self._come_back)
        routes.post(visits.SIGN_OUT)(self._end)
        return routes

    def add_to(self, app: FastAPI, study: str) -> None:
        """Sign people in to a server that holds this one study."""
        app.include_router(self.router())
        app.add_middleware(_Recognising, sign_in=self, study=study)


class _Recognising:
    """Leaves the `Person` who sent a request, or None, in `request.state.person`."""

    def __init__(self, app: ASGIApp, sign_in: SignIn, study: str) -> None:
        self._app, self._sign_in, self._study = app, sign_in, study

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Look the request's cookie up, and pass it on."""
        if scope["type"] == "http":
            scope.setdefault("state", {})["person"] = self._sign_in.person(HTTPConnection(scope), self._study)
        await self._app(scope, receive, send)
