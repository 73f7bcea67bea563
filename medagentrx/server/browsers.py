"""Pages in place of JSON, for a person who has typed or followed an address. Other clients are untouched."""

import json

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from medagentrx.server.dashboard.replies import HOME, go, notice
from medagentrx.server.dashboard.visits import from_a_browser

_OPENAPI = "/openapi.json"
_FOR_PROGRAMS = "This address is for programs", "It answers a program that sends a token."
_SAID = {
    200: ("The server is up", "This address tells a program so."),
    401: _FOR_PROGRAMS,
    404: ("No such page", "Check the address."),
    405: _FOR_PROGRAMS,
    503: ("The study is not running", "Try again in a minute. If it lasts, tell the custodian."),
    500: (
        "The server could not answer",
        "The fault is on its side. Tell the custodian, whose log has the cause.",
    ),
}


def _page(path: str, status: int, headers: Headers, body: bytes) -> Response:
    # The second is what a reload asks for after a form was sent.
    if path == "/" or (status == 405 and path.startswith(HOME)):
        return go()
    title = "Too many requests" if status == 429 else "The server did not accept that"
    page = notice(status, *(_SAID.get(status) or (title, json.loads(body)["message"])))
    page.headers.update({name: headers[name] for name in ("allow", "retry-after") if name in headers})
    return page


class ForBrowsers:
    """Outside all else, so that it also sees the replies of the rate limit and of a fault."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass a request on, and replace a JSON reply to a browser."""
        if scope["type"] != "http" or not from_a_browser(Headers(scope=scope)):
            return await self._app(scope, receive, send)
        held: list[Message] = []

        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                if (scope["path"], message["status"]) == (_OPENAPI, 200):
                    headers["Content-Disposition"] = 'attachment; filename="openapi.json"'
                if headers.get("content-type") == "application/json" and "content-disposition" not in headers:
                    return held.append(message)
            return held.append(message) if held else await send(message)

        await self._app(scope, receive, sending)
        if held:
            body = b"".join(each.get("body", b"") for each in held)
            await _page(scope["path"], held[0]["status"], Headers(scope=held[0]), body)(scope, receive, send)
