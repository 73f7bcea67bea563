"""What a request says of itself: its cookie, its form, and where it should lead back to."""

import hashlib
import re
from pathlib import Path
from urllib.parse import parse_qsl, quote

from starlette.datastructures import Headers
from starlette.requests import HTTPConnection, Request
from starlette.responses import RedirectResponse, Response

from medagentrx.server.dashboard.replies import HEADERS, HOME, go
from medagentrx.server.people import Person

SIGN_OUT, SIGNED_OUT = "/sign-out", "signed-out"
STUDIES, STUDY_NAME = "/studies", r"[A-Za-z0-9][A-Za-z0-9_.-]*"
ELSEWHERE = "That form came from another site."
_FORM_BYTES = 8192
_OURS = re.compile(rf"{HOME}(/[\w-]+)*(\.md)?(\?[!-~]*)?", re.ASCII)


def from_a_browser(headers: Headers) -> bool:
    """Whether a person will read the reply. Older Java asks for HTML and GIF by default, and is no person."""
    accepted = headers.get("accept", "")
    return "text/html" in accepted and "image/gif" not in accepted and "authorization" not in headers


def cookie_name(ledger: Path, request: HTTPConnection) -> str:
    """One for each study. Browsers keep cookies by host and not by port, so one name would be overwritten."""
    study = ascii((str(ledger), request.headers.get("host")))  # containers may all use one path
    return cookie_name_for(study, "session")


def cookie_name_for(owner: str, kind: str) -> str:
    """A name that no other study or server uses."""
    return f"medagentrx_{kind}_{hashlib.sha256(owner.encode()).hexdigest()[:12]}"


def person_of(request: HTTPConnection) -> Person | None:
    """Whoever has signed in through the identity provider, and sent this."""
    return getattr(request.state, "person", None)


def signed_out(through_provider: bool) -> Response:
    """The reply to signing out. A provider's session is the whole server's, so the form goes on to there."""
    return RedirectResponse(SIGN_OUT, 307, HEADERS) if through_provider else go(f"{HOME}?{SIGNED_OUT}")


def from_elsewhere(request: Request) -> bool:
    """Whether a page of another origin made the browser send this POST.

    SameSite treats another port of this host as the same site, so the browser is asked. An older one says
    only where the page came from. With neither header, the request is a program's own.
    """
    if request.method in ("GET", "HEAD"):
        return False
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


def over_tls(request: Request) -> bool:
    """Behind a proxy that provides TLS, only the browser's own word shows that it is in use."""
    return request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")


async def form_of(request: Request) -> dict[str, str]:
    """The fields of a small form. One that is too large has none."""
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _FORM_BYTES:
            return {}
    return dict(parse_qsl(body.decode(errors="replace")))


def ours(address: str | None) -> str:
    """The address if it is the dashboard's, and else its overview. No link can lead to another site."""
    return address if address and _OURS.fullmatch(address) else HOME


def ours_in_any_study(address: str | None) -> str:
    """The same for an address that may begin with the study's name."""
    study = re.match(f"{STUDIES}/{STUDY_NAME}", address or "")
    return study[0] + ours(study.string[study.end() :]) if study else ours(address)


def address_of(request: Request) -> str:
    """The page that was asked for, to come back to."""
    if request.method != "GET" or SIGNED_OUT in request.query_params:
        return HOME
    query = quote(request.scope["query_string"], safe="=&%+")
    return ours(request.scope["path"].rstrip("/") + f"?{query}" * bool(query))
