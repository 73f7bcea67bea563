"""Who may see the dashboard."""

import secrets
import threading
import time
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

Identify: TypeAlias = Callable[[str], tuple[str, str] | None]

SECONDS = 8 * 3600
_KEPT_FOR_A_TOKEN = 20


class Visitor(NamedTuple):
    """The holder of a valid token, whatever its role."""

    name: str
    role: str

    @property
    def admitted(self) -> bool:
        """Whether the role may see true results. An agent's may not."""
        return self.role in ("supervisor", "auditor")


class Sessions:
    """A cookie holds a random name for a token, never the token.

    Browsers send a host's cookies to all its ports, and an agent may own one of them. A name that leaks
    that way opens these pages until it expires, but cannot run a check.
    """

    def __init__(self, identify: Identify) -> None:
        self._identify = identify
        self._open: dict[str, tuple[str, float]] = {}
        self._lock = threading.Lock()

    def of_token(self, token: str) -> Visitor | None:
        """Whose token this is, or None if it is unknown or revoked."""
        found = self._identify(token) if token else None
        return None if found is None else Visitor(*found)

    def of_cookie(self, cookie: str) -> Visitor | None:
        """The token is looked up each time, so revoking it ends its sessions."""
        token, ends = self._open.get(cookie, ("", 0.0))
        return self.of_token(token) if time.time() < ends else None

    def begin(self, token: str) -> str:
        """Sign a token in, and return its cookie. The token's oldest sign-ins lapse if it has too many."""
        cookie = secrets.token_urlsafe(32)
        with self._lock:
            self._open[cookie] = token, time.time() + SECONDS
            own = [name for name, (held, _) in self._open.items() if held == token]
            for name in own[:-_KEPT_FOR_A_TOKEN]:
                del self._open[name]
        return cookie

    def end(self, cookie: str) -> None:
        """Sign out. An unknown cookie is ignored."""
        with self._lock:
            self._open.pop(cookie, None)
