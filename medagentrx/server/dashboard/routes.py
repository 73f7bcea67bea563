"""The dashboard's addresses. Every one but the sign-in goes through `Dashboard.guarded`."""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, TypeAlias

from fastapi import APIRouter, Depends, Request
from fastapi.responses import Response
from starlette.requests import HTTPConnection

from ledger_store import LedgerError, VerificationError
from medagentrx.audit.closed import record_opening
from medagentrx.protocol.status import Status
from medagentrx.server.dashboard import decision_routes, replies, visits
from medagentrx.server.dashboard.downloads import Downloads
from medagentrx.server.dashboard.faults import Faults, now
from medagentrx.server.dashboard.pages import NoSuchPage, Page, Pages, message
from medagentrx.server.dashboard.query import Query
from medagentrx.server.dashboard.replays import Replays
from medagentrx.server.dashboard.replies import HOME, go
from medagentrx.server.dashboard.sessions import Identify, Sessions, Visitor
from medagentrx.server.dashboard.visitor_view import VisitorView
from medagentrx.server.dashboard.watch import Watch
from medagentrx.server.tokens import holders
from medagentrx.store.clock import today
from medagentrx.study.acts.base import READERS, SUPERVISORS
from medagentrx.study.acts.monitoring import open_charts
from medagentrx.study.handling import Handler

_Form: TypeAlias = Annotated[dict[str, str], Depends(visits.form_of)]

_COOKIE_SECONDS = 30 * 86_400
"""Far longer than its session, so that a visitor who comes back can be told that it has ended."""
_WRONG_ROLE = f"That token may not see the dashboard, which is for {holders(READERS)}."
_NO_RECORD = message("They stay closed", "This server cannot record the opening in the ledger.", 503)
_EMPTY = message("No entries yet", "The first submission opens the ledger.")


def _cookie_path() -> str:
    """With several studies, the front page must get the cookie too."""
    return "/" if replies.PREFIX.get() else HOME


class Dashboard:
    """One study's dashboard. `identify` maps a token to its name and role, or to None.

    `study` holds the ledger's key. Without it there are no certificates, and nothing closed can be opened.
    `sign_in_at` leads to the identity provider. Those who came that way are in `request.state.person`.
    """

    def __init__(
        self, ledger: Path, identify: Identify, study: Handler | None = None, sign_in_at: str | None = None
    ) -> None:
        self._study, self._sign_in_at = study, sign_in_at
        self._ledger = ledger = Path(ledger).absolute()
        self.faults, self._sessions = Faults(ledger), Sessions(identify)
        self._watch, self._replays = Watch(ledger, self.faults), Replays(ledger, self.faults)
        self._downloads = Downloads(ledger, study.ledger if study else None, self.faults)
        self._pages = Pages(self._watch, self._downloads)

    def _cookie(self, request: HTTPConnection) -> str:
        return request.cookies.get(visits.cookie_name(self._ledger, request), "")

    def _form(self, status: int, back: str, complaint: str | None = None, ended: bool = False) -> Response:
        return replies.sign_in_form(status, back, self._sign_in_at, complaint, ended)

    def visitor(self, request: HTTPConnection) -> Visitor | None:
        """Whoever sent a token, the cookie of a token's session, or that of a provider's, in that order."""
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return self._sessions.of_token(token.strip())
        if visitor := self._sessions.of_cookie(self._cookie(request)):
            return visitor
        return self._sessions.of_person(person) if (person := visits.person_of(request)) else None

    def read_ahead(self) -> None:
        """Read the ledger now, so that the first visitor does not wait for that."""
        self._watch.read_ahead()

    def status(self) -> Status | None:
        """As the overview has it, or None before the first entry. Raises `LedgerError` as a page would."""
        try:
            view = self._watch.view()
        except VerificationError as error:
            self.faults.note(str(error))
            raise
        return view.status if view else None

    def guarded(
        self, request: Request, act: Callable[[Visitor], Response], roles: Sequence[str] = READERS
    ) -> Response:
        """What `act` gives, for a visitor with one of those roles. A POST from another origin is refused."""
        bearer = request.headers.get("authorization", "").lower().startswith("bearer")
        visitor, cookie = self.visitor(request), self._cookie(request)
        back = visits.address_of(request) if visits.from_a_browser(request.headers) else HOME
        if visits.from_elsewhere(request):
            return self._form(403, HOME, visits.ELSEWHERE)
        if visitor is None:
            ended = not bearer and (bool(cookie) or visits.SIGNED_OUT in request.query_params)
            return self._form(401, back, ended=ended)
        if not visitor.roles:
            return self._form(
                403, back, f"{visitor.name} has no role in this study. Ask the custodian for one."
            )
        if not visitor.may(READERS):
            return self._form(403, back, _WRONG_ROLE)
        if not visitor.may(roles):
            return replies.notice(403, "Your role does not allow that", f"It is for {holders(roles)}.")
        return act(visitor)

    def show(
        self, request: Request, build: Callable[[VisitorView], Page | Response], otherwise: Page | None = None
    ) -> Response:
        """A page of the ledger as it now stands. `otherwise` stands in while it is empty or broken."""
        return self.guarded(request, partial(self._shown, request, build, otherwise))

    def act(
        self,
        request: Request,
        roles: Sequence[str],
        build: Callable[[Visitor, VisitorView], Page | Response],
    ) -> Response:
        """As `show`, for some roles only, and for a page or an act that needs to know who asks."""
        return self.guarded(
            request, lambda visitor: self._shown(request, partial(build, visitor), None, visitor), roles
        )

    def _shown(
        self,
        request: Request,
        build: Callable[[VisitorView], Page | Response],
        otherwise: Page | None,
        visitor: Visitor,
    ) -> Response:
        as_of, visible, unread = now(), None, None
        # `running` is read before `last`, so a page that has stopped waiting always has the result.
        running, last = self._replays.running, self._replays.last

        def stamp() -> str:
            """Changes whenever a page could."""
            read = visible.view.head.last_hash if visible else unread
            state = read, today(), self.faults.known, running, last and last.at, visible and visible.opened
            return f'"{hashlib.sha256(ascii(state).encode()).hexdigest()[:32]}"'

        # 1. The ledger is looked at for every request, so a fault reaches a page that is left open.
        page: Page | Response
        try:
            view = self._watch.view()
            visible = VisitorView(view, visitor.opened, visitor.supervises) if view else None
            if request.headers.get("if-none-match") == stamp():
                return Response(None, 304, replies.HEADERS | {"X-As-Of": as_of})
            page = build(visible) if visible else otherwise or _EMPTY
        except NoSuchPage:
            page = message("No such page", "The overview lists every entry.", 404)
        except VerificationError as error:
            self.faults.note(str(error))
            page = otherwise or Page("broken.html", {}, 409)
        except LedgerError as error:
            page = message("The ledger cannot be read", unread := str(error), 503)
        if isinstance(page, Response):
            return page

        # 2. The faults are read last, so they include any that this very page has found.
        reply = replies.html(
            page.template,
            page.status,
            visitor=visitor,
            visible=visible,
            here=visits.address_of(request),
            as_of=as_of,
            stamp=stamp(),
            faults=self.faults.known,
            running=running,
            last=last,
            **page.values,
        )
        waiting = running and page.template == "verification.html"
        reply.headers.update({"X-As-Of": as_of} | ({"Refresh": "2"} if waiting else {}))
        return reply

    def _sign_in(self, request: Request, form: _Form) -> Response:
        if visits.from_elsewhere(request):
            return self._form(403, HOME, visits.ELSEWHERE)
        token, back = form.get("token", "").strip(), visits.ours(form.get("next"))
        if (visitor := self._sessions.of_token(token)) is None:
            return self._form(401, back, "That token is not known. It may have expired, or been revoked.")
        if not visitor.may(READERS):
            return self._form(403, back, _WRONG_ROLE)
        reply = go(back)
        reply.set_cookie(
            visits.cookie_name(self._ledger, request),
            self._sessions.begin(token),
            _COOKIE_SECONDS,
            path=_cookie_path(),
            secure=visits.over_tls(request),
            httponly=True,
            samesite="strict",
        )
        return reply

    def _sign_out(self, request: Request) -> Response:
        def end(_: Visitor) -> Response:
            self._sessions.end(self._cookie(request))
            reply = visits.signed_out(visits.person_of(request) is not None)
            reply.delete_cookie(
                visits.cookie_name(self._ledger, request), _cookie_path(), httponly=True, samesite="strict"
            )
            return reply

        return self.guarded(request, end)

    def _replay(self, request: Request) -> Response:
        def start(visitor: Visitor) -> Response:
            self._replays.start(visitor.name, self._watch.receipt)
            return go(f"{HOME}/verification")

        return self.guarded(request, start)

    def _open(self, request: Request, form: _Form) -> Response:
        def opening(visitor: Visitor, visible: VisitorView) -> Page | Response:
            if visible.closed:
                if self._study is None:
                    return _NO_RECORD
                record_opening(self._study.ledger, visitor.name)  # first, so nothing is seen unrecorded
                self._sessions.open_looks(visitor, visible.view.closed.sets)
            return go(visits.ours(form.get("next")))

        return self.act(request, SUPERVISORS, opening)

    def _open_charts(self, request: Request) -> Response:
        def opening(visitor: Visitor, _: VisitorView) -> Page | Response:
            if self._study is None:
                return _NO_RECORD
            open_charts(self._study, visitor.caller)
            return go(f"{HOME}/patients")

        return self.act(request, SUPERVISORS, opening)

    def _close(self, request: Request, form: _Form) -> Response:
        def act(visitor: Visitor) -> Response:
            self._sessions.close_looks(visitor)
            return go(visits.ours(form.get("next")))

        return self.guarded(request, act)

    def router(self) -> APIRouter:
        """The routes under /dashboard."""
        routes, pages, show = APIRouter(prefix=HOME, include_in_schema=False), self._pages, self.show
        routes.post("/sign-in")(self._sign_in)
        routes.post("/sign-out")(self._sign_out)
        routes.post("/verification")(self._replay)
        routes.post("/open")(self._open)
        routes.post("/patients")(self._open_charts)
        routes.post("/close")(self._close)
        if self._study:
            decision_routes.add_to(routes, self.act, self._study, self.faults, self._sessions.of_token)

        # Numbers arrive as text, so that nothing is judged before the visitor is.
        @routes.get("")
        @routes.get("/")
        def overview(request: Request, page: str = "1") -> Response:
            return show(request, lambda visible: pages.overview(visible, page))

        @routes.get("/runs/{entry}")
        def run(request: Request, entry: str, download: str | None = None) -> Response:
            if download is not None:
                return show(request, lambda visible: pages.download(visible, entry, download))
            return show(request, lambda visible: pages.run(visible, entry))

        @routes.get("/findings")
        def findings(request: Request, page: str = "1") -> Response:
            return show(
                request, lambda visible: pages.findings(visible, Query.of(request.query_params), page)
            )

        @routes.get("/cards")
        def cards(request: Request, page: str = "1") -> Response:
            return show(request, lambda visible: pages.cards(visible, page))

        @routes.get("/cards/{entry}")
        def card(request: Request, entry: str) -> Response:
            if entry.endswith(".md"):
                return show(request, lambda visible: pages.download(visible, entry[:-3], "model-card.md"))
            return show(request, lambda visible: pages.card(visible, entry))

        @routes.get("/releases")
        def releases(request: Request) -> Response:
            return show(request, lambda _: Page("releases.html", {}))

        @routes.get("/patients")
        def patients(request: Request) -> Response:
            return show(request, lambda _: Page("patients.html", {}))

        @routes.get("/verification")
        def verification(request: Request) -> Response:
            page = Page("verification.html", {})
            return show(request, lambda _: page, page)

        @routes.get("/open")
        def warning(request: Request) -> Response:
            page = Page("open.html", {"back": visits.ours(request.query_params.get("next"))})
            return show(request, lambda _: page)

        return routes


def router(ledger: Path, identify: Identify, study: Handler | None = None) -> APIRouter:
    """The routes of a new dashboard."""
    return Dashboard(ledger, identify, study).router()
