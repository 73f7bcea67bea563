"""The dashboard's replies, with the headers that keep a page to itself."""

import base64
import hashlib
from contextvars import ContextVar
from importlib.resources import files
from typing import Any

from fastapi.responses import HTMLResponse, RedirectResponse, Response
from markupsafe import Markup

from medagentrx.report.rendering import content_policy, render

HOME = "/dashboard"
PREFIX = ContextVar("prefix", default="")
"""What a browser puts before this study's addresses, on a server with several. Routes never see it."""

_SCRIPT = (files(__package__) / "templates" / "live.js").read_text("utf-8")
_DIGEST = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
_POLICY = f"{content_policy()}; script-src 'sha256-{_DIGEST}'; connect-src 'self'"
HEADERS = {
    "Content-Security-Policy": f"{_POLICY}; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def places() -> dict[str, str]:
    """What a template needs to know of where it is served. Only one of several studies has a name."""
    prefix = PREFIX.get()
    return {"prefix": prefix, "home": prefix + HOME, "study_name": prefix.rpartition("/")[2]}


def html(template: str, status: int = 200, /, **values: Any) -> Response:
    """A page. The one script that it may run is the dashboard's own, by its hash."""
    text = render(template, __package__, policy=_POLICY, script=Markup(_SCRIPT), **places(), **values)
    return HTMLResponse(text, status, HEADERS)


def notice(status: int, title: str, text: str) -> Response:
    """A page for anyone, signed in or not. It holds nothing of the ledger."""
    return html("notice.html", status, title=title, text=text)


def sign_in_form(
    status: int, back: str, sign_in_at: str | None, complaint: str | None = None, ended: bool = False
) -> Response:
    """The same bytes whatever the ledger holds. `sign_in_at` leads to the provider, if there is one."""
    reply = html("sign-in.html", status, back=back, sign_in_at=sign_in_at, complaint=complaint, ended=ended)
    reply.headers.update({"WWW-Authenticate": "Bearer"} if status == 401 else {})
    return reply


def attachment(name: str, kind: str, content: str | bytes) -> Response:
    """A file to save. `name` is ours, never a user's text."""
    return Response(content, 200, HEADERS | {"Content-Disposition": f'attachment; filename="{name}"'}, kind)


def go(address: str = HOME) -> Response:
    """On to another page of the dashboard."""
    return RedirectResponse(PREFIX.get() + address, 303, HEADERS)
