"""People whom the hospital's identity provider has vouched for, and the roles that their groups give."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Protocol

from fastapi import APIRouter
from starlette.requests import HTTPConnection

from medagentrx.errors import InputError
from medagentrx.study.acts.base import READERS


@dataclass(frozen=True)
class Person:
    """Someone who has signed in through the provider, as one study knows them."""

    name: str
    roles: tuple[str, ...]
    key: str = field(repr=False)
    """A secret that names their session."""


class SigningIn(Protocol):
    """What a server needs of `signing_in.SignIn`, whose libraries are an extra."""

    @property
    def start(self) -> str:
        """The address at which signing in begins."""

    def person(self, request: HTTPConnection, study: str | None) -> Person | None:
        """Whoever sent this request."""

    def router(self) -> APIRouter:
        """The routes to the provider and back."""


@dataclass(frozen=True)
class GroupRole:
    """One `--role`: the members of a group have a role in one study or, with None, in all."""

    study: str | None
    role: str
    group: str

    @classmethod
    def parsed(cls, text: str, studies: Collection[str]) -> "GroupRole":
        """From `[STUDY:]ROLE=GROUP`. The group comes last, since a directory's names hold `=` and `:`."""
        where, _, group = text.partition("=")
        study, named, role = where.rpartition(":")
        if not group or role not in READERS:
            raise InputError(
                f"--role is {text!r}. Give ROLE=GROUP or STUDY:ROLE=GROUP, where ROLE is one of "
                f"{', '.join(READERS)}. An agent needs a token."
            )
        if named and study not in studies:
            raise InputError(
                f"--role names the study {study!r}. A study has its folder's name: {', '.join(studies)}."
            )
        return cls(study or None, role, group)


def roles_in(study: str | None, groups: Collection[str], rules: Iterable[GroupRole]) -> tuple[str, ...]:
    """The roles that those groups give in a study or, for None, in any."""
    given = {
        each.role for each in rules if each.group in groups and (study is None or each.study in (None, study))
    }
    return tuple(role for role in READERS if role in given)
