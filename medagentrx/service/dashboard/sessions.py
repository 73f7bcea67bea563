"""Who may see the dashboard, and who has opened the true results of looks."""

import logging
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

from medagentrx.service.dashboard.clock import now

Identify: TypeAlias = Callable[[str], tuple[str, str] | None]

SECONDS = 8 * 3600
_KEPT_FOR_A_TOKEN = 20
_log = logging.getLogger("medagentrx.serve")


@dataclass(frozen=True)
class Visitor:
    """The holder of a valid token, whatever its role."""

    name: str
    role: str
    opened: bool
    """Whether they have asked to see the true results of closed looks."""
    key: str = field(repr=False)
    """The cookie or, with none, the token that they came with."""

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
        self._sessions: dict[str, tuple[str, float]] = {}
        self._opened_until: dict[str, float] = {}
        self._lock = threading.Lock()
        self.openings: dict[str, str] = {}
        """By name, when each visitor last opened the true results of looks."""

    def _visitor(self, token: str, key: str) -> Visitor | None:
        found = self._identify(token) if token else None
        return None if found is None else Visitor(*found, time.time() < self._opened_until.get(key, 0), key)

    def of_token(self, token: str) -> Visitor | None:
        """Whose token this is, or None if it is unknown or revoked."""
        return self._visitor(token, token)

    def of_cookie(self, cookie: str) -> Visitor | None:
        """The token is looked up each time, so revoking it ends its sessions."""
        token, ends = self._sessions.get(cookie, ("", 0.0))
        return self._visitor(token, cookie) if time.time() < ends else None

    def begin(self, token: str) -> str:
        """Sign a token in, and return its cookie. The token's oldest sign-ins lapse if it has too many."""
        cookie = secrets.token_urlsafe(32)
        with self._lock:
            self._sessions[cookie] = token, time.time() + SECONDS
            own = [name for name, (held, _) in self._sessions.items() if held == token]
        for name in own[:-_KEPT_FOR_A_TOKEN]:
            self.end(name)
        return cookie

    def end(self, cookie: str) -> None:
        """Sign out. An unknown cookie is ignored."""
        with self._lock:
            self._sessions.pop(cookie, None)
            self._opened_until.pop(cookie, None)

    def open_looks(self, visitor: Visitor) -> None:
        """Show this visitor the true results of looks, in this session alone."""
        _log.warning("%s (%s) opened the true results of looks.", visitor.name, visitor.role)
        with self._lock:
            self.openings = self.openings | {visitor.name: now()}
            self._opened_until[visitor.key] = time.time() + SECONDS

    def close_looks(self, visitor: Visitor) -> None:
        """Stop showing them. That they were opened stays on record."""
        with self._lock:
            self._opened_until.pop(visitor.key, None)
