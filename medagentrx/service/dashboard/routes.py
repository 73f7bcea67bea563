"""The dashboard's addresses. Every one but the sign-in goes through `guarded`."""

from collections.abc import Callable
from pathlib import Path
from urllib.parse import parse_qs

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response

from ledger_store import LedgerError, VerificationError
from medagentrx.errors import PlanError
from medagentrx.report.rendering import content_policy, render
from medagentrx.service.dashboard.pages import NoSuchPage, Page, Pages
from medagentrx.service.dashboard.sessions import SECONDS, Identify, Sessions, Visitor

HOME, COOKIE = "/dashboard", "medagentrx_session"
_FORM_BYTES = 4096
_HEADERS = {
    "Content-Security-Policy": f"{content_policy()}; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def _message(title: str, text: str) -> Page:
    return Page("message.html", {"title": title, "text": text})


def _sign_in_form(status: int, complaint: str | None = None) -> Response:
    """The same bytes whatever the ledger holds and whichever page was asked for."""
    challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    page = render("sign-in.html", __package__, complaint=complaint)
    return HTMLResponse(page, status, _HEADERS | challenge)


def _turned_away(visitor: Visitor | None, unknown: str | None = None) -> Response:
    if visitor is None:
        return _sign_in_form(401, unknown)
    return _sign_in_form(403, "That token may not see the dashboard. Use a supervisor's or an auditor's.")


def _go(path: str = "") -> Response:
    return RedirectResponse(HOME + path, 303, _HEADERS)


def _from_elsewhere(request: Request) -> bool:
    """SameSite treats another port of this host as the same site, so the browser is asked as well."""
    return request.method == "POST" and request.headers.get("sec-fetch-site") in ("same-site", "cross-site")


async def _token_in(request: Request) -> str:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _FORM_BYTES:
            return ""
    return parse_qs(body.decode(errors="replace")).get("token", [""])[0].strip()


def router(ledger: Path, identify: Identify) -> APIRouter:
    """`identify` maps a token to its name and role, or to None."""
    routes = APIRouter(prefix=HOME, include_in_schema=False)
    sessions, pages = Sessions(identify), Pages(Path(ledger).absolute())

    def guarded(request: Request, build: Callable[[Visitor], Page | Response]) -> Response:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        bearer, cookie = scheme.lower() == "bearer", request.cookies.get(COOKIE, "")
        visitor = sessions.of_token(token.strip()) if bearer else sessions.of_cookie(cookie)
        if _from_elsewhere(request):
            return _sign_in_form(403, "That form came from another site.")
        if visitor is None or not visitor.admitted:
            return _turned_away(visitor)
        try:
            page, status = build(visitor), 200
        except NoSuchPage:
            page, status = _message("No such page", "The overview lists every entry."), 404
        except VerificationError as error:
            page, status = Page("broken.html", {"fault": str(error)}), 500
        except (LedgerError, PlanError) as error:
            page, status = _message("The ledger cannot be read", str(error)), 500
        if isinstance(page, Response):
            return page
        # `running` is read before `last`, so a page that has stopped waiting always has the result.
        common = {
            "home": HOME,
            "visitor": visitor,
            "running": pages.replays.running,
            "last": pages.replays.last,
        }
        text = render(page.template, __package__, **common, **page.values)
        if page.template.endswith(".md"):
            saved = {"Content-Disposition": 'attachment; filename="model-card.md"'}
            return Response(text, status, _HEADERS | saved, "text/markdown")
        waiting = {"Refresh": "2"} if page.template == "verification.html" and common["running"] else {}
        return HTMLResponse(text, status, _HEADERS | waiting)

    # Numbers arrive as text, so that nothing is judged before the visitor is.
    @routes.get("")
    def overview(request: Request, page: str = "1") -> Response:
        return guarded(request, lambda _: pages.overview(page))

    @routes.get("/runs/{entry}")
    def run(request: Request, entry: str) -> Response:
        return guarded(request, lambda _: pages.run(entry))

    @routes.get("/findings")
    def findings(request: Request, page: str = "1") -> Response:
        return guarded(request, lambda _: pages.findings(page))

    @routes.get("/cards")
    def cards(request: Request, page: str = "1") -> Response:
        return guarded(request, lambda _: pages.cards(page))

    @routes.get("/cards/{entry}")
    def card(request: Request, entry: str) -> Response:
        return guarded(request, lambda _: pages.card(entry))

    @routes.get("/verification")
    def verification(request: Request) -> Response:
        return guarded(request, lambda _: pages.verification())

    @routes.post("/verification")
    def replay(request: Request) -> Response:
        def start(visitor: Visitor) -> Response:
            pages.replays.start(visitor.name)
            return _go("/verification")

        return guarded(request, start)

    @routes.post("/sign-out")
    def sign_out(request: Request) -> Response:
        def end(_: Visitor) -> Response:
            sessions.end(request.cookies.get(COOKIE, ""))
            response = _go()
            response.delete_cookie(COOKIE, HOME, httponly=True, samesite="strict")
            return response

        return guarded(request, end)

    @routes.post("/sign-in")
    async def sign_in(request: Request) -> Response:
        if _from_elsewhere(request):
            return _sign_in_form(403, "That form came from another site.")
        token = await _token_in(request)
        visitor = sessions.of_token(token)
        if visitor is None or not visitor.admitted:
            return _turned_away(visitor, "That token is not known. It may have been revoked.")
        response = _go()
        # Behind a proxy that provides TLS, only the browser's own word shows that it is in use.
        secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
        response.set_cookie(
            COOKIE, sessions.begin(token), SECONDS, path=HOME, secure=secure, httponly=True, samesite="strict"
        )
        return response

    return routes
