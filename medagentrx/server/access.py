"""What every request passes before a route sees it: who it is from, how often, and how large."""

import logging
import math
import time
from collections.abc import Hashable, Mapping
from typing import Literal

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ledger_store import VerificationError
from medagentrx.errors import CustodyError, InputError, LedgerError
from medagentrx.server.dashboard import Dashboard
from medagentrx.server.tokens import Grant, Tokens
from medagentrx.tables import limits

HEALTH, REPORTS = "/v1/health", "/v1/reports"
SMALL_BODY = 64 << 10

_log = logging.getLogger("medagentrx.serve")
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_BUCKETS_KEPT = 10_000
_FAULT = (
    "The guard could not answer, and the fault is on its side. Tell the custodian, whose log has the cause. "
    "Then repeat the request with the same `request_id`, which costs no second look."
)


def problem(
    status: int,
    kind: Literal["InputError", "LedgerError"],
    message: str,
    headers: Mapping[str, str] | None = None,
) -> JSONResponse:
    """`kind` is the exception that `Guard` would raise."""
    # A message may quote the caller's text, which need not be valid Unicode.
    body = {"error": kind, "message": message.encode(errors="backslashreplace").decode()}
    return JSONResponse(body, status, headers)


class Rate:
    """A bucket for each key, which holds a minute's requests and refills evenly."""

    def __init__(self, per_minute: int) -> None:
        self.per_minute = per_minute
        self._buckets: dict[Hashable, tuple[float, float]] = {}

    def wait(self, key: Hashable, now: float) -> float:
        """Count a request and give 0, or give the seconds until one is due."""
        level, then = self._buckets.pop(key, (self.per_minute, now))
        level = min(level + (now - then) * self.per_minute / 60, self.per_minute)
        self._buckets[key] = (level - 1 if level >= 1 else level), now
        if len(self._buckets) > _BUCKETS_KEPT:
            del self._buckets[next(iter(self._buckets))]
        return max(1 - level, 0) * 60 / self.per_minute


class AccessControl:
    """Leaves the caller's `Grant`, or None, in `request.state.grant`. No exception gets past it."""

    def __init__(self, app: ASGIApp, tokens: Tokens, rate: int, dashboard: Dashboard) -> None:
        self._app, self._tokens, self._dashboard = app, tokens, dashboard
        self._requests, self._reports = Rate(rate), Rate(math.ceil(rate / 10))
        self._largest = limits.TABLE_BYTES.current() + SMALL_BODY

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass a request on if its token, rate and size allow, and add the security headers to the reply."""
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, grant = False, None

        async def sending(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started, headers = True, MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
            grant = self._tokens.identify(token.strip()) if scheme.lower() == "bearer" else None
            scope.setdefault("state", {})["grant"] = grant
            if too_soon := self._too_soon(scope, grant):
                return await too_soon(scope, receive, sending)
            await self._app(scope, self._bounded(scope, receive, grant), sending)
        except Exception as error:
            if started:
                raise
            if fault := _tampering(error):
                self._dashboard.faults.note(str(fault))
            await _explained(error, grant)(scope, receive, sending)

    def _too_soon(self, scope: Scope, grant: Grant | None) -> JSONResponse | None:
        if scope["path"] == HEALTH:
            return None
        # Behind a proxy all browsers have one address, so one that has signed in is counted by its name.
        key: Hashable
        if grant:
            key = grant.name
        elif visitor := self._dashboard.visitor(HTTPConnection(scope)):
            key = "browser", visitor.name
        else:
            key = "address", (scope.get("client") or ("",))[0]
        rates = {"requests": self._requests} | (
            {"reports": self._reports} if scope["path"] == REPORTS else {}
        )
        for what, rate in rates.items():
            if wait := math.ceil(rate.wait(key, time.monotonic())):
                message = f"Over the limit of {rate.per_minute} {what} a minute. Try again in {wait} s."
                return problem(429, "LedgerError", message, {"Retry-After": str(wait)})
        return None

    def _bounded(self, scope: Scope, receive: Receive, grant: Grant | None) -> Receive:
        """A stated length is judged before a byte is read, and an unstated one as the bytes come."""
        if grant is None or scope["path"] == REPORTS:
            largest, why = SMALL_BODY, f"is over the limit of {SMALL_BODY:,} bytes. Shorten it."
        else:
            largest, why = self._largest, limits.TABLE_BYTES.complaint("bytes")
        stated, seen = int(Headers(scope=scope).get("content-length", "0")), 0

        async def receiving() -> Message:
            nonlocal seen
            if stated <= largest:
                message = await receive()
                seen += len(message.get("body", b""))
                if seen <= largest:
                    return message
            raise HTTPException(413, f"The request {why}")

        return receiving


def _tampering(error: BaseException | None) -> VerificationError | None:
    """What did not verify, if that is what lies behind an error."""
    while error is not None and not isinstance(error, VerificationError):
        error = error.__cause__ or error.__context__
    return error


def _explained(error: Exception, grant: Grant | None) -> JSONResponse:
    trusted = grant is not None and grant.role != "agent"
    if isinstance(error, InputError) and (trusted or not isinstance(error, CustodyError)):
        return problem(422, "InputError", str(error))
    foreseen = isinstance(error, CustodyError | LedgerError)
    _log.error("No answer for %s: %s", grant and grant.name, error, exc_info=None if foreseen else error)
    return problem(500, "LedgerError", str(error) if trusted and foreseen else _FAULT)
