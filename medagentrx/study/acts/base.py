"""What every act declares: its fields, its route, and how it is handled."""

import importlib
import pkgutil
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Generic, Literal, TypeAlias, TypeVar

from medagentrx.study import acts
from medagentrx.study.handling import Caller, Handler, Overview

Reply = TypeVar("Reply")
Role: TypeAlias = Literal["agent", "supervisor", "approver", "auditor"]
PartKind: TypeAlias = Literal[
    "text", "number", "flag", "entries", "json", "table", "model", "metadata", "finding"
]

EVERY_ROLE: tuple[Role, ...] = ("agent", "supervisor", "approver", "auditor")
ASKERS: tuple[Role, ...] = ("agent", "supervisor")
READERS: tuple[Role, ...] = ("supervisor", "approver", "auditor")
DECIDERS: tuple[Role, ...] = ("supervisor", "approver")
SUPERVISORS: tuple[Role, ...] = ("supervisor",)


@dataclass(frozen=True)
class Route:
    """How an act is asked of a server, and by whom. A GET writes nothing."""

    name: str
    method: Literal["GET", "POST"]
    path: str
    reply: Any
    """The type that `run` returns."""
    roles: tuple[Role, ...]
    needs_body: bool = True


@dataclass(frozen=True)
class Part:
    """How a field of a request travels in a multipart form, and what the API's documentation says of it."""

    kind: PartKind
    description: str
    required: bool = False

    @property
    def is_file(self) -> bool:
        """Whether it is sent as a file, and not as plain text."""
        return self.kind not in ("text", "number", "flag", "entries")


def part(kind: PartKind, description: str, *, required: bool = False) -> dict[str, Part]:
    """The metadata of a field that is sent to a server. A field without it exists only in one process."""
    return {"part": Part(kind, description, required)}


BY = part("text", "The name of the person who acts.", required=True)
OPTIONAL_BY = part("text", "The name of the person who acts.")
REASON = part("text", "Why. It goes in the ledger.", required=True)
END_CHECKS = part("entries", "The entries of the open checks that this may end, such as 7,12.")


@dataclass(frozen=True, kw_only=True)
class Act(ABC, Generic[Reply]):
    """A request to a study. Its docstring is the description of its route.

    What can be checked without the study belongs in `__post_init__`, so that a client checks it too.
    """

    route: ClassVar[Route | None] = None
    """None for an act that needs the custodian's own folder."""
    for_agents: ClassVar["type[QuickAct[Any]] | None"] = None
    """What a server answers an agent in its place."""

    @abstractmethod
    def run(self, study: Handler, caller: Caller) -> Reply:
        """Do the act. This is the same code in a user's process and in a server."""

    @classmethod
    def parts(cls) -> dict[str, Part]:
        """The fields that are sent to a server, by name."""
        return {each.name: each.metadata["part"] for each in fields(cls) if each.metadata}


class QuickAct(Act[Reply]):
    """An act that needs only the study's `Overview`, so that a server can answer it during a slow look."""

    @abstractmethod
    def answer(self, overview: Overview, caller: Caller) -> Reply:
        """Work the reply out. This runs in a server's event loop, so it must be quick."""

    def run(self, study: Handler, caller: Caller) -> Reply:
        """Answer from the study as it stands now."""
        return self.answer(study.overview(), caller)


def served_acts() -> list[tuple[type[Act[Any]], Route]]:
    """Every act of this package that has a route, with the agent's first."""
    found = {
        each: each.route
        for module in pkgutil.iter_modules(acts.__path__)
        for each in vars(importlib.import_module(f"{acts.__name__}.{module.name}")).values()
        if isinstance(each, type) and issubclass(each, Act) and each.route
    }
    return sorted(found.items(), key=lambda pair: "agent" not in pair[1].roles)
