"""Who may see the dashboard, and who has opened the true results of looks."""

import secrets
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from medagentrx.server.people import Person
from medagentrx.study.acts.base import DECIDERS, SUPERVISORS
from medagentrx.study.handling import Caller

Identify: TypeAlias = Callable[[str], tuple[str, str] | None]

SECONDS = 8 * 3600
KEPT_FOR_ONE = 20
"""The most sessions that a token or a person has at once."""


@dataclass(frozen=True)
class Visitor:
    """Someone whose name the server knows, whatever their roles."""

    name: str
    """Their token's, or the one that the identity provider vouched for. They never typed it."""
    roles: tuple[str, ...]
    opened: frozenset[str]
    """The sets for which they have opened the true results of looks."""
    key: str = field(repr=False)
    """The cookie or, with none, the token that they came with."""
    by_provider: bool = False
    """Whether they signed in through the identity provider, and so have no token."""

    def may(self, roles: Collection[str]) -> bool:
        """Whether they have any of those roles."""
        return any(role in roles for role in self.roles)

    @property
    def role(self) -> str:
        """Their roles, to show."""
        return ", ".join(self.roles)

    @property
    def supervises(self) -> bool:
        """Whether they may open what is closed, and roll back."""
        return self.may(SUPERVISORS)

    @property
    def decides(self) -> bool:
        """Whether they may hand in a decision. The plan says whose signature counts."""
        return self.may(DECIDERS)

    @property
    def caller(self) -> Caller:
        """For an act, which records this name."""
        return Caller(self.name)


class Sessions:
    """A cookie holds a random name for a token, never the token.

    Browsers send a host's cookies to all its ports, and an agent may own one of them. A name that leaks
    that way opens these pages until it expires, but cannot run a check.
    """

    def __init__(self, identify: Identify) -> None:
        self._identify = identify
        self._sessions: dict[str, tuple[str, float]] = {}
        self._opened: dict[str, tuple[frozenset[str], float]] = {}
        self._lock = threading.Lock()

    def _visitor(self, token: str, key: str) -> Visitor | None:
        if not token or (found := self._identify(token)) is None:
            return None
        return replace(self.of_person(Person(found[0], found[1:], key)), by_provider=False)

    def of_person(self, person: Person) -> Visitor:
        """Someone whose name and roles are known, with what they have opened in this session."""
        sets, ends = self._opened.get(person.key, (frozenset(), 0.0))
        return Visitor(
            person.name, person.roles, sets if time.time() < ends else frozenset(), person.key, True
        )

    def of_token(self, token: str) -> Visitor | None:
        """Whose token this is, or None if it is unknown or has ended."""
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
        for name in own[:-KEPT_FOR_ONE]:
            self.end(name)
        return cookie

    def end(self, cookie: str) -> None:
        """Sign out. An unknown cookie is ignored."""
        with self._lock:
            self._sessions.pop(cookie, None)
            self._opened.pop(cookie, None)

    def open_looks(self, visitor: Visitor, sets: frozenset[str]) -> None:
        """Show this visitor the true results of looks at those sets, in this session alone."""
        with self._lock:
            self._opened[visitor.key] = sets, time.time() + SECONDS

    def close_looks(self, visitor: Visitor) -> None:
        """Stop showing them. That they were opened stays on record."""
        with self._lock:
            self._opened.pop(visitor.key, None)
